"""`map_on_threads`: many short calls of kernels, on as many threads as gain anything."""

import itertools
import statistics
import time
from collections.abc import Callable, Sequence

from detpost.streaming import in_order

_TIMED_CALLS = 9
_CALLS_PER_TASK = 64
# Only kernels run side by side. Each call also takes some 40 µs of the interpreter, for which threads would queue.
_SECONDS_PER_THREAD = 50e-6


def map_on_threads[T, R](function: Callable[[T], R], items: Sequence[T], workers: int) -> list[R]:
    """`function` of each item, in order. The first few calls are timed, to see how many threads are worth using."""
    results = []
    seconds = []
    for item in items[:_TIMED_CALLS]:
        start = time.perf_counter()
        results.append(function(item))
        seconds.append(time.perf_counter() - start)
    rest = items[_TIMED_CALLS:]
    threads = min(workers, int(statistics.median(seconds) / _SECONDS_PER_THREAD)) if rest else 1
    if threads <= 1:
        return [*results, *map(function, rest)]
    tasks = itertools.batched(rest, _CALLS_PER_TASK, strict=False)
    for _, found in in_order(lambda task: list(map(function, task)), tasks, threads):
        results += found
    return results
