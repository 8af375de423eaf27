"""Picking columns out of raw outputs without copying them."""

import fnmatch
import functools
import itertools
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from detpost.detector.grid import Array
from detpost.detector.layout import Layout
from detpost.errors import ModelError, listing

_PICK = re.compile(r"(?P<output>.+?)\[(?P<start>-?\d{1,9})?(?P<colon>:)?(?P<stop>-?\d{1,9})?\]")
_PICK_KEYS = (
    "boxes",
    "box_sizes",
    "scores",
    "keypoints",
    "mask_coefficients",
    "class_ids",
    "objectness",
    "angle",
    "batch_index",
    "count",
)


class Origin(NamedTuple):
    """Where one part of a table comes from."""

    output: str
    width: int
    """Of that output, when it is read as (rows, columns)."""
    columns: slice


class Table:
    """The (rows, columns) that one key of a layout picks from one image's outputs.

    Its rows may be spread over several `parts`: the levels of a pyramid, or the boxes that share a row.
    """

    def __init__(self, outputs: Mapping[str, np.ndarray], layout: Layout, key: str) -> None:
        picks = getattr(layout, key)
        found = []
        for pick in picks:
            names, columns = locate(pick, tuple(outputs))
            for name in names:
                rows = _as_rows(outputs[name], layout, key)
                for own in _split_row(rows.shape[1], columns, layout, key):
                    found.append((rows[:, own], name, rows.shape[1], own))
        self._found = found
        if len(found) == 1:  # the usual case needs no sorting and no sums
            self.parts = parts = [found[0][0]]
            self.rows, self.width = parts[0].shape
            widths_agree = True
        else:
            found.sort(key=lambda entry: -len(entry[0]))
            self.parts = parts = [entry[0] for entry in found]
            self.rows = sum(map(len, parts))
            self.width = parts[0].shape[1]
            widths_agree = all(part.shape[1] == self.width for part in parts)
        if not (self.width and widths_agree):
            problem = f"the layout's pick {listing(picks)} gives {listing(part.shape[1] for part in parts)} columns"
            raise ModelError(f"{problem}; check its outputs and columns")

    @property
    def origins(self) -> list[Origin]:
        """Where each part comes from."""
        return [Origin(name, width, columns) for _, name, width, columns in self._found]

    def take(self, rows: np.ndarray | None = None) -> np.ndarray:
        """Some ascending rows, or all of them, as float32."""
        if len(self.parts) == 1:
            only = self.parts[0] if rows is None else self.parts[0][rows]
            return only.astype(np.float32, copy=False)
        if rows is None:
            return np.concatenate(self.parts, dtype=np.float32)
        starts = [0, *itertools.accumulate(map(len, self.parts))]
        spans = itertools.pairwise(rows.searchsorted(starts).tolist())
        taken = [
            part[rows[first:last] - start]
            for part, start, (first, last) in zip(self.parts, starts, spans)
            if first < last
        ]
        return np.concatenate(taken, dtype=np.float32) if taken else np.empty((0, self.width), np.float32)

    def largest(self, columns: slice) -> np.ndarray:
        """Each row's largest value among some columns; NaN if any is."""
        return np.concatenate([part[:, columns].astype(np.float32, copy=False).max(1) for part in self.parts])


def pick_tables(outputs: Mapping[str, np.ndarray], layout: Layout) -> dict[str, Table]:
    """A table for each key that the layout picks, from one image's outputs. Their shapes must agree."""
    tables = {key: Table(outputs, layout, key) for key in _PICK_KEYS if getattr(layout, key)}
    box_count = tables["boxes"].rows
    for key, table in tables.items():
        has_a_row_per_box = key == "count" or table.rows == box_count
        if not (has_a_row_per_box and _width_fits(layout, key, table.width)):
            found = f"{table.rows} rows of {table.width} columns, beside {box_count} boxes"
            raise ModelError(f"the layout's {key} has {found}; check its picks and channels_first")
    return tables


def take_boxes(tables: Mapping[str, Any], rows: Array | None = None) -> Array:
    """The box values of some ascending rows, or of all, joined where they are split over two picks."""
    values = tables["boxes"].take(rows)
    if "box_sizes" in tables:
        return values.__array_namespace__().concat([values, tables["box_sizes"].take(rows)], axis=1)
    return values


def first_picked(outputs: Mapping[str, np.ndarray], picks: tuple[str, ...]) -> np.ndarray:
    """The whole of the first output that some picks name."""
    names, _ = locate(picks[0], tuple(outputs))
    return outputs[names[0]]


@functools.lru_cache(maxsize=256)
def locate(pick: str, names: tuple[str, ...]) -> tuple[list[str], slice]:
    """The outputs, among `names`, and the columns that a pick such as `cls_*` or `0[4:]` stands for."""
    if pick in names:
        return [pick], slice(None)
    pattern, columns = _parse_pick(pick)
    by_name = [pattern] if pattern in names else fnmatch.filter(names, pattern)
    by_position = [name for position, name in enumerate(names) if str(position) == pattern]
    if not (by_name or by_position):
        raise ModelError(f"the layout picks {pick!r}, but the model's outputs are {listing(names)}")
    return by_name or by_position, columns


def _parse_pick(pick: str) -> tuple[str, slice]:
    parts = _PICK.fullmatch(pick.replace(" ", ""))
    if parts is None:
        return pick, slice(None)
    start = int(parts["start"] or 0)
    if not parts["colon"]:
        return parts["output"], slice(start, None if start == -1 else start + 1)
    return parts["output"], slice(start, int(parts["stop"]) if parts["stop"] else None)


def _as_rows(output: np.ndarray, layout: Layout, key: str) -> np.ndarray:
    """One image's output, without its batch axis, as (rows, columns)."""
    if output.ndim < 2:
        return output.reshape(-1, 1)
    if output.ndim == 2:
        return output.T if layout.channels_first else output
    if layout.channels_first:
        return output.reshape(len(output), math.prod(output.shape[1:])).T
    if key == "keypoints" and layout.class_ids and output.shape[2:] == (layout.keypoint_size,):
        return output.reshape(len(output), math.prod(output.shape[1:]))  # final rows, with an axis for the points
    return output.reshape(math.prod(output.shape[:-1]), output.shape[-1])


def _split_row(width: int, columns: slice, layout: Layout, key: str) -> list[slice]:
    """The picked columns of a row of `width`, once for each of the boxes that share it."""
    count = layout.boxes_per_row
    if count == 1:
        return [columns]
    if not layout.shared_scores:
        spans = [record[columns] for record in _equal_parts(range(width), count)]
    elif key == "scores":
        return [columns] * count
    else:
        spans = _equal_parts(range(width)[columns], count)
    return [slice(span.start, span.stop) for span in spans]


def _equal_parts(columns: range, count: int) -> list[range]:
    width, left_over = divmod(len(columns), count)
    if left_over:
        raise ModelError(f"{len(columns)} columns cannot hold {count} boxes; check the layout's boxes_per_row")
    return [columns[index * width : (index + 1) * width] for index in range(count)]


def _width_fits(layout: Layout, key: str, width: int) -> bool:
    match key:
        case "boxes" | "box_sizes" if layout.box_sizes:
            return width == 2
        case "boxes":
            return width % 4 == 0 if layout.box_coding == "distance" else width == 4
        case "scores" if not layout.class_ids:
            return layout.background == "none" or width > 1
        case "keypoints":
            return width % layout.keypoint_size == 0
        case "mask_coefficients":
            return True
        case _:
            return width == 1
