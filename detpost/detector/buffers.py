"""Arrays that each thread keeps from one image to the next.

Some allocators, such as a Dask worker's, hand every large array back to the system at once. Getting those pages again
for each image takes a tenth of a small model's time.
"""

import math
import threading
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

type Allocator = Callable[[str, tuple[int, ...], DTypeLike], np.ndarray]
"""Gives an uninitialised array, from the name of its role, its shape and its type."""

_MOST_KEPT_BYTES = 32 * 2**20  # per role: a float32 input of 1,600 x 1,600
_kept = threading.local()


def fresh(role: str, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """A new array."""
    return np.empty(shape, dtype)


def reused(role: str, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array that is valid until this thread asks for the same role again."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size > _MOST_KEPT_BYTES:
        return np.empty(shape, dtype)
    memory = getattr(_kept, role, None)
    if memory is None or len(memory) < size:
        memory = np.empty(size, np.uint8)
        setattr(_kept, role, memory)
    return np.ndarray(shape, dtype, memory)
