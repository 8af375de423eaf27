"""Reading the YAML, JSON and text files that users write, within limits of size and depth."""

import json
from pathlib import Path
from typing import Any

import yaml

from detpost.errors import ConfigError

MEGABYTE = 1 << 20
MAX_TEXT_BYTES = 16 * MEGABYTE
MAX_YAML_BYTES = MEGABYTE
MAX_YAML_DEPTH = 20
MAX_YAML_VALUES = 200_000
_NOT_UTF8 = "not UTF-8 text; save it as UTF-8"


def read_bytes(path: Path, limit: int) -> bytes:
    """A file's content. A file of more than `limit` bytes is refused without being read."""
    too_large = f"{path}: larger than the limit of {limit // MEGABYTE} MB for this kind of file"
    try:
        size = path.stat().st_size  # 0 for a pipe
        if size > limit:
            raise ConfigError(too_large)
        with path.open("rb") as file:
            data = file.read((size or limit) + 1)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    if len(data) > limit:
        raise ConfigError(too_large)
    return data


def read_lines(path: Path, limit: int = MAX_TEXT_BYTES) -> list[str]:
    """The lines of a UTF-8 or UTF-16 text file, each stripped of the space around it."""
    data = read_bytes(path, limit)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: {_NOT_UTF8}") from None
    return [line.strip() for line in text.splitlines()]


def read_json(path: Path, limit: int, **options: Any) -> Any:
    """A JSON file of at most `limit` bytes. The options are those of `json.loads`."""
    data = read_bytes(path, limit)
    try:
        return json.loads(data, **options)
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: {_NOT_UTF8}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: not valid JSON: {error}") from None


def read_yaml(path: Path) -> dict[str, Any]:
    """A YAML file of `key: value` lines. An empty file has no keys."""
    document = parse_yaml(read_bytes(path, MAX_YAML_BYTES), str(path))
    if not isinstance(document, dict | None):
        raise ConfigError(f"{path}: expected 'key: value' lines, with a space after each colon")
    return document or {}


def parse_yaml(text: bytes | str, origin: str) -> Any:
    """Parse YAML, leaving every scalar but null as text. `origin` names the file for an error.

    A `Section` then decides what is a number, so `1e-3` is one and a class called `no` is not false.
    """
    try:
        _check_depth(text, origin)
        root = yaml.compose(text, yaml.CSafeLoader)
    except yaml.reader.ReaderError, UnicodeError:
        raise ConfigError(f"{origin}: {_NOT_UTF8}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = "check the indentation, brackets and quotes, and use plain spaces, not tabs or non-breaking ones"
        raise ConfigError(f"{origin}, line {line}: not valid YAML: {error.problem}; {advice}") from None
    return None if root is None else _Expander(origin).expand(root, depth=0)


def dump_yaml(data: Any, block: bool = False) -> str:
    """Write YAML. The innermost lists and mappings go on one line, unless `block` is set."""
    flow_style = False if block else None
    return yaml.safe_dump(data, sort_keys=False, default_flow_style=flow_style, allow_unicode=True, width=116)


def _check_depth(text: bytes | str, origin: str) -> None:
    """Refuse deep nesting before the composer, which recurses, meets it."""
    depth = 0
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        if depth > MAX_YAML_DEPTH:
            raise ConfigError(f"{origin}: nested more than {MAX_YAML_DEPTH} levels deep")


class _Expander:
    """Turns YAML nodes into plain data. It counts the values, since aliases can multiply them without bound."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self._count = 0

    def expand(self, node: yaml.Node, depth: int) -> Any:
        self._count += 1
        if depth > MAX_YAML_DEPTH or self._count > MAX_YAML_VALUES:
            raise ConfigError(f"{self._origin}: expands to over {MAX_YAML_VALUES:,} values or {MAX_YAML_DEPTH} levels")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self.expand(item, depth + 1) for item in node.value]
        return self._expand_mapping(node, depth)

    def _expand_mapping(self, node: yaml.Node, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            place = f"{self._origin}, line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise ConfigError(f"{place}: a key must be text")
            if key.value in mapping:
                raise ConfigError(f"{place}: the key {key.value!r} appears twice")
            mapping[key.value] = self.expand(value, depth + 1)
        if isinstance(mapping.get("<<"), dict):  # YAML's merge key
            inherited = mapping.pop("<<")
            return inherited | mapping
        return mapping
