"""`TracedDetections`: detections whose columns are the arrays of a graph."""

import dataclasses
from collections.abc import Sequence

import ndonnx as ndx

from detpost.export.arrays import Array, by_score, flatnonzero, size, take

_OPTIONAL = ("keypoints", "rotated")


@dataclasses.dataclass(frozen=True)
class TracedDetections:
    """What a stage's `export` hook works on. As with `Detections`, index it, and read each column as an attribute.

    Attributes:
        columns: boxes, scores, class_ids, groups, raw_scores and rows, and perhaps keypoints, rotated and others.
        names: the class names, by class id.
        image_size: an array of the height and the width, or None in a graph that has no image.
    """

    columns: dict[str, Array]
    names: tuple[str, ...] = ()
    image_size: Array | None = None

    def __getattr__(self, name: str) -> Array:
        if name in self.columns or name in _OPTIONAL:
            return self.columns.get(name)
        raise AttributeError(f"traced detections have no {name!r}")

    def __getitem__(self, index: Array) -> TracedDetections:
        """The detections at some positions, or where a condition holds."""
        rows = flatnonzero(index) if index.dtype == ndx.bool else index
        return self.replace(**{name: take(column, rows) for name, column in self.columns.items()})

    @property
    def count(self) -> Array:
        """How many there are."""
        return size(self.scores)

    def replace(self, **columns: Array) -> TracedDetections:
        """A copy with some columns set or added."""
        return dataclasses.replace(self, columns=self.columns | columns)

    def above(self, threshold: Array) -> TracedDetections:
        """Those whose scores are greater than a threshold."""
        return self[self.scores > threshold]

    def by_score(self) -> TracedDetections:
        """The same by falling score. Equal scores keep their order."""
        return self[by_score(self.scores)]

    def best_first(self) -> TracedDetections:
        """The same by falling score. Of equal scores, the one that the model gave first comes first."""
        by_row = ndx.argsort(self.rows, stable=True)
        return self[take(by_row, by_score(take(self.scores, by_row)))]

    def clipped(self) -> TracedDetections:
        """A copy whose boxes end at the edges of the image, if there is one."""
        if self.image_size is None:
            return self
        limits = take(ndx.astype(self.image_size, ndx.float32), ndx.asarray([1, 0, 1, 0]))
        return self.replace(boxes=ndx.minimum(ndx.maximum(self.boxes, 0.0), limits))

    @staticmethod
    def concatenate(parts: Sequence[TracedDetections]) -> TracedDetections:
        """Join sets that have the same columns."""
        return parts[0].replace(
            **{name: ndx.concat([part.columns[name] for part in parts]) for name in parts[0].columns}
        )
