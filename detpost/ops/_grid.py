"""Greedy NMS of ordinary upright boxes, one group at a time, without the tree.

A small group is stored best first, and each kept box is tested against all the weaker ones. A large
group is stored by the cells of a grid. If IoU > t, the other box's centre lies within (1 - t) / 2t
of this box's width and height from this box's centre, so only the cells within that reach are tested.
"""

# ruff: noqa: PLR0917

import math
from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from detpost.ops._blocks import STATE, block_of, blocks_for, box_at, clear, get, lane_of, put_box
from detpost.ops._boxes import X1, X2, Y1, Y2, Box, is_ordinary, read, write_rows_above
from detpost.ops._groups import id_range, split
from detpost.ops._jit import GAVE_UP, inline, kernel
from detpost.ops._lanes import (
    ALL_LANES,
    WIDTH,
    Lanes,
    bits,
    first_lane,
    floor,
    largest,
    load,
    maximum,
    minimum,
    smallest,
    store,
)
from detpost.ops._overlap import least_share, overlap
from detpost.ops._sort import best_first
from detpost.ops._tree import ROUNDING_ROOM

_SMALL_GROUP = 160  # up to this many boxes, testing them all is quicker than finding cells
_BOXES_PER_CELL = 4
_STRIP_COST = 10  # n boxes in a square get sqrt(n) / 10 strips: starting on another costs more than going on in one
_MAX_BLOCKS_PER_ROW = 32  # tested on average. Past that the boxes are spread too unevenly for a grid.
_SAMPLES = 8  # the grid spans this many blocks' centres. The boxes beyond them fall into its outer cells.
_PLACE_ROUNDING = 1e-6  # several times the most by which rounding moves a place, as a share of it
_CELL, _LEFT, _RIGHT, _TOP, _BOTTOM = range(5)  # of each box in a block: its own cell, and its reach


class _Extent(NamedTuple):
    """Where the boxes lie along x or y. To save a step, a box's place is the sum of its two ends: twice its centre."""

    origin: float  # the lowest place
    span: float  # from there to the highest
    longest: float  # the longest side of a box


class _Axis(NamedTuple):
    """The grid along x or y."""

    origin: float
    scale: float  # cells per unit of place
    cells: int
    longest: float


class _Scratch(NamedTuple):
    """Memory that each group uses in turn."""

    by_rank: np.ndarray  # blocks
    by_cell: np.ndarray  # blocks. Cells are numbered along each strip, from the top strip down.
    removed: np.ndarray  # for each block, a bit for each lane
    slots: np.ndarray  # each rank's slot in `by_cell`
    cell_starts: np.ndarray  # the first slot of each cell
    cells: np.ndarray  # one block of cell numbers


@kernel
def nms_by_grid(
    boxes: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    score_threshold: float,
    box_format: int,
    pad: float,
    measure: int | None,
    iou_threshold: float,
    max_detections: int,
    keep: np.ndarray,
) -> int:
    """Write the rows that NMS keeps into `keep`, best first, and return their count or GAVE_UP."""
    lowest_id, group_count = id_range(groups)
    if not group_count or not is_ordinary(boxes, scores):
        return GAVE_UP
    rows = np.empty(len(scores), np.uint32)
    rows = best_first(scores, rows[: write_rows_above(scores, score_threshold, rows)])
    grouped, ends, longest = split(groups, rows, lowest_id, group_count)
    scratch = _Scratch(
        np.empty((blocks_for(longest), STATE, WIDTH), boxes.dtype),
        np.empty((blocks_for(longest), STATE, WIDTH), boxes.dtype),
        np.empty(blocks_for(longest), np.uint32),
        np.empty(longest + WIDTH, np.uint32),
        np.empty(longest // _BOXES_PER_CELL + 1, np.uint32),
        np.empty((1, _BOTTOM + 1, WIDTH), boxes.dtype),
    )
    is_kept = np.empty(len(scores), np.uint32)
    for row in range(len(is_kept)):
        is_kept[row] = 0
    start = 0
    for end in ends:
        if end == start:
            continue
        group = grouped[start:end]
        start = end
        _reset(scratch, len(group))
        for rank in range(len(group)):
            put_box(scratch.by_rank, rank, read(boxes, group[rank], box_format, pad))
        if len(group) <= _SMALL_GROUP:
            _suppress_small(scratch, group, measure, iou_threshold, is_kept)
        elif not _suppress_large(scratch, group, measure, iou_threshold, max_detections, is_kept):
            return GAVE_UP
    count = uint64(0)
    for row in rows:
        keep[count] = row
        count += is_kept[row]  # a branch here could not be predicted
    return int64(count) if int64(count) < max_detections else max_detections


@inline
def _reset(scratch: _Scratch, count: int) -> None:
    """Make room for `count` boxes, none of them removed. The spare lanes meet nothing."""
    size = blocks_for(count)
    for block in range(size):
        scratch.removed[block] = 0
    clear(scratch.by_rank, size - 1)
    clear(scratch.by_cell, size - 1)


@inline
def _suppress_small(
    scratch: _Scratch, rows: np.ndarray, measure: int | None, iou_threshold: float, is_kept: np.ndarray
) -> None:
    """Mark which of a group's `rows`, which are best first, are kept."""
    blocks = scratch.by_rank
    size = blocks_for(len(rows))
    for block in range(size):
        remaining = _lanes_in_use(block, len(rows)) & ~int64(scratch.removed[block])
        while remaining:
            rank = block * WIDTH + first_lane(remaining)
            is_kept[rows[uint64(rank)]] = 1
            box = box_at(blocks, rank)
            remaining &= (remaining - 1) & ~bits(overlap(blocks, block, box, 0, measure, None) > iou_threshold)
            _remove(blocks, block + 1, size, box, measure, iou_threshold, scratch.removed)


@inline
def _suppress_large(
    scratch: _Scratch,
    rows: np.ndarray,
    measure: int | None,
    iou_threshold: float,
    max_detections: int,
    is_kept: np.ndarray,
) -> bool:
    """As `_suppress_small`, but it may stop at `max_detections`. Returns False if the grid is of too little help."""
    by_rank, by_cell, removed, slots, cell_starts, cells = scratch
    along_x = _extent(by_rank, len(rows), int64(X1), int64(X2))
    along_y = _extent(by_rank, len(rows), int64(Y1), int64(Y2))
    strips = _count_strips(len(rows), along_x, along_y)
    columns = len(rows) // (strips * _BOXES_PER_CELL)
    across = _axis(along_x, columns)
    down = _axis(along_y, strips)
    _sort_by_cell(scratch, len(rows), across, down)
    share = least_share(measure, iou_threshold) * ROUNDING_ROOM
    reach = (1 - share) / share
    kept = blocks_tested = 0
    for block in range(blocks_for(len(rows))):
        left, right = _cells_in_reach(load(by_rank, block, X1), load(by_rank, block, X2), reach, across)
        top, bottom = _cells_in_reach(load(by_rank, block, Y1), load(by_rank, block, Y2), reach, down)
        store(cells, 0, _LEFT, left)
        store(cells, 0, _RIGHT, right)
        store(cells, 0, _TOP, top)
        store(cells, 0, _BOTTOM, bottom)
        # Passing over most removed boxes here, without a branch, spares the CPU a wrong guess for each.
        remaining = 0
        for lane in range(WIDTH):
            remaining |= (1 - _is_removed(removed, slots[uint64(block * WIDTH + lane)])) << lane
        remaining &= _lanes_in_use(block, len(rows))
        while remaining:
            lane = first_lane(remaining)
            remaining &= remaining - 1
            rank = uint64(block * WIDTH + lane)
            if _is_removed(removed, slots[rank]):
                continue
            is_kept[rows[rank]] = 1
            kept += 1
            box = box_at(by_rank, rank)
            for strip in range(int64(get(cells, lane, _TOP)), int64(get(cells, lane, _BOTTOM)) + 1):
                first_slot = cell_starts[uint64(strip * columns + int64(get(cells, lane, _LEFT)))]
                end_slot = cell_starts[uint64(strip * columns + int64(get(cells, lane, _RIGHT)) + 1)]
                start, end = int64(block_of(first_slot)), blocks_for(int64(end_slot))
                _remove(by_cell, start, end, box, measure, iou_threshold, removed)
                blocks_tested += 1 + end - start
        if kept >= max_detections:
            break
        # The first boxes are nearly all kept, so they get an advance of an eighth of the whole allowance.
        if blocks_tested > _MAX_BLOCKS_PER_ROW * ((block + 1) * WIDTH + len(rows) // 8):
            return False
    return True


@inline
def _lanes_in_use(block: int, count: int) -> int:
    """The bits of those lanes of a block that hold one of `count` boxes."""
    in_use = count - block * WIDTH
    return ALL_LANES if in_use >= WIDTH else (1 << in_use) - 1


@inline
def _remove(
    blocks: np.ndarray, start: int, end: int, box: Box, measure: int | None, iou_threshold: float, removed: np.ndarray
) -> None:
    """Mark what a kept box suppresses in a run of blocks."""
    for block in range(start, end):
        removed[uint64(block)] |= bits(overlap(blocks, block, box, 0, measure, None) > iou_threshold)


@inline
def _is_removed(removed: np.ndarray, slot: int) -> int:
    """1 if the box in a slot is removed, and else 0."""
    return int64(removed[block_of(slot)] >> lane_of(slot)) & 1


@inline
def _extent(blocks: np.ndarray, count: int, low: int, high: int) -> _Extent:
    """The extent between the boxes' fields `low` and `high`. Its origin and span are those of a sample."""
    full_blocks = count // WIDTH
    lowest = highest = load(blocks, 0, low) + load(blocks, 0, high)
    for block in range(full_blocks - 1, 0, -(full_blocks // _SAMPLES)):
        places = load(blocks, block, low) + load(blocks, block, high)
        lowest = minimum(lowest, places)
        highest = maximum(highest, places)
    sides = load(blocks, 0, high) - load(blocks, 0, low)
    for block in range(1, blocks_for(count)):
        sides = maximum(sides, load(blocks, block, high) - load(blocks, block, low))
    return _Extent(smallest(lowest), largest(highest) - smallest(lowest), largest(sides))


@inline
def _count_strips(count: int, along_x: _Extent, along_y: _Extent) -> int:
    """How many strips to cut `count` boxes into. A scene that is many boxes tall and few wide gets more."""
    boxes_wide = 1 + along_x.span / (2 * along_x.longest)
    boxes_tall = 1 + along_y.span / (2 * along_y.longest)
    strips = math.sqrt(count * boxes_tall / boxes_wide) / _STRIP_COST
    if not strips > 1:  # or NaN, where no box has any size
        return 1
    return int64(min(strips, count // _BOXES_PER_CELL))


@inline
def _axis(extent: _Extent, cells: int) -> _Axis:
    """The axis whose `cells` span an extent."""
    return _Axis(extent.origin, cells / extent.span if extent.span else 1.0, cells, extent.longest)


@inline
def _sort_by_cell(scratch: _Scratch, count: int, across: _Axis, down: _Axis) -> None:
    """Fill `by_cell`, `slots` and `cell_starts` from `by_rank`, by a counting sort."""
    by_rank, by_cell, _, slots, cell_starts, cells = scratch
    for block in range(blocks_for(count)):
        column = _cell(load(by_rank, block, X1) + load(by_rank, block, X2), across)
        strip = _cell(load(by_rank, block, Y1) + load(by_rank, block, Y2), down)
        store(cells, 0, _CELL, strip * across.cells + column)
        for lane in range(WIDTH):
            slots[uint64(block * WIDTH + lane)] = np.int32(cells[0, _CELL, lane])  # until the cells are placed
    cell_count = across.cells * down.cells
    for cell in range(cell_count + 1):
        cell_starts[cell] = 0
    for rank in range(count):
        cell_starts[slots[rank]] += 1
    for cell in range(cell_count):  # each cell's end, which moves to its start as the cell is filled
        cell_starts[cell + 1] += cell_starts[cell]
    for rank in range(count):
        cell = slots[rank]
        cell_starts[cell] -= 1
        slots[rank] = cell_starts[cell]
    for rank in range(count):
        put_box(by_cell, slots[rank], box_at(by_rank, rank))


@inline
def _cell(places: Lanes, axis: _Axis) -> Lanes:
    """The cells along an axis that hold these places. A higher place never gives a lower cell, and NaN gives 0."""
    return floor(minimum(maximum((places - axis.origin) * axis.scale, 0), axis.cells - 1))


@inline
def _cells_in_reach(lows: Lanes, highs: Lanes, reach: float, axis: _Axis) -> tuple[Lanes, Lanes]:
    """Along one axis: the first and the last cell that can hold the centre of a box that each of these suppresses."""
    places = lows + highs
    sides = highs - lows
    touching = (sides + axis.longest) * (1 / ROUNDING_ROOM)  # the limit where `reach` is infinite
    distances = minimum(sides * reach, touching) + maximum(places, 0 - places) * _PLACE_ROUNDING
    return _cell(places - distances, axis), _cell(places + distances, axis)
