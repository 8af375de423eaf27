"""`Output`: a run's folder. It never replaces or deletes a file that is not its own, or that has been edited."""

import contextlib
import itertools
import json
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import filelock

from detpost.errors import ArgumentError, DetpostError, listing
from detpost.jobs.journal import FORMAT, Journal, Unit, content_digest, file_digest, read_entries, record_digest
from detpost.jobs.journal import RECORDS as RECORDS
from detpost.jobs.migration import migrate_journal, migrate_settings
from detpost.media.sources import RUN_MARK

type Selection = Callable[[list[Unit]], list[Unit]]
"""Given the finished units of a journal, it returns those to keep, in the order that their records are to have."""


def numbered_folder(latest: bool = False) -> Path:
    """The next free runs/N, or the last one used."""
    numbers = [int(path.name) for path in Path("runs").glob("*") if path.name.isdecimal()]
    if not latest:
        return Path("runs", str(max(numbers, default=0) + 1))
    if not numbers:
        raise ArgumentError("there is no run under runs/ to resume; name its folder with --out")
    return Path("runs", str(max(numbers)))


class Output:
    """An output folder and its journal. Making one only checks the folder; nothing is written before `open`.

    Args:
        folder: by default the next runs/N, or the latest when resuming.
        settings: JSON data for the journal's first line. It may be replaced until the folder is opened.
        resume, overwrite: either allows a folder that holds an earlier run.
    """

    _journal: BinaryIO
    _records: BinaryIO

    def __init__(
        self, folder: Path | None, settings: dict[str, Any], resume: bool = False, overwrite: bool = False
    ) -> None:
        if resume and overwrite:
            raise ArgumentError("--resume keeps earlier results and --overwrite replaces them; choose one")
        self.folder = folder or numbered_folder(latest=resume)
        self.settings = settings
        self.resume = resume
        self._may_exist = resume or overwrite
        self._private = self.folder / RUN_MARK
        self._kept_files: dict[str, str | None] = {}  # with their digests
        self._spared_files: set[str] = set()
        self._scratch_numbers = itertools.count()
        if self.folder.exists() and not self.folder.is_dir():
            raise ArgumentError(f"{self.folder} is a file; --out takes a folder")
        if self._private.is_dir():
            if not self._may_exist:
                advice = "pass --resume or --overwrite, or choose another"
                raise ArgumentError(f"{self.folder} holds an earlier run; {advice}")
        elif self.folder.exists() and any(self.folder.iterdir()):
            raise ArgumentError(f"{self.folder} holds files that detpost did not write; choose a new or empty folder")

    def refuse_inside(self, sources: Iterable[str]) -> None:
        """Raise if a source lies in this folder, where the run might delete it."""
        folder = self.folder.resolve()
        for source in sources:
            if os.path.exists(source) and Path(source).resolve().is_relative_to(folder):
                raise ArgumentError(f"the source {source} lies in the output folder; choose another --out")

    def earlier_settings(self) -> dict[str, Any] | None:
        """The settings of the run that the folder holds, if it holds one."""
        header = next(read_entries(self._private / "journal"), None)
        if header is None or not isinstance(header.get("settings"), dict):
            records = self.folder / RECORDS
            if records.is_file() and records.stat().st_size:
                cause = f"the journal in {self._private} is missing or damaged, so edits cannot be told from results"
                raise ArgumentError(f"{cause}; choose another --out, or delete the folder")
            return None
        if header.get("format") not in (1, FORMAT):
            raise ArgumentError(f"{self.folder} was written by a later detpost; upgrade, or choose another --out")
        return migrate_settings(header["settings"]) if header["format"] == 1 else header["settings"]

    @contextlib.contextmanager
    def open(self, keep: Selection = lambda units: [], spare: Collection[str] = ()) -> Iterator[None]:
        """Lock the folder, and remove what an earlier run wrote, apart from the units that `keep` selects.

        If that would lose an edit, it raises before it changes anything. The files named in `spare` are an exception:
        if they have been edited they stay as they are, and `write` passes over them.
        """
        self._private.mkdir(parents=True, exist_ok=self._may_exist)
        with self._locked(), contextlib.ExitStack() as self._open_files:
            self._start(keep, spare)
            try:
                yield
            except BaseException:
                with contextlib.suppress(OSError, ValueError):  # a full disk must not hide the first error
                    self._log({"ended": "stopped"})
                with contextlib.suppress(OSError):
                    self._open_files.close()
                raise
            self._log({"ended": "finished"})

    def add_record(self, line: str) -> None:
        """Add a line to detections.jsonl."""
        data = line.encode() + b"\n"
        self._log({"record": record_digest(data)})
        self._records.write(data)
        self._records.flush()

    def finish_unit(self, step: str, input_name: str | None = None, stamp: list[int] | None = None) -> None:
        """Log that the files and records since the last call are all that a step writes for an input."""
        self._log(next(Unit(step, input_name, stamp).entries()))

    def reorder(self, order: Selection) -> None:
        """Put the records into the order in which `order` returns the units, which must all be finished."""
        journal = self._read_journal()
        units = [unit for unit in journal.units if unit.step is not None]
        ordered = order(units)
        if any(earlier.offset > later.offset for earlier, later in itertools.pairwise(u for u in ordered if u.records)):
            self._rewrite(ordered)

    def is_taken(self, name: str) -> bool:
        """Whether a file has this name, or had it until the user deleted it."""
        return name in self._kept_files or os.path.lexists(self.folder / name)

    def edited_files(self, folder: str) -> list[str]:
        """The files in one of its subfolders that an earlier run wrote, and that the user has changed since."""
        kept = self._kept_files.items()
        return [name for name, digest in kept if name.startswith(f"{folder}/") and self._is_edited(name, digest)]

    def write(self, name: str, data: bytes) -> None:
        """Write a file, which appears whole or not at all."""
        if name not in self._spared_files:
            scratch = self._new_scratch()
            scratch.write_bytes(data)
            scratch.replace(self._claim(name, content_digest(data)))

    @contextlib.contextmanager
    def partial(self, name: str) -> Iterator[Path]:
        """A scratch path to fill. If that succeeds, the file appears under `name`, whole."""
        scratch = self._new_scratch()
        yield scratch
        if os.path.lexists(scratch):
            scratch.replace(self._claim(name, file_digest(scratch)))

    @contextlib.contextmanager
    def in_place(self, name: str) -> Iterator[Path]:
        """The path of a file that grows under its own name, and so is there however the process ends."""
        path = self._claim(name, None)
        try:
            yield path
        finally:
            with contextlib.suppress(OSError):
                self._log({"file": name, "digest": file_digest(path)})

    def _new_scratch(self) -> Path:
        return self._private / f"partial/{next(self._scratch_numbers)}"

    def _claim(self, name: str, digest: str | None) -> Path:
        path = self.folder / name
        if os.path.lexists(path):
            raise DetpostError(f"{path} is in the way and detpost did not write it; move it, then pass --resume")
        self._log({"file": name, "digest": digest})
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True)
        return path

    def _log(self, entry: dict[str, Any]) -> None:
        self._journal.write(_journal_line(entry))
        self._journal.flush()

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            lock = filelock.FileLock(self._private / "lock").acquire(blocking=False)
        except filelock.Timeout:
            raise ArgumentError(f"another run is writing to {self.folder}; wait for it, or choose another") from None
        with lock:
            yield

    def _start(self, keep: Selection, spare: Collection[str]) -> None:
        self._finish_rewrite()
        units = self._read_journal().units
        kept = keep([unit for unit in units if unit.step is not None])
        self._kept_files = {name: digest for unit in kept for name, digest in unit.files.items()}
        old_files = {
            name: digest for unit in units for name, digest in unit.files.items() if name not in self._kept_files
        }
        edited = [name for name, digest in old_files.items() if self._is_edited(name, digest)]
        self._refuse_to_lose([name for name in edited if name not in spare])
        self._spared_files = set(edited)
        spared = Unit("spared", files={name: old_files.pop(name) for name in edited})

        # The old files stay in the journal until they are gone, so that a kill leaves none behind without an owner.
        shutil.rmtree(self._private / "partial", ignore_errors=True)
        to_delete = Unit(files=old_files)
        self._rewrite([*kept, spared, to_delete])
        for name in old_files:
            self._delete(name)
        self._journal.truncate(self._journal.tell() - sum(len(_journal_line(line)) for line in to_delete.entries()))

    def _read_journal(self) -> Journal:
        path = self._private / "journal"
        settings = self.earlier_settings()
        entries = read_entries(path)
        if settings is None:
            journal = Journal(ended="finished")
        elif next(entries)["format"] == 1:
            journal = migrate_journal(entries, path, settings.get("root") or "")
        else:
            journal = Journal.parse(entries)
        if not journal.find_records(self.folder / RECORDS):
            self._refuse_to_lose([RECORDS])
        return journal

    def _is_edited(self, name: str, digest: str | None) -> bool:
        path = self.folder / name
        if not os.path.lexists(path):
            return False
        is_inside = path.parent.resolve().is_relative_to(self.folder.resolve())  # a link may lead elsewhere
        return not is_inside or digest not in (None, file_digest(path))

    def _refuse_to_lose(self, names: list[str]) -> None:
        if names:
            files = listing([self.folder / name for name in names], most=3)
            flag = "--resume" if self.resume else "--overwrite"
            cause = f"{flag} would lose what has been edited since detpost wrote it: {files}"
            advice = "move that out of the folder, run again, and move it back; or choose another --out"
            if self.resume:
                cause += " (--resume writes the whole run's files anew, and those of an image with a new size or date)"
            raise ArgumentError(f"{cause}; {advice}")

    def _delete(self, name: str) -> None:
        path = self.folder / name
        if os.path.lexists(path):
            path.unlink()
            with contextlib.suppress(OSError):
                os.removedirs(path.parent)  # stops at the first folder that is not empty, as ours never is

    def _rewrite(self, units: list[Unit]) -> None:
        """Replace the journal and detections.jsonl by ones that hold these units, and open both for adding to."""
        self._open_files.close()
        (self._private / "partial").mkdir(exist_ok=True)
        with (self._private / "next records").open("wb") as new_records:
            new_records.writelines(self._lines_of(units))
        scratch = self._private / "partial" / "journal"
        with scratch.open("wb") as new_journal:
            new_journal.write(_journal_line({"format": FORMAT, "settings": self.settings}))
            new_journal.writelines(_journal_line(entry) for unit in units for entry in unit.entries())
        scratch.replace(self._private / "next journal")
        self._finish_rewrite()
        self._journal = self._open_files.enter_context((self._private / "journal").open("ab"))
        self._records = self._open_files.enter_context((self.folder / RECORDS).open("ab"))

    def _lines_of(self, units: list[Unit]) -> Iterator[bytes]:
        if any(unit.records for unit in units):
            with (self.folder / RECORDS).open("rb") as records:
                for unit in units:
                    records.seek(unit.offset)
                    yield from itertools.islice(records, len(unit.records))

    def _finish_rewrite(self) -> None:
        """Move the two new files into place. Once "next journal" exists, both are whole, even after a kill."""
        if (self._private / "next journal").exists():
            with contextlib.suppress(FileNotFoundError):
                (self._private / "next records").replace(self.folder / RECORDS)
            (self._private / "next journal").replace(self._private / "journal")


def _journal_line(entry: dict[str, Any]) -> bytes:
    return json.dumps(entry).encode() + b"\n"
