"""One quick pass that tells whether columns need any cleaning, which they seldom do."""

import numpy as np

from detpost.ops._boxes import XYXY, is_comfortable, is_finite, read
from detpost.ops._checks import columns
from detpost.ops._jit import kernel

NOT_FINITE, BELOW_FLOOR, UNSORTED, FLIPPED, OUT_OF_RANGE = 1, 2, 4, 8, 16


def audit(boxes: np.ndarray, scores: np.ndarray, floor: float) -> int:
    """The flags above that apply to any row."""
    boxes, scores, _, floor = columns(boxes, scores, None, floor)
    return _audit(boxes, scores, floor)


@kernel
def _audit(boxes: np.ndarray, scores: np.ndarray, floor: float) -> int:
    flags = 0
    for row in range(len(scores)):
        if not is_finite(boxes, scores, row):
            flags |= NOT_FINITE
        elif not is_comfortable(boxes, read(boxes, row, XYXY, 0.0)):
            flags |= OUT_OF_RANGE
        flags |= BELOW_FLOOR * (scores[row] <= scores.dtype.type(floor))
        flags |= UNSORTED * (row > 0 and scores[row] > scores[row - 1])
        flags |= FLIPPED * ((boxes[row, 0] > boxes[row, 2]) | (boxes[row, 1] > boxes[row, 3]))
    return flags
