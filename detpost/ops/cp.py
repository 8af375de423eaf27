"""CP-Cluster: boxes exchange confidence instead of removing each other."""

import numpy as np
from numba import int64
from numpy.typing import ArrayLike

from detpost.ops._blocks import STATE, box_at, put, zeros
from detpost.ops._boxes import AREA, XYXY, Box, is_same, read, usable_rows
from detpost.ops._checks import NO_CAP, number, positive
from detpost.ops._columns import prepare
from detpost.ops._jit import inline, kernel, routine
from detpost.ops._lanes import largest, load, maximum, minimum, smallest, total, where
from detpost.ops._overlap import iou
from detpost.ops._piles import is_too_dense, refuse_pile
from detpost.ops._sort import best_first, ranked
from detpost.ops._tree import Tree, build, root_of, search

_SECOND_ROUND_RISE = 0.2  # of the IoU threshold, as in the authors' released settings
_RANK = STATE  # 0 for the best score


def cp_cluster(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float = 0.6,
    *,
    friend_iou: float = 0.8,
    min_score: float = 0.01,
    score_threshold: float | None = 0.001,
    class_ids: ArrayLike | None = None,
    inclusive: bool = False,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Run two rounds, at `iou_threshold` and then 0.2 above it, in which all xyxy boxes update at once.

    A box's friends are the weaker boxes with IoU >= `friend_iou` that score above `min_score`. With
    n of them, the best scoring m, its score s gains (1 - s) * m * n / (n + 1) and it moves
    m / (s + m) of the way to that friend. The score is then multiplied by 1 - IoU with one stronger
    box over the round's threshold: the best scored in round 1, the most overlapping in round 2. The
    other arguments are as for `soft_nms`. From Shen et al., 2022, "Confidence Propagation Cluster".

    Returns:
        The indices that end above `score_threshold`, best first, with their new boxes and scores.
    """
    iou_threshold = number("iou_threshold", iou_threshold, 0, 1)
    friend_iou = positive("friend_iou", number("friend_iou", friend_iou, 0, 1))
    min_score = number("min_score", min_score, 0)
    columns = prepare(boxes, scores, class_ids, score_threshold, inclusive=inclusive)
    columns.refuse_negative_scores("CP-Cluster")
    result = _cp_cluster(*columns.arrays, columns.pad, iou_threshold, friend_iou, min_score)
    if result is None:
        refuse_pile("CP-Cluster")
    keep, moved, new_scores = result
    return keep, columns.unscaled(moved), new_scores


@kernel
def _cp_cluster(  # noqa: PLR0917
    boxes: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    score_threshold: float,
    pad: float,
    iou_threshold: float,
    friend_iou: float,
    min_score: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    rows = usable_rows(boxes, scores, score_threshold)
    for is_second in (False, True):
        enemy_iou = iou_threshold + _SECOND_ROUND_RISE if is_second else iou_threshold
        is_done, boxes, scores = _round(
            boxes, scores, groups, score_threshold, pad, enemy_iou, friend_iou, min_score, is_second
        )
        if not is_done:
            return None
    keep, kept_scores = ranked(scores, rows, score_threshold, int64(NO_CAP))
    kept_boxes = np.empty((len(keep), 4), boxes.dtype)
    for i, row in enumerate(keep):
        for side in range(4):
            kept_boxes[i, side] = boxes[row, side]
    return keep, kept_boxes, kept_scores


@routine
def _round(  # noqa: PLR0917
    boxes: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    score_threshold: float,
    pad: float,
    enemy_iou: float,
    friend_iou: float,
    min_score: float,
    is_second: bool,
) -> tuple[bool, np.ndarray, np.ndarray]:
    """Whether the boxes were within the limit, and every row's new box and score, which is NaN if it took no part."""
    rows = usable_rows(boxes, scores, score_threshold)
    tree = build(boxes, rows, groups, XYXY, pad, int64(1))
    blocks = tree.blocks
    order = best_first(scores, rows.copy())
    friendly_ranks = 0  # ranks below this score enough to be friends
    for rank, row in enumerate(order):
        put(blocks, tree.slots[row], _RANK, rank)
        if scores[row] > scores.dtype.type(min_score):
            friendly_ranks += 1
    moved = boxes.copy()
    new_scores = np.full_like(scores, np.nan)
    unopposed = np.full(len(blocks), -1)  # by root: the slot of the last box that met no stronger one
    leaves_tested = 0
    for rank, row in enumerate(order):
        slot = tree.slots[row]
        root = root_of(tree, slot)
        box = box_at(blocks, slot)
        is_copy = unopposed[root] >= 0 and box[AREA] > 0 and is_same(box, box_at(blocks, unopposed[root]))
        if is_copy and enemy_iou < 1:
            new_scores[row] = 0  # the original is its enemy, at IoU 1
            continue
        start, end = search(tree, root, box, min(enemy_iou, friend_iou), None)
        leaves_tested += end - start
        if is_too_dense(leaves_tested, rank):
            return False, moved, new_scores
        friends, friend_rank, weakening = _weigh_neighbours(
            tree, start, end, box, rank, friendly_ranks, enemy_iou, friend_iou, is_second
        )
        score = scores[row]
        if friends:
            friend = order[int64(friend_rank)]
            friend_box = read(boxes, friend, XYXY, pad)
            pull = scores[friend] / (score + scores[friend])
            for side in range(4):
                moved[row, side] += (friend_box[side] - box[side]) * pull
            score += (1 - score) * scores[friend] * friends / (friends + 1)
        new_scores[row] = score * (1 - weakening)
        if not weakening:
            unopposed[root] = slot
    return True, moved, new_scores


@inline
def _weigh_neighbours(  # noqa: PLR0917
    tree: Tree,
    start: int,
    end: int,
    box: Box,
    rank: int,
    friendly_ranks: int,
    enemy_iou: float,
    friend_iou: float,
    is_second: bool,
) -> tuple[float, float, float]:
    """A box's number of friends, the rank of the best one, and the IoU of the box that weakens it.

    Each lane keeps its own tally over the leaves `tree.queue[start:end]`, and the lanes are combined at the end.
    """
    friends = enemy_ious = zeros(tree.blocks)
    friend_ranks = enemy_ranks = friends + np.inf
    for i in range(start, end):
        leaf = tree.queue[i]
        ious = iou(tree.blocks, leaf, box)
        ranks = load(tree.blocks, leaf, _RANK)
        is_friend = (ious >= friend_iou) & (ranks > rank) & (ranks < friendly_ranks)
        friends = where(is_friend, friends + 1, friends)
        friend_ranks = where(is_friend, minimum(friend_ranks, ranks), friend_ranks)
        is_enemy = (ious > enemy_iou) & (ranks < rank)
        if is_second:  # the most overlapping enemy counts
            enemy_ious = where(is_enemy, maximum(ious, enemy_ious), enemy_ious)
        else:  # the best scored enemy counts
            is_best = is_enemy & (ranks < enemy_ranks)
            enemy_ious = where(is_best, ious, enemy_ious)
            enemy_ranks = where(is_best, ranks, enemy_ranks)
    weakening = largest(where(enemy_ranks == smallest(enemy_ranks), enemy_ious, 0))
    return total(friends), smallest(friend_ranks), weakening
