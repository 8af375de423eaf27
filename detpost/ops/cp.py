"""CP-Cluster (Shen et al., 2022): boxes exchange confidence instead of removing each other."""

import numpy as np
from numba import int64

from detpost.ops._blocks import STATE, box_at, put
from detpost.ops._boxes import XYXY, Box, admit, is_same, lowest_score, read
from detpost.ops._checks import NO_CAP, columns, refuse_negative
from detpost.ops._jit import inline, kernel
from detpost.ops._lanes import bits, largest, load, maximum, minimum, smallest, total, where
from detpost.ops._overlap import iou
from detpost.ops._sort import best_first, ranked
from detpost.ops._tree import Tree, build, root_of, search

_RANK = STATE


def cp_cluster(
    boxes: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    floor: float,
    inclusive: bool,
    threshold: float,
    friend_iou: float,
    friend_floor: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two rounds, at `threshold` and then 0.2 above it, in which all boxes update at once.

    A box's friends are the weaker boxes with IoU >= `friend_iou` that score above `friend_floor`.
    With n of them, the best scoring m, its score s gains (1 - s) * m * n / (n + 1) and it moves
    m / (s + m) of the way to that friend. The score is then multiplied by 1 - IoU with one stronger
    box over the round's threshold: the best scored in round 1, the most overlapping in round 2.

    Returns the indices that end above `floor`, best first, with their boxes and scores.
    """
    boxes, scores, groups, floor = columns(boxes, scores, groups, floor)
    refuse_negative("CP-Cluster", lowest_score(boxes, scores))
    for second in (False, True):
        limit = threshold + 0.2 * second
        boxes, scores, keep = _round(
            boxes, scores, groups, floor, float(inclusive), limit, friend_iou, friend_floor, second
        )
    return keep, boxes.take(keep, 0), scores[keep]


@kernel
def _round(
    boxes: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    floor: float,
    pad: float,
    threshold: float,
    friend_iou: float,
    friend_floor: float,
    second: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows, _ = admit(boxes, scores, XYXY, pad, floor)
    tree = build(boxes, rows, groups, XYXY, pad, int64(1))
    order = best_first(scores, rows.copy())
    moved, final = boxes.copy(), np.full_like(scores, np.nan)
    friendly = 0  # ranks below this may be friends
    for rank in range(len(order)):
        put(tree.blocks, tree.slots[order[rank]], _RANK, rank)
        friendly += scores[order[rank]] > scores.dtype.type(friend_floor)
    unopposed = np.full(len(tree.blocks), -1)  # by root: the slot of the last box that met no stronger one
    for rank in range(len(order)):
        row = order[rank]
        slot, score = tree.slots[row], scores[row]
        box, root = box_at(tree.blocks, slot), root_of(tree, slot)
        if threshold < 1 and box[4] > 0 and unopposed[root] >= 0 and is_same(box, box_at(tree.blocks, unopposed[root])):
            final[row] = 0  # its twin is its enemy, at IoU 1
            continue
        friends, friend, enemy_iou = _listen(tree, root, box, rank, friendly, threshold, friend_iou, second)
        if friends:
            other, friend_score = read(boxes, order[friend], XYXY, pad), scores[order[friend]]
            for side in range(4):
                moved[row, side] += (other[side] - box[side]) * (friend_score / (score + friend_score))
            score += (1 - score) * friend_score * friends / (friends + 1)
        final[row] = score * (1 - enemy_iou)
        if not enemy_iou:
            unopposed[root] = slot
    return moved, final, ranked(final, rows, floor, int64(NO_CAP * second))[0]


@inline
def _listen(
    tree: Tree, root: int, box: Box, rank: int, friendly: int, threshold: float, friend_iou: float, second: bool
) -> tuple[float, int, float]:
    """A box's number of friends, the rank of the best one, and the IoU of the box that weakens it."""
    start, end = search(tree, root, box, threshold if threshold < friend_iou else friend_iou, None)
    count = enemy_ious = load(tree.blocks, 0, _RANK) * 0
    friends = enemies = count + np.inf
    for i in range(start, end):
        ious, ranks = iou(tree.blocks, tree.queue[i], box), load(tree.blocks, tree.queue[i], _RANK)
        is_friend = (ious >= friend_iou) & (ranks > rank) & (ranks < friendly)
        count, friends = count + where(is_friend, ious * 0 + 1, 0), where(is_friend, minimum(friends, ranks), friends)
        is_enemy = (ious > threshold) & (ranks < rank) & (ranks < enemies)
        enemy_ious = where(is_enemy, maximum(ious, enemy_ious) if second else ious, enemy_ious)
        enemies = enemies if second else where(is_enemy, ranks, enemies)
    enemy_iou = largest(where(enemies == smallest(enemies), enemy_ious, 0))
    return total(count), int64(smallest(friends)) if bits(count > 0) else 0, enemy_iou
