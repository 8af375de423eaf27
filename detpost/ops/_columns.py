"""The way into the kernels: boxes, scores and classes are checked here and leave as arrays of one float type."""

import math
from typing import Any, NamedTuple

import numpy as np

from detpost.errors import ArgumentError
from detpost.ops._boxes import CXCYWH, XYWH, XYXY, survey
from detpost.ops._checks import box_array, column, contiguous, id_column, is_narrow, number
from detpost.ops._rotated import upright_bounds

UPRIGHT = int(XYXY)
ROTATED = -1
FORMATS = {"xyxy": UPRIGHT, "xywh": int(XYWH), "cxcywh": int(CXCYWH), "cxcywha": ROTATED}
ONE_GROUP = np.empty(0, np.int64)  # stands for class ids that are all 0
MAX_EXACT_FLOAT32 = 2**24  # kernels hold row numbers in the data's float type
INT64 = np.dtype(np.int64)

_FLOAT32 = np.dtype(np.float32)
_FLOAT64 = np.dtype(np.float64)
_FLOATS = (_FLOAT32, _FLOAT64)
_ARRAY = np.ndarray  # looked up once: on a few dozen boxes, these checks are a quarter of a call's time
_LARGEST_FLOAT16 = 65504
_LARGEST_EXPONENT = 490  # coordinates below 2 ** 490 have areas that fit float64


class Columns(NamedTuple):
    """Checked candidates whose areas neither overflow nor underflow."""

    boxes: np.ndarray
    """(N, 4). For rotated boxes, the upright boxes around them."""
    scores: np.ndarray
    groups: np.ndarray
    """The class ids, or ONE_GROUP."""
    score_threshold: float
    box_format: int
    pad: float
    """What to add to x2 and y2: one pixel under the inclusive convention, and otherwise 0."""
    rotated: np.ndarray | None
    scale: float
    """The factor by which the boxes were shrunk to fit float64. It is 1 below 1e147."""
    lowest_score: float
    """The lowest score, if it is below 0."""

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """What every kernel takes first: the boxes, the scores, the groups and the score threshold."""
        return self[:4]

    def refuse_negative_scores(self, method: str) -> None:
        """Stop a method that multiplies scores from running on logits."""
        if self.lowest_score < 0:
            problem = f"{method} multiplies scores, so they must not be negative (found {self.lowest_score:g})"
            raise ArgumentError(f"{problem}; apply a sigmoid to logits")

    def scaled(self, boxes: np.ndarray) -> np.ndarray:
        """Other boxes in the scale and the precision of these."""
        return contiguous(boxes if self.scale == 1 else boxes.astype(_FLOAT64) * self.scale, self.boxes.dtype)

    def unscaled(self, boxes: np.ndarray) -> np.ndarray:
        """Boxes that a kernel made from these, in the caller's scale."""
        return boxes if self.scale == 1 else boxes / self.scale


def prepare(
    boxes: Any, scores: Any, class_ids: Any, score_threshold: Any, *, box_format: int = UPRIGHT, inclusive: bool = False
) -> Columns:
    """Check a method's candidates, and widen them to float64 if their areas need that."""
    rotated = None
    if box_format == ROTATED:
        if inclusive:
            raise ArgumentError("inclusive counts whole pixels, which rotated boxes do not have; turn it off")
        rotated = contiguous(box_array("boxes", boxes, 5), _FLOAT64)
        boxes = upright_bounds(rotated)
        box_format = UPRIGHT
    boxes, scores, groups, score_threshold = checked_arrays(boxes, scores, class_ids, score_threshold)
    areas_fit, lowest_score = survey(boxes, scores, box_format)
    scale = 1.0
    if not areas_fit:
        with np.errstate(over="ignore"):
            score_threshold = float(scores.dtype.type(score_threshold))
        _, exponent = math.frexp(np.abs(boxes[np.isfinite(boxes)]).max())
        scale = 2.0 ** min(0, _LARGEST_EXPONENT - exponent)
        boxes = boxes.astype(_FLOAT64) * scale
        scores = scores.astype(_FLOAT64)
        if rotated is not None:
            rotated = rotated * [scale, scale, scale, scale, 1]
    pad = scale if inclusive else 0.0
    fields = boxes, scores, groups, score_threshold, box_format, pad, rotated, scale, lowest_score
    return tuple.__new__(Columns, fields)  # the same as Columns(*fields), and quicker on a few dozen boxes


def checked_arrays(
    boxes: Any, scores: Any, class_ids: Any, score_threshold: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The three columns as kernels take them, and the score threshold in the precision of the scores."""
    if score_threshold is None:
        score_threshold = -math.inf
    elif type(score_threshold) is not float or math.isnan(score_threshold):
        score_threshold = number("score_threshold", score_threshold)
    needs_no_conversion = (
        type(boxes) is type(scores) is _ARRAY
        and (dtype := boxes.dtype) in _FLOATS
        and scores.dtype == dtype
        and scores.ndim == 1
        and boxes.shape == (count := len(scores), 4)
        and count < MAX_EXACT_FLOAT32
        and boxes.flags.carray
        and scores.flags.carray
    )
    if not needs_no_conversion:
        boxes, scores, score_threshold = _convert(boxes, scores, score_threshold)
    if class_ids is None:
        return boxes, scores, ONE_GROUP, score_threshold
    if not _are_ids(class_ids, len(scores)):
        scores, class_ids = _convert_classes(scores, class_ids)
    return boxes, scores, class_ids, score_threshold


def _are_ids(values: Any, count: int) -> bool:
    """Whether they are `count` class ids that a kernel takes as they are."""
    return type(values) is _ARRAY and values.dtype == INT64 and values.shape == (count,) and values.flags.carray


def _convert(boxes: Any, scores: Any, score_threshold: float) -> tuple[np.ndarray, np.ndarray, float]:
    boxes = box_array("boxes", boxes)
    scores = column("scores", scores, len(boxes))
    dtype: np.dtype = _FLOAT64
    if is_narrow(scores):
        if abs(score_threshold) < _LARGEST_FLOAT16:
            score_threshold = float(scores.dtype.type(score_threshold))
        if is_narrow(boxes) and len(boxes) < MAX_EXACT_FLOAT32:
            dtype = _FLOAT32
    return contiguous(boxes, dtype), contiguous(scores, dtype), score_threshold


def _convert_classes(scores: np.ndarray, class_ids: Any) -> tuple[np.ndarray, np.ndarray]:
    class_ids = column("class_ids", class_ids, len(scores))
    if class_ids.dtype.kind != "f":
        return scores, contiguous(class_ids, INT64)
    # A column cut from a model's output. A row whose class is not finite is dropped, like any such row.
    finite = np.isfinite(class_ids)
    return np.where(finite, scores, np.nan), id_column("class_ids", np.where(finite, class_ids, 0), len(scores))


def kept_groups(kept_class_ids: Any, class_ids: Any, count: int) -> np.ndarray:
    """The groups of `count` kept boxes that are looked up among candidates with `class_ids`."""
    if (kept_class_ids is None) != (class_ids is None):
        raise ArgumentError("give both kept_class_ids and class_ids, or neither")
    if kept_class_ids is None:
        return np.zeros(count, np.int64)
    if _are_ids(kept_class_ids, count):
        return kept_class_ids
    return id_column("kept_class_ids", kept_class_ids, count)
