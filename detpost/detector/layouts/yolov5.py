"""YOLOs with anchors: YOLOv5, YOLOv7 and their offshoots, decoded in the graph or cut off before that."""

import dataclasses
from typing import Any

import numpy as np

from detpost.detector.layout import Layout
from detpost.detector.layouts.levels import find_levels
from detpost.detector.layouts.yolox import COLUMNS, objectness_rows
from detpost.detector.names import COCO, literal
from detpost.detector.preprocess import Preprocess
from detpost.detector.probe import Probe, in_pixels, like_background, like_scores, runs_down_the_image
from detpost.detector.recognition import Match, register_layout

type Anchors = tuple[tuple[float, ...], ...]

_ANCHORS_PER_CELL = 3
# The anchors of the makers' COCO weights, by the number of levels. Two levels are YOLOv3-tiny's.
_COCO_ANCHORS: dict[int, Anchors] = {
    2: ((10, 14, 23, 27, 37, 58), (81, 82, 135, 169, 344, 319)),
    3: ((10, 13, 16, 30, 33, 23), (30, 61, 62, 45, 59, 119), (116, 90, 156, 198, 373, 326)),
    4: (
        (19, 27, 44, 40, 38, 94),
        (96, 68, 86, 152, 180, 137),
        (140, 301, 303, 264, 238, 542),
        (436, 615, 739, 380, 925, 792),
    ),
}
_FACE_ANCHORS = ((4, 5, 8, 10, 13, 16), (23, 29, 43, 55, 73, 105), (146, 217, 231, 300, 335, 433))
_FASTEST_ANCHORS = ((12.64, 19.39, 37.88, 51.48, 55.71, 138.31), (126.91, 78.23, 131.57, 214.55, 279.92, 258.87))
_FACE_COLUMNS = 16  # a box, an objectness, 5 landmarks and a class
_ANCHOR_CODING = {"box_coding": "grid", "centre_coding": "doubled", "size_coding": "squared", "row_order": "anchor"}
_LOGITS = {"box_sigmoid": "both", "score_coding": "sigmoid"}


@dataclasses.dataclass(frozen=True)
class _RawHead:
    """Undecoded outputs: their strides, (boxes, columns) values, and the layout keys that arrange them so."""

    strides: tuple[int, ...]
    rows: np.ndarray
    keys: dict[str, Any]


@register_layout("yolov5")
def yolov5(probe: Probe) -> Match | None:
    """YOLOv5, detect or segment, and the YOLOv6 and YOLOv7 exports that share its columns."""
    rows = objectness_rows(probe)
    picks: dict[str, Any] = dict(COLUMNS)
    if rows is not None and 5 < len(rows) < rows.shape[1] and probe.strides(rows.shape[1], _ANCHORS_PER_CELL):
        rows = rows.T
        picks["channels_first"] = True
    if [output.ndim for output in probe.outputs.values()] == [3, 4]:
        table, prototypes = probe.outputs.values()
        count = prototypes.shape[1]
        rows = table[0, :, :-count] if table.shape[2] > 5 + count else None
        picks |= {"scores": f"0[5:-{count}]", "mask_coefficients": f"0[-{count}:]", "prototypes": "1"}
    if rows is None:
        return None
    has_anchors = bool(probe.strides(len(rows), _ANCHORS_PER_CELL))
    is_yolov6 = bool(probe.strides(len(rows)) and np.all(rows[:, 4] == 1))
    sign = "three rows per grid cell" if has_anchors else "objectness 1, as in YOLOv6"
    layout = Layout.parse(picks | {"box_coding": "cxcywh"})
    is_decoded = in_pixels(rows[:, :4]) or (has_anchors and runs_down_the_image(rows))
    match = Match(
        layout,
        Preprocess(),
        f"its boxes are decoded, with {sign}",
        plausible=(has_anchors or is_yolov6) and like_scores(rows[:, 4:]) and is_decoded,
        stated=has_anchors and {"stride", "names"} <= probe.metadata.keys(),
    )
    match = match.with_variant("boxes from 0 to 1", layout=layout.changed(box_units="relative"))
    match = match.with_variant("boxes as corners", layout=layout.changed(box_coding="xyxy"))
    if raw := yolov5_raw(probe):
        undecoded = dataclasses.replace(raw, why="undecoded boxes", variants=())
        match = dataclasses.replace(match, variants=(*match.variants, undecoded))
    return match


@register_layout("yolov5_raw")
def yolov5_raw(probe: Probe) -> Match | None:
    """YOLOv5, YOLOv5-Lite and YOLOv7 cut off before decoding, as for an NPU, with or without the sigmoid."""
    if (head := _raw_head(probe)) is None or len(head.strides) not in _COCO_ANCHORS:
        return None
    keys = {"boxes": "*[:4]", "objectness": "*[4]", "scores": "*[5:]"} | _ANCHOR_CODING | head.keys
    if not like_scores(head.rows):
        keys |= _LOGITS
    match = _with_anchors(probe, keys, head.strides, _COCO_ANCHORS[len(head.strides)], "YOLOv5's COCO anchors")
    match = dataclasses.replace(
        match,
        why="there are three undecoded boxes for each grid cell, each with an objectness and class scores",
        plausible=_is_undecoded(head.rows) and not _has_landmarks(head.rows),
        # Training on other data fits new anchors whenever the usual ones suit it badly.
        doubtful=bool(match.assumed) and head.rows.shape[1] - 5 != len(COCO),
    )
    if len(probe.shaped(3)) == 1:
        return match.with_variant("rows that go cell by cell", layout=match.layout.changed(row_order="cell"))
    return match


@register_layout("yolov5_face")
def yolov5_face(probe: Probe) -> Match | None:
    """YOLOv5-face: faces with five landmarks, decoded or not."""
    head = _raw_head(probe)
    if head is None or head.rows.shape[1] != _FACE_COLUMNS or len(head.strides) != len(_FACE_ANCHORS):
        return None
    picks = {"boxes": "*[:4]", "objectness": "*[4]", "keypoints": "*[5:15]", "scores": "*[15]", "keypoint_size": 2}
    why = "there are three boxes for each grid cell, each with an objectness, five landmarks and one class"
    if like_scores(head.rows[:, 4]) and in_pixels(head.rows[:, :4]):
        layout = Layout.parse(picks | {"box_coding": "cxcywh"})
        return Match(layout, Preprocess(), why, plausible=in_pixels(head.rows[:, 5:15]), names=("face",))
    keys = picks | _ANCHOR_CODING | _LOGITS | head.keys | {"keypoint_coding": "anchor"}
    match = _with_anchors(probe, keys, head.strides, _FACE_ANCHORS, "YOLOv5-face's anchors")
    plausible = _is_undecoded(head.rows) and _has_landmarks(head.rows)
    return dataclasses.replace(match, why=why, plausible=plausible, names=("face",))


@register_layout("yolo_fastest_v2")
def yolo_fastest_v2(probe: Probe) -> Match | None:
    """Yolo-FastestV2: each cell has three boxes, three objectnesses, and one softmax over the classes."""
    pyramids = find_levels(probe)
    if len(pyramids) == 1:
        rows, strides, channels_first = pyramids[0].rows, pyramids[0].strides, pyramids[0].channels_first
    elif len(probe.outputs) == 1 and (only := next(iter(probe.outputs.values()))).ndim in (2, 3) and only.size:
        rows = only[0] if only.ndim == 3 else only
        strides, channels_first = probe.strides(len(rows)) or (), False
    else:
        return None
    if len(strides) != len(_FASTEST_ANCHORS) or rows.shape[1] <= 15:
        return None
    picks = {"boxes": "*[:12]", "objectness": "*[12:15]", "scores": "*[15:]", "channels_first": channels_first}
    keys = picks | _ANCHOR_CODING | {"boxes_per_row": _ANCHORS_PER_CELL, "shared_scores": True}
    match = _with_anchors(probe, keys, strides, _FASTEST_ANCHORS, "Yolo-FastestV2's COCO anchors")
    return dataclasses.replace(
        match,
        preprocess=Preprocess.parse({"resize": "stretch", "channels": "bgr"}),
        why="each grid cell has three boxes that share one softmax over the classes",
        plausible=like_scores(rows) and np.allclose(rows[:, 15:].sum(axis=1), 1, atol=0.05),
        doubtful=bool(match.assumed) and rows.shape[1] - 15 != len(COCO),
    )


def _raw_head(probe: Probe) -> _RawHead | None:
    """The outputs as three boxes per cell: in one table, or per level as (3, H, W, columns) or (3 x columns, H, W)."""
    if len(pyramids := find_levels(probe)) == 1:
        levels = pyramids[0]
        columns, left_over = divmod(levels.width, _ANCHORS_PER_CELL)
        if left_over or columns <= 5:
            return None
        keys = {"boxes_per_row": _ANCHORS_PER_CELL, "channels_first": levels.channels_first}
        return _RawHead(levels.strides, levels.rows.reshape(-1, columns), keys)

    outputs = list(probe.outputs.values())
    if not all(output.ndim >= 3 and output.size for output in outputs):
        return None
    if len({(output.ndim, output.shape[-1]) for output in outputs}) > 1 or outputs[0].shape[-1] <= 5:
        return None
    rows = np.concatenate([output[0].reshape(-1, output.shape[-1]) for output in outputs])
    strides = probe.strides(len(rows), _ANCHORS_PER_CELL)
    return _RawHead(strides, rows, {}) if strides and len(outputs) in (1, len(strides)) else None


def _is_undecoded(rows: np.ndarray) -> bool:
    """Whether rows start with four values around the middle of a sigmoid's range, and then a low objectness."""
    x_is_low, y_is_low, _, _, objectness_is_low = like_background(rows[:, :5], quantile=0.75)
    is_decoded = in_pixels(rows[:, :4]) or runs_down_the_image(rows)
    return bool(objectness_is_low) and not (x_is_low or y_is_low or is_decoded)


def _has_landmarks(rows: np.ndarray) -> bool:
    """Whether 16 logits end in 10 offsets and the one class, which is always likely, and not in 11 classes."""
    if rows.shape[1] != _FACE_COLUMNS or like_scores(rows):
        return False
    typical = np.median(rows, axis=0)
    return bool(typical[15] > 0 and typical[5:15].mean() > -1)


def _with_anchors(probe: Probe, keys: dict[str, Any], strides: tuple[int, ...], usual: Anchors, whose: str) -> Match:
    """A match with the anchors that the file holds, or else with the usual ones and a note that says so."""
    anchors = _anchors_in_file(probe, strides)
    layout = Layout.parse(keys | {"strides": strides, "anchors": anchors or usual})
    return Match(layout, Preprocess(), "", assumed={} if anchors else {"anchors": whose})


def _anchors_in_file(probe: Probe, strides: tuple[int, ...]) -> list[list[float]] | None:
    """Anchors from the metadata, from one constant for all levels, or from one constant per level."""
    constants = list(probe.graph().anchor_constants())
    per_level = [constant.ravel() for constant in constants if constant.size == 2 * _ANCHORS_PER_CELL]
    for values in [literal(probe.metadata, "anchors"), *constants, per_level]:
        try:
            anchors = np.array(values, float).reshape(len(strides), 2 * _ANCHORS_PER_CELL)
        except TypeError, ValueError:
            continue
        if not np.all(np.isfinite(anchors) & (anchors > 0)):
            continue
        # YOLOv5 keeps its `anchors` in strides. In pixels, the coarsest level's are larger than a cell.
        if anchors[-1].max() < strides[-1]:
            anchors = anchors * np.array(strides)[:, None]
        return anchors.round(3).tolist()
    return None
