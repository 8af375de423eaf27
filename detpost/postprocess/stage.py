"""What a stage is. Built-in and third-party stages are written and registered alike."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pydantic

from detpost.detections import Detections
from detpost.errors import ConfigError, listing
from detpost.registry import Registry
from detpost.section import Section, normal_keys

type Array = Any
"""An array of NumPy's, or of a graph that is being built."""
type Traced = Any
"""Detections whose columns are arrays of a graph: a `detpost.export.detections.TracedDetections`."""
type Toolkit = Any
"""The module `detpost.export.toolkit`: the array API, and loops and overlaps, for building a graph."""

_ADJUSTMENT = 0.05  # what one key press in the webcam window adds to a real number


class Source(NamedTuple):
    """One model, mirrored view or file of detections. A candidate's `source_ids` says which it came from."""

    name: str
    weight: float = 1.0
    """Its weight in fusion."""
    class_ids: tuple[int, ...] | None = None
    """The classes that it knows, or None for all."""


class Context(NamedTuple):
    """What a stage may look at besides the detections that it is given."""

    candidates: Detections
    """Everything that entered the first stage, whatever has been removed since."""
    floor: float
    """No later stage has a use for a score at or below this, so a stage may drop it."""
    inclusive: bool
    """Whether width is x2 - x1 + 1."""
    sources: tuple[Source, ...] = ()
    """Where the candidates came from. It is empty when the caller made them."""
    score_threshold: float = 0.0
    """What a score must exceed after this stage: the lowest score threshold for the last stage, and else `floor`."""


class Example(NamedTuple):
    """One labelled image, as `Stage.fit` sees it."""

    detections: Detections
    """The best of what `apply` would be given, less those that are neither right nor wrong, such as on a crowd."""
    context: Context
    """What `apply` would be given beside them."""
    quality: np.ndarray
    """For each detection, the share of COCO's ten IoU thresholds at which it is right. A duplicate has 0."""
    objects: Detections
    """The labelled objects."""


def param(
    default: Any,
    help: str,
    *,
    search: tuple[float, float] | None = None,
    when: Mapping[str, str] | None = None,
    **limits: Any,
) -> Any:
    """Declare a stage's YAML key.

    Args:
        default: its value where a config gives none.
        help: one line for `detpost list` and for editors.
        search: the range in which `detpost tune` looks for a better value.
        when: the values that other keys must have for this one to mean anything.
        limits: `ge`, `gt`, `le` or `lt`.
    """
    extra: dict[str, Any] = {key: value for key, value in {"search": search, "when": when}.items() if value}
    return pydantic.Field(default, description=help, json_schema_extra=extra, validate_default=True, **limits)


class Stage(Section):
    """One step of post-processing. Its fields are its YAML keys, and its docstring's first line is its help.

    A stage must define `apply`. The class variables and the hooks `floor`, `needs_masks`, `fit`, `export` and
    `adjusted` are optional.
    """

    method: ClassVar[str]
    """Its name in YAML, which `register` sets."""
    handles_rotated: ClassVar[bool] = False
    """True for a stage that takes `detections.rotated` into account. Any other is refused for rotated boxes."""
    returns_sorted: ClassVar[bool] = False
    """True for a stage whose result is finite, above the floor and best first. That saves a check."""
    suppresses: ClassVar[bool] = True
    """False for a stage that refines what another has kept. `tune` then tries it after one."""

    per_class: dict[str, dict[str, Any]] = param({}, "other values of the keys above, by class name or id")

    def apply(self, detections: Detections, context: Context) -> Detections:
        """Return the detections that remain. Both come in any order, and only boxes of equal `groups` compete."""
        raise NotImplementedError

    @property
    def floor(self) -> float | None:
        """For a stage that learns from weak candidates: the score above which it needs them."""
        return None

    @property
    def needs_masks(self) -> bool:
        """Whether the stage, with its present values, works only on candidates that have masks."""
        return False

    def fit(self, examples: Sequence[Example]) -> Self | None:
        """For a stage that learns from labels: a copy with what it learnt in its keys, or None if they are too few.

        `detpost tune` calls this on a stage with default values, once for each fold and once on all images.
        """
        return None

    @classmethod
    def can_fit(cls) -> bool:
        """Whether the stage defines `fit`."""
        return cls.fit is not Stage.fit

    def export(self, detections: Traced, context: Context, xp: Toolkit) -> Traced:
        """What `apply` does, stated on the arrays of an ONNX graph, for `detpost export`.

        It runs once, while the graph is built, so it cannot branch on the arrays' values. `context.candidates` are
        traced too. Without this hook, the command refuses the stage by name.
        """
        raise NotImplementedError

    @classmethod
    def can_export(cls) -> bool:
        """Whether the stage defines `export`. One that it inherits does not count if `apply` was replaced since."""
        for ancestor in cls.__mro__:
            if "export" in vars(ancestor):
                return ancestor is not Stage
            if "apply" in vars(ancestor):
                break
        return False

    def describe_entry(self, name: str) -> str | None:
        """For a stage with a key that holds a mapping: the comment that `detpost tune` writes beside an entry."""
        return None

    def adjusted(self, steps: int) -> Self:
        """The stage after `steps` presses of `]` in the webcam window, or of `[` if that is negative.

        By default the first of the `searched_keys` moves, as far as its limits allow.
        """
        keys = self.searched_keys()
        if not keys:
            return self
        value = getattr(self, keys[0])
        moved = value + steps if isinstance(value, int) else round(value + steps * _ADJUSTMENT, 2)
        try:
            return self.variant({keys[0]: moved, "per_class": self.per_class})
        except ConfigError:
            return self

    @classmethod
    def summary(cls) -> str:
        """The first line of the stage's docstring."""
        return (cls.__doc__ or "").strip().partition("\n")[0]

    @classmethod
    def declared(cls, key: str, what: str) -> Any:
        """The `search` or `when` that `param` was given for a key, or None."""
        extra = cls.model_fields[key].json_schema_extra
        return extra.get(what) if isinstance(extra, dict) else None

    def uses(self, key: str) -> bool:
        """Whether a key has any effect, given the values of the others. Linear decay has no `sigma`, for example."""
        conditions = self.declared(key, "when") or {}
        return all(getattr(self, other) == value for other, value in conditions.items())

    def searched_keys(self) -> list[str]:
        """The keys in use that declare a `search` range."""
        return [key for key in type(self).model_fields if self.declared(key, "search") and self.uses(key)]

    def variant(self, changes: Mapping[str, Any]) -> Self:
        """This stage with other values for some keys, less its `per_class` and any key that the changes make idle."""
        changes = normal_keys(changes)
        kept = {}
        for key in self.model_fields_set - {"per_class"}:
            conditions = self.declared(key, "when") or {}
            if all(changes.get(other, value) == value for other, value in conditions.items()):
                kept[key] = getattr(self, key)
        return self.parse(kept | changes)

    def settings(self) -> dict[str, Any]:
        """The stage's YAML, which `parse_stage` reads back."""
        values = {key: value for key, value in super().settings().items() if self.uses(key)}
        per_class = values.pop("per_class")
        if per_class:
            values["per_class"] = per_class
        return {"method": self.method} | values

    def __str__(self) -> str:
        """A short title: the method and its first two values."""
        words = []
        for key, value in list(self.settings().items())[:3]:
            if not isinstance(value, list | dict) and value != "":
                words.append(f"sigma={value}" if key == "sigma" else str(value))
        return " ".join(words)

    @pydantic.model_validator(mode="after")
    def _refuse_ignored_keys(self) -> Self:
        for key in sorted(self.model_fields_set):
            if not self.uses(key):
                needs = listing(f"{other}: {value}" for other, value in self.declared(key, "when").items())
                valid = listing(name for name in type(self).model_fields if self.uses(name))
                raise ValueError(f"{key} is used only with {needs}; remove it, or choose from: {valid}")
        for name, changes in self.per_class.items():
            try:
                if self.variant(changes).per_class:
                    raise ConfigError("per_class cannot be nested")
            except ConfigError as error:
                raise ValueError(f"per_class.{name}: {error}") from None
        return self


STAGES: Registry[type[Stage]] = Registry(
    "method",
    "detpost.postprocess.methods",
    "detpost.postprocessors",
    lambda item: isinstance(item, type) and issubclass(item, Stage) and hasattr(item, "method"),
)


def register[S: type[Stage]](name: str) -> Callable[[S], S]:
    """A class decorator that lets configs name a stage as `method: name`."""

    def decorate(stage: S) -> S:
        stage.method = name
        STAGES.add(name, stage)
        return stage

    return decorate


def parse_stage(data: Any) -> Stage:
    """A stage from its YAML: a mapping with `method` (default nms), or only the method's name."""
    if isinstance(data, Stage):
        return data
    values = normal_keys(data) if isinstance(data, Mapping) else {"method": data}
    stage = STAGES.get(values.pop("method", "nms"))
    return stage.parse(values, stage.method)
