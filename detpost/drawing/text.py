"""Text on a coloured chip. OpenCV draws it, or Pillow where a font is given and the text is not ASCII."""

import functools
import logging
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from detpost.drawing.colours import WHITE, Colour
from detpost.errors import ArgumentError

type Font = str | Path | None

_MAX_LETTERS = 200
_MIN_HEIGHT = 9  # below this, text cannot be read
_FACE = cv2.FONT_HERSHEY_SIMPLEX
_NEAR_BLACK = (20, 20, 20)
_BRIGHT = 140  # the luma above which dark text reads better than white
# Measures of a chip, as shares of its height.
_BASELINE = 0.74
_MARGIN = 0.2
_PILLOW_SIZE = 0.72
_OPENCV_SCALE = 1 / 38
_OPENCV_STROKE = 1 / 24


@functools.lru_cache(maxsize=1024)
def chip(text: str, height: int, colour: Colour, font: Font = None) -> np.ndarray:
    """A BGR patch of this height with the text on it. It is shared, so never write to it."""
    width = chip_width(text, height, font)
    text = _printable(text)
    origin = _margin(height), round(height * _BASELINE)
    if font and not text.isascii():
        from PIL import Image, ImageDraw  # noqa: PLC0415 - slow to import, and only needed with a font

        picture = Image.new("RGB", (width, height), colour)
        ImageDraw.Draw(picture).text(origin, text, _ink(colour), _pillow_font(font, height), anchor="ls")
        return np.asarray(picture)
    if not text.isascii():
        _suggest_a_font()
    patch = filled(height, width, colour)
    return cv2.putText(patch, text, origin, _FACE, height * _OPENCV_SCALE, _ink(colour), _stroke(height), cv2.LINE_AA)


@functools.lru_cache(maxsize=16384)
def chip_width(text: str, height: int, font: Font = None) -> int:
    """The width that `chip` will have, found without drawing it."""
    text = _printable(text)
    if font and not text.isascii():
        width = round(_pillow_font(font, height).getlength(text))
    else:
        (width, _), _ = cv2.getTextSize(text, _FACE, height * _OPENCV_SCALE, _stroke(height))
    return width + 2 * _margin(height)


def fitting_height(text: str, height: int, width: int, font: Font = None) -> int:
    """`height`, or a smaller one at which the chip is about `width` wide, but never too small to read."""
    natural_width = chip_width(text, height, font)
    if natural_width <= width:
        return height
    return max(height * width // natural_width - 1, min(height, _MIN_HEIGHT))


def fitting_chip(text: str, height: int, width: int, colour: Colour, font: Font = None) -> np.ndarray:
    """A chip that is made smaller, and then cut off, if it would be wider than `width`."""
    return chip(text, fitting_height(text, height, width, font), colour, font)[:, :width]


def filled(height: int, width: int, colour: Colour) -> np.ndarray:
    """A new image of one colour. OpenCV fills it many times faster than `np.full`."""
    return cv2.rectangle(np.empty((height, width, 3), np.uint8), (0, 0), (width, height), colour, cv2.FILLED)


def paste(image: np.ndarray, patch: np.ndarray, left: int, top: int) -> None:
    """Copy a patch into an image, without whatever would pass the right or bottom edge."""
    part = image[top : top + patch.shape[0], left : left + patch.shape[1]]
    part[...] = patch[: part.shape[0], : part.shape[1]]


@functools.lru_cache(maxsize=16)
def load_font(font: Font, size: int) -> Any:
    """Pillow's font from a file, or an `ArgumentError` if the file is not a font."""
    from PIL import ImageFont  # noqa: PLC0415 - slow to import, and only needed with a font

    try:
        return ImageFont.truetype(str(font), size)
    except OSError:
        raise ArgumentError(f"{font}: not a font that can be read; give a .ttf, .otf or .ttc file") from None


def check_font(font: Font) -> None:
    """Refuse a file that is no font now, and not at the first label. None is the built-in font."""
    if font:
        load_font(font, size=12)


def _printable(text: str) -> str:
    """The text without control characters and lone surrogates, on which OpenCV crashes."""
    text = text[:_MAX_LETTERS]
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def _ink(background: Colour) -> Colour:
    blue, green, red = background
    luma = 0.114 * blue + 0.587 * green + 0.299 * red
    return _NEAR_BLACK if luma > _BRIGHT else WHITE


def _margin(height: int) -> int:
    return max(int(height * _MARGIN), 1)


def _stroke(height: int) -> int:
    return max(round(height * _OPENCV_STROKE), 1)


def _pillow_font(font: Font, height: int) -> Any:
    return load_font(font, max(round(height * _PILLOW_SIZE), 1))


@functools.cache
def _suggest_a_font() -> None:
    logging.getLogger("detpost").warning("OpenCV's font lacks many scripts; if labels show '?', give a font (--font)")
