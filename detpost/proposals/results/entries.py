"""What every format of results is read into."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detpost.detections import Detections, object_column
from detpost.documents import MEGABYTE
from detpost.errors import ConfigError
from detpost.masks import Mask
from detpost.segments import Segment, rasterise

MAX_RESULTS_BYTES = 2048 * MEGABYTE
type Size = tuple[int, int]
"""Height and width."""


class Row(NamedTuple):
    """One detection, as it stands in a file."""

    box: Sequence[float]
    """xyxy."""
    score: float
    class_id: int
    rotated: Sequence[float] | None = None
    keypoints: np.ndarray | None = None
    """(K, 3)."""
    segment: Segment | None = None


class Columns(NamedTuple):
    """What detections have besides an upright box."""

    rotated: bool = False
    masks: bool = False
    keypoint_count: int = 0


@dataclasses.dataclass(frozen=True, slots=True)
class StoredMask:
    """A mask from a file. It takes the place of a model's `mask_logits`, so that only kept masks become pixels."""

    segment: Segment
    image_size: Size

    def mask_inside(self, box: np.ndarray) -> Mask:
        """The whole mask, which was cut to its own box before it was stored."""
        return rasterise(self.segment, self.image_size)


@dataclasses.dataclass(slots=True, eq=False)
class Entry:
    """What a file holds for one image, video frame or page.

    Attributes:
        name: the image's path or stem, with forward slashes, or its id.
        index: the frame or the page.
        size: the size that the file states for the image.
        error: why the image has no detections, if it could not be read when the file was made.
        found: None if there are none. Masks are in the column `segments`.
        file: in a folder, the file that it was read from. a_1.txt is both the image a_1 and a frame of a.
    """

    name: str
    index: int | None = None
    size: Size | None = None
    error: str | None = None
    found: Detections | None = None
    file: str | None = None

    @property
    def is_empty(self) -> bool:
        """Whether nothing was found in the image."""
        return self.found is None

    def in_pixels(self, size: Size) -> Detections | None:
        """The detections on an image of this size."""
        return self.found


@dataclasses.dataclass
class Results:
    """A whole file or folder of detections.

    Attributes:
        files: those that were read, apart from the labels.
        names: the class names by id, if they could be found.
        class_ids: the classes that occur, where nothing says which ones the model knew.
        lists_all_images: whether an image with no detections has an entry too.
    """

    entries: list[Entry]
    files: list[Path]
    columns: Columns
    names: tuple[str, ...] = ()
    class_ids: tuple[int, ...] | None = None
    lists_all_images: bool = False


def to_detections(rows: Sequence[Row]) -> Detections | None:
    """One image's rows as columns. Raises a ValueError if they are not sound."""
    if not rows:
        return None
    boxes, scores, class_ids, rotated, keypoints, segments = zip(*rows)
    extras = {}
    if any(box is not None for box in rotated):
        extras["rotated"] = np.array(rotated, np.float64).reshape(len(rows), 5)
    if (first := next((points for points in keypoints if points is not None), None)) is not None:
        unseen = np.zeros_like(first)
        extras["keypoints"] = np.stack([unseen if points is None else points for points in keypoints])
    if any(segments):
        extras["segments"] = object_column(segment or () for segment in segments)
    found = Detections(np.array(boxes, np.float64), np.array(scores, np.float64), class_ids, **extras)  # type: ignore[arg-type]
    check_values(found.scores, found.class_ids)
    return found


def check_values(scores: np.ndarray, class_ids: np.ndarray) -> None:
    """Raise a ValueError for a score or a class id that cannot be one."""
    is_wrong = (scores < 0) | (scores > 1)
    if is_wrong.any():
        raise ValueError(f"a score is {scores[is_wrong][0]:g}, but scores must be from 0 to 1")
    if (class_ids < 0).any():
        raise ValueError(f"a class id is {class_ids.min()}, but they count from 0")


def columns_of(entries: Sequence[Entry], path: Path) -> Columns:
    """What the entries' detections have. A row may lack its mask or its keypoints, but not its angle."""
    found = [entry.found for entry in entries if entry.found is not None]
    are_rotated = {each.rotated is not None for each in found}
    counts = {each.keypoints.shape[1] for each in found if each.keypoints is not None}
    if len(are_rotated) > 1 or len(counts) > 1:
        problem = "its detections differ in their number of keypoints, or only some are rotated"
        raise ConfigError(f"{path}: {problem}; give each model's results a file of their own")
    return Columns(True in are_rotated, any("segments" in each.columns for each in found), max(counts, default=0))


def occurring_classes(entries: Sequence[Entry]) -> tuple[int, ...]:
    """The class ids that the entries' detections have, ascending."""
    found = (entry.found for entry in entries if entry.found is not None)
    return tuple(sorted({class_id for each in found for class_id in each.class_ids.tolist()}))
