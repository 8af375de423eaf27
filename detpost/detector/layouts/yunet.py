"""YuNet, the face detector that OpenCV ships."""

from detpost.detector.layout import Layout
from detpost.detector.preprocess import Preprocess
from detpost.detector.recognition import Match, Probe, register_layout


@register_layout("yunet")
def yunet(probe: Probe) -> Match | None:
    """YuNet: faces with five landmarks."""
    if set(probe.outputs) != {f"{part}_{stride}" for part in ("cls", "obj", "bbox", "kps") for stride in (8, 16, 32)}:
        return None
    keys = {"boxes": "bbox_*", "scores": "cls_*", "objectness": "obj_*", "keypoints": "kps_*", "keypoint_size": 2}
    layout = Layout.parse(keys | {"box_coding": "grid", "score_coding": "geometric_mean"})
    resize = {"resize": "shrink", "size": 4096} if probe.any_size else {"rounding": "down"}
    preprocess = Preprocess.parse({"align": "top_left", "padding": 0, "channels": "bgr", "divide_by": 1} | resize)
    return Match(layout, preprocess, "its outputs have YuNet's names", names=("face",))
