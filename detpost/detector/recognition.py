"""Telling which layout a model has: by its metadata, by names and shapes, and by the values of a probe run."""

import dataclasses
import logging
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from detpost.detector.card import EXAMPLES
from detpost.detector.coding import count_cells
from detpost.detector.layout import Layout
from detpost.detector.preprocess import Preprocess
from detpost.errors import ConfigError, ModelError, listing
from detpost.registry import Registry

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


@dataclasses.dataclass(frozen=True)
class Probe:
    """A model's outputs for a noise image, and what its file says."""

    outputs: dict[str, np.ndarray]
    size: tuple[int, int]  # of the input: height, width
    metadata: Mapping[str, str]
    inputs: tuple[str, ...]
    any_size: bool

    def shaped(self, ndim: int, width: int | None = None) -> list[str]:
        """The outputs with this many axes and, if given, this many values on the last."""
        return [name for name, each in self.outputs.items() if each.ndim == ndim and width in (None, each.shape[-1])]

    def strides(self, rows: int, rows_per_cell: int = 1) -> tuple[int, ...] | None:
        """The usual pyramid that has this many rows at the input's size."""
        pyramids = [(8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32), (4, 8, 16, 32, 64), (8, 16, 32, 64, 128)]
        return next((each for each in pyramids if count_cells(self.size, each, rows_per_cell) == rows), None)

    def __str__(self) -> str:
        return listing((f"{name} {list(each.shape)}".replace(", ", ",") for name, each in self.outputs.items()), 12)


@dataclasses.dataclass(frozen=True)
class Match:
    """A family's reading of a model whose shapes fit it."""

    layout: Layout
    preprocess: Preprocess
    why: str
    plausible: bool = True
    """Whether names and values fit as well. If not, the family is used only when asked for."""
    stated: bool = False
    """Whether the file's metadata names this family, which outranks any guess."""
    names: tuple[str, ...] = ()


Family = Callable[[Probe], Match | None]
LAYOUTS: Registry[Family] = Registry("layout", "detpost.detector.layouts", "detpost.layouts", callable)
F = TypeVar("F", bound=Family)


def register_layout(name: str) -> Callable[[F], F]:
    """A decorator for a function from a `Probe` to a `Match`, or to None where the shapes do not fit."""

    def decorate(family: F) -> F:
        LAYOUTS.add(name, family)
        return family

    return decorate


def recognise(probe: Probe, name: Any, where: str) -> tuple[str, Match]:
    """The family called `name`, or else the only one that fits."""
    if name is not None:
        try:
            match = _ask(LAYOUTS.get(name), probe)
        except ConfigError as error:
            raise ConfigError(f"{where}: {error}; or an example card: {listing(EXAMPLES)}") from None
        if match is None:
            raise ModelError(f"{where}: the layout {name} does not fit the outputs {probe}; see `detpost inspect`")
        return name, dataclasses.replace(match, why="it was asked for")
    matches = {name: match for name, family in LAYOUTS.all().items() if (match := _ask(family, probe))}
    fitting = {name: match for name, match in matches.items() if match.plausible}
    fitting = {name: match for name, match in fitting.items() if match.stated} or fitting
    if len(fitting) == 1:
        return fitting.popitem()
    settle = "settle it with --layout NAME, or `layout: NAME` in a model card"
    if fitting:
        raise ModelError(f"{where}: the outputs {probe} fit several layouts: {listing(fitting)}; {settle}")
    near = f"; the shapes, but not the names or values, fit {listing(matches)}" if matches else ""
    others = f"layouts that must be asked for: {listing(EXAMPLES)}"
    raise ModelError(f"{where}: unknown layout, with the outputs {probe}{near}; {settle}; {others}")


def _ask(family: Family, probe: Probe) -> Match | None:
    try:
        return family(probe)
    except Exception as error:  # a broken plug-in must not stop the others
        logging.getLogger("detpost").warning("the layout %s failed: %r", family.__name__, error)
        return None


def in_pixels(boxes: np.ndarray) -> bool:
    """Whether box values are too large to be offsets from a cell, or fractions of the input."""
    return bool(np.any(boxes > 16))


def like_scores(values: np.ndarray) -> bool:
    return not np.any((values < -0.01) | (values > 1.01))


def like_corners(boxes: np.ndarray) -> bool:
    """Whether nearly every row has x2 >= x1 and y2 >= y1."""
    return bool(np.sum(boxes[..., 2:4] < boxes[..., :2]) <= 0.02 * boxes[..., 0].size)
