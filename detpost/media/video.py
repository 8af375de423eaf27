"""Video files in and out, through PyAV."""

import contextlib
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from detpost.errors import MediaError, require

_TURNS = {90: cv2.ROTATE_90_COUNTERCLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_CLOCKWISE}
_BT709 = 1


class VideoFrame(NamedTuple):
    image: np.ndarray  # upright BGR
    time: Fraction  # seconds from the first frame
    duration: Fraction


def load_av() -> Any:
    return require("av", "video", "reading or writing video")


class VideoReader:
    """Iterating yields the frames, and raises MediaError after the last good one if the file is cut short."""

    def __init__(self, path: str) -> None:
        self._av = load_av()
        try:
            # A playlist posing as a video must not reach the network.
            self._container = self._av.open(
                path, container_options={"protocol_whitelist": "file"}, metadata_errors="replace"
            )
        except self._av.FFmpegError as error:
            raise MediaError(f"the video is truncated, damaged or unreadable ({error.strerror})") from None
        if not self._container.streams.video or self._container.streams.video[0].codec_context is None:
            self._container.close()
            raise MediaError("the file has no video stream that can be decoded")
        self._stream = stream = self._container.streams.video[0]
        self.rate: Fraction = stream.guessed_rate or stream.average_rate or Fraction(25)
        self.time_base: Fraction = stream.time_base
        self.pixel_aspect: Fraction = stream.sample_aspect_ratio or Fraction(1)
        self.duration = Fraction(self._container.duration or 0, self._av.time_base)
        if self._container.format.name == "avi":  # its duration is a guess from the size, but its count is stated
            self.duration = stream.frames * self.time_base

    def close(self) -> None:
        self._container.close()

    def __iter__(self) -> Iterator[VideoFrame]:
        start, last, count, end, damaged = None, None, 0, Fraction(0), False
        with self._container:
            try:
                for packet in self._container.demux():
                    if packet.pts is not None:
                        end = max(end, (packet.pts + (packet.duration or 0)) * packet.time_base)
                    if packet.stream is not self._stream:
                        continue
                    damaged |= packet.is_corrupt
                    for frame in packet.decode():
                        duration = frame.duration * self.time_base if frame.duration else 1 / self.rate
                        time = None if frame.pts is None else frame.pts * self.time_base
                        if last is not None and (time is None or time <= last):
                            time = last + duration
                        last = time or Fraction(0)
                        start = last if start is None else start
                        image = frame.to_ndarray(format="bgr24")
                        if (turn := round(frame.rotation / 90) * 90 % 360) in _TURNS:
                            image = cv2.rotate(image, _TURNS[turn])
                            self.pixel_aspect **= -1 if turn != 180 and not count else 1
                        count += 1
                        yield VideoFrame(image, last - start, duration)
            except self._av.FFmpegError:
                damaged = True
        if damaged or not count or end < self.duration - max(Fraction(1, 4), 3 / self.rate):
            raise MediaError(f"the video is truncated or damaged: it ends after {count} frames")


def estimate_frames(path: str) -> int:
    """For a progress bar. A file that does not say counts as one."""
    with contextlib.suppress(MediaError), contextlib.closing(VideoReader(path)) as reader:
        return max(round(reader.duration * reader.rate), 1)
    return 1


class VideoWriter:
    """H.264 in yuv420p, which browsers play. Frames keep their own times; odd sides are padded."""

    def __init__(self, path: Path, rate: Fraction, time_base: Fraction, pixel_aspect: Fraction = Fraction(1)) -> None:
        self._av = load_av()
        self._container = self._av.open(str(path), "w", format="mp4", options={"movflags": "faststart"})
        self._stream = self._container.add_stream(
            "libx264", rate, options={"preset": "veryfast", "crf": "21", "bf": "0"}
        )
        context = self._stream.codec_context
        context.pix_fmt, context.sample_aspect_ratio = "yuv420p", pixel_aspect
        context.time_base = self._stream.time_base = self._time_base = time_base
        context.colorspace = context.color_primaries = context.color_trc = _BT709
        self._durations: dict[int, int] = {}
        self._last: int | None = None

    def write(self, frame: VideoFrame) -> None:
        stream, image = self._stream, frame.image
        image = cv2.copyMakeBorder(image, 0, image.shape[0] % 2, 0, image.shape[1] % 2, cv2.BORDER_REPLICATE)
        if self._last is None:
            stream.height, stream.width = image.shape[:2]
        picture = self._av.VideoFrame.from_ndarray(image, format="bgr24")
        picture = picture.reformat(
            stream.width, stream.height, "yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG"
        )
        self._last = max(round(frame.time / self._time_base), 0 if self._last is None else self._last + 1)
        picture.pts, picture.time_base = self._last, self._time_base
        self._durations[self._last] = max(round(frame.duration / self._time_base), 1)
        self._encode(picture)

    def close(self) -> None:
        with contextlib.closing(self._container):
            if self._stream.codec_context.is_open:
                self._encode(None)

    def _encode(self, picture: Any) -> None:
        try:
            packets = self._stream.encode(picture)
        except self._av.FFmpegError as error:
            size = f"{self._stream.width}x{self._stream.height}"
            raise MediaError(f"{size} frames cannot be encoded as H.264 ({error.strerror}); try --no-draw") from None
        for packet in packets:
            packet.duration = self._durations.pop(packet.pts, packet.duration)
            self._container.mux(packet)
