"""The registry of families. A family is a function that says how it would decode a probed model, if at all."""

import dataclasses
import logging
from collections.abc import Callable, Mapping

import numpy as np

from detpost.detector.layout import Layout
from detpost.detector.preprocess import Preprocess
from detpost.detector.probe import Probe
from detpost.registry import Registry


@dataclasses.dataclass(frozen=True)
class Match:
    """How a family would feed and decode a model whose shapes fit it."""

    layout: Layout
    preprocess: Preprocess
    why: str
    """What shows that the model is of this family; for a variant, how it differs from the usual export."""
    plausible: bool = True
    """Whether names and values fit as well. If not, the family is used only when it is asked for."""
    stated: bool = False
    """Whether the file's metadata names this family, which outranks any guess."""
    names: tuple[str, ...] = ()
    score_threshold: float | None = None
    """The makers' threshold, for a family whose scores run so high that the usual default passes mostly false boxes."""
    variants: tuple[Match, ...] = ()
    """Other known exports of the family with the same shapes. One is used if it alone passes the checks."""
    assumed: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """By layout key, the values that the file does not hold, in words. Users are told unless a card states them."""
    doubtful: bool = False
    """Whether what is assumed is so likely to be wrong that the family must be asked for."""

    def with_variant(self, why: str, *, layout: Layout | None = None, preprocess: Preprocess | None = None) -> Match:
        """This match with one more variant, which differs in its layout, its pre-processing or both."""
        variant = dataclasses.replace(
            self, why=why, layout=layout or self.layout, preprocess=preprocess or self.preprocess, variants=()
        )
        return dataclasses.replace(self, variants=(*self.variants, variant))


type Family = Callable[[Probe], Match | None]
LAYOUTS: Registry[Family] = Registry("layout", "detpost.detector.layouts", "detpost.layouts", callable)


def register_layout[F: Family](name: str) -> Callable[[F], F]:
    """A decorator for a function from a `Probe` to a `Match`, or to None where the shapes do not fit."""

    def decorate(family: F) -> F:
        LAYOUTS.add(name, family)
        return family

    return decorate


def is_built_in(family: Family) -> bool:
    """Whether a family comes with detpost, and not from a plug-in."""
    return family.__module__.startswith("detpost.detector.layouts.")


def ask(family: Family, probe: Probe) -> Match | None:
    """A family's match. One that fails is reported and passed over, so a broken plug-in does not stop the others."""
    try:
        with np.errstate(all="ignore"):  # outputs may hold infinities
            return family(probe)
    except Exception as error:
        logging.getLogger("detpost").warning("the layout %s failed: %r", family.__name__, error)
        return None
