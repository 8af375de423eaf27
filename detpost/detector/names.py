"""Class names: COCO's, and those in a model's metadata or a user's file."""

import ast
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from detpost.documents import MEGABYTE, read_json, read_lines, read_yaml
from detpost.errors import ConfigError
from detpost.section import normal_keys

MAX_CLASSES = 100_000
_MAX_METADATA_LENGTH = 4 * MEGABYTE
_NUMBERED_LINE = re.compile(r"(\d{1,9})[\s:,;]++(.+)")
# By COCO category id; a dash is an id that the data set does not use.
_CATEGORIES = """- person bicycle car motorcycle airplane bus train truck boat traffic_light fire_hydrant - stop_sign
parking_meter bench bird cat dog horse sheep cow elephant bear zebra giraffe - backpack umbrella - - handbag tie
suitcase frisbee skis snowboard sports_ball kite baseball_bat baseball_glove skateboard surfboard tennis_racket bottle -
wine_glass cup fork knife spoon bowl banana apple sandwich orange broccoli carrot hot_dog pizza donut cake chair couch
potted_plant bed - dining_table - - toilet - tv laptop mouse remote keyboard cell_phone microwave oven toaster sink
refrigerator - book clock vase scissors teddy_bear hair_drier toothbrush"""
COCO_IDS = {name.replace("_", " "): i for i, name in enumerate(_CATEGORIES.split()) if name != "-"}
"""COCO's category id of each class name."""
COCO = tuple(COCO_IDS)
"""The 80 names, for models that number their classes from 0 without gaps."""
COCO_91 = tuple(name.replace("_", " ") if name != "-" else str(i) for i, name in enumerate(_CATEGORIES.split()))
"""The same by category id. An id that the data set does not use is its own name."""
BUILT_IN_NAMES = {"coco": COCO, "coco91": COCO_91}


def coco_names(class_count: int | None) -> tuple[str, ...]:
    """COCO's names if a model has as many classes as COCO, with or without the gaps; else none."""
    return next((names for names in BUILT_IN_NAMES.values() if len(names) == class_count), ())


def as_names(names: Any, origin: str) -> tuple[str, ...]:
    """Names from a list, or from a mapping by class id. `origin` names their file for an error."""
    if isinstance(names, Mapping):
        if not all(_is_class_id(str(key)) for key in names):
            raise ConfigError(f"{origin}: the keys of the class names must be ids from 0 to {MAX_CLASSES - 1}")
        by_id = {int(key): name for key, name in names.items()}
        names = [by_id.get(i, i) for i in range(max(by_id, default=-1) + 1)]
    if not isinstance(names, list | tuple) or not all(isinstance(name, str | int | float) for name in names):
        raise ConfigError(f"{origin}: expected class names, as a list or as 'id: name' lines")
    if not 0 < len(names) <= MAX_CLASSES:
        raise ConfigError(f"{origin}: expected 1 to {MAX_CLASSES:,} class names, not {len(names):,}")
    return tuple(_tidy(str(name)) for name in names)


def read_names(source: Any) -> tuple[str, ...]:
    """Inline names, `coco`, `coco91`, a text file, an Ultralytics data.yaml or a Hugging Face config.json."""
    if not isinstance(source, str | Path):
        return as_names(source, "names")
    if source in BUILT_IN_NAMES:
        return BUILT_IN_NAMES[str(source)]
    path = Path(source)
    if path.suffix.lower() in (".yaml", ".yml"):
        return as_names(normal_keys(read_yaml(path)).get("names"), f"{path}: names")
    if path.suffix.lower() == ".json":
        document = read_json(path, 16 * MEGABYTE)
        names = document.get("id2label", document) if isinstance(document, dict) else document
        return as_names(names, str(path))
    return as_names(_names_in_lines([line for line in read_lines(path) if line]), str(path))


def names_in_metadata(metadata: Mapping[str, str], origin: str) -> tuple[str, ...]:
    """The class names that Ultralytics keeps under `names`, or PaddleOCR's layout models under `character`."""
    names = literal(metadata, "names") or [line for line in metadata.get("character", "").splitlines() if line]
    return as_names(names, f"{origin}: metadata") if names else ()


def literal(metadata: Mapping[str, str], key: str) -> Any:
    """A metadata value that was written with Python's str(), or None if there is no such value."""
    try:
        return ast.literal_eval(metadata.get(key, "")[:_MAX_METADATA_LENGTH])
    except ValueError, TypeError, SyntaxError, MemoryError, RecursionError:
        return None


def _names_in_lines(lines: list[str]) -> list[str] | dict[str, str]:
    """One name per line, or names by id where the lines are numbered from 0, as in `0 person` or `0: person`."""
    numbered = [(match[1], match[2]) for line in lines if (match := _NUMBERED_LINE.fullmatch(line))]
    ids = [class_id for class_id, _ in numbered]
    if len(numbered) == len(lines) and ids[:2] == ["0", "1"]:
        return dict(numbered)
    return lines


def _tidy(name: str) -> str:
    """A name with composed accents, and with one plain space for any run of white space."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def _is_class_id(text: str) -> bool:
    short_enough = len(text) < 9  # int() is slow on, or refuses, a huge number of digits
    return text.isdecimal() and short_enough and int(text) < MAX_CLASSES
