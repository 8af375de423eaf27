"""Fusion beside ensemble-boxes, unfitted and tuned: python benchmarks/fusion.py

The defaults of `wbf` were chosen on the first of the `HALVES`, and `tune` is given the same. The other is held out.
"""

import functools
import logging
import warnings

import numpy as np
from accuracy import HALVES, ap, loaded, model_files, tuned_and_scored
from common import COCO, LABELS, PHOTOS, duration, ours, table
from ensemble_boxes import weighted_boxes_fusion
from timer import seconds

import detpost
from detpost.detections import clip_boxes
from detpost.proposals import Frame

CHOSEN_ON, HELD_OUT = HALVES
ENSEMBLES = {
    "YOLOX-nano and its flip": (["yolox_nano"], True),
    "YOLOX-nano, PicoDet-S, DEIMv2-atto": (["yolox_nano", "picodet_s_320_coco", "deimv2_atto_coco"], False),
}
FLOOR = 0.001
CAP = 100
PEER_THRESHOLDS = [(0.5, 0.7), (0.65, 0.6), (0.65, 0.7), (0.65, 0.75), (0.75, 0.7)]  # for NMS, and then for WBF
BEST_PEER_THRESHOLDS = (0.65, 0.7)
TIMED_PHOTOS = 40

warnings.filterwarnings("ignore", module="ensemble_boxes")  # it reports each box that clipping left empty


def each_alone(pipeline, candidates, iou_threshold):
    """What each source gives by itself: its best boxes after NMS, clipped."""
    parts = []
    for source, proposer in enumerate(pipeline.proposer.parts):
        own = candidates[candidates.source_ids == source]
        limit = 1.0 if proposer.traits.nms_free else iou_threshold
        kept = own[detpost.nms(own.boxes, own.scores, limit, class_ids=own.class_ids, max_detections=CAP)]
        parts.append(kept.replace(boxes=clip_boxes(kept.boxes, candidates.image_size), source_ids=None))
    return parts


def peer_call(parts, size, iou_threshold):
    """ensemble-boxes' fusion, ready to be called. It takes boxes as fractions of the image."""
    boxes = [part.boxes / np.tile(size[::-1], 2) for part in parts]
    scores = [part.scores for part in parts]
    class_ids = [part.class_ids for part in parts]
    return functools.partial(weighted_boxes_fusion, boxes, scores, class_ids, iou_thr=iou_threshold)


def peer_detections(parts, size, iou_threshold):
    """ensemble-boxes' result, in pixels."""
    boxes, scores, class_ids = peer_call(parts, size, iou_threshold)()
    return detpost.Detections(boxes * np.tile(size[::-1], 2), scores, class_ids, names=parts[0].names)


def unfitted(models, flip, multi_label):
    """By method: AP on the held-out photos and on all. The peer gets its best thresholds for each of the two."""
    dataset, pipeline = loaded(models, thinned=True, flip=flip, multi_label=multi_label)

    def aps(fuse, nms):
        found = [
            (number, fuse(each_alone(pipeline, candidates, nms), candidates.image_size))
            for number, candidates in dataset.candidates(pipeline)
        ]
        return on_both(dataset.match(dataset.gather(found)))

    def on_both(matches):
        return np.array([ap(dataset, matches, HELD_OUT), ap(dataset, matches)])

    peer = [aps(functools.partial(peer_detections, iou_threshold=wbf), nms) for nms, wbf in PEER_THRESHOLDS]
    return {
        "ensemble-boxes at its best thresholds": np.max(peer, axis=0),
        "`detpost.fuse` on the same boxes": aps(lambda parts, size: detpost.fuse(parts), BEST_PEER_THRESHOLDS[0]),
        "the default config": on_both(dataset.trial(pipeline)),
    }


def fusion():
    """AP, which does not depend on the machine."""
    rows = []
    for name, (models, flip) in ENSEMBLES.items():
        methods = unfitted(models, flip, multi_label=False)
        methods |= {f"{title}, `multi_label`": aps for title, aps in unfitted(models, flip, multi_label=True).items()}
        *_, written = tuned_and_scored(models, {"flip": flip}, CHOSEN_ON, HELD_OUT)
        on_all = detpost.tune(COCO, LABELS, model_files(models), {"flip": flip})
        methods["`tune`"] = [100 * written.ap, 100 * on_all.chosen.ap]
        rows += [[name, title, *(f"{value:.2f}" for value in aps)] for title, aps in methods.items()]
    table("AP of fused sources", ["sources", "method", "260 held-out photos", "all 520"], rows)


def fusion_speed():
    """The time to fuse one photo's boxes. The peer's NMS beforehand is not counted."""
    nms, wbf = BEST_PEER_THRESHOLDS
    rows = []
    for name, (models, flip) in ENSEMBLES.items():
        pipeline = detpost.Pipeline.from_config({"flip": flip, "multi_label": True}, model_files(models))
        frames = [Frame(detpost.read_image(path)) for path in PHOTOS[:TIMED_PHOTOS]]
        photos = [pipeline.propose(frame, FLOOR).with_image_size(frame.size) for frame in frames]
        parts = [each_alone(pipeline, candidates, nms) for candidates in photos]
        needed = [candidates[candidates.scores > pipeline.postprocess.floor] for candidates in photos]
        peer = seconds([peer_call(own, frame.size, wbf) for own, frame in zip(parts, frames)], budget=2)
        fuse = ours([functools.partial(detpost.fuse, own) for own in parts])
        stage = ours([functools.partial(pipeline.postprocess, candidates) for candidates in needed])
        rows.append([name, duration(peer), *(f"{duration(own)}, **{peer / own:.0f}x**" for own in (fuse, stage))])
    heading = ["sources", "ensemble-boxes", "`detpost.fuse` on the same boxes", "the `wbf` stage on raw candidates"]
    table("The time to fuse one photo", heading, rows)


ACCURACY_SECTIONS = [fusion]
SECTIONS = [fusion_speed]

if __name__ == "__main__":
    logging.getLogger("detpost").setLevel(logging.ERROR)
    fusion()
