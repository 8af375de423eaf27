"""Other result formats. Each is made from the finished detections.jsonl, a line at a time."""

import array
import csv
import json
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from detpost.detector.names import COCO_IDS
from detpost.drawing.annotate import corners_of
from detpost.jobs.output import RECORDS, Output


def _records(output: Output, errors: bool = False) -> Iterator[dict[str, Any]]:
    with (output.folder / RECORDS).open("rb") as lines:
        yield from (record for record in map(json.loads, lines) if errors or "error" not in record)


def write_coco(output: Output, names: Sequence[str]) -> None:
    """coco.json, a results list, and coco_images.json, the images and categories that it refers to.

    Image ids are the file names where all are distinct numbers, as in COCO. Category ids are COCO's
    where all the names are, and otherwise count from 1.
    """
    stems = (PurePosixPath(record["source"]).stem for record in _records(output))
    numbers = np.frombuffer(
        array.array("q", (int(s) if s.isdecimal() and len(s) < 16 else -1 for s in stems)), np.int64
    )
    ids = (
        numbers if (numbers >= 0).all() and len(np.unique(numbers)) == len(numbers) else np.arange(1, len(numbers) + 1)
    )
    coco = (
        bool(names)
        and all(name in COCO_IDS or name.isdecimal() or name == "N/A" for name in names)
        and names[-1] in COCO_IDS
    )
    categories = {i: COCO_IDS.get(name, 0) if coco else i + 1 for i, name in enumerate(names)}
    labels = {categories[i]: name for i, name in enumerate(names) if categories[i]}

    def results() -> Iterator[dict[str, Any]]:
        for image_id, record in zip(map(int, ids), _records(output)):
            for found in record["detections"]:
                x1, y1, x2, y2 = found["box"]
                category = categories.get(found["class_id"], found["class_id"] + 1)
                labels.setdefault(category, found["label"])
                result = {"image_id": image_id, "category_id": category, "score": found["score"]}
                result["bbox"] = [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)]
                if "mask" in found:
                    result["segmentation"] = found["mask"]
                if "keypoints" in found:
                    result["keypoints"] = [value for point in found["keypoints"] for value in point]
                yield result

    def images() -> Iterator[dict[str, Any]]:
        for image_id, record in zip(map(int, ids), _records(output)):
            kept = {key: record[key] for key in ("width", "height", "frame") if key in record}
            yield {"id": image_id, "file_name": record["source"]} | kept

    _write_list(output, "coco.json", "", results(), "")
    rest = {
        "info": {},
        "annotations": [],
        "categories": [{"id": i, "name": name} for i, name in sorted(labels.items())],
    }
    _write_list(output, "coco_images.json", json.dumps(rest)[:-1] + ', "images": ', images(), "}")


def _write_list(output: Output, name: str, before: str, items: Iterator[Any], after: str) -> None:
    with output.partial(name) as path, path.open("w") as file:
        file.write(before + "[")
        file.writelines(("," if i else "") + "\n" + json.dumps(item) for i, item in enumerate(items))
        file.write(f"\n]{after}\n")


def write_yolo(output: Output, names: Sequence[str]) -> None:
    """labels/NAME.txt with `class cx cy w h` from 0 to 1, or four corners for rotated boxes, and classes.txt."""
    for record in _records(output):
        size, lines = np.array([record["width"], record["height"]]), []
        for found in record["detections"]:
            start, end = np.reshape(found["box"], (2, 2))
            points = corners_of(found["rotated"]) if "rotated" in found else np.array([(start + end) / 2, end - start])
            lines.append(" ".join([str(found["class_id"]), *(f"{value:.6f}" for value in (points / size).flat)]) + "\n")
        frame = f"_{record['frame']:06d}" if "frame" in record else ""
        name = f"labels/{os.path.splitext(record['source'])[0]}{frame}.txt"
        repeats = 0
        while (output.folder / name).exists():  # x.jpg beside x.png
            name, repeats = f"labels/{record['source']}{frame}{'_' * repeats}.txt", repeats + 1
        output.write(name, "".join(lines).encode())
    if names:
        output.write(
            "classes.txt", "".join(" ".join(name.splitlines()) + "\n" for name in names).encode(errors="replace")
        )


def write_csv(output: Output, names: Sequence[str]) -> None:
    """detections.csv: a row for each detection, and one for each input that has none or failed."""

    def as_text(value: str) -> str:
        """A spreadsheet would run what starts like a formula."""
        return "'" + value if value.lstrip().startswith(tuple("=+-@")) or value.startswith(("\t", "\r")) else value

    with (
        output.partial("detections.csv") as path,
        path.open("w", newline="", encoding="utf-8-sig", errors="backslashreplace") as file,
    ):
        table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(["source", "frame", "time", "x1", "y1", "x2", "y2", "score", "class_id", "label", "error"])
        for record in _records(output, errors=True):
            head = [as_text(record["source"]), record.get("frame"), record.get("time")]
            rows = [
                [*d["box"], d["score"], d["class_id"], as_text(d["label"]), ""] for d in record.get("detections", ())
            ]
            table.writerows(head + row for row in rows or [[None] * 7 + [as_text(record.get("error", ""))]])


# Each format's writer, and what it leaves in the output folder.
FORMATS: dict[str, tuple[Callable[[Output, Sequence[str]], None], str]] = {
    "coco": (write_coco, "coco.json"),
    "yolo": (write_yolo, "labels"),
    "csv": (write_csv, "detections.csv"),
}
