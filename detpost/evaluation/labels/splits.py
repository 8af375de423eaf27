"""Which images belong to `train`, `val` and `test`, and which of those are scored."""

import os
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from detpost.documents import MEGABYTE, read_lines
from detpost.errors import LabelError, listing, unknown
from detpost.evaluation.labels.pairing import closest_names
from detpost.media.images import SUFFIXES
from detpost.media.sources import Input

MAX_LIST_BYTES = 256 * MEGABYTE
SPLITS = ("val", "test", "train")  # the first of these that has labelled images is scored by default
SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_FILLER_WORDS = ("set", "data", "dev", "images", "labels", "annotations", "coco")
_LIST_FOLDERS = (".", "ImageSets", "ImageSets/Main")

type Splits = dict[str, set[Input]]


def split_named(name: str) -> str | None:
    """The split that a name such as `valid`, `train2017`, `obj_test_data` or `instances_val` stands for."""
    words = [word for word in re.findall("[a-z]+", name.lower()) if word not in _FILLER_WORDS]
    return SPLIT_WORDS.get(words[-1]) if words else None


def splits_by_folder(images: list[Input], label_names: dict[Input, str]) -> Splits:
    """Splits from the folders that the images, or else their labels, lie in."""
    splits: Splits = defaultdict(set)
    for image in images:
        folders = [*label_names.get(image, "").split("/")[:-1], *image.name.split("/")[:-1]]
        if split := next(filter(None, map(split_named, reversed(folders))), None):
            splits[split].add(image)
    return splits


def find_lists(folder: Path) -> dict[str, list[Path]]:
    """Lists of images such as Darknet's train.txt and VOC's ImageSets/Main/val.txt, in a folder or the one above."""
    for root in (folder, Path(os.path.abspath(folder)).parent):
        lists: dict[str, list[Path]] = defaultdict(list)
        for subfolder in _LIST_FOLDERS:
            for word, split in SPLIT_WORDS.items():
                paths = (root / subfolder / f"{stem}.txt" for stem in (word, word.title()))
                lists[split] += filter(os.path.isfile, paths)
        if any(lists.values()):
            return lists
    return {}


def splits_by_place(images: list[Input], places: dict[str, list[Path]]) -> Splits:
    """Splits from the folders, and the lists of images, that make up each."""
    splits: Splits = defaultdict(set)
    splits_of_line: dict[str, set[str]] = defaultdict(set)
    by_folder: dict[str, list[Input]] = defaultdict(list)
    for image in images:
        by_folder[os.path.dirname(image.path)].append(image)
    for split, paths in places.items():
        for path in paths:
            if path.is_dir():
                splits[split].update(_images_under(path, by_folder))
            else:
                for line in _listed_images(path):
                    splits_of_line[line].add(split)
    for image, (_, lines) in closest_names(images, splits_of_line).items():
        for split in set().union(*(splits_of_line[line] for line in lines)):
            splits[split].add(image)
    return {split: members for split, members in splits.items() if members}


def choose_split(splits: Splits, labelled: Collection[Input], wanted: str | None, origin: Path) -> str | None:
    """The split to score, or None for all images."""
    available = [split for split in SPLITS if not splits.get(split, set()).isdisjoint(labelled)]
    if wanted is None:
        return next(iter(available), None)
    name = wanted.strip().lower()
    if name == "all":
        return None
    if name not in SPLIT_WORDS:
        raise LabelError(unknown("split", wanted, [*sorted(SPLITS), "all"]))
    if SPLIT_WORDS[name] not in available:
        found = f"they are in {listing(available)}" if available else "these labels have no splits"
        raise LabelError(f"{origin}: none of the labelled images is in the split {name}: {found}; change --split")
    return SPLIT_WORDS[name]


def _images_under(folder: Path, by_folder: dict[str, list[Input]]) -> list[Input]:
    real = folder.resolve()
    inside = (
        name for name in by_folder if Path(name).is_relative_to(folder) or Path(name).resolve().is_relative_to(real)
    )
    return [image for name in inside for image in by_folder[name]]


def _listed_images(path: Path) -> list[str]:
    """The names in a list. VOC's have no suffix, and get one so that a dot within them is not taken for it."""
    lines = [line.replace("\\", "/") for line in read_lines(path, MAX_LIST_BYTES) if line]
    return [line if os.path.splitext(line)[1].lower() in SUFFIXES else f"{line}.txt" for line in lines]
