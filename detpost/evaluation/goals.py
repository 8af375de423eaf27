"""What a search aims for, and the score thresholds that serve it. Precision and recall are at IoU 0.5."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from detpost.evaluation.metrics import Matches

ENOUGH_LABELS = 100  # for a class to get a threshold of its own


class Tally(NamedTuple):
    precision: float
    recall: float
    f1: float

    @staticmethod
    def of(matches: Matches, counts: np.ndarray, weights: np.ndarray) -> "Tally":
        each = weights[matches.images] * (~matches.ignored & 1)
        right, given, wanted = float((each * (matches.hits & 1)).sum()), float(each.sum()), float(counts.sum())
        return Tally(right / (given or 1), right / (wanted or 1), 2 * right / (given + wanted or 1))


class Thresholds(NamedTuple):
    default: float
    by_class: dict[int, float]

    def cut(self, matches: Matches) -> Matches:
        limits = np.full(len(matches.scores), self.default)
        for class_id, limit in self.by_class.items():
            limits[matches.class_ids == class_id] = limit
        return matches.where(matches.scores > limits.astype(np.float32))


# Thresholds are chosen among these, which also keeps them short in the file.
_LEVELS = np.arange(1, 100) / 100


@dataclasses.dataclass(frozen=True)
class Goal:
    name: str = "ap"  # or f1, or recall
    precision: float = 0.0  # that recall must come with

    def __str__(self) -> str:
        return {"ap": "AP", "f1": "F1", "recall": f"recall at precision {self.precision:g}"}[self.name]

    def value(self, matches: Matches, counts: np.ndarray, weights: np.ndarray) -> float:
        """Of matches that `judged` has prepared."""
        if self.name == "ap":
            return float(matches.curves(counts, weights)[0].mean()) if counts.any() else 0.0
        return getattr(Tally.of(matches, counts, weights), self.name)

    def steady_value(self, matches: Matches, counts: np.ndarray, weights: np.ndarray) -> float:
        """The value to choose by. A class with few objects has a noisy AP, so it counts for less."""
        if self.name == "ap" and counts.any():
            return float(
                np.average(matches.curves(counts, weights)[0].mean((1, 2)), weights=np.sqrt(counts[counts > 0]))
            )
        return self.value(self.judged(matches, counts, weights, per_class=False), counts, weights)

    def judged(self, matches: Matches, counts: np.ndarray, weights: np.ndarray, per_class: bool) -> Matches:
        """For AP, all the matches; else those above thresholds fitted on the images that have a weight."""
        return matches if self.name == "ap" else self.thresholds(matches, counts, weights, per_class).cut(matches)

    def thresholds(self, matches: Matches, counts: np.ndarray, weights: np.ndarray, per_class: bool) -> Thresholds:
        """The best thresholds; for the goal AP, which needs none, the one with the best F1."""
        own: Any = (
            np.flatnonzero(counts >= ENOUGH_LABELS)
            if per_class and self.name != "ap" and np.count_nonzero(counts) > 1
            else []
        )
        buckets = np.zeros(len(matches.scores), int)
        for bucket, class_id in enumerate(own, 1):
            buckets[matches.class_ids == class_id] = bucket
        cells = buckets * (len(_LEVELS) + 1) + np.searchsorted(_LEVELS.astype(np.float32), matches.scores)
        each, shape = weights[matches.images] * (~matches.ignored & 1), (len(own) + 1, len(_LEVELS) + 1)
        right, given = (
            np.bincount(cells, values, np.prod(shape)).reshape(shape)[:, :0:-1].cumsum(1)[:, ::-1]
            for values in (each * (matches.hits & 1), each)
        )

        def merit(options: np.ndarray) -> np.ndarray:
            """Of each row of levels, which has one for each bucket."""
            found, reported = (table[np.arange(shape[0]), options].sum(1) for table in (right, given))
            if self.name != "recall":
                return found / (reported + counts.sum() + 1e-9)
            reached = found >= self.precision * reported + 1e-9  # where it is out of reach, come as near as can be
            return np.where(reached, 1 + found - reported * 1e-9, found / (reported + 1e-9))

        shared = np.arange(len(_LEVELS))[:, None].repeat(shape[0], 1)
        merits = merit(shared)
        equally_good = np.flatnonzero(merits == merits.max())
        for_all = shared[equally_good[len(equally_good) // 2]]
        # The other options: each bucket's best level when a detection has a given price.
        priced = (right - _LEVELS[:, None, None] * given).argmax(2)
        if counts.sum() - counts[own].sum() < ENOUGH_LABELS:  # too few are left to set the default by
            priced[:, 0] = for_all[0]
        options = np.vstack([for_all, priced])
        default, *levels = _LEVELS[options[merit(options).argmax()]].tolist()
        return Thresholds(default, {int(i): level for i, level in zip(own, levels) if level != default})
