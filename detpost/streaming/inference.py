"""`Inference`: reading a file or a video's frames, and detecting in them."""

import dataclasses
import functools
import logging
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from detpost import timing, tracking
from detpost.config import Config
from detpost.errors import DetpostError
from detpost.media.camera import Camera
from detpost.media.images import DecodedImage, decode, read_image
from detpost.media.sources import Input
from detpost.media.video import Gap, VideoFrame, VideoReader
from detpost.postprocess import Postprocessor
from detpost.proposals import Frame, Proposer
from detpost.streaming.parallel import in_order
from detpost.streaming.results import ImageResult, Origin, Result

_LEAST_TRACKED_RATE = 3  # frames per second; below it, the boxes of a person who walks stop overlapping
log = logging.getLogger("detpost")


class PipelineLike(Protocol):
    """What is needed of a `Pipeline`, which lies above this package."""

    config: Config
    proposer: Proposer
    postprocess: Postprocessor

    def run(self, frame: Frame) -> Result:
        """Detect in one frame."""

    def with_config(self, config: Config) -> PipelineLike:
        """A pipeline for another config."""


def read_frame(pipeline: PipelineLike, item: Input) -> Frame:
    """An image file as the pipeline looks at it. A MediaError from here does not name the file."""
    decoded = _decode(pipeline, item)
    return Frame(decoded.pixels, decoded.size, item.path, item.page)


def _decode(pipeline: PipelineLike, item: Input) -> DecodedImage:
    """Under `fast`, a JPEG is decoded no larger than the model needs."""
    gain = pipeline.proposer.resize_factor if pipeline.config.fast else None
    return decode(item.path, page=item.page, pixel_range=pipeline.config.pixel_range, gain=gain)


class Inference:
    """Turns inputs into `ImageResult`s. An input that fails gives a result with an `error`, and raises nothing."""

    def __init__(self, pipeline: PipelineLike) -> None:
        self._pipeline = pipeline

    def on_file(self, item: Input) -> ImageResult:
        """Read an image file and detect in it. Any thread may call this."""
        origin = Origin(item.name, item.path, item.page)
        try:
            with timing.recording() as reading, timing.step("read"):
                decoded = _decode(self._pipeline, item)
        except DetpostError as error:
            return self.failure(origin, error)
        result = self.on_frame(origin, Frame(decoded.pixels, decoded.size, item.path, item.page))
        pixels = result.pixels
        if result.error is None and decoded.pixels.shape[:2] != decoded.size:
            pixel_range = self._pipeline.config.pixel_range
            pixels = functools.partial(read_image, item.path, page=item.page, pixel_range=pixel_range)
        return dataclasses.replace(
            result, pixels=pixels, profile=decoded.profile, warning=decoded.warning, seconds=reading | result.seconds
        )

    def on_frame(self, origin: Origin, frame: Frame) -> ImageResult:
        """Detect in pixels that have been read. Any thread may call this."""
        try:
            with timing.recording() as seconds:
                result = self._pipeline.run(frame)
        except DetpostError as error:
            return self.failure(origin, error)
        except MemoryError:
            return self.failure(origin, "there is not enough memory for this image")
        style = self._pipeline.config.draw
        return ImageResult(
            origin,
            result.detections,
            frame.size,
            dropped=result.dropped,
            seconds=seconds,
            style=style,
            pixels=frame.image,
        )

    def on_video(
        self, item: Input, reader: VideoReader, *, every: int, workers: int
    ) -> Iterator[tuple[VideoFrame | Gap, ImageResult]]:
        """Each frame of an open video with its result, in order. Frames that were lost give an `error`."""
        inference, tracker = self._for_one_video()
        rate = float(reader.rate) / every
        if tracker and rate < _LEAST_TRACKED_RATE:
            risk = "objects that move may be counted several times"
            advice = "; a lower --every helps" if every > 1 else ""
            log.warning("%s: at %.2g frames per second, %s%s", item.name, rate, risk, advice)

        def detect(frame: VideoFrame | Gap) -> ImageResult:
            origin = Origin(item.name, item.path, frame=frame.number, time=round(float(frame.time), 6))
            if isinstance(frame, Gap):
                return self.failure(origin, frame.error)
            return inference.on_frame(origin, Frame(np.ascontiguousarray(frame.image), None, item.path, frame.number))

        for frame, result in in_order(detect, reader.frames(every), workers):
            yield frame, _tracked(result, tracker)

    def on_camera(self, camera: Camera, *, every: int) -> Iterator[ImageResult]:
        """The newest frame of an open camera, again and again. Nothing is read ahead, as it would be out of date."""
        inference, tracker = self._for_one_video()
        next_wanted = 0
        for shot in camera:
            if shot.number >= next_wanted:
                next_wanted = shot.number + every
                origin = Origin(camera.name, frame=shot.number, time=round(shot.time, 3))
                yield _tracked(inference.on_frame(origin, Frame(shot.image, index=shot.number)), tracker)

    def _for_one_video(self) -> tuple[Inference, tracking.Tracker | None]:
        """What detects in a video's frames, and a new tracker if the config asks for one. That needs weak boxes too."""
        pipeline = self._pipeline
        settings = pipeline.config.track
        if settings is None:
            return self, None
        weak = pipeline.with_config(tracking.with_weak_detections(pipeline.config, settings))
        return Inference(weak), tracking.Tracker(settings, pipeline.postprocess)

    def failure(self, origin: Origin, error: object) -> ImageResult:
        """The result of an input that could not be processed."""
        return ImageResult(origin, self._pipeline.proposer.traits.no_candidates().with_masks(), error=str(error))


def _tracked(result: ImageResult, tracker: tracking.Tracker | None) -> ImageResult:
    """The ordered step, which sees a video's results one at a time. To a tracker, a lost frame is only a longer gap."""
    if tracker is None or result.error is not None:
        return result
    with timing.recording() as seconds, timing.step("track"):
        detections = tracker.update(result.detections, result.origin.time)
        trails = tracker.trails()
    return dataclasses.replace(result, detections=detections, trails=trails, seconds=result.seconds | seconds)
