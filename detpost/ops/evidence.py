"""What the candidates around a detection say about it: the inputs of rescoring."""

import numpy as np
from numba import int64

from detpost.ops._blocks import AREA, STATE, put, shared_area
from detpost.ops._boxes import XYXY, Box, admit, is_same, read
from detpost.ops._checks import columns
from detpost.ops._jit import inline, kernel
from detpost.ops._lanes import largest, load, maximum, total, where
from detpost.ops._overlap import iou
from detpost.ops._tree import Tree, build, root_for, root_of, search

# "Neighbours" are candidates of the detection's own group, and "stronger" is by score before any stage.
EVIDENCE = {
    "score": "logit of the current score",
    "raw_score": "logit of the score before any stage",
    "size": "log area",
    "class_best": "log of the best score of its class in the image",
    "class_sum": "log of the summed scores of its class in the image",
    "image_sum": "log of the summed scores of all classes",
    "rival": "log of the best score of another class at IoU > 0.7",
    "class_share": "log of its class's share of the scores at IoU > 0.5",
    "support": "log of 1 + the neighbours' scores at IoU > 0.5, over its own",
    "close_support": "the same at IoU > 0.85",
    "best_neighbour": "log of the best score x IoU of a neighbour at IoU > 0.5",
    "spread": "log of 1 - the score-weighted mean IoU of the neighbours at IoU > 0.3",
    "close_spread": "the same at IoU > 0.6",
    "best_part": "log of the best score of a much smaller neighbour inside it",
    "best_whole": "log of the best score of a much larger neighbour around it",
    "inside_stronger": "the largest score x share of it that lies in a stronger neighbour",
    "covers_stronger": "the largest score x share of a stronger neighbour that it covers",
    "stronger_iou": "its largest IoU with a stronger neighbour",
    "stronger_overlap": "the largest score x IoU of a stronger neighbour",
}
_FIRST_LOCAL, _LOGARITHMS, _COUNT = 3, 15, len(EVIDENCE)
_SCORE, _GROUP = STATE, STATE + 1


def evidence(
    kept: np.ndarray,
    kept_scores: np.ndarray,
    raw_scores: np.ndarray,
    kept_groups: np.ndarray,
    boxes: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    floor: float,
    inclusive: bool,
) -> np.ndarray:
    """A row of EVIDENCE for each kept box, from the candidates that score above `floor`."""
    boxes, scores, groups, floor = columns(boxes, scores, groups, floor)
    kept, kept_scores, raw_scores = (np.array(each, boxes.dtype, order="C") for each in (kept, kept_scores, raw_scores))
    table = _evidence(
        kept, kept_scores, raw_scores, np.array(kept_groups), boxes, scores, groups, floor, float(inclusive)
    )
    np.log(table[:_LOGARITHMS], out=table[:_LOGARITHMS])
    return table.T


@kernel
def _evidence(
    kept: np.ndarray,
    kept_scores: np.ndarray,
    raw_scores: np.ndarray,
    kept_groups: np.ndarray,
    boxes: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    floor: float,
    pad: float,
) -> np.ndarray:
    rows, _ = admit(boxes, scores, XYXY, pad, floor)
    by_group = build(boxes, rows, groups, XYXY, pad, int64(1))
    together = build(boxes, rows, groups[:0], XYXY, pad, int64(2))
    best, summed, everything = np.zeros(len(by_group.blocks)), np.zeros(len(by_group.blocks)), 0.0  # by root
    for row in rows:
        root = root_of(by_group, by_group.slots[row])
        put(by_group.blocks, by_group.slots[row], _SCORE, scores[row])
        put(together.blocks, together.slots[row], _SCORE, scores[row])
        put(together.blocks, together.slots[row], _GROUP, root)
        best[root], summed[root], everything = (
            max(best[root], scores[row]),
            summed[root] + scores[row],
            everything + scores[row],
        )
    table = np.ones((_COUNT, len(kept)), np.float32)
    for row in range(len(kept)):
        box, raw, root = read(kept, row, XYXY, pad), raw_scores[row], root_for(by_group, kept_groups[row])
        table[0, row], table[1, row], table[2, row] = _odds(kept_scores[row]), _odds(raw), min(box[AREA], 1e30) + 1
        if root < 0:
            continue
        if (
            row
            and kept_groups[row] == kept_groups[row - 1]
            and raw == raw_scores[row - 1]
            and is_same(box, read(kept, row - 1, XYXY, pad))
        ):
            for column in range(_FIRST_LOCAL, len(table)):
                table[column, row] = table[column, row - 1]
            continue
        overall = best[root] + 0.01, summed[root] + 0.01, everything + 0.1
        values = overall + _rivals(together, box, root) + _neighbours(by_group, root, box, raw)
        for column in range(len(values)):
            table[_FIRST_LOCAL + column, row] = values[column]
    return table


@inline
def _odds(score: float) -> float:
    score = min(max(score, 1e-4), 1 - 1e-4)
    return score / (1 - score)


@inline
def _rivals(tree: Tree, box: Box, group: int) -> tuple[float, float]:
    rival = own = every = load(tree.blocks, 0, _SCORE) * 0
    start, end = search(tree, root_for(tree, 0), box, 0.5, None)
    for i in range(start, end):
        ious, scores = iou(tree.blocks, tree.queue[i], box), load(tree.blocks, tree.queue[i], _SCORE)
        same, near = load(tree.blocks, tree.queue[i], _GROUP) == group, where(ious > 0.5, scores, 0)
        rival = maximum(rival, where(same, 0, where(ious > 0.7, scores, 0)))
        own, every = own + where(same, near, 0), every + near
    return largest(rival) + 0.01, (total(own) + 1e-3) / (total(every) + 1e-3)


@inline
def _neighbours(tree: Tree, root: int, box: Box, raw: float) -> tuple[float, ...]:
    support = close = best = wide_sum = wide_iou = near_sum = near_iou = load(tree.blocks, 0, _SCORE) * 0
    part = whole = inside = covers = stronger_iou = stronger_overlap = support
    start, end = search(tree, root, box, 0.0, None)
    for i in range(start, end):
        leaf = tree.queue[i]
        shared, ious, scores = (
            shared_area(tree.blocks, leaf, box),
            iou(tree.blocks, leaf, box),
            load(tree.blocks, leaf, _SCORE),
        )
        of_mine, of_theirs = shared / box[AREA], where(shared > 0, shared / load(tree.blocks, leaf, AREA), 0)
        others = where(scores == raw, 0, scores)  # all but the detection itself
        support, close = support + where(ious > 0.5, others, 0), close + where(ious > 0.85, others, 0)
        best = maximum(best, where(ious > 0.5, others * ious, 0))
        wide, near, apart = where(ious > 0.3, scores, 0), where(ious > 0.6, scores, 0), where(ious < 0.5, scores, 0)
        wide_sum, wide_iou, near_sum, near_iou = (
            wide_sum + wide,
            wide_iou + wide * ious,
            near_sum + near,
            near_iou + near * ious,
        )
        part, whole = maximum(part, where(of_theirs > 0.8, apart, 0)), maximum(whole, where(of_mine > 0.8, apart, 0))
        stronger = where(scores > raw, scores, 0)
        inside, covers = maximum(inside, stronger * of_mine), maximum(covers, stronger * of_theirs)
        stronger_iou = maximum(stronger_iou, where(scores > raw, ious, 0))
        stronger_overlap = maximum(stronger_overlap, stronger * ious)
    return (
        1 + total(support) / (raw + 1e-9),
        1 + total(close) / (raw + 1e-9),
        largest(best) + 0.01,
        1.02 - (total(wide_iou) + 1e-6) / (total(wide_sum) + 1e-6),
        1.02 - (total(near_iou) + 1e-6) / (total(near_sum) + 1e-6),
        largest(part) + 0.01,
        largest(whole) + 0.01,
        np.float64(largest(inside)),
        np.float64(largest(covers)),
        np.float64(largest(stronger_iou)),
        np.float64(largest(stronger_overlap)),
    )
