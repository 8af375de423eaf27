"""Joining the candidates of overlapping tiles, knowing where each tile ends."""

import numpy as np
from numba import int64

from detpost.ops._blocks import STATE, box_at, get, put, shared_area
from detpost.ops._boxes import XYXY, Box, admit, read
from detpost.ops._checks import columns
from detpost.ops._jit import inline, kernel
from detpost.ops._lanes import WIDTH, bits, load, store, where
from detpost.ops._overlap import IOU, TURN_FIELDS, overlap, turn
from detpost.ops._sort import best_first
from detpost.ops._tree import build, root_of, search

_ROW = _REMOVED = STATE
_TILE, _SCORE = STATE + 1, STATE + 2
SAME = 0.5  # the IoU above which two tiles' boxes are one object


def mend(
    boxes: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    tiles: np.ndarray,
    windows: np.ndarray,
    margin: float,
    credible: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Deal with fragments: boxes that reach within `margin` of an edge where their tile cuts the image.

    Two boxes of different tiles are the same object if they agree on the ground that both tiles
    see. A fragment yields to the best uncut box of its object, which takes over its score if that
    is higher. With no such box, it is extended by the fragments that continue it. A box that scores
    below both the fragment and `credible` is not heeded.

    `tiles` holds each row's index into `windows`, which are xyxy and infinite at the image's own
    edges. Returns new boxes and scores; a fragment that yielded scores -1.
    """
    boxes, scores, groups, credible = columns(boxes, scores, groups, credible)
    return _mend(boxes, scores, groups, tiles, windows.astype(boxes.dtype), margin, credible)


@kernel
def _mend(
    boxes: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    tiles: np.ndarray,
    windows: np.ndarray,
    margin: float,
    credible: float,
) -> tuple[np.ndarray, np.ndarray]:
    rows, _ = admit(boxes, scores, XYXY, 0.0, -np.inf)
    tree = build(boxes, rows, groups, XYXY, 0.0, int64(3))
    blocks, cuts = tree.blocks, np.zeros(len(boxes), np.uint8)  # bit k: side k is cut
    for row in rows:
        slot = tree.slots[row]
        put(blocks, slot, _ROW, row)
        put(blocks, slot, _TILE, tiles[row])
        put(blocks, slot, _SCORE, scores[row])
        for side in range(4):
            cuts[row] |= (_outward(side, boxes[row, side] - windows[tiles[row], side]) > -margin) << side
    mended, final = boxes.copy(), scores.copy()
    sequels = np.full((len(boxes), 4), -1, np.int32)  # on each side: the best fragment that continues this one
    for row in rows:
        if not cuts[row]:
            continue
        slot, whole = tree.slots[row], -1
        box, least = box_at(blocks, slot), min(scores[row], scores.dtype.type(credible))
        start, end = search(tree, root_of(tree, slot), box, 0.0, None)
        for i in range(start, end):
            leaf = tree.queue[i]
            near = bits((shared_area(blocks, leaf, box) > 0) & (load(blocks, leaf, _SCORE) >= least))
            near &= ~bits(load(blocks, leaf, _TILE) == tiles[row])
            for lane in range(WIDTH if near else 0):
                if not near >> lane & 1:
                    continue
                other = int64(blocks[leaf, _ROW, lane])
                if not _agree(box, read(boxes, other, XYXY, 0.0), windows, tiles[row], tiles[other]):
                    continue
                if not cuts[other] and _better(scores, other, whole):
                    whole = other
                for side in range(4):
                    beyond = _outward(side, boxes[other, side] - boxes[row, side]) > 0
                    if cuts[row] >> side & 1 and beyond and _better(scores, other, sequels[row, side]):
                        sequels[row, side] = other
        if whole >= 0:
            final[row], final[whole] = -1, max(final[whole], scores[row])
    for row in rows:
        for side in range(4):
            last = row
            while sequels[last, side] >= 0 and scores[sequels[last, side]] >= min(scores[row], credible):
                last = sequels[last, side]
            mended[row, side] = boxes[last, side]
    return mended, final


@inline
def _outward(side: int, difference: float) -> float:
    return difference if side >= 2 else -difference


@inline
def _better(scores: np.ndarray, row: int, best: int) -> bool:
    return best < 0 or scores[row] > scores[best] or (scores[row] == scores[best] and row < best)


@inline
def _agree(a: Box, b: Box, windows: np.ndarray, tile_a: int, tile_b: int) -> bool:
    area_a = area_b = shared = 1.0
    for axis in range(2):
        low = max(windows[tile_a, axis], windows[tile_b, axis])
        high = min(windows[tile_a, axis + 2], windows[tile_b, axis + 2])
        a0, a1, b0, b1 = max(a[axis], low), min(a[axis + 2], high), max(b[axis], low), min(b[axis + 2], high)
        area_a, area_b = area_a * max(a1 - a0, 0), area_b * max(b1 - b0, 0)
        shared *= max(min(a1, b1) - max(a0, b0), 0)
    return shared > SAME * (area_a + area_b - shared)


def unique_across_tiles(
    boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray, tiles: np.ndarray, rotated: np.ndarray | None
) -> np.ndarray:
    """A mask of the rows that NMS keeps when boxes of one tile leave each other alone."""
    if rotated is not None:
        boxes, rotated = boxes.astype(np.float64), rotated.astype(np.float64)
    boxes, scores, groups, _ = columns(boxes, scores, groups, None)
    return _unique(boxes, scores, groups, tiles, rotated)


@kernel
def _unique(
    boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray, tiles: np.ndarray, rotated: np.ndarray | None
) -> np.ndarray:
    rows, _ = admit(boxes, scores, XYXY, 0.0, -np.inf)
    tree = build(boxes, rows, groups, XYXY, 0.0, int64(2 if rotated is None else 2 + TURN_FIELDS))
    blocks, keep = tree.blocks, np.ones(len(boxes), np.bool_)
    if rotated is not None:
        turn(tree, rows, rotated)
    for row in rows:
        put(blocks, tree.slots[row], _TILE, tiles[row])
    for row in best_first(scores, rows):
        slot = tree.slots[row]
        keep[row] = not get(blocks, slot, _REMOVED)
        if keep[row]:
            box = box_at(blocks, slot)
            start, end = search(tree, root_of(tree, slot), box, SAME, None)
            for i in range(start, end):
                leaf = tree.queue[i]
                ious = where(load(blocks, leaf, _TILE) == tiles[row], 0, overlap(blocks, leaf, box, slot, IOU, rotated))
                store(blocks, leaf, _REMOVED, where(ious > SAME, 1, load(blocks, leaf, _REMOVED)))
    return keep
