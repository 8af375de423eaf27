"""Joining the candidates of overlapping tiles, knowing where each tile ends."""

import numpy as np
from numba import int64
from numba.cpython.unsafe.numbers import trailing_zeros

from detpost.ops._blocks import STATE, box_at, get, put
from detpost.ops._boxes import XYXY, Box, admit
from detpost.ops._checks import columns
from detpost.ops._jit import inline, kernel
from detpost.ops._lanes import bits, load, maximum, minimum, store, where
from detpost.ops._overlap import IOU, TURN_FIELDS, overlap, turn
from detpost.ops._sort import best_first
from detpost.ops._tree import build, root_of, search

_ROW = _REMOVED = STATE
_TILE, _SCORE, _CUTS, _WINDOW = range(STATE + 1, STATE + 5)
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
    tree = build(boxes, rows, groups, XYXY, 0.0, int64(8))
    blocks, cuts = tree.blocks, np.zeros(len(boxes), np.uint8)  # bit k: side k is cut
    for row in rows:
        slot = tree.slots[row]
        for side in range(4):
            cuts[row] |= ((boxes[row, side] - windows[tiles[row], side]) * _outward(side) > -margin) << side
            put(blocks, slot, _WINDOW + side, windows[tiles[row], side])
        put(blocks, slot, _ROW, row)
        put(blocks, slot, _TILE, tiles[row])
        put(blocks, slot, _SCORE, scores[row])
        put(blocks, slot, _CUTS, cuts[row])
    mended, final = boxes.copy(), scores.copy()
    sequels = np.full((len(boxes), 4), -1, np.int32)  # on each side: the best fragment that continues this one
    for row in rows:
        if not cuts[row]:
            continue
        slot, least = tree.slots[row], min(scores[row], scores.dtype.type(credible))
        box, peers, whole = box_at(blocks, slot), 0, -1
        start, end = search(tree, root_of(tree, slot), box, 0.0, None)
        for i in range(start, end):
            leaf = tree.queue[i]
            same = _same_object(blocks, leaf, box, slot, least)
            if same:
                tree.queue[peers] = leaf
                peers += 1
                whole = _best(blocks, leaf, same & bits(load(blocks, leaf, _CUTS) == 0), scores, whole)
        if whole >= 0:
            final[row], final[whole] = -1, max(final[whole], scores[row])
        for i in range(peers):
            leaf = tree.queue[i]
            same = _same_object(blocks, leaf, box, slot, least)
            for side in range(4):
                if cuts[row] >> side & 1:
                    beyond = bits((load(blocks, leaf, side) - get(blocks, slot, side)) * _outward(side) > 0)
                    sequels[row, side] = _best(blocks, leaf, same & beyond, scores, sequels[row, side])
    for row in rows:
        for side in range(4 if cuts[row] else 0):
            last = row
            while sequels[last, side] >= 0 and scores[sequels[last, side]] >= min(scores[row], credible):
                last = sequels[last, side]
            mended[row, side] = boxes[last, side]
    return mended, final


@inline
def _outward(side: int) -> int:
    return 1 if side >= 2 else -1


@inline
def _same_object(blocks: np.ndarray, leaf: int, box: Box, slot: int, least: float) -> int:
    """A bit for each lane that is from another tile, scores at least `least`, and agrees with the box at `slot`."""
    others = bits(load(blocks, leaf, _SCORE) >= least) & ~bits(load(blocks, leaf, _TILE) == get(blocks, slot, _TILE))
    if not others:
        return 0
    mine = theirs = shared = load(blocks, leaf, _SCORE) * 0 + 1
    for axis in range(2):
        low = maximum(load(blocks, leaf, _WINDOW + axis), get(blocks, slot, _WINDOW + axis))
        high = minimum(load(blocks, leaf, _WINDOW + axis + 2), get(blocks, slot, _WINDOW + axis + 2))
        a0, a1 = maximum(low, box[axis]), minimum(high, box[axis + 2])
        b0, b1 = maximum(low, load(blocks, leaf, axis)), minimum(high, load(blocks, leaf, axis + 2))
        mine, theirs = mine * maximum(a1 - a0, 0), theirs * maximum(b1 - b0, 0)
        shared = shared * maximum(minimum(a1, b1) - maximum(a0, b0), 0)
    return others & bits(shared > (mine + theirs - shared) * SAME)


@inline
def _best(blocks: np.ndarray, leaf: int, lanes: int, scores: np.ndarray, best: int) -> int:
    """The row with the best score, of `best` (or -1) and the lanes whose bits are set."""
    while lanes:
        row = int64(blocks[leaf, _ROW, trailing_zeros(lanes)])
        if best < 0 or scores[row] > scores[best] or (scores[row] == scores[best] and row < best):
            best = row
        lanes &= lanes - 1
    return best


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
