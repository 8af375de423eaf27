"""Checks of the options and side arrays that the public functions take. Each raises ArgumentError."""

import math
import operator
from typing import Any

import numpy as np

from detpost.detections import real_array
from detpost.errors import ArgumentError, unknown

NO_CAP = 2**62
_SMALLEST_SIGMA = 1e-30  # 1 / sigma must fit float32


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """A number from `low` to `high`, and never NaN."""
    try:
        if low <= value <= high:
            return float(value)
    except TypeError, ValueError, OverflowError:
        pass
    if high < math.inf:
        span = f" from {low:g} to {high:g}"
    elif low > -math.inf:
        span = f" from {low:g} up"
    else:
        span = ""
    raise ArgumentError(f"{name} must be a number{span}, not {value!r:.100}")


def positive(name: str, value: Any) -> float:
    """A finite number above 0."""
    checked = number(name, value)
    if not 0 < checked < math.inf:
        raise ArgumentError(f"{name} must be a finite number above 0, not {value!r}")
    return checked


def decay_rate(sigma: Any) -> float:
    """-1 / sigma, by which a Gaussian multiplies its squared argument."""
    if type(sigma) is not float or not 0.0 < sigma < math.inf:
        sigma = positive("sigma", sigma)
    return -1 / (sigma if sigma > _SMALLEST_SIGMA else _SMALLEST_SIGMA)


def cap(max_detections: Any) -> int:
    """The most detections to return; NO_CAP for None."""
    if max_detections is None:
        return NO_CAP
    try:
        if operator.index(max_detections) >= 0:
            return min(operator.index(max_detections), NO_CAP)
    except TypeError:
        pass
    raise ArgumentError(f"max_detections must be None or a whole number from 0 up, not {max_detections!r:.100}")


def choice(name: str, value: Any, options: dict[str, Any]) -> Any:
    """What `options` holds for a name that the user gave."""
    try:
        return options[value]
    except KeyError, TypeError:
        raise ArgumentError(unknown(name, value, options)) from None


def box_array(name: str, values: Any, width: int = 4) -> np.ndarray:
    """An (N, width) array of numbers. An empty list counts as no boxes."""
    array = real_array(name, values)
    if array.ndim == 2 and array.shape[1] == width:
        return array
    if array.shape == (0,):
        return array.reshape(0, width)
    raise ArgumentError(f"{name} must have shape (N, {width}), not {array.shape}")


def column(name: str, values: Any, count: int) -> np.ndarray:
    """An array with one number for each of `count` boxes."""
    array = real_array(name, values)
    if array.shape != (count,):
        raise ArgumentError(f"{name} must have shape ({count},), one for each box, not {array.shape}")
    return array


def id_column(name: str, values: Any, count: int) -> np.ndarray:
    """A contiguous int64 array with one whole number for each of `count` boxes."""
    array = column(name, values, count)
    if array.dtype.kind == "f":
        array = array.astype(np.float64)
        if not ((array == np.rint(array)) & (abs(array) < 2.0**63)).all():
            raise ArgumentError(f"{name} must be whole numbers")
    return contiguous(array, np.int64)


def contiguous(array: np.ndarray, dtype: Any) -> np.ndarray:
    """An array in the one layout for which kernels are compiled: aligned, writable and in C order."""
    if array.dtype == dtype and array.flags.carray:
        return array
    return array.astype(dtype, order="C")


def is_narrow(array: np.ndarray) -> bool:
    """Whether an array is float16 or float32, so that float32 holds it exactly."""
    return array.dtype.kind == "f" and array.itemsize <= 4
