"""Masks from prototypes. They are built after the last stage, for the survivors only."""

import math

import cv2
import numpy as np

from detpost.detections import Mask
from detpost.detector.preprocess import Placement


def build_mask(
    prototypes: np.ndarray, coefficients: np.ndarray, box: np.ndarray, placement: Placement, image_size: tuple[int, int]
) -> Mask:
    """The source pixels inside `box` where the weighted sum of the prototypes, interpolated, is positive."""
    left, top = (min(max(round(float(value)), 0), side) for value, side in zip(box[:2], image_size[::-1]))
    right, bottom = (min(max(round(float(value)), 0), side) for value, side in zip(box[2:], image_size[::-1]))
    if right <= left or bottom <= top:
        return Mask(left, top, np.zeros((0, 0), bool), image_size)
    matrix, window = np.zeros((2, 3)), []
    for axis, (start, end) in enumerate([(left, right), (top, bottom)]):
        cells = prototypes.shape[2 - axis]
        shrink = cells / placement.input_size[1 - axis]
        step = placement.scale[axis] * shrink
        first = (start + 0.5) * step + placement.offset[axis] * shrink - 0.5
        low = min(max(math.floor(first), 0), cells - 1)
        window.append(slice(low, max(math.ceil(first + (end - start) * step) + 1, low + 1)))
        matrix[axis, axis], matrix[axis, 2] = step, first - low
    logits = np.einsum("c,cyx->yx", coefficients, prototypes[:, window[1], window[0]].astype(np.float32, copy=False))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    logits = cv2.warpAffine(logits, matrix, (right - left, bottom - top), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return Mask(left, top, logits > 0, image_size)
