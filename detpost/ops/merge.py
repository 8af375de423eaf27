"""Greedy non-maximum merging, as used to join the tiles of a sliced image."""

import numpy as np
from numba import int64

from detpost.ops._blocks import STATE, box_at, get
from detpost.ops._boxes import XYXY, admit, write
from detpost.ops._checks import choice, columns
from detpost.ops._jit import kernel
from detpost.ops._lanes import WIDTH, bits, load, store, where
from detpost.ops._overlap import MEASURES, least_share, overlap
from detpost.ops._sort import as_indices, best_first
from detpost.ops._tree import build, root_of, search

_OWNER = STATE  # one more than the number of the kept box that claimed this one


def merge(
    boxes: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    inclusive: bool,
    measure: str,
    threshold: float,
    member_floor: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The best remaining box claims all whose overlap with it is at least `threshold`.

    It then grows to take in each of them, best first, that scores above `member_floor` and still
    reaches the threshold with the box as it has grown. Returns the claimers' indices and boxes.
    """
    boxes, scores, groups, member_floor = columns(boxes, scores, groups, member_floor)
    return _merge(
        boxes, scores, groups, float(inclusive), choice("overlap", measure, MEASURES), threshold, member_floor
    )


@kernel
def _merge(
    boxes: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    pad: float,
    measure: int | None,
    threshold: float,
    member_floor: float,
) -> tuple[np.ndarray, np.ndarray]:
    rows, _ = admit(boxes, scores, XYXY, pad, -np.inf)
    tree = build(boxes, rows, groups, XYXY, pad, int64(1))
    rows = best_first(scores, rows)
    blocks, merged, count = tree.blocks, np.empty_like(boxes), 0
    for row in rows:
        slot = tree.slots[row]
        box, owner = box_at(blocks, slot), int64(get(blocks, slot, _OWNER)) - 1
        if owner < 0:
            rows[count] = row
            write(merged, count, box, 0.0)
            count += 1
            start, end = search(tree, root_of(tree, slot), box, least_share(measure, threshold), None)
            for i in range(start, end):
                leaf = tree.queue[i]
                overlaps, owners = overlap(blocks, leaf, box, slot, measure, None), load(blocks, leaf, _OWNER)
                store(
                    blocks, leaf, _OWNER, where((overlaps >= threshold) & (overlaps > 0) & (owners == 0), count, owners)
                )
        elif scores[row] > scores.dtype.type(member_floor):
            x1, y1, x2, y2 = merged[owner, 0], merged[owner, 1], merged[owner, 2], merged[owner, 3]
            grown = x1, y1, x2, y2, (x2 - x1) * (y2 - y1)
            if bits(overlap(blocks, slot // WIDTH, grown, slot, measure, None) >= threshold) >> slot % WIDTH & 1:
                write(merged, owner, (min(x1, box[0]), min(y1, box[1]), max(x2, box[2]), max(y2, box[3])), 0.0)
    for i in range(count):
        merged[i, 2] -= pad
        merged[i, 3] -= pad
    return as_indices(rows, count), merged[:count]
