"""Giving each image its labels.

A label file belongs to the image with the same name. If names repeat, the folders decide: `labels/a/1.txt` goes
with `images/a/1.jpg`. The names in a COCO file or in a list of images are matched in the same way.
"""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from detpost.errors import LabelError, listing
from detpost.media.sources import Input

# These folders say what kind of file lies in them, not which image it is about.
_KIND_FOLDERS = {"", ".", "..", "images", "labels", "jpegimages", "annotations"}
_FOLDER_SPELLINGS = {"valid": "val", "validation": "val"}

type Key = tuple[str, bool]  # the end of a path, and whether that is spelt exactly


def loose_stem(name: str) -> str:
    """A file's name without its folders, its suffix, its letter case and the encoding of its accents."""
    return _loose(os.path.splitext(name.rpartition("/")[2])[0])


def closest_names(images: list[Input], names: Collection[str]) -> dict[Input, tuple[Key, list[str]]]:
    """For each image that has any, the names that share the longest end of its path, and that end."""
    by_key: dict[Key, list[str]] = defaultdict(list)
    without_folder: dict[Key, list[str]] = defaultdict(list)
    most_folders = 0
    for name in names:
        folders = _folders(name)
        most_folders = max(most_folders, len(folders))
        for key in _keys(name, folders):
            by_key[key].append(name)
            if not folders:
                without_folder[key].append(name)

    closest = {}
    for image in images:
        path = image.path.replace(os.sep, "/")
        folders = _folders(path)[-most_folders:] if most_folders else []
        if longest := next((key for key in _keys(path, folders) if key in by_key), None):
            closest[image] = (longest, by_key[longest])

    # Once the names are seen to mirror the images' folders, train/1.txt is not for val/1.jpg.
    if any("/" in end for (end, _), _ in closest.values()):
        for image, (key, _) in list(closest.items()):
            if "/" not in key[0]:
                closest[image] = (key, without_folder[key])
    return {image: (key, found) for image, (key, found) in closest.items() if found}


def pair(images: list[Input], names: Collection[str], origin: Path) -> dict[Input, str]:
    """The name of each image's labels. An image with none is left out, and a doubt is an error."""
    claims: dict[str, list[tuple[tuple[int, bool], Input]]] = defaultdict(list)
    for image, ((end, is_exact), found) in closest_names(images, names).items():
        if len(found) > 1:
            raise LabelError(f"{image.name} could have the labels of any of {listing(found, 4)}; narrow --labels")
        claims[found[0]].append(((end.count("/"), is_exact), image))

    pairs = {}
    for name, claimants in claims.items():
        best_fit = max(fit for fit, _ in claimants)
        best = [image for fit, image in claimants if fit == best_fit]
        if len(best) > 1:
            rivals = listing((image.name for image in best), 4)
            raise LabelError(f"{name} could be the labels of any of {rivals}; rename them")
        pairs[best[0]] = name
    if not pairs:
        both = f"the labels are for {listing(names, 3)}, and the images are {listing((i.name for i in images), 3)}"
        raise LabelError(f"{origin}: no label matches an image: {both}")
    return pairs


def _loose(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def _folders(path: str) -> list[str]:
    return [folder for folder in path.split("/")[:-1] if folder.lower() not in _KIND_FOLDERS]


def _keys(path: str, folders: list[str]) -> Iterator[Key]:
    """The ends of a path from the longest to the shortest, each spelt exactly and then loosely."""
    exact = [*folders, path.rpartition("/")[2]]
    loose = [*(_FOLDER_SPELLINGS.get(folder, folder) for folder in map(_loose, folders)), loose_stem(path)]
    for start in range(len(exact)):
        yield "/".join(exact[start:]), True
        yield "/".join(loose[start:]), False
