"""SSD and its descendants: a softmax whose first column is the background, and a box for each prior."""

import numpy as np

from detpost.detector.coding import count_cells
from detpost.detector.layout import Layout
from detpost.detector.preprocess import Preprocess
from detpost.detector.recognition import Match, Probe, in_pixels, like_corners, like_scores, register_layout

_PRIORS = {"box_coding": "prior", "cell_offset": 0.5}
_ULTRAFACE = {"strides": (8, 16, 32, 64), "prior_sizes": ((10, 16, 24), (32, 48), (64, 96), (128, 192, 256))}
_RETINAFACE = {"strides": (8, 16, 32), "prior_sizes": ((16, 32), (64, 128), (256, 512))}
_STRETCH = {"resize": "stretch", "divide_by": 1, "mean": 127, "std": 128}


def _parts(probe: Probe, count: int) -> dict[str, str] | None:
    """The picks of `count` outputs with the same rows. With three classes, values tell boxes from scores."""
    tables = probe.shaped(3)
    if not len(tables) == len(probe.outputs) == count or len({probe.outputs[name].shape[1] for name in tables}) > 1:
        return None
    boxes = sorted(probe.shaped(3, 4), key=lambda name: _is_softmax(probe.outputs[name]))[:1]
    others = sorted(set(tables) - set(boxes), key=lambda name: probe.outputs[name].shape[2])
    if not boxes or probe.outputs[others[0]].shape[2] < 2:
        return None
    return dict(zip(["boxes", "scores", "keypoints"], boxes + others)) | {"background": "first"}


def _is_softmax(scores: np.ndarray) -> bool:
    return like_scores(scores) and np.allclose(scores.sum(-1), 1, atol=0.05)


def _has_priors(probe: Probe, parts: dict[str, str], priors: dict[str, tuple]) -> bool:
    per_cell = [len(sizes) for sizes in priors["prior_sizes"]]
    return probe.outputs[parts["boxes"]].shape[1] == count_cells(probe.size, priors["strides"], per_cell)


@register_layout("ssd")
def ssd(probe: Probe) -> Match | None:
    """SSD with its boxes decoded to corners from 0 to 1, such as UltraFace."""
    if (parts := _parts(probe, 2)) is None:
        return None
    boxes = probe.outputs[parts["boxes"]]
    return Match(
        Layout.parse(parts | {"box_units": "relative"}),
        Preprocess.parse(_STRETCH),
        "its scores are a softmax, and its boxes are corners from 0 to 1",
        plausible=_is_softmax(probe.outputs[parts["scores"]]) and like_corners(boxes) and not in_pixels(boxes),
        names=("face",) if _has_priors(probe, parts, _ULTRAFACE) else (),
    )


@register_layout("ssd_priors")
def ssd_priors(probe: Probe) -> Match | None:
    """SSD with offsets from prior boxes; UltraFace's, unless a card gives others."""
    if (parts := _parts(probe, 2)) is None:
        return None
    offsets = _has_priors(probe, parts, _ULTRAFACE) and not like_corners(probe.outputs[parts["boxes"]])
    return Match(
        Layout.parse(parts | _PRIORS | _ULTRAFACE | {"prior_spacing": "even"}),
        Preprocess.parse(_STRETCH),
        "its scores are a softmax, and its box values are offsets, one row for each of UltraFace's priors",
        plausible=_is_softmax(probe.outputs[parts["scores"]]) and offsets,
        names=("face",),
    )


@register_layout("retinaface")
def retinaface(probe: Probe) -> Match | None:
    """RetinaFace: faces with five landmarks."""
    if (parts := _parts(probe, 3)) is None or probe.outputs[parts["keypoints"]].shape[2] != 10:
        return None
    mean = (104, 117, 123)
    fit = {"align": "top_left", "rounding": "down", "padding": mean}
    return Match(
        Layout.parse(parts | _PRIORS | _RETINAFACE | {"keypoint_size": 2}),
        Preprocess.parse(fit | {"channels": "bgr", "divide_by": 1, "mean": mean}),
        "it gives offsets, a softmax and five landmarks for two priors a cell",
        plausible=_is_softmax(probe.outputs[parts["scores"]]) and _has_priors(probe, parts, _RETINAFACE),
        names=("face",),
    )
