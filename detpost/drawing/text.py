"""Text on a coloured chip. OpenCV draws it, or Pillow where a font is given and the text is not ASCII."""

import functools
import logging
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from detpost.errors import ArgumentError

Colour = tuple[int, int, int]
Font = str | Path | None
_FACE = cv2.FONT_HERSHEY_SIMPLEX


@functools.lru_cache(maxsize=1024)
def chip(text: str, height: int, colour: Colour, font: Font = None) -> np.ndarray:
    """A BGR patch of this height. It is shared, so never write to it."""
    text = "".join(letter if letter.isprintable() else "?" for letter in text[:200])
    ink = (20, 20, 20) if np.dot(colour, (0.114, 0.587, 0.299)) > 140 else (255, 255, 255)
    margin, baseline = max(height // 5, 1), round(height * 0.74)
    if font and not text.isascii():
        from PIL import Image, ImageDraw

        face = load_font(font, max(round(height * 0.72), 1))
        picture = Image.new("RGB", (round(face.getlength(text)) + 2 * margin, height), colour)
        ImageDraw.Draw(picture).text((margin, baseline), text, ink, face, anchor="ls")
        return np.asarray(picture)
    if not text.isascii():
        _suggest_a_font()
    scale, thickness = height / 38, max(round(height / 24), 1)
    width = cv2.getTextSize(text, _FACE, scale, thickness)[0][0]
    patch = cv2.rectangle(
        np.empty((height, width + 2 * margin, 3), np.uint8), (0, 0), (width + 2 * margin, height), colour, -1
    )
    return cv2.putText(patch, text, (margin, baseline), _FACE, scale, ink, thickness, cv2.LINE_AA)


def fitting_chip(text: str, height: int, width: int, colour: Colour, font: Font = None) -> np.ndarray:
    """A chip, made smaller if it would be wider than `width`."""
    patch = chip(text, height, colour, font)
    if patch.shape[1] > width:
        patch = chip(text, max(height * width // patch.shape[1] - 1, min(height, 9)), colour, font)
    return patch[:, :width]


def paste(image: np.ndarray, patch: np.ndarray, left: int, top: int) -> None:
    part = image[top : top + patch.shape[0], left : left + patch.shape[1]]
    part[...] = patch[: part.shape[0], : part.shape[1]]


@functools.lru_cache(maxsize=16)
def load_font(font: Font, size: int) -> Any:
    from PIL import ImageFont

    try:
        return ImageFont.truetype(str(font), size)
    except OSError:
        raise ArgumentError(f"{font}: not a font that can be read; give a .ttf, .otf or .ttc file") from None


@functools.cache
def _suggest_a_font() -> None:
    logging.getLogger("detpost").warning("OpenCV's font lacks many scripts; if labels show '?', give a font (--font)")
