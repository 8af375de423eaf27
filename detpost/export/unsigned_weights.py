"""Dynamic int8 weights that any onnxruntime can run. Before version 1.24, its ConvInteger takes only uint8."""

import numpy as np
import onnx
from onnx import numpy_helper

_WEIGHTS, _WEIGHTS_ZERO_POINT = 1, 3  # among ConvInteger's inputs


def make_weights_unsigned(model: onnx.ModelProto) -> None:
    """Add 128 to each ConvInteger's int8 weights and to their zero point, which changes no result."""
    replaced = set()
    signed = {tensor.name: tensor for tensor in model.graph.initializer if tensor.data_type == onnx.TensorProto.INT8}
    for node in model.graph.node:
        if node.op_type != "ConvInteger" or len(node.input) <= _WEIGHTS_ZERO_POINT:
            continue
        if not {node.input[_WEIGHTS], node.input[_WEIGHTS_ZERO_POINT]} <= signed.keys():
            continue
        for position in (_WEIGHTS, _WEIGHTS_ZERO_POINT):
            shifted = numpy_helper.to_array(signed[node.input[position]]).astype(np.int16) + 128
            replaced.add(node.input[position])
            node.input[position] = f"{node.output[0]}/unsigned_{position}"
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(shifted, np.uint8), node.input[position]))
    still_used = {name for node in model.graph.node for name in node.input}
    still_used.update(value.name for value in model.graph.input)
    for name in replaced - still_used:
        model.graph.initializer.remove(signed[name])
