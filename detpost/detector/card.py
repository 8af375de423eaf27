"""Model cards: what a bare ONNX file does not say about itself."""

import functools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal

import detpost_models
from pydantic import Field, field_validator

from detpost.detector.names import BUILT_IN_NAMES
from detpost.documents import read_yaml
from detpost.errors import ConfigError, ModelError, listing
from detpost.section import Section, normal_keys, normal_name

DEFAULT_MODEL = "yolox-nano"
_FOLDER = Path(detpost_models.__file__).parent
CATALOGUE = {path.stem: path for path in sorted(_FOLDER.glob("*.yaml"))}
type Model = str | os.PathLike[str] | Mapping[str, Any] | None
InputValue = Literal["height_width", "width_height", "ones"] | list[float]
"""What an input other than the image is fed: the image input's size in either order, ones, or fixed numbers."""


class Card(Section):
    """What is stated about a model. Its paths are absolute: `card_keys` makes them so."""

    file: str = Field(
        description="the ONNX file, relative to this file; a config may also name a card or a catalogue model"
    )
    description: str | None = Field(None, description="one line for `detpost list`")
    licence: str | None = Field(None, description="the licence of the weights")
    url: str | None = Field(None, description="catalogue cards only: where the file is fetched from")
    sha256: str | None = Field(None, pattern="^[0-9a-fA-F]{64}$", description="the checksum that the file must have")
    layout: dict[str, Any] = Field({}, description="a layout's name, or its keys, with `name` to start from one")
    preprocess: dict[str, Any] = Field({}, description="what differs from the layout's own pre-processing")
    inputs: dict[str, InputValue] = Field({}, description="what to feed each input other than the image")
    names: Any = Field(None, description="a list, ids to names, coco, coco91, a text file or a data.yaml")
    rewrites: list[str] | None = Field(None, description="the graph rewrites that may be used; [] switches them off")
    defaults: dict[str, Any] = Field({}, description="config keys that suit this model; a config overrides them")

    @field_validator("layout", "preprocess", "defaults", mode="before")
    @classmethod
    def _normalise_section(cls, value: Any) -> Any:
        if value is None:
            return {}
        return normal_keys(value) if isinstance(value, Mapping) else value

    @property
    def describes_layout(self) -> bool:
        """Whether the card gives a whole layout, and not a family's name or a few changes to what is recognised."""
        return "name" not in self.layout and {"boxes", "scores"} <= self.layout.keys()

    @property
    def states_preprocessing(self) -> bool:
        """Whether the card says how the model is fed, beyond the input's size."""
        return bool(self.preprocess.keys() - {"size"})

    def stated(self) -> dict[str, Any]:
        """The card keys that were given, as plain data."""
        return {key: getattr(self, key) for key in Card.model_fields if key in self.model_fields_set}

    @functools.cached_property
    def resolved(self) -> Card:
        """This card on top of the card or catalogue entry that its `file` names. The result's `file` is the model."""
        if self.file in CATALOGUE:
            entry = card_keys(read_yaml(CATALOGUE[self.file]), _FOLDER)
            return Card.parse(_merge(entry, self.stated()), self.file)
        if _is_card(self.file):
            path = Path(self.file)
            below = Card.parse(card_keys(read_yaml(path), path.parent), self.file)
            if _is_card(below.file):
                raise ConfigError(f"{path}: file: expected an ONNX file or a catalogue name, not another card")
            return Card.parse(_merge(below.stated(), self.stated() | {"file": below.file}), self.file).resolved
        if not os.path.isfile(self.file):
            choices = f"give an ONNX file, a model card or one of: {listing(CATALOGUE)}"
            raise ModelError(f"{self.file}: no such model; {choices}")
        return self.model_copy()  # `self` would cache a circle of references


def _is_card(file: str) -> bool:
    return file.lower().endswith((".yaml", ".yml"))


def card_keys(model: Model, folder: Path) -> dict[str, Any]:
    """A `model` value as card keys, with its paths counted from `folder`."""
    keys: dict[str, Any]
    if model is None:
        keys = {}
    elif isinstance(model, Mapping):
        keys = normal_keys(model)
    elif isinstance(model, str | os.PathLike):
        keys = {"file": os.fspath(model)}
    else:
        raise ConfigError("model: expected a catalogue name, a file, or a model card's keys")
    for key, built_in in {"file": list(CATALOGUE), "names": list(BUILT_IN_NAMES)}.items():
        if isinstance(keys.get(key), str | os.PathLike):
            keys[key] = _name_or_path(keys[key], built_in, folder)
    if isinstance(keys.get("layout"), str):
        keys["layout"] = {"name": keys["layout"]}
    return keys


def portable(keys: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Card keys for a file in `folder`: paths at or below that folder become relative, so it can be moved."""
    keys = dict(keys)
    for key in ("file", "names"):
        if isinstance(keys.get(key), str) and Path(keys[key]).is_relative_to(os.path.abspath(folder)):
            keys[key] = Path(keys[key]).relative_to(os.path.abspath(folder)).as_posix()
    return keys


def _name_or_path(value: str | os.PathLike[str], built_in: Iterable[str], folder: Path) -> str:
    """The built-in name that `value` spells, unless a file has that name; else an absolute path."""
    path = folder / os.path.expanduser(value)
    for name in built_in:
        if normal_name(name) == normal_name(value) and not path.is_file():
            return name
    return os.path.abspath(path)


def _merge(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """One card's keys on top of another's. Sections merge key by key, but a layout with a name starts afresh."""
    merged = {**below, **above}
    for key in ("layout", "preprocess", "defaults"):
        lower, upper = below.get(key), above.get(key)
        if isinstance(lower, Mapping) and isinstance(upper, Mapping) and "name" not in upper:
            merged[key] = normal_keys(lower) | normal_keys(upper)
    return merged
