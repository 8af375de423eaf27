"""`Sample`: labels and detections from enough images to judge by, with every pair that shares an image."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detpost.detections import Detections
from detpost.errors import listing
from detpost.evaluation.labels import CROWD
from detpost.evaluation.truth import Truth

MAX_PAIRS = 300_000  # with MAX_IMAGES, this bounds the time that the checks take
MAX_IMAGES = 1000
MAX_DETECTIONS = 50  # the best of each image
MIN_SCORE = 0.25  # below this, most detections are noise
CONFIDENT_SCORE = 0.5


class Boxes(NamedTuple):
    """Labels or detections, image after image."""

    boxes: np.ndarray
    class_ids: np.ndarray
    images: np.ndarray  # numbered within the sample
    sizes: np.ndarray  # the width and height of each box's image


class Pairs(NamedTuple):
    """Rows of the labels and of the detections."""

    labels: np.ndarray
    detections: np.ndarray

    def where(self, keep: np.ndarray) -> Pairs:
        """Some of the pairs."""
        return Pairs(self.labels[keep], self.detections[keep])


class Sample:
    """Images that have both labels and detections, in a random order that is the same on every run.

    Attributes:
        image_numbers: each sampled image's place in the truth.
        labels, detections: their boxes, clipped for the detections. Crowds are left out.
        scores: the detections' scores.
        pairs: every label with every detection of its image, image after image.
        ious: the IoU of each pair.
        same_class: whether each pair has one class.
    """

    def __init__(self, truth: Truth, detections: Sequence[Detections | None]) -> None:
        self.truth = truth
        self.image_numbers: list[int] = []
        label_rows = [np.empty(0, int)]
        kept = [Detections([], [])]
        pair_count = 0
        for number in np.random.default_rng(0).permutation(len(detections)).tolist():
            found = detections[number]
            rows = np.arange(truth.starts[number], truth.starts[number + 1])
            rows = rows[truth.kinds[rows] != CROWD]
            if found is None or not len(rows) or not len(best := _best(found)):
                continue
            self.image_numbers.append(number)
            label_rows.append(rows)
            kept.append(best)
            pair_count += len(rows) * len(best)
            if pair_count >= MAX_PAIRS or len(self.image_numbers) == MAX_IMAGES:
                break

        sizes = truth.sizes[self.image_numbers, ::-1].astype(float)
        label_counts = np.array([len(rows) for rows in label_rows[1:]], int)
        images = np.repeat(np.arange(len(sizes)), label_counts)
        rows = np.concatenate(label_rows)
        self.labels = Boxes(truth.boxes[rows], truth.class_ids[rows], images, sizes[images])

        detection_counts = np.array([len(each) for each in kept[1:]], int)
        images = np.repeat(np.arange(len(sizes)), detection_counts)
        boxes = np.concatenate([each.boxes for each in kept]).clip(0, np.tile(sizes[images], 2))
        self.detections = Boxes(boxes, np.concatenate([each.class_ids for each in kept]), images, sizes[images])
        self.scores = np.concatenate([each.scores for each in kept])

        self.pairs = _all_pairs(self.labels.images, detection_counts)
        self.ious = paired_iou(self.labels.boxes[self.pairs.labels], boxes[self.pairs.detections])
        self.same_class = self.labels.class_ids[self.pairs.labels] == self.detections.class_ids[self.pairs.detections]

    def per_image(self, images: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        """The sum of some values, or their number, for each sampled image."""
        return np.bincount(images, values, len(self.image_numbers))

    def image_names(self, is_named: np.ndarray) -> str:
        """Some of the sampled images as a message lists them."""
        numbers = sorted(np.array(self.image_numbers)[is_named])
        return listing((self.truth.images[number].name for number in numbers), 2)

    def class_name(self, class_id: int) -> str:
        """A class as a message shows it."""
        names = self.truth.names
        return repr(names[class_id]) if 0 <= class_id < len(names) else f"class {class_id}"


def areas(boxes: np.ndarray) -> np.ndarray:
    """The areas of xyxy boxes."""
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def paired_intersection(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The area that each box shares with the box in the same row of the other array."""
    sides = (np.minimum(first[:, 2:], second[:, 2:]) - np.maximum(first[:, :2], second[:, :2])).clip(min=0)
    return sides[:, 0] * sides[:, 1]


def paired_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The IoU of each box with the box in the same row of the other array."""
    shared = paired_intersection(first, second)
    union = areas(first) + areas(second) - shared
    return np.divide(shared, union, out=np.zeros(len(shared)), where=shared > 0)


def _best(found: Detections) -> Detections:
    rows = np.flatnonzero((found.scores >= MIN_SCORE) & np.isfinite(found.boxes).all(axis=1))
    return found[rows[np.argsort(-found.scores[rows], kind="stable")[:MAX_DETECTIONS]]]


def _all_pairs(label_images: np.ndarray, detection_counts: np.ndarray) -> Pairs:
    partners = detection_counts[label_images]
    labels = np.repeat(np.arange(len(label_images)), partners)
    first_pair = np.cumsum(partners) - partners
    first_detection = np.cumsum(detection_counts) - detection_counts
    return Pairs(labels, first_detection[label_images[labels]] + np.arange(len(labels)) - first_pair[labels])
