"""From a model's raw outputs to candidates, as a layout describes them.

`decode_tables` and what it calls run on NumPy's arrays, and also build the decoding of an exported graph.
"""

import types
from collections.abc import Mapping
from typing import Any

import numpy as np

from detpost import ops
from detpost.classes import names_tuple
from detpost.detections import Detections, object_column, unchecked_detections
from detpost.detector import coding, grid
from detpost.detector.grid import Array
from detpost.detector.layout import Layout
from detpost.detector.masks import MaskLogits
from detpost.detector.preprocess import Placement
from detpost.detector.tables import Table, first_picked, pick_tables, take_boxes
from detpost.errors import ModelError, listing

type Outputs = Mapping[str, np.ndarray]
_ROUNDING_MARGIN = 0.999  # keeps a row whose score passes the threshold only after float32 has rounded it

# NumPy for `decode_tables`. Functions such as np.take cost microseconds more than the methods that they wrap.
_NUMPY = types.SimpleNamespace(
    **{name: getattr(np, name) for name in ("arange", "bool", "concat", "divmod", "int64", "ones_like")},
    **{name: getattr(np.ndarray, name) for name in ("argmax", "astype", "nonzero", "reshape", "round")},
    take=lambda values, rows: values.take(rows, 0) if values.flags.c_contiguous else values[rows],
    take_in_rows=lambda values, columns: values[np.arange(len(columns)), columns],
)


def decode(
    layout: Layout,
    outputs: Outputs,
    placement: Placement,
    score_threshold: float,
    *,
    multi_label: bool = False,
    names: tuple[str, ...] = (),
) -> Detections:
    """The candidates of the batch's first image, in source pixels, neither suppressed nor clipped."""
    tables = tables_of(layout, outputs)
    priors = _priors(layout, placement.input_size, tables["boxes"].rows) if layout.has_grid else None
    with np.errstate(all="ignore"):  # what overflows is dropped, and counted, by the post-processor
        columns = decode_tables(
            _NUMPY, layout, tables, priors, placement, threshold=score_threshold, multi_label=multi_label
        )
        if layout.angle:
            columns["boxes"] = ops.bounds(columns["rotated"].astype(np.float64)).astype(np.float32)
    return unchecked_detections(columns, names_tuple(names), None)


def decode_tables(
    xp: Any,
    layout: Layout,
    tables: Mapping[str, Any],
    priors: Array | None,
    placement: Any,
    *,
    threshold: float,
    multi_label: bool,
) -> dict[str, Any]:
    """The columns of the candidates. With the column `rotated`, `boxes` are those boxes before they are turned.

    Scores come first, so that only the rows above the threshold have their boxes decoded.

    Args:
        xp: NumPy, or the namespace that builds a graph.
        layout: of the outputs.
        tables: for each of its keys, something with the methods of `Table`.
        priors: of all rows, if the layout has a grid.
        placement: something with the `input_size` and `to_source` of `Placement`.
        threshold: what a score must exceed.
        multi_label: whether one row may yield several classes.
    """
    size = placement.input_size
    rows, scores, class_ids = _select(xp, layout, tables, threshold, multi_label)
    if priors is not None:
        priors = xp.take(priors, rows)
    input_boxes = coding.decode_boxes(layout, take_boxes(tables, rows), priors, size)
    boxes = placement.to_source(input_boxes)
    columns = {"boxes": boxes, "scores": scores, "class_ids": class_ids, "raw_scores": scores, "rows": rows}
    if layout.angle:
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        sizes = boxes[:, 2:] - boxes[:, :2]
        columns["rotated"] = xp.concat([centres, sizes, tables["angle"].take(rows)], axis=1)
    if layout.keypoints:
        points = coding.decode_keypoints(layout, tables["keypoints"].take(rows), priors, input_boxes, size)
        points = xp.reshape(points, (-1, tables["keypoints"].width // layout.keypoint_size, 3))  # for a graph
        columns["keypoints"] = xp.concat([placement.to_source(points[..., :2]), points[..., 2:]], axis=-1)
    return columns


def mask_logits(
    layout: Layout, outputs: Outputs, placement: Placement, rows: np.ndarray, image_size: tuple[int, int]
) -> np.ndarray:
    """The column `mask_logits` for some rows of the outputs, on an image of (height, width)."""
    named = _first_image(layout, outputs)
    prototypes = first_picked(named, layout.prototypes)
    table = Table(named, layout, "mask_coefficients")
    if prototypes.ndim != 3 or len(prototypes) != table.width:
        raise ModelError(f"prototypes of shape {prototypes.shape} do not fit the layout's mask_coefficients")
    ascending, positions = np.unique(rows, return_inverse=True)
    coefficients = table.take(ascending)[positions]
    shrink_x = prototypes.shape[2] / placement.input_size[1]
    shrink_y = prototypes.shape[1] / placement.input_size[0]
    scale = (placement.scale[0] * shrink_x, placement.scale[1] * shrink_y)
    offset = (placement.offset[0] * shrink_x, placement.offset[1] * shrink_y)
    return object_column(MaskLogits(prototypes, own, scale, offset, image_size) for own in coefficients)


def measure(layout: Layout, outputs: Outputs, size: grid.Size) -> tuple[int | None, int]:
    """The number of classes, where the outputs show it, and of keypoints.

    Raises a ModelError unless the layout fits the shapes of these outputs for an input of `size`.
    """
    tables = tables_of(layout, outputs)
    if layout.has_grid:
        _priors(layout, size, tables["boxes"].rows)
    if layout.prototypes:
        mask_logits(layout, outputs, Placement((1, 1), (0, 0), size), np.empty(0, int), size)
    keypoint_count = tables["keypoints"].width // layout.keypoint_size if layout.keypoints else 0
    if layout.class_ids:
        return None, keypoint_count
    columns = tables["scores"].width
    return (columns if layout.background == "none" else columns - 1), keypoint_count


def tables_of(layout: Layout, outputs: Outputs) -> dict[str, Table]:
    """What each of the layout's keys picks from the batch's first image."""
    return pick_tables(_first_image(layout, outputs), layout)


def _first_image(layout: Layout, outputs: Outputs) -> Outputs:
    has_batch_axis = first_picked(outputs, layout.boxes).ndim > 2
    if not has_batch_axis:
        return outputs
    return {name: output[0] if output.ndim else output for name, output in outputs.items()}


def _priors(layout: Layout, size: grid.Size, row_count: int) -> np.ndarray:
    priors = grid.priors(layout, size)
    if len(priors) != row_count:
        expected = f"strides {listing(layout.strides)} on a {size[1]}x{size[0]} input make {len(priors)} rows"
        raise ModelError(f"{expected}, but the model gives {row_count}; set the layout's strides")
    return priors


def _select(
    xp: Any, layout: Layout, tables: Mapping[str, Any], threshold: float, multi_label: bool
) -> tuple[Array, Array, Array]:
    """The rows, scores and class ids above the threshold. A NaN passes, so that it is counted later."""
    objectness = coding.activate(layout, tables["objectness"].take()) if layout.objectness else None
    rows = _promising_rows(xp, layout, tables, objectness, threshold)
    if objectness is not None:
        objectness = xp.take(objectness, rows)
    scores = coding.decode_scores(layout, tables["scores"].take(rows), objectness)

    if multi_label:
        values = xp.reshape(scores, (-1,))
        passed = xp.nonzero(~(values <= threshold))[0]
        positions, columns = xp.divmod(passed, scores.shape[1])
    else:
        best_columns = xp.argmax(scores, axis=1)
        values = xp.take_in_rows(scores, best_columns)
        positions = passed = xp.nonzero(~(values <= threshold))[0]
        columns = xp.take(best_columns, passed)
    rows = xp.take(rows, positions)
    class_ids = xp.astype(xp.round(tables["class_ids"].take(rows)[:, 0]), xp.int64) if layout.class_ids else columns
    return rows, xp.take(values, passed), class_ids


def _promising_rows(
    xp: Any, layout: Layout, tables: Mapping[str, Any], objectness: Array | None, threshold: float
) -> Array:
    """The rows that are no padding and may pass the threshold, found without working out every score."""
    scores = tables["scores"]
    if layout.score_coding == "softmax":
        promising = xp.ones_like(xp.arange(scores.rows), dtype=xp.bool)
    elif objectness is None:
        largest = scores.largest(coding.CLASS_COLUMNS[layout.background])
        promising = ~(coding.activate(layout, largest) <= threshold)
    elif layout.score_coding == "geometric_mean":  # a score cannot exceed objectness^weight
        least = threshold ** (1 / layout.objectness_weight) * _ROUNDING_MARGIN if threshold >= 0 else -np.inf
        promising = ~(objectness[:, 0] <= least)
    else:  # a score cannot exceed its objectness
        promising = ~(objectness[:, 0] <= threshold)

    if layout.count:
        promising &= xp.arange(scores.rows) < xp.astype(tables["count"].take()[:1, 0], xp.int64)
    if layout.batch_index:
        promising &= tables["batch_index"].take()[:, 0] == 0
    if layout.class_ids:
        promising &= tables["class_ids"].take()[:, 0] >= 0
    return xp.nonzero(promising)[0]
