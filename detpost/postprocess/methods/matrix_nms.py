from typing import Literal

from detpost import ops
from detpost.detections import Detections
from detpost.postprocess.stage import Context, Stage, param, register


@register("matrix_nms")
class MatrixNMS(Stage):
    """Lower each score once, by the better box that overlaps it most and is itself least overlapped."""

    decay: Literal["gaussian", "linear"] = param("gaussian", "by exp(-sigma * IoU^2), or by 1 - IoU")
    sigma: float = param(2.0, "larger is harsher", gt=0, search=(1.0, 8.0), when={"decay": "gaussian"})

    def apply(self, detections: Detections, context: Context) -> Detections:
        sigma = self.sigma if self.decay == "gaussian" else None
        keep, scores = ops.matrix_nms(
            detections.boxes, detections.scores, detections.groups, context.floor, context.inclusive, sigma
        )
        return detections[keep].replace(scores=scores)
