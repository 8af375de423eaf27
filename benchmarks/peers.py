"""Other libraries' suppression, each in every form that might be its fastest.

A form takes one image's candidates and returns a list of calls that need no arguments, so converting the input is never
timed. All run on one thread.

powerboxes has no build for Python 3.14, so it is timed in the interpreter that POWERBOXES_PYTHON names.
"""

import functools
import os
import pickle
import subprocess
import sys
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
import onnxruntime
import supervision
import timer
from common import installed, new_folder
from onnx import TensorProto, helper

IOU_THRESHOLD = 0.5
BUDGET = 0.2  # seconds for each timing


class PowerboxesCall(NamedTuple):
    """A call that another interpreter makes."""

    function: str
    arguments: tuple


def timed(calls):
    """The mean time of some calls, ours or a peer's. An untimed round first loads or compiles their kernels."""
    for call in calls:
        call()
    return timer.seconds(calls, BUDGET)


def fastest(peers, images):
    """The name of the fastest peer on some images' candidates, and its time in its fastest form."""
    has_classes = any(found.class_ids.any() for found in images)
    cv2.setNumThreads(1)
    times = [
        (_seconds_per_image(form, images), name)
        for name, forms in peers.items()
        for form in (forms if has_classes else forms[:1])
    ]
    cv2.setNumThreads(-1)
    time, name = min(times)
    return name, time


def _seconds_per_image(form, images):
    calls = [call for found in images for call in form(found)]
    per_call = _powerboxes_seconds(calls, BUDGET) if isinstance(calls[0], PowerboxesCall) else timed(calls)
    return per_call * len(calls) / len(images)


def _powerboxes_seconds(calls, budget):
    """The fastest peer must not drop out of a table unnoticed, so its absence stops the run."""
    python = os.environ.get("POWERBOXES_PYTHON")
    if not python:
        sys.exit("set POWERBOXES_PYTHON to an interpreter that has powerboxes; see docs/performance.md")
    file = new_folder() / "calls"
    file.write_bytes(pickle.dumps([tuple(call) for call in calls]))
    return float(subprocess.check_output([python, timer.__file__, file, str(budget)]))


def by_class(peer):
    """The two forms of a peer that knows no classes: boxes shifted apart by class, and a call for each class."""

    def shifted(found):
        _, class_numbers = np.unique(found.class_ids, return_inverse=True)
        shifts = class_numbers[:, None].astype(np.float32) * (np.ptp(found.boxes) + 1)
        return [peer(found.boxes + shifts, found.scores)]

    def looped(found):
        classes = [found[found.class_ids == class_id] for class_id in np.unique(found.class_ids)]
        return [peer(own.boxes, own.scores) for own in classes]

    return [shifted, looped]


def xywh(boxes):
    """Corners as OpenCV's rectangles."""
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


def as_opencv(rotated):
    """Rotated boxes as OpenCV's tuples."""
    return [((cx, cy), (w, h), np.degrees(angle).item()) for cx, cy, w, h, angle in rotated.tolist()]


def soft_nms(score_threshold):
    """The peers of Gaussian Soft-NMS. OpenCV's takes whole pixels only."""

    def opencv(boxes, scores):
        rectangles = xywh(boxes).round().astype(np.int32)
        return partial(cv2.dnn.softNMSBoxes, rectangles, scores, score_threshold, IOU_THRESHOLD)

    return {"OpenCV": by_class(opencv)}


def _opencv(boxes, scores):
    return partial(cv2.dnn.NMSBoxes, xywh(boxes).astype(float), scores, 0, IOU_THRESHOLD)


def _onnxruntime(boxes, scores):
    return partial(_session().run, ["keep"], {"boxes": boxes[None], "scores": scores[None, None]})


@functools.cache
def _session():
    """A graph of one NonMaxSuppression node."""
    limits = [
        helper.make_tensor("most", TensorProto.INT64, [1], [2**30]),
        helper.make_tensor("iou", TensorProto.FLOAT, [1], [IOU_THRESHOLD]),
    ]
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("boxes", "scores")]
    outputs = [helper.make_tensor_value_info("keep", TensorProto.INT64, None)]
    node = helper.make_node("NonMaxSuppression", ["boxes", "scores", "most", "iou"], ["keep"])
    graph = helper.make_graph([node], "nms", inputs, outputs, limits)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def _powerboxes(function, boxes, scores):
    return PowerboxesCall(function, (boxes, scores.astype(float), IOU_THRESHOLD, 0.0))


def _torchvision(boxes, scores):
    import torch
    import torchvision

    torch.set_num_threads(1)
    return partial(torchvision.ops.nms, torch.from_numpy(boxes), torch.from_numpy(scores), IOU_THRESHOLD)


def _table(found):
    return np.column_stack([found.boxes, found.scores, found.class_ids]).astype(np.float32)


def _supervision(function, found):
    return [partial(function, _table(found), IOU_THRESHOLD, supervision.OverlapMetric.IOS)]


def _sahi(name, found):
    from sahi.postprocess import combine

    return [partial(getattr(combine, name), _table(found), "IOS", IOU_THRESHOLD)]


def _opencv_rotated(found):
    return [partial(cv2.dnn.NMSBoxesRotated, as_opencv(found.rotated), found.scores, 0, IOU_THRESHOLD)]


def _powerboxes_rotated(function, found):
    return [_powerboxes(function, found.rotated * [1, 1, 1, 1, 180 / np.pi], found.scores)]


POWERBOXES_R_TREE = {"powerboxes R-tree": by_class(partial(_powerboxes, "rtree_nms"))}
POWERBOXES = {"powerboxes": by_class(partial(_powerboxes, "nms"))} | POWERBOXES_R_TREE
USUAL_NMS = {"OpenCV": by_class(_opencv), "onnxruntime": by_class(_onnxruntime)}
IOS_NMS = {"supervision": [partial(_supervision, supervision.box_non_max_suppression)]}
MERGE = {"supervision": [partial(_supervision, supervision.box_non_max_merge)]}
ROTATED = {
    "OpenCV": [_opencv_rotated],
    "powerboxes": [partial(_powerboxes_rotated, "rotated_nms")],
    "powerboxes R-tree": [partial(_powerboxes_rotated, "rtree_rotated_nms")],
}
if installed("torchvision"):
    USUAL_NMS["torchvision"] = by_class(_torchvision)
if installed("sahi"):
    IOS_NMS["SAHI"] = [partial(_sahi, "batched_nms")]
    MERGE["SAHI"] = [partial(_sahi, "batched_greedy_nmm")]
