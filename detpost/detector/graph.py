"""`Graph`: what can be read from the nodes and constants of an ONNX file.

Importing `onnx` is slow, so this module is imported only when a model is examined for the first time.
"""

import copy
import functools
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper, helper, numpy_helper

from detpost.errors import ModelError

_CONVOLUTIONS = {"Conv", "ConvInteger", "QLinearConv"}
_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "BatchNormalization"}
_ROUNDING = {"QuantizeLinear", "DequantizeLinear"}
_LINEAR = _ARITHMETIC | _ROUNDING | {"Cast", "Identity"}
_ACTIVATIONS = {"Relu", "LeakyRelu", "PRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Erf", "Softplus", "Mish"}
# A quantiser folds a ReLU into its rounding, and then the next layer follows at once.
_ENDS_OF_A_LAYER = _ACTIVATIONS | {"Conv", "MaxPool", "Pad"}
_MIN_CONVOLUTIONS = 10  # the smallest trained detectors have about 20
_MAX_ANCHOR_VALUES = 128
_MAX_REWRITTEN_BYTES = 2 * 10**9  # a little under the 2 GiB that one protobuf message holds


class Graph:
    """The graph in an ONNX file, or in its content, whose image input is called `image`."""

    def __init__(self, source: Path | bytes, image: str) -> None:
        self._folder = str(source.parent) if isinstance(source, Path) else ""
        self._image = image
        try:
            self._model = onnx.load_from_string(source.read_bytes() if isinstance(source, Path) else source)
        except DecodeError:  # onnxruntime also runs files in a format of its own, of which nothing can be read
            self._model = onnx.ModelProto()
        self._nodes = self._model.graph.node

    @functools.cached_property
    def operators(self) -> set[str]:
        """The kinds of node that the graph has."""
        return {node.op_type for node in self._nodes}

    def external_files(self) -> list[str]:
        """The files that hold weights, counted from the model's folder, in order of name."""
        entries = [entry for tensor in self._model.graph.initializer for entry in tensor.external_data]
        return sorted({entry.value for entry in entries if entry.key == "location"})

    def weight_count(self) -> int:
        """How many numbers the model stores, in the file or beside it."""
        return sum(math.prod(tensor.dims) for tensor in self._constants.values())

    def whole_model(self) -> onnx.ModelProto:
        """A copy of the model that holds its external weights too."""
        weights = sum(math.prod(tensor.dims) * _item_size(tensor) for tensor in self._constants.values())
        if weights > _MAX_REWRITTEN_BYTES:
            raise ModelError("a model of about 2 GB or more cannot be rewritten")
        model = copy.deepcopy(self._model)
        external_data_helper.load_external_data_for_model(model, self._folder)
        return model

    def with_dynamic_size(self, channels_last: bool, batch: int) -> bytes:
        """An ONNX file whose image input has any height and width. Whether it then runs is to be seen."""
        model = self.whole_model()
        for value in model.graph.input:
            if value.name == self._image:
                axes = list(value.type.tensor_type.shape.dim)
                height, width = axes[-3:-1] if channels_last else axes[-2:]
                height.dim_param = "height"
                width.dim_param = "width"
                if len(axes) == 4:
                    axes[0].dim_value = batch
        for value in model.graph.output:
            value.type.tensor_type.ClearField("shape")
        del model.graph.value_info[:]
        return bytes(model.SerializeToString())

    def classes_in_top_k(self) -> int | None:
        """The number of classes, if the graph takes the best of rows x classes and divides the index by it."""
        indices = {node.output[1] for node in self._nodes if node.op_type == "TopK"}
        for node in self._nodes:
            if node.op_type in ("Div", "Mod") and node.input[0] in indices:
                divisor = self._constants.get(node.input[1])
                if divisor is not None and math.prod(divisor.dims) == 1:
                    return int(self._array(divisor).item())
        return None

    def classes_in_nms(self) -> int | None:
        """The number of classes that the graph's own NMS tells apart, where its shapes show it."""
        scores = [node.input[1] for node in self._nodes if node.op_type == "NonMaxSuppression"]
        if len(scores) != 1:
            return None
        try:
            inferred = onnx.shape_inference.infer_shapes(self._model, data_prop=True)
        except onnx.shape_inference.InferenceError, ValueError:  # ValueError: over protobuf's limit of 2 GB
            return None
        for value in inferred.graph.value_info:
            axes = value.type.tensor_type.shape.dim  # batch, classes, boxes
            # Many exports pass all classes as one, having moved each class's boxes apart.
            if value.name == scores[0] and len(axes) == 3 and axes[1].dim_value > 1:
                return int(axes[1].dim_value)
        return None

    def layer_widths(self) -> set[int]:
        """The numbers of output channels among the convolutions and fully connected layers."""
        return {weights.dims[0] for weights in self._weights("Conv", "Gemm")}

    def has_patch_embedding(self) -> bool:
        """Whether the image is cut into the 14 or 16 pixel patches of a vision transformer."""
        return any(list(weights.dims[1:]) in ([3, 14, 14], [3, 16, 16]) for weights in self._weights("Conv"))

    def anchor_constants(self) -> Iterator[np.ndarray]:
        """The small constants that may be anchors, in the graph's order: those so named, or of YOLOv5's shape."""
        for name, tensor in self._constants.items():
            shape = list(tensor.dims)
            is_anchor_grid = len(shape) == 5 and shape[0] == 1 and shape[1] > 1 and shape[2:] == [1, 1, 2]
            if ("anchor" in name.lower() or is_anchor_grid) and math.prod(shape) <= _MAX_ANCHOR_VALUES:
                yield self._array(tensor)

    def normalises_input(self) -> bool:
        """Whether the graph does arithmetic on the pixels before its first convolution."""
        for node in self._nodes_on_pixels():
            if node.op_type in _CONVOLUTIONS:
                return False
            is_quantiser_scale = any(name in self._quantiser_scales for name in node.input)
            if node.op_type in _ARITHMETIC and not is_quantiser_scale:
                return True
        return False

    def first_layer(self) -> bytes | None:
        """An ONNX file that gives the first convolution's output, after batch normalisation and before activation.

        None for a graph that is too small to be a trained network, or whose first layer is of another kind.
        """
        output = self._first_layer_output()
        if output is None or sum(node.op_type in _CONVOLUTIONS for node in self._nodes) < _MIN_CONVOLUTIONS:
            return None
        needed = {output}
        nodes = []
        on_pixels = {node.output[0] for node in self._nodes_on_pixels()}
        for node in reversed(self._nodes):
            if needed.isdisjoint(node.output):
                continue
            if node.op_type in _ROUNDING and node.output[0] in on_pixels:  # it would clip values of a wrong scale
                node = helper.make_node("Identity", node.input[:1], node.output)
            nodes.append(node)
            needed.update(node.input)
        inputs = [value for value in self._model.graph.input if value.name == self._image]
        weights = [
            numpy_helper.from_array(self._array(tensor), tensor.name)
            for tensor in self._model.graph.initializer
            if tensor.name in needed
        ]
        graph = helper.make_graph(nodes[::-1], "first", inputs, [helper.make_empty_tensor_value_info(output)], weights)
        ir_version = max(self._model.ir_version, 4)  # before 4, weights had to be inputs too
        model = helper.make_model(graph, opset_imports=self._model.opset_import, ir_version=ir_version)
        return bytes(model.SerializeToString())

    def _first_layer_output(self) -> str | None:
        in_layer: set[str] = set()
        for node in self._nodes_on_pixels():
            taken = in_layer.intersection(node.input)
            if not in_layer and node.op_type in _CONVOLUTIONS:
                if node.op_type == "QLinearConv":  # its output is whole numbers of an arbitrary scale
                    return None
                in_layer.update(node.output)
            elif taken and node.op_type in _LINEAR:
                in_layer.update(node.output)
            elif taken:
                return taken.pop() if node.op_type in _ENDS_OF_A_LAYER else None
        return None

    def _nodes_on_pixels(self) -> Iterator[onnx.NodeProto]:
        """The nodes whose values, and not only whose shapes, depend on the image."""
        dependent = {self._image}
        for node in self._nodes:
            if node.op_type != "Shape" and not dependent.isdisjoint(node.input):
                dependent.update(node.output)
                yield node

    def _weights(self, *operators: str) -> Iterator[onnx.TensorProto]:
        for node in self._nodes:
            if node.op_type in operators and node.input[1] in self._constants:
                yield self._constants[node.input[1]]

    @functools.cached_property
    def _quantiser_scales(self) -> set[str]:
        return {node.output[1] for node in self._nodes if node.op_type == "DynamicQuantizeLinear"}

    @functools.cached_property
    def _constants(self) -> dict[str, onnx.TensorProto]:
        constants = {tensor.name: tensor for tensor in self._model.graph.initializer}
        for node in self._nodes:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                constants[node.output[0]] = node.attribute[0].t
        return constants

    def _array(self, tensor: onnx.TensorProto) -> np.ndarray:
        return numpy_helper.to_array(copy.copy(tensor), self._folder)  # it loads external data into its argument


def _item_size(tensor: onnx.TensorProto) -> int:
    return int(helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize)
