"""A labelled test set for slicing: 4x4 mosaics of the COCO photos."""

import json

import cv2
import numpy as np
from common import COCO, LABELS

CELL = 640


def make_mosaics(folder):
    """Write images/ and labels.json. The boxes are COCO's own, moved with their photos."""
    coco = json.loads(LABELS.read_text())
    (folder / "images").mkdir(parents=True)
    images, annotations, rng = [], [], np.random.default_rng(0)
    for number in range(len(coco["images"]) // 16):
        sheet = np.full((4 * CELL, 4 * CELL, 3), 114, np.uint8)
        for cell, photo in enumerate(coco["images"][16 * number : 16 * number + 16]):
            left = cell % 4 * CELL + int(rng.integers(CELL - photo["width"] + 1))
            top = cell // 4 * CELL + int(rng.integers(CELL - photo["height"] + 1))
            sheet[top : top + photo["height"], left : left + photo["width"]] = cv2.imread(
                str(COCO / photo["file_name"])
            )
            for own in (each for each in coco["annotations"] if each["image_id"] == photo["id"]):
                x, y, width, height = own["bbox"]
                annotations.append(own | {"image_id": number, "bbox": [x + left, y + top, width, height]})
        images.append({"id": number, "file_name": f"{number:03d}.jpg", "width": 4 * CELL, "height": 4 * CELL})
        cv2.imwrite(str(folder / "images" / images[-1]["file_name"]), sheet)
    (folder / "labels.json").write_text(json.dumps(coco | {"images": images, "annotations": annotations}))
