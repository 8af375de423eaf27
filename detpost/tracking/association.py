"""`Association`: which detection continues which tracklet, as one of the `trackers` library's trackers decides.

Two rules of the ByteTrack paper's own code are added to the library's: a weak detection must fit closely, and confirmed
tracks come before tentative ones.
"""

import dataclasses
import inspect
import itertools
import warnings
from collections.abc import Container, Set
from types import ModuleType
from typing import Any

import numpy as np

from detpost.errors import require
from detpost.ops._jit import kernel
from detpost.tracking.estimators import quickened

type Tracklet = Any  # the library's record of one object

FRAME_RATE = 30
"""The library's frame rate, in which `lost_track_buffer` counts. It gets each frame's real time besides."""

_CLASSES = {
    "bytetrack": "ByteTrackTracker",
    "botsort": "BoTSORTTracker",
    "cbiou": "CBIoUTracker",
    "ocsort": "OCSORTTracker",
    "sort": "SORTTracker",
}

# The library learns only whether a detection is strong or weak. So its thresholds, some of which are fixed, suit every
# model, and each class may have a score threshold of its own.
_STRONG = 1.0
_WEAK = 0.5
_BETWEEN = 0.75

# The library ignores classes. Each class's boxes are moved this many pixels from the previous class's, so that they
# cannot overlap. In float64 that costs no accuracy, and one tracker is much faster than one for each class.
_CLASS_SPACING = np.array([1e6, 0, 1e6, 0])
_MIN_WEAK_IOU = 0.5
_MIN_SIDE = 0.01  # OC-SORT divides by a box's height


def load_library() -> ModuleType:
    """Import `trackers`, or say which extra brings it."""
    with warnings.catch_warnings():  # its dependencies add warning filters for the whole process
        return require("trackers", "track", "tracking")


@dataclasses.dataclass
class _Boxes:
    """What the library's trackers use of a `supervision.Detections`, whose checks cost as much as two objects do."""

    xyxy: np.ndarray
    confidence: np.ndarray
    class_id: np.ndarray
    tracker_id: Any = None

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, rows: Any) -> _Boxes:
        return _Boxes(self.xyxy[rows], self.confidence[rows], self.class_id[rows])


class _IoU:
    """The library's default measure of overlap, as one kernel call, which is many times faster.

    Attributes:
        weak_boxes: the frame's. In the round that matches those, a loose fit counts as none.
    """

    def __init__(self) -> None:
        self.weak_boxes = np.zeros((0, 4))

    def compute(self, predicted: np.ndarray, detected: np.ndarray) -> np.ndarray:
        if not len(predicted) or not len(detected):
            return np.zeros((len(predicted), len(detected)))
        is_weak_round = detected.tobytes() == self.weak_boxes.tobytes()
        return _overlaps(predicted, detected, _MIN_WEAK_IOU if is_weak_round else 0.0)

    def normalize_for_fusion(self, overlaps: np.ndarray) -> np.ndarray:
        return overlaps


@kernel
def _overlaps(predicted: np.ndarray, detected: np.ndarray, min_iou: float) -> np.ndarray:
    """Each pair's IoU, or 0 if it is below `min_iou`.

    Unlike in `ops.iou`, a box that was predicted to shrink until it turned inside out overlaps nothing.
    """
    overlaps = np.zeros((len(predicted), len(detected)))
    for row in range(len(predicted)):
        x1, y1, x2, y2 = predicted[row]
        for column in range(len(detected)):
            width = min(x2, detected[column, 2]) - max(x1, detected[column, 0])
            height = min(y2, detected[column, 3]) - max(y1, detected[column, 1])
            if width > 0 and height > 0:
                area = (detected[column, 2] - detected[column, 0]) * (detected[column, 3] - detected[column, 1])
                iou = width * height / ((x2 - x1) * (y2 - y1) + area - width * height)
                overlaps[row, column] = iou if iou >= min_iou else 0
    return overlaps


class Association:
    """One tracker from the library. Its ids are its own, so any number can run at once."""

    def __init__(self, method: str, minimum_iou_threshold: float) -> None:
        tracker_class = getattr(load_library(), _CLASSES[method])
        self._iou = _IoU()
        self._minimum_iou = minimum_iou_threshold
        self._has_one_round = method == "sort"
        accepted = inspect.signature(tracker_class).parameters
        options = {
            "frame_rate": FRAME_RATE,
            "minimum_consecutive_frames": 1,  # `Tracker` decides when an object is reported
            "minimum_iou_threshold": minimum_iou_threshold,
            "minimum_iou_threshold_first_assoc": minimum_iou_threshold,
            "minimum_iou_threshold_unconfirmed_assoc": minimum_iou_threshold,
            "track_activation_threshold": _BETWEEN,
            "high_conf_det_threshold": _BETWEEN,
            "iou": self._iou,
            "state_estimator_class": quickened(accepted["state_estimator_class"].default),
            "enable_cmc": False,  # it needs the pixels
            "instant_first_frame_activation": False,
        }
        self._tracker = tracker_class(**{key: value for key, value in options.items() if key in accepted})

    @property
    def tracklets(self) -> list[Tracklet]:
        """Those that a later detection may continue."""
        return self._tracker.tracks

    def match(
        self,
        boxes: np.ndarray,
        groups: np.ndarray,
        is_strong: np.ndarray,
        *,
        confirmed: Set[Tracklet],
        time: float,
        max_unseen: float,
    ) -> list[Tracklet | None]:
        """The tracklet that each detection continues or starts, or None. Only a strong detection can start one.

        Args:
            boxes: (N, 4) xyxy.
            groups: each detection's class, or its group of classes. A tracklet stays in one.
            is_strong: whether each is above its score threshold.
            confirmed: the tracklets whose objects are reported.
            time: the frame's, in seconds. It must be later than the previous frame's.
            max_unseen: the seconds after its last detection at which a tracklet ends.
        """
        moved = boxes + groups[:, None] * _CLASS_SPACING
        moved[:, 2:] = np.maximum(moved[:, 2:], moved[:, :2] + _MIN_SIDE)
        # The answer comes in another order, so the unused column of classes carries each detection's row.
        given = _Boxes(moved, np.where(is_strong, _STRONG, _WEAK), class_id=np.arange(len(boxes)))
        self._iou.weak_boxes = moved[~is_strong]
        earlier = set(self.tracklets)
        self._tracker.maximum_time_without_update = max_unseen
        answer = self._tracker.update(given, timestamp=time)

        by_id = {tracklet.tracker_id: tracklet for tracklet in self.tracklets}
        matches: list[Tracklet | None] = [None] * len(boxes)
        for row, tracker_id in zip(answer.class_id.tolist(), answer.tracker_id.tolist()):
            if tracker_id >= 0:
                matches[row] = by_id.get(tracker_id)
        # A new tracklet has no id until its second frame. They are made in the order of their detections.
        started = [tracklet for tracklet in self.tracklets if tracklet not in earlier]
        starters = [row for row in np.flatnonzero(is_strong).tolist() if matches[row] is None]
        for row, tracklet in zip(starters, started, strict=True):
            matches[row] = tracklet
        for row in self._taken_from_confirmed(moved, is_strong, matches, confirmed):
            matches[row] = None
        return matches

    def _taken_from_confirmed(
        self, boxes: np.ndarray, is_strong: np.ndarray, matches: list[Tracklet | None], confirmed: Set[Tracklet]
    ) -> list[int]:
        """The rows that went to a tentative tracklet while a confirmed one within reach got no strong detection.

        Otherwise a duplicate box that lasts for a frame starts a tracklet, which takes the object and its id away.
        """
        rows = [row for row, tracklet in enumerate(matches) if tracklet and tracklet not in confirmed]
        if not rows:
            return []
        served = set(matches if self._has_one_round else itertools.compress(matches, is_strong))
        left_out = [own.get_state_bbox() for own in self.tracklets if own in confirmed and own not in served]
        if not left_out:
            return []
        overlaps = _overlaps(np.array(left_out), boxes[rows], 0.0)
        return list(itertools.compress(rows, overlaps.max(axis=0) >= self._minimum_iou))

    def keep(self, tracklets: Container[Tracklet]) -> None:
        """End every tracklet but these."""
        self._tracker.tracks = [tracklet for tracklet in self.tracklets if tracklet in tracklets]
