"""Large and crowded images, made of the COCO photos: slicing beside its peers, and the time that `tune` takes."""

import json
import time
from functools import partial

import cv2
import numpy as np
import supervision
from common import ASSETS, COCO, LABELS, PHOTOS, YOLOX, duration, installed, new_folder, table
from timer import seconds

import detpost
from detpost import Detections
from detpost.evaluation.dataset import Dataset
from detpost.evaluation.goals import average_precision
from detpost.evaluation.scenes import coco_labels
from detpost.proposals import Frame, to_image
from detpost.proposals.tiles import MIN_JOIN_SCORE, Slice, join_tiles, tile_windows

CELL = 640
COLUMNS = 4
SIDE = COLUMNS * CELL
GREY = 114
WINDOWS = tile_windows(Slice(size=640, overlap=0.2), SIDE, SIDE)  # the last is the whole image
SCORE_THRESHOLDS = (0.25, 0.001)
TIMED_MOSAICS = 8
YUNET = ASSETS / "models/face_detection_yunet_2023mar.onnx"
CROWDS = 115
FACES = 3948
FACE_CELL = 64
FACE_GRID = (12, 16)  # rows and columns


def make_mosaics(folder):
    """Write images/ and labels.json. The boxes are COCO's own, moved with their photos."""
    coco = json.loads(LABELS.read_text())
    (folder / "images").mkdir(parents=True)
    rng = np.random.default_rng(0)
    cells = COLUMNS**2
    images = []
    annotations = []
    for number in range(len(coco["images"]) // cells):
        mosaic = np.full((SIDE, SIDE, 3), GREY, np.uint8)
        for cell, photo in enumerate(coco["images"][cells * number : cells * (number + 1)]):
            row, column = divmod(cell, COLUMNS)
            left = column * CELL + int(rng.integers(CELL - photo["width"] + 1))
            top = row * CELL + int(rng.integers(CELL - photo["height"] + 1))
            pixels = cv2.imread(str(COCO / photo["file_name"]))
            mosaic[top : top + photo["height"], left : left + photo["width"]] = pixels
            for own in (each for each in coco["annotations"] if each["image_id"] == photo["id"]):
                x, y, width, height = own["bbox"]
                annotations.append(own | {"image_id": number, "bbox": [x + left, y + top, width, height]})
        name = f"{number:03d}.jpg"
        images.append({"id": number, "file_name": name, "width": SIDE, "height": SIDE})
        cv2.imwrite(str(folder / "images" / name), mosaic)
    (folder / "labels.json").write_text(json.dumps(coco | {"images": images, "annotations": annotations}))


def tile_candidates(pipeline, image):
    """The candidates of each of the windows, in the image's pixels."""
    tiles = []
    for number, (left, top, right, bottom) in enumerate(WINDOWS):
        found = pipeline.propose(Frame(image[top:bottom, left:right]), min(SCORE_THRESHOLDS))
        found = to_image(found, (SIDE, SIDE), offset=(left, top))
        tiles.append(found.replace(tiles=np.full(len(found), number)))
    return tiles


def suppressed_in_each(tiles, postprocess):
    """What the peers merge: each tile's detections after NMS, clipped to the tile."""
    kept = [postprocess(candidates) for candidates in tiles]
    found = Detections.concatenate(
        each.replace(boxes=each.boxes.clip(window[:2] * 2, window[2:] * 2)) for each, window in zip(kept, WINDOWS)
    )
    return found[found.areas > 0]


# A merger returns the call to time, and a function that turns the call's result into Detections.


def unchanged(detections):
    """The conversion for a result that is Detections already."""
    return detections


def own_after_nms(tiles, postprocess):
    """detpost, given the peers' input"""
    found = suppressed_in_each(tiles, postprocess)
    return lambda: postprocess(join_tiles(found, WINDOWS, nms_free=False)), unchanged


def own(tiles, postprocess):
    """detpost as it runs, from raw candidates"""
    found = Detections.concatenate(each[each.scores > min(postprocess.floor, MIN_JOIN_SCORE)] for each in tiles)
    return lambda: postprocess(join_tiles(found, WINDOWS, nms_free=False)), unchanged


def by_supervision(tiles, postprocess):
    """supervision's slicer (NMS)"""
    found = suppressed_in_each(tiles[:-1], postprocess)  # its slicer has no whole-image pass
    theirs = supervision.Detections(found.boxes, confidence=found.scores, class_id=found.class_ids)
    return partial(theirs.with_nms, 0.5), lambda kept: Detections(kept.xyxy, kept.confidence, kept.class_id)


def by_sahi(tiles, postprocess):
    """SAHI's default (greedy merge)"""
    from sahi.postprocess.combine import GreedyNMMPostprocess
    from sahi.prediction import ObjectPrediction

    def convert(kept):
        boxes = [each.bbox.to_xyxy() for each in kept]
        return Detections(boxes, [each.score.value for each in kept], [each.category.id for each in kept])

    found = suppressed_in_each(tiles, postprocess)
    rows = zip(found.boxes.tolist(), found.class_ids.tolist(), found.labels, found.scores.tolist())
    objects = [ObjectPrediction(box, class_id, name, score=score) for box, class_id, name, score in rows]
    return partial(GreedyNMMPostprocess(0.5, "IOS", False), objects), convert


def unsliced(tiles, postprocess):
    """the whole image only"""
    return partial(postprocess, tiles[-1]), unchanged


def sliced():
    """Every merger gets the same tiles and the same model's outputs. A merger's docstring is the title of its row."""
    folder = new_folder()
    make_mosaics(folder)
    pipeline = detpost.Pipeline.from_config(None, YOLOX)
    dataset = Dataset(folder / "images", folder / "labels.json", [pipeline], cap=100 * COLUMNS**2, trust_labels=True)
    counts = dataset.truth.counts(dataset.weights)
    mosaics = [tile_candidates(pipeline, detpost.read_image(item.path)) for item in dataset.truth.images]

    peers = [by_supervision, by_sahi] if installed("sahi") else [by_supervision]
    rows = {merger: [merger.__doc__] for merger in [own_after_nms, own, *peers, unsliced]}
    for threshold in SCORE_THRESHOLDS:
        postprocess = detpost.load_postprocessor({"score_threshold": threshold})
        times = {}
        for merger, row in rows.items():
            calls = [merger(tiles, postprocess) for tiles in mosaics]
            found = [convert(call()).best_first() for call, convert in calls]
            matches = dataset.match(dataset.gather(list(enumerate(found))))
            times[merger] = seconds([call for call, _ in calls[:TIMED_MOSAICS]])
            cost = "" if merger is unsliced else duration(times[merger])
            if merger in peers:
                cost += f", **{times[merger] / times[own_after_nms]:.1f}x** the first row's"
            row += [f"{100 * average_precision(matches, counts, dataset.weights):.2f}", cost]
    heading = ["merger", "AP, score > 0.25", "merge time", "AP, score > 0.001", "merge time"]
    table("Slicing: 32 mosaics of 2560 x 2560, YOLOX-nano", heading, rows.values())


def portraits(count=100):
    """Square cuts from the photos, in the middle of which YuNet is sure of a face, each with that box in fractions."""
    pipeline = detpost.Pipeline.from_config({"score_threshold": 0.85}, YUNET)
    found = []
    for path in PHOTOS:
        image = detpost.read_image(path)
        for box in pipeline(image).boxes:
            side = int(1.5 * max(box[2:] - box[:2]))
            left, top = ((box[:2] + box[2:] - side) / 2).astype(int)
            cut = image[max(top, 0) : top + side, max(left, 0) : left + side]
            if cut.shape[:2] == (side, side):
                found.append((cut, (box - [left, top, left, top]) / side))
        if len(found) >= count:
            break
    return found


def make_crowds(folder):
    """Write images/ and labels.json: the photos with the fewest people, strewn with faces that are model-labelled."""
    coco = json.loads(LABELS.read_text())
    people = np.bincount(
        [each["image_id"] for each in coco["annotations"] if each["category_id"] == 1], minlength=10**6
    )
    backgrounds = sorted(coco["images"], key=lambda image: people[image["id"]])[:CROWDS]
    faces = portraits()
    rng = np.random.default_rng(0)
    rows, columns = FACE_GRID
    (folder / "images").mkdir(parents=True)
    boxes = {}
    for background, count in zip(backgrounds, rng.multinomial(FACES, rng.dirichlet([3] * CROWDS))):
        name = background["file_name"]
        image = cv2.resize(cv2.imread(str(COCO / name)), (columns * FACE_CELL, rows * FACE_CELL))
        boxes[name] = np.zeros((count, 4))
        for number, cell in enumerate(rng.choice(rows * columns, count, replace=False)):
            cut, box = faces[rng.integers(len(faces))]
            side = rng.integers(FACE_CELL // 4, FACE_CELL)
            top, left = np.multiply(divmod(cell, columns), FACE_CELL) + rng.integers(FACE_CELL - side, size=2)
            image[top : top + side, left : left + side] = cv2.resize(cut, (side, side), interpolation=cv2.INTER_AREA)
            boxes[name][number] = box * side + [left, top, left, top]
        cv2.imwrite(str(folder / "images" / name), image)
    labels = coco_labels(boxes)
    labels["categories"][0]["name"] = "face"
    for image in labels["images"]:
        image |= {"width": columns * FACE_CELL, "height": rows * FACE_CELL}
    (folder / "labels.json").write_text(json.dumps(labels))


def crowds():
    """The time of a search in crowds, where a model gives thousands of candidates per image."""
    folder = new_folder()
    make_crowds(folder)
    rows = []
    for title in ("with the model's runs", "from the cache"):
        start = time.process_time()
        tuning = detpost.tune(folder / "images", folder / "labels.json", YUNET)
        rows.append([title, duration(time.process_time() - start), tuning.trials])
    table(f"`tune` with YuNet on {CROWDS} images with {FACES:,} faces", ["search", "CPU time", "trials"], rows)


SECTIONS = [sliced, crowds]
