"""Masks from prototypes, as YOLACT and YOLO's segmentation heads give them."""

import dataclasses
import math

import cv2
import numpy as np

from detpost.masks import Mask

_CROP_MARGIN = 0.25  # of a box's side: as far as a later stage is expected to move an edge
_OUTSIDE = -1e3  # a logit that stays negative when it is interpolated with any real one


@dataclasses.dataclass(slots=True, eq=False)
class MaskLogits:
    """One candidate's mask before it is built: a weighted sum of prototypes, which is positive on the object.

    Attributes:
        prototypes: (count, height, width), shared by all the candidates of one inference.
        coefficients: (count,) weights.
        scale, offset: each for x and y. A point of the image lies at point * scale + offset on the prototypes.
        image_size: the image's height and width.
    """

    prototypes: np.ndarray
    coefficients: np.ndarray
    scale: tuple[float, float]
    offset: tuple[float, float]
    image_size: tuple[int, int]

    def mask_inside(self, box: np.ndarray) -> Mask:
        """The image's pixels inside an xyxy box where the interpolated logits are positive."""
        height, width = self.image_size
        left, top, right, bottom = np.rint(box).clip(0, [width, height, width, height]).astype(int).tolist()
        if right <= left or bottom <= top:
            return Mask(left, top, np.zeros((0, 0), bool), self.image_size)
        columns, first_x = self._cells_under(0, left, right)
        rows, first_y = self._cells_under(1, top, bottom)
        pixels_to_cells = np.array([[self.scale[0], 0, first_x], [0, self.scale[1], first_y]])
        logits = cv2.warpAffine(
            self._logits(rows, columns),
            pixels_to_cells,
            (right - left, bottom - top),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        return Mask(left, top, logits > 0, self.image_size)

    def moved(self, scale: tuple[float, float], offset: tuple[float, float], image_size: tuple[int, int]) -> MaskLogits:
        """The same mask on another image, whose points are this one's * scale + offset."""
        new_scale = (self.scale[0] / scale[0], self.scale[1] / scale[1])
        new_offset = (self.offset[0] - offset[0] * new_scale[0], self.offset[1] - offset[1] * new_scale[1])
        return MaskLogits(self.prototypes, self.coefficients, new_scale, new_offset, image_size)

    def cropped_around(self, box: np.ndarray) -> MaskLogits:
        """The same mask in and around an xyxy box, and nothing further out. It holds no prototypes, so it is small."""
        left, top, right, bottom = np.nan_to_num(box).tolist()
        margin = _CROP_MARGIN * max(right - left, bottom - top, 0)
        columns, _ = self._cells_under(0, left - margin, right + margin)
        rows, _ = self._cells_under(1, top - margin, bottom + margin)
        framed = np.pad(self._logits(rows, columns), 1, mode="edge")
        framed = np.pad(framed, 1, constant_values=_OUTSIDE)
        offset = (self.offset[0] - columns.start + 2, self.offset[1] - rows.start + 2)
        return MaskLogits(framed[None], np.ones(1, np.float32), self.scale, offset, self.image_size)

    def _cells_under(self, axis: int, start: float, end: float) -> tuple[slice, float]:
        """Along x (axis 0) or y: the cells that pixels `start` to `end` need, and where among them `start` lies."""
        count = self.prototypes.shape[2 - axis]
        first = (start + 0.5) * self.scale[axis] + self.offset[axis] - 0.5
        last = first + (end - start) * self.scale[axis]
        low = min(max(math.floor(min(first, last)), 0), count - 1)
        high = max(math.ceil(max(first, last)) + 1, low + 1)
        return slice(low, high), first - low

    def _logits(self, rows: slice, columns: slice) -> np.ndarray:
        prototypes = self.prototypes[:, rows, columns].astype(np.float32, copy=False)
        return np.einsum("c,cyx->yx", self.coefficients, prototypes)
