"""The door to the kernels: arguments are checked here and leave as contiguous arrays of one float type."""

import math
import operator
from typing import Any

import numpy as np

from detpost.detections import real_array
from detpost.errors import ArgumentError, unknown
from detpost.ops._boxes import CXCYWH, XYWH, XYXY

ROTATED = -1
FORMATS = {"xyxy": int(XYXY), "xywh": int(XYWH), "cxcywh": int(CXCYWH), "cxcywha": ROTATED}
NO_CAP = 2**62
ONE_GROUP = np.empty(0, np.int64)
_SINGLE, _DOUBLE, _INT64 = np.dtype(np.float32), np.dtype(np.float64), np.dtype(np.int64)
_FLOATS = (_SINGLE, _DOUBLE)
_MOST_IN_SINGLE = 2**24  # kernels hold row numbers in the data's float type
_array = np.ndarray


def columns(
    boxes: Any, scores: Any, class_ids: Any, floor: Any, width: int = 4
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Check the three columns, and round the score threshold to the precision of the scores."""
    if floor is None:
        floor = -math.inf
    elif type(floor) is not float or floor != floor:
        floor = number("score_threshold", floor, -math.inf, math.inf)
    if not (
        type(boxes) is type(scores) is _array
        and (dtype := boxes.dtype) in _FLOATS
        and scores.dtype == dtype
        and scores.ndim == 1
        and boxes.shape == (count := len(scores), width)
        and count < _MOST_IN_SINGLE
        and boxes.flags.carray
        and scores.flags.carray
    ):
        boxes, scores, floor = _convert(boxes, scores, floor, width)
    if class_ids is None:
        return boxes, scores, ONE_GROUP, floor
    if not (
        type(class_ids) is _array
        and class_ids.dtype == _INT64
        and class_ids.shape == scores.shape
        and class_ids.flags.carray
    ):
        scores, class_ids = _convert_classes(scores, class_ids)
    return boxes, scores, class_ids, floor


def _contiguous(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return array if array.dtype == dtype and array.flags.carray else array.astype(dtype, order="C")


def _convert(boxes: Any, scores: Any, floor: float, width: int) -> tuple[np.ndarray, np.ndarray, float]:
    boxes, scores = real_array("boxes", boxes), real_array("scores", scores)
    if boxes.shape == (0,):
        boxes = boxes.reshape(0, width)
    if boxes.ndim != 2 or boxes.shape[1] != width:
        raise ArgumentError(f"boxes must have shape (N, {width}), not {boxes.shape}")
    if scores.shape != boxes.shape[:1]:
        raise ArgumentError(f"scores must have shape ({len(boxes)},), one for each box, not {scores.shape}")
    narrow_scores = scores.dtype.kind == "f" and scores.itemsize <= 4
    if narrow_scores and abs(floor) < 65504:
        floor = float(scores.dtype.type(floor))
    single = narrow_scores and boxes.dtype.kind == "f" and boxes.itemsize <= 4 and len(boxes) < _MOST_IN_SINGLE
    dtype = _SINGLE if single else _DOUBLE
    return _contiguous(boxes, dtype), _contiguous(scores, dtype), floor


def _convert_classes(scores: np.ndarray, class_ids: Any) -> tuple[np.ndarray, np.ndarray]:
    class_ids = real_array("class_ids", class_ids)
    if class_ids.shape != scores.shape:
        raise ArgumentError(f"class_ids must have shape {scores.shape}, one for each box, not {class_ids.shape}")
    if class_ids.dtype.kind == "f":  # a column cut from a model's output
        finite = np.isfinite(class_ids)
        scores, class_ids = np.where(finite, scores, np.nan), np.where(finite, class_ids, 0)
        if (class_ids != np.rint(class_ids)).any():
            raise ArgumentError("class_ids must be whole numbers")
    return scores, _contiguous(class_ids, _INT64)


def number(name: str, value: Any, low: float, high: float) -> float:
    try:
        if low <= value <= high:
            return float(value)
    except (TypeError, ValueError):
        pass
    span = f" from {low:g} to {high:g}" if high < math.inf else " above 0" if low > 0 else ""
    raise ArgumentError(f"{name} must be a number{span}, not {value!r}")


def positive(name: str, value: Any) -> float:
    return number(name, value, math.ulp(0), math.inf)


def cap(value: Any) -> int:
    if value is None:
        return NO_CAP
    if not hasattr(value, "__index__") or value < 0:
        raise ArgumentError(f"max_detections must be None or a whole number from 0 up, not {value!r}")
    return min(operator.index(value), NO_CAP)


def choice(name: str, value: Any, options: dict[str, Any]) -> Any:
    try:
        return options[value]
    except (KeyError, TypeError):
        raise ArgumentError(unknown(name, value, options)) from None


def widen(boxes: np.ndarray, scores: np.ndarray, floor: float) -> tuple[np.ndarray, np.ndarray, float, float]:
    """For boxes whose areas leave their type's range: float64 columns, the threshold, and the scale applied."""
    with np.errstate(over="ignore"):
        floor = float(scores.dtype.type(floor))
    scale = 2.0 ** min(0, 490 - math.frexp(np.abs(boxes[np.isfinite(boxes)]).max())[1])
    return boxes.astype(_DOUBLE) * scale, scores.astype(_DOUBLE), floor, scale


def refuse_negative(method: str, lowest: float) -> None:
    if lowest < 0:
        raise ArgumentError(
            f"{method} multiplies scores, so they must not be negative (found {lowest:g}); apply a sigmoid to logits"
        )
