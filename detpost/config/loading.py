"""Resolving a config, once. From weakest to strongest: defaults, the model card's `defaults`, the file, overrides."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from detpost.config.config import Config
from detpost.config.document import ConfigSource, Document, read_document
from detpost.config.overrides import Override, Overrides, apply_overrides, parse_overrides
from detpost.config.sources import SOURCE_KEYS, ModelEntry, SourceKeys, source_fields
from detpost.errors import ConfigError
from detpost.postprocess import Postprocessor, default_stages

type _OneSource = str | os.PathLike[str] | Mapping[str, Any]
type ModelSource = _OneSource | Sequence[_OneSource] | None
type DetectionsSource = _OneSource | Sequence[_OneSource] | None


def load_config(config: ConfigSource = None, model: ModelSource = None, overrides: Overrides = ()) -> Config:
    """Read and check a config. Its model card is read too, but no model is loaded.

    Args:
        config: a preset's name, a YAML file or a dict.
        model: a catalogue name, an ONNX file or a model card. It replaces the config's.
        overrides: "key=value" strings as for `--set`, or a dict by dotted key.
    """
    return load_configs([config], model, overrides)[0]


def load_configs(
    configs: Sequence[ConfigSource],
    model: ModelSource = None,
    overrides: Overrides = (),
    *,
    detections: DetectionsSource = None,
) -> list[Config]:
    """Load configs that are to be compared on the same models or files. One that names none takes the others'."""
    documents = [read_document(config) for config in configs]
    changes = parse_overrides(overrides)
    given = SourceKeys.read({"model": model, "detections": detections}, Path())
    all_sources = [SourceKeys.read(document.keys, document.folder).replaced_by(given) for document in documents]
    shared = next((sources for sources in all_sources if not sources.is_empty), given)
    loaded = [
        _resolve(document, shared if sources.is_empty else sources, changes)
        for document, sources in zip(documents, all_sources)
    ]
    for config in loaded:
        if [model.stated() for model in config.models] != [model.stated() for model in loaded[0].models]:
            raise ConfigError(f"{config.origin}: the configs differ in `model`; choose one with --model")
        if [file.file for file in config.detections] != [file.file for file in loaded[0].detections]:
            raise ConfigError(f"{config.origin}: the configs differ in `detections`; choose them with --detections")
    return loaded


def load_postprocessor(config: ConfigSource = None, *, overrides: Overrides = ()) -> Postprocessor:
    """The post-processor of a preset, a YAML file or a dict. No model is loaded.

    `overrides` are "key=value" strings as for `--set`, or a dict by dotted key.
    """
    document = read_document(config)
    changes = parse_overrides(overrides)
    keys = apply_overrides(document.keys, changes) | source_fields([], [])
    settings = Config.parse(keys, _origin(document, changes))
    return Postprocessor(settings, settings.origin)


def _resolve(document: Document, sources: SourceKeys, changes: list[Override]) -> Config:
    """One document with its overrides. Each step needs the one before, so the overrides apply in three groups."""
    origin = _origin(document, changes)
    source_changes = [change for change in changes if change.section in SOURCE_KEYS]
    stage_changes = [change for change in changes if change.section == "postprocess"]
    other_changes = [change for change in changes if change.section not in (*SOURCE_KEYS, "postprocess")]

    # 1. The models, because their cards bring defaults for the other keys.
    models, files = sources.with_overrides(source_changes).parse(origin)
    defaults = _card_defaults(models)
    # 2. Everything but the stages. These keys say whether there are several sources to fuse.
    keys = apply_overrides(defaults | document.keys, other_changes) | source_fields(models, files)
    source_count = Config.parse(keys | {"postprocess": None}, origin).source_count
    # 3. The stages, whose default depends on that.
    if source_count > 1:
        # A card's stages suit its model alone, and an override such as --iou adjusts the stage that fuses.
        keys["postprocess"] = document.keys.get("postprocess")
        if stage_changes and keys["postprocess"] is None:
            keys["postprocess"] = [stage.method for stage in default_stages(source_count=source_count)]
    return Config.parse(apply_overrides(keys, stage_changes), origin)


def _card_defaults(models: list[ModelEntry]) -> dict[str, Any]:
    """The `defaults` on which the cards of all the models agree."""
    all_defaults = [model.resolved.defaults for model in models]
    for model, defaults in zip(models, all_defaults):
        Config.parse(defaults, f"{model.file}: defaults")  # so that a fault in them is not blamed on the config
    first, *others = all_defaults or [{}]
    return {key: value for key, value in first.items() if all(other.get(key) == value for other in others)}


def _origin(document: Document, changes: list[Override]) -> str:
    return (
        f"{document.origin} with your flags" if any(not change.is_optional for change in changes) else document.origin
    )
