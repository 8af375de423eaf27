"""Reading detections.jsonl back. `ImageResult.to_dict` makes its records."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from detpost.jobs.journal import RECORDS

type Record = dict[str, Any]


def read_records(folder: Path) -> Iterator[Record]:
    """The records of an output folder, one at a time."""
    with (folder / RECORDS).open("rb") as lines:
        yield from map(json.loads, lines)
