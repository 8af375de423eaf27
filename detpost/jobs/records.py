"""The lines of detections.jsonl."""

import json
from typing import Any

import numpy as np

from detpost.pipeline import Result


def result_line(head: dict[str, Any], size: tuple[int, int], result: Result) -> str:
    found = result.detections
    columns = {
        "box": _rounded(found.boxes, 2),
        "score": _rounded(found.scores, 6),
        "class_id": found.class_ids.tolist(),
        "label": found.labels,
    }
    if found.rotated is not None:
        columns["rotated"] = _rounded(found.rotated, 4)
    if found.keypoints is not None:
        columns["keypoints"] = _rounded(np.nan_to_num(found.keypoints), 2)
    if found.masks is not None:
        columns["mask"] = [mask.rle() for mask in found.masks]
    record = head | {"width": size[1], "height": size[0]}
    record["detections"] = [dict(zip(columns, values)) for values in zip(*columns.values())]
    return json.dumps(record | ({"dropped": result.dropped} if result.dropped else {}))


def error_line(source: str, error: object) -> str:
    return json.dumps({"source": source, "error": str(error)})


def _rounded(values: np.ndarray, digits: int) -> list[Any]:
    return values.astype(np.float64).round(digits).tolist()
