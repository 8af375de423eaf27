"""Precision, recall and F1 at IoU 0.5, and the score thresholds that serve them best."""

from typing import NamedTuple

import numpy as np

from detpost.evaluation.metrics import LEVELS, Matches

ENOUGH_LABELS = 100  # for a class to get a threshold of its own
ENOUGH_RIGHT = 10  # fewer right detections than this do not show that a precision is reached
_SMOOTHING = 0.03  # the standard deviation, in score, of the window over which F1 is averaged
_TINY = 1e-9


class Tally(NamedTuple):
    """Counts of detections and objects, and the figures that follow from them."""

    right: float
    reported: float
    objects: float

    @staticmethod
    def of(matches: Matches, counts: np.ndarray, weights: np.ndarray) -> Tally:
        """The tally when each image counts `weights` times, which makes `counts` objects of each class."""
        right = float(weights[matches.images[matches.is_right]].sum())
        false = float(weights[matches.images[matches.is_false]].sum())
        return Tally(right, right + false, float(counts.sum()))

    @property
    def precision(self) -> float:
        """The share of the detections that are right."""
        return self.right / (self.reported or 1)

    @property
    def recall(self) -> float:
        """The share of the objects that were found."""
        return self.right / (self.objects or 1)

    @property
    def f1(self) -> float:
        """The harmonic mean of precision and recall."""
        return 2 * self.right / (self.reported + self.objects or 1)


class Thresholds(NamedTuple):
    """A score threshold, and those of the classes that have their own."""

    default: float
    by_class: dict[int, float]

    def apply(self, matches: Matches) -> Matches:
        """The matches that score above their threshold."""
        limits = np.full(len(matches.scores), self.default, np.float32)
        for class_id, limit in self.by_class.items():
            limits[matches.class_ids == class_id] = limit
        return matches.where(matches.scores > limits)


def counts_above_levels(
    matches: Matches, weights: np.ndarray, own_classes: np.ndarray | tuple[()] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """How many right detections, and how many in all, score above each of the `LEVELS`.

    Each table has a row for the classes that share a threshold, and then one for each of `own_classes`.
    """
    rows = np.zeros(len(matches.scores), int)
    for row, class_id in enumerate(own_classes, 1):
        rows[matches.class_ids == class_id] = row
    levels_passed = matches.levels_passed
    shape = (len(own_classes) + 1, len(LEVELS) + 1)
    cells = np.ravel_multi_index((rows, levels_passed), shape)

    def count(counted: np.ndarray) -> np.ndarray:
        histogram = np.bincount(cells[counted], weights[matches.images[counted]], shape[0] * shape[1]).reshape(shape)
        return histogram.sum(axis=1, keepdims=True) - histogram.cumsum(axis=1)[:, :-1]

    right = count(matches.is_right)
    return right, right + count(matches.is_false)


def best_thresholds(
    matches: Matches, counts: np.ndarray, weights: np.ndarray, *, precision: float | None, per_class: bool
) -> Thresholds:
    """The thresholds with the best F1 or, if a `precision` is given, with the best recall that holds it.

    Where that precision is out of reach, they come as near to it as they can.
    """
    own_classes = np.empty(0, int)
    if per_class and np.count_nonzero(counts) > 1:
        own_classes = np.flatnonzero(counts >= ENOUGH_LABELS)
    right_table, reported_table = counts_above_levels(matches, weights, own_classes)
    rows = np.arange(len(right_table))

    def merits(options: np.ndarray) -> np.ndarray:
        """The worth of each option, which has a position in LEVELS for each row of the tables."""
        right = right_table[rows, options].sum(axis=1)
        reported = reported_table[rows, options].sum(axis=1)
        if precision is None:
            return right / (reported + counts.sum() + _TINY)
        is_enough = right >= min(ENOUGH_RIGHT, right.max())
        precisions = np.where(is_enough, right / np.maximum(reported, 1), 0)
        return np.where(precisions >= precision, 1 + right - reported * _TINY, precisions)

    shared_options = np.arange(len(LEVELS))[:, None].repeat(len(rows), axis=1)
    shared_merits = merits(shared_options)
    if precision is None:
        shared_merits = _smoothed(shared_merits)
    equally_good = np.flatnonzero(shared_merits >= shared_merits.max() - _TINY / 2)
    shared = shared_options[equally_good[len(equally_good) // 2]]
    if not len(own_classes):
        return Thresholds(float(LEVELS[shared[0]]), {})

    # If a right detection earns 1 and each detection costs a price, every class has a most profitable level.
    # The best thresholds for F1, or at a given precision, are those of some price.
    prices = LEVELS[:, None, None]
    priced_options = (right_table - prices * reported_table).argmax(axis=2)
    if counts.sum() - counts[own_classes].sum() < ENOUGH_LABELS:  # too few are left to set the default by
        priced_options[:, 0] = shared[0]
    options = np.vstack([shared, priced_options])
    default, *levels = LEVELS[options[merits(options).argmax()]].tolist()
    return Thresholds(default, {int(i): level for i, level in zip(own_classes, levels) if level != default})


def _smoothed(by_level: np.ndarray) -> np.ndarray:
    """A curve over the `LEVELS` less its jitter. The top of a hill holds on other images, and a spike does not."""
    window = np.exp(-(((LEVELS[:, None] - LEVELS) / _SMOOTHING) ** 2) / 2)
    return window @ by_level / window.sum(axis=1)
