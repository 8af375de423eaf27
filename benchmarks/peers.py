"""Other libraries' suppression, each in every form that might be its fastest.

A peer takes one set of detections and returns a call that needs no arguments, so converting the
input is never timed. All run on one thread.
"""

import functools

import cv2
import numpy as np
import powerboxes
import supervision
from common import installed, seconds
from onnx import TensorProto, helper


def xywh(boxes):
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


def forms(peer):
    """A peer with no classes, given boxes shifted apart by class, and called once for each class."""

    def shifted(found):
        span = np.float32(np.ptp(found.boxes) + 1 if len(found) else 0)
        return peer(
            found.boxes + span * np.unique(found.class_ids, return_inverse=True)[1][:, None].astype(np.float32),
            found.scores,
        )

    def looped(found):
        calls = [
            peer(found.boxes[own], found.scores[own]) for own in np.unique(found.class_ids)[:, None] == found.class_ids
        ]
        return lambda: [call() for call in calls]

    return [shifted, looped]


def fastest(peers, inputs, skip=()):
    """The name and the time of the fastest peer in its fastest form."""
    cv2.setNumThreads(1)
    times = {}
    for name, variants in peers.items():
        for variant in (
            variants[: 1 if not any(found.class_ids.any() for found in inputs) else None] if name not in skip else ()
        ):
            calls = [variant(found) for found in inputs]
            times[seconds(calls, 0.3)] = name
    cv2.setNumThreads(-1)
    return times[min(times)], min(times)


@functools.cache
def _session():
    import onnxruntime

    limits = [
        helper.make_tensor("most", TensorProto.INT64, [1], [2**30]),
        helper.make_tensor("iou", TensorProto.FLOAT, [1], [0.5]),
    ]
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("boxes", "scores")]
    node = helper.make_node("NonMaxSuppression", ["boxes", "scores", "most", "iou"], ["keep"])
    graph = helper.make_graph(
        [node], "nms", inputs, [helper.make_tensor_value_info("keep", TensorProto.INT64, None)], limits
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=8)
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def _torchvision(boxes, scores):
    import torch
    import torchvision

    torch.set_num_threads(1)
    return functools.partial(torchvision.ops.nms, torch.from_numpy(boxes), torch.from_numpy(scores), 0.5)


def _table(found):
    return np.column_stack([found.boxes, found.scores, found.class_ids]).astype(np.float32)


def _sahi(function):
    from sahi.postprocess import combine

    return [lambda found: functools.partial(getattr(combine, function), _table(found), "IOS", 0.5)]


call, IOS = functools.partial, supervision.OverlapMetric.IOS
NMS = {
    "OpenCV": forms(lambda b, s: call(cv2.dnn.NMSBoxes, xywh(b).astype(float), s, 0, 0.5)),
    "onnxruntime": forms(lambda b, s: call(_session().run, ["keep"], {"boxes": b[None], "scores": s[None, None]})),
    "powerboxes": forms(lambda b, s: call(powerboxes.nms, b, s.astype(float), 0.5, 0.0)),
    "powerboxes R-tree": forms(lambda b, s: call(powerboxes.rtree_nms, b, s.astype(float), 0.5, 0.0)),
} | ({"torchvision": forms(_torchvision)} if installed("torchvision") else {})
IOS_NMS = {"supervision": [lambda found: call(supervision.box_non_max_suppression, _table(found), 0.5, IOS)]}
MERGE = {"supervision": [lambda found: call(supervision.box_non_max_merge, _table(found), 0.5, IOS)]}
if installed("sahi"):
    IOS_NMS["SAHI"], MERGE["SAHI"] = _sahi("batched_nms"), _sahi("batched_greedy_nmm")


def soft_nms(floor):
    return {"OpenCV": forms(lambda b, s: call(cv2.dnn.softNMSBoxes, xywh(b).round().astype(np.int32), s, floor, 0.5))}


def as_opencv(rotated):
    return [((cx, cy), (w, h), np.degrees(angle).item()) for cx, cy, w, h, angle in rotated.tolist()]


def _in_degrees(found):
    return found.rotated * [1, 1, 1, 1, 180 / np.pi], found.scores.astype(float), 0.5, 0.0


ROTATED = {
    "OpenCV": [lambda found: call(cv2.dnn.NMSBoxesRotated, as_opencv(found.rotated), found.scores, 0, 0.5)],
    "powerboxes": [lambda found: call(powerboxes.rotated_nms, *_in_degrees(found))],
    "powerboxes R-tree": [lambda found: call(powerboxes.rtree_rotated_nms, *_in_degrees(found))],
}
