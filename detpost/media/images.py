"""Image files to upright BGR arrays, and back."""

import contextlib
import math
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from detpost.errors import DetpostError, MediaError, require

MAX_PIXELS = 500_000_000
SUFFIXES = {
    f".{name}"
    for name in [
        "jpg",
        "jpeg",
        "jpe",
        "jfif",
        "png",
        "bmp",
        "gif",
        "tif",
        "tiff",
        "webp",
        "avif",
        "heic",
        "heif",
        "hif",
        "jp2",
        "pbm",
        "pgm",
        "ppm",
        "pnm",
    ]
}
WRITABLE = {".jpg", ".jpeg", ".png", ".bmp"}
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "JPEG2000", "PPM")
_HEIF = re.compile(rb"....ftyp(hei|hev|mif1|msf1)", re.DOTALL)
_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|....ftyp(avif|hei|mif1)", re.DOTALL)
_REDUCED = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}

# Pillow's own guard would refuse the large scans that slicing is for; `_opened` applies ours.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def is_image(path: str) -> bool:
    """By its suffix, or else by its first bytes."""
    if os.path.splitext(path)[1].lower() in SUFFIXES:
        return True
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return bool(_SIGNATURE.match(file.read(16)))
    return False


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    """An image file as upright uint8 BGR. Transparent parts are white; of an animation, the first frame."""
    try:
        return read_reduced(Path(path))[0]
    except MediaError as error:
        raise MediaError(f"{path}: {error}") from None


def read_reduced(path: Path, gain: Callable[[int, int], float] | None = None) -> tuple[np.ndarray, tuple[int, int]]:
    """The pixels, and the image's upright (height, width).

    `gain(height, width)` is how far the caller will shrink it. A JPEG is then decoded up to that much smaller.
    """
    with _opened(path) as image:
        if image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L"):
            size = _upright_size(image) if gain else None
            steps = [flags for step, flags in _REDUCED.items() if gain and size and step * gain(*size) <= 1]
            pixels = _through_opencv(path, "JPEG", (steps or [cv2.IMREAD_COLOR])[0])
            return pixels, size if size and steps else pixels.shape[:2]
        if image.mode == "RGB" and any(";16" in str(tile.args) for tile in image.tile) and image.format != "BMP":
            # Pillow would drop the low byte, which is most of a 12-bit picture.
            pixels = _to_8_bits(_through_opencv(path, image.format, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH))
        else:
            pixels = _through_pillow(image)
        return pixels, pixels.shape[:2]


def read_size(path: Path) -> tuple[int, int]:
    """An image's upright (height, width), from its header."""
    with _opened(path) as image:
        return _upright_size(image)


def encode(image: np.ndarray, suffix: str) -> bytes:
    options = [cv2.IMWRITE_JPEG_QUALITY, 90] if suffix.lower() in (".jpg", ".jpeg") else []
    with contextlib.suppress(cv2.error):
        done, data = cv2.imencode(suffix.lower(), image, options)
        if done:
            return data.tobytes()
    raise MediaError(f"a {image.shape[1]}x{image.shape[0]} picture cannot be saved as '{suffix}'")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    """Open an image lazily. Whatever goes wrong with it becomes a MediaError that names no path."""
    too_large, kind = f"the image has more than the limit of {MAX_PIXELS:,} pixels", "file"
    try:
        with path.open("rb") as file:
            start, formats = file.read(16), _FORMATS
            if not start:
                raise MediaError("the file is empty")
            if _HEIF.match(start):
                require("pillow_heif", "heic", "reading HEIC").register_heif_opener()
                formats += ("HEIF",)  # type: ignore[assignment]
            with Image.open(file, formats=formats) as image:
                kind = image.format or kind
                if image.width * image.height > MAX_PIXELS:
                    raise MediaError(too_large)
                yield image
    except DetpostError as error:
        raise MediaError(str(error)) from None
    except Image.DecompressionBombError:
        raise MediaError(too_large) from None
    except Image.UnidentifiedImageError:
        raise MediaError("not an image in a known format, or its header is damaged") from None
    except MemoryError:
        raise MediaError("there is not enough memory to decode the image") from None
    except Exception as error:  # decoders raise errors of many kinds for damaged files
        system = isinstance(error, OSError) and error.strerror
        raise MediaError(f"cannot be read: {system}" if system else f"the {kind} is truncated or damaged") from None


def _upright_size(image: Image.Image) -> tuple[int, int]:
    turned = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return image.size if turned else (image.height, image.width)


def _through_opencv(path: Path, kind: str | None, flags: int) -> np.ndarray:
    pixels = cv2.imdecode(np.frombuffer(path.read_bytes(), np.uint8), flags)
    if pixels is None:
        raise MediaError(f"the {kind} is truncated or damaged")
    return pixels


def _through_pillow(image: Image.Image) -> np.ndarray:
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        return cv2.cvtColor(_to_8_bits(np.asarray(image)), cv2.COLOR_GRAY2BGR)
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    step = max(2**22 // image.width, 1)
    for top in range(0, image.height, step):  # in strips, so that a large scan is not held four times over
        strip = image.crop((0, top, image.width, min(top + step, image.height)))
        if strip.has_transparency_data:
            strip = Image.alpha_composite(Image.new("RGBA", strip.size, "white"), strip.convert("RGBA"))
        cv2.cvtColor(np.asarray(strip.convert("RGB")), cv2.COLOR_RGB2BGR, pixels[top : top + step])
    return pixels


def _to_8_bits(pixels: np.ndarray) -> np.ndarray:
    """White is the next power of two above the brightest pixel: 10- or 12-bit data is often stored in 16."""
    pixels = np.nan_to_num(pixels.astype(np.float32), copy=False, posinf=0).clip(0)
    return cv2.convertScaleAbs(pixels, alpha=255 / 2 ** math.ceil(math.log2(pixels.max() or 1)))
