"""`Detections`: one frozen set of equal-length columns."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from detpost.classes import ClassTable, find_class, join_names, names_tuple
from detpost.detections.arrays import class_id_array, clip_boxes, float_array, object_column, to_array
from detpost.detections.supervision_format import from_supervision, to_supervision
from detpost.detections.views import as_dicts, as_table
from detpost.errors import ArgumentError

type Names = Sequence[str] | Mapping[int, str]
type ClassGroups = Mapping[int, int] | Literal["all"] | None
_REQUIRED = ("boxes", "scores", "class_ids", "raw_scores", "rows")
_POSITION = np.dtype(np.intp)
_ORIGIN = ("rows", "tiles", "source_ids")  # together they say where a detection came from, finest first


class _Shared(NamedTuple):
    """What all rows share."""

    names: tuple[str, ...]
    groups: ClassTable | Literal["all"] | None = None
    image_size: tuple[int, int] | None = None


class Detections:
    """Boxes with their scores, classes and any other columns. Index it like an array.

    Attributes:
        boxes: (N, 4) xyxy. For rotated boxes, the upright boxes around them.
        scores: (N,).
        class_ids: (N,) int64; all 0 if not given.
        raw_scores: each score before any stage changed it.
        rows: each detection's row in the model's output, or in the arrays it was made from.

    Any other keyword is an extra column, which is read back as an attribute and follows its boxes.
    detpost itself makes the ones below, which are None where absent.

    Attributes:
        keypoints: (N, K, 3): x, y and a confidence.
        rotated: (N, 5): cx, cy, width, height and radians.
        masks: N `Mask`s.
        mask_logits: on a segmentation model's candidates, the N objects from which `with_masks` builds masks.
        tiles: with slicing, the number of the tile that each came from.
        source_ids: with several models, files or a flip, the number of the source that each came from.
        track_ids: with tracking, the id of the object that each shows.
    """

    __slots__ = ("__dict__", "_shared")  # the instance dict holds the columns and nothing else
    _shared: _Shared
    boxes: np.ndarray
    scores: np.ndarray
    class_ids: np.ndarray
    raw_scores: np.ndarray
    rows: np.ndarray
    keypoints: Any = None
    rotated: Any = None
    masks: Any = None
    mask_logits: Any = None
    tiles: Any = None
    source_ids: Any = None
    track_ids: Any = None

    def __init__(
        self,
        boxes: ArrayLike,
        scores: ArrayLike,
        class_ids: ArrayLike | None = None,
        *,
        names: Names | None = None,
        **extras: ArrayLike | None,
    ) -> None:
        boxes = float_array("boxes", boxes)
        scores = float_array("scores", scores)
        if boxes.shape == (0,):
            boxes = boxes.reshape(0, 4)
        if boxes.ndim != 2 or boxes.shape[1] != 4 or scores.ndim != 1:
            raise ArgumentError(f"boxes must have shape (N, 4) and scores (N,), not {boxes.shape} and {scores.shape}")
        columns = {
            "boxes": boxes,
            "scores": scores,
            "class_ids": np.zeros(len(boxes), np.int64) if class_ids is None else class_id_array(class_ids),
            "raw_scores": scores,
            "rows": np.arange(len(boxes)),
        }
        for key, column in extras.items():
            if column is not None:
                columns[key] = to_array(column)
        for key, column in columns.items():
            _check_length(key, column, len(boxes))
        _set_columns(self, columns)
        _set_shared(self, _Shared(names_tuple(names)))

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """Every column, by name."""
        return self.__dict__.copy()

    @property
    def names(self) -> tuple[str, ...]:
        """The class names, by class id. It is empty where the classes have no names."""
        return self._shared.names

    @property
    def image_size(self) -> tuple[int, int] | None:
        """The height and width of the image, if they are known. A pipeline's detections have them."""
        return self._shared.image_size

    @property
    def labels(self) -> list[str]:
        """Each detection's class name, or its class id where there is no name."""
        names = self.names
        return [str(names[i] if 0 <= i < len(names) else i) for i in self.class_ids.tolist()]

    @property
    def groups(self) -> np.ndarray:
        """Who competes with whom: `class_ids`, unless a config's `class_groups` joins some classes."""
        groups = self._shared.groups
        if groups is None:
            return self.class_ids
        if isinstance(groups, str):
            return np.zeros_like(self.class_ids)
        return groups.look_up(self.class_ids, default=self.class_ids)

    @property
    def xywh(self) -> np.ndarray:
        """The boxes as (N, 4) left, top, width and height, as COCO and OpenCV write them."""
        return np.hstack([self.boxes[:, :2], self.boxes[:, 2:] - self.boxes[:, :2]])

    @property
    def areas(self) -> np.ndarray:
        """Each box's width times its height. A rotated box counts with its own sides."""
        sides = self.xywh[:, 2:] if self.rotated is None else self.rotated[:, 2:4]
        return np.abs(sides.prod(axis=1, dtype=np.result_type(sides, np.float32)))

    def of_class(self, *classes: str | int | Iterable[str | int]) -> Detections:
        """The detections of some classes, given by name or by id: `of_class("car", "truck")`."""
        wanted: list[int] = []
        for given in classes:
            is_one_class = isinstance(given, str) or not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0
            items: Iterable[Any] = [given] if is_one_class else given  # type: ignore[assignment]
            for item in items:
                wanted += find_class(item, self.names) if isinstance(item, str) else [int(item)]
        return self[np.isin(self.class_ids, wanted)]

    def best_first(self) -> Detections:
        """The same detections by falling score. Of equal scores, the one that the model gave first comes first."""
        origin = [self.__dict__[key] for key in _ORIGIN if key in self.__dict__]
        return self[np.lexsort([*origin, -self.scores])]

    def replace(self, *, names: Names | None = None, **columns: ArrayLike | None) -> Detections:
        """A copy with other class names, or with columns set, added or, where None, removed."""
        merged = self.__dict__.copy()
        for key, column in columns.items():
            if column is not None:
                array = column if type(column) is np.ndarray else to_array(column)
                _check_length(key, array, len(self.scores))
                merged[key] = class_id_array(array) if key == "class_ids" else array
            elif key in _REQUIRED:
                raise ArgumentError(f"the column {key} cannot be removed")
            else:
                merged.pop(key, None)
        shared = self._shared if names is None else self._shared._replace(names=names_tuple(names))
        return _assemble(merged, shared)

    def take(self, positions: Any, **columns: np.ndarray) -> Detections:
        """A quicker `self[positions].replace(**columns)`, for new arrays of boxes or scores."""
        if type(positions) is not np.ndarray or positions.dtype != _POSITION or positions.ndim != 1:
            positions = self._positions(positions)
        taken = self.__dict__.copy()
        for key, column in self.__dict__.items():
            if key not in columns:  # each way is the faster for its kind of column
                taken[key] = column[positions] if column.ndim == 1 else column.take(positions, 0)
        for key, column in columns.items():
            _check_length(key, column, len(positions))
            taken[key] = column
        return _assemble(taken, self._shared)

    def with_class_groups(self, groups: ClassGroups) -> Detections:
        """A copy whose `groups` follow a mapping from class id to group, or are all one, or, for None, the classes."""
        table = groups if isinstance(groups, str) else ClassTable(groups) if groups else None
        return _assemble(self.__dict__.copy(), _Shared(self.names, table, self.image_size))

    def with_metadata_of(self, other: Detections) -> Detections:
        """A copy with the class groups and the image size of `other`, and with its names if these have none."""
        if self._shared is other._shared:
            return self
        return _assemble(self.__dict__.copy(), other._shared._replace(names=self.names or other.names))

    def with_image_size(self, image_size: Sequence[int]) -> Detections:
        """A copy that knows its image's height and width."""
        size = (int(image_size[0]), int(image_size[1]))
        return _assemble(self.__dict__.copy(), _Shared(self.names, self._shared.groups, size))

    def clipped(self) -> Detections:
        """A copy whose boxes end at the edges of the image, if its size is known."""
        if self.image_size is None:
            return self
        return self.replace(boxes=clip_boxes(self.boxes, self.image_size))

    def with_masks(self) -> Detections:
        """A copy in which `mask_logits` are built into `masks`, each inside its box as that is now.

        Building is slow, so a pipeline does it for the final detections only. Without `mask_logits`, nothing changes.
        """
        if self.mask_logits is None:
            return self
        masks = object_column(logits.mask_inside(box) for logits, box in zip(self.mask_logits, self.boxes))
        return self.replace(masks=masks, mask_logits=None)

    def to_dicts(self) -> list[dict[str, Any]]:
        """A dict for each detection, as in detections.jsonl. `pandas.DataFrame` takes the list."""
        return as_dicts(self.__dict__, self.labels)

    def to_supervision(self) -> Any:
        """The same as a `supervision.Detections`, with class names, masks, rotated boxes, track ids and extras."""
        return to_supervision(self.with_masks().columns, self.labels)

    @staticmethod
    def from_supervision(detections: Any) -> Detections:
        """The same as one of supervision's `Detections`. Where that has no confidence, every score is 1."""
        return Detections(**from_supervision(detections))

    @staticmethod
    def concatenate(parts: Iterable[Detections]) -> Detections:
        """Join one or more sets that have the same columns.

        Where their names differ, classes meet by name and are numbered anew, so every label stays true.
        """
        parts = list(parts)
        if not parts or any(part.__dict__.keys() != parts[0].__dict__.keys() for part in parts):
            raise ArgumentError("concatenate needs one or more Detections with the same columns")
        if any(part.names is not parts[0].names for part in parts):
            parts = _with_joint_names(parts)
        columns = {key: np.concatenate([part.__dict__[key] for part in parts]) for key in parts[0].__dict__}
        return _assemble(columns, parts[0]._shared)

    def __getitem__(self, index: Any) -> Detections:
        if type(index) is slice:
            return _assemble({key: column[index] for key, column in self.__dict__.items()}, self._shared)
        return self.take(index)

    def _positions(self, index: Any) -> np.ndarray:
        # `labels` is a list, so `labels == "person"` is a single False, for which NumPy would select nothing.
        if isinstance(index, bool | np.bool_ | str):
            raise ArgumentError(f"cannot index Detections with {index!r}; to select a class, use of_class('person')")
        if hasattr(index, "detach"):
            index = to_array(index)
        return np.atleast_1d(np.arange(len(self))[index])

    def __len__(self) -> int:
        return len(self.scores)

    if TYPE_CHECKING:  # extra columns

        def __getattr__(self, name: str) -> np.ndarray: ...

    def __setattr__(self, name: str, value: Any = None) -> NoReturn:
        raise dataclasses.FrozenInstanceError(f"Detections is frozen; use replace({name}=...)")

    __delattr__ = __setattr__

    def __reduce__(self) -> tuple[Any, ...]:
        return _assemble, (self.columns, self._shared)

    def __repr__(self) -> str:
        return as_table(self.__dict__, self.labels)


# The slots' own setters, which get past the frozen `__setattr__` at the least cost.
_set_shared = Detections.__dict__["_shared"].__set__
_set_columns = Detections.__dict__["__dict__"].__set__


def _assemble(columns: dict[str, np.ndarray], shared: _Shared) -> Detections:
    """A `Detections` of columns that are known to be sound, without the constructor's checks."""
    detections = object.__new__(Detections)
    _set_columns(detections, columns)
    _set_shared(detections, shared)
    return detections


def unchecked_detections(
    columns: dict[str, np.ndarray], names: tuple[str, ...], image_size: tuple[int, int] | None
) -> Detections:
    """A `Detections` of all its `columns`, which must be sound. It is several times quicker than the constructor."""
    return _assemble(columns, _Shared(names, None, image_size))


def _with_joint_names(parts: list[Detections]) -> list[Detections]:
    name_lists = list(dict.fromkeys(part.names for part in parts if part.names))
    if len(name_lists) <= 1:  # ids without names can only mean those of the one list
        return [part.replace(names=name_lists[0] if name_lists else ()) for part in parts]
    joint, new_ids = join_names([part.names for part in parts])
    for part in parts:
        if np.any((part.class_ids < 0) | (part.class_ids >= len(part.names))):
            raise ArgumentError("these Detections have different names, and some class ids have none; name them all")
    return [part.replace(names=joint, class_ids=ids[part.class_ids]) for part, ids in zip(parts, new_ids)]


def _check_length(key: str, column: np.ndarray, count: int) -> None:
    if not column.ndim or len(column) != count:
        raise ArgumentError(f"{key} must have one entry for each of the {count} boxes, not shape {column.shape}")
