"""The entries of a config's `model` and `detections`, and how the caller's and `--set` change them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from detpost.config.overrides import Override, apply_overrides
from detpost.detector.card import DEFAULT_MODEL, Card, card_keys
from detpost.errors import ConfigError
from detpost.section import Section, normal_keys, normal_name

MAX_SOURCES = 64
SOURCE_KEYS = ("model", "detections")
type Keys = dict[str, Any]
Weight = Annotated[float, Field(gt=0, le=1e6, description="how much it counts beside the others when they are fused")]


class ModelEntry(Card):
    """One model of a config: a card's keys, and how the model takes part in fusion."""

    weight: Weight = 1.0
    flip_idx: list[int] | None = Field(None, description="for `flip`: the keypoint that each becomes in a mirror")

    def fusion_keys(self) -> Keys:
        """The keys that are not the card's, where they differ from their defaults."""
        return self.model_dump(include={"weight", "flip_idx"}, exclude_defaults=True)


class DetectionsEntry(Section):
    """One file of existing detections."""

    file: str = Field(description="COCO results, a detections.jsonl, or a folder of YOLO text files with scores")
    weight: Weight = 1.0
    names: Any = Field(None, description="the class names, where the file has none; in any form that a card takes")
    labels: str | None = Field(None, description="a COCO file with the image ids and categories that the file uses")
    sha256: str | None = Field(None, pattern="^[0-9a-fA-F]{64}$", description="the checksum that the file must have")

    def stated(self) -> Keys:
        """The keys that differ from their defaults, as plain data."""
        return self.model_dump(exclude_defaults=True)


class SourceKeys(NamedTuple):
    """The entries of `model` and of `detections`, with absolute paths, not yet checked."""

    model: list[Keys]
    detections: list[Keys]

    @staticmethod
    def read(keys: Mapping[str, Any], folder: Path) -> SourceKeys:
        """From a config's keys, each of which may be one entry or a list. Relative paths start at `folder`."""
        models = [card_keys(entry, folder) for entry in _entries("model", keys.get("model"))]
        files = [_file_keys(entry, folder) for entry in _entries("detections", keys.get("detections"))]
        return SourceKeys(models, files)

    @property
    def is_empty(self) -> bool:
        """Whether there is no entry at all."""
        return not (self.model or self.detections)

    def replaced_by(self, given: SourceKeys) -> SourceKeys:
        """The caller's sources in place of all of a config's, if there are any."""
        if given.is_empty:
            return self
        return SourceKeys(_replace(self.model, given.model), _replace(self.detections, given.detections))

    def with_overrides(self, overrides: Sequence[Override]) -> SourceKeys:
        """Apply `--set model.KEY` to every model and `--set model.1.KEY` to the second, and likewise for files."""
        sources = self
        for override in overrides:
            changed = _apply(getattr(sources, override.section), override)
            sources = SourceKeys.read(sources._asdict() | {override.section: changed}, Path())
        return sources

    def parse(self, origin: str) -> tuple[list[ModelEntry], list[DetectionsEntry]]:
        """Check the entries. Without a file of detections, the model is by default the catalogue's."""
        models = self.model
        if not self.detections and len(models) <= 1:
            models = [{"file": DEFAULT_MODEL} | (models[0] if models else {})]
        if self.detections and len(models) == 1 and "file" not in models[0]:
            raise ConfigError(
                f"{origin}: there is a setting for a model, but only detections; remove it, or add --model"
            )
        return (
            [ModelEntry.parse(keys, _place(origin, "model", number, models)) for number, keys in enumerate(models)],
            [
                DetectionsEntry.parse(keys, _place(origin, "detections", number, self.detections))
                for number, keys in enumerate(self.detections)
            ],
        )


def one_or_list(entries: list[Any]) -> Any:
    """A single entry without its list."""
    return entries[0] if len(entries) == 1 else entries


def source_fields(models: list[ModelEntry], files: list[DetectionsEntry]) -> Keys:
    """The values of a config's `model` and `detections`."""
    return {"model": one_or_list(models) if models else None, "detections": files}


def shortest_form(entries: Sequence[Keys], folder: Path | None) -> Any:
    """Entries as people write them: one without a list, and one that has only a `file` as just that.

    Paths at or below `folder` become relative to it.
    """
    forms = []
    for keys in entries:
        relative = keys | {key: _relative(keys[key], folder) for key in ("file", "names", "labels") if key in keys}
        forms.append(relative["file"] if list(relative) == ["file"] else relative)
    return one_or_list(forms)


def _relative(value: Any, folder: Path | None) -> Any:
    if folder is None or not isinstance(value, str) or not Path(value).is_relative_to(os.path.abspath(folder)):
        return value
    return Path(value).relative_to(os.path.abspath(folder)).as_posix()


def _place(origin: str, key: str, number: int, entries: list[Keys]) -> str:
    return f"{origin}: {key}" if len(entries) == 1 else f"{origin}: {key}.{number}"


def _entries(key: str, value: Any) -> list[Any]:
    entries = value if isinstance(value, list | tuple) else [value]
    if len(entries) > MAX_SOURCES:
        raise ConfigError(f"{key}: {len(entries):,} entries are more than the limit of {MAX_SOURCES}")
    return [entry for entry in entries if entry is not None]


def _file_keys(entry: Any, folder: Path) -> Keys:
    """An entry of `detections` as keys, with its paths counted from `folder`."""
    if not isinstance(entry, str | os.PathLike | Mapping):
        raise ConfigError("detections: expected the name of a file or folder, or keys such as `file` and `weight`")
    keys = normal_keys(entry) if isinstance(entry, Mapping) else {"file": entry}
    for key in ("file", "labels"):
        if isinstance(keys.get(key), str | os.PathLike):
            keys[key] = os.path.abspath(folder / os.path.expanduser(keys[key]))
    return keys | card_keys({"names": keys["names"]}, folder) if "names" in keys else keys


def _replace(in_config: list[Keys], given: list[Keys]) -> list[Keys]:
    """The caller's entries, with what the config says that still holds for them.

    An entry with no `file` describes whichever is given. What it says of a file does not describe another, but weights
    stay: with the same file, or, when all files are new and as many, with the same place in the list.
    """
    if len(in_config) == 1 and "file" not in in_config[0]:
        return [in_config[0] | keys for keys in given]
    files = [keys.get("file") for keys in in_config]
    by_place = len(in_config) == len(given) and not any(keys.get("file") in files for keys in given)
    replaced = []
    for place, keys in enumerate(given):
        if by_place:
            old = in_config[place]
        else:
            old = next((entry for entry in in_config if entry.get("file") == keys.get("file")), {})
        replaced.append({"weight": old["weight"]} | keys if "weight" in old else keys)
    return replaced


def _apply(entries: list[Keys], override: Override) -> Any:
    """The value of `model` or `detections` after one override."""
    key, *below = override.path
    key = normal_name(key)
    if not below:
        return override.value
    if below[0].isdecimal():
        return apply_overrides({key: entries}, [override])[key]
    if override.is_optional:
        return [{below[0]: override.value} | keys for keys in entries]
    return [apply_overrides({key: keys}, [override])[key] for keys in entries or [{}]]
