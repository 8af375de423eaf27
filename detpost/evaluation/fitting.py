"""Preparing the examples from which a stage's `fit` learns."""

import threading
from collections.abc import Callable

import numpy as np

from detpost.detections import Detections
from detpost.evaluation.dataset import Dataset
from detpost.evaluation.labels import PLAIN
from detpost.pipeline import Pipeline
from detpost.postprocess import Context, Example, Stage

_DEPTH = 2  # times the detections that are scored: a fitted stage may lift any of these into the best


class _Recorder(Stage):
    """Stands where the fitted stage will, and passes on what it is given."""

    method = "recorder"
    record: Callable[[Detections, Context], None]

    def apply(self, detections: Detections, context: Context) -> Detections:
        self.record(detections, context)
        return detections


def collect_examples(dataset: Dataset, pipeline: Pipeline, shape: str) -> dict[int, Example]:
    """By image number: what a stage at the end of the pipeline's would be given, and how right that is."""
    latest = threading.local()

    def record(detections: Detections, context: Context) -> None:
        best = np.arange(min(len(detections), _DEPTH * dataset.depth))  # a slice would keep the rest in memory
        latest.given = detections.best_first()[best], context

    stages = [*pipeline.postprocess.stages, _Recorder(record=record)]
    recording = pipeline.with_config(pipeline.config.model_copy(update={"postprocess": stages}))
    postprocess = dataset.protocol(recording)

    def given_to_recorder(candidates: Detections) -> tuple[Detections, Context]:
        postprocess.run(candidates)
        return latest.given

    numbers, given = zip(*dataset.map(given_to_recorder, recording))
    found = dataset.gather([(number, detections) for number, (detections, _) in zip(numbers, given)])
    matches = dataset.match(found, shape)

    ends = np.cumsum([len(detections) for detections, _ in given])[:-1]
    outcomes = zip(np.split(matches.quality, ends), np.split(matches.ignored == 0, ends))
    examples = {}
    for number, (detections, context), (quality, counts) in zip(numbers, given, outcomes):
        examples[number] = Example(detections[counts], context, quality[counts], labelled_objects(dataset, number))
    return examples


def labelled_objects(dataset: Dataset, number: int) -> Detections:
    """The objects that are to be found in an image. `rows` are the truth's."""
    truth = dataset.truth
    rows = np.arange(truth.starts[number], truth.starts[number + 1])
    rows = rows[truth.kinds[rows] == PLAIN]
    shapes = {"rotated": truth.rotated, "keypoints": truth.keypoints}
    columns = {key: column[rows] for key, column in shapes.items() if column is not None}
    return Detections(
        truth.boxes[rows], np.ones(len(rows)), truth.class_ids[rows], names=truth.names, rows=rows, **columns
    )
