"""Reading the caller's rows inside a kernel."""

import math
from typing import Any, TypeAlias

import numpy as np
from numba import int64, uint64

from detpost.ops._jit import inline, kernel, routine

XYXY, XYWH, CXCYWH = np.arange(3)  # not Python ints, for each of which Numba would compile anew
Box: TypeAlias = Any  # (x1, y1, x2, y2, area), in the data's precision


@inline
def read(boxes: np.ndarray, row: int, box_format: int, pad: float) -> Box:
    """One row with its corners in order. `pad` is 1 under the inclusive convention."""
    real = boxes.dtype.type
    a, b, c, d = boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]
    if box_format != XYXY:
        if box_format == XYWH:
            c, d = a + c, b + d
        else:
            a, b, c, d = a - c * real(0.5), b - d * real(0.5), a + c * real(0.5), b + d * real(0.5)
    x1, x2 = a if a < c else c, (c if a < c else a) + real(pad)
    y1, y2 = b if b < d else d, (d if b < d else b) + real(pad)
    return x1, y1, x2, y2, (x2 - x1) * (y2 - y1)


@inline
def is_finite(boxes: np.ndarray, scores: np.ndarray, row: int) -> bool:
    zero = boxes.dtype.type(0)
    return (
        scores[row] * zero + boxes[row, 0] * zero + boxes[row, 1] * zero + boxes[row, 2] * zero + boxes[row, 3] * zero
        == 0
    )


@inline
def is_comfortable(boxes: np.ndarray, box: Box) -> bool:
    """Whether products of this box's sides stay within the range of the data's type."""
    limit = 1e18 if boxes.itemsize == 4 else 1e150
    width, height = box[2] - box[0], box[3] - box[1]
    return (width + height < limit) & ((box[4] * limit > 1 / limit) | (width == 0) | (height == 0) | (limit > 1e18))


@inline
def is_ordinary(boxes: np.ndarray, scores: np.ndarray) -> bool:
    """A quick proof that every row is finite and comfortable. It nearly always succeeds."""
    real, values, odd = boxes.dtype.type, boxes.flat, False
    for i in range(boxes.size):
        size = abs(values[i])
        odd |= (not size < real(1e17)) | ((size < real(1e-10)) & (size > 0))
    for i in range(len(scores)):
        odd |= not abs(scores[i]) < real(math.inf)
    return not odd


@routine
def admit(boxes: np.ndarray, scores: np.ndarray, box_format: int, pad: float, floor: float) -> tuple[np.ndarray, bool]:
    """The finite rows that score above `floor`, and whether all of them are comfortable."""
    rows = np.empty(len(scores), np.uint32)
    count, comfortable = uint64(0), True
    floor, ordinary = scores.dtype.type(floor), is_ordinary(boxes, scores)
    for row in range(len(scores)):
        rows[count] = row
        wanted = scores[row] > floor
        if not ordinary and wanted:
            wanted = is_finite(boxes, scores, row)
            comfortable &= not wanted or is_comfortable(boxes, read(boxes, row, box_format, pad))
        count += uint64(wanted)
    return rows[: int64(count)], comfortable


@kernel
def lowest_score(boxes: np.ndarray, scores: np.ndarray) -> float:
    lowest = 0.0
    for row in range(len(scores)):
        if scores[row] < lowest and is_finite(boxes, scores, row):
            lowest = scores[row]
    return lowest


@inline
def write(boxes: np.ndarray, row: int, box: Box, pad: float) -> None:
    """The inverse of `read`, for xyxy boxes."""
    boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3] = box[0], box[1], box[2] - pad, box[3] - pad


@inline
def is_same(a: Box, b: Box) -> bool:
    return (a[0] == b[0]) & (a[1] == b[1]) & (a[2] == b[2]) & (a[3] == b[3])
