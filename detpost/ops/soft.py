"""Soft-NMS (Bodla et al., 2017)."""

import numpy as np
from numba import int64
from numpy.typing import ArrayLike

from detpost.errors import ArgumentError
from detpost.ops._blocks import STATE, box_at, put
from detpost.ops._boxes import XYXY, admit, lowest_score
from detpost.ops._checks import FORMATS, NO_CAP, ROTATED, cap, choice, columns, number, positive, refuse_negative, widen
from detpost.ops._jit import inline, kernel
from detpost.ops._lanes import WIDTH, exp, largest, load, smallest, store, where
from detpost.ops._overlap import IOU, TURN_FIELDS, overlap, turn
from detpost.ops._sort import ranked
from detpost.ops._tree import PARENT, Tree, build, search
from detpost.ops.hard import rotated_columns

LINEAR, GAUSSIAN = range(2)
DECAYS = {"gaussian": GAUSSIAN, "linear": LINEAR}
# A leaf holds current scores, 0 once a box is picked or dropped; an inner block, the best below each lane.
_SCORE, _ROW = STATE, STATE + 1


def soft_nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    *,
    decay: str = "gaussian",
    sigma: float = 0.5,
    iou_threshold: float | None = None,
    score_threshold: float | None = 0.001,
    class_ids: ArrayLike | None = None,
    max_detections: int | None = None,
    box_format: str = "xyxy",
    inclusive: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Keep the box with the best current score, lower the scores of those it overlaps, and repeat.

    Gaussian decay multiplies a score by exp(-IoU² / sigma), at every IoU. Linear decay multiplies it
    by 1 - IoU where IoU is greater than `iou_threshold` (default 0.3). A score must be greater than
    `score_threshold` before and after decay, and none may be negative. The other arguments are as
    for `nms`.

    Returns:
        int64 indices into `boxes`, best first, and their decayed scores.
    """
    if choice("decay", decay, DECAYS) == LINEAR:
        sigma, threshold = 0.0, 0.3 if iou_threshold is None else number("iou_threshold", iou_threshold, 0, 1)
    elif iou_threshold is None:
        sigma, threshold = positive("sigma", sigma), 0.0
    else:
        raise ArgumentError("Gaussian decay acts at every IoU and takes no iou_threshold; use sigma, or decay='linear'")
    layout, pad, rotated = choice("box_format", box_format, FORMATS), 1.0 if inclusive else 0.0, None
    most = NO_CAP if max_detections is None else cap(max_detections)
    if layout == ROTATED:
        boxes, values, groups, floor, rotated = rotated_columns(boxes, scores, class_ids, score_threshold, inclusive)
        layout = XYXY
    else:
        boxes, values, groups, floor = columns(boxes, scores, class_ids, score_threshold)
    result = _soft_nms(boxes, values, groups, floor, layout, pad, sigma, threshold, most, rotated)
    if result is None:
        refuse_negative("Soft-NMS", lowest_score(boxes, values))
        boxes, values, floor, scale = widen(boxes, values, floor)
        rotated = None if rotated is None else rotated * [scale, scale, scale, scale, 1]
        result = _soft_nms(boxes, values, groups, floor, layout, pad * scale, sigma, threshold, most, rotated)
    return result


@kernel
def _soft_nms(
    boxes: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    floor: float,
    box_format: int,
    pad: float,
    sigma: float,
    threshold: float,
    most: int,
    rotated: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray] | None:
    rows, comfortable = admit(boxes, scores, box_format, pad, floor)
    if not comfortable or lowest_score(boxes, scores) < 0:
        return None
    tree = build(boxes, rows, groups, box_format, pad, int64(2 if rotated is None else 2 + TURN_FIELDS))
    if rotated is not None:
        turn(tree, rows, rotated)
    blocks, final = tree.blocks, np.empty(len(scores), scores.dtype)
    for row in rows:
        put(blocks, tree.slots[row], _SCORE, scores[row])
        put(blocks, tree.slots[row], _ROW, row)
        final[row] = 0
    for block in range(len(blocks)):
        _promote(tree, block)
    rate = -1 / max(sigma, 1e-30)

    for group in range(len(tree.roots)):
        root = np.uint32(tree.roots[group, 1])
        for _ in range(most):
            score, best = _best(tree, root)
            if score == 0:
                break
            final[int64(best)] = score
            slot = tree.slots[int64(best)]
            box = box_at(blocks, slot)
            start, end = search(tree, root, box, threshold, _SCORE)
            for i in range(start, end):
                leaf = tree.queue[i]
                ious = overlap(blocks, leaf, box, slot, IOU, rotated)
                factors = exp(ious * ious * rate) if sigma else where(ious > threshold, 1 - ious, 1)
                decayed = load(blocks, leaf, _SCORE) * factors
                decayed = where(load(blocks, leaf, _ROW) == best, 0, decayed)
                store(blocks, leaf, _SCORE, where(decayed > floor, decayed, 0))
            for i in range(end - 1, 0, -1):
                _promote(tree, tree.queue[i])
            if start == end:  # a box with no area finds no leaf, not even its own
                put(blocks, slot, _SCORE, 0)
                block = int64(slot // WIDTH)
                while block != root:
                    block = _promote(tree, block)
    return ranked(final, rows, floor, most)


@inline
def _best(tree: Tree, block: int) -> tuple[float, float]:
    """The best score in a block, and the lowest row that has it."""
    scores = load(tree.blocks, block, _SCORE)
    score = largest(scores)
    return score, smallest(where(scores == score, load(tree.blocks, block, _ROW), np.inf))


@inline
def _promote(tree: Tree, block: int) -> int:
    """Tell a block's parent of its best box, and return that parent."""
    slot = tree.links[block, PARENT]
    if slot:
        score, row = _best(tree, block)
        put(tree.blocks, slot, _SCORE, score)
        put(tree.blocks, slot, _ROW, row)
    return slot // WIDTH
