"""JPEG decoding that tells damage from harmless oddities.

libjpeg paints grey or rubbish over what is missing and only complains. It reports its first complaint alone, so a
harmless one would hide the damage behind it. Each harmless oddity is therefore mended, and the file is decoded again.
"""

import re
import struct
from typing import TYPE_CHECKING

import cv2
import numpy as np
import simplejpeg

from detpost.errors import MediaError

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

_DAMAGED = "the JPEG is truncated or damaged"
_START, _END = b"\xff\xd8", b"\xff\xd9"
_JFIF, _ADOBE, _SCAN = 0xE0, 0xEE, 0xDA
_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")  # a marker that a length follows
_SEGMENT_OR_END = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0x(d[0-79])")
_MOST_STRAY_BYTES = 64  # encoders leave a few after the picture; more is picture that the decoder lost its place in
_READ_AHEAD = 16  # libjpeg leaves out of its count the bytes that it has already buffered
_OPENCV_FLAGS = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}


def decode_jpeg(data: bytes, header: ImageFile, reduction: int) -> tuple[np.ndarray, str | None]:
    """The stored pixels as BGR, smaller by a `reduction` of 1, 2, 4 or 8, and a warning if the file is odd."""
    try:
        return _decode(data, header, reduction), None
    except ValueError as error:
        complaint = str(error)
    if "subsampling" in complaint:
        return _decode_with_opencv(data, reduction), "the JPEG has a rare subsampling and was not checked for damage"

    mended, has_end = _mend(data, progressive="progressive" in header.info)
    try:
        pixels = _decode(mended, header, reduction)
    except ValueError as error:
        if not _is_padding(str(error), mended, has_end):
            raise MediaError(_DAMAGED) from None
        pixels = _decode(mended, header, reduction, strict=False)
    return pixels, f"the JPEG decoder reports: {complaint}" if has_end else "the JPEG has no end marker"


def without_size(data: bytes) -> tuple[bytes, tuple[int, int]]:
    """A JPEG's header, changed to state a size of one pixel, and the (width, height) that it really states."""
    position = len(_START)
    size_at = None
    while marker := _SEGMENT.search(data, position):
        position = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
        if marker[0][1] in _FRAME_MARKERS and size_at is None:
            size_at = marker.end() + 3  # after the segment's length and its bit depth
        if marker[0][1] == _SCAN and size_at is not None:
            height, width = struct.unpack_from(">HH", data, size_at)
            return data[:size_at] + struct.pack(">HH", 1, 1) + data[size_at + 4 : position], (width, height)
    raise MediaError(_DAMAGED)


def _decode(data: bytes, header: ImageFile, reduction: int, strict: bool = True) -> np.ndarray:
    size = {}
    if reduction > 1:
        size = {"min_height": -(-header.height // reduction), "min_width": -(-header.width // reduction)}
    if header.mode != "CMYK":
        return simplejpeg.decode_jpeg(data, "BGR", strict=strict, **size)
    # JPEG stores each ink inverted, as the share of light that it lets through.
    light = simplejpeg.decode_jpeg(data, "CMYK", strict=strict, **size)
    black = cv2.cvtColor(cv2.extractChannel(light, 3), cv2.COLOR_GRAY2BGR)
    return cv2.multiply(cv2.cvtColor(light, cv2.COLOR_RGBA2BGR), black, scale=1 / 255)


def _decode_with_opencv(data: bytes, reduction: int) -> np.ndarray:
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), _OPENCV_FLAGS[reduction] | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise MediaError(_DAMAGED)
    return pixels


def _mend(data: bytes, progressive: bool) -> tuple[bytes, bool]:
    """The same picture with a plain header and an end marker, and whether it had that marker."""
    parts = [_START]
    scans: list[bytes] = []
    position = len(_START)
    while marker := (_SEGMENT_OR_END if scans else _SEGMENT).search(data, position):
        if scans:  # what lies between segments is picture after the first scan's header, and junk before it
            parts.append(data[position : marker.start()])
        if marker[0] == _END:
            return b"".join([*parts, _END]), True
        position = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
        segment = data[marker.start() : position]
        if segment[1] == _SCAN:
            scans.append(segment)
        parts.append(_plain_segment(segment, progressive))
    if progressive and not _has_last_scans(scans):
        raise MediaError(_DAMAGED)
    return b"".join([*parts, data[position:], _END]), False


def _plain_segment(segment: bytes, progressive: bool) -> bytes:
    """A segment without the values that libjpeg complains of and then ignores."""
    kind = segment[1]
    if kind == _JFIF and segment[4:9] == b"JFIF\0":
        return segment[:9] + b"\x01" + segment[10:]  # the major version
    if kind == _SCAN and not progressive:
        return segment[:-3] + bytes([0, 63, 0])  # all coefficients, at full precision
    if kind > _JFIF and kind != _ADOBE:  # metadata
        return b""
    return segment


def _has_last_scans(scans: list[bytes]) -> bool:
    """Whether the scans of a progressive JPEG bring the last bit of the last coefficient of every component."""
    begun: set[int] = set()
    finished: set[int] = set()
    for scan in scans:
        components = scan[5:-3:2]
        last_coefficient, bits_to_come = scan[-2], scan[-1] & 0x0F
        begun.update(components)
        if last_coefficient == 63 and not bits_to_come:
            finished.update(components)
    return begun == finished


def _is_padding(complaint: str, mended: bytes, has_end: bool) -> bool:
    """Whether the complaint is of bytes that an encoder left after the picture, or after a restart interval."""
    left_over = _LEFT_OVER.search(complaint)
    if not left_over:
        return False
    count = int(left_over[1])
    if left_over[2] != "d9":
        return has_end and count <= _MOST_STRAY_BYTES
    picture = mended.removesuffix(_END)
    filler = len(picture) - len(picture.rstrip(picture[-1:]))
    if filler > count + _READ_AHEAD:  # the decoder took filler for picture, as in a download that stopped halfway
        return False
    return count - filler <= _MOST_STRAY_BYTES
