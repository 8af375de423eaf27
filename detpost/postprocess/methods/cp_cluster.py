from detpost import ops
from detpost.detections import Detections
from detpost.postprocess.stage import Context, Stage, param, register


@register("cp_cluster")
class CPCluster(Stage):
    """Let weaker near-copies raise a box's score and refine it, and stronger neighbours lower it."""

    iou_threshold: float = param(0.6, "stronger boxes act above this IoU", ge=0, le=1, search=(0.3, 0.75))
    friend_iou: float = param(0.8, "weaker boxes help from this IoU up", gt=0, le=1, search=(0.7, 0.95))
    min_score: float = param(0.01, "boxes that score no more than this help nobody", ge=0, le=1)

    @property
    def floor(self) -> float:
        return self.min_score

    def apply(self, detections: Detections, context: Context) -> Detections:
        keep, boxes, scores = ops.cp_cluster(
            detections.boxes,
            detections.scores,
            detections.groups,
            context.floor,
            context.inclusive,
            self.iou_threshold,
            self.friend_iou,
            self.min_score,
        )
        return detections[keep].replace(boxes=boxes, scores=scores)
