"""A stable sort for kernels: several times faster than Numba's, and with no trip back to NumPy."""

import numpy as np
from numba import uint64

from detpost.ops._jit import inline, routine

_FEW = 64


@routine
def sort_by(keys: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `rows` in ascending order of their uint64 `keys`. Both arguments are used as scratch space.

    A radix sort that passes only over the bits in which keys differ.
    """
    count = len(rows)
    varying = disorder = uint64(0)
    for i in range(1, count):
        varying |= keys[i] ^ keys[0]
        disorder |= uint64(keys[i] < keys[i - 1])
    if not disorder:
        return rows
    spare = np.empty(count, np.uint32)
    if count <= _FEW:
        _count_ranks(keys, rows, spare)
        return spare
    width = uint64(7 if count < 256 else 9 if count < 8192 else 11)
    spare_keys, starts = np.empty(count, np.uint64), np.empty(1 << width, np.uint32)
    shift = uint64(0)
    while varying:
        if varying & uint64(1):
            _radix_pass(keys, rows, spare_keys, spare, starts, shift, varying)
            keys, spare_keys, rows, spare = spare_keys, keys, spare, rows
            varying, shift = varying >> width, shift + width
        else:
            varying, shift = varying >> uint64(1), shift + uint64(1)
    return rows


@inline
def _count_ranks(keys: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(rows)):
        rank = 0
        for j in range(len(rows)):
            rank += (keys[j] < keys[i]) | ((keys[j] == keys[i]) & (j < i))
        out[rank] = rows[i]


@inline
def _radix_pass(
    keys: np.ndarray,
    rows: np.ndarray,
    out_keys: np.ndarray,
    out: np.ndarray,
    starts: np.ndarray,
    shift: int,
    varying: int,
) -> None:
    mask = uint64(len(starts) - 1) & varying
    for digit in range(mask + uint64(1)):
        starts[digit] = 0
    for i in range(len(rows)):
        starts[(keys[i] >> shift) & mask] += 1
    start = 0
    for digit in range(mask + uint64(1)):
        starts[digit], start = start, start + starts[digit]
    for i in range(len(rows)):
        key = keys[i]
        digit = (key >> shift) & mask
        place = starts[digit]
        starts[digit] = place + 1
        out_keys[place], out[place] = key, rows[i]


@routine
def best_first(scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `rows` by falling score; equal scores stay in the order given. `rows` is used up."""
    keys = np.empty(len(rows), np.uint64)
    for i in range(len(rows)):
        pattern = np.float64(scores[rows[i]] + 0.0).view(np.int64)  # adding 0 turns -0 into 0
        keys[i] = pattern if pattern < 0 else pattern ^ 0x7FFF_FFFF_FFFF_FFFF
    return sort_by(keys, rows)


@routine
def as_indices(rows: np.ndarray, count: int) -> np.ndarray:
    """The first `count` rows, in the type that callers get."""
    indices = np.empty(count, np.int64)
    for i in range(count):
        indices[i] = rows[i]
    return indices


@routine
def ranked(scores: np.ndarray, rows: np.ndarray, floor: float, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Those of the ascending `rows` that score above `floor`, best first, with their scores."""
    count = 0
    for row in rows:
        rows[count] = row
        count += scores[row] > scores.dtype.type(floor)
    rows = best_first(scores, rows[:count])
    count = count if count < most else most
    kept_scores = np.empty(count, scores.dtype)
    for i in range(count):
        kept_scores[i] = scores[rows[i]]
    return as_indices(rows, count), kept_scores
