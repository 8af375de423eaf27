"""`Batch`: the inputs of a run go through its work, and the outcomes into its folder, in the inputs' order."""

import collections
import contextlib
import itertools
import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from detpost.documents import dump_yaml, parse_yaml, read_yaml
from detpost.errors import ConfigError, MediaError, listing
from detpost.jobs.finished import FinishedRun
from detpost.jobs.formats import FORMATS
from detpost.jobs.journal import DETECT, Unit, stamp_of
from detpost.jobs.migration import LABELS_STEP
from detpost.jobs.output import Output
from detpost.jobs.records import read_records
from detpost.jobs.settings import RunSettings
from detpost.jobs.summary import Summary
from detpost.jobs.work import Outcome, Work, picture_name
from detpost.media.sources import Input, Sources
from detpost.media.video import VideoFrame, VideoReader, VideoWriter, estimate_frames
from detpost.streaming import in_order

type Mapper = Callable[[Iterable[Input]], Iterator[tuple[Input, Outcome]]]
"""Does the work on images, and yields them in order with their outcomes: local threads, or a cluster."""
CONFIG = "config.yaml"
_LOGGED_FAILURES = 20  # the rest are only in detections.jsonl
log = logging.getLogger("detpost")


class Batch:
    """One run. Images go read -> infer -> draw -> write; a video's frames also pass an ordered step before drawing.

    Args:
        workers: how many images or frames are worked on at once.
        progress: called with the summary before the first record and after each.
    """

    def __init__(
        self,
        work: Work,
        sources: Sources,
        output: Output,
        settings: RunSettings,
        *,
        workers: int,
        progress: Callable[[Summary], None],
    ) -> None:
        self._work = work
        self._sources = sources
        self._output = output
        self._settings = settings
        self._workers = workers
        self._progress = progress
        self._done: set[tuple[str | None, str | None]] = set()  # the step and input of each unit that is kept
        self._gone: list[str | None] = []  # what an earlier run did, and is no longer among the sources
        self._formats = set(settings.formats)
        frames = sum(math.ceil(estimate_frames(path) / settings.every) for path in sources.videos)
        self._summary = Summary(
            output.folder,
            expected=sources.count - len(sources.videos) + frames,
            has_videos=bool(sources.videos),
            passed_over=sources.passed_over,
        )

    def run(self, cluster: Mapper | None = None) -> Summary:
        """Do every input that an earlier run has not done, then write the exports."""
        output = self._output
        start = time.perf_counter()
        with output.open(self._units_to_keep, spare=self._files_to_spare()):
            if self._gone:
                log.warning("removed the results of what is no longer among the sources: %s", listing(self._gone, 3))
            for record in read_records(output.folder):
                self._summary.add_earlier(record)
            self._progress(self._summary)
            output.write(CONFIG, dump_yaml(self._settings.config).encode())
            output.finish_unit("config")

            remaining = (item for item in self._sources if (DETECT, item.unique_name) not in self._done)
            for are_videos, items in itertools.groupby(remaining, lambda item: item.is_video):
                if are_videos:
                    for item in items:
                        self._run_video(item)
                else:
                    self._run_images(items, cluster or self._on_threads)
            if self._done:
                output.reorder(self._in_input_order)

            finished = FinishedRun(
                output,
                self._sources,
                self._work.pipeline,
                self._done,
                every=self._settings.every,
                workers=self._workers,
            )
            for name in sorted(self._formats):
                FORMATS[name].write(finished)
                output.finish_unit(name)
        self._warn_of_corrections()
        self._summary.seconds = time.perf_counter() - start
        return self._summary

    def _warn_of_corrections(self) -> None:
        """The other formats are made from the model's records, so they disagree with corrected YOLO labels."""
        others = sorted(self._formats - {"yolo"})
        if others and (corrected := self._output.edited_files("yolo/labels")):
            problem = f"your corrections to {listing(corrected, 3)} stay, but only in the YOLO data set"
            log.warning("%s; the model's own detections are in %s", problem, listing(others))

    def _units_to_keep(self, units: list[Unit]) -> list[Unit]:
        """On a resume, what was written for the inputs that succeeded and have not changed since."""
        if not self._output.resume:
            return []
        detected = {unit.input: unit for unit in units if unit.step == DETECT}
        current = set()
        for item in self._sources:
            unit = detected.pop(item.unique_name, None)
            is_unchanged = unit and unit.stamp and unit.stamp == stamp_of(item.path)
            if unit and is_unchanged and unit.files.keys() <= {picture_name(item)}:
                current.add(unit.input)
        self._gone = list(detected)

        # An export that is there is brought up to date. One that has been removed is made anew, if it is asked for.
        present = [name for name, module in FORMATS.items() if (self._output.folder / module.PATH).exists()]
        self._formats.update(present)
        if any(unit.step == LABELS_STEP for unit in units):
            self._formats.add("yolo")
        kept = [
            unit
            for unit in units
            if unit.step == LABELS_STEP or (unit.input in current and unit.step in (DETECT, *present))
        ]
        self._done = {(unit.step, unit.input) for unit in kept}
        return kept

    def _files_to_spare(self) -> list[str]:
        """The files whose edits can stay without making the folder untrue."""
        if self._output.resume:
            return [CONFIG, *(name for module in FORMATS.values() for name in getattr(module, "EDITABLE", ()))]
        with contextlib.suppress(ConfigError):  # the user may have edited the saved config, and be running with it
            if read_yaml(self._output.folder / CONFIG) == parse_yaml(dump_yaml(self._settings.config), CONFIG):
                return [CONFIG]
        return []

    def _in_input_order(self, units: list[Unit]) -> list[Unit]:
        positions: dict[str | None, int] = {item.unique_name: number for number, item in enumerate(self._sources)}
        return sorted(units, key=lambda unit: positions.get(unit.input, -1))

    def _on_threads(self, items: Iterable[Input]) -> Iterator[tuple[Input, Outcome]]:
        return in_order(self._work.on_file, items, self._workers)

    def _run_images(self, items: Iterable[Input], mapper: Mapper) -> None:
        stamps: collections.deque[list[int] | None] = collections.deque()

        def stamped() -> Iterator[Input]:
            for item in items:  # before it is read, so that a file that is still being copied is done again
                stamps.append(stamp_of(item.path))
                yield item

        for item, outcome in mapper(stamped()):
            stamp = stamps.popleft()
            if outcome.picture:
                start = time.perf_counter()
                self._output.write(picture_name(item), outcome.picture)
                outcome.seconds["write"] += time.perf_counter() - start
            self._add(outcome)
            self._output.finish_unit(DETECT, item.unique_name, stamp if outcome.error is None else None)

    def _run_video(self, item: Input) -> None:
        stamp = stamp_of(item.path)
        failures_before = self._summary.failures
        with self._output.partial(picture_name(item)) as path:
            try:
                with VideoReader(item.path) as reader:
                    self._run_frames(item, reader, path)
            except MediaError as error:
                self._add(self._work.failure(item, error))
        has_failed = self._summary.failures > failures_before
        self._output.finish_unit(DETECT, item.unique_name, None if has_failed else stamp)

    def _run_frames(self, item: Input, reader: VideoReader, path: Path) -> None:
        """Write a record for each frame, and the drawn video to `path`."""
        work = self._work
        every = self._settings.every
        results = work.inference.on_video(item, reader, every=every, workers=self._workers)
        drawn = in_order(lambda frame_and_result: work.render(frame_and_result[1]), results, self._workers)
        writer = None
        with contextlib.ExitStack() as stack:
            for (frame, result), outcome in drawn:
                if work.draw and isinstance(frame, VideoFrame) and result.error is None:
                    start = time.perf_counter()
                    if writer is None:
                        writer = VideoWriter(
                            path, reader.rate / every, reader.time_base, fast=work.pipeline.config.fast
                        )
                        stack.callback(writer.close)
                    writer.write(frame._replace(image=result.image, duration=frame.duration * every))
                    outcome.seconds["write"] += time.perf_counter() - start
                self._add(outcome)

    def _add(self, outcome: Outcome) -> None:
        self._output.add_record(outcome.line)
        self._summary.add(outcome)
        if outcome.error is not None and self._summary.failures <= _LOGGED_FAILURES:
            log.warning("%s: %s", outcome.origin, outcome.error)
        self._progress(self._summary)
