"""`Agreement`: how closely an exported file's detections follow the pipeline's."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from detpost.detections import Detections

# Runtimes order their sums differently, and a half-precision model keeps three digits.
_SCORE_TOLERANCE = 0.005
_PIXEL_TOLERANCE = 0.5
_SHARE_OF_SIDE = 0.005
_ANGLE_TOLERANCE = 0.01


@dataclasses.dataclass(frozen=True)
class Agreement:
    """Add two to get the agreement on the images of both.

    Attributes:
        detections: how many there are. One that both have counts once.
        matched: how many both have, with the same class and nearly the same score, box, keypoints and angle.
        box_error, score_error: the largest differences among those, the first in pixels.
    """

    detections: int = 0
    matched: int = 0
    box_error: float = 0.0
    score_error: float = 0.0

    def __add__(self, other: Agreement) -> Agreement:
        return Agreement(
            self.detections + other.detections,
            self.matched + other.matched,
            max(self.box_error, other.box_error),
            max(self.score_error, other.score_error),
        )


def compare(expected: Detections, outputs: Mapping[str, np.ndarray]) -> Agreement:
    """Pair the pipeline's detections in one image with the outputs of an exported file, each at most once."""
    boxes, scores = outputs["boxes"], outputs["scores"]
    is_free = np.ones(len(scores), bool)
    box_error = score_error = 0.0
    for row, box in enumerate(expected.boxes):
        score_errors = np.abs(scores - expected.scores[row])
        same_class = outputs["class_ids"] == expected.class_ids[row]
        near = np.flatnonzero(is_free & same_class & (score_errors <= _SCORE_TOLERANCE))
        if not len(near):
            continue
        box_errors = np.abs(boxes[near] - box).max(axis=1)
        nearest = near[box_errors.argmin()]
        pixels = max(_PIXEL_TOLERANCE, _SHARE_OF_SIDE * float((box[2:] - box[:2]).max()))
        if box_errors.min() <= pixels and _extras_agree(expected, row, outputs, nearest, pixels):
            is_free[nearest] = False
            box_error = max(box_error, float(box_errors.min()))
            score_error = max(score_error, float(score_errors[nearest]))
    return Agreement(len(expected) + int(is_free.sum()), int((~is_free).sum()), box_error, score_error)


def _extras_agree(expected: Detections, row: int, outputs: Mapping[str, np.ndarray], other: int, pixels: float) -> bool:
    tolerances = {"keypoints": [pixels, pixels, _SCORE_TOLERANCE], "rotated": [pixels] * 4 + [_ANGLE_TOLERANCE]}
    for name, tolerance in tolerances.items():
        column = getattr(expected, name)
        if column is not None and (np.abs(column[row] - outputs[name][other]) > tolerance).any():
            return False
    return True
