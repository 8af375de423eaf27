"""`Registry`: stages or layouts by name, whether built in, registered by a script or installed as a plug-in."""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

from detpost.errors import ConfigError, unknown
from detpost.section import normal_name


class Registry[T]:
    """Things of one kind, by name.

    Args:
        kind: what messages call them.
        package: the package of the built-in ones. All its modules are imported on first use, so a new one is one file.
        entry_point_group: where installed packages publish theirs.
        accepts: whether an object is of this kind.

    Attributes:
        broken: for each plug-in that failed to load, the reason.
    """

    def __init__(self, kind: str, package: str, entry_point_group: str, accepts: Callable[[Any], bool]) -> None:
        self._kind = kind
        self._package = package
        self._entry_point_group = entry_point_group
        self._accepts = accepts
        self._items: dict[str, T] = {}
        self.broken: dict[str, str] = {}

    def add(self, name: str, item: T) -> None:
        """Register an item. A taken name is an error, unless it is the same definition run again, as in a notebook."""
        if not self._accepts(item):
            raise ConfigError(f"{item!r} is not a {self._kind}")
        is_built_in = item.__module__.startswith(self._package + ".")
        if not is_built_in:
            _import_all(self._package)
        holder = self._items.get(normal_name(name), item)
        if _definition(holder) != _definition(item):
            raise ConfigError(f"the {self._kind} name {name!r} is taken by {holder.__module__}")
        self._items[normal_name(name)] = item

    def get(self, name: object) -> T:
        """The item of this name. No other plug-in is loaded, so a broken one does no harm."""
        _import_all(self._package)
        key = normal_name(name)
        if key not in self._items:
            self._load_plug_ins(only=key)
        if key in self._items:
            return self._items[key]
        if key in self.broken:
            raise ConfigError(f"the plug-in {key!r} is broken: {self.broken[key]}")
        raise ConfigError(unknown(self._kind, name, self.all()))

    def all(self) -> dict[str, T]:
        """Everything that loads, in order of name. What does not is in `broken` afterwards."""
        _import_all(self._package)
        self._load_plug_ins(only=None)
        return dict(sorted(self._items.items()))

    def _load_plug_ins(self, only: str | None) -> None:
        for entry in _entry_points(self._entry_point_group):
            name = normal_name(entry.name)
            if only in (None, name) and name not in self.broken:
                try:
                    self.add(name, entry.load())
                except (Exception, SystemExit) as error:  # someone else's code may fail in any way
                    self.broken[name] = f"{entry.value}: {type(error).__name__}: {error}"


def _definition(item: Any) -> tuple[str, str]:
    """The module and the name under which a class or a function was defined."""
    return item.__module__, getattr(item, "__qualname__", type(item).__qualname__)


@functools.cache
def _import_all(package: str) -> None:
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__, package + "."):
        importlib.import_module(module.name)


@functools.cache
def _entry_points(group: str) -> Any:
    from importlib.metadata import entry_points  # noqa: PLC0415  (slow to import, and seldom needed)

    return entry_points(group=group)
