"""Overrides such as `--set postprocess.sigma=0.3`: parsing them, and applying them to a config's keys."""

import os
import typing
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from detpost.documents import parse_yaml
from detpost.errors import ConfigError, listing
from detpost.postprocess import STAGES
from detpost.section import normal_keys, normal_name

MAX_DEPTH = 8
# Where a section may be given as one word, the key that the word is the value of: `postprocess: nms`.
_ONE_WORD_KEYS = {"postprocess": "method", "model": "file", "detections": "file", "layout": "name", "track": "method"}


class Override(NamedTuple):
    """A new value for one key."""

    path: tuple[str, ...]
    """The parts of the dotted key."""
    value: Any
    is_blank: bool = False
    """Whether nothing at all followed the `=`, not even `null`."""
    is_optional: bool = False
    """Whether it only fills a gap: it makes no new entry of `detections`, and replaces no value there."""

    @property
    def section(self) -> str:
        """The top-level key that it changes."""
        return normal_name(self.path[0])


type Overrides = Iterable[str | Override] | Mapping[str, Any]


def with_labels(overrides: Overrides, labels: str | os.PathLike[str]) -> list[Override]:
    """The overrides, and one that lets files of detections take their image ids and class names from `labels`."""
    return [*parse_overrides(overrides), Override(("detections", "labels"), os.fspath(labels), is_optional=True)]


def parse_overrides(overrides: Overrides) -> list[Override]:
    """Parse "key=value" strings, or a dict by dotted key, into the order in which they apply."""
    if isinstance(overrides, Mapping):
        parsed = [Override(tuple(key.split(".")), value) for key, value in overrides.items()]
    else:
        items = [overrides] if isinstance(overrides, str) else overrides
        parsed = [item if isinstance(item, Override) else _parse(item) for item in items]
    for override in parsed:
        if len(override.path) > MAX_DEPTH:
            raise ConfigError(f"--set {'.'.join(override.path)[:60]}: no key lies that deep")
    # What replaces a whole section goes before the keys inside it, which would otherwise be lost.
    return sorted(parsed, key=_depth)


def _depth(override: Override) -> int:
    """How many mappings deep an override reaches. A new method replaces its whole stage."""
    keys = [normal_name(part) for part in override.path if not part.isdecimal()]
    return len(keys) - 1 if keys[-1:] == ["method"] else len(keys)


def _parse(text: str) -> Override:
    key, equals, value = text.partition("=")
    if not (equals and key.strip()):
        raise ConfigError(f"--set {text}: expected KEY=VALUE, such as postprocess.iou_threshold=0.6")
    return Override(tuple(key.strip().split(".")), parse_yaml(value, f"--set {key}"), is_blank=not value.strip())


def apply_overrides(keys: dict[str, Any], overrides: Iterable[Override]) -> dict[str, Any]:
    """A copy of a config's keys with the overrides applied."""
    overridden = set()
    for override in overrides:
        keys = _set(keys, "", override)
        if override.section == "postprocess":
            overridden.add(normal_name(override.path[-1]))
    if not overridden or "postprocess" in overridden:
        return keys
    section = next(key for key in keys if normal_name(key) == "postprocess")
    return keys | {section: _without_idle_keys(keys[section], overridden)}


def _without_idle_keys(stage: Any, overridden: set[str]) -> Any:
    """A stage, or a list of them, less the config's own keys that the overridden ones have left without effect.

    So `--set postprocess.decay=linear` takes the preset's `sigma` away, though not one that was typed beside it.
    """
    if isinstance(stage, list):
        return [_without_idle_keys(item, overridden) for item in stage]
    if not isinstance(stage, Mapping):
        return stage
    values = normal_keys(stage)
    try:
        method = STAGES.get(values.get("method", "nms"))
    except ConfigError:  # parsing will name the fault, and where it is
        return stage
    idle = set()
    for key in values.keys() & method.model_fields.keys() - overridden:
        for other, needed in (method.declared(key, "when") or {}).items():
            if other in overridden and other in values and normal_name(str(values[other])) != needed:
                idle.add(key)
    return {key: value for key, value in stage.items() if normal_name(key) not in idle}


def _set(node: Any, name: str, override: Override) -> Any:
    """`node`, which is the value of the key `name`, with the override applied. The override's path starts at `node`."""
    if not override.path:
        return override.value
    key = override.path[0]
    if name == "postprocess":
        if [normal_name(part) for part in override.path] == ["method"]:
            return {"method": override.value}
        if key.isdecimal() and not isinstance(node, list):  # one stage is a chain of one
            node = [node or {}]
        elif not key.isdecimal() and isinstance(node, list) and len(node) == 1:  # and the other way round
            node = node[0]
    if isinstance(node, list):
        return _set_item(node, name, override)

    if isinstance(node, str) and name in _ONE_WORD_KEYS:
        node = {_ONE_WORD_KEYS[name]: node}
    elif not isinstance(node, Mapping):
        node = {}
    key = next((spelling for spelling in node if normal_name(spelling) == normal_name(key)), key)
    if name == "postprocess" and _removes_key(node, override):
        return {other: value for other, value in node.items() if other != key}
    below = override._replace(path=override.path[1:])
    return {**node, key: _set(node.get(key), normal_name(key), below)}


def _set_item(items: list[Any], name: str, override: Override) -> list[Any]:
    """Change one item of a list. The position after the last appends one."""
    if override.path[0] not in map(str, range(len(items) + 1)):
        choices = listing(f"{name}.{position}" for position in range(len(items)))
        raise ConfigError(f"--set: {name} is a list; say which item: {choices}")
    position = int(override.path[0])
    old = items[position] if position < len(items) else None
    new = _set(old, name, override._replace(path=override.path[1:]))
    return [*items[:position], new, *items[position + 1 :]]


def _removes_key(stage: Mapping[str, Any], override: Override) -> bool:
    """Whether an override takes a key out of a stage: a blank does, and so does a null that the key cannot hold."""
    if len(override.path) > 1 or override.value is not None:
        return False
    fields = STAGES.get(normal_keys(stage).get("method", "nms")).model_fields
    field = fields.get(override.section)
    holds_null = field is not None and (field.annotation is Any or type(None) in typing.get_args(field.annotation))
    return override.is_blank or not holds_null
