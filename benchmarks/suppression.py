"""Suppression beside its peers, on awkward inputs, and at a million boxes."""

import json
import sys
import time
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
import peers
from common import clustered, command, duration, real_candidates, scratch, table
from peers import timed
from timer import seconds

import detpost
from detpost import dnn, ops

STAGES = {
    "nms": "nms",
    "soft_nms": "soft_nms",
    "matrix_nms": "matrix_nms",
    "cp_cluster": "cp_cluster",
    "merge": "merge",
    "wbf": "wbf",
    "box_voting": ["nms", "box_voting"],
    "rescore": ["nms", {"method": "rescore", "weights": {"score": [1, 0, 0]}}],
}
USUAL_THRESHOLD = 0.25
LOW_THRESHOLD = 0.001
FIRST_PHOTO = 100
FIRST_FRESH_PHOTO = 400  # no kernel was tuned on these
MOST_FOR_QUADRATIC_PEERS = 20_000  # boxes; past that they take seconds


class Scene(NamedTuple):
    """The candidates of some images, and the score that they exceed."""

    title: str
    images: list
    score_threshold: float = LOW_THRESHOLD

    @property
    def size(self):
        """The mean number of candidates."""
        return np.mean([len(found) for found in self.images])


def real_scenes(first_photo=FIRST_PHOTO, note=""):
    """A few dozen, some hundreds and some thousands of candidates. Photos that have none are left out."""
    yolox = real_candidates("yolox_nano", LOW_THRESHOLD, first_photo)
    confident = [found[found.scores > USUAL_THRESHOLD] for found in yolox]
    return [
        Scene(f"YOLOX, score > 0.25{note}", list(filter(len, confident)), USUAL_THRESHOLD),
        Scene(f"YOLOX, score > 0.001{note}", list(filter(len, yolox))),
        Scene(f"NanoDet, every row{note}", real_candidates("nanodet_m_416", LOW_THRESHOLD, first_photo, 10)),
    ]


def log_normal(count, canvas=10_000, seed=0):
    """Objects whose sides are log-normal around 50 px, with sigma 0.6, and twelve jittered boxes each, shuffled."""
    rng = np.random.default_rng(seed)
    objects = count // 12
    owners = rng.integers(0, objects, count)
    sizes = (50 * rng.lognormal(0, 0.6, (objects, 2)))[owners]
    centres = rng.uniform(0, canvas, (objects, 2))[owners] + rng.normal(0, 0.06, (count, 2)) * sizes
    sizes *= rng.uniform(0.85, 1.15, (count, 2))
    boxes = np.hstack([centres - sizes / 2, centres + sizes / 2]).astype(np.float32)
    return detpost.Detections(boxes, rng.uniform(0.01, 1, count).astype(np.float32))


def function_time(function, scene, **options):
    """The time of a function of boxes, scores and class ids, per image."""
    return timed([partial(function, f.boxes, f.scores, class_ids=f.class_ids, **options) for f in scene.images])


def soft_nms_time(scene):
    """The time of Gaussian Soft-NMS, per image."""
    return function_time(detpost.soft_nms, scene, score_threshold=scene.score_threshold)


def stage_time(name, scene):
    """The time of a whole post-processor, per image."""
    postprocess = detpost.load_postprocessor({"postprocess": STAGES[name], "score_threshold": scene.score_threshold})
    return timed([partial(postprocess, found) for found in scene.images])


def against(own, peer):
    """A cell with our time, and how many times longer a peer takes. `peer` is its name and time, or None."""
    if peer is None:
        return duration(own)
    name, theirs = peer
    return f"{duration(own)}, **{theirs / own:.1f}x** {name}".strip()


def headline():
    """NMS and Soft-NMS beside the fastest peer, as functions and as stages."""
    scenes = real_scenes() + real_scenes(FIRST_FRESH_PHOTO, ", fresh photos")
    scenes += [Scene("clustered", [clustered(100_000)]), Scene("log-normal sizes", [log_normal(100_000)])]
    functions = []
    stages = []
    for scene in scenes:
        is_small = scene.score_threshold == USUAL_THRESHOLD  # powerboxes then gets a row of its own
        if scene.size > MOST_FOR_QUADRATIC_PEERS:
            hard_peer = peers.fastest(peers.POWERBOXES_R_TREE, scene.images)
            soft_peer = None
        else:
            hard_peer = peers.fastest(peers.USUAL_NMS | ({} if is_small else peers.POWERBOXES), scene.images)
            soft_peer = peers.fastest(peers.soft_nms(scene.score_threshold), scene.images)
        hard = function_time(detpost.nms, scene)
        size = f"{scene.size:,.0f}"
        functions.append([scene.title, size, against(hard, hard_peer), against(soft_nms_time(scene), soft_peer)])
        if is_small:
            powerboxes = peers.fastest(peers.POWERBOXES, scene.images)
            functions.append(["the same, against powerboxes", size, against(hard, powerboxes), ""])
        cells = [against(stage_time("nms", scene), hard_peer), against(stage_time("soft_nms", scene), soft_peer)]
        stages.append([scene.title, *cells])
    table("The functions", ["input", "boxes", "`nms`", "`soft_nms`"], functions)
    table("The same through `load_postprocessor`", ["input", "`nms`", "`soft_nms`"], stages)


def other_methods():
    """The other methods beside their peers, or beside our Soft-NMS where they have none."""
    scenes = [*real_scenes(), Scene("10,000 clustered", [clustered(10_000, 3_000)])]
    columns = [_other_methods_on(scene) for scene in scenes]
    rows = [[method, *(column[method] for column in columns)] for method in columns[0]]
    table("Other methods", ["method", *(scene.title for scene in scenes)], rows)


def _other_methods_on(scene):
    turned = [_turned(found) for found in scene.images]
    rotated = timed([partial(detpost.nms, found.rotated, found.scores, box_format="cxcywha") for found in turned])
    ios = function_time(detpost.nms, scene, overlap="ios")
    merge = function_time(ops.merge, scene, min_score=0)
    cells = {
        "`nms`, ios": against(ios, peers.fastest(peers.IOS_NMS, scene.images)),
        "`merge`": against(merge, peers.fastest(peers.MERGE, scene.images)),
        "rotated `nms`": against(rotated, peers.fastest(peers.ROTATED, turned)),
    }
    without_peer = {
        "`nms`, diou": function_time(detpost.nms, scene, overlap="diou"),
        "`matrix_nms`": function_time(ops.matrix_nms, scene, score_threshold=scene.score_threshold),
        "`cp_cluster`": function_time(ops.cp_cluster, scene, score_threshold=scene.score_threshold),
        "`box_voting`": timed([_voting(found) for found in scene.images]),
    }
    soft = soft_nms_time(scene)
    return cells | {method: f"{duration(own)}, {own / soft:.1f} times Soft-NMS" for method, own in without_peer.items()}


def _voting(found):
    kept = found[detpost.nms(found.boxes, found.scores, class_ids=found.class_ids)]
    classes = {"kept_class_ids": kept.class_ids, "class_ids": found.class_ids}
    return partial(ops.vote, kept.boxes, found.boxes, found.scores, min_score=0, **classes)


def _turned(found):
    """The boxes as one class, each turned by an angle that varies slowly across the image."""
    centres = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2
    rotated = np.column_stack([centres, found.xywh[:, 2:], centres.sum(1) / 500]).astype(float)
    return found.replace(rotated=rotated, class_ids=found.class_ids * 0)


def drop_in():
    """`detpost.dnn` beside `cv2.dnn`. Both get the very same arguments, so here conversion is part of the time."""
    scenes = real_scenes()
    rows = []
    for name in ("NMSBoxes", "NMSBoxesBatched", "NMSBoxesRotated", "softNMSBoxes"):
        for kind in ["lists"] if name == "NMSBoxesRotated" else ["arrays", "lists"]:
            rows.append([f"`{name}`, {kind}", *(_drop_in_on(scene, name, kind) for scene in scenes)])
    table("`detpost.dnn` against `cv2.dnn`", ["function", *(scene.title for scene in scenes)], rows)


def _drop_in_on(scene, name, kind):
    given = [
        [*_opencv_columns(found, name, kind), scene.score_threshold, peers.IOU_THRESHOLD] for found in scene.images
    ]
    own = timed([partial(getattr(dnn, name), *arguments) for arguments in given])
    theirs = seconds([partial(getattr(cv2.dnn, name), *arguments) for arguments in given], peers.BUDGET)
    return against(own, ("", theirs))


def _opencv_columns(found, name, kind):
    """The boxes, scores and any class ids, as one of OpenCV's functions takes them."""
    if name == "NMSBoxesRotated":
        return [peers.as_opencv(_turned(found).rotated), found.scores.tolist()]
    columns = [found.xywh.round().astype(np.int32) if name == "softNMSBoxes" else found.xywh, found.scores]
    if name == "NMSBoxesBatched":
        columns.append(found.class_ids.astype(np.int32))
    return [column.tolist() for column in columns] if kind == "lists" else columns


def awkward():
    """Each stage on inputs that defeat simple spatial indices, and on a million boxes."""
    rows = []
    for title, found in _awkward_inputs().items():
        rows.append([title, *(_time_or_refusal(name, Scene(title, [found])) for name in STAGES)])
    usual = Scene("", [clustered(100_000)], score_threshold=0)
    lowest = [function_time(detpost.nms, usual, iou_threshold=0), soft_nms_time(usual)]
    rows.append(["IoU threshold 0, score threshold 0", *map(duration, lowest), *[""] * (len(STAGES) - 2)])

    million = clustered(1_000_000, 31_600)
    rows.append(["a million, clustered", *(duration(stage_time(name, Scene("", [million]))) for name in STAGES)])
    rows.append(["a million: peak of the whole process", *(f"{peak:.0f} MB" for peak in _peaks(million))])
    table("Awkward inputs: 100,000 boxes through each stage", ["input", *(f"`{name}`" for name in STAGES)], rows)


def _awkward_inputs():
    usual = clustered(100_000)
    count = len(usual)
    rng = np.random.default_rng(1)
    corners = np.indices((400, 250)).reshape(2, -1).T * 12
    giants = usual.boxes.copy()
    giants[:50] = rng.uniform(0, 1000, (50, 4)) + np.array([0, 0, 9000, 9000])
    outlier = usual.boxes.copy()
    outlier[0] += 1e9
    boxes = {
        "clustered": usual.boxes,
        "identical": usual.boxes[[0] * count],
        "all disjoint": np.hstack([corners, corners + 10]),
        "stacked thin lines": np.arange(count)[:, None] * [0, 2, 0, 2] + np.array([0, 0, 5000, 1]),
        "50 giants": giants,
        "one far outlier": outlier,
        "one pile of near-copies": usual.boxes[0] + rng.normal(0, 2, (count, 4)),
    }
    inputs = {title: usual.replace(boxes=each.astype(np.float32)) for title, each in boxes.items()}
    return inputs | {"1,000 classes": usual.replace(class_ids=rng.integers(0, 1000, count))}


def _time_or_refusal(name, scene):
    start = time.perf_counter()
    try:
        return duration(stage_time(name, scene))
    except detpost.DetpostError:
        return f"refused in {duration(time.perf_counter() - start)}"


def _peaks(found):
    """For each stage, the peak memory in MB of a process that loads these candidates and post-processes them."""
    script = (
        "import json, sys, numpy as np, detpost;"
        "detpost.load_postprocessor({'postprocess': json.loads(sys.argv[1]), 'score_threshold': 0.001})"
        "(detpost.Detections(np.load('boxes.npy'), np.load('scores.npy')))"
    )
    np.save(f"{scratch().name}/boxes.npy", found.boxes)
    np.save(f"{scratch().name}/scores.npy", found.scores)
    return [command("-c", script, json.dumps(chain), program=[sys.executable])[1] for chain in STAGES.values()]


SECTIONS = [headline, other_methods, drop_in, awkward]
