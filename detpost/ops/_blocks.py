"""Blocks: WIDTH boxes stored field by field, so that one lane operation handles them all.

An array of blocks has shape (blocks, fields, WIDTH), and a *slot* is block * WIDTH + lane. A method
keeps its working values in the fields from STATE on.
"""

import numpy as np
from numba import uint64

from detpost.ops._boxes import Box
from detpost.ops._jit import inline
from detpost.ops._lanes import WIDTH, Lanes, load, maximum, minimum, store

X1, Y1, X2, Y2, AREA, STATE = range(6)


@inline
def clear(blocks: np.ndarray, block: int) -> None:
    """Fill a block with boxes that meet nothing."""
    for field in range(STATE):
        store(blocks, block, field, -np.inf if X2 <= field <= Y2 else np.inf)


@inline
def get(blocks: np.ndarray, slot: int, field: int) -> float:
    return blocks[uint64(slot) // uint64(WIDTH), field, uint64(slot) % uint64(WIDTH)]


@inline
def put(blocks: np.ndarray, slot: int, field: int, value: float) -> None:
    blocks[uint64(slot) // uint64(WIDTH), field, uint64(slot) % uint64(WIDTH)] = value


@inline
def box_at(blocks: np.ndarray, slot: int) -> Box:
    block, lane = uint64(slot) // uint64(WIDTH), uint64(slot) % uint64(WIDTH)
    return (
        blocks[block, X1, lane],
        blocks[block, Y1, lane],
        blocks[block, X2, lane],
        blocks[block, Y2, lane],
        blocks[block, AREA, lane],
    )


@inline
def shared_area(blocks: np.ndarray, block: int, box: Box) -> Lanes:
    """The area that `box` has in common with each lane of a block."""
    width = minimum(load(blocks, block, X2), box[X2]) - maximum(load(blocks, block, X1), box[X1])
    height = minimum(load(blocks, block, Y2), box[Y2]) - maximum(load(blocks, block, Y1), box[Y1])
    return maximum(width, 0) * maximum(height, 0)


@inline
def put_box(blocks: np.ndarray, slot: int, box: Box) -> None:
    block, lane = uint64(slot) // uint64(WIDTH), uint64(slot) % uint64(WIDTH)
    blocks[block, X1, lane], blocks[block, Y1, lane] = box[X1], box[Y1]
    blocks[block, X2, lane], blocks[block, Y2, lane] = box[X2], box[Y2]
    blocks[block, AREA, lane] = box[AREA]
