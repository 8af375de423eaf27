"""Small ONNX files whose outputs are given arrays, for layouts that have no real file."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def save(path, outputs, shape=(1, 3, 64, 64), dtype=np.float32, metadata=None, name="images", inputs=(), **options):
    arrays = {
        key: np.float32(value) if np.asarray(value).dtype == float else np.asarray(value)
        for key, value in outputs.items()
    }

    def info(name, dtype, shape):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

    graph = helper.make_graph(
        [helper.make_node("Identity", [f"{key}.value"], [key]) for key in arrays],
        "given",
        [info(name, dtype, shape), *(info(*each) for each in inputs)],
        [info(key, array.dtype, array.shape) for key, array in arrays.items()],
        [numpy_helper.from_array(array, f"{key}.value") for key, array in arrays.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    helper.set_model_props(model, {key: str(value) for key, value in (metadata or {}).items()})
    onnx.save(model, path, **options)
    return path


def table(rows, filled, background=0.0):
    """(1, rows, columns): the given rows, which are {row: values}, in a table of `background`."""
    width = len(next(iter(filled.values())))
    array = np.full((1, rows, width), background, np.float32)
    for row, values in filled.items():
        array[0, row] = values
    return array
