"""The photos that a search runs on, each with a transformed copy."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from detpost.errors import ArgumentError, MediaError, listing
from detpost.media.images import read_image
from detpost.media.sources import Sources

log = logging.getLogger("detpost")

MAX_PHOTOS = 48
_MAX_SIDE = 1280  # larger photos are shrunk, to bound the memory and the time
_COPY_SCALE = 0.8
# Models bear too little contrast well. A paler copy makes it cost about as much agreement as too much does.
_COPY_CONTRAST = 0.7
_GREY = 114


@dataclasses.dataclass(frozen=True, eq=False)
class Photo:
    """A BGR image, and a copy of the same size that shows it smaller, paler, off centre and perhaps mirrored.

    Attributes:
        region: left, top, width and height of the image within the copy.
    """

    image: np.ndarray
    copy: np.ndarray
    region: tuple[int, int, int, int]
    mirrored: bool

    @staticmethod
    def of(image: np.ndarray, number: int) -> Photo:
        """A photo whose transform follows from its number. Only every other is mirrored, which text does not bear."""
        height, width = image.shape[:2]
        small = cv2.convertScaleAbs(
            _scaled(image, _COPY_SCALE), alpha=_COPY_CONTRAST, beta=_GREY * (1 - _COPY_CONTRAST)
        )
        mirrored = number % 2 == 0
        small_height, small_width = small.shape[:2]
        across, down = np.random.default_rng(number).random(2)
        left = round(across * (width - small_width))
        top = round(down * (height - small_height))
        copy = np.full_like(image, _GREY)
        copy[top : top + small_height, left : left + small_width] = small[:, ::-1] if mirrored else small
        return Photo(image, copy, (left, top, small_width, small_height), mirrored)

    def from_copy(self, boxes: np.ndarray) -> np.ndarray:
        """Map xyxy boxes from the copy to the image."""
        height, width = self.image.shape[:2]
        left, top, small_width, small_height = self.region
        boxes = (boxes - np.array([left, top] * 2)) * np.array([width / small_width, height / small_height] * 2)
        if self.mirrored:
            boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
        return boxes


def read_photos(given: Sequence[str | os.PathLike[str]], *, leave_out: Path | None = None) -> list[Photo]:
    """Up to `MAX_PHOTOS` of the images in files, folders and globs, drawn from all over them in a fixed order."""
    unwanted = os.path.abspath(leave_out) if leave_out else None
    inputs = [entry for entry in Sources(given) if entry.path != unwanted]
    if videos := [entry.name for entry in inputs if entry.is_video]:
        raise ArgumentError(f"{listing(videos, 5)}: inspect takes photos, not videos; save a few dozen frames first")

    photos: list[Photo] = []
    faults = []
    for index in np.random.default_rng(0).permutation(len(inputs)):
        try:
            image = read_image(inputs[index].path, page=inputs[index].page)
        except MediaError as error:
            faults.append(str(error))
            continue
        if max(image.shape) > _MAX_SIDE:
            image = _scaled(image, _MAX_SIDE / max(image.shape))
        photos.append(Photo.of(image, len(photos)))
        if len(photos) == MAX_PHOTOS:
            break
    if not photos:
        raise MediaError(f"no readable photos in {listing(given, 5)}" + "".join(f": {fault}" for fault in faults[:1]))
    if faults:
        log.warning("left out what cannot be read: %s", listing(faults, 3))
    return photos


def _scaled(image: np.ndarray, scale: float) -> np.ndarray:
    height, width = (max(round(side * scale), 1) for side in image.shape[:2])
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
