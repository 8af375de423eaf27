"""COCO's box metrics.

These equal pycocotools'. They are written here because a search needs what COCO libraries do not
hand out: each detection's outcome, and AP under any weighting of the images, in a millisecond.
"""

import dataclasses
import functools

import numpy as np

from detpost.evaluation.labels import CROWD, PLAIN
from detpost.evaluation.truth import Truth
from detpost.ops._jit import kernel
from detpost.ops._sort import best_first, sort_by

IOUS, RECALLS = np.linspace(0.5, 0.95, 10), np.linspace(0, 1, 101)


@dataclasses.dataclass(frozen=True)
class Matches:
    """The detections of all images, image after image. Bit k of a mask stands for the IoU threshold IOUS[k]."""

    images: np.ndarray
    class_ids: np.ndarray
    scores: np.ndarray
    hits: np.ndarray  # mask: it found an object
    ignored: np.ndarray  # mask: it lies on a crowd or a difficult object, or its class is not labelled

    def where(self, keep: np.ndarray) -> "Matches":
        return Matches(*(getattr(self, field.name)[keep] for field in dataclasses.fields(self)))

    @staticmethod
    def concatenate(parts: list["Matches"]) -> "Matches":
        return Matches(
            *(np.concatenate([getattr(p, field.name) for p in parts]) for field in dataclasses.fields(Matches))
        )

    @functools.cached_property
    def by_class(self) -> "Matches":
        """The same, class after class and best first."""
        return self.where(_by_class(self.scores, self.class_ids))

    def curves(self, counts: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Precision by (class, IoU, recall level), and recall by (class, IoU), for the classes that have objects."""
        ranked = self.by_class
        precision, recall = _accumulate(ranked.images, ranked.class_ids, ranked.hits, ranked.ignored, counts, weights)
        return precision[counts > 0], recall[counts > 0]


def match(truth: Truth, images: np.ndarray, boxes: np.ndarray, scores: np.ndarray, class_ids: np.ndarray) -> Matches:
    """Match detections, which come image after image and best first, to the truth."""
    hits, ignored = _match(
        images, boxes.astype(np.float64), class_ids, truth.starts, truth.boxes, truth.class_ids, truth.kinds
    )
    ignored[~np.isin(class_ids, truth.labelled)] = 2 ** len(IOUS) - 1
    return Matches(images, class_ids, scores.astype(np.float64), hits, ignored)


@kernel
def _match(
    images: np.ndarray,
    boxes: np.ndarray,
    class_ids: np.ndarray,
    starts: np.ndarray,
    true_boxes: np.ndarray,
    true_ids: np.ndarray,
    kinds: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    hits, ignored = np.zeros(len(boxes), np.uint16), np.zeros(len(boxes), np.uint16)
    taken, near, ious = np.zeros(len(true_ids), np.int64), np.empty(len(true_ids), np.int64), np.empty(len(true_ids))
    for i in range(len(boxes)):
        count, area = 0, (boxes[i, 2] - boxes[i, 0]) * (boxes[i, 3] - boxes[i, 1])
        for j in range(starts[images[i]], starts[images[i] + 1]):
            if true_ids[j] == class_ids[i]:
                width = min(boxes[i, 2], true_boxes[j, 2]) - max(boxes[i, 0], true_boxes[j, 0])
                height = min(boxes[i, 3], true_boxes[j, 3]) - max(boxes[i, 1], true_boxes[j, 1])
                if width > 0 and height > 0:
                    other = (true_boxes[j, 2] - true_boxes[j, 0]) * (true_boxes[j, 3] - true_boxes[j, 1])
                    near[count] = j
                    ious[count] = width * height / (area if kinds[j] == CROWD else area + other - width * height)
                    count += ious[count] >= IOUS[0]
        for level in range(len(IOUS) if count else 0):
            best, best_worth = -1, 0.0
            for k in range(count):
                worth = ious[k] + 2 * (kinds[near[k]] == PLAIN)  # any real object goes before an ignored one
                free = kinds[near[k]] == CROWD or not taken[near[k]] >> level & 1
                if free and ious[k] >= IOUS[level] and worth >= best_worth:
                    best, best_worth = near[k], worth
            if best >= 0:
                taken[best] |= 1 << level
                (hits if kinds[best] == PLAIN else ignored)[i] |= 1 << level
    return hits, ignored


@kernel
def _by_class(scores: np.ndarray, class_ids: np.ndarray) -> np.ndarray:
    order = best_first(scores, np.arange(len(scores)).astype(np.uint32))
    return sort_by(class_ids[order].astype(np.uint64), order)


@kernel
def _accumulate(
    images: np.ndarray,
    class_ids: np.ndarray,
    hits: np.ndarray,
    ignored: np.ndarray,
    counts: np.ndarray,
    weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    precision, found = np.zeros((len(counts), len(IOUS), len(RECALLS))), np.zeros((len(counts), len(IOUS)))
    seen, skipped = np.zeros(len(counts)), np.zeros((len(counts), len(IOUS)))
    for i in range(len(images)):
        label, weight = class_ids[i], weights[images[i]]
        if not (0 <= label < len(counts) and counts[label] and weight):
            continue
        seen[label] += weight
        for level in range(len(IOUS) if hits[i] | ignored[i] else 0):
            skipped[label, level] += weight * (ignored[i] >> level & 1)
            if hits[i] >> level & 1:
                found[label, level] += weight
                recall = found[label, level] / counts[label]
                reached = min(int(recall * 100) + 1, 100)
                while RECALLS[reached] > recall:
                    reached -= 1
                now = found[label, level] / (seen[label] - skipped[label, level])
                precision[label, level, reached] = max(precision[label, level, reached], now)
    for label in range(len(counts)):
        for level in range(len(IOUS)):
            found[label, level] /= counts[label] or 1
            for reached in range(len(RECALLS) - 2, -1, -1):
                precision[label, level, reached] = max(
                    precision[label, level, reached], precision[label, level, reached + 1]
                )
    return precision, found
