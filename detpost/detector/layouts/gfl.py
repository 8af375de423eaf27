"""Heads that give class scores and a distribution over each side's distance, level by level."""

from detpost.detector.layout import Layout
from detpost.detector.preprocess import Preprocess
from detpost.detector.recognition import IMAGENET, Match, Probe, like_scores, register_layout


def _layout(probe: Probe) -> Layout | None:
    """Outputs are paired by shape, and told apart by value where there are 32 classes as well as 32 bins."""
    tables = probe.shaped(3)
    distances = [name for name in probe.shaped(3, 32) if not like_scores(probe.outputs[name])]
    if len(probe.shaped(3, 32)) < len(tables):
        distances = probe.shaped(3, 32)
    scores = [name for name in tables if name not in distances]
    rows = [sorted(probe.outputs[name].shape[1] for name in names) for names in (scores, distances)]
    strides = probe.strides(sum(rows[0]))
    if len(tables) != len(probe.outputs) or rows[0] != rows[1] or not strides:
        return None
    coding = "probability" if all(like_scores(probe.outputs[name]) for name in scores) else "sigmoid"
    keys = {"boxes": distances, "scores": scores, "score_coding": coding}
    return Layout.parse(keys | {"box_coding": "distance", "strides": strides, "cell_offset": 0.5})


def _from_paddle(probe: Probe) -> bool:
    return any(".tmp_" in name for name in probe.outputs)


def _from_nanodet(probe: Probe) -> bool:
    return any(name.startswith("cls_pred_stride") for name in probe.outputs)


@register_layout("nanodet")
def nanodet(probe: Probe) -> Match | None:
    """NanoDet, with separate outputs for scores and distances."""
    if (layout := _layout(probe)) is None:
        return None
    normalise = {"divide_by": 1, "mean": (103.53, 116.28, 123.675), "std": (57.375, 57.12, 58.395)}
    preprocess = Preprocess.parse({"channels": "bgr", "padding": 0, "rounding": "down"} | normalise)
    why = "its levels have scores and 32 distance bins, under NanoDet's names"
    return Match(layout, preprocess, why, plausible=not _from_paddle(probe))


@register_layout("picodet")
def picodet(probe: Probe) -> Match | None:
    """PaddleDetection's PicoDet, exported without post-processing."""
    if (layout := _layout(probe)) is None:
        return None
    preprocess = Preprocess.parse({"resize": "stretch", "interpolation": "bicubic"} | IMAGENET)
    why = "its levels have scores and 32 distance bins, under Paddle's names"
    return Match(layout, preprocess, why, plausible=not _from_nanodet(probe))
