"""Detection transformers, which need no NMS."""

import numpy as np

from detpost.detector.layout import Layout
from detpost.detector.preprocess import Preprocess
from detpost.detector.recognition import IMAGENET, Match, Probe, register_layout

_QUERIES = {
    "boxes": "pred_boxes",
    "scores": "logits",
    "box_coding": "cxcywh",
    "box_units": "relative",
    "nms_free": True,
}


@register_layout("rtdetr")
def rtdetr(probe: Probe) -> Match | None:
    """RT-DETR, D-FINE and DEIM as their makers export them."""
    if not {"labels", "boxes", "scores"} <= probe.outputs.keys():
        return None
    return Match(
        Layout.parse({"boxes": "boxes", "scores": "scores", "class_ids": "labels", "nms_free": True}),
        Preprocess(resize="stretch"),
        "it takes orig_target_sizes and gives labels, boxes and scores",
        plausible="orig_target_sizes" in probe.inputs,
    )


@register_layout("detr")
def detr(probe: Probe) -> Match | None:
    """Hugging Face DETR and YOLOS: a softmax whose last column is "no object"."""
    if not {"logits", "pred_boxes"} <= probe.outputs.keys():
        return None
    resize = (
        {"resize": "shortest_edge", "size": (800, 1333), "multiple": 1} if probe.any_size else {"resize": "stretch"}
    )
    logits = probe.outputs["logits"][0]
    return Match(
        Layout.parse(_QUERIES | {"score_coding": "softmax", "background": "last"}),
        Preprocess.parse(resize | IMAGENET),
        'it gives logits and pred_boxes, and on noise most queries choose the last column, "no object"',
        plausible=bool(np.mean((logits.argmax(1) == logits.shape[1] - 1) & (logits[:, -1] > 0)) > 0.5),
    )


@register_layout("detr_sigmoid")
def detr_sigmoid(probe: Probe) -> Match | None:
    """Hugging Face RT-DETR and D-FINE: a sigmoid for each class."""
    if not {"logits", "pred_boxes"} <= probe.outputs.keys():
        return None
    # Deformable DETR has the same outputs but other pre-processing, so this is never assumed.
    layout = Layout.parse(_QUERIES | {"score_coding": "sigmoid"})
    return Match(layout, Preprocess(resize="stretch"), "it gives logits and pred_boxes", plausible=False)
