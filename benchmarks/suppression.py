"""Suppression beside its peers, on awkward inputs, and at a million boxes."""

import json
import sys
from functools import partial

import cv2
import numpy as np
import peers
from common import clustered, command, duration, ours, real_candidates, scratch, seconds, table

import detpost
from detpost import dnn, ops

STAGES = {
    "nms": "nms",
    "soft_nms": "soft_nms",
    "matrix_nms": "matrix_nms",
    "cp_cluster": "cp_cluster",
    "merge": "merge",
    "box_voting": ["nms", "box_voting"],
    "rescore": ["nms", {"method": "rescore", "weights": {"score": [1, 0, 0]}}],
}


def inputs():
    """Each row's title, its sets of candidates, and the score that they exceed."""
    return [
        ("YOLOX, score > 0.25", real_candidates("yolox_nano", 0.25), 0.25),
        ("YOLOX, score > 0.001", real_candidates("yolox_nano", 0.001), 0.001),
        ("NanoDet, every row", real_candidates("nanodet_m_416", 0.001)[:10], 0.001),
        ("clustered", [clustered(100_000)], 0.001),
    ]


def size(sets):
    return f"{np.mean([len(found) for found in sets]):,.0f}"


def hard(sets, **options):
    return ours(
        [partial(detpost.nms, found.boxes, found.scores, class_ids=found.class_ids, **options) for found in sets]
    )


def soft(sets, floor):
    return ours(
        [partial(detpost.soft_nms, f.boxes, f.scores, class_ids=f.class_ids, score_threshold=floor) for f in sets]
    )


def stage(name, sets, floor=0.001):
    postprocess = detpost.load_postprocessor({"postprocess": STAGES[name], "score_threshold": floor})
    return ours([partial(postprocess, found) for found in sets])


def against(own, name, theirs):
    return f"{duration(own)}, **{theirs / own:.1f}x** {name}"


def headline():
    rows, stages = [], []
    for number, (title, sets, floor) in enumerate(inputs()):
        # powerboxes has no classes, and is reported apart on the smallest input.
        peer = peers.fastest(peers.NMS, sets, skip=("powerboxes", "powerboxes R-tree") if number == 0 else ())
        own, own_soft = hard(sets), soft(sets, floor)
        soft_peer = peers.fastest(peers.soft_nms(floor), sets) if number < 3 else None
        soft_cell = (
            against(own_soft, *soft_peer) if soft_peer else f"{duration(own_soft)}, {own_soft / own:.1f} times our NMS"
        )
        rows.append([title, size(sets), against(own, *peer), soft_cell])
        own_soft = stage("soft_nms", sets, floor)
        stages.append(
            [
                title,
                against(stage("nms", sets, floor), *peer),
                against(own_soft, *soft_peer) if soft_peer else duration(own_soft),
            ]
        )
        if number == 0:
            rival = peers.fastest({"powerboxes": peers.NMS["powerboxes"]}, sets)
            rows.append(["the same, against powerboxes", size(sets), against(own, *rival), ""])
    table("The functions", ["input", "boxes", "`nms`", "`soft_nms`"], rows)
    table("The same through `load_postprocessor`", ["input", "`nms`", "`soft_nms`"], stages)


def other_methods():
    rows = {
        name: []
        for name in (
            "`nms`, ios",
            "`merge`",
            "rotated `nms`",
            "`nms`, diou",
            "`matrix_nms`",
            "`cp_cluster`",
            "`box_voting`",
        )
    }
    for _, sets, floor in [*inputs()[:3], ("", [clustered(10_000, 3_000)], 0.001)]:

        def each(function, *options, sets=sets):
            return ours([partial(function, found.boxes, found.scores, found.class_ids, *options) for found in sets])

        turned = [_turned(found) for found in sets]
        rotated = ours([partial(detpost.nms, found.rotated, found.scores, box_format="cxcywha") for found in turned])
        kept = [found[detpost.nms(found.boxes, found.scores, class_ids=found.class_ids)] for found in sets]
        votes = [
            partial(ops.vote, k.boxes, k.class_ids, f.boxes, f.scores, f.class_ids, floor, False, 0.8, None)
            for k, f in zip(kept, sets)
        ]
        alone = (
            hard(sets, overlap="diou"),
            each(ops.matrix_nms, floor, False, 2.0),
            each(ops.cp_cluster, floor, False, 0.6, 0.8, 0.01),
            ours(votes),
        )
        cells = [
            against(hard(sets, overlap="ios"), *peers.fastest(peers.IOS_NMS, sets)),
            against(each(ops.merge, False, "ios", 0.5, 0.0), *peers.fastest(peers.MERGE, sets)),
            against(rotated, *peers.fastest(peers.ROTATED, turned[:10] if len(sets[0]) > 3000 else turned)),
            *(f"{duration(own)}, {own / soft(sets, floor):.1f} times Soft-NMS" for own in alone),
        ]
        for row, cell in zip(rows.values(), cells):
            row.append(cell)
    heading = ["method", *(title for title, _, _ in inputs()[:3]), "10,000 clustered"]
    table("Other methods", heading, ([name, *cells] for name, cells in rows.items()))


def _turned(found):
    """The boxes as one class, each turned by an angle that varies slowly across the image."""
    centres, sides = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2, found.boxes[:, 2:] - found.boxes[:, :2]
    return found.replace(
        rotated=np.column_stack([centres, sides, centres.sum(1) / 500]).astype(float), class_ids=found.class_ids * 0
    )


def drop_in():
    """Both sides get the very same arguments, so here conversion is part of the time."""

    def arguments(name, found, floor, lists):
        boxes, columns = peers.xywh(found.boxes), [found.scores, found.class_ids.astype(np.int32)]
        boxes = boxes.round().astype(np.int32) if name == "softNMSBoxes" else boxes
        given = [each.tolist() if lists else each for each in [boxes, *columns[: 2 if "Batched" in name else 1]]]
        return [peers.as_opencv(_turned(found).rotated) if "Rotated" in name else given[0], *given[1:], floor, 0.5]

    rows = []
    for name in ("NMSBoxes", "NMSBoxesBatched", "NMSBoxesRotated", "softNMSBoxes"):
        for lists in (True,) if "Rotated" in name else (False, True):
            cells = []
            for _, sets, floor in inputs()[:3]:
                given = [arguments(name, found, floor, lists) for found in sets]
                own, theirs = ([partial(getattr(module, name), *each) for each in given] for module in (dnn, cv2.dnn))
                cells.append(against(ours(own), "", seconds(theirs, 0.3)).strip())
            rows.append([f"`{name}`, {'lists' if lists else 'arrays'}", *cells])
    table("`detpost.dnn` against `cv2.dnn`", ["function", *(title for title, _, _ in inputs()[:3])], rows)


def awkward():
    usual, rng = clustered(100_000), np.random.default_rng(1)
    corners, line = np.indices((400, 250)).reshape(2, -1).T * 12, np.arange(100_000)[:, None] * [0, 2, 0, 2]
    giants, outlier = usual.boxes.copy(), usual.boxes.copy()
    giants[:50], outlier[0] = rng.uniform(0, 1000, (50, 4)) + np.array([0, 0, 9000, 9000]), outlier[0] + 1e9
    cases = {
        "clustered": usual,
        "identical": usual.replace(boxes=usual.boxes[[0] * len(usual)]),
        "all disjoint": usual.replace(boxes=np.hstack([corners, corners + 10]).astype(np.float32)),
        "stacked thin lines": usual.replace(boxes=(line + np.array([0, 0, 5000, 1])).astype(np.float32)),
        "50 giants": usual.replace(boxes=giants),
        "one far outlier": usual.replace(boxes=outlier),
        "1,000 classes": usual.replace(class_ids=rng.integers(0, 1000, len(usual))),
        "one pile of near-copies": usual.replace(
            boxes=(usual.boxes[0] + rng.normal(0, 2, (len(usual), 4))).astype(np.float32)
        ),
    }
    rows = [[title, *(duration(stage(name, [found])) for name in STAGES)] for title, found in cases.items()]
    lowest = [hard([usual], iou_threshold=0), soft([usual], 0)]
    rows.append(["IoU threshold 0, score threshold 0", *map(duration, lowest), *[""] * (len(STAGES) - 2)])
    script = (
        "import json, sys, numpy as np, detpost;"
        "detpost.load_postprocessor({'postprocess': json.loads(sys.argv[1]), 'score_threshold': 0.001})"
        "(detpost.Detections(np.load('boxes.npy'), np.load('scores.npy')))"
    )
    million = clustered(1_000_000, 31_600)
    for name in ("boxes", "scores"):
        np.save(f"{scratch().name}/{name}.npy", getattr(million, name))
    rows.append(["a million, clustered", *(duration(stage(name, [million])) for name in STAGES)])
    peaks = (command("-c", script, json.dumps(chain), program=[sys.executable])[1] for chain in STAGES.values())
    rows.append(["a million: peak of the whole process", *(f"{peak:.0f} MB" for peak in peaks)])
    table("Awkward inputs: 100,000 boxes through each stage", ["input", *(f"`{name}`" for name in STAGES)], rows)


SECTIONS = [headline, other_methods, drop_in, awkward]
