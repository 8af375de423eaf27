"""`detpost eval`: one config's figures."""

import dataclasses
from typing import Any

import numpy as np

from detpost.evaluation.dataset import Dataset
from detpost.evaluation.goals import Tally
from detpost.evaluation.metrics import Matches
from detpost.pipeline import Pipeline

COLUMNS = {
    "ap": "AP",
    "ap50": "AP50",
    "ap75": "AP75",
    "ar100": "AR100",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
}


@dataclasses.dataclass(frozen=True)
class Score:
    name: str
    pipeline: Pipeline
    figures: dict[str, float]
    """The COLUMNS, from 0 to 1, and `postprocess_ms` an image at the config's own threshold."""
    by_class: dict[str, dict[str, float]]
    curves: np.ndarray
    """Precision by (IoU, recall level), averaged over the classes."""
    returned: Matches
    """What the config returns at its own threshold."""

    def as_json(self, per_class: bool) -> dict[str, Any]:
        return {"config": self.name} | self.figures | ({"per_class": self.by_class} if per_class else {})


def score(dataset: Dataset, name: str, pipeline: Pipeline) -> Score:
    matches, own = dataset.trial(pipeline).matches, dataset.trial(pipeline, own_threshold=True)
    weights = dataset.weights
    counts = dataset.counts(pipeline, weights)
    precision, recall = matches.curves(counts, weights)

    def figures(rows: Any, returned: Matches, counts: np.ndarray) -> dict[str, float]:
        means = precision[rows].mean(), precision[rows, 0].mean(), precision[rows, 5].mean(), recall[rows].mean()
        return dict(zip(COLUMNS, map(float, (*means, *Tally.of(returned, counts, weights)))))

    by_class = {}
    for row, i in enumerate(np.flatnonzero(counts)):
        of_class = figures(row, own.matches.where(own.matches.class_ids == i), counts[i])
        by_class[dataset.names[i] if dataset.names else str(i)] = {"labels": int(counts[i])} | of_class
    overall = figures(slice(None), own.matches, counts) | {"postprocess_ms": 1000 * own.seconds / weights.sum()}
    return Score(name, pipeline, overall, by_class, precision.mean(0), own.matches)
