"""The overlap of one box with a block of boxes, upright or rotated. Every method uses this one routine."""

# ruff: noqa: PLR0917

import numpy as np

from detpost.ops._blocks import shared_area
from detpost.ops._boxes import AREA, X1, X2, Y1, Y2, Box
from detpost.ops._jit import inline
from detpost.ops._lanes import Lanes, bits, load, maximum, minimum, where
from detpost.ops._rotated import shared_rotated_area

IOU = None  # None makes Numba compile it apart from the others: the inner loop then fits the registers
IOS = 1
DIOU = 2
IOU_OR_INSIDE = 3  # OpenCV's rule for rotated boxes: a box inside another overlaps it by 1
MEASURES = {"iou": IOU, "ios": IOS, "diou": DIOU}

# Rounding must not make rotated boxes that only touch overlap, nor a box that is inside another stick out.
_TOUCHING = 1e-10
_INSIDE = 1 - 1e-9


@inline
def overlap(
    blocks: np.ndarray, block: int, box: Box, slot: int, measure: int | None, rotated: np.ndarray | None
) -> Lanes:
    """The overlap of `box` with each box of a block. If the boxes are rotated, `slot` is where `box` lies.

    A lane is NaN, and so passes no comparison, where the measure divides 0 by 0.
    """
    areas = load(blocks, block, AREA)
    shared = shared_area(blocks, block, box)
    if rotated is not None and bits(shared > 0):
        smaller = minimum(areas, box[AREA])
        exact = minimum(shared_rotated_area(blocks, block, slot), smaller)
        shared = where((shared > 0) & (exact > smaller * _TOUCHING), exact, 0)
    ious = shared / (areas + box[AREA] - shared)
    if measure is None:
        return ious
    if measure == IOS:
        return where(shared > 0, shared / minimum(areas, box[AREA]), 0)
    if measure == DIOU:
        dx, width = _offset_and_span(load(blocks, block, X1), load(blocks, block, X2), box[X1], box[X2])
        dy, height = _offset_and_span(load(blocks, block, Y1), load(blocks, block, Y2), box[Y1], box[Y2])
        return where(shared > 0, ious, 0) - (dx * dx + dy * dy) / (width * width + height * height)
    return where(shared > minimum(areas, box[AREA]) * _INSIDE, 1, ious)


@inline
def iou(blocks: np.ndarray, block: int, box: Box) -> Lanes:
    """The IoU of an upright box with each box of a block."""
    return overlap(blocks, block, box, 0, IOU, None)


@inline
def may_overlap(blocks: np.ndarray, block: int, box: Box, least_iou: float) -> Lanes:
    """Which lanes may have an IoU above `least_iou` with a rotated box, going by areas and upright bounds alone."""
    areas = load(blocks, block, AREA)
    most_shared = minimum(shared_area(blocks, block, box), minimum(areas, box[AREA]))
    return most_shared > (areas + box[AREA] - most_shared) * least_iou


@inline
def least_share(measure: int | None, threshold: float) -> float:
    """How much of a box another must cover for their overlap to reach the threshold."""
    if measure is None:
        return threshold
    return threshold if measure == DIOU else 0.0


@inline
def _offset_and_span(lows: Lanes, highs: Lanes, low: float, high: float) -> tuple[Lanes, Lanes]:
    """Along one axis: the distance between the centres, and the side of the enclosing box."""
    offset = (lows - low + (highs - high)) * 0.5
    return offset, maximum(highs, high) - minimum(lows, low)
