"""The overlap of one box with a block of boxes, upright or rotated."""

import math

import numpy as np

from detpost.ops._blocks import AREA, X1, X2, Y1, Y2, get, put, shared_area
from detpost.ops._boxes import Box
from detpost.ops._jit import inline, kernel
from detpost.ops._lanes import Lanes, bits, load, maximum, minimum, where
from detpost.ops._tree import Tree

# IoU is None so that Numba compiles it apart from the others: the inner loop then fits the registers.
IOU, IOS, DIOU, IOU_OR_INSIDE = None, 1, 2, 3
MEASURES = {"iou": IOU, "ios": IOS, "diou": DIOU}
TURN_FIELDS = 6  # a tree of rotated boxes ends with: cx, cy, half width, half height, cos, sin


@inline
def overlap(
    blocks: np.ndarray, block: int, box: Box, slot: int, measure: int | None, rotated: np.ndarray | None
) -> Lanes:
    """The overlap of `box`, which lies at `slot`, with each box of a leaf."""
    areas = load(blocks, block, AREA)
    shared = shared_area(blocks, block, box)
    if rotated is not None and bits(shared > 0):
        smaller = minimum(areas, box[AREA])
        exact = minimum(_shared_rotated(blocks, block, slot), smaller)
        shared = where((shared > 0) & (exact > smaller * 1e-10), exact, 0)  # rounding must not make boxes touch
    ratio = shared / (areas + box[AREA] - shared)
    if measure is None:
        return ratio
    if measure == IOS:
        return where(shared > 0, shared / minimum(areas, box[AREA]), 0)
    if measure == DIOU:
        across, wide = _offset_and_span(load(blocks, block, X1), load(blocks, block, X2), box[X1], box[X2])
        down, tall = _offset_and_span(load(blocks, block, Y1), load(blocks, block, Y2), box[Y1], box[Y2])
        return where(shared > 0, ratio - (across * across + down * down) / (wide * wide + tall * tall), 0)
    return where(shared > minimum(areas, box[AREA]) * (1 - 1e-9), 1, ratio)


@inline
def iou(blocks: np.ndarray, block: int, box: Box) -> Lanes:
    return overlap(blocks, block, box, 0, IOU, None)


@inline
def least_share(measure: int | None, threshold: float) -> float:
    """How much of a box another must cover for their overlap to reach the threshold."""
    if measure is None:
        return threshold
    return threshold if measure == DIOU else 0.0


@inline
def _offset_and_span(lows: Lanes, highs: Lanes, low: float, high: float) -> tuple[Lanes, Lanes]:
    return (lows - low + (highs - high)) * 0.5, maximum(highs, high) - minimum(lows, low)


@kernel
def bounds(rotated: np.ndarray) -> np.ndarray:
    """The upright xyxy boxes around (cx, cy, w, h, radians) boxes."""
    boxes = np.empty((len(rotated), 4), rotated.dtype)
    for row in range(len(rotated)):
        cos, sin = abs(math.cos(rotated[row, 4])), abs(math.sin(rotated[row, 4]))
        width, height = abs(rotated[row, 2]), abs(rotated[row, 3])
        for axis, reach in enumerate(((width * cos + height * sin) / 2, (width * sin + height * cos) / 2)):
            boxes[row, axis], boxes[row, axis + 2] = rotated[row, axis] - reach, rotated[row, axis] + reach
    return boxes


@inline
def turn(tree: Tree, rows: np.ndarray, rotated: np.ndarray) -> None:
    """Give a tree of upright bounds the true shapes of its boxes."""
    first = tree.blocks.shape[1] - TURN_FIELDS
    for row in rows:
        width, height, angle = abs(rotated[row, 2]), abs(rotated[row, 3]), rotated[row, 4]
        shape = rotated[row, 0], rotated[row, 1], width / 2, height / 2, math.cos(angle), math.sin(angle)
        put(tree.blocks, tree.slots[row], AREA, width * height)
        for field in range(TURN_FIELDS):
            put(tree.blocks, tree.slots[row], first + field, shape[field])


@inline
def _shared_rotated(blocks: np.ndarray, block: int, slot: int) -> Lanes:
    """Exact polygon overlap, with no clipping and no special cases.

    Seen from the box at `slot`, that box is upright and centred. The shared area is then the
    integral of y dx around the other box, with x and y each clamped to the first.
    """
    first = blocks.shape[1] - TURN_FIELDS
    reach_x, reach_y = get(blocks, slot, first + 2), get(blocks, slot, first + 3)
    own_cos, own_sin = get(blocks, slot, first + 4), get(blocks, slot, first + 5)
    dx, dy = (
        load(blocks, block, first) - get(blocks, slot, first),
        load(blocks, block, first + 1) - get(blocks, slot, first + 1),
    )
    cos, sin = load(blocks, block, first + 4), load(blocks, block, first + 5)
    cos, sin = cos * own_cos + sin * own_sin, sin * own_cos - cos * own_sin
    half_w, half_h = load(blocks, block, first + 2), load(blocks, block, first + 3)
    x = dx * own_cos + dy * own_sin - half_w * cos + half_h * sin
    y = dy * own_cos - dx * own_sin - half_w * sin - half_h * cos
    edge_x, edge_y, next_x, next_y = half_w * cos * 2, half_w * sin * 2, half_h * sin * -2, half_h * cos * 2
    area = load(blocks, block, first + 2) * 0
    slope, next_slope = edge_y / edge_x, next_y / next_x
    for _ in range(4):
        left, right = _clamp(x, reach_x), _clamp(x + edge_x, reach_x)
        y0, y1 = y + (left - x) * slope, y + (right - x) * slope
        c0, c1 = _clamp(y0, reach_y), _clamp(y1, reach_y)
        twice_mean = c0 + c1 + where(c0 == c1, 0, (c1 - c0) / (y1 - y0) * (y0 - c0 + y1 - c1))
        area = area + where(left == right, 0, (left - right) * twice_mean * 0.5)
        x, y, slope, next_slope = x + edge_x, y + edge_y, next_slope, slope
        edge_x, edge_y, next_x, next_y = next_x, next_y, 0 - edge_x, 0 - edge_y
    return area


@inline
def _clamp(values: Lanes, reach: float) -> Lanes:
    return minimum(maximum(values, -reach), reach)
