"""How kernels are compiled and cached."""

import functools
import logging
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import event

# Numba's cache notices a change to a kernel's own file only, so every name carries a digest of them all.
_DIGEST = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any], **options: bool) -> Any:
    """Compile on first use, and keep the result on disk where a folder is writable."""
    function.__qualname__ += f"_{_DIGEST:08x}"
    try:
        return numba.njit(function, cache=True, **_OPTIONS, **options)
    except RuntimeError:  # a read-only install with no writable home
        return numba.njit(function, **_OPTIONS, **options)


def routine(function: Callable[..., Any]) -> Any:
    """A step that only kernels call."""
    return kernel(function, no_cpython_wrapper=True)


def inline(function: Callable[..., Any]) -> Any:
    """A helper for inner loops. It allocates nothing, so it need not count references."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, _nrt=False, **_OPTIONS)


@functools.cache
def _announce() -> None:
    logging.getLogger("detpost").info("compiling kernels for this machine (first use only)")


class _Announcer(event.Listener):
    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"].py_func.__module__.startswith("detpost."):
            _announce()

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
