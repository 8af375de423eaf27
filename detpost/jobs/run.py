"""`run`: all that `detpost run` does."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from detpost import tracking
from detpost.config import Config, ConfigSource, DetectionsSource, ModelSource, Overrides
from detpost.cores import usable_cores
from detpost.drawing.text import check_font
from detpost.errors import ArgumentError, DetpostError
from detpost.jobs import settings as run_settings
from detpost.jobs.batch import Batch
from detpost.jobs.cluster import Cluster
from detpost.jobs.formats import parse_formats
from detpost.jobs.output import Output
from detpost.jobs.summary import Summary
from detpost.jobs.work import Work
from detpost.media.sources import Sources
from detpost.media.video import load_av
from detpost.streaming import STILLS_ARE_NOT_TRACKED, check_counts

type _Path = str | os.PathLike[str]
log = logging.getLogger("detpost")


def run(
    sources: _Path | Iterable[_Path],
    *,
    model: ModelSource = None,
    detections: DetectionsSource = None,
    config: ConfigSource = None,
    overrides: Overrides = (),
    provider: str | None = None,
    out: _Path | None = None,
    formats: str | Iterable[str] = (),
    draw: bool | None = None,
    track: bool = False,
    every: int | None = None,
    font: _Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[Summary], None] | None = None,
) -> Summary:
    """Detect in images and videos, and write detections.jsonl, the drawn pictures and any exports to a folder.

    An input that cannot be read becomes an `error` record and counts in the summary's `failures`.

    Args:
        sources: one or more images, videos, folders or globs.
        model, detections, config, overrides, provider: as for `Pipeline.from_config`.
        out: a new or empty folder; by default the next runs/N.
        formats: what else to write: "coco", "yolo", "csv", "crops" or "mot".
        draw: False writes no pictures.
        track: follow the objects in each video, with the config's tracker or else ByteTrack.
        every: take every Nth frame of a video.
        font: a font file, for class names that are not ASCII.
        resume: finish the run in `out`, or the latest under runs/. Arguments that are left out are that run's.
        overwrite: replace the run in `out`.
        workers: how many images to work on at once; by default, one per core.
        scheduler: the address of a Dask scheduler whose workers do the images.
        progress: called with the summary so far, before the first record and after each.
    """
    check_counts(every=every, workers=workers)
    formats = parse_formats(formats)
    options = {"formats": formats, "draw": draw, "every": every, "provider": provider}
    if font:
        options["font"] = os.fspath(font)
    inputs = Sources([sources] if isinstance(sources, str | os.PathLike) else list(sources))
    if inputs.videos:
        load_av()
    elif track:
        advice = "name a video file, or make one of the frames with `ffmpeg -framerate 30 -i %06d.jpg clip.mp4`"
        raise ArgumentError(f"--track needs a video, and the sources are still images; {advice}")
    output = Output(None if out is None else Path(out), {}, resume, overwrite)
    output.refuse_inside(inputs.paths)

    if not isinstance(overrides, str | Mapping):
        overrides = list(overrides)  # they are read more than once
    request = run_settings.Request(config, model, detections, overrides, track)
    given = {key: value for key, value in options.items() if value is not None} | {"root": inputs.root}
    # One thread per inference is the fastest for many images, and gives the same results for any number of workers.
    threads = None if inputs.count == 1 and not inputs.videos else 1
    if resume and (stored := output.earlier_settings()):
        settings, pipeline = run_settings.resume(request, given, threads, stored, output.folder)
    else:
        settings, pipeline = run_settings.start(request, given, threads)
    output.settings = dataclasses.asdict(settings)
    check_font(settings.font)
    _check_tracking(pipeline.config, inputs, formats)
    pipeline.proposer.check_inputs(item.path for item in inputs)

    work = Work(pipeline, settings.draw, settings.font)
    batch = Batch(
        work, inputs, output, settings, workers=workers or usable_cores(), progress=progress or (lambda summary: None)
    )
    first_image = next((item for item in inputs if not item.is_video), None)
    if scheduler and inputs.videos:
        log.warning("videos are processed on this machine; only still images go to the cluster")
    with Cluster(scheduler, work, first_image) if scheduler and first_image else contextlib.nullcontext() as cluster:
        try:
            return batch.run(cluster)
        except OSError as error:
            cause = f"cannot write to {output.folder}: {error.strerror or error}"
            raise DetpostError(f"{cause}; once that is fixed, --resume finishes the run") from None


def _check_tracking(config: Config, inputs: Sources, formats: list[str]) -> None:
    """Before anything is written, stop if tracks are asked for and cannot be had."""
    is_tracked = config.track is not None and bool(inputs.videos)
    if "mot" in formats and not is_tracked:
        raise ArgumentError("--format mot writes tracks, so it needs a video and --track")
    if is_tracked:
        tracking.load_library()
    if config.track is not None and inputs.count > len(inputs.videos):
        log.warning(STILLS_ARE_NOT_TRACKED)
