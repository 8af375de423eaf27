"""How much of a picture the drawing hides, and how long it takes beside supervision's."""

import cv2
import numpy as np
from common import ASSETS, PHOTOS, YOLOX, clustered, duration, installed, ours, table
from timer import seconds

import detpost
from detpost.drawing.differences import not_in_all

MOSAIC_COLUMNS = 20
MOSAIC_ROWS = 14
MOSAIC_CELL = 40


def detected(model, paths):
    """Each photo with its detections."""
    pipeline = detpost.Pipeline.from_config(None, model)
    images = map(detpost.read_image, paths)
    return [(image, pipeline(image)) for image in images]


def face_mosaic():
    """A picture of 280 small faces, cut from the COCO photos, with YuNet's detections."""
    pipeline = detpost.Pipeline.from_config(None, ASSETS / "models/yunet_n_dynamic.onnx")
    faces = []
    for image in map(detpost.read_image, PHOTOS):
        found = pipeline(image)
        for x1, y1, x2, y2 in found.boxes[found.scores > 0.9]:
            reach = (y2 - y1) * 0.7
            centre_x, centre_y = (x1 + x2) / 2, (y1 + y2) / 2
            face = cv2.getRectSubPix(image, (int(2 * reach), int(2 * reach)), (float(centre_x), float(centre_y)))
            faces.append(cv2.resize(face, (MOSAIC_CELL, MOSAIC_CELL), interpolation=cv2.INTER_AREA))
        if len(faces) >= 12:
            break
    cells = np.resize(faces, (MOSAIC_ROWS, MOSAIC_COLUMNS, MOSAIC_CELL, MOSAIC_CELL, 3))
    mosaic = np.vstack([np.hstack(row) for row in cells])
    return mosaic, pipeline(mosaic)


def supervision_draw(image, detections):
    """The same picture with supervision's default annotators. It draws no masks or keypoints here."""
    import supervision as sv

    theirs = sv.Detections(detections.boxes, confidence=detections.scores, class_id=detections.class_ids)
    labels = [f"{name} {score:.2f}" for name, score in zip(detections.labels, detections.scores)]
    return sv.LabelAnnotator().annotate(sv.BoxAnnotator().annotate(image.copy(), theirs), theirs, labels)


def painted_shares(image, detections, picture):
    """The shares of the boxes' pixels and of the whole image that a picture has changed."""
    changed = (picture != image).any(2)
    in_a_box = np.zeros_like(changed)
    for x1, y1, x2, y2 in np.rint(detections.boxes).astype(int):
        in_a_box[y1:y2, x1:x2] = True
    return f"{changed[in_a_box].mean():.0%}", f"{changed.mean():.0%}"


def timings(title, scenes):
    """A row of the table of times: ours and supervision's, per image."""

    def calls(function):
        return [lambda scene=scene: function(*scene) for scene in scenes]

    theirs = duration(seconds(calls(supervision_draw))) if installed("supervision") else "not installed"
    return title, duration(ours(calls(detpost.draw))), theirs


def drawn():
    """What labels hide, and the time to draw."""
    mosaic, faces = face_mosaic()
    pictures = {"default": detpost.draw(mosaic, faces), "`labels: all`": detpost.draw(mosaic, faces, labels="all")}
    if installed("supervision"):
        pictures["supervision"] = supervision_draw(mosaic, faces)
    rows = [(name, *painted_shares(mosaic, faces, picture)) for name, picture in pictures.items()]
    table(f"Painted over, with {len(faces)} small faces", ["", "of the faces", "of the picture"], rows)

    canvas = np.zeros((2000, 2000, 3), np.uint8)
    crowds = {count: clustered(count, len(canvas)) for count in (1000, 10_000, 100_000)}
    scenes = {"COCO photos, YOLOX-nano": detected(YOLOX, PHOTOS[100:140]), "the small faces": [(mosaic, faces)]}
    scenes |= {f"{count:,} boxes on 4 MP": [(canvas, crowd)] for count, crowd in crowds.items()}
    table("Drawing, per image", ["", "detpost", "supervision"], (timings(*scene) for scene in scenes.items()))

    rows = []
    for count, crowd in crowds.items():
        results = [crowd, crowd.replace(boxes=crowd.boxes + 1)]
        rows.append((f"{count:,}", duration(seconds([lambda results=results: not_in_all(results)]))))
    table("Pairing two results whose boxes have all moved", ["boxes", "time"], rows)


SECTIONS = [drawn]
