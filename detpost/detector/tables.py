"""Picking columns out of raw outputs without copying them."""

import fnmatch
import functools
import re
from collections.abc import Mapping

import numpy as np

from detpost.errors import ModelError, listing

_PICK = re.compile(r"(.+?)\[(-?\d{1,9})?(:)?(-?\d{1,9})?\]")


@functools.lru_cache(maxsize=256)
def locate(pick: str, names: tuple[str, ...]) -> tuple[list[str], slice]:
    """The outputs and the columns that a pick such as `cls_*` or `0[4:]` stands for."""
    pattern, columns = pick, slice(None)
    if pick not in names and (parts := _PICK.fullmatch(pick.replace(" ", ""))):
        pattern, start, stop = parts[1], int(parts[2] or 0), parts[4] and int(parts[4])
        columns = slice(start, stop if parts[3] else start + 1 or None)
    found = [pattern] if pattern in names else fnmatch.filter(names, pattern)
    found = found or [name for position, name in enumerate(names) if str(position) == pattern]
    if not found:
        raise ModelError(f"the layout picks {pick!r}, but the model's outputs are {listing(names)}")
    return found, columns


class Table:
    """One image's (rows, columns), which may be spread over the levels of a pyramid."""

    def __init__(self, outputs: Mapping[str, np.ndarray], picks: tuple[str, ...], channels_first: bool) -> None:
        levels = []
        for pick in picks:
            names, columns = locate(pick, tuple(outputs))
            levels += [_as_rows(outputs[name], channels_first)[:, columns] for name in names]
        self.levels = sorted(levels, key=len, reverse=True)
        self.rows, self.width = sum(map(len, levels)), levels[0].shape[1]
        if not self.width or any(level.shape[1] != self.width for level in levels):
            found = listing(level.shape[1] for level in levels)
            raise ModelError(f"the layout's pick {listing(picks)} gives {found} columns; check its outputs and columns")

    def take(self, rows: np.ndarray | None = None) -> np.ndarray:
        """Some ascending rows, or all of them, as float32."""
        if len(self.levels) == 1:
            return (self.levels[0] if rows is None else self.levels[0][rows]).astype(np.float32, copy=False)
        parts, start = [], 0
        for level in self.levels:
            end = start + len(level)
            parts.append(level if rows is None else level[rows[slice(*rows.searchsorted((start, end)))] - start])
            start = end
        return np.concatenate(parts, dtype=np.float32)

    def largest(self, columns: slice) -> np.ndarray:
        """Each row's largest value among some columns; NaN if any is."""
        return np.concatenate([level[:, columns].astype(np.float32, copy=False).max(1) for level in self.levels])


def _as_rows(output: np.ndarray, channels_first: bool) -> np.ndarray:
    """One image's output, which has no batch axis any more, as (rows, columns)."""
    if output.ndim < 2:
        return output.reshape(-1, 1)
    return output.reshape(len(output), -1).T if channels_first else output.reshape(-1, output.shape[-1])
