import threading
import time

import pytest

import detpost
from detpost.evaluation import threads
from detpost.evaluation.threads import map_on_threads


@pytest.mark.parametrize("count", [0, 1, 9, 10, 300])
@pytest.mark.parametrize("workers", [1, 3])
def test_slow_calls_are_spread_and_come_back_in_order(count, workers):
    used = set()

    def slow_square(number):
        time.sleep(0.0002)
        used.add(threading.get_ident())
        return number**2

    assert map_on_threads(slow_square, range(count), workers) == [number**2 for number in range(count)]
    assert bool(used - {threading.get_ident()}) == (workers > 1 and count > 9)


def test_quick_calls_stay_on_the_callers_thread():
    assert set(map_on_threads(lambda _: threading.get_ident(), range(300), 4)) == {threading.get_ident()}


def test_an_error_on_a_thread_reaches_the_caller():
    def slow_inverse(number):
        time.sleep(0.0002)
        return 1 / (number - 100)

    with pytest.raises(ZeroDivisionError):
        map_on_threads(slow_inverse, range(300), 2)


def test_threads_do_not_change_what_tune_finds(demo, monkeypatch):
    monkeypatch.setattr(threads, "_SECONDS_PER_THREAD", 1e-9)
    monkeypatch.setattr(threads, "_CALLS_PER_TASK", 2)
    alone, spread = (detpost.tune(demo / "scenes", demo / "labels.json", "circles", workers=count) for count in (1, 4))
    assert "weights" in alone.config["postprocess"][-1]
    assert spread.config == alone.config
    assert [(row.ap, row.f1, row.gain) for row in spread.rows] == [(row.ap, row.f1, row.gain) for row in alone.rows]
