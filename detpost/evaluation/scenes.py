"""Pictures of overlapping bubbles with their true boxes, for the demo and for tests."""

from typing import Any

import cv2
import numpy as np

WIDTH, HEIGHT = 640, 480
_TINTS = [(235, 170, 70), (110, 200, 120), (90, 150, 245), (200, 130, 220), (90, 205, 235)]
_FINE = 3  # drawn this much larger, then shrunk


def make_scene(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A BGR image and its xyxy boxes. Each bubble is alone, or beside another, or nearly on top of one."""
    rng = np.random.default_rng(seed)
    circles = []
    for number, (column, row) in enumerate(rng.permutation(list(np.ndindex(4, 3)))[:10]):
        radius, angle = rng.uniform(32, 44), rng.uniform(0, 2 * np.pi)
        centre = np.array([column + 0.5, row + 0.5]) * 160 + rng.uniform(-8, 8, 2)
        apart = radius * [0, rng.uniform(0.8, 1.3), rng.uniform(0.38, 0.6)][number % 3]
        offset = apart / 2 * np.array([np.cos(angle), np.sin(angle)])
        circles += [
            (*(centre + side * offset), radius * rng.uniform(0.94, 1.06)) for side in ((-1, 1) if apart else (0,))
        ]
    image = np.full((HEIGHT * _FINE, WIDTH * _FINE, 3), (244, 241, 238), np.uint8)
    drawn = [
        (np.rint(np.multiply(circle, _FINE)).astype(int).tolist(), _TINTS[rng.integers(len(_TINTS))])
        for circle in circles
    ]
    for (x, y, radius), tint in drawn:
        image = cv2.addWeighted(cv2.circle(image.copy(), (x, y), radius, tint, -1), 0.45, image, 0.55, 0)
    for (x, y, radius), tint in drawn:
        cv2.circle(image, (x, y), radius - _FINE, [0.55 * value for value in tint], 2 * _FINE)
    image = cv2.resize(image, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
    centres, radii = np.array(circles)[:, :2], np.array(circles)[:, 2:]
    return image, np.hstack([centres - radii, centres + radii])


def coco_labels(boxes_by_name: dict[str, np.ndarray]) -> dict[str, Any]:
    images: list[Any] = []
    annotations: list[Any] = []
    for image_id, (name, boxes) in enumerate(boxes_by_name.items(), 1):
        images.append({"id": image_id, "file_name": name, "width": WIDTH, "height": HEIGHT})
        for x1, y1, x2, y2 in boxes.round(2).tolist():
            box = {"bbox": [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)], "area": round((x2 - x1) * (y2 - y1), 2)}
            annotations.append({"id": len(annotations) + 1, "image_id": image_id, "category_id": 1, "iscrowd": 0} | box)
    return {"info": {}, "images": images, "annotations": annotations, "categories": [{"id": 1, "name": "circle"}]}
