"""Ultralytics YOLOv8 to YOLO26 and RT-DETR: detect, segment, pose and OBB, in each form of export."""

from typing import Any

import numpy as np

from detpost.detector.layout import Layout
from detpost.detector.names import literal
from detpost.detector.preprocess import Preprocess
from detpost.detector.recognition import Match, Probe, in_pixels, like_corners, like_scores, register_layout

_BINS = 64  # 4 sides of 16


def _task(probe: Probe) -> str | None:
    return probe.metadata.get("task")


def _is_rtdetr(probe: Probe) -> bool:
    return "RTDETR" in probe.metadata.get("head", "")


def _suppresses_itself(probe: Probe) -> bool:
    arguments = literal(probe.metadata, "args")
    return bool(literal(probe.metadata, "end2end") or (isinstance(arguments, dict) and arguments.get("nms")))


def _table(probe: Probe) -> str | None:
    """The one 3-D output, beside which there may be only mask prototypes."""
    tables, prototypes = probe.shaped(3), probe.shaped(4)
    return tables[0] if len(tables) == 1 and len(prototypes) == len(probe.outputs) - 1 <= 1 else None


def _tail(probe: Probe, name: str, task: str | None, guess: int = 0) -> tuple[int, dict[str, Any]]:
    """How many columns follow the scores, and their keys. `guess` is the number for a pose with no metadata."""
    if len(probe.shaped(4)) == len(probe.shaped(3)) == 1:
        count = probe.outputs[probe.shaped(4)[0]].shape[1]
        return count, {"mask_coefficients": f"{name}[-{count}:]", "prototypes": probe.shaped(4)}
    if task == "obb":
        return 1, {"angle": f"{name}[-1]", "box_coding": "cxcywh"}
    points, size = literal(probe.metadata, "kpt_shape") or (guess // 3, 3)
    if task == "pose" and points:
        return points * size, {"keypoints": f"{name}[-{points * size}:]", "keypoint_size": size}
    return 0, {}


def _plain(probe: Probe, task: str) -> Match | None:
    """One (4 + classes + tail, rows) output, or its transpose."""
    if (name := _table(probe)) is None:
        return None
    table = probe.outputs[name][0]
    channels_first = bool(probe.strides(table.shape[1])) or (
        not probe.strides(len(table)) and len(table) < table.shape[1]
    )
    rows = table.T if channels_first else table
    scores = next((i for i in range(4, rows.shape[1]) if not like_scores(rows[:, i])), rows.shape[1]) - 4
    tail, keys = _tail(probe, name, task, rows.shape[1] - 4 - scores)
    classes = rows.shape[1] - 4 - tail
    if classes < 1 or (task != "detect" and not tail) or (task != "detect" and "prototypes" in keys):
        return None
    keys = {"boxes": f"{name}[:4]", "scores": f"{name}[4:{-tail or ''}]", "box_coding": "cxcywh"} | keys
    layout = Layout.parse(keys | {"channels_first": channels_first})
    if _task(probe):
        stated = _task(probe).replace("segment", "detect") == task  # type: ignore[union-attr]
        fits = stated and channels_first and not _suppresses_itself(probe) and not _is_rtdetr(probe)
        return Match(layout, Preprocess(), f"its metadata says task={_task(probe)}", fits, stated=True)
    dense = bool(probe.strides(len(rows))) or (channels_first and len(rows) > 4 * rows.shape[1])
    fits = dense and in_pixels(rows[:, :4]) and scores >= classes
    if task == "obb":  # unlike a class's score, an angle is far from 0 on most rows
        fits &= scores == classes or bool(np.median(np.abs(rows[:, -1])) > 0.02)
    if not channels_first:
        fits &= not np.all(rows[:, 4] == 1)
    return Match(layout, Preprocess(), "each grid cell has a box in pixels and scores, with no objectness", fits)


@register_layout("ultralytics")
def ultralytics(probe: Probe) -> Match | None:
    """YOLOv8 to YOLO26 and YOLOv9, detect or segment, before NMS."""
    return _plain(probe, "detect")


@register_layout("ultralytics_pose")
def ultralytics_pose(probe: Probe) -> Match | None:
    """The same with keypoints."""
    return _plain(probe, "pose")


@register_layout("ultralytics_obb")
def ultralytics_obb(probe: Probe) -> Match | None:
    """The same with rotated boxes."""
    return _plain(probe, "obb")


def _final_rows(probe: Probe) -> tuple[str, np.ndarray, bool] | None:
    """An output of (box, score, class, ...) rows: its name, its rows, and whether its values look the part."""
    if (name := _table(probe)) is None or probe.outputs[name].shape[2] < 6:
        return None
    rows = probe.outputs[name][0]
    on_grid = any(probe.strides(count, per_cell) for count in rows.shape for per_cell in (1, 3))
    return name, rows, not on_grid and like_scores(rows[:, 4]) and bool(np.all(rows[:, 5] == np.rint(rows[:, 5])))


@register_layout("ultralytics_end2end")
def ultralytics_end2end(probe: Probe) -> Match | None:
    """YOLOv10 and YOLO26 end to end, and any task exported with nms=True."""
    if (found := _final_rows(probe)) is None:
        return None
    name, rows, fits = found
    extra = rows.shape[1] - 6
    tail, keys = _tail(probe, name, _task(probe) or ("obb" if extra == 1 else "pose"), extra)
    if tail != extra:
        return None
    keys = {"boxes": f"{name}[:4]", "scores": f"{name}[4]", "class_ids": f"{name}[5]", "nms_free": True} | keys
    if _suppresses_itself(probe) and not _is_rtdetr(probe):
        return Match(Layout.parse(keys), Preprocess(), "its metadata says end2end or nms", stated=True)
    fits &= (in_pixels(rows[:, :4]) and ("angle" in keys or like_corners(rows))) or not rows.any()
    return Match(Layout.parse(keys), Preprocess(), "its rows are a box in pixels, a score and a whole class id", fits)


@register_layout("ultralytics_rtdetr")
def ultralytics_rtdetr(probe: Probe) -> Match | None:
    """RT-DETR as Ultralytics exports it."""
    if (name := _table(probe)) is None or len(probe.outputs) > 1 or probe.outputs[name].shape[2] < 5:
        return None
    rows, final = probe.outputs[name][0], _final_rows(probe)
    keys = {"boxes": f"{name}[:4]", "box_coding": "cxcywh", "box_units": "relative", "nms_free": True}
    if final and final[2] and rows.shape[1] == 6:
        keys |= {"scores": f"{name}[4]", "class_ids": f"{name}[5]"}
    else:
        keys["scores"] = f"{name}[4:]"
    stated = _is_rtdetr(probe)
    relative = like_scores(rows[:, :5] if "class_ids" in keys else rows) and bool(rows.any()) and len(rows) <= 900
    why = "its metadata says RTDETR" if stated else "a few hundred rows have boxes from 0 to 1"
    fits = stated or (relative and not any(probe.strides(count) for count in rows.shape))
    return Match(Layout.parse(keys), Preprocess(resize="stretch"), why, fits, stated)


@register_layout("ultralytics_raw")
def ultralytics_raw(probe: Probe) -> Match | None:
    """A YOLOv8 or YOLO11 head cut off before decoding: one (batch, channels, height, width) output a level."""
    levels = [probe.outputs[name] for name in probe.shaped(4)]
    if len(levels) != len(probe.outputs) or len({level.shape[1] for level in levels}) != 1:
        return None
    tail, keys = _tail(probe, "*", _task(probe))
    strides = probe.strides(sum(level[0, 0].size for level in levels))
    if not strides or len(strides) != len(levels) or levels[0].shape[1] <= _BINS + tail or "angle" in keys:
        return None
    keys |= {"boxes": f"*[:{_BINS}]", "scores": f"*[{_BINS}:{-tail or ''}]", "channels_first": True}
    keys |= {"box_coding": "distance", "strides": strides, "cell_offset": 0.5, "score_coding": "sigmoid"}
    if tail:
        keys["keypoint_coding"] = "doubled"
    # Without metadata, keypoints would pass for classes, and so would the anchors of a raw YOLOv5.
    stated = _task(probe) is not None
    return Match(Layout.parse(keys), Preprocess(), "it has Ultralytics' metadata and an output a level", stated, stated)
