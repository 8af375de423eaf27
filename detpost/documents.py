"""Reading the text files that users write, and checking them against a schema."""

import json
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import pydantic
import yaml

from detpost.errors import ConfigError, unknown

MAX_YAML_BYTES, MAX_YAML_DEPTH, MAX_YAML_VALUES = 1 << 20, 20, 200_000


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        size = path.stat().st_size  # 0 for a pipe
        with path.open("rb") as file:
            data = b"" if size > limit else file.read((size or limit) + 1)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    if max(size, len(data)) > limit:
        raise ConfigError(f"{path}: larger than the limit of {limit >> 20} MB for this kind of file")
    return data


def read_lines(path: Path, limit: int = 16 << 20) -> list[str]:
    """The lines of a text file, stripped."""
    data = read_bytes(path, limit)
    try:
        return [line.strip() for line in data.decode(json.detect_encoding(data)).splitlines()]
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: not UTF-8 text; save it as UTF-8") from None


def read_json(path: Path, limit: int, **options: Any) -> Any:
    data = read_bytes(path, limit)
    try:
        return json.loads(data, **options)
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: not valid JSON: {error}") from None


def read_yaml(path: Path) -> dict[str, Any]:
    """A YAML file of `key: value` lines. An empty file has no keys."""
    document = parse_yaml(read_bytes(path, MAX_YAML_BYTES), str(path))
    if not isinstance(document, dict | None):
        raise ConfigError(f"{path}: expected 'key: value' lines, with a space after each colon")
    return document or {}


def parse_yaml(text: bytes | str, where: str) -> Any:
    """YAML with every scalar but null left as text.

    The schema then decides what is a number, so `1e-3` is one and a class called `no` is not false.
    """
    try:
        depth = 0
        for event in yaml.parse(text, yaml.CSafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_YAML_DEPTH:
                raise ConfigError(f"{where}: nested more than {MAX_YAML_DEPTH} levels deep")
        node = yaml.compose(text, yaml.CSafeLoader)
    except (yaml.reader.ReaderError, UnicodeError):
        raise ConfigError(f"{where}: not UTF-8 text; save it as UTF-8") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = "check the indentation, brackets and quotes, and use plain spaces, not tabs or non-breaking ones"
        raise ConfigError(f"{where}, line {line}: not valid YAML: {error.problem}; {advice}") from None
    budget = iter(range(MAX_YAML_VALUES))

    def plain(node: yaml.Node, depth: int) -> Any:
        if depth > MAX_YAML_DEPTH or next(budget, None) is None:
            raise ConfigError(f"{where}: expands to over {MAX_YAML_VALUES:,} values or {MAX_YAML_DEPTH} levels")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [plain(item, depth + 1) for item in node.value]
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in mapping:
                problem = f"the key {key.value!r} appears twice" if isinstance(key.value, str) else "a key must be text"
                raise ConfigError(f"{where}, line {key.start_mark.line + 1}: {problem}")
            mapping[key.value] = plain(value, depth + 1)
        return mapping.pop("<<") | mapping if isinstance(mapping.get("<<"), dict) else mapping

    return node and plain(node, 0)


def dump_yaml(data: Any, block: bool = False) -> str:
    """Innermost lists and mappings go on one line, unless `block` is set."""
    return yaml.safe_dump(
        data, sort_keys=False, default_flow_style=False if block else None, allow_unicode=True, width=116
    )


def fold(name: object) -> str:
    """A key or a choice as schemas spell it: lower case, with underscores."""
    return str(name).strip().lower().replace("-", "_")


def fold_keys(data: Mapping[Any, Any], where: str = "") -> dict[str, Any]:
    folded = {fold(key): value for key, value in data.items()}
    if len(folded) < len(data):
        raise ConfigError(f"{where}{where and ': '}a key appears twice, in different spellings")
    return folded


class Schema(pydantic.BaseModel):
    """A frozen section of a config or card. Keys and choices may be in any letter case."""

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _spell(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        data = fold_keys(data)
        for key, value in data.items():
            if key not in cls.model_fields:
                raise ValueError(unknown("key", key, cls.model_fields))
            if isinstance(value, str) and typing.get_origin(cls.model_fields[key].annotation) is Literal:
                data[key] = fold(value)
        return data

    @classmethod
    def parse(cls, data: Any, where: str = "") -> Self:
        """Validate, or raise one line that names the place, the key and what would be valid."""
        try:
            return cls.model_validate(data)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            key = ".".join(str(part) for part in first["loc"] if not any(mark in str(part) for mark in "[("))
            problem = first["msg"].removeprefix("Value error, ")
            if first["type"] in ("model_type", "dict_type"):
                problem = "expected 'key: value' pairs"
            if first["type"] == "missing":
                problem = "a value is required"
            elif first["type"] != "value_error":
                problem += f" (got {first['input']!r:.60})"
            raise ConfigError(": ".join(part for part in (where, key, problem) if part)) from None

    def settings(self) -> dict[str, Any]:
        """The values as plain data, which `parse` reads back."""
        return self.model_dump(mode="json", exclude_none=True)


def as_list(value: Any) -> Any:
    """Let one item stand for a list of one, and nothing for an empty list."""
    return [] if value is None else [value] if isinstance(value, str | int | float | Mapping) else value
