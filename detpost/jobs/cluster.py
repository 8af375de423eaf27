"""`Cluster`: a run's work on dask.distributed. Workers read the images, and the client stays the one writer."""

import collections
import concurrent.futures
import contextlib
import functools
import itertools
import json
import logging
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

from detpost import __version__
from detpost.drawing.text import check_font
from detpost.errors import DetpostError, require
from detpost.jobs.work import Outcome, Work
from detpost.media.addresses import without_secrets
from detpost.media.sources import Input
from detpost.pipeline import Pipeline

CHUNK = 16  # images per task: enough to hide the scheduler's cost
TASKS_PER_THREAD = 3
WAIT = 30  # seconds, for the scheduler and for a first worker
WAIT_FOR_RESTART = 300
_RECOUNT_EVERY = 50  # tasks; workers may come and go
_POLL_SECONDS = 10
_LOST = "lost the Dask scheduler; start it again, then pass --resume"
_loading = threading.Lock()

type _SentInput = tuple[
    bytes, bytes, int | None
]  # the path, the name and the page; as text, a name must be valid UTF-8


class Cluster:
    """A connection to a Dask scheduler. Entering it checks that every worker can do the job.

    Args:
        sample: an input that every worker must be able to see.
    """

    def __init__(self, address: str, work: Work, sample: Input) -> None:
        self._distributed = require("distributed", "cluster", "--scheduler")
        self._address = address
        self._work = work
        self._sample = sample
        pipeline = work.pipeline
        self._job = json.dumps([pipeline.settings(), pipeline.runtime.provider, work.draw, work.font])

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.enter_context(_quiet_client())
            self._client = self._connect()
            stack.callback(self._client.close)
            with self._scheduler_needed():
                self._wait_for_a_worker(WAIT)
                problems = self._client.run(_checker(), self._job, self._sample.path, __version__)
            for worker, problem in problems.items():
                if problem:
                    raise DetpostError(f"the worker {worker} cannot run this job: {problem}")
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def __call__(self, items: Iterable[Input]) -> Iterator[tuple[Input, Outcome]]:
        """Each image with its outcome, in order, with a bounded number of tasks in flight."""
        chunks = itertools.batched(items, CHUNK, strict=False)
        pending: collections.deque[tuple[tuple[Input, ...], Any]] = collections.deque()
        for turn in itertools.count():
            with self._scheduler_needed():
                if turn % _RECOUNT_EVERY == 0:
                    most_pending = TASKS_PER_THREAD * max(sum(self._client.nthreads().values()), 1)
                while len(pending) < most_pending and (chunk := next(chunks, ())):
                    pending.append((chunk, self._submit(chunk)))
                if not pending:
                    return
                chunk, future = pending.popleft()
                outcomes = self._result(future)
                if outcomes is None:
                    # Let the other tasks end, and then try each file alone, so that only the guilty one is blamed.
                    for _, other in pending:
                        self._result(other)
                    outcomes = [self._try_alone(item) for item in chunk]
            yield from zip(chunk, outcomes)

    def _connect(self) -> Any:
        try:
            with warnings.catch_warnings(action="ignore"):  # Dask's table of versions; the workers are checked anyway
                return self._distributed.Client(self._address, timeout=WAIT, set_as_default=False)
        except OSError, ValueError:
            address = without_secrets(self._address)
            raise DetpostError(f"no Dask scheduler answers at {address}; start one with `dask scheduler`") from None

    @contextlib.contextmanager
    def _scheduler_needed(self) -> Iterator[None]:
        """Turn the loss of the scheduler into one error. Dask shows it by errors of many kinds, at any call."""
        try:
            yield
        except DetpostError:
            raise
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, OSError | concurrent.futures.CancelledError):
                raise
            raise DetpostError(_LOST) from None

    def _submit(self, chunk: Sequence[Input]) -> Any:
        sent = [(os.fsencode(item.path), os.fsencode(item.name), item.page) for item in chunk]
        return self._client.submit(_run, self._job, sent, pure=False)

    def _try_alone(self, item: Input) -> Outcome:
        outcomes = self._result(self._submit([item]))
        return outcomes[0] if outcomes else self._work.failure(item, "the file crashes the workers")

    def _result(self, future: Any) -> list[Outcome] | None:
        """A task's outcomes, or None if it kept killing its workers."""
        while True:
            try:
                return future.result(timeout=_POLL_SECONDS)
            except TimeoutError:
                self._wait_for_a_worker(WAIT_FOR_RESTART)
            except self._distributed.KilledWorker:
                return None

    def _wait_for_a_worker(self, seconds: int) -> None:
        try:
            self._client.wait_for_workers(1, timeout=seconds)
        except TimeoutError:
            raise DetpostError(f"the cluster has had no worker for {seconds} s; start one with `dask worker`") from None


@contextlib.contextmanager
def _quiet_client() -> Iterator[None]:
    """Keep Dask from logging its own tracebacks of a lost connection, for as long as the block lasts."""

    def drop(record: logging.LogRecord) -> bool:
        return False

    with contextlib.ExitStack() as stack:
        for name in ("distributed.client", "distributed.batched", "tornado.application"):
            logging.getLogger(name).addFilter(drop)
            stack.callback(logging.getLogger(name).removeFilter, drop)
        yield


@functools.lru_cache(maxsize=2)
def _load(job: str) -> Work:
    """On a worker: the job's work, loaded once. The worker may be shared, so none of its settings is changed."""
    settings, provider, draw, font = json.loads(job)
    check_font(font)
    return Work(Pipeline.from_config(settings, provider=provider, threads=1), draw, font)


def _run(job: str, chunk: list[_SentInput]) -> list[Outcome]:
    """On a worker: one task."""
    with _loading:
        work = _load(job)
    return [work.on_file(Input(os.fsdecode(path), os.fsdecode(name), page=page)) for path, name, page in chunk]


def _checker() -> Callable[[str, str, str], str | None]:
    """A function that says why a worker cannot do a job. A local one is sent by value, so it runs without detpost."""

    def check(job: str, sample: str, version: str) -> str | None:
        try:
            import detpost.jobs.cluster  # noqa: PLC0415  (on the worker, which may not have it)

            if detpost.__version__ != version:
                return f"it has detpost {detpost.__version__}, not {version}"
            if not os.path.lexists(sample):
                return f"it cannot see {sample}; the images must be on shared storage, under the same path"
            detpost.jobs.cluster._run(job, [])
        except Exception as error:
            return str(error)
        return None

    return check
