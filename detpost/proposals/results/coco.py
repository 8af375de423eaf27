"""COCO results: a JSON list of detections, each with an `image_id`, a `category_id`, a `bbox` and a `score`."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detpost.detector.names import COCO_IDS, MAX_CLASSES, read_names
from detpost.documents import read_json
from detpost.errors import ConfigError, LabelError, listing
from detpost.proposals.results.entries import MAX_RESULTS_BYTES, Entry, Results, Row, columns_of, to_detections
from detpost.segments import RunLengths, parse_segment

COMPANION = "coco_images.json"
_COCO_CATEGORIES = {category: name for name, category in COCO_IDS.items()}
_NEEDS = "each COCO result needs an image_id, a category_id, a score, and a bbox of x, y, width, height"
_MIN_BOXES_TO_JUDGE = 3  # fewer boxes that all fit into one pixel may be placeholders
log = logging.getLogger("detpost")


class Listing(NamedTuple):
    """The images and categories of a COCO data set, by id."""

    path: Path
    images: dict[str, Entry]
    categories: dict[int, str]

    def entries_for(self, image_ids: Collection[str]) -> dict[str, Entry] | None:
        """The images by id, or by name or stem as Ultralytics writes them: whichever covers all of `image_ids`."""
        by_name = {entry.name: entry for entry in self.images.values()}
        by_stem = {_spell_id(Path(entry.name).stem): entry for entry in self.images.values()}
        for entries in (self.images, by_name, by_stem):
            if len(entries) == len(self.images) and all(image_id in entries for image_id in image_ids):
                return entries
        return None


class _Result(NamedTuple):
    image_id: str
    row: Row
    """Its class id is the category id."""


def read_coco(path: Path, names: Any, labels: Path | None) -> Results:
    """Read a results file.

    The images and categories that its ids stand for are those in the file itself, in coco_images.json beside it, or in
    the COCO file `labels`. Without any of these, an image id is the image's file name, stem or number.
    """
    document = read_json(path, MAX_RESULTS_BYTES, object_hook=lambda item: _compact(item, path))
    rows = _rows_by_image(document, path)
    own = _parse_listing(document, path) or _companion(path, rows.keys())
    known = own or (read_listing(labels) if labels else None)
    used = {row.class_id for image_rows in rows.values() for row in image_rows}

    if names is not None:
        categories = _stated_categories(names, used, path)
    elif known and known.categories:
        categories = known.categories
    else:
        categories = _usual_categories(used, path)
    if categories and (unnamed := used - categories.keys()):
        source = known.path.name if known and names is None else "`names`"
        raise ConfigError(
            f"{path}: the category ids {listing(sorted(unnamed), 5)} are not in {source}; if they count from 0 or "
            "belong to other labels, give the classes in their order with --set detections.names=coco or =FILE"
        )
    class_ids = {category: position for position, category in enumerate(sorted(categories))}

    entries, is_listed = _entries(rows.keys(), known, path)
    for image_id, image_rows in rows.items():
        try:
            renumbered = [row._replace(class_id=class_ids.get(row.class_id, row.class_id)) for row in image_rows]
            entries[image_id].found = to_detections(renumbered)
        except ValueError as error:
            raise ConfigError(f"{path}: image {image_id}: {error}") from None
    _refuse_fractions(entries.values(), path)

    listed = list(entries.values())
    return Results(
        listed,
        [path, own.path] if own and own.path != path else [path],
        columns_of(listed, path),
        names=tuple(categories[category] for category in sorted(categories)),
        class_ids=None if own and categories else tuple(sorted(class_ids.get(category, category) for category in used)),
        lists_all_images=is_listed,
    )


def read_listing(path: Path) -> Listing | None:
    """The images and categories of a COCO file, or of the only one in a folder. None for other kinds of labels."""
    files = sorted(path.glob("*.json")) if path.is_dir() else [path]
    if len(files) != 1 or files[0].suffix.lower() != ".json":
        return None
    # Dropping each annotation as soon as it is parsed saves most of the memory.
    document = read_json(files[0], MAX_RESULTS_BYTES, object_hook=lambda item: None if "image_id" in item else item)
    return _parse_listing(document, files[0])


def _compact(item: dict[str, Any], path: Path) -> Any:
    """Pack a result as soon as it is parsed. A faulty one becomes an error, and other objects stay as they are."""
    if "image_id" not in item:
        return item
    try:
        keypoints = np.array(item["keypoints"], np.float32).reshape(-1, 3) if item.get("keypoints") else None
        segment = parse_segment(item["segmentation"]) if item.get("segmentation") else None
        category = float(item["category_id"])
        if not (category.is_integer() and 0 <= category < 2**53):
            raise ValueError(category)
        if item.get("bbox") or not (segment or keypoints is not None):
            x, y, width, height = map(float, item["bbox"])
            box: tuple[float, ...] = (x, y, x + width, y + height)
        else:
            box = _bounds(segment, keypoints)
        return _Result(
            _spell_id(item["image_id"]), Row(box, float(item["score"]), int(category), None, keypoints, segment)
        )
    except (KeyError, TypeError, ValueError, OverflowError, LabelError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else "a value has the wrong form"
        return ConfigError(f"{path}: {problem} at {item!s:.100}; {_NEEDS}")


def _bounds(segment: Any, keypoints: Any) -> tuple[float, ...]:
    """The box around a mask, or else around keypoints, as pycocotools gives to a result that has none."""
    if segment:
        corners = [piece.bounds() if isinstance(piece, RunLengths) else piece for piece in segment]
        points = np.concatenate(corners).reshape(-1, 2)
    else:
        points = keypoints[:, :2]
    return (*points.min(axis=0), *points.max(axis=0))


def _spell_id(image_id: Any) -> str:
    """One spelling for 7, 7.0, "7" and "007"."""
    if isinstance(image_id, float) and image_id.is_integer():
        image_id = int(image_id)
    text = str(image_id).replace("\\", "/")
    return text.lstrip("0") or "0" if text.isdecimal() else text


def _rows_by_image(document: Any, path: Path) -> dict[str, list[Row]]:
    results = document.get("annotations") if isinstance(document, dict) else document
    if not isinstance(results, list):
        raise ConfigError(f"{path}: expected a list of COCO results; {_NEEDS}")
    rows = defaultdict(list)
    for result in results:
        if isinstance(result, ConfigError):
            raise result
        if not isinstance(result, _Result):
            raise ConfigError(f"{path}: 'image_id' is missing at {result!s:.100}; {_NEEDS}")
        rows[result.image_id].append(result.row)
    return rows


def _parse_listing(document: Any, path: Path) -> Listing | None:
    if not isinstance(document, dict) or "images" not in document:
        return None
    images = {}
    try:
        categories = {int(item["id"]): str(item["name"]).strip() for item in document.get("categories", ())}
        for item in document["images"]:
            name = (item.get("file_name") or item["coco_url"]).replace("\\", "/")
            size = (round(float(item.get("height") or 0)), round(float(item.get("width") or 0)))
            images[_spell_id(item["id"])] = Entry(
                name, item.get("frame", item.get("page")), size if all(size) else None
            )
    except KeyError, TypeError, ValueError, AttributeError, OverflowError:
        needs = "each image needs an id and a file_name, and each category an id and a name"
        raise ConfigError(f"{path}: not a COCO data set; {needs}") from None
    return Listing(path, images, categories)


def _companion(path: Path, image_ids: Collection[str]) -> Listing | None:
    """The coco_images.json beside a results file, unless the file is another program's and has other ids."""
    beside = path.with_name(COMPANION)
    found = read_listing(beside) if beside.is_file() else None
    if found and (path.name == "coco.json" or found.entries_for(image_ids)):
        return found
    return None


def _entries(image_ids: Collection[str], known: Listing | None, path: Path) -> tuple[dict[str, Entry], bool]:
    """An entry for each image id, and whether they include the images without results."""
    if not known:
        return {image_id: Entry(image_id) for image_id in image_ids}, False
    if (entries := known.entries_for(image_ids)) is not None:
        return entries, True
    unlisted = [image_id for image_id in image_ids if image_id not in known.images]
    problem = f"{len(unlisted)} of its {len(image_ids)} image ids are not in {known.path.name}: {listing(unlisted, 5)}"
    raise ConfigError(f"{path}: {problem}; use the COCO file that the results were made for")


def _stated_categories(names: Any, used: set[int], path: Path) -> dict[int, str]:
    """The user's `names`, by category id. A list may belong to ids that count from 0 or from 1."""
    if names == "coco91" or (names == "coco" and max(used, default=0) >= len(COCO_IDS)):
        return _COCO_CATEGORIES
    listed = read_names(names)
    if isinstance(names, Mapping):
        return {int(category): listed[int(category)] for category in names}
    if 0 in used or not used:
        return dict(enumerate(listed))
    if len(listed) in used:
        return dict(enumerate(listed, 1))
    raise ConfigError(
        f"{path}: its category ids may count from 0 or from 1; give `names` by id, as in {{1: {listed[0]}}}, "
        "or as coco91 for COCO's own ids"
    )


def _usual_categories(used: set[int], path: Path) -> dict[int, str]:
    """COCO's categories, unless the ids are not COCO's, or count up from 1 as those of any small data set do."""
    if used <= _COCO_CATEGORIES.keys() and max(used, default=0) > len(used):
        log.warning("%s: assuming COCO's category ids; --set detections.labels=FILE names others", path.name)
        return _COCO_CATEGORIES
    if max(used, default=0) >= MAX_CLASSES:
        raise ConfigError(f"{path}: nothing names its categories; give a COCO file with --set detections.labels=FILE")
    return {}


def _refuse_fractions(entries: Collection[Entry], path: Path) -> None:
    boxes = [entry.found.boxes for entry in entries if entry.found is not None]
    if sum(map(len, boxes)) >= _MIN_BOXES_TO_JUDGE and all(np.all(each < 2) for each in boxes):
        raise ConfigError(f"{path}: its boxes seem to be fractions of the image; COCO's bbox is in pixels")
