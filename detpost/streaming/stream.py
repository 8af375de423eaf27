"""`stream`: from whatever a caller passes to `Pipeline.stream`, to its results."""

import itertools
import logging
import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from detpost.errors import ArgumentError, MediaError
from detpost.media.addresses import without_secrets
from detpost.media.camera import Camera, is_live
from detpost.media.sources import Input, Sources
from detpost.media.video import VideoReader
from detpost.pixels import as_bgr
from detpost.proposals import Frame
from detpost.streaming.inference import Inference, PipelineLike
from detpost.streaming.parallel import in_order
from detpost.streaming.results import ImageResult, Origin

STILLS_ARE_NOT_TRACKED = "only videos are tracked, so the detections in still images get no ids"
log = logging.getLogger("detpost")


class _InMemory(NamedTuple):
    """An image that the caller has read already."""

    name: str
    pixels: np.ndarray
    is_video: bool = False


def is_camera(source: Any) -> bool:
    """Whether a source is a camera's number or device, or a stream's address."""
    return isinstance(source, int) or (isinstance(source, str) and is_live(source))


def stream(pipeline: PipelineLike, source: Any, *, every: int, workers: int) -> Generator[ImageResult]:
    """The result for each image of a source, as `Pipeline.stream` describes. Each failure is also logged."""
    if is_camera(source):
        results = _from_camera(Inference(pipeline), str(source), every)
    else:
        results = _from_inputs(Inference(pipeline), _inputs(pipeline, source), every, workers)
    return _with_warnings(results, is_tracking=pipeline.config.track is not None)


def _with_warnings(results: Iterator[ImageResult], *, is_tracking: bool) -> Generator[ImageResult]:
    warn_of_stills = is_tracking
    for result in results:
        if warn_of_stills and result.origin.frame is None and result.error is None:
            log.warning("%s; for frames that you read yourself, use detpost.tracking.Tracker", STILLS_ARE_NOT_TRACKED)
            warn_of_stills = False
        if result.error is not None:
            log.warning("%s: %s", result.origin, result.error)
        if result.dropped:
            log.warning("%s: dropped %d candidates with a NaN or infinite value", result.origin, result.dropped)
        yield result


def _from_camera(inference: Inference, source: str, every: int) -> Iterator[ImageResult]:
    with Camera(source) as camera:
        yield from inference.on_camera(camera, every=every)


def _from_inputs(
    inference: Inference, inputs: Iterable[Input | _InMemory], every: int, workers: int
) -> Iterator[ImageResult]:
    def detect(item: Input | _InMemory) -> ImageResult:
        if isinstance(item, Input):
            return inference.on_file(item)
        return inference.on_frame(Origin(item.name), Frame(item.pixels))

    for are_videos, items in itertools.groupby(inputs, lambda item: item.is_video):
        if are_videos:
            for item in items:
                assert isinstance(item, Input)
                yield from _from_video(inference, item, every, workers)
        else:
            yield from (result for _, result in in_order(detect, items, workers))


def _from_video(inference: Inference, item: Input, every: int, workers: int) -> Iterator[ImageResult]:
    try:
        reader = VideoReader(item.path)
    except MediaError as error:
        yield inference.failure(Origin(item.name, item.path), error)
        return
    with reader:
        yield from (result for _, result in inference.on_video(item, reader, every=every, workers=workers))


def _inputs(pipeline: PipelineLike, source: Any) -> Iterable[Input | _InMemory]:
    """A path is looked up at once, so that a wrong one raises at the call. A list is read as results are taken."""
    if isinstance(source, str | os.PathLike):
        sources = Sources([source])
        pipeline.proposer.check_inputs(item.path for item in sources)
        return sources
    if isinstance(source, Sequence) and all(isinstance(entry, str | os.PathLike) for entry in source):
        pipeline.proposer.check_inputs(
            item.path for item in _listed_inputs(source, pipeline) if isinstance(item, Input)
        )
    is_batch = getattr(source, "ndim", 4) == 4  # as a list is, and an array or a tensor of several images
    if not (is_batch and isinstance(source, Iterable)):
        source = [source]
    return _listed_inputs(source, pipeline)


def _listed_inputs(listed: Iterable[Any], pipeline: PipelineLike) -> Iterator[Input | _InMemory]:
    for position, entry in enumerate(listed):
        if isinstance(entry, str | os.PathLike):
            yield from _inputs_at(os.fspath(entry))
            continue
        pixels = as_bgr(entry, pipeline.config.pixel_range)
        if not isinstance(listed, Sequence):  # a generator may fill the same array again while this one is in use
            pixels = pixels.copy()
        yield _InMemory(f"image {position}", pixels)


def _inputs_at(path: str) -> Iterator[Input]:
    """The inputs of one entry of a list. A file is named as it was given, and so is a path that leads to no image."""
    try:
        sources = Sources([path])
    except ArgumentError:
        yield Input(path, without_secrets(path))
        return
    is_file = os.path.isfile(path)
    for item in sources:
        yield item._replace(name=path if is_file else item.path)
