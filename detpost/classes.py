"""Class names: finding one that a user typed, and joining the names of several sources."""

import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np

from detpost.errors import ArgumentError, unknown

# Darknet and Pascal VOC spell six of COCO's classes differently. The rest differ only in their spaces.
_SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}
_MAX_ID_DIGITS = 9


def name_key(name: object) -> str:
    """What is left of a class name without letter case, spaces, `_` and `-`. Names with equal keys are one class."""
    folded = unicodedata.normalize("NFKC", str(name)).casefold()
    key = "".join(letter for letter in folded if letter not in " _-")
    return _SYNONYMS.get(key, key)


def names_tuple(names: Sequence[str] | Mapping[int, str] | None) -> tuple[str, ...]:
    """Names by class id, from a list or a mapping. An id that a mapping skips is its own name."""
    if type(names) is tuple:
        return names
    if isinstance(names, str):
        raise ArgumentError(f"names must be a list of class names, such as [{names!r}]")
    if isinstance(names, Mapping):
        return tuple(names.get(i, str(i)) for i in range(max(names, default=-1) + 1))
    return () if names is None else tuple(names)


def find_class(name: str, names: Sequence[str]) -> list[int]:
    """The ids that a class name or a class id stands for. An exact spelling goes before a loose one."""
    name = name.strip()
    for spell in (str, name_key):
        if found := [i for i, known in enumerate(names) if spell(known) == spell(name)]:
            return found
    is_id = name.isdecimal() and len(name) <= _MAX_ID_DIGITS
    if is_id and (not names or int(name) < len(names)):
        return [int(name)]
    if not names:
        raise ArgumentError(f"there are no class names to look {name!r} up in; use class ids, or supply names")
    raise ArgumentError(unknown("class", name, map(str, names)))


def join_names(name_lists: Sequence[Sequence[str]]) -> tuple[tuple[str, ...], list[np.ndarray]]:
    """One list with every class of several lists, and for each of them an array from its ids to the joint ids.

    The first list keeps its ids.
    """
    joint = list(name_lists[0])
    new_ids = [np.arange(len(joint))]
    for names in name_lists[1:]:
        exact = {name: i for i, name in enumerate(joint)}
        loose = {name_key(name): i for i, name in enumerate(joint)}
        ids = []
        for name in names:
            if name not in exact and name_key(name) not in loose:
                exact[name] = len(joint)
                joint.append(name)
            ids.append(exact[name] if name in exact else loose[name_key(name)])
        new_ids.append(np.array(ids, np.int64))
    return tuple(joint), new_ids


class ClassTable:
    """A mapping from class ids to values that is looked up for many detections at once. It must not be empty."""

    def __init__(self, values: Mapping[int, float]) -> None:
        self._ids = np.array(sorted(values))
        self._values = np.array([values[class_id] for class_id in sorted(values)])

    def look_up(self, class_ids: np.ndarray, default: np.ndarray | float) -> np.ndarray:
        """The value for each class id, or `default` where there is none."""
        nearest = self._ids.searchsorted(class_ids)
        is_known = self._ids.take(nearest, mode="clip") == class_ids
        return np.where(is_known, self._values.take(nearest, mode="clip"), default)
