"""Reading the caller's rows inside a kernel."""

import math
from typing import Any

import numpy as np
from numba import int64, uint64

from detpost.ops._jit import brief_kernel, inline, routine

XYXY, XYWH, CXCYWH = np.arange(3)  # not Python ints, for each of which Numba would compile anew
type Box = Any  # (x1, y1, x2, y2, area), in the data's precision
X1, Y1, X2, Y2, AREA = range(5)

# Overlap multiplies two sides, so sides must stay below the square root of the type's largest number.
_LONGEST_SIDE_FLOAT32 = 1e18
_LONGEST_SIDE_FLOAT64 = 1e150
_SMALLEST_AREA_FLOAT32 = 1e-36
# Boxes whose coordinates are all 0 or within this range meet the limits above.
_SMALLEST_ORDINARY = 1e-10
_LARGEST_ORDINARY = 1e17


@inline
def read(boxes: np.ndarray, row: int, box_format: int, pad: float) -> Box:
    """One row with its corners in order. `pad` is added to x2 and y2: it is 1 if sides count both end pixels."""
    real = boxes.dtype.type
    left, right = _span(boxes[row, 0], boxes[row, 2], box_format, real(0.5))
    top, bottom = _span(boxes[row, 1], boxes[row, 3], box_format, real(0.5))
    return box_of(left, top, right + real(pad), bottom + real(pad))


@inline
def _span(first: float, second: float, box_format: int, half: float) -> tuple[float, float]:
    """The lower and the upper end of a box along one axis, from the row's two numbers for that axis."""
    if box_format == XYXY:
        start, end = first, second
    elif box_format == XYWH:
        start, end = first, first + second
    else:
        start, end = first - second * half, first + second * half
    return start if start < end else end, end if start < end else start


@inline
def box_of(x1: float, y1: float, x2: float, y2: float) -> Box:
    """The box with these corners, which must be in order."""
    return x1, y1, x2, y2, (x2 - x1) * (y2 - y1)


@inline
def write(boxes: np.ndarray, row: int, box: Box, pad: float) -> None:
    """The inverse of `read`, for xyxy boxes."""
    boxes[row, X1] = box[X1]
    boxes[row, Y1] = box[Y1]
    boxes[row, X2] = box[X2] - pad
    boxes[row, Y2] = box[Y2] - pad


@inline
def is_same(a: Box, b: Box) -> bool:
    """Whether two boxes have the same corners."""
    return (a[X1] == b[X1]) & (a[Y1] == b[Y1]) & (a[X2] == b[X2]) & (a[Y2] == b[Y2])


@inline
def is_finite(boxes: np.ndarray, scores: np.ndarray, row: int) -> bool:
    """Whether a row is free of NaN and infinity."""
    finite = abs(scores[row]) < math.inf
    for column in range(4):
        finite &= abs(boxes[row, column]) < math.inf
    return finite


@inline
def is_ordinary(boxes: np.ndarray, scores: np.ndarray) -> bool:
    """A quick proof that every row is finite and that no area can overflow. It nearly always succeeds."""
    real = boxes.dtype.type
    values = boxes.flat
    unusual = False
    for i in range(boxes.size):  # with no early exit, these loops become vector code
        size = abs(values[i])
        unusual |= not size < real(_LARGEST_ORDINARY)
        unusual |= (size < real(_SMALLEST_ORDINARY)) & (size > 0)
    for i in range(len(scores)):
        unusual |= not abs(scores[i]) < real(math.inf)
    return not unusual


@inline
def any_negative(scores: np.ndarray) -> bool:
    """Whether any score is below 0."""
    found = False
    for row in range(len(scores)):
        found |= scores[row] < 0
    return found


@inline
def _area_fits(boxes: np.ndarray, box: Box) -> bool:
    """Whether products of this box's sides stay within the range of the data's type."""
    width = box[X2] - box[X1]
    height = box[Y2] - box[Y1]
    if boxes.itemsize == 8:
        return width + height < _LONGEST_SIDE_FLOAT64
    underflows = (box[AREA] <= _SMALLEST_AREA_FLOAT32) & (width > 0) & (height > 0)
    return (width + height < _LONGEST_SIDE_FLOAT32) & (not underflows)


@brief_kernel
def survey(boxes: np.ndarray, scores: np.ndarray, box_format: int) -> tuple[bool, float]:
    """Of the finite rows: whether every area fits the data's type, and the lowest score if it is below 0."""
    areas_fit = True
    lowest_score = 0.0
    if any_negative(scores) or not is_ordinary(boxes, scores):
        for row in range(len(scores)):
            if is_finite(boxes, scores, row):
                areas_fit &= _area_fits(boxes, read(boxes, row, box_format, 0.0))
                if scores[row] < lowest_score:
                    lowest_score = scores[row]
    return areas_fit, lowest_score


@inline
def write_rows_above(scores: np.ndarray, score_threshold: float, rows: np.ndarray) -> int:
    """Write the rows that score above the threshold, in ascending order, and return their count."""
    threshold = scores.dtype.type(score_threshold)
    count = uint64(0)
    for row in range(len(scores)):
        rows[count] = row
        count += uint64(scores[row] > threshold)  # a branch here could not be predicted
    return int64(count)


@routine
def usable_rows(boxes: np.ndarray, scores: np.ndarray, score_threshold: float) -> np.ndarray:
    """The finite rows that score above the threshold, in ascending order."""
    rows = np.empty(len(scores), np.uint32)
    rows = rows[: write_rows_above(scores, score_threshold, rows)]
    if is_ordinary(boxes, scores):
        return rows
    count = 0
    for row in rows:
        if is_finite(boxes, scores, row):
            rows[count] = row
            count += 1
    return rows[:count]
