"""Candidates in little space, since those of thousands of images stay in memory, and as files without pickle."""

import contextlib
import io
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detpost.detections import Detections, unchecked_detections
from detpost.files import write_atomically

type Arrays = dict[str, np.ndarray]
_NARROWED = ":int64"  # ends the name of a column that is held in a smaller type


class Packed(NamedTuple):
    """Every column of one image's candidates."""

    arrays: Arrays
    names: tuple[str, ...]
    image_size: tuple[int, int] | None = None

    @staticmethod
    def of(candidates: Detections) -> Packed:
        """Pack candidates. Nothing is lost."""
        arrays = {}
        for key, column in candidates.columns.items():
            if key == "raw_scores" and np.array_equal(column, candidates.scores):
                continue
            if column.dtype == np.int64 and column.min(initial=0) >= 0:
                arrays[key + _NARROWED] = column.astype(np.min_scalar_type(column.max(initial=0)))
            else:
                arrays[key] = column
        return Packed(arrays, candidates.names, candidates.image_size)

    def unpack(self) -> Detections:
        """The candidates as they were. A stage that writes into them cannot spoil the next trial."""
        columns = {}
        for key, column in self.arrays.items():
            if key.endswith(_NARROWED):
                columns[key.removesuffix(_NARROWED)] = column.astype(np.int64)
            else:
                columns[key] = column.copy()
        columns.setdefault("raw_scores", columns["scores"])
        return unchecked_detections(columns, self.names, self.image_size)


def read_arrays(path: Path) -> Arrays | None:
    """The arrays in a file, or None if it is missing or damaged. The file then counts as new, for eviction."""
    with contextlib.suppress(OSError):
        os.utime(path)
    # Reading a damaged file fails in one of many ways, and the zip format's checksums see the rest.
    with contextlib.suppress(Exception), np.load(io.BytesIO(path.read_bytes()), allow_pickle=False) as stored:
        return dict(stored)
    return None


def write_arrays(path: Path, arrays: Arrays) -> None:
    """Write arrays of numbers if there is room. Without a cache, the job is only slower."""
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)  # type: ignore[arg-type]
    with contextlib.suppress(OSError):
        write_atomically(path, buffer.getvalue())
