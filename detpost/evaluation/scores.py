"""`Score`: one config's figures."""

import dataclasses
from typing import Any

import numpy as np

from detpost.evaluation.dataset import Dataset
from detpost.evaluation.goals import average_precision
from detpost.evaluation.metrics import AT_50, AT_75, Curves, Matches, match_by_size
from detpost.evaluation.similarity import Found, RotatedIoU
from detpost.evaluation.thresholds import Tally
from detpost.pipeline import Pipeline

type Figures = dict[str, float]


@dataclasses.dataclass(frozen=True, repr=False)
class Score:
    """One row of `detpost eval`. Each of the `figures` can also be read as an attribute, as in `score.ap`.

    Attributes:
        name: the config's, or the source's.
        figures: by their keys in `--json`. All but the times are from 0 to 1.
        by_class: by class name, its number of `labels` and the figures of its boxes.
        precision_curves: by IoU threshold and recall level, averaged over the classes.
        matches: of the boxes, at the COCO protocol's score threshold.
        returned: of the boxes that the config returns at its own threshold.
    """

    name: str
    pipeline: Pipeline
    figures: Figures
    by_class: dict[str, Figures]
    precision_curves: np.ndarray
    matches: Matches
    returned: Matches

    def to_dict(self, per_class: bool = False) -> dict[str, Any]:
        """The row as `--json` prints it."""
        return {"config": self.name} | self.figures | ({"per_class": self.by_class} if per_class else {})

    def __getattr__(self, name: str) -> float:
        if name not in self.__dict__.get("figures", ()):
            raise AttributeError(f"this Score has no {name!r}")
        return self.figures[name]

    def __repr__(self) -> str:
        return f"Score({self.name!r}, ap={self.ap:.4f}, f1={self.f1:.4f})"


def score(dataset: Dataset, name: str, pipeline: Pipeline) -> Score:
    """Score a pipeline by every shape that it shares with the labels."""
    weights = dataset.weights
    counts = dataset.counts(pipeline, weights)
    found = dataset.detect(pipeline)
    matches = dataset.match(found)
    returned = dataset.trial(pipeline, own_threshold=True)
    curves = matches.curves(counts, weights)
    # `ar100` is always there, and never counts more detections than its name says.
    recall_at_100 = matches.capped(min(dataset.cap, 100)).curves(counts, weights).recall

    def box_figures(rows: int | slice, tally: Tally) -> Figures:
        figures = _average_precisions(Curves(curves.precision[rows], curves.recall[rows]))
        figures["ar100"] = float(recall_at_100[rows].mean())
        figures[f"ar{dataset.cap}"] = float(curves.recall[rows].mean())
        return figures | {"precision": tally.precision, "recall": tally.recall, "f1": tally.f1}

    by_class = {}
    for row, class_id in enumerate(np.flatnonzero(counts)):
        tally = Tally.of(returned.where(returned.class_ids == class_id), counts[class_id], weights)
        class_name = dataset.names[class_id] if dataset.names else str(class_id)
        by_class[class_name] = {"labels": int(counts[class_id])} | box_figures(row, tally)

    figures = box_figures(slice(None), Tally.of(returned, counts, weights))
    figures |= _by_size(dataset, found, counts > 0)
    for shape in list(dataset.shapes)[1:]:
        shape_counts = dataset.counts(pipeline, weights, shape)
        if shape_counts.any():
            own = _average_precisions(dataset.match(found, shape).curves(shape_counts, weights))
            figures |= {f"{shape.removesuffix('s')}_{key}": value for key, value in own.items()}
    figures["postprocess_ms"] = dataset.postprocess_ms(pipeline)
    figures["model_ms"] = 1000 * dataset.sets.get(pipeline).model_seconds
    return Score(name, pipeline, figures, by_class, curves.precision.mean(axis=0), matches, returned)


def _average_precisions(curves: Curves) -> Figures:
    precision = curves.precision
    means = {"ap": precision, "ap50": precision[..., AT_50, :], "ap75": precision[..., AT_75, :]}
    return {key: float(values.mean()) for key, values in means.items()}


def _by_size(dataset: Dataset, found: Found, is_wanted: np.ndarray) -> Figures:
    """`ap_small`, `ap_medium` and `ap_large`, for the sizes that have objects of the wanted classes."""
    similarity = dataset.shapes["boxes"]
    if isinstance(similarity, RotatedIoU):
        areas = np.concatenate([detections.areas for _, detections in found.by_image])
    else:
        areas = np.prod(found.boxes[:, 2:] - found.boxes[:, :2], axis=1, dtype=np.float64)
    figures = {}
    for size, (truth, matches) in match_by_size(similarity, found, areas).items():
        counts = truth.counts(dataset.weights) * is_wanted
        if counts.any():
            figures[f"ap_{size}"] = average_precision(matches.capped(dataset.cap), counts, dataset.weights)
    return figures
