"""The grid of a dense head: which cell and which anchor each row of the output belongs to."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from detpost.detector.layout import Layout

type Size = tuple[int, int]
"""Height and width, in pixels or cells."""
type Array = Any
"""An array of any library that follows the array API."""

_USUAL_PYRAMIDS = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32), (4, 8, 16, 32, 64), (8, 16, 32, 64, 128))

# The columns of the array that `priors` gives, each an (x, y) pair in input pixels.
POINT = slice(0, 2)
"""The point of the row's cell."""
STEP = slice(2, 4)
"""The unit of offsets from that point: the stride, or for SSD the prior box's size."""
ANCHOR = slice(4, 6)
"""The unit of sizes: the anchor or prior box's size, or the stride where there is none."""


def level_shape(size: Size, stride: int, rounding: str = "up") -> Size:
    """The rows and columns of cells at one stride, on an input of `size`."""
    to_int = math.ceil if rounding == "up" else math.floor
    return to_int(size[0] / stride), to_int(size[1] / stride)


def count_rows(size: Size, strides: Sequence[int], rows_per_cell: Sequence[int] | int = 1, rounding: str = "up") -> int:
    """The number of rows that a head with these strides gives on an input of `size`."""
    if isinstance(rows_per_cell, int):
        rows_per_cell = [rows_per_cell] * len(strides)
    cells = [math.prod(level_shape(size, stride, rounding)) for stride in strides]
    return sum(count * rows for count, rows in zip(cells, rows_per_cell))


def usual_strides(size: Size, rows: int, rows_per_cell: int = 1) -> tuple[int, ...] | None:
    """The strides of the usual pyramid that has this many rows on an input of `size`, if one has."""
    for strides in _USUAL_PYRAMIDS:
        if count_rows(size, strides, rows_per_cell) == rows:
            return strides
    return None


@functools.lru_cache(maxsize=32)
def priors(layout: Layout, size: Size) -> np.ndarray:
    """(rows, 6): the POINT, STEP and ANCHOR of every row. Cells go row by row, finest level first."""
    return build_priors(layout, np.array(size, np.float64))


def build_priors(layout: Layout, size: Array) -> Array:
    """The same from a float64 array of the height and the width, which may be a graph's."""
    xp = size.__array_namespace__()
    levels = [_level_priors(layout, level, size) for level in range(len(layout.strides))]
    return xp.concat(levels)


def _level_priors(layout: Layout, level: int, size: Array) -> Array:
    xp = size.__array_namespace__()
    stride = layout.strides[level]
    shape = xp.ceil(size / stride) if layout.grid_rounding == "up" else xp.floor(size / stride)
    anchors = xp.asarray(_level_anchors(layout, level), dtype=xp.float64)
    spacing = xp.asarray([stride, stride], dtype=xp.float64)
    if layout.prior_spacing == "even":
        spacing = size / xp.maximum(shape, 1.0)
        anchors = xp.minimum(anchors, size[::-1])
    steps = anchors if layout.box_coding == "prior" else xp.full_like(anchors, stride)
    y, x = ((xp.arange(shape[axis], dtype=xp.float64) + layout.cell_offset) * spacing[axis] for axis in (0, 1))

    columns = [x[:, None], y[:, None, None], steps[:, 0], steps[:, 1], anchors[:, 0], anchors[:, 1]]
    columns = [xp.astype(column, xp.float32) for column in columns]
    table = xp.stack(xp.broadcast_arrays(*columns), axis=-1)  # by row of cells, column of cells and anchor
    # `Table` lists the boxes that share a row one after the other, which is the same as anchor by anchor.
    if layout.row_order == "anchor" or layout.boxes_per_row > 1:
        table = xp.permute_dims(table, (2, 0, 1, 3))
    return xp.reshape(table, (-1, 6))


def _level_anchors(layout: Layout, level: int) -> np.ndarray:
    """(anchors, 2): the width and height of each anchor of a cell. An anchor-free head's are one stride."""
    if layout.anchors:
        return np.reshape(layout.anchors[level], (-1, 2))
    if layout.box_coding == "prior":
        sides = layout.prior_sizes[level]
        return np.column_stack([sides, sides])
    rows = layout.rows_per_cell if isinstance(layout.rows_per_cell, int) else layout.rows_per_cell[level]
    return np.full((rows * layout.boxes_per_row, 2), layout.strides[level])
