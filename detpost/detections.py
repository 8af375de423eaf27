"""`Detections`: one frozen set of equal-length columns."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from detpost.errors import ArgumentError


@dataclasses.dataclass(frozen=True, eq=False)
class Mask:
    """One object's pixels. Only the part around its box is stored, with that part's top left corner."""

    x: int
    y: int
    pixels: np.ndarray
    image_size: tuple[int, int]  # height, width

    def full(self) -> np.ndarray:
        """A boolean array the size of the image."""
        image = np.zeros(self.image_size, bool)
        image[self.y : self.y + self.pixels.shape[0], self.x : self.x + self.pixels.shape[1]] = self.pixels
        return image

    def rle(self) -> dict[str, Any]:
        """COCO's compressed run-length encoding, as `pycocotools.mask.decode` reads it."""
        height, width = self.image_size
        columns, rows = np.nonzero(np.diff(self.pixels.T, axis=1, prepend=False, append=False))
        edges, times = np.unique((columns + self.x) * height + rows + self.y, return_counts=True)
        edges = edges[(times == 1) & (edges < height * width)]  # a run that goes on in the next column has no edge
        runs = np.diff(edges, prepend=0, append=height * width)
        runs[3:] -= runs[1:-2].copy()
        text = bytearray()
        for run in runs.tolist():
            while not -16 <= run < 16:
                text.append(48 + (run & 31 | 32))
                run >>= 5
            text.append(48 + (run & 31))
        return {"size": [height, width], "counts": text.decode()}


class Detections:
    """Boxes with their scores, classes and any other columns. Index it like an array.

    Attributes:
        boxes: (N, 4) xyxy. For rotated boxes, the upright boxes around them.
        scores: (N,).
        class_ids: (N,) int64; all 0 if not given.
        raw_scores: each score before any stage changed it.
        rows: each detection's row in the model's output, or in the arrays it was made from.
        names: the class names, by id.

    Any other keyword is an extra column, read back as an attribute. detpost itself knows `keypoints`
    (N, K, 3: x, y, confidence), `rotated` (N, 5: cx, cy, w, h, radians) and `masks` (N `Mask`s),
    which are None when absent.
    """

    __slots__ = ("__dict__", "names")  # the instance dict holds the columns and nothing else
    boxes: np.ndarray
    scores: np.ndarray
    class_ids: np.ndarray
    raw_scores: np.ndarray
    rows: np.ndarray
    names: tuple[str, ...]
    keypoints: Any = None
    rotated: Any = None
    masks: Any = None

    def __init__(
        self,
        boxes: ArrayLike,
        scores: ArrayLike,
        class_ids: ArrayLike | None = None,
        *,
        names: Sequence[str] | Mapping[int, str] | None = None,
        **extras: ArrayLike | None,
    ) -> None:
        boxes, scores = _floats("boxes", boxes), _floats("scores", scores)
        if boxes.shape == (0,):
            boxes = boxes.reshape(0, 4)
        if boxes.ndim != 2 or boxes.shape[1] != 4 or scores.ndim != 1:
            raise ArgumentError(f"boxes must have shape (N, 4) and scores (N,), not {boxes.shape} and {scores.shape}")
        class_ids = np.zeros(len(boxes), np.int64) if class_ids is None else _whole_numbers(class_ids)
        columns = {"boxes": boxes, "scores": scores, "class_ids": class_ids, "raw_scores": scores}
        columns["rows"] = np.arange(len(boxes))
        columns.update({key: np.asarray(column) for key, column in extras.items() if column is not None})
        _check_lengths(columns, len(boxes))
        if isinstance(names, Mapping):
            names = [names.get(i, str(i)) for i in range(max(names, default=-1) + 1)]
        self.__dict__.update(columns)
        _set_names(self, () if names is None else tuple(names))

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return self.__dict__.copy()

    @property
    def groups(self) -> np.ndarray:
        """Who competes with whom: `class_ids`, unless a config's `class_groups` joins some classes."""
        return self.__dict__.get("group_ids", self.class_ids)

    @property
    def labels(self) -> list[str]:
        """Each detection's class name, or its class id where there is no name."""
        names = self.names
        return [str(names[i] if 0 <= i < len(names) else i) for i in self.class_ids.tolist()]

    def replace(self, **columns: np.ndarray | None) -> "Detections":
        """A copy with columns set, added or, where None, removed."""
        merged = self.__dict__.copy()
        for key, column in columns.items():
            if column is None:
                merged.pop(key, None)
            else:
                merged[key] = column = np.asarray(column)
                if not column.ndim or len(column) != len(self.scores):
                    _check_lengths(merged, len(self))
        return _assemble(merged, self.names)

    @staticmethod
    def concatenate(parts: Iterable["Detections"]) -> "Detections":
        """Join one or more sets that have the same columns."""
        parts = list(parts)
        if not parts or any(part.__dict__.keys() != parts[0].__dict__.keys() for part in parts):
            raise ArgumentError("concatenate needs one or more Detections with the same columns")
        columns = {key: np.concatenate([part.__dict__[key] for part in parts]) for key in parts[0].__dict__}
        return _assemble(columns, parts[0].names)

    def __getitem__(self, index: Any) -> "Detections":
        columns = self.__dict__.copy()
        is_slice = type(index) is slice
        if not (is_slice or (type(index) is np.ndarray and index.dtype.kind == "i" and index.ndim == 1)):
            index = np.atleast_1d(np.arange(len(self))[index])
        for key, column in columns.items():  # each way is the faster for its kind of column
            columns[key] = column[index] if is_slice or column.ndim == 1 else column.take(index, 0)
        return _assemble(columns, self.names)

    def __len__(self) -> int:
        return len(self.scores)

    if TYPE_CHECKING:  # extra columns

        def __getattr__(self, name: str) -> np.ndarray: ...

    def __setattr__(self, name: str, value: Any = None) -> NoReturn:
        raise dataclasses.FrozenInstanceError(f"Detections is frozen; use replace({name}=...)")

    __delattr__ = __setattr__

    def __reduce__(self) -> tuple[Any, ...]:
        return _assemble, (self.columns, self.names)

    def __repr__(self) -> str:
        shown = [f"{label} {score:.2f}" for label, score in zip(self[:5].labels, self.scores)]
        return f"Detections({len(self)}: {', '.join(shown)}{', ...' if len(self) > 5 else ''})"


_set_names = Detections.__dict__["names"].__set__
_set_columns = Detections.__dict__["__dict__"].__set__


def _assemble(columns: dict[str, np.ndarray], names: tuple[str, ...]) -> Detections:
    detections = object.__new__(Detections)
    _set_columns(detections, columns)
    _set_names(detections, names)
    return detections


def real_array(name: str, values: ArrayLike) -> np.ndarray:
    try:
        array = np.asarray(values)
    except (ValueError, TypeError) as error:
        raise ArgumentError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "fiub":
        raise ArgumentError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def _floats(name: str, values: ArrayLike) -> np.ndarray:
    array = real_array(name, values)
    return array if array.dtype.kind == "f" else array.astype(np.float64)


def _whole_numbers(values: ArrayLike) -> np.ndarray:
    array = real_array("class_ids", values)
    if array.ndim != 1 or (array.dtype.kind == "f" and not (np.isfinite(array) & (array == np.rint(array))).all()):
        raise ArgumentError("class_ids must be a flat array of whole numbers")
    return array.astype(np.int64, copy=False)


def _check_lengths(columns: dict[str, np.ndarray], count: int) -> None:
    for key, column in columns.items():
        if column.shape[:1] != (count,):
            raise ArgumentError(f"{key} must have one entry for each of the {count} boxes, not shape {column.shape}")
