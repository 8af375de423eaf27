"""The suppression functions of `cv2.dnn`, with OpenCV's signatures, conventions and return shapes.

Replace `from cv2 import dnn` with `from detpost import dnn`. Boxes are (x, y, width, height). Any
other name, such as `blobFromImage`, is OpenCV's own.
"""

# ruff: noqa: PLR0917

import functools
import math
import sys
from typing import Any

import numpy as np

from detpost.detections import real_array
from detpost.errors import ArgumentError
from detpost.ops._checks import NO_CAP, box_array, cap, column, decay_rate, number, positive
from detpost.ops._columns import FORMATS, ROTATED, prepare
from detpost.ops._few import FEW
from detpost.ops._jit import GAVE_UP
from detpost.ops._overlap import IOU, IOU_OR_INSIDE
from detpost.ops.hard import nms, nms_by_tree
from detpost.ops.python_lists import NO_LIST, nms_of_lists, read_rows, soft_nms_of_lists
from detpost.ops.soft import soft_nms

SOFT_NMSMETHOD_SOFTNMS_LINEAR = SoftNMSMethod_SOFTNMS_LINEAR = 1
SOFT_NMSMETHOD_SOFTNMS_GAUSSIAN = SoftNMSMethod_SOFTNMS_GAUSSIAN = 2

type Result = np.ndarray | tuple[()]  # OpenCV returns an empty tuple for an empty array
_INT32 = np.dtype(np.int32)
_FLOAT32 = np.dtype(np.float32)
_ROTATED_WIDTH = 5
_LOWEST_ADAPTED = 0.5  # `eta` lowers the threshold only while it is above this
_LOWEST_FLOAT32 = float(np.finfo(np.float32).min)


def NMSBoxes(
    bboxes: Any, scores: Any, score_threshold: float, nms_threshold: float, eta: float = 1.0, top_k: int = 0
) -> Result:
    """The int32 indices that NMS keeps, best first.

    Only the `top_k` best boxes take part, if it is above 0. With `eta` < 1 the threshold is
    multiplied by it after each kept box, for as long as the threshold is above 0.5.
    """
    return _nms(bboxes, scores, None, score_threshold, nms_threshold, eta, top_k)


def NMSBoxesBatched(
    bboxes: Any,
    scores: Any,
    class_ids: Any,
    score_threshold: float,
    nms_threshold: float,
    eta: float = 1.0,
    top_k: int = 0,
) -> Result:
    """As `NMSBoxes`, where only boxes of one class suppress each other."""
    return _nms(bboxes, scores, class_ids, score_threshold, nms_threshold, eta, top_k)


def NMSBoxesRotated(
    bboxes: Any, scores: Any, score_threshold: float, nms_threshold: float, eta: float = 1.0, top_k: int = 0
) -> Result:
    """As `NMSBoxes`, for ((cx, cy), (w, h), degrees). As in OpenCV, a box inside another overlaps it by 1."""
    try:
        rows = [(box.center, box.size, box.angle) if hasattr(box, "angle") else box for box in bboxes]
        boxes = _rectangles([(cx, cy, w, h, math.radians(angle)) for (cx, cy), (w, h), angle in rows], _ROTATED_WIDTH)
    except TypeError, ValueError:
        raise ArgumentError("each rotated box must be ((cx, cy), (width, height), degrees)") from None
    return _nms(boxes, scores, None, score_threshold, nms_threshold, eta, top_k, _ROTATED_WIDTH)


def softNMSBoxes(
    bboxes: Any,
    scores: Any,
    score_threshold: float,
    nms_threshold: float,
    top_k: int = 0,
    sigma: float = 0.5,
    method: int = SoftNMSMethod_SOFTNMS_GAUSSIAN,
) -> tuple[Result, Result]:
    """The decayed float32 scores and the int32 indices of at most `top_k` boxes, best first.

    As in OpenCV, a score that equals `score_threshold` is kept. Boxes need not be integers.
    """
    if method not in (1, 2):
        raise ArgumentError(f"method must be SoftNMSMethod_SOFTNMS_LINEAR (1) or _GAUSSIAN (2), not {method!r}")
    score_threshold = _just_below(number("score_threshold", score_threshold, 0))
    is_linear = method == SoftNMSMethod_SOFTNMS_LINEAR
    iou_threshold = _iou_limit(number("nms_threshold", nms_threshold, 0)) if is_linear else 0.0
    max_detections = cap(top_k) if top_k else NO_CAP
    count = GAVE_UP
    if type(bboxes) is type(scores) is list and len(bboxes) <= FEW:
        keep = np.empty(len(bboxes), _INT32)
        decayed = np.empty(len(bboxes), _FLOAT32)
        rule = 0.0 if is_linear else decay_rate(sigma), iou_threshold, max_detections
        count = soft_nms_of_lists(id(bboxes), id(scores), score_threshold, *rule, keep, decayed)
    if count == GAVE_UP:
        keep, decayed = soft_nms(
            _rectangles(bboxes),
            _scores(scores),
            decay="linear" if is_linear else "gaussian",
            sigma=sigma,
            iou_threshold=iou_threshold if is_linear else None,
            score_threshold=score_threshold,
            max_detections=max_detections,
            box_format="xywh",
        )
        keep = keep.astype(_INT32)
        decayed = decayed.astype(_FLOAT32)
        count = len(keep)
    return (decayed[:count], keep[:count]) if count else ((), ())


def _nms(
    boxes: Any,
    scores: Any,
    class_ids: Any,
    score_threshold: float,
    nms_threshold: float,
    eta: float,
    top_k: int,
    width: int = 4,
) -> Result:
    """NMS under OpenCV's rules, for upright or rotated boxes."""
    score_threshold = _as_float32(number("score_threshold", score_threshold))
    nms_threshold = number("nms_threshold", nms_threshold, 0)
    iou_threshold = _iou_limit(nms_threshold)
    adapts = eta != 1 and positive("eta", eta) < 1
    all_lists = type(boxes) is type(scores) is list and (class_ids is None or type(class_ids) is list)
    if all_lists and len(boxes) <= FEW and not adapts and not 0 < top_k < len(boxes):
        keep = np.empty(len(boxes), _INT32)
        class_list = NO_LIST if class_ids is None else id(class_ids)
        count = nms_of_lists(id(boxes), id(scores), class_list, score_threshold, iou_threshold, keep)
        if count != GAVE_UP:
            return keep[:count] if count else ()

    boxes = _rectangles(boxes, width)
    scores = _scores(scores)
    if 0 < top_k < len(scores):
        usable = np.isfinite(column("scores", scores, len(boxes)) + boxes.sum(axis=1))
        ranking = np.argsort(-np.where(usable, scores, -np.inf), kind="stable")
        scores[ranking[top_k:]] = _LOWEST_FLOAT32
    if width == _ROTATED_WIDTH or adapts:
        box_format, measure = (ROTATED, IOU_OR_INSIDE) if width == _ROTATED_WIDTH else (FORMATS["xywh"], IOU)
        columns = prepare(boxes, scores, class_ids, score_threshold, box_format=box_format)
        schedule = _schedule(nms_threshold, eta, len(scores)) if adapts else None
        keep = nms_by_tree(columns, measure, iou_threshold, schedule=schedule)
    else:
        keep = nms(
            boxes, scores, iou_threshold, class_ids=class_ids, score_threshold=score_threshold, box_format="xywh"
        )
    return keep.astype(_INT32) if len(keep) else ()


def _schedule(nms_threshold: float, eta: float, count: int) -> np.ndarray:
    """The IoU threshold after 0, 1, 2 and more boxes have been kept, until it stops falling."""
    steps = [np.float32(nms_threshold)]
    while steps[-1] > _LOWEST_ADAPTED and len(steps) <= count:
        steps.append(steps[-1] * np.float32(eta))
    return np.array([_iou_limit(float(step)) for step in steps])


def _rectangles(boxes: Any, width: int = 4) -> np.ndarray:
    """Boxes as float64, which is OpenCV's precision."""
    if type(boxes) is list:
        table = np.empty((len(boxes), width))
        if read_rows(id(boxes), table):
            return table
    return box_array("bboxes", boxes, width).astype(np.float64, copy=False)


def _scores(scores: Any) -> np.ndarray:
    """A float64 copy that holds the float32 values OpenCV would see."""
    return real_array("scores", scores).astype(np.float32, copy=False).astype(np.float64).ravel()


@functools.lru_cache(maxsize=256)
def _as_float32(threshold: float) -> float:
    """A score threshold as OpenCV holds it."""
    return float(np.float32(min(max(threshold, _LOWEST_FLOAT32), -_LOWEST_FLOAT32)))


@functools.lru_cache(maxsize=256)
def _just_below(threshold: float) -> float:
    """What a score must exceed to be at least the threshold, once both are rounded to float32."""
    rounded = _as_float32(threshold)
    below = float(np.nextafter(np.float32(rounded), np.float32(-1)))
    return (rounded + below) / 2


@functools.lru_cache(maxsize=4096)
def _iou_limit(threshold: float) -> float:
    """The largest IoU that OpenCV lets pass. It rounds 1 - IoU to float32, so at 0.1 an IoU of 1/10 does not."""
    if threshold >= 1:
        return 1.0
    passes, fails = 0.0, 1.0
    for _ in range(sys.float_info.mant_dig):  # each step of the bisection finds one bit
        middle = (passes + fails) / 2
        if np.float32(1) - np.float32(1 - middle) <= np.float32(threshold):
            passes = middle
        else:
            fails = middle
    return passes


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    import cv2  # noqa: PLC0415 (slow to load, and the functions above do not need it)

    return getattr(cv2.dnn, name)
