from typing import Literal

from detpost import ops
from detpost.detections import Detections
from detpost.postprocess.stage import Context, Stage, param, register


@register("merge")
class Merge(Stage):
    """Keep the best box and grow it to take in those that overlap it (greedy non-maximum merging)."""

    iou_threshold: float = param(0.5, "merge boxes that overlap by at least this", ge=0, le=1, search=(0.4, 0.9))
    overlap: Literal["ios", "iou", "diou"] = param("ios", "ios is over the smaller area, so parts join the whole")
    min_score: float = param(0.25, "boxes that score no more than this are removed without growing any", ge=0, le=1)

    @property
    def floor(self) -> float:
        return self.min_score

    def apply(self, detections: Detections, context: Context) -> Detections:
        keep, boxes = ops.merge(
            detections.boxes,
            detections.scores,
            detections.groups,
            context.inclusive,
            self.overlap,
            self.iou_threshold,
            self.min_score,
        )
        return detections[keep].replace(boxes=boxes)
