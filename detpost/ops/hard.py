"""Greedy non-maximum suppression."""

import numpy as np
from numba import int64, uint64
from numpy.typing import ArrayLike

from detpost.errors import ArgumentError
from detpost.ops._blocks import AREA, STATE, box_at, clear, get, put, put_box, shared_area
from detpost.ops._boxes import XYXY, Box, admit, read
from detpost.ops._checks import FORMATS, NO_CAP, ROTATED, cap, choice, columns, number, widen
from detpost.ops._jit import inline, kernel
from detpost.ops._lanes import WIDTH, bits, load, maximum, store
from detpost.ops._overlap import MEASURES, TURN_FIELDS, bounds, least_share, overlap, turn
from detpost.ops._sort import as_indices, best_first
from detpost.ops._tree import build, root_of, search

# Lists serve up to this many rows, this range of class ids, and this many blocks tested for each row.
_LIST_ROWS, _LIST_GROUPS, _LIST_BLOCKS = 12_000, 4096, 32
_WORST = STATE  # a box's largest overlap with any kept box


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
) -> np.ndarray:
    """Keep the best remaining box, remove those that overlap it by more than `iou_threshold`, and repeat.

    Args:
        boxes: (N, 4), or (N, 5) when rotated. Rows with a NaN or infinite value are never returned.
        scores: (N,). Of equal scores the lower index wins.
        iou_threshold: 0 to 1. An overlap that equals it suppresses nothing.
        class_ids: (N,) whole numbers. Only boxes of one class suppress each other.
        score_threshold: a score must be greater than this.
        max_detections: the most indices to return.
        box_format: "xyxy", "xywh", "cxcywh", or "cxcywha" for rotated boxes with the angle in radians.
        inclusive: count width as x2 - x1 + 1.
        overlap: "iou"; "ios", intersection over the smaller area; or "diou", IoU minus the squared
            distance of the centres over the squared diagonal of the enclosing box.

    Returns:
        int64 indices into `boxes`, best first.
    """
    return suppress(
        boxes,
        scores,
        class_ids,
        score_threshold,
        choice("box_format", box_format, FORMATS),
        inclusive,
        choice("overlap", overlap, MEASURES),
        number("iou_threshold", iou_threshold, 0, 1),
        NO_CAP if max_detections is None else cap(max_detections),
    )


def suppress(
    boxes: ArrayLike,
    scores: ArrayLike,
    class_ids: ArrayLike | None,
    floor: float | None,
    box_format: int,
    inclusive: bool,
    measure: int | None,
    threshold: float,
    most: int,
    schedule: np.ndarray | None = None,
) -> np.ndarray:
    """`nms` with its options already checked. `schedule[k]` replaces the threshold once k boxes are kept."""
    pad, rotated = 1.0 if inclusive else 0.0, None
    if box_format == ROTATED:
        boxes, scores, groups, floor, rotated = rotated_columns(boxes, scores, class_ids, floor, inclusive)
        box_format = int(XYXY)
    else:
        boxes, scores, groups, floor = columns(boxes, scores, class_ids, floor)
        keep = _nms_by_list(boxes, scores, groups, floor, box_format, pad, measure, threshold, most, schedule)
        if keep is not None:
            return keep
    keep = _nms_by_tree(boxes, scores, groups, floor, box_format, pad, measure, threshold, most, rotated, schedule)
    if keep is None:
        boxes, scores, floor, scale = widen(boxes, scores, floor)
        rotated = None if rotated is None else rotated * [scale, scale, scale, scale, 1]
        keep = _nms_by_tree(
            boxes, scores, groups, floor, box_format, pad * scale, measure, threshold, most, rotated, schedule
        )
    return keep


def rotated_columns(
    rotated: ArrayLike, scores: ArrayLike, class_ids: ArrayLike | None, floor: float | None, inclusive: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float, np.ndarray]:
    """Checked float64 columns, with the upright bounds first and the rotated boxes last."""
    if inclusive:
        raise ArgumentError("inclusive counts whole pixels, which rotated boxes do not have; turn it off")
    rotated, scores, groups, floor = columns(rotated, scores, class_ids, floor, 5)
    if scores.itemsize == 4:
        rotated, scores, groups, floor = columns(rotated.astype(np.float64), scores, class_ids, floor, 5)
    return bounds(rotated), scores, groups, floor, rotated


@kernel
def _nms_by_list(
    boxes: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    floor: float,
    box_format: int,
    pad: float,
    measure: int | None,
    threshold: float,
    most: int,
    schedule: np.ndarray | None,
) -> np.ndarray | None:
    """Test each box against a plain list of its group's kept boxes. Gives up where a tree would be faster."""
    rows, comfortable = admit(boxes, scores, box_format, pad, floor)
    if not comfortable or len(rows) > _LIST_ROWS:
        return None
    if not len(rows):
        return as_indices(rows, len(rows))
    lowest = highest = groups[0] if len(groups) else 0
    for i in range(len(groups)):
        lowest, highest = groups[i] if groups[i] < lowest else lowest, groups[i] if groups[i] > highest else highest
    if not 0 <= highest - lowest < _LIST_GROUPS:
        return None
    lists = np.empty((highest - lowest + 1, 2), np.int64)  # of each group: its first slot, and its next free one
    blocks = np.empty((_reserve(lists, rows, groups, lowest), STATE, WIDTH), boxes.dtype)
    rows = best_first(scores, rows)
    limit, count, budget = boxes.dtype.type(threshold), 0, _LIST_BLOCKS * len(rows)
    ahead = _fetch(boxes, groups, lowest, rows[0], box_format, pad)
    for i in range(len(rows)):
        # The branches below cannot be predicted. Fetching a row early keeps it out of their shadow.
        row, box, group = ahead
        ahead = _fetch(boxes, groups, lowest, rows[uint64(i + (i + 1 < len(rows)))], box_format, pad)
        first, free = lists[group, 0], lists[group, 1]
        # Newest first: a box's duplicates tend to score about as it does.
        for block in range((free + WIDTH - 1) // WIDTH - 1, first // WIDTH - 1, -1):
            if bits(overlap(blocks, block, box, 0, measure, None) > limit):
                break
            budget -= 1
        else:
            if count == most:
                break
            if budget < 0:
                return None
            if free % WIDTH == 0:
                clear(blocks, free // WIDTH)
            put_box(blocks, free, box)
            lists[group, 1] = free + 1
            rows[count] = row
            count += 1
            if schedule is not None:
                limit = schedule[min(count, len(schedule) - 1)]
    return as_indices(rows, count)


@inline
def _fetch(
    boxes: np.ndarray, groups: np.ndarray, lowest: int, row: int, box_format: int, pad: float
) -> tuple[int, Box, int]:
    return row, read(boxes, row, box_format, pad), uint64(groups[row] - lowest if len(groups) else 0)


@inline
def _reserve(lists: np.ndarray, rows: np.ndarray, groups: np.ndarray, lowest: int) -> int:
    """Give each group whole blocks with room for all its rows, and return how many blocks that takes."""
    for group in range(len(lists)):
        lists[group, 0] = 0 if len(groups) else len(rows)
    for row in rows:
        if len(groups):
            lists[uint64(groups[row] - lowest), 0] += 1
    blocks = 0
    for group in range(len(lists)):
        needed = (lists[group, 0] + WIDTH - 1) // WIDTH
        lists[group, 0] = lists[group, 1] = blocks * WIDTH
        blocks += needed
    return blocks


@kernel
def _nms_by_tree(
    boxes: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    floor: float,
    box_format: int,
    pad: float,
    measure: int | None,
    threshold: float,
    most: int,
    rotated: np.ndarray | None,
    schedule: np.ndarray | None,
) -> np.ndarray | None:
    """Let each kept box mark its neighbours. None means that the boxes need a wider type."""
    rows, comfortable = admit(boxes, scores, box_format, pad, floor)
    if not comfortable:
        return None
    tree = build(boxes, rows, groups, box_format, pad, int64(1 if rotated is None else 1 + TURN_FIELDS))
    if rotated is not None:
        turn(tree, rows, rotated)
    share = least_share(measure, threshold if schedule is None else schedule[-1])
    rows = best_first(scores, rows)
    limit, count = boxes.dtype.type(threshold), 0
    for row in rows:
        slot = tree.slots[row]
        if get(tree.blocks, slot, _WORST) > limit:
            continue
        if count == most:
            break
        rows[count] = row
        count += 1
        if schedule is not None:
            limit = schedule[min(count, len(schedule) - 1)]
        if share < 1:
            box = box_at(tree.blocks, slot)
            if rotated is not None:
                put(tree.blocks, slot, _WORST, np.inf)
            start, end = search(tree, root_of(tree, slot), box, share, None)
            for i in range(start, end):
                leaf = tree.queue[i]
                if rotated is not None:  # exact overlap is dear, so first see whether any lane needs it
                    near = shared_area(tree.blocks, leaf, box) > box[AREA] * share * 0.999
                    if not bits(near & (load(tree.blocks, leaf, _WORST) <= limit)):
                        continue
                overlaps = overlap(tree.blocks, leaf, box, slot, measure, rotated)
                store(tree.blocks, leaf, _WORST, maximum(overlaps, load(tree.blocks, leaf, _WORST)))
    return as_indices(rows, count)
