"""The pieces that layouts combine: grids, priors, and the codings of boxes, keypoints and scores."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from detpost.detector.layout import Layout


def count_cells(size: tuple[int, int], strides: Sequence[int], rows_per_cell: Sequence[int] | int = 1) -> int:
    cells = [math.ceil(size[0] / stride) * math.ceil(size[1] / stride) for stride in strides]
    return int(np.sum(np.multiply(cells, rows_per_cell)))


@functools.lru_cache(maxsize=32)
def anchors(layout: Layout, size: tuple[int, int]) -> np.ndarray:
    """For each row: its point (x, y), and the unit (x, y) of its offsets, in input pixels.

    Cells go row by row, finest level first. The unit is the stride, or the prior box's size.
    """
    levels = []
    for level, stride in enumerate(layout.strides):
        shape = math.ceil(size[0] / stride), math.ceil(size[1] / stride)
        even = layout.prior_spacing == "even"
        step = np.divide(size, shape)[::-1] if even else stride
        points = (np.indices(shape)[::-1].reshape(2, -1).T + layout.cell_offset) * step
        sides = layout.prior_sizes[level] if layout.box_coding == "prior" else [stride] * layout.rows_per_cell
        units = np.tile(np.column_stack([sides, sides]), (len(points), 1))
        levels.append(np.hstack([points.repeat(len(sides), 0), np.minimum(units, size[::-1]) if even else units]))
    return np.concatenate(levels, dtype=np.float32)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits))


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def decode_boxes(layout: Layout, values: np.ndarray, anchor: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """xyxy in input pixels."""
    point, unit = anchor[:, :2], anchor[:, 2:]
    if (bins := values.shape[1] // 4) > 1:
        # Bins first: NumPy reduces along a short last axis slowly.
        powers = np.exp(values.reshape(-1, bins).T.clip(-80, 80), order="C")
        values = (np.einsum("b,bn->n", np.arange(bins, dtype=np.float32), powers) / powers.sum(0)).reshape(-1, 4)
    if layout.box_coding == "yxyx":
        values = values[:, [1, 0, 3, 2]]
    if layout.box_units == "relative":
        values = values * np.array(size[::-1] * 2, np.float32)
    first, second = values[:, :2], values[:, 2:]
    match layout.box_coding:
        case "distance":
            return np.concatenate([point - first * unit, point + second * unit], 1)
        case "grid":
            centre, extent = point + first * unit, np.exp(second) * unit
        case "prior":
            centre, extent = point + first * layout.variances[0] * unit, np.exp(second * layout.variances[1]) * unit
        case "cxcywh":
            centre, extent = first, second
        case _:
            return values
    reach = extent / 2
    return np.concatenate([centre - reach, centre + reach], 1)


def decode_keypoints(layout: Layout, values: np.ndarray, anchor: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """(rows, points, 3): x and y in input pixels, and a confidence, which is 1 where the model gives none."""
    values = values.reshape(len(values), values.shape[1] // layout.keypoint_size, layout.keypoint_size)
    points = np.ones((*values.shape[:2], 3), np.float32)
    points[..., : layout.keypoint_size] = values
    xy, point, unit = points[..., :2], anchor[:, None, :2], anchor[:, None, 2:]
    if layout.keypoint_coding == "doubled":
        xy[...] = point + (2 * xy - layout.cell_offset) * unit
        points[..., 2 : layout.keypoint_size] = sigmoid(values[..., 2:])
    elif anchor.size:
        xy[...] = point + xy * unit * (layout.variances[0] if layout.box_coding == "prior" else 1)
    elif layout.box_units == "relative":
        xy *= size[::-1]
    return points
