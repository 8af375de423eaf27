"""The one image convention, and the ways into it: upright, uint8, (height, width, 3), BGR."""

import contextlib
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from detpost.errors import ArgumentError

if TYPE_CHECKING:
    from PIL.Image import Image

type PixelRange = tuple[float, float]
"""The values of a deep image that become black and white."""

ORIENTATION_TAG = 274  # the same number in EXIF and in TIFF
_STRIP_PIXELS = 2**17  # an image is converted a strip at a time, so that its copies are small and stay in the cache
_SAMPLE_PIXELS = 2**14  # enough to place a percentile
_TAIL_SHARE = 0.001  # of the values at each end, which may be clipped
_FILLS_TYPE = 1 / 4  # a photo of low contrast still spans this much of its type; thermal and medical data far less
_FILLS_DEPTH = 3 / 4  # data that spans this much of 10, 12 or 14 bits is taken to have that depth
_USUAL_NO_DATA = (-9999, -32767, -32768)
_FEWEST_LEVELS = 16  # fewer distinct values make a drawing or a mask, whose levels lie far apart by nature


def as_bgr(image: Any, pixel_range: PixelRange | None = None) -> np.ndarray:
    """Check a caller's image and return it as BGR.

    An array, or anything that NumPy reads as one, must be uint8 and grey, BGR or BGRA. A PIL image is read by the
    rules for files: turned upright, with white behind it, and scaled by `pixel_range` if it has more than 8 bits.
    """
    if not isinstance(image, np.ndarray):
        from PIL.Image import Image  # noqa: PLC0415  (a caller with arrays need not wait for Pillow)

        if isinstance(image, Image):
            return upright(from_pillow(image, pixel_range), exif_orientation(image.info))
        image = _as_array(image)
    if image.dtype != np.uint8 or not image.size or image.ndim < 2 or image.shape[2:] not in [(), (1,), (3,), (4,)]:
        raise ArgumentError(f"the image must be uint8 with shape (height, width, 3), not {image.dtype} {image.shape}")
    if image.shape[2:] == (3,):
        return image
    return cv2.cvtColor(image, cv2.COLOR_BGRA2BGR if image.shape[2:] == (4,) else cv2.COLOR_GRAY2BGR)


def exif_orientation(info: dict[Any, Any]) -> int:
    """The EXIF orientation, from 1 to 8, in the `info` of a PIL image.

    XMP's copy of the tag is ignored, as browsers and OpenCV ignore it: editors leave it behind when they turn a photo.
    """
    from PIL.Image import Image  # noqa: PLC0415  (a caller with arrays need not wait for Pillow)

    holder = Image()
    holder.info = {key: info[key] for key in ("exif", "Raw profile type exif") if key in info}
    with contextlib.suppress(Exception):  # damaged metadata raises errors of many kinds, and spoils no pixel
        orientation = holder.getexif().get(ORIENTATION_TAG, 1)
        if orientation in range(1, 9):
            return int(orientation)
    return 1


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Turn and mirror stored pixels as an EXIF orientation says. From 5 to 8, height and width change places."""
    match orientation:
        case 2:
            return cv2.flip(pixels, 1)
        case 3:
            return cv2.rotate(pixels, cv2.ROTATE_180)
        case 4:
            return cv2.flip(pixels, 0)
        case 5:
            return cv2.transpose(pixels)
        case 6:
            return cv2.rotate(pixels, cv2.ROTATE_90_CLOCKWISE)
        case 7:
            return cv2.rotate(cv2.transpose(pixels), cv2.ROTATE_180)
        case 8:
            return cv2.rotate(pixels, cv2.ROTATE_90_COUNTERCLOCKWISE)
    return pixels


def upright_size(height: int, width: int, orientation: int) -> tuple[int, int]:
    """The (height, width) that `upright` gives."""
    return (width, height) if orientation in (5, 6, 7, 8) else (height, width)


def from_pillow(image: Image, pixel_range: PixelRange | None = None) -> np.ndarray:
    """A PIL image of any mode as BGR, with white behind what is transparent. Its orientation is not applied."""
    from PIL import Image  # noqa: PLC0415  (a caller with arrays need not wait for Pillow)

    if not (image.width and image.height):
        raise ArgumentError("the image has no pixels")
    if image.mode.startswith(("I", "F")):
        return from_deep(np.asarray(image), pixel_range=pixel_range)
    image.load()
    unused_alpha = image.mode in ("RGBA", "LA") and image.getbbox(alpha_only=True) is None
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    for rows in _strips(image.height, image.width):
        strip = image.crop((0, rows.start, image.width, rows.stop))
        if strip.has_transparency_data and not unused_alpha:
            strip = Image.alpha_composite(Image.new("RGBA", strip.size, "white"), strip.convert("RGBA"))
        cv2.cvtColor(np.asarray(strip.convert("RGB")), cv2.COLOR_RGB2BGR, pixels[rows])
    return pixels


def from_deep(
    values: np.ndarray,
    alpha: np.ndarray | None = None,
    *,
    pixel_range: PixelRange | None = None,
    type_range: PixelRange | None = None,
    no_data: float | None = None,
) -> np.ndarray:
    """Grey or BGR values of any numeric type as 8-bit BGR, with white behind what is transparent.

    Without a `pixel_range`, one is chosen from the values. `type_range` is what the file can hold, where that is less
    than the array's type can, and `no_data` is a value that the file declares to mean nothing. NaN becomes black.
    """
    if alpha is not None and not alpha.max() > alpha.min():
        alpha = None  # opaque everywhere, or unused and all zero
    if pixel_range is None:
        pixel_range = _choose_range(_sample(values, alpha, no_data), type_range or _type_range(values.dtype))
    low, high = pixel_range
    if not -math.inf < low < high < math.inf:
        raise ArgumentError(f"pixel_range must be two finite numbers, the lower one first, not {pixel_range}")

    pixels = np.empty(values.shape, np.uint8)
    for rows in _strips(*values.shape[:2]):
        pixels[rows] = _scaled(values[rows], low, high)
    if pixels.ndim == 2:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR)
    if alpha is not None:
        opaque = float(alpha.max())  # 12-bit data may have 12-bit alpha
        for rows in _strips(*alpha.shape):
            opacity = cv2.cvtColor(_scaled(alpha[rows], 0, opaque), cv2.COLOR_GRAY2BGR)
            pixels[rows] = ~cv2.multiply(~pixels[rows], opacity, scale=1 / 255)
    return pixels


def _scaled(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Map `low` to 0 and `high` to 255, and clip."""
    scale = 255 / (high - low)
    if values.dtype in (np.uint16, np.int16):  # the usual types, in one pass
        values = np.ascontiguousarray(values)
        return cv2.addWeighted(values, scale, values, 0, -low * scale, dtype=cv2.CV_8U)
    floats = values.astype(np.promote_types(values.dtype, np.float32))
    np.fmax(floats, low, out=floats)  # unlike clip, this replaces NaN
    np.minimum(floats, high, out=floats)
    floats -= low
    return cv2.convertScaleAbs(floats, alpha=scale)


def _as_array(image: Any) -> np.ndarray:
    kind = type(image).__name__
    if image is None or isinstance(image, str | bytes):
        hint = "; cv2.imread gives None for a file that it cannot read" if image is None else ""
        raise ArgumentError(f"the image must be a BGR array or a PIL image, not {kind}{hint}")
    try:
        return np.asarray(image)
    except (TypeError, ValueError, RuntimeError) as error:  # a tensor on a GPU says what to do about it
        raise ArgumentError(f"the image must be a BGR array, and this {kind} is not one: {error}") from None


def _strips(height: int, width: int) -> Iterator[slice]:
    step = max(_STRIP_PIXELS // width, 1)
    for top in range(0, height, step):
        yield slice(top, min(top + step, height))


def _type_range(dtype: np.dtype) -> PixelRange:
    if dtype.kind == "f":
        return 0, 1
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def _sample(values: np.ndarray, alpha: np.ndarray | None, no_data: float | None) -> np.ndarray:
    """The sorted values of a grid of pixels, without hot pixels, transparent ones and those that hold no data."""
    step = max(math.isqrt(values.shape[0] * values.shape[1] // _SAMPLE_PIXELS), 1)
    ignored = _USUAL_NO_DATA if no_data is None else (no_data,)

    def is_usable(grid: np.ndarray, step: int) -> np.ndarray:
        usable = np.isfinite(grid)
        for value in ignored:
            usable &= grid != value
        if alpha is not None:
            usable[alpha[::step, ::step] <= 0] = False
        return usable

    with np.errstate(over="ignore"):  # float64's extremes become infinite, and so are left out
        grid = np.fmax(values[::step, ::step].astype(np.float32, order="C"), -np.inf)  # NaN has no place in an order
        # A median removes hot pixels and dead lines whatever their values, and keeps highlights, which come in patches.
        grid = cv2.medianBlur(grid, 3)
        sample = np.sort(grid[is_usable(grid, step)]).astype(np.float64)
        if sample.size and sample[0] < sample[-1]:
            return sample
        specks = values[is_usable(values, 1)]  # the picture holds nothing else
    return np.array([specks.min(), specks.max()], np.float64) if specks.size else np.empty(0)


def _without_fill(sample: np.ndarray) -> np.ndarray:
    """Drop from a sorted sample what lies far from the rest, and is either one value or a few pixels.

    This finds the no-data value of a file that declares none, however much of the picture it covers.
    """
    while sample.size > _FEWEST_LEVELS:
        gaps = np.diff(sample)
        split = int(gaps.argmax()) + 1
        below, above = sample[:split], sample[split:]
        for rest, outliers in ((below, above), (above, below)):
            is_far = gaps[split - 1] > 2 * (rest[-1] - rest[0])
            is_fill = outliers[0] == outliers[-1] or outliers.size < sample.size / 20
            if is_far and is_fill and np.count_nonzero(np.diff(rest)) >= _FEWEST_LEVELS:
                sample = rest
                break
        else:
            break
    return sample


def _choose_range(sample: np.ndarray, type_range: PixelRange) -> PixelRange:
    """The type's range if the data fills it, else a smaller bit depth that it fills, else the data's own range."""
    if not sample.size:
        return type_range
    sample = _without_fill(sample)
    tail = int(sample.size * _TAIL_SHARE)
    low, high = float(sample[tail]), float(sample[-1 - tail])
    if low == high:
        low, high = float(sample[0]), float(sample[-1])

    black, white = type_range
    if low == high:  # a blank picture has nothing to stretch
        return min(black, low), max(white, high)
    if low >= 0:
        black = 0  # a signed type is often used for unsigned data
    is_within = black <= low and high <= white
    if is_within and high > (black + white) / 2 and high - low >= (white - black) * _FILLS_TYPE:
        return black, white
    if low >= 0 and high > 1:
        white = 2 ** math.ceil(math.log2(high + 1)) - 1
        if high - low >= white * _FILLS_DEPTH:
            return 0, white
    return low, high
