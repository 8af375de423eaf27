"""Array functions that the array API lacks, or for which one ONNX operator is much quicker than ndonnx's."""

from typing import Any

import ndonnx as ndx
import numpy as np
import spox.opset.ai.onnx.v21 as op

type Array = Any
"""An ndonnx array, or where that makes sense a Python number."""

_TINY = float(np.finfo(np.float32).tiny)
_SMALLEST_SIGMA = 1e-30  # 1 / sigma must fit float32


def call(operator: Any, *arrays: Array, **attributes: Any) -> Array:
    """The output of one of spox's ONNX operators."""
    return ndx.asarray(operator(*(ndx.asarray(array).unwrap_spox() for array in arrays), **attributes))


def size(values: Array) -> Array:
    """The number of values."""
    return call(op.size, values)


def take(values: Array, indices: Array, axis: int = 0) -> Array:
    """The entries at some indices along an axis. The indices may have any shape."""
    return call(op.gather, values, indices, axis=axis)


def take_in_rows(values: Array, columns: Array) -> Array:
    """From each row of a matrix, the value in that row's own column."""
    return ndx.take_along_axis(values, columns[:, None], axis=1)[:, 0]


def flatnonzero(condition: Array) -> Array:
    """The positions at which a condition holds."""
    return ndx.reshape(call(op.non_zero, ndx.reshape(condition, (-1,))), (-1,))


def divmod(values: Array, divisor: Array) -> tuple[Array, Array]:
    """The quotients and remainders of whole numbers that are not negative."""
    quotients = call(op.div, values, divisor)
    return quotients, values - quotients * divisor


def argmax(values: Array, axis: int) -> Array:
    """The position of the largest value along an axis. As in NumPy, a NaN is the largest."""
    return first_largest(ndx.where(ndx.isnan(values), np.inf, values), axis)


def first_largest(values: Array, axis: int = -1) -> Array:
    """The position of the first of the largest values along an axis. No value may be NaN."""
    # With an empty array, onnxruntime reduces the right axis only if it is counted from the front.
    return call(op.arg_max, values, axis=axis % values.ndim, keepdims=0)


def largest(values: Array, *, at_least: float | None = 0.0, axis: int = -1) -> Array:
    """The largest value along an axis, or `at_least` if that is larger."""
    found = call(op.reduce_max, values, np.array([axis % values.ndim]), keepdims=0)
    return found if at_least is None else ndx.maximum(found, at_least)


def matmul(first: Array, second: Array) -> Array:
    """The product of two matrices, or of two stacks of them."""
    return call(op.matmul, first, second)


def by_score(scores: Array) -> Array:
    """The positions of scores from the best down. Of equal scores, the earlier comes first."""
    return ndx.argsort(scores, descending=True, stable=True)


def ranks(scores: Array) -> Array:
    """Each score's place in `by_score`, from 0."""
    return as_float(ndx.argsort(by_score(scores)))


def as_float(values: Array) -> Array:
    """The values as float32. A condition becomes 1 or 0."""
    return ndx.astype(values, ndx.float32)


def only(condition: Array, values: Array) -> Array:
    """Finite values where a condition holds, and 0 elsewhere. In onnxruntime this is quicker than `where`."""
    return values * as_float(condition)


def ratio(part: Array, whole: Array) -> Array:
    """part / whole, where `whole` is not negative, and 0 / 0 is 0."""
    return part / ndx.maximum(whole, _TINY)


def gaussian(distances: Array, sigma: float) -> Array:
    """exp(-distance² / sigma)."""
    return ndx.exp(distances * distances * (-1 / max(sigma, _SMALLEST_SIGMA)))


def weighted_mean(rows: Array, weights: Array, *, default: Array) -> Array:
    """The mean of (N, K) rows under (N,) weights, or under each row of (M, N) weights; `default` where all are 0."""
    totals = ndx.sum(weights, axis=weights.ndim - 1, keepdims=True)
    return ndx.where(totals > _TINY, matmul(ratio(weights, totals), rows), default)


def isin(values: Array, choices: list[int]) -> Array:
    """Whether each of some whole numbers is among a few."""
    return look_up(dict.fromkeys(choices, 1), values, default=0) == 1


def look_up(table: dict[int, Any], keys: Array, *, default: Array) -> Array:
    """The table's value for each key, or `default` where it has none. Real values become float32."""
    if not table:
        return default
    known = np.array(list(table), np.int64)
    values = np.array(list(table.values()))
    values = values.astype(np.float32 if values.dtype.kind == "f" else np.int64)
    nearest = first_largest(as_float(keys[:, None] == known))
    return ndx.where(take(known, nearest) == keys, take(values, nearest), default)
