"""The features of `detpost run` in pairs. Every pair is also resumed; test_cluster.py puts each on a cluster."""

import itertools
import os

import numpy as np
import pytest
from conftest import records, snapshot
from features import FEATURES, prepare
from pycocotools import mask as coco_mask

import detpost


def boxes_of(record):
    return np.array([detection["box"] for detection in record["detections"]])


@pytest.mark.parametrize("pair", list(itertools.combinations(FEATURES, 2)), ids="+".join)
def test_a_pair_finds_what_a_plain_run_finds_and_resumes(cli, pair):
    command = [*prepare(cli, pair), "--out", "out"]
    cli(*command)
    for record, plain in zip(records("out"), records("earlier"), strict=True):
        overlaps = detpost.iou(boxes_of(plain), boxes_of(record))
        assert np.mean(overlaps.max(axis=1) > 0.7) > 0.7 and len(record["detections"]) < 2 * len(plain["detections"])
        for detection in record["detections"]:
            assert ("track_id" in detection) == ("track" in pair and "frame" in record)
            assert ("mask" in detection) == ("masks" in pair)
            if "mask" in detection:
                x, y, width, height = coco_mask.toBbox(detection["mask"])
                assert detpost.iou([[x, y, x + width, y + height]], [detection["box"]]) > 0.5

    unbroken = snapshot("out")
    os.truncate("out/detections.jsonl", len(unbroken["detections.jsonl"]) - 9)
    assert "1 frame had been done before" in cli(*command, "--resume").err
    assert snapshot("out") == unbroken


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (FEATURES["flip"], "flip needs a model"),
        (FEATURES["slice"], "slice needs a model"),
        (["--model", "circles"], "boxes_only=true"),  # it has no masks, and the file has
    ],
)
def test_what_cannot_go_with_a_file_of_masks_is_refused(cli, refused, flags, message):
    prepare(cli, ["masks"])
    assert message in refused("run", "photo.jpg", *FEATURES["detections"], *flags)
