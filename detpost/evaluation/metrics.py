"""COCO's matching, precision and recall.

These equal pycocotools'. They are written here because a search needs what COCO libraries do not
hand out: each detection's outcome, and AP under any weighting of the images, in a millisecond.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detpost.evaluation.labels import CROWD, DIFFICULT, PLAIN
from detpost.evaluation.similarity import LEAST_SIMILARITY, Found, Pairs, Similarity
from detpost.evaluation.truth import Truth
from detpost.ops._jit import kernel
from detpost.ops._sort import best_first, sort_by

IOUS = np.linspace(LEAST_SIMILARITY, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
LEVELS = np.arange(1, 100) / 100  # score thresholds are chosen among these, which keeps them short in a file
AT_50, AT_75 = 0, 5  # positions in IOUS
SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}  # COCO's ranges of area
_EVERY_IOU = 2 ** len(IOUS) - 1


class Curves(NamedTuple):
    """Precision and recall, for the classes that have objects."""

    precision: np.ndarray
    """By class, IoU threshold and recall level. Its mean is AP."""
    recall: np.ndarray
    """By class and IoU threshold. Its mean is AR."""


@dataclasses.dataclass(frozen=True)
class Matches:
    """What became of each detection. In `hits` and `ignored`, bit k stands for the IoU threshold IOUS[k].

    Attributes:
        images: the number of its image.
        hits: it found an object.
        ignored: it lies on a crowd or a difficult object, or its class is not labelled.
        objects: the truth's row of the object that it found at IoU 0.5, or -1.
        within_cap: it is among the best of its image, which are all that AP counts.
    """

    images: np.ndarray
    class_ids: np.ndarray
    scores: np.ndarray
    hits: np.ndarray
    ignored: np.ndarray
    objects: np.ndarray
    within_cap: np.ndarray

    @property
    def is_right(self) -> np.ndarray:
        """Whether each found an object at IoU 0.5."""
        return self.objects >= 0

    @property
    def is_false(self) -> np.ndarray:
        """Whether each is a false positive at IoU 0.5."""
        return ((self.hits | self.ignored) & 1) == 0

    @property
    def quality(self) -> np.ndarray:
        """The share of the IoU thresholds at which each is right."""
        return np.bitwise_count(self.hits) / len(IOUS)

    @functools.cached_property
    def levels_passed(self) -> np.ndarray:
        """How many of the `LEVELS` each score is above."""
        return np.searchsorted(LEVELS.astype(np.float32), self.scores).astype(np.uint8)

    def where(self, keep: np.ndarray) -> Matches:
        """Some of the matches, by mask or by position."""
        return Matches(*(getattr(self, field.name)[keep] for field in dataclasses.fields(self)))

    def capped(self, cap: int, class_cap: int | None = None) -> Matches:
        """The same, with `within_cap` for the best `cap` of each image, and of those `class_cap` of each class."""
        within_cap = _ranks_in_runs(self.images) < cap
        if class_cap is not None and class_cap < cap:
            groups = self.images * (self.class_ids.max(initial=0) + 1) + self.class_ids
            order = np.argsort(groups, kind="stable")
            within_cap[order] &= _ranks_in_runs(groups[order]) < class_cap
        return dataclasses.replace(self, within_cap=within_cap)

    @staticmethod
    def concatenate(parts: Sequence[Matches]) -> Matches:
        """The matches of several sets of images."""
        names = [field.name for field in dataclasses.fields(Matches)]
        return Matches(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    def curves(self, counts: np.ndarray, weights: np.ndarray) -> Curves:
        """The curves when each image counts `weights` times, which makes `counts` objects of each class."""
        precision, recall = _accumulate(*self._ranked, counts, weights)
        return Curves(precision[counts > 0], recall[counts > 0])

    @functools.cached_property
    def _ranked(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The images, class ids, hits and ignored of those within the cap, class after class and best first."""
        order = _by_class(self.scores, self.class_ids, np.flatnonzero(self.within_cap).astype(np.uint32))
        return self.images[order].astype(np.uint32), self.class_ids[order], self.hits[order], self.ignored[order]


def _ranks_in_runs(values: np.ndarray) -> np.ndarray:
    """Each value's position in its run of equal values."""
    starts = np.flatnonzero(np.diff(values, prepend=-1))
    return np.arange(len(values)) - starts.repeat(np.diff(starts, append=len(values)))


def match(similarity: Similarity, found: Found) -> Matches:
    """Let each detection, best first, take the free object that it is most like."""
    return _match_pairs(similarity.truth, found, similarity.pairs(found))


def match_by_size(similarity: Similarity, found: Found, areas: np.ndarray) -> dict[str, tuple[Truth, Matches]]:
    """For each of the `SIZES`, the truth and the matches that ignore objects and false detections of other sizes."""
    pairs = similarity.pairs(found)
    truth = similarity.truth
    by_size = {}
    for size, (least, most) in SIZES.items():
        is_other_size = (truth.areas < least) | (truth.areas > most)
        of_size = dataclasses.replace(
            truth, kinds=np.where(is_other_size & (truth.kinds == PLAIN), DIFFICULT, truth.kinds)
        )
        matches = _match_pairs(of_size, found, pairs)
        outside = (areas < least) | (areas > most)
        matches.ignored[outside] = _EVERY_IOU ^ matches.hits[outside]
        by_size[size] = of_size, matches
    return by_size


def _match_pairs(truth: Truth, found: Found, pairs: Pairs) -> Matches:
    count = len(found.scores)
    hits, ignored, objects = _assign(*pairs, truth.kinds, count)
    ignored[~np.isin(found.class_ids, truth.labelled)] = _EVERY_IOU
    scores = found.scores.astype(np.float64)
    return Matches(found.images, found.class_ids, scores, hits, ignored, objects, np.ones(count, bool))


@kernel
def _assign(
    detections: np.ndarray, objects: np.ndarray, similarities: np.ndarray, kinds: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`hits`, `ignored` and `objects` for `count` detections. A crowd can be taken any number of times."""
    hits = np.zeros(count, np.uint16)
    ignored = np.zeros(count, np.uint16)
    found = np.full(count, -1, np.int32)
    taken = np.zeros(len(kinds), np.int64)  # a bit for each IoU threshold
    end = 0
    while end < len(detections):
        start = end
        detection = detections[start]
        while end < len(detections) and detections[end] == detection:
            end += 1
        for level in range(len(IOUS)):
            bit = 1 << level
            best = -1
            best_worth = 0.0
            for pair in range(start, end):
                kind = kinds[objects[pair]]
                is_free = kind == CROWD or not taken[objects[pair]] & bit
                worth = similarities[pair]
                if kind == PLAIN:  # any object that counts goes before an ignored one
                    worth += 2
                if is_free and similarities[pair] >= IOUS[level] and worth >= best_worth:
                    best = objects[pair]
                    best_worth = worth
            if best < 0:
                continue
            taken[best] |= bit
            if kinds[best] == PLAIN:
                hits[detection] |= bit
                if level == AT_50:
                    found[detection] = best
            else:
                ignored[detection] |= bit
    return hits, ignored, found


@kernel
def _by_class(scores: np.ndarray, class_ids: np.ndarray, rows: np.ndarray) -> np.ndarray:
    order = best_first(scores, rows)
    return sort_by(class_ids[order].astype(np.uint64), order)


@kernel
def _accumulate(  # noqa: PLR0917
    images: np.ndarray,
    class_ids: np.ndarray,
    hits: np.ndarray,
    ignored: np.ndarray,
    counts: np.ndarray,
    weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The `Curves` of ranked matches, for every class."""
    precision = np.zeros((len(counts), len(IOUS), len(RECALLS)))
    right = np.zeros((len(counts), len(IOUS)))
    skipped = np.zeros((len(counts), len(IOUS)))
    label = -1
    seen = 0.0  # of this class so far
    for i in range(len(images)):
        if class_ids[i] != label:
            label = class_ids[i]
            seen = 0.0
        weight = weights[images[i]]
        seen += weight
        if not hits[i] | ignored[i]:  # as most are, so this comes first
            continue
        if not (weight and 0 <= label < len(counts) and counts[label]):
            continue
        for level in range(len(IOUS)):
            if ignored[i] >> level & 1:
                skipped[label, level] += weight
            elif hits[i] >> level & 1:
                right[label, level] += weight
                recall = right[label, level] / counts[label]
                reached = min(int(recall * 100) + 1, 100)
                while RECALLS[reached] > recall:
                    reached -= 1
                so_far = right[label, level] / (seen - skipped[label, level])
                precision[label, level, reached] = max(precision[label, level, reached], so_far)

    # The precision at a recall level is the best that is reached there or at any higher one.
    for label in range(len(counts)):
        for level in range(len(IOUS)):
            right[label, level] /= counts[label] or 1
            curve = precision[label, level]
            for reached in range(len(RECALLS) - 2, -1, -1):
                curve[reached] = max(curve[reached], curve[reached + 1])
    return precision, right
