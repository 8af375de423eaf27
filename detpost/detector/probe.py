"""`Probe`: what a family of models may look at to recognise a file, and tests of what its values look like."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from detpost.detector.grid import Size, count_rows, usual_strides
from detpost.errors import listing

if TYPE_CHECKING:
    from detpost.detector.graph import Graph

_STRIDES = (2, 4, 8, 16, 32, 64, 128)
_MAX_OFFSET = 16  # no offset from a cell, logarithm of a size or fraction of the input is larger
_SCORE_SLACK = 0.01  # quantisation and float16 may carry a probability this far past 0 or 1
_MAX_INVERTED_SHARE = 0.02
_MIN_ROWS_FOR_A_TREND = 32


@dataclasses.dataclass(frozen=True)
class Probe:
    """A model's outputs for a noise image, and what its file says.

    Attributes:
        outputs: the arrays by name, with their batch axis.
        size: the input's height and width in that run.
        metadata: the file's own keys and values.
        inputs: the names of all inputs.
        any_size: whether the input's height and width are dynamic.
        graph: call it for the model's `Graph`. The file is parsed at the first call.
        path: the ONNX file, unless the model is built in.
    """

    outputs: dict[str, np.ndarray]
    size: Size
    metadata: Mapping[str, str]
    inputs: tuple[str, ...]
    any_size: bool
    graph: Callable[[], "Graph"]  # noqa: UP037 (unquoted, `inspect.signature(Probe)` would fail)
    path: Path | None = None

    def shaped(self, ndim: int, width: int | None = None) -> list[str]:
        """The outputs with this many axes and, if given, this many values on the last."""
        return [
            name for name, output in self.outputs.items() if output.ndim == ndim and width in (None, output.shape[-1])
        ]

    def strides(self, rows: int, rows_per_cell: int = 1) -> tuple[int, ...] | None:
        """The usual pyramid that has this many rows at the input's size."""
        return usual_strides(self.size, rows, rows_per_cell)

    def level_strides(self, cell_counts: Iterable[int]) -> tuple[int, ...] | None:
        """The strides, finest first, of levels with these numbers of cells. None unless each has one of its own."""
        stride_by_count = {count_rows(self.size, [stride]): stride for stride in reversed(_STRIDES)}
        counts = sorted(cell_counts, reverse=True)
        if not counts or len(set(counts)) < len(counts) or not stride_by_count.keys() >= set(counts):
            return None
        return tuple(stride_by_count[count] for count in counts)

    def __str__(self) -> str:
        shapes = [f"{name} [{','.join(map(str, output.shape))}]" for name, output in self.outputs.items()]
        return listing(shapes, 12)


def in_pixels(boxes: np.ndarray) -> bool:
    """Whether box values are too large to be offsets from a cell, or fractions of the input."""
    return bool(np.any(boxes > _MAX_OFFSET))


def like_scores(values: np.ndarray) -> bool:
    """Whether all values lie from 0 to 1."""
    return not np.any((values < -_SCORE_SLACK) | (values > 1 + _SCORE_SLACK))


def like_corners(boxes: np.ndarray) -> bool:
    """Whether nearly every row has x2 >= x1 and y2 >= y1."""
    inverted = np.sum(boxes[..., 2:4] < boxes[..., :2])
    return bool(inverted <= _MAX_INVERTED_SHARE * boxes[..., 0].size)


def like_class_ids(values: np.ndarray) -> bool:
    """Whether all values are whole numbers."""
    return bool(np.all(values == np.rint(values)))


def runs_down_the_image(boxes: np.ndarray) -> bool:
    """Whether y, the second column, grows from row to row of a dense head, as decoded boxes do and offsets do not."""
    y = boxes[: len(boxes) // 5, 1].astype(np.float64)  # the finest level's first anchor has over a fifth of the rows
    return bool(len(y) > _MIN_ROWS_FOR_A_TREND and y.std() > 0 and np.corrcoef(y, np.arange(len(y)))[0, 1] > 0.9)


def like_background(rows: np.ndarray, quantile: float = 0.5) -> np.ndarray:
    """For each column, whether it looks like a score on an image with no objects: mostly a low probability or logit."""
    typical = np.quantile(rows.astype(np.float32), quantile, axis=0)
    probabilities = (rows.min(axis=0) >= 0) & (rows.max(axis=0) <= 1)
    return np.where(probabilities, typical < 0.12, typical < -2)  # sigmoid(-2) is 0.12


def leading_scores(rows: np.ndarray) -> int:
    """How many columns, from the first on, hold only values from 0 to 1."""
    for column in range(rows.shape[1]):
        if not like_scores(rows[:, column]):
            return column
    return int(rows.shape[1])


def score_coding(values: Iterable[np.ndarray]) -> str:
    """The `score_coding` for these score columns: they are probabilities already, or else logits."""
    return "probability" if all(like_scores(part) for part in values) else "sigmoid"
