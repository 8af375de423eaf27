"""Matrix NMS (Wang et al., 2020), without the matrix."""

import math

import numpy as np
from numba import int64

from detpost.ops._blocks import STATE, box_at, get
from detpost.ops._boxes import XYXY, admit, lowest_score
from detpost.ops._checks import NO_CAP, columns, refuse_negative
from detpost.ops._jit import kernel
from detpost.ops._lanes import load, maximum, store
from detpost.ops._overlap import iou
from detpost.ops._sort import best_first, ranked
from detpost.ops._tree import build, root_of, search

_WORST, _PENALTY = STATE, STATE + 1


def matrix_nms(
    boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray, floor: float, inclusive: bool, sigma: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Multiply each score by the least f(IoU_ij) / f(m_i) over the better boxes i.

    m_i is i's own largest IoU with a better box. f is exp(-sigma * IoU²), or 1 - IoU when `sigma`
    is None. Returns the indices that end above `floor`, best first, and their scores.
    """
    boxes, scores, groups, floor = columns(boxes, scores, groups, floor)
    refuse_negative("Matrix NMS", lowest_score(boxes, scores))
    return _matrix_nms(boxes, scores, groups, floor, float(inclusive), sigma or 0.0)


@kernel
def _matrix_nms(
    boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray, floor: float, pad: float, sigma: float
) -> tuple[np.ndarray, np.ndarray]:
    rows, _ = admit(boxes, scores, XYXY, pad, floor)
    tree = build(boxes, rows, groups, XYXY, pad, int64(2))
    blocks, final = tree.blocks, np.empty_like(scores)
    for row in best_first(scores, rows.copy()):
        slot = tree.slots[row]
        worst, penalty = get(blocks, slot, _WORST), get(blocks, slot, _PENALTY)
        final[row] = scores[row] * (math.exp(-sigma * penalty) if sigma else 1 - penalty)
        if worst < 1:  # a copy of a better box has nothing to add
            box = box_at(blocks, slot)
            start, end = search(tree, root_of(tree, slot), box, 0.0, None)
            for i in range(start, end):
                leaf = tree.queue[i]
                ious = iou(blocks, leaf, box)
                penalties = ious * ious - worst * worst if sigma else (ious - worst) / (1 - worst)
                store(blocks, leaf, _WORST, maximum(ious, load(blocks, leaf, _WORST)))
                store(blocks, leaf, _PENALTY, maximum(penalties, load(blocks, leaf, _PENALTY)))
    return ranked(final, rows, floor, int64(NO_CAP))
