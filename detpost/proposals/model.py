"""`ModelProposer`: the candidates of one ONNX model."""

import logging
import math
from typing import Any

from detpost.detections import Detections
from detpost.detector import Detector
from detpost.detector.layouts.exported import THRESHOLD_KEY
from detpost.proposals.frame import Frame
from detpost.proposals.proposer import Proposer, Traits

log = logging.getLogger("detpost")


class ModelProposer(Proposer):
    """Runs a detector on the whole image. With `multi_label`, one row of its output may yield several classes."""

    def __init__(self, detector: Detector, multi_label: bool = False) -> None:
        self.detector = detector
        self._multi_label = multi_label
        self._own_threshold = _exported_threshold(detector)
        self.traits = Traits(
            name=detector.name,
            names=detector.names,
            class_count=detector.class_count,
            nms_free=detector.layout.nms_free,
            score_threshold=detector.score_threshold,
            rotated=bool(detector.layout.angle),
            masks=bool(detector.layout.prototypes),
            keypoint_count=detector.keypoint_count,
        )

    def propose(self, frame: Frame, floor: float) -> Detections:
        """The model's rows that score above `floor`."""
        if 0 < floor < self._own_threshold:
            message = "%s was exported with a score threshold of %g, and finds nothing weaker; export it with --conf %g"
            log.warning(message, self.detector.name, self._own_threshold, floor)
            self._own_threshold = -math.inf  # once is enough
        return self.detector.detect(frame.image, floor, multi_label=self._multi_label)

    def fingerprint(self) -> Any:
        """The model's checksum, how it is fed and decoded, and where it runs. Its path plays no part."""
        detector = self.detector
        card = detector.settings() | {"file": None}
        return [card, detector.tight, detector.rewrites, detector.session.provider, self._multi_label]

    def resize_factor(self, height: int, width: int) -> float:
        """The factor that fits the image to the model's input."""
        return self.detector.preprocess.gain(height, width)


def _exported_threshold(detector: Detector) -> float:
    """The score threshold that `detpost export` built into the model, or minus infinity for any other model."""
    try:
        return float(detector.session.metadata[THRESHOLD_KEY])
    except KeyError, ValueError:
        return -math.inf
