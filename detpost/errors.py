"""The errors that a user's input can cause. Each message is one line: the cause, then the way out."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class DetpostError(Exception):
    """The root of every error in user input."""


class ArgumentError(DetpostError, ValueError):
    """A function was given a value that it cannot use."""


class ConfigError(ArgumentError):
    """A config, a model card or a flag is wrong."""


class ModelError(DetpostError):
    """A model cannot be found, loaded, run or decoded."""


class MediaError(DetpostError):
    """An image, a video or a camera cannot be read."""


class LabelError(DetpostError):
    """Labels cannot be read, or do not fit the images or the model."""


def listing(items: Iterable[object], most: int = 30) -> str:
    """Join items for a message, leaving out the tail of a long list."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def unknown(kind: str, name: object, choices: Iterable[str]) -> str:
    """Say that a name is unknown, with the nearest valid one and the other choices."""
    choices = list(choices)
    close = difflib.get_close_matches(str(name).lower()[:100], choices, n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    return f"unknown {kind} {name!r:.100}{hint}; choose from: {listing(choices) or '(none)'}"


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        advice = f"in the detpost checkout, run: pip install '.[{extra}]'"
        raise DetpostError(f"{purpose} needs the extra '{extra}' (package {module}); {advice}") from None
