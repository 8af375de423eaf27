"""What every reader of labels gives, and how it reads a number."""

import dataclasses
import math
from array import array
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from detpost.documents import MEGABYTE
from detpost.errors import LabelError
from detpost.segments import Segment

MAX_DATASET_BYTES = 2048 * MEGABYTE  # a file with the labels of all images
MAX_FILE_BYTES = 16 * MEGABYTE  # a file with the labels of one
MAX_NUMBER = 1e9  # beyond any image, yet its square does not overflow

PLAIN = 0  # an object to find
CROWD = 1  # a region of many objects: it is never missed, and no detection on it counts
DIFFICULT = 2  # one object that is never missed, and whose detection does not count

type Size = tuple[int, int]  # height, width


class Annotation(NamedTuple):
    """One labelled object, in pixels."""

    label: str | int  # the class's name, or its id where the labels have no names
    box: tuple[float, ...]  # xyxy; the upright bounds of any other shape
    kind: int = PLAIN
    area: float | None = None  # where the labels state it
    rotated: tuple[float, ...] | None = None  # cx, cy, w, h, radians clockwise
    segment: Segment | None = None
    keypoints: array | None = None  # x, y, visibility, x, y, visibility...


@dataclasses.dataclass(slots=True)
class ImageLabels:
    """The labels of one image."""

    annotations: list[Annotation] = dataclasses.field(default_factory=list)
    size: Size | None = None  # where the labels state it
    empty_boxes: int = 0  # how many annotations had no box
    other_shapes: int = 0  # how many were points, lines or the like
    repeated_boxes: int = 0
    repeated_listings: int = 0  # how many more times than once the labels list this image

    def add(self, annotation: Annotation | None) -> None:
        """Keep an annotation, or count it as empty if it is None or has no area."""
        if annotation is None or annotation.box[0] == annotation.box[2] or annotation.box[1] == annotation.box[3]:
            self.empty_boxes += 1
        else:
            self.annotations.append(annotation)

    def merge_repeats(self) -> None:
        """Keep one of each set of annotations that have the same class and shape."""
        by_box: dict[tuple[Any, ...], list[Annotation]] = {}
        kept = []
        for annotation in self.annotations:
            twins = by_box.setdefault((annotation.label, annotation.kind, annotation.box), [])
            if twins and any(_shape(twin) == _shape(annotation) for twin in twins):
                self.repeated_boxes += 1
            else:
                twins.append(annotation)
                kept.append(annotation)
        self.annotations = kept


@dataclasses.dataclass
class Labels:
    """The labels of a set of images."""

    format: str
    images: dict[str, ImageLabels]  # by the image's name, or by the label file's
    class_names: list[str] = dataclasses.field(default_factory=list)  # in order, where the labels list their classes
    names_file: str = ""  # the file that lists them


def count_oddities(images: Iterable[ImageLabels]) -> list[str]:
    """Phrases that say what was merged or skipped, such as 'skipped 1 empty box'."""
    counts: Counter[tuple[str, str, str]] = Counter()
    for image in images:
        counts["merged", "repeated image", "repeated images"] += image.repeated_listings
        counts["merged", "repeated box", "repeated boxes"] += image.repeated_boxes
        counts["skipped", "empty box", "empty boxes"] += image.empty_boxes
        counts["skipped", "shape that is no object", "shapes that are no objects"] += image.other_shapes
    return [f"{verb} {counted(count, one, several)}" for (verb, one, several), count in counts.items() if count]


def counted(count: int, one: str, several: str) -> str:
    """A count with the right form of its noun."""
    return f"{count:,} {one if count == 1 else several}"


def parse_numbers(values: Any, origin: str) -> list[float]:
    """Finite numbers from numbers or text, which may have a decimal comma. `origin` names the place for an error."""
    try:
        numbers = [float(value.replace(",", ".") if isinstance(value, str) else value) for value in values]
        if math.hypot(*numbers) < MAX_NUMBER:  # false for NaN too
            return numbers
    except TypeError, ValueError, OverflowError:
        pass
    raise LabelError(f"{origin}: expected numbers, not {values!r:.80}")


def parse_size(height: Any, width: Any, origin: str) -> Size | None:
    """An image's stated size. Tools write nothing, or 0, where they do not know it."""
    height, width = parse_numbers([height or 0, width or 0], origin)
    return (round(height), round(width)) if height and width else None


def is_true(value: Any) -> bool:
    """Whether a flag such as `iscrowd` or `difficult` is set, in any of the ways that tools write it."""
    return str(value).strip().lower() in ("1", "1.0", "true")


def _shape(annotation: Annotation) -> tuple[Any, ...]:
    return annotation.rotated, annotation.segment, annotation.keypoints
