"""Where live frames come from: a camera, a stream, or a file played at its own pace."""

import contextlib
import logging
import threading
import time
from collections.abc import Generator, Iterable, Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np

from detpost.errors import MediaError
from detpost.media.decoding import Decoder, load_av
from detpost.media.timeline import DecodedFrame, Gap
from detpost.media.video import VideoReader

READ_TIMEOUT = 10.0  # seconds of silence after which a connection counts as dropped
_RETRY_PAUSE = 0.25  # seconds between attempts to reconnect
_MOST_FAILED_READS = 10  # in a row, before a camera is opened again
_MOST_LATENESS = 1.0  # seconds; playing goes on from a stall longer than this, and does not rush to catch up
_log_level_lock = threading.Lock()
log = logging.getLogger("detpost")


class Shot(NamedTuple):
    """A live frame."""

    image: np.ndarray
    number: int
    """Its place among all the frames that arrived."""
    time: float
    """Seconds from the first frame."""


type Feed = Generator[Shot]
"""Yields each frame when it is due. It raises MediaError if there is no first one, and returns at the end of a video.

A camera or a stream that drops is tried again until the feed's `stop` event is set.
"""


def file_feed(path: str, stop: threading.Event) -> Feed:
    """The frames that `run` reads from a video file."""
    with VideoReader(path) as reader:
        decoder = reader.decoder
        for item in _paced(_without_gaps(decoder), stop):
            yield Shot(decoder.picture(item.frame), item.number, float(item.time))


def device_feed(device: int | str, stop: threading.Event) -> Feed:
    """The frames of a camera, by its number or its device file."""
    counter = _Counter()
    while not stop.is_set():
        capture = _open_quietly(device)
        try:
            failures = 0
            while capture.isOpened() and failures < _MOST_FAILED_READS:
                works, image = capture.read()
                failures = 0 if works else failures + 1
                if works:
                    yield counter.shot(image)
        finally:
            capture.release()
        if not counter.count:
            raise MediaError("check that it is plugged in, allowed and not in use, or try another camera")
        stop.wait(_RETRY_PAUSE)


def stream_feed(address: str, stop: threading.Event) -> Feed:
    """The frames of a stream. One with a length, such as a finished HLS playlist, plays as a file does."""
    counter = _Counter()
    played = -1  # the last frame shown of a stream with a length
    while not stop.is_set():
        shown = counter.count
        with _connection(address) as decoder:
            if decoder and not _has_length(decoder.container):
                items = _without_gaps(decoder)
                if decoder.container.format.name in ("hls", "dash"):  # these arrive a segment at a time
                    items = _paced(items, stop)
                for item in items:
                    yield counter.shot(decoder.picture(item.frame))
            elif decoder and counter.count and played < 0:
                return  # a live playlist has been finished
            elif decoder:
                for item in _paced(_without_gaps(decoder, after=played), stop):
                    played = item.number
                    counter.count += 1
                    yield Shot(decoder.picture(item.frame), item.number, float(item.time))
                if not decoder.is_cut_short():
                    return
        if not counter.count:
            raise MediaError("check the address and the password")
        if counter.count > shown and not stop.is_set():
            log.warning("the stream dropped; reconnecting")
        stop.wait(_RETRY_PAUSE)


class _Counter:
    """Numbers frames, and times them by their arrival: the clocks of cameras jump, or are made up."""

    def __init__(self) -> None:
        self.count = 0
        self._start = 0.0

    def shot(self, image: np.ndarray) -> Shot:
        now = time.monotonic()
        if not self.count:
            self._start = now
        self.count += 1
        return Shot(image, self.count - 1, now - self._start)


def _without_gaps(decoder: Decoder, after: int = -1) -> Iterator[DecodedFrame]:
    """The frames numbered above `after`. Only the first gap is logged, since a poor connection makes many."""
    has_warned = False
    for item in decoder:
        if item.number <= after:
            continue
        if not isinstance(item, Gap):
            yield item
        elif not has_warned:
            log.warning("%s", item.error)
            has_warned = True


def _paced(items: Iterable[DecodedFrame], stop: threading.Event) -> Iterator[DecodedFrame]:
    """Hold each frame back until its time has come."""
    start = None
    for item in items:
        now = time.monotonic()
        if start is None or now - (start + item.time) > _MOST_LATENESS:
            start = now - item.time
        if stop.wait(start + item.time - now):
            return
        yield item


@contextlib.contextmanager
def _connection(address: str) -> Iterator[Decoder | None]:
    """A stream's decoder, or None. FFmpeg's errors quote the address, so none of them leaves this function."""
    av = load_av()
    with contextlib.ExitStack() as stack:
        decoder = None
        with contextlib.suppress(av.FFmpegError, MediaError, ValueError):
            is_rtsp = address.lower().startswith("rtsp")
            options = {"rtsp_flags": "prefer_tcp"} if is_rtsp else {}  # UDP loses packets
            container = av.open(address, container_options=options, timeout=READ_TIMEOUT)
            decoder = Decoder(stack.enter_context(container))
        yield decoder


def _has_length(container: Any) -> bool:
    is_download = (container.size or 0) > 0 and container.format.name not in ("hls", "dash", "mpjpeg")
    return is_download or (container.duration or 0) > 0


def _open_quietly(device: int | str) -> Any:
    """Open a camera without OpenCV's log of each backend that it tries. The log level is put back at once."""
    logger = getattr(cv2.utils, "logging", cv2)  # before 4.13, these functions are in cv2 itself
    with _log_level_lock:
        level = logger.getLogLevel()
        logger.setLogLevel(0)
        try:
            return cv2.VideoCapture(device)
        finally:
            logger.setLogLevel(level)
