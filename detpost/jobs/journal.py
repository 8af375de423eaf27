"""The journal of an output folder: what detpost wrote there, and for which input.

It is a file of JSON lines. The first holds the format's number and the run's settings. Each of the others is one of:

    {"file": NAME, "digest": D}               logged before a file appears. A later line for a name replaces an earlier
    {"record": D}                             logged before a line is added to detections.jsonl
    {"done": STEP, "input": I, "stamp": S}    closes a unit: the files and records logged since the last such line
    {"ended": "finished" | "stopped"}         the last line, unless the process was killed

A file or a record whose digest is not the logged one has been edited.
"""

import dataclasses
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

FORMAT = 2
RECORDS = "detections.jsonl"
DETECT = "detect"
"""The step that writes an input's records and its picture. An export's step is the name of its format."""
_DIGEST_LENGTH = 20  # hexadecimal digits of SHA-256: ample against chance, and a third of the journal's size
_RECORD_START = b'{"source"'


@dataclasses.dataclass(slots=True)
class Unit:
    """What one step wrote for one input. It is kept or done again as a whole."""

    step: str | None = None
    """None if the unit was never finished."""
    input: str | None = None
    """None for what belongs to the whole run."""
    stamp: list[int] | None = None
    """The input file's `stamp_of` before it was read, or None if the input failed."""
    files: dict[str, str | None] = dataclasses.field(default_factory=dict)
    """Each file's digest by its name. The digest is None for a recording that was cut off."""
    records: list[str] = dataclasses.field(default_factory=list)
    """Each record's digest."""
    offset: int = 0
    """Where its records start in detections.jsonl. `Journal.find_records` sets it."""

    def entries(self) -> Iterator[dict[str, Any]]:
        """The unit as lines of the journal."""
        for name, digest in self.files.items():
            yield {"file": name, "digest": digest}
        for digest in self.records:
            yield {"record": digest}
        if self.step is not None:
            yield {"done": self.step, "input": self.input, "stamp": self.stamp}


@dataclasses.dataclass
class Journal:
    """A journal that has been read."""

    units: list[Unit] = dataclasses.field(default_factory=list)
    ended: str | None = None

    @staticmethod
    def parse(entries: Iterator[dict[str, Any]]) -> Journal:
        """Gather the lines after the first into units."""
        journal = Journal([Unit()])
        owners: dict[str, Unit] = {}
        for entry in entries:
            unit = journal.units[-1]
            match entry:
                case {"file": str(name), "digest": digest}:
                    owners.get(name, unit).files.pop(name, None)
                    owners[name] = unit
                    unit.files[name] = digest
                case {"record": str(digest)}:
                    unit.records.append(digest)
                case {"done": str(step), "input": name, "stamp": stamp}:
                    unit.step = step
                    unit.input = name
                    unit.stamp = stamp
                    journal.units.append(Unit())
                case {"ended": str(how)}:
                    journal.ended = how
        return journal

    def find_records(self, path: Path) -> bool:
        """Find each unit's records in detections.jsonl, and say whether that file is still as it was written.

        A crash may cut it short, and the user may remove it. The units that it then lacks become unfinished.
        """
        exists = path.exists()
        is_cut = not exists
        with open(path if exists else os.devnull, "rb") as file:
            for unit in self.units:
                unit.offset = file.tell()
                was_written = self.ended == "finished" or (self.ended == "stopped" and unit.step is not None)
                for digest in unit.records:
                    line = file.readline()
                    if line.endswith(b"\n") and record_digest(line) == digest:
                        continue
                    if not line and was_written and not is_cut:
                        return False
                    if line and not (is_torn(line) or record_digest(line) == digest):
                        return False
                    is_cut = True
                    unit.step = None
            # After a power cut, it may be the journal that is the shorter of the two.
            return all(is_torn(line) or (not self.ended and line.startswith(_RECORD_START)) for line in file)


def read_entries(path: Path) -> Iterator[dict[str, Any]]:
    """The lines of a journal, up to the first that a crash has damaged."""
    if not path.exists():
        return
    with path.open("rb") as lines:
        for line in lines:
            try:
                entry = json.loads(line)
            except ValueError:
                return
            if not isinstance(entry, dict):
                return
            yield entry


def is_torn(line: bytes) -> bool:
    """Whether this is the start of a record whose writing was cut off. A power cut may leave zeros after it."""
    start = line.rstrip(b"\0")[: len(_RECORD_START)]
    if not line or line.endswith(b"\n") or b"\r" in line or not _RECORD_START.startswith(start):
        return False
    try:
        json.loads(line)
    except ValueError:
        return True
    return False


def content_digest(data: bytes) -> str:
    """The digest of a file with this content."""
    return hashlib.sha256(data).hexdigest()[:_DIGEST_LENGTH]


def record_digest(line: bytes) -> str:
    """The digest of a line of detections.jsonl."""
    return content_digest(line.removesuffix(b"\n"))


def file_digest(path: Path) -> str:
    """The digest of a file's content, or of where a link leads."""
    if path.is_symlink():
        return "link " + record_digest(os.fsencode(path.readlink()))
    if not path.is_file():
        return "not a file"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]


def stamp_of(path: str) -> list[int] | None:
    """What changes when an input is written to or replaced, even by a file of the same size and date."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
