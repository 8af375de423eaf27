"""Strong and weak detections. One above its score threshold is strong; a weak one can only carry a track on."""

import numpy as np

from detpost.detections import Detections
from detpost.postprocess import Postprocessor, PostprocessSettings
from detpost.postprocess.settings import ClassSettings
from detpost.tracking.settings import Tracking


def with_weak_detections[Settings: PostprocessSettings](config: Settings, tracking: Tracking) -> Settings:
    """The config whose detections a tracker needs: the same, with no score threshold above `weak_threshold`."""
    per_class = {
        name: ClassSettings(score_threshold=min(own.score_threshold, tracking.weak_threshold))
        for name, own in config.per_class.items()
    }
    score_threshold = min(config.score_threshold, tracking.weak_threshold)
    return config.model_copy(update={"score_threshold": score_threshold, "per_class": per_class})


def are_strong(detections: Detections, postprocess: Postprocessor) -> np.ndarray:
    """Which detections are above their class's score threshold."""
    return postprocess.class_rules(detections.names).passes(detections)
