"""Joining the candidates of overlapping tiles, knowing where each tile ends."""

import numpy as np
from numba import int64
from numpy.typing import ArrayLike

from detpost.errors import ArgumentError
from detpost.ops._blocks import STATE, box_at, get, put, zeros
from detpost.ops._boxes import X2, XYXY, Box, usable_rows
from detpost.ops._checks import box_array, choice, id_column, number
from detpost.ops._columns import FORMATS, MAX_EXACT_FLOAT32, prepare
from detpost.ops._jit import inline, kernel
from detpost.ops._lanes import bits, first_lane, load, maximum, minimum, store, where
from detpost.ops._overlap import IOU, overlap
from detpost.ops._rotated import ROTATION_FIELDS
from detpost.ops._sort import best_first
from detpost.ops._tree import Tree, build, put_rotations, root_of, search

SAME_OBJECT_IOU = 0.5  # above this, two tiles' boxes are one object
REPLACED = -1  # the score that `mend` gives to a fragment that a whole box replaces

# A box's sides are numbered as its fields are: x1, y1, x2, y2. _WINDOW is the first of four fields.
_TILE, _ROW, _SCORE, _CUT_SIDES, _WINDOW = range(STATE, STATE + 5)
_MEND_FIELDS = 8
_REMOVED = STATE + 1


def mend(
    boxes: ArrayLike,
    scores: ArrayLike,
    tiles: ArrayLike,
    windows: ArrayLike,
    *,
    margin: float = 2.0,
    min_join_score: float = 0.1,
    class_ids: ArrayLike | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Repair fragments: xyxy boxes that reach within `margin` of an edge where their tile cuts the image.

    Two boxes of different tiles are the same object if they agree within the part of the image that
    both tiles see. A fragment is replaced by the best uncut box of its object, which takes over its
    score if that is higher. Each cut side of a fragment is also extended by the fragments that
    continue it. A box that scores below both the fragment and `min_join_score` is ignored.

    `tiles` holds each row's index into `windows`, which are xyxy and infinite at the image's own edges.

    Returns:
        New boxes and scores, in the order given. A fragment that was replaced scores REPLACED.
    """
    columns = prepare(boxes, scores, class_ids, number("min_join_score", min_join_score))
    windows = box_array("windows", windows)
    if not (windows[:, :2] <= windows[:, 2:]).all():
        raise ArgumentError("windows must be xyxy, with x1 <= x2 and y1 <= y2")
    tiles = _tile_numbers(tiles, len(columns.scores), len(windows))
    margin = number("margin", margin, 0) * columns.scale
    mended, new_scores = _mend(*columns.arrays, tiles, columns.scaled(windows), margin)
    return columns.unscaled(mended), new_scores


def _tile_numbers(tiles: ArrayLike, count: int, tile_count: int = MAX_EXACT_FLOAT32) -> np.ndarray:
    tiles = id_column("tiles", tiles, count)
    if np.count_nonzero(tiles.view(np.uint64) >= tile_count):  # as unsigned, a negative number is too large
        raise ArgumentError(f"tiles must be from 0 to {tile_count - 1}, not from {tiles.min()} to {tiles.max()}")
    return tiles


@kernel
def _mend(  # noqa: PLR0917
    boxes: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    min_join_score: float,
    tiles: np.ndarray,
    windows: np.ndarray,
    margin: float,
) -> tuple[np.ndarray, np.ndarray]:
    rows = usable_rows(boxes, scores, -np.inf)
    tree = build(boxes, rows, groups, XYXY, 0.0, int64(_MEND_FIELDS))
    blocks = tree.blocks
    cut_sides = np.zeros(len(boxes), np.uint8)  # bit k is set if side k is cut
    for row in rows:
        slot = tree.slots[row]
        for side in range(4):
            edge = windows[tiles[row], side]
            put(blocks, slot, _WINDOW + side, edge)
            if (boxes[row, side] - edge) * _outward(side) > -margin:
                cut_sides[row] |= 1 << side
        put(blocks, slot, _TILE, tiles[row])
        put(blocks, slot, _ROW, row)
        put(blocks, slot, _SCORE, scores[row])
        put(blocks, slot, _CUT_SIDES, cut_sides[row])

    new_scores = scores.copy()
    continuations = np.full((len(boxes), 4), -1, np.int32)  # on each side: the best box that continues a fragment
    for row in rows:
        if cut_sides[row]:
            least_score = min(scores[row], scores.dtype.type(min_join_score))
            whole = _find_object(tree, scores, row, cut_sides[row], least_score, continuations)
            if whole >= 0:
                new_scores[row] = REPLACED
                new_scores[whole] = max(new_scores[whole], scores[row])

    mended = boxes.copy()
    for row in rows:
        if cut_sides[row]:
            least_score = min(scores[row], scores.dtype.type(min_join_score))
            for side in range(4):
                last = row
                while continuations[last, side] >= 0 and scores[continuations[last, side]] >= least_score:
                    last = continuations[last, side]
                mended[row, side] = boxes[last, side]
    return mended, new_scores


@inline
def _find_object(  # noqa: PLR0917
    tree: Tree, scores: np.ndarray, row: int, cut_sides: int, least_score: float, continuations: np.ndarray
) -> int:
    """Fill in a fragment's row of `continuations`, and return the best uncut box of its object, or -1."""
    blocks = tree.blocks
    slot = tree.slots[row]
    box = box_at(blocks, slot)
    whole = -1
    start, end = search(tree, root_of(tree, slot), box, 0.0, None)
    for i in range(start, end):
        leaf = tree.queue[i]
        same = _same_object(blocks, leaf, box, slot, least_score)
        if not same:
            continue
        whole = _best(blocks, leaf, same & bits(load(blocks, leaf, _CUT_SIDES) == 0), scores, whole)
        for side in range(4):
            if cut_sides >> side & 1:
                beyond = bits((load(blocks, leaf, side) - get(blocks, slot, side)) * _outward(side) > 0)
                continuations[row, side] = _best(blocks, leaf, same & beyond, scores, continuations[row, side])
    return whole


@inline
def _outward(side: int) -> int:
    """The direction in which a side moves when its box grows."""
    return 1 if side >= X2 else -1


@inline
def _same_object(blocks: np.ndarray, leaf: int, box: Box, slot: int, least_score: float) -> int:
    """A bit for each lane that is from another tile, scores enough, and agrees with the box at `slot`."""
    same_tile = bits(load(blocks, leaf, _TILE) == get(blocks, slot, _TILE))
    eligible = bits(load(blocks, leaf, _SCORE) >= least_score) & ~same_tile
    if not eligible:
        return 0
    own_area = their_area = shared = zeros(blocks) + 1  # all three within the part that both tiles see
    for low_side in range(2):
        high_side = low_side + 2
        low = maximum(load(blocks, leaf, _WINDOW + low_side), get(blocks, slot, _WINDOW + low_side))
        high = minimum(load(blocks, leaf, _WINDOW + high_side), get(blocks, slot, _WINDOW + high_side))
        own_low, own_high = maximum(low, box[low_side]), minimum(high, box[high_side])
        their_low, their_high = maximum(low, load(blocks, leaf, low_side)), minimum(high, load(blocks, leaf, high_side))
        own_area = own_area * maximum(own_high - own_low, 0)
        their_area = their_area * maximum(their_high - their_low, 0)
        shared = shared * maximum(minimum(own_high, their_high) - maximum(own_low, their_low), 0)
    return eligible & bits(shared > (own_area + their_area - shared) * SAME_OBJECT_IOU)


@inline
def _best(blocks: np.ndarray, leaf: int, lanes: int, scores: np.ndarray, best: int) -> int:
    """The row with the best score, of `best` (or -1) and the lanes whose bits are set."""
    while lanes:
        row = int64(blocks[leaf, _ROW, first_lane(lanes)])
        if best < 0 or scores[row] > scores[best] or (scores[row] == scores[best] and row < best):
            best = row
        lanes &= lanes - 1
    return best


def unique_across_tiles(
    boxes: ArrayLike,
    scores: ArrayLike,
    tiles: ArrayLike,
    *,
    class_ids: ArrayLike | None = None,
    box_format: str = "xyxy",
) -> np.ndarray:
    """True for each row that NMS at SAME_OBJECT_IOU keeps when boxes of one tile leave each other alone."""
    columns = prepare(boxes, scores, class_ids, None, box_format=choice("box_format", box_format, FORMATS))
    tiles = _tile_numbers(tiles, len(columns.scores))
    return _unique(columns.boxes, columns.scores, columns.groups, columns.box_format, columns.rotated, tiles)


@kernel
def _unique(  # noqa: PLR0917
    boxes: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    box_format: int,
    rotated: np.ndarray | None,
    tiles: np.ndarray,
) -> np.ndarray:
    rows = usable_rows(boxes, scores, -np.inf)
    tree = build(boxes, rows, groups, box_format, 0.0, int64(2 if rotated is None else 2 + ROTATION_FIELDS))
    put_rotations(tree, rows, rotated)
    blocks = tree.blocks
    for row in rows:
        put(blocks, tree.slots[row], _TILE, tiles[row])
    keep = np.ones(len(boxes), np.bool_)
    for row in best_first(scores, rows):
        slot = tree.slots[row]
        if get(blocks, slot, _REMOVED):
            keep[row] = False
            continue
        box = box_at(blocks, slot)
        start, end = search(tree, root_of(tree, slot), box, SAME_OBJECT_IOU, None)
        for i in range(start, end):
            leaf = tree.queue[i]
            ious = where(load(blocks, leaf, _TILE) == tiles[row], 0, overlap(blocks, leaf, box, slot, IOU, rotated))
            store(blocks, leaf, _REMOVED, where(ious > SAME_OBJECT_IOU, 1, load(blocks, leaf, _REMOVED)))
    return keep
