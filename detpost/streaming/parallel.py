"""`in_order`: a lazy map over threads."""

import collections
import contextlib
import numbers
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from detpost.errors import ArgumentError


def check_counts(**counts: int | None) -> None:
    """Refuse a caller's `workers` or `every` unless it is None or a whole number from 1 up."""
    for name, count in counts.items():
        if count is not None and not (isinstance(count, numbers.Integral) and count >= 1):
            raise ArgumentError(f"{name} must be a whole number from 1 up, not {count!r}")


def in_order[T, R](function: Callable[[T], R], items: Iterable[T], workers: int) -> Generator[tuple[T, R]]:
    """Yield each item with `function(item)`, in the items' order, working only a few items ahead.

    If `items` raises, the items before that still come first. The threads end when the generator ends or is dropped.
    """
    look_ahead = 2 * workers + 2  # enough that no thread waits while one slow item holds up the rest
    pending: collections.deque[tuple[T, Future[R]]] = collections.deque()
    remaining = iter(items)
    end: Exception | None = None
    pool = ThreadPoolExecutor(workers, thread_name_prefix="detpost")
    try:
        while True:
            while end is None and len(pending) < look_ahead:
                try:
                    item = next(remaining)
                except Exception as error:
                    end = error
                else:
                    pending.append((item, pool.submit(function, item)))
            if not pending:
                break
            item, future = pending.popleft()
            yield item, future.result()
    finally:
        # The garbage collector may get here on one of the pool's own threads, which cannot wait for itself.
        with contextlib.suppress(RuntimeError):
            pool.shutdown(cancel_futures=True)
    if end is not None and not isinstance(end, StopIteration):
        raise end
