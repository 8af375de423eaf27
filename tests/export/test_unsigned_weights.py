import numpy as np
import onnx
from onnx import helper, numpy_helper

from detpost.detector.session import Session
from detpost.export.unsigned_weights import make_weights_unsigned


def test_unsigned_weights_give_the_same_sums():
    weights = np.int8([-128, -1, 127]).reshape(1, 3, 1, 1)
    constants = [numpy_helper.from_array(*pair) for pair in [(weights, "w"), (np.array(5, np.int8), "zero")]]
    graph = helper.make_graph(
        [helper.make_node("ConvInteger", ["image", "w", "", "zero"], ["sums"])],
        "one layer",
        [helper.make_tensor_value_info("image", onnx.TensorProto.UINT8, (1, 3, 2, 2))],
        [helper.make_empty_tensor_value_info("sums")],
        constants,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    signed = model.SerializeToString()
    make_weights_unsigned(model)
    assert {tensor.data_type for tensor in model.graph.initializer} == {onnx.TensorProto.UINT8}
    image = np.arange(12).reshape(1, 3, 2, 2)
    expected = (image * (weights.astype(int) - 5)).sum(axis=1, keepdims=True)
    for source in (signed, model.SerializeToString()):
        assert Session(source, "m.onnx").run(image)["sums"].tolist() == expected.tolist()
