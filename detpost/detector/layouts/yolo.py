"""YOLOs with an objectness column: one (batch, rows, 5 + classes) output."""

import numpy as np

from detpost.detector.layout import Layout
from detpost.detector.preprocess import Preprocess
from detpost.detector.recognition import Match, Probe, in_pixels, like_scores, register_layout

_COLUMNS = {"boxes": "0[:4]", "objectness": "0[4]", "scores": "0[5:]"}
_YOLOX = {"align": "top_left", "rounding": "down", "channels": "bgr", "divide_by": 1}


def _rows(probe: Probe) -> np.ndarray | None:
    """The first output, where any others are only the raw levels that older exports add."""
    first, *others = probe.outputs.values()
    fits = first.ndim == 3 and first.shape[2] > 5 and all(other.ndim == 5 for other in others)
    return first[0] if fits else None


@register_layout("yolox")
def yolox(probe: Probe) -> Match | None:
    """YOLOX as its makers export it: offsets from the cells of a grid."""
    if (rows := _rows(probe)) is None:
        return None
    strides = probe.strides(len(rows))
    return Match(
        Layout.parse(_COLUMNS | {"box_coding": "grid", "strides": strides or (8, 16, 32)}),
        Preprocess.parse(_YOLOX),
        "there is one row for each grid cell, and its box values are offsets, not pixels",
        plausible=bool(strides) and like_scores(rows[:, 4:]) and not in_pixels(rows[:, :4]),
    )


@register_layout("yolox_decoded")
def yolox_decoded(probe: Probe) -> Match | None:
    """YOLOX exported with decode_in_inference."""
    if (rows := _rows(probe)) is None:
        return None
    decoded = like_scores(rows[:, 4:]) and in_pixels(rows[:, :4])
    return Match(
        Layout.parse(_COLUMNS | {"box_coding": "cxcywh"}),
        Preprocess.parse(_YOLOX),
        "there is one row for each grid cell, with a box in pixels and an objectness",
        plausible=bool(probe.strides(len(rows))) and decoded and not np.all(rows[:, 4] == 1),
    )


@register_layout("yolov5")
def yolov5(probe: Probe) -> Match | None:
    """YOLOv5, and the YOLOv6 and YOLOv7 exports that share its columns."""
    if (rows := _rows(probe)) is None:
        return None
    anchored = bool(probe.strides(len(rows), 3))
    yolov6 = bool(probe.strides(len(rows)) and np.all(rows[:, 4] == 1))
    return Match(
        Layout.parse(_COLUMNS | {"box_coding": "cxcywh"}),
        Preprocess(),
        "its boxes are in pixels, with " + ("three rows a grid cell" if anchored else "objectness 1, as in YOLOv6"),
        plausible=(anchored or yolov6) and like_scores(rows[:, 4:]) and in_pixels(rows[:, :4]),
        stated=anchored and {"stride", "names"} <= probe.metadata.keys(),
    )
