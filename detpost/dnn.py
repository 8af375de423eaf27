"""The suppression functions of `cv2.dnn`, with OpenCV's signatures, conventions and return shapes.

Replace `from cv2 import dnn` with `from detpost import dnn`. Boxes are (x, y, width, height). Any
other name, such as `blobFromImage`, is OpenCV's own.
"""

import contextlib
import functools
import itertools
import math
import struct
from typing import Any

import numpy as np

from detpost.detections import real_array
from detpost.errors import ArgumentError
from detpost.ops._checks import FORMATS, NO_CAP, ROTATED, columns, number, positive
from detpost.ops._overlap import IOU, IOU_OR_INSIDE
from detpost.ops.hard import suppress
from detpost.ops.soft import soft_nms

SOFT_NMSMETHOD_SOFTNMS_LINEAR = SoftNMSMethod_SOFTNMS_LINEAR = 1
SOFT_NMSMETHOD_SOFTNMS_GAUSSIAN = SoftNMSMethod_SOFTNMS_GAUSSIAN = 2

Result = np.ndarray | tuple[()]  # OpenCV returns an empty tuple for an empty array
_XYWH = FORMATS["xywh"]


def NMSBoxes(
    bboxes: Any, scores: Any, score_threshold: float, nms_threshold: float, eta: float = 1.0, top_k: int = 0
) -> Result:
    """The int32 indices that NMS keeps, best first.

    Only the `top_k` best boxes take part, if it is above 0. With `eta` < 1 the threshold is
    multiplied by it after each kept box, for as long as the threshold is above 0.5.
    """
    return _nms(_rectangles(bboxes), scores, None, score_threshold, nms_threshold, eta, top_k, _XYWH, IOU)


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
    return _nms(_rectangles(bboxes), scores, class_ids, score_threshold, nms_threshold, eta, top_k, _XYWH, IOU)


def NMSBoxesRotated(
    bboxes: Any, scores: Any, score_threshold: float, nms_threshold: float, eta: float = 1.0, top_k: int = 0
) -> Result:
    """As `NMSBoxes`, for ((cx, cy), (w, h), degrees). As in OpenCV, a box inside another overlaps it by 1."""
    try:
        rows = [(box.center, box.size, box.angle) if hasattr(box, "angle") else box for box in bboxes]
        boxes = _rectangles([(cx, cy, w, h, math.radians(angle)) for (cx, cy), (w, h), angle in rows], 5)
    except (TypeError, ValueError):
        raise ArgumentError("each rotated box must be ((cx, cy), (width, height), degrees)") from None
    return _nms(boxes, scores, None, score_threshold, nms_threshold, eta, top_k, ROTATED, IOU_OR_INSIDE)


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
    linear = method == SoftNMSMethod_SOFTNMS_LINEAR
    keep, decayed = soft_nms(
        _rectangles(bboxes),
        _scores(scores),
        decay="linear" if linear else "gaussian",
        sigma=sigma,
        iou_threshold=_limit(number("nms_threshold", nms_threshold, 0, math.inf)) if linear else None,
        score_threshold=_floors(number("score_threshold", score_threshold, 0, math.inf))[1],
        max_detections=top_k or None,
        box_format="xywh",
    )
    return (decayed.astype(np.float32), keep.astype(np.int32)) if len(keep) else ((), ())


def _nms(
    boxes: Any,
    scores: Any,
    class_ids: Any,
    floor: float,
    threshold: float,
    eta: float,
    top_k: int,
    box_format: int,
    measure: int | None,
) -> Result:
    scores, floor = _scores(scores), _floors(number("score_threshold", floor, -math.inf, math.inf))[0]
    threshold, schedule = number("nms_threshold", threshold, 0, math.inf), None
    if 0 < top_k < len(scores):
        boxes, scores, _, _ = columns(boxes, scores, None, None, 5 if box_format == ROTATED else 4)
        ranking = np.argsort(-np.where(np.isfinite(scores + boxes.sum(1)), scores, -np.inf), kind="stable")
        scores[ranking[top_k:]] = -np.inf
    if eta != 1 and positive("eta", eta) < 1:
        steps = [np.float32(threshold)]
        while steps[-1] > 0.5 and len(steps) <= len(scores):
            steps.append(steps[-1] * np.float32(eta))
        schedule = np.array([_limit(float(step)) for step in steps])
    keep = suppress(boxes, scores, class_ids, floor, box_format, False, measure, _limit(threshold), NO_CAP, schedule)
    return keep.astype(np.int32) if len(keep) else ()


def _rectangles(boxes: Any, width: int = 4) -> Any:
    """Boxes as float64, OpenCV's precision. Packing a list of rows is several times faster than np.array."""
    if type(boxes) is list and boxes and type(boxes[0]) in (list, tuple):
        with contextlib.suppress(struct.error, TypeError):  # np.asarray names the fault
            pack = struct.Struct(f"{width}d").pack
            return np.frombuffer(bytearray().join(itertools.starmap(pack, boxes))).reshape(-1, width)
    return real_array("bboxes", boxes).astype(np.float64, copy=False)


def _scores(scores: Any) -> np.ndarray:
    """A float64 copy that holds the float32 values OpenCV would see."""
    return real_array("scores", scores).astype(np.float32, copy=False).astype(np.float64).ravel()


@functools.lru_cache(maxsize=256)
def _floors(threshold: float) -> tuple[float, float]:
    """What a score must exceed to be greater than a float32 threshold, and to be at least that."""
    single = np.float32(threshold)
    return float(single), (float(single) + float(np.nextafter(single, np.float32(-1)))) / 2


@functools.lru_cache(maxsize=4096)
def _limit(threshold: float) -> float:
    """The largest IoU that OpenCV lets pass. It rounds 1 - IoU to float32, so at 0.1 an IoU of 1/10 does not."""
    low, high, one = 0.0, 1.0, np.float32(1)
    if threshold >= 1:
        return high
    for _ in range(53):
        middle = (low + high) / 2
        low, high = (middle, high) if one - np.float32(1 - middle) <= np.float32(threshold) else (low, middle)
    return low


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    import cv2

    return getattr(cv2.dnn, name)
