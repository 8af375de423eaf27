"""The image formats: how each is recognised, and which library reads its header and its pixels.

Pillow's plug-in classes are called directly, since `Image.open` applies a pixel limit that only a global setting lifts.
"""

import contextlib
import importlib
import io
import re
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO, Protocol

import cv2
import numpy as np

from detpost.errors import MediaError, require
from detpost.media.jpeg import decode_jpeg, without_size
from detpost.pixels import PixelRange, exif_orientation, from_deep, from_pillow, upright, upright_size

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "GIF": rb"GIF8[79]a",
    "WEBP": rb"RIFF....WEBP",
    "AVIF": rb"....ftyp(avi[fs]|m[is]f1(....)*?avi[fs])",
    "HEIF": rb"....ftyp(hei|hev|mif1|msf1)",
    "JPEG2000": rb"\xff\x4f\xff\x51|....jP  ",
    "BMP": rb"BM",
    "PNM": rb"P[1-6f]\s",
}
_SIGNATURE = re.compile(b"|".join(b"(?P<%b>%b)" % (name.encode(), start) for name, start in _SIGNATURES.items()), re.S)
_PILLOW_CLASSES = {
    "JPEG": "JpegImagePlugin.JpegImageFile",
    "PNG": "PngImagePlugin.PngImageFile",
    "GIF": "GifImagePlugin.GifImageFile",
    "WEBP": "WebPImagePlugin.WebPImageFile",
    "AVIF": "AvifImagePlugin.AvifImageFile",
    "JPEG2000": "Jpeg2KImagePlugin.Jpeg2KImageFile",
    "BMP": "BmpImagePlugin.BmpImageFile",
    "PNM": "PpmImagePlugin.PpmImageFile",
}
_HEADER_SIZE = 2**16  # the bit depth is stated within this many bytes


class ImageFile(Protocol):
    """An open image whose header has been read."""

    size: tuple[int, int]
    """The upright (height, width)."""
    profile: bytes | None
    warning: str | None

    def pixels(self, pixel_range: PixelRange | None, gain: float) -> np.ndarray:
        """Upright BGR, at full size or at no less than `gain` times that."""


def format_of(file: str | BinaryIO) -> str | None:
    """The format that a file's first bytes show, if any."""
    if isinstance(file, str):
        with contextlib.suppress(OSError), open(file, "rb") as opened:
            return format_of(opened)
        return None
    signature = _SIGNATURE.match(_read_start(file, 32))
    return signature.lastgroup if signature else None


def count_pages(path: str) -> int:
    """The number of pages in a TIFF stack. Any other file has one."""
    if format_of(path) != "TIFF":
        return 1
    from detpost.media.tiff import read_stack  # noqa: PLC0415  (tifffile is slow to import)

    return len(read_stack(path).offsets)


@contextlib.contextmanager
def open_image(file: BinaryIO, kind: str | None, page: int) -> Iterator[ImageFile]:
    """Read the header of a file whose format is `kind`."""
    if kind is None:
        raise MediaError("not an image in a known format, or its header is damaged")
    if kind == "TIFF":
        from detpost.media.tiff import open_page  # noqa: PLC0415  (tifffile is slow to import)

        with open_page(file.name, page) as image:
            yield image
    elif page:
        raise MediaError(f"there is no page {page}: only a TIFF stack has pages")
    else:
        yield _HeifFile(file) if kind == "HEIF" else _PillowFile(file, kind)


class _PillowFile:
    """Pillow reads the header. It also reads the pixels, unless they are a JPEG's or have more than 8 bits."""

    def __init__(self, file: BinaryIO, kind: str) -> None:
        self._file = file
        self._kind = kind
        late_exif = _png_exif(file) if kind == "PNG" else {}
        self._image = _read_header(file, kind)
        self._orientation = exif_orientation(self._image.info | late_exif)
        self.size = upright_size(self._image.height, self._image.width, self._orientation)
        self.profile = self._image.info.get("icc_profile")
        self.warning: str | None = None

    def pixels(self, pixel_range: PixelRange | None, gain: float) -> np.ndarray:
        if self._kind == "JPEG":
            reduction = next((step for step in (8, 4, 2) if step * gain <= 1), 1)
            pixels, self.warning = decode_jpeg(_read_start(self._file), self._image, reduction)
            return upright(pixels, self._orientation)
        largest = _largest_value(self._kind, _read_start(self._file, _HEADER_SIZE))
        if largest > 255:  # Pillow would drop the low byte of a colour, which is most of a 12-bit picture
            samples = cv2.imdecode(np.frombuffer(_read_start(self._file), np.uint8), cv2.IMREAD_UNCHANGED)
            if samples is not None:  # OpenCV lacks signed JPEG 2000, and in some builds AVIF
                return upright(_from_samples(samples, largest, pixel_range), self._orientation)
        return upright(from_pillow(self._image, pixel_range), self._orientation)


class _HeifFile:
    """libheif applies the file's rotation and mirror boxes itself, and EXIF's copy of them does not count."""

    def __init__(self, file: BinaryIO) -> None:
        pillow_heif = require("pillow_heif", "heic", "reading HEIC")
        self._image = pillow_heif.open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False, bgr_mode=True)
        self.size = self._image.size[::-1]
        self.profile = self._image.info.get("icc_profile")
        self.warning: str | None = None

    def pixels(self, pixel_range: PixelRange | None, gain: float) -> np.ndarray:
        samples = np.asarray(self._image)
        self.size = samples.shape[:2]
        largest = 2 ** self._image.info["bit_depth"] - 1
        if largest == 255 and samples.shape[2:] == (3,):
            return samples.copy()
        return _from_samples(samples, largest, pixel_range if largest > 255 else (0, 255))


def _read_header(file: BinaryIO, kind: str) -> Any:
    """Pillow's image, with no pixels read. From Pillow 13.1 on, some plug-ins apply the pixel limit themselves."""
    module_name, class_name = _PILLOW_CLASSES[kind].split(".")
    module = importlib.import_module(f"PIL.{module_name}")
    plug_in = getattr(module, class_name)
    pillow = importlib.import_module("PIL.Image")
    try:
        return plug_in(file)
    except pillow.DecompressionBombError, pillow.DecompressionBombWarning:
        if kind != "JPEG":
            raise MediaError(f"the {kind} has more pixels than Pillow opens; save it as a JPEG or a PNG") from None
    header, size = without_size(_read_start(file))
    image = plug_in(io.BytesIO(header))
    image._size = size  # Pillow never decodes a JPEG's pixels here
    return image


def _read_start(file: BinaryIO, size: int = -1) -> bytes:
    """The first bytes of a file, or all of them, leaving its position as it was."""
    position = file.tell()
    file.seek(0)
    data = file.read(size)
    file.seek(position)
    return data


def _from_samples(samples: np.ndarray, largest: int, pixel_range: PixelRange | None) -> np.ndarray:
    """Grey or BGR samples, with or without alpha, as 8-bit BGR."""
    samples = np.atleast_3d(samples)
    values = samples[..., 0] if samples.shape[2] < 3 else samples[..., :3]
    alpha = samples[..., -1] if samples.shape[2] in (2, 4) else None
    return from_deep(values, alpha, pixel_range=pixel_range, type_range=(0, largest))


def _largest_value(kind: str, header: bytes) -> int:
    """The largest value that the header says a sample can have."""
    if kind == "PNG":
        return 2 ** header[24] - 1
    if kind == "PNM" and header[1:2] in b"2356":
        return int(re.sub(rb"#[^\r\n]*", b" ", header).split(maxsplit=4)[3])
    if kind == "JPEG2000" and (size_marker := header.find(b"\xff\x4f\xff\x51")) >= 0:
        return 2 ** ((header[size_marker + 42] & 0x7F) + 1) - 1
    if kind == "AVIF" and (configuration := header.find(b"av1C")) >= 0:
        flags = header[configuration + 6]
        if flags & 0x40:  # high_bitdepth, and then twelve_bit
            return 4095 if flags & 0x20 else 1023
    return 255


def _png_exif(file: BinaryIO) -> dict[str, Any]:
    """A PNG's EXIF chunk. It may follow the pixels, where Pillow finds it only by decoding them."""
    found = {}
    file.seek(8)
    while len(head := file.read(8)) == 8:
        length, name = struct.unpack(">I4s", head)
        if name == b"eXIf":
            found["exif"] = file.read(length)
        if name in (b"eXIf", b"IEND"):
            break
        file.seek(length + 4, 1)
    file.seek(0)
    return found
