"""`Mask`: the pixels of one object."""

import dataclasses
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False)
class Mask:
    """One object's pixels. Only the part around its box is stored.

    Attributes:
        x, y: the top left corner of that part in the image.
        pixels: that part, as a boolean array.
        image_size: the image's height and width.
    """

    x: int
    y: int
    pixels: np.ndarray
    image_size: tuple[int, int]

    @staticmethod
    def from_full(image: np.ndarray) -> Mask:
        """The mask whose `full()` is this boolean array."""
        size = (image.shape[0], image.shape[1])
        rows = np.flatnonzero(image.any(axis=1))
        columns = np.flatnonzero(image.any(axis=0))
        if not len(rows):
            return Mask(0, 0, np.zeros((0, 0), bool), size)
        pixels = image[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].astype(bool)
        return Mask(int(columns[0]), int(rows[0]), pixels, size)

    def full(self) -> np.ndarray:
        """A boolean array the size of the image."""
        height, width = self.pixels.shape
        image = np.zeros(self.image_size, bool)
        image[self.y : self.y + height, self.x : self.x + width] = self.pixels
        return image

    def rle(self) -> dict[str, Any]:
        """COCO's compressed run-length encoding, as `pycocotools.mask.decode` reads it."""
        return {"size": list(self.image_size), "counts": _compress(self._run_lengths())}

    def _run_lengths(self) -> np.ndarray:
        """The lengths of the alternating runs of 0 and 1, down each column of the whole image in turn."""
        height, width = self.image_size
        changes = np.diff(self.pixels.T, axis=1, prepend=False, append=False)
        columns, rows = np.nonzero(changes)
        positions = (columns + self.x) * height + rows + self.y
        # A run that reaches the bottom and goes on at the top of the next column ends and starts at one position.
        edges, repeats = np.unique(positions, return_counts=True)
        edges = edges[(repeats == 1) & (edges < height * width)]
        return np.diff(edges, prepend=0, append=height * width)


def _compress(runs: np.ndarray) -> str:
    """COCO's text for run lengths: each less the one two before it, in signed 5-bit groups, lowest first."""
    differences = runs.copy()
    differences[3:] -= runs[1:-2]
    more_follows = 32
    text = bytearray()
    for value in differences.tolist():
        while not -16 <= value < 16:
            text.append(ord("0") + (value & 31 | more_follows))
            value >>= 5
        text.append(ord("0") + (value & 31))
    return text.decode()
