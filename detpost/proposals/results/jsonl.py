"""detections.jsonl, as `detpost run` writes it: one line for each image, video frame or page."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from detpost.classes import join_names, name_key, names_tuple
from detpost.detector.names import COCO, MAX_CLASSES, read_names
from detpost.documents import read_lines, read_yaml
from detpost.errors import ConfigError, DetpostError
from detpost.proposals.results.entries import (
    MAX_RESULTS_BYTES,
    Entry,
    Results,
    Row,
    columns_of,
    occurring_classes,
    to_detections,
)
from detpost.section import as_list
from detpost.segments import parse_segment


def read_jsonl(path: Path, names: Any, label_names: tuple[str, ...]) -> Results:
    """Read the records of a run.

    They name only the classes that were found. The others' names come from the run's config.yaml, from COCO, or from
    `label_names`, where these agree with the records.
    """
    seen: dict[int, str] = {}
    entries = list(_entries(path, seen))
    if not entries:
        raise ConfigError(f"{path}: it holds no records; was the run that wrote it finished?")
    results = Results(entries, [path], columns_of(entries, path), lists_all_images=True)
    stated = _names_of_run(path.with_name("config.yaml")) if names is None else read_names(names)
    if names is not None and max(seen, default=0) >= len(stated):
        raise ConfigError(f"{path}: it has the class id {max(seen)}, but `names` ends at {len(stated) - 1}")
    if names is not None or _agree(stated, seen):
        results.names = stated
        return results

    results.class_ids = occurring_classes(entries)
    if seen and all(label == str(class_id) for class_id, label in seen.items()):  # the model had no names
        return results
    own = COCO if _agree(COCO, seen) else names_tuple(seen)
    results.names = join_names([own, label_names])[0]
    return results


def _entries(path: Path, seen: dict[int, str]) -> Iterator[Entry]:
    """Each line's entry. Each class id's label goes into `seen`."""
    for number, line in enumerate(read_lines(path, MAX_RESULTS_BYTES), 1):
        if not line:
            continue
        try:
            yield _entry(json.loads(line), seen)
        except json.JSONDecodeError, RecursionError:
            raise ConfigError(f"{path}, line {number}: not valid JSON; was the run that wrote it finished?") from None
        except KeyError as error:
            raise ConfigError(f"{path}, line {number}: {error} is missing; is it a detections.jsonl?") from None
        except (TypeError, ValueError, AttributeError, OverflowError) as error:
            raise ConfigError(f"{path}, line {number}: not a record of detections.jsonl: {error}") from None


def _entry(record: dict[str, Any], seen: dict[int, str]) -> Entry:
    name = record["source"].replace("\\", "/")
    index = record.get("frame", record.get("page"))
    index = None if index is None else int(index)
    if "error" in record:
        return Entry(name, index, error=str(record["error"]))
    size = (int(record["height"]), int(record["width"]))
    return Entry(name, index, size, found=to_detections([_row(found, seen) for found in record["detections"]]))


def _row(found: dict[str, Any], seen: dict[int, str]) -> Row:
    class_id = int(found["class_id"])
    label = str(class_id if found["label"] is None else found["label"])
    if class_id >= MAX_CLASSES:
        raise ValueError(f"class ids end at {MAX_CLASSES - 1:,}")
    if seen.setdefault(class_id, label) != label and name_key(seen[class_id]) != name_key(label):
        raise ValueError(f"class {class_id} is both {seen[class_id]!r} and {label!r}, so it holds several runs")
    keypoints = np.array(found["keypoints"], np.float32).reshape(-1, 3) if "keypoints" in found else None
    segment = parse_segment(found["mask"]) if "mask" in found else None
    return Row(found["box"], float(found["score"]), class_id, found.get("rotated"), keypoints, segment)


def _names_of_run(config: Path) -> tuple[str, ...]:
    """The class names of the models in a run's config.yaml, if they could report all of them."""
    try:
        keys = read_yaml(config)
        name_lists = [read_names(model["names"]) for model in as_list(keys["model"])]
    except DetpostError, KeyError, TypeError:  # the records were moved, or the file is something else
        return ()
    return join_names(name_lists)[0] if name_lists and not keys.get("classes") else ()


def _agree(names: tuple[str, ...], seen: dict[int, str]) -> bool:
    return bool(names) and all(names[class_id : class_id + 1] == (label,) for class_id, label in seen.items())
