"""Box voting (Gidaris and Komodakis, 2015)."""

import numpy as np
from numba import int64

from detpost.ops._blocks import STATE, X1, X2, Y1, Y2, put
from detpost.ops._boxes import XYXY, admit, is_same, read
from detpost.ops._checks import columns
from detpost.ops._jit import kernel
from detpost.ops._lanes import exp, load, total, where
from detpost.ops._overlap import iou
from detpost.ops._tree import build, root_for, search

_SCORE = STATE


def vote(
    kept: np.ndarray,
    kept_groups: np.ndarray,
    boxes: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    floor: float,
    inclusive: bool,
    threshold: float,
    sigma: float | None,
) -> np.ndarray:
    """Move each kept box to the weighted mean of its group's candidates with IoU >= `threshold`.

    A candidate must score above `floor`. Its weight is its score, times exp(-(1 - IoU)² / sigma)
    when `sigma` is given. A box with no voters stays where it is.
    """
    boxes, scores, groups, floor = columns(boxes, scores, groups, floor)
    voted = kept.astype(boxes.dtype, order="C")
    _vote(voted, np.array(kept_groups), boxes, scores, groups, floor, float(inclusive), threshold, sigma or 0.0)
    return voted


@kernel
def _vote(
    kept: np.ndarray,
    kept_groups: np.ndarray,
    boxes: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    floor: float,
    pad: float,
    threshold: float,
    sigma: float,
) -> None:
    rows, _ = admit(boxes, scores, XYXY, pad, floor)
    tree = build(boxes, rows, groups, XYXY, pad, int64(1))
    blocks, rate = tree.blocks, -1 / max(sigma, 1e-30)
    for row in rows:
        put(blocks, tree.slots[row], _SCORE, scores[row])
    last_row, last_box = np.full(len(blocks), -1), np.empty((len(blocks), 4), boxes.dtype)  # by root
    for row in range(len(kept)):
        box, root = read(kept, row, XYXY, pad), root_for(tree, kept_groups[row])
        if root < 0:
            continue
        if last_row[root] >= 0 and is_same(box, read(last_box, root, XYXY, pad)):  # copies share one count
            for side in range(4):
                kept[row, side] = kept[last_row[root], side]
            continue
        last_row[root] = row
        weight = left = top = right = bottom = load(blocks, 0, _SCORE) * 0
        start, end = search(tree, root, box, threshold, None)
        for i in range(start, end):
            leaf = tree.queue[i]
            ious, weights = iou(blocks, leaf, box), load(blocks, leaf, _SCORE)
            if sigma:
                weights = weights * exp((1 - ious) * (1 - ious) * rate)
            votes = (ious >= threshold) & (ious > 0)
            weight = weight + where(votes, weights, 0)
            left = left + where(votes, weights * (load(blocks, leaf, X1) - box[X1]), 0)
            top = top + where(votes, weights * (load(blocks, leaf, Y1) - box[Y1]), 0)
            right = right + where(votes, weights * (load(blocks, leaf, X2) - box[X2]), 0)
            bottom = bottom + where(votes, weights * (load(blocks, leaf, Y2) - box[Y2]), 0)
        pulls, mass = (total(left), total(top), total(right), total(bottom)), total(weight)
        for side in range(4):
            last_box[root, side] = kept[row, side]
            kept[row, side] += pulls[side] / mass if mass > 0 else 0
