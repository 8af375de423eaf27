from typing import Literal

from detpost import ops
from detpost.detections import Detections
from detpost.postprocess.stage import Context, Stage, param, register


@register("box_voting")
class BoxVoting(Stage):
    """Move each kept box to the weighted mean of the candidates around it. Put it after a suppressing stage."""

    suppresses = False

    iou_threshold: float = param(0.8, "candidates vote from this IoU up", ge=0, le=1, search=(0.5, 0.9))
    weights: Literal["score", "gaussian"] = param("score", "the score, or that times exp(-(1 - IoU)^2 / sigma)")
    sigma: float = param(0.03, "smaller favours closer voters", gt=0, search=(0.01, 0.2), when={"weights": "gaussian"})
    min_score: float = param(0.01, "candidates that score no more than this have no vote", ge=0, le=1)

    @property
    def floor(self) -> float:
        return self.min_score

    def apply(self, detections: Detections, context: Context) -> Detections:
        voters = context.candidates
        boxes = ops.vote(
            detections.boxes,
            detections.groups,
            voters.boxes,
            voters.scores,
            voters.groups,
            self.min_score,
            context.inclusive,
            self.iou_threshold,
            self.sigma if self.weights == "gaussian" else None,
        )
        return detections.replace(boxes=boxes)
