"""The recipe of the built-in model: a network that finds round objects and needs no training.

On the rim of a circle the image's gradient points at the centre, or away from it. Doubling the
gradient's angle makes those two the same, and a ring filter then measures what share of a rim
agrees. Radii of 8 to 15 pixels on three octaves cover 8 to 60 pixels of the 384x384 input.
"""

import functools
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

SIZE, STEP, OCTAVES = 384, 2, 3
RADII = np.arange(8, 16)
FAINT = 0.02  # a gradient of this much brightness a pixel counts half
EVEN_ODDS, STEEPNESS = 0.65, 12  # a rim that agrees this well scores 0.5


def ring_filters() -> np.ndarray:
    """(radii, 2, side, side): the doubled angle to the centre, weighted by nearness to each ring."""
    reach = RADII[-1] + 2
    y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1]
    rings = np.exp(-((np.hypot(x, y) - RADII[:, None, None]) ** 2))
    rings = np.where(rings > 1e-3, rings, 0) / rings.sum((1, 2), keepdims=True)
    doubled = 2 * np.arctan2(y, x)
    return np.stack([rings * np.cos(doubled), rings * np.sin(doubled)], 1).round(7)


@functools.cache
def build() -> bytes:
    """The ONNX file. Its output is (1, 5, cells): cx, cy, width, height and score."""
    nodes: list[Any] = []
    constants: list[Any] = []

    def op(kind: str, *inputs: Any, **attributes: Any) -> str:
        names = []
        for value in inputs:
            if not isinstance(value, str):
                array = np.asarray(value, np.int64 if isinstance(value, list) else np.float32)
                constants.append(numpy_helper.from_array(array, f"constant_{len(constants)}"))
            names.append(value if isinstance(value, str) else constants[-1].name)
        nodes.append(helper.make_node(kind, names, [f"{kind}_{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    sobel = np.outer([1, 2, 1], [-1, 0, 1])[None, None] / 8
    filters, grey, levels = ring_filters(), op("ReduceMean", "images", axes=[1]), []
    for octave in range(OCTAVES):
        framed = op("Pad", grey, [0, 0, 1, 1, 0, 0, 1, 1], mode="edge")
        dx, dy = op("Conv", framed, sobel), op("Conv", framed, sobel.transpose(0, 1, 3, 2))
        xx, yy = op("Mul", dx, dx), op("Mul", dy, dy)
        doubled = op("Concat", op("Sub", xx, yy), op("Mul", op("Mul", dx, dy), 2), axis=1)
        doubled = op("Div", doubled, op("Add", op("Add", xx, yy), FAINT**2))
        agreement = op("Conv", doubled, filters, pads=[filters.shape[-1] // 2] * 4, strides=[STEP, STEP])
        score = op("Sigmoid", op("Mul", op("Sub", op("ReduceMax", agreement, axes=[1]), EVEN_ODDS), STEEPNESS))
        score = op("ThresholdedRelu", score, alpha=0.01)  # any straight edge agrees a little
        radius = op("Add", op("Cast", op("ArgMax", agreement, axis=1), to=TensorProto.FLOAT), RADII[0])
        zoom, cells = 2**octave, SIZE // 2**octave // STEP
        centres = (np.indices((cells, cells))[None, ::-1] * STEP + 0.5) * zoom
        side = op("Mul", radius, 2 * zoom)
        levels.append(op("Reshape", op("Concat", centres, side, side, score, axis=1), [1, 5, -1]))
        grey = op("AveragePool", grey, kernel_shape=[2, 2], strides=[2, 2])
    nodes.append(helper.make_node("Concat", levels, ["output"], axis=2))
    images = helper.make_tensor_value_info("images", TensorProto.FLOAT, [1, 3, SIZE, SIZE])
    output = helper.make_tensor_value_info("output", TensorProto.FLOAT, [1, 5, "cells"])
    graph = helper.make_graph(nodes, "circles", [images], [output], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8).SerializeToString()
