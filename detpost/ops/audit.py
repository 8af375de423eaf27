"""One quick pass that tells whether columns need any cleaning, which they seldom do."""

import numpy as np
from numba import uint64

from detpost.ops._boxes import XYXY, is_comfortable, is_finite, is_ordinary, read
from detpost.ops._checks import columns
from detpost.ops._jit import kernel

NOT_FINITE, BELOW_FLOOR, UNSORTED, FLIPPED, OUT_OF_RANGE = 1, 2, 4, 8, 16


def audit(boxes: np.ndarray, scores: np.ndarray, floor: float) -> int:
    """The flags above that apply to any row."""
    boxes, scores, _, floor = columns(boxes, scores, None, floor)
    return _audit(boxes, scores, floor)


@kernel
def _audit(boxes: np.ndarray, scores: np.ndarray, floor: float) -> int:
    flags, floor = 0, scores.dtype.type(floor)
    for row in range(0 if is_ordinary(boxes, scores) else len(scores)):
        if not is_finite(boxes, scores, row):
            flags |= NOT_FINITE
        elif not is_comfortable(boxes, read(boxes, row, XYXY, 0.0)):
            flags |= OUT_OF_RANGE
    for row in range(len(scores)):
        flags |= BELOW_FLOOR * (scores[row] <= floor) | UNSORTED * (scores[row] > scores[uint64(row - (row > 0))])
        flags |= FLIPPED * ((boxes[row, 0] > boxes[row, 2]) | (boxes[row, 1] > boxes[row, 3]))
    return flags
