"""`Document`: a config as its user wrote it, in a file, a preset or a dict."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import detpost_configs

from detpost.documents import read_yaml
from detpost.errors import ConfigError, unknown
from detpost.section import normal_keys, normal_name

PRESETS = {path.stem: path for path in sorted(Path(detpost_configs.__file__).parent.glob("*.yaml"))}
type ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | None


class Document(NamedTuple):
    """A config's keys, not yet checked."""

    keys: dict[str, Any]
    origin: str
    """What messages call it."""
    folder: Path
    """Where its relative paths start."""


def read_document(config: ConfigSource) -> Document:
    """Read a YAML file or a preset, or take a dict. None has no keys."""
    if config is None or isinstance(config, Mapping):
        return Document(normal_keys(config or {}), "config", Path())
    path = config_path(config)
    return Document(normal_keys(read_yaml(path), str(config)), str(config), path.parent)


def config_path(config: str | os.PathLike[str]) -> Path:
    """The file of that name, or else the preset."""
    path = Path(config).expanduser()
    if path.exists() and not path.is_dir():
        return path
    name = normal_name(config)
    if name not in PRESETS:
        raise ConfigError(f"{config}: no such config file, and {unknown('preset', name, PRESETS)}")
    return PRESETS[name]
