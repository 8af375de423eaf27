"""The neighbour search that every method shares: one packed R-tree for each group of boxes.

Leaves are blocks of the caller's boxes, and each lane of an inner block holds the bounds of one
block below it. The tree never changes shape.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from detpost.ops._blocks import AREA, STATE, X1, X2, Y1, Y2, clear, put, put_box, shared_area
from detpost.ops._boxes import Box, read
from detpost.ops._jit import inline, routine
from detpost.ops._lanes import WIDTH, bits, largest, load, smallest, store
from detpost.ops._sort import sort_by

_UNSORTED = 2048  # below this many boxes, ordering them in space costs more than it saves


class Tree(NamedTuple):
    blocks: np.ndarray  # (blocks, fields, WIDTH); the leaves come first
    leaves: int
    links: np.ndarray  # of each block: its first child, its slot in its parent (0 for a root), and its root
    roots: np.ndarray  # (group, root block), by ascending group
    slots: np.ndarray  # of each of the caller's rows
    queue: np.ndarray  # the blocks that the last search reached, from the root down


CHILD, PARENT, ROOT = range(3)


@routine
def build(boxes: np.ndarray, rows: np.ndarray, groups: np.ndarray, box_format: int, pad: float, states: int) -> Tree:
    """Pack `rows` of `boxes`, with `states` zeroed working fields. An empty `groups` means one group."""
    count = len(rows)
    order, keys = np.empty(count, np.uint32), np.empty(count, np.uint64)
    for i in range(count):
        order[i] = rows[i]
    if count > _UNSORTED:
        _place_on_curve(boxes, rows, box_format, pad, keys)
        order = sort_by(keys, order)
    if len(groups):
        for i in range(count):
            keys[i] = groups[order[i]]
        order = sort_by(keys, order)

    ends = keys  # reused: where each group ends in `order`
    group_count = leaves = inner = start = 0
    while start < count:
        end = start + 1 if len(groups) else count
        while end < count and groups[order[end]] == groups[order[start]]:
            end += 1
        level = _blocks_for(end - start)
        leaves += level
        while level > 1:
            level = _blocks_for(level)
            inner += level
        ends[group_count], start = end, end
        group_count += 1

    size = leaves + inner
    blocks = np.empty((size, STATE + states, WIDTH), boxes.dtype)
    links, slots = np.empty((size, 3), np.uint32), np.empty(len(boxes), np.uint32)
    tree = Tree(blocks, leaves, links, np.empty((group_count, 2), np.uint64), slots, np.empty(size + WIDTH, np.uint32))
    _fill(tree, boxes, order, ends, groups, box_format, pad)
    return tree


@inline
def _blocks_for(count: int) -> int:
    return (count + WIDTH - 1) // WIDTH


@inline
def _fill(
    tree: Tree, boxes: np.ndarray, order: np.ndarray, ends: np.ndarray, groups: np.ndarray, box_format: int, pad: float
) -> None:
    blocks, links = tree.blocks, tree.links
    for block in range(len(blocks)):
        clear(blocks, block)
        for field in range(STATE, blocks.shape[1]):
            store(blocks, block, field, 0)
    leaf, spare, start = 0, tree.leaves, 0
    for group in range(len(tree.roots)):
        end = int64(ends[group])
        for i in range(start, end):
            slot = leaf * WIDTH + i - start
            tree.slots[order[i]] = slot
            put_box(blocks, slot, read(boxes, order[i], box_format, pad))
        first, level = leaf, _blocks_for(end - start)
        next_leaf = leaf + level
        while level > 1:
            for block in range(first, first + level):
                slot = spare * WIDTH + block - first
                links[block, PARENT] = slot
                links[slot // WIDTH, CHILD] = block - slot % WIDTH
                put(blocks, slot, X1, smallest(load(blocks, block, X1)))
                put(blocks, slot, Y1, smallest(load(blocks, block, Y1)))
                put(blocks, slot, X2, largest(load(blocks, block, X2)))
                put(blocks, slot, Y2, largest(load(blocks, block, Y2)))
            first, level = spare, _blocks_for(level)
            spare += level
        links[first, PARENT] = 0
        tree.roots[group, 0], tree.roots[group, 1] = groups[order[start]] if len(groups) else 0, first
        for block in range(leaf, next_leaf):
            links[block, ROOT] = first
        leaf, start = next_leaf, end


@inline
def _place_on_curve(boxes: np.ndarray, rows: np.ndarray, box_format: int, pad: float, keys: np.ndarray) -> None:
    """Key boxes by size class, then along a Z curve whose cells are as large as that class's boxes.

    Sizes are taken as powers of two, so neither giants nor far outliers blur the order of the rest.
    """
    mean_x = mean_y = samples = 0
    for i in range(0, len(rows), 7):
        box = read(boxes, rows[i], box_format, pad)
        if box[AREA] > 0:
            mean_x, mean_y = mean_x + _log2(box[X2] - box[X1]), mean_y + _log2(box[Y2] - box[Y1])
            samples += 1
    mean_x, mean_y = mean_x // (samples or 1), mean_y // (samples or 1)
    for i in range(len(rows)):
        x1, y1, x2, y2, _ = read(boxes, rows[i], box_format, pad)
        wide, tall = _log2(x2 - x1) - mean_x, _log2(y2 - y1) - mean_y
        size = ((wide if wide > tall else tall) + 1) >> 2
        x, y = _cell(x1 + x2, mean_x + 4 * size), _cell(y1 + y2, mean_y + 4 * size)
        keys[i] = uint64((size + 8) << 56 | x << 1 | y)


@inline
def _log2(value: float) -> int:
    return int64(np.float64(value).view(np.int64) >> 52) - 1023


@inline
def _cell(position: float, log_size: int) -> int:
    """The cell's number, wrapped to 28 bits, with a zero after each bit."""
    cell = int64(position * np.int64((1022 - log_size & 0x7FF) << 52).view(np.float64) + 2) & 0xFFF_FFFF
    cell = (cell | cell << 16) & 0x0000_FFFF_0000_FFFF
    cell = (cell | cell << 8) & 0x00FF_00FF_00FF_00FF
    cell = (cell | cell << 4) & 0x0F0F_0F0F_0F0F_0F0F
    cell = (cell | cell << 2) & 0x3333_3333_3333_3333
    return (cell | cell << 1) & 0x5555_5555_5555_5555


@inline
def root_of(tree: Tree, slot: int) -> int:
    return tree.links[uint64(slot) // uint64(WIDTH), ROOT]


@inline
def search(tree: Tree, root: int, box: Box, share: float, alive: int | None) -> tuple[int, int]:
    """Find the leaves that may hold a box covering `share` of this one, as any with IoU >= share does.

    They are `tree.queue[start:end]`, after the inner blocks that lead to them. If `alive` names a
    field, branches where it is not positive are left out.
    """
    queue = tree.queue
    queue[0] = root
    start, end = uint64(0), uint64(box[AREA] > 0)
    least = box[AREA] * share * 0.999  # leaves room for rounding
    while start < end and queue[start] >= tree.leaves:
        block = queue[start]
        start += uint64(1)
        near = shared_area(tree.blocks, block, box) > least
        if alive is not None:
            near = near & (load(tree.blocks, block, alive) > 0)
        found, child = bits(near), tree.links[block, CHILD]
        for lane in range(WIDTH):
            queue[end] = child + lane
            end += uint64(found >> lane & 1)
    return int64(start), int64(end)


@inline
def root_for(tree: Tree, group: int) -> int:
    """The root of a group's tree, or -1 if the group has no boxes."""
    low, high = 0, len(tree.roots)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if tree.roots[middle, 0] < uint64(group) else (low, middle)
    return int64(tree.roots[low, 1]) if low < len(tree.roots) and tree.roots[low, 0] == uint64(group) else -1
