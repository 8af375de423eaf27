from typing import Literal

from detpost import ops
from detpost.detections import Detections
from detpost.postprocess.stage import Context, Stage, param, register


@register("nms")
class NMS(Stage):
    """Keep the best box, remove those that overlap it, and repeat."""

    handles_rotated = ranks = True

    iou_threshold: float = param(0.5, "remove boxes that overlap by more than this", ge=0, le=1, search=(0.3, 0.8))
    overlap: Literal["iou", "ios", "diou"] = param("iou", "ios is over the smaller area; diou spares distant centres")

    def apply(self, detections: Detections, context: Context) -> Detections:
        rotated = detections.rotated
        keep = ops.nms(
            detections.boxes if rotated is None else rotated,
            detections.scores,
            self.iou_threshold,
            class_ids=detections.groups,
            box_format="xyxy" if rotated is None else "cxcywha",
            inclusive=context.inclusive,
            overlap=self.overlap,
        )
        return detections[keep]
