"""Greedy non-maximum suppression."""

from collections.abc import Sequence

import numpy as np
from numba import int64
from numpy.typing import ArrayLike

from detpost.errors import ArgumentError
from detpost.masks import Mask
from detpost.ops._blocks import STATE, box_at, get, put
from detpost.ops._boxes import usable_rows
from detpost.ops._checks import NO_CAP, cap, choice, number
from detpost.ops._columns import FORMATS, INT64, ROTATED, UPRIGHT, Columns, checked_arrays, prepare
from detpost.ops._few import FEW, nms_of_few
from detpost.ops._grid import nms_by_grid
from detpost.ops._jit import GAVE_UP, kernel
from detpost.ops._lanes import bits, load, maximum, store
from detpost.ops._overlap import IOU, MEASURES, least_share, may_overlap, overlap
from detpost.ops._rotated import ROTATION_FIELDS
from detpost.ops._sort import as_indices, best_first
from detpost.ops._tree import ROUNDING_ROOM, build, put_rotations, root_of, search
from detpost.ops.masks import nms_of_masks

_MASK = -1
_OVERLAPS = MEASURES | {"mask": _MASK}
_LONGEST_VIEWED = 2048  # a result is copied out of a longer array, so that it does not keep that array alive
_WORST_OVERLAP = STATE  # a box's largest overlap with any kept box


def nms(
    boxes: ArrayLike,
    scores: ArrayLike,
    iou_threshold: float = 0.5,
    *,
    class_ids: ArrayLike | None = None,
    score_threshold: float | None = None,
    max_detections: int | None = None,
    box_format: str = "xyxy",
    inclusive: bool = False,
    overlap: str = "iou",
    masks: Sequence[Mask] | ArrayLike | None = None,
) -> np.ndarray:
    """Keep the best remaining box, remove those that overlap it by more than `iou_threshold`, and repeat.

    This is greedy NMS, as in Felzenszwalb et al., 2010, "Object Detection with Discriminatively
    Trained Part-Based Models". DIoU is from Zheng et al., 2020, "Distance-IoU Loss".

    Args:
        boxes: (N, 4), or (N, 5) when rotated. Rows with a NaN or infinite value are never returned.
        scores: (N,). Of equal scores the lower index wins.
        iou_threshold: 0 to 1. An overlap that equals it suppresses nothing.
        class_ids: (N,) whole numbers. Only boxes of one class suppress each other.
        score_threshold: a score must be greater than this.
        max_detections: the most indices to return.
        box_format: "xyxy", "xywh", "cxcywh", or "cxcywha" for rotated boxes with the angle in radians.
        inclusive: count width as x2 - x1 + 1.
        overlap: "iou"; "ios", intersection over the smaller area; "diou", IoU minus the squared
            distance of the centres over the squared diagonal of the enclosing box; or "mask", the
            IoU of the masks' pixels.
        masks: for overlap="mask": N `Mask`s, as in `Detections.masks`, or booleans of shape (N, height, width).

    Returns:
        int64 indices into `boxes`, best first.
    """
    # On a few dozen boxes every call counts, so the usual values are not looked up.
    format_id = UPRIGHT if box_format == "xyxy" else choice("box_format", box_format, FORMATS)
    measure = IOU if overlap == "iou" else choice("overlap", overlap, _OVERLAPS)
    if type(iou_threshold) is not float or not 0.0 <= iou_threshold <= 1.0:
        iou_threshold = number("iou_threshold", iou_threshold, 0, 1)
    max_detections = NO_CAP if max_detections is None else cap(max_detections)
    if measure == _MASK:
        columns = prepare(boxes, scores, class_ids, score_threshold, box_format=format_id)
        return nms_of_masks(columns, masks, iou_threshold, max_detections)
    if masks is not None:
        raise ArgumentError(f"overlap={overlap!r} compares boxes and takes no masks; use overlap='mask'")
    if format_id != ROTATED:
        boxes, scores, groups, score_threshold = checked_arrays(boxes, scores, class_ids, score_threshold)
        keep = np.empty(len(scores), INT64)
        pad = 1.0 if inclusive else 0.0
        suppress = nms_of_few if len(keep) <= FEW else nms_by_grid
        count = suppress(
            boxes, scores, groups, score_threshold, format_id, pad, measure, iou_threshold, max_detections, keep
        )
        if count != GAVE_UP:
            return keep[:count] if len(keep) <= _LONGEST_VIEWED else keep[:count].copy()
    # The tree takes what is left: rotated boxes, very uneven scenes, and values that are extreme or not finite.
    columns = prepare(boxes, scores, class_ids, score_threshold, box_format=format_id, inclusive=inclusive)
    return nms_by_tree(columns, measure, iou_threshold, max_detections)


def nms_by_tree(
    columns: Columns,
    measure: int | None,
    iou_threshold: float,
    max_detections: int = NO_CAP,
    schedule: np.ndarray | None = None,
) -> np.ndarray:
    """`nms` of any boxes, with its options already checked. `schedule[k]` replaces the threshold once k are kept."""
    rule = measure, iou_threshold, max_detections, schedule
    return _nms_by_tree(*columns.arrays, columns.box_format, columns.pad, columns.rotated, *rule)


@kernel
def _nms_by_tree(  # noqa: PLR0917
    boxes: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    score_threshold: float,
    box_format: int,
    pad: float,
    rotated: np.ndarray | None,
    measure: int | None,
    iou_threshold: float,
    max_detections: int,
    schedule: np.ndarray | None,
) -> np.ndarray:
    """Let each kept box mark its neighbours in the tree."""
    rows = usable_rows(boxes, scores, score_threshold)
    tree = build(boxes, rows, groups, box_format, pad, int64(1 if rotated is None else 1 + ROTATION_FIELDS))
    put_rotations(tree, rows, rotated)
    blocks = tree.blocks
    share = least_share(measure, iou_threshold if schedule is None else schedule[-1])
    rows = best_first(scores, rows)
    threshold = boxes.dtype.type(iou_threshold)
    count = 0
    for row in rows:
        slot = tree.slots[row]
        if get(blocks, slot, _WORST_OVERLAP) > threshold:
            continue
        if count == max_detections:
            break
        rows[count] = row
        count += 1
        if schedule is not None:
            threshold = schedule[min(count, len(schedule) - 1)]
        if share >= 1:  # no overlap exceeds 1
            continue
        box = box_at(blocks, slot)
        if rotated is not None:
            put(blocks, slot, _WORST_OVERLAP, np.inf)
        start, end = search(tree, root_of(tree, slot), box, share, None)
        for i in range(start, end):
            leaf = tree.queue[i]
            worst = load(blocks, leaf, _WORST_OVERLAP)
            if rotated is not None:  # the exact overlap is slow, so first see whether any lane needs it
                near = may_overlap(blocks, leaf, box, share * ROUNDING_ROOM)
                if not bits(near & (worst <= threshold)):
                    continue
            store(blocks, leaf, _WORST_OVERLAP, maximum(overlap(blocks, leaf, box, slot, measure, rotated), worst))
    return as_indices(rows, count)
