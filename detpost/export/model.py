"""The user's model as a part of the exported graph: its file at our opset, and how each of its inputs is fed."""

from collections.abc import Iterator, Mapping
from typing import Any

import ndonnx as ndx
import numpy as np
import onnx
import onnx.inliner
import spox
import spox.opset.ai.onnx.v21 as op

from detpost.detector import Detector
from detpost.detector.rewriting import rewrite
from detpost.detector.session import Session
from detpost.errors import ModelError
from detpost.export.arrays import Array, call
from detpost.export.unsigned_weights import make_weights_unsigned

OPSET = 21
"""The one that ndonnx writes. onnxruntime reads it from version 1.18 on, in every build."""
_STANDARD_DOMAINS = ("", "ai.onnx")
# These only remove work, and keep every shape fixed, so they suit a GPU or an NPU as well as this machine's CPU.
_PORTABLE_REWRITES = ("hard_swish", "focus_stem", "split_convolutions", "box_distributions")
_LARGEST_FILE = 2**31 - 2**24  # protobuf's limit, less room for what is added


def load_model(detector: Detector, sample: Mapping[str, np.ndarray]) -> onnx.ModelProto:
    """The detector's model, ready to be embedded. `sample` are its outputs for any one image."""
    session = detector.session
    source = session.source
    model = onnx.load_from_string(source) if isinstance(source, bytes) else onnx.load(source, format="protobuf")
    if sum(len(tensor.raw_data) for tensor in model.graph.initializer) > _LARGEST_FILE:
        raise ModelError(f"{session.name}: one ONNX file holds at most 2 GB; export only --postprocess-only")
    if not is_quantised(model):  # which would magnify the last digits that a rewrite changes
        model = _rewritten(detector) or model
    if model.functions:
        model = onnx.inliner.inline_local_functions(model, convert_version=True)
    graph = model.graph

    # Old exporters list the weights as inputs too. Of the outputs' shapes, which may be stale, the ranks are kept.
    fed = {value.name for value in session.inputs}
    inputs = [value for value in graph.input if value.name in fed]
    del graph.input[:], graph.value_info[:], graph.output[:]
    for value in inputs:
        for dimension in value.type.tensor_type.shape.dim:
            if dimension.dim_value < 0:  # Paddle's way to say that it is dynamic
                dimension.Clear()
    graph.input.extend(inputs)
    make_weights_unsigned(model)  # so that the file also runs on onnxruntime before 1.24
    for name, output in sample.items():
        element_type = onnx.helper.np_dtype_to_tensor_dtype(output.dtype)
        graph.output.append(onnx.helper.make_tensor_value_info(name, element_type, [None] * output.ndim))
    model.ir_version = max(model.ir_version, onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", OPSET)]))

    used_domains = {*_STANDARD_DOMAINS, *(node.domain for node in nodes_of(graph))}
    opsets = [opset for opset in model.opset_import if opset.domain in used_domains]
    del model.opset_import[:]
    model.opset_import.extend(opsets)
    version = max(opset.version for opset in opsets if opset.domain in _STANDARD_DOMAINS)
    return _converted(model, version, session.name) if version < OPSET else model


def _rewritten(detector: Detector) -> onnx.ModelProto | None:
    """The model after those of the portable rewrites that its card allows and that suit it, if any does."""
    allowed = detector.allowed_rewrites
    names = [name for name in _PORTABLE_REWRITES if allowed is None or name in allowed]
    source = rewrite(detector, names, fast=False, timed=False).source
    return onnx.load_from_string(source) if source else None


def _converted(model: onnx.ModelProto, version: int, name: str) -> onnx.ModelProto:
    outputs = list(model.graph.output)
    try:
        model = onnx.version_converter.convert_version(model, OPSET)
    except Exception as error:  # the converter's errors share no base class
        problem = f"ONNX cannot convert it from opset {version} to {OPSET} ({str(error).strip().splitlines()[-1]})"
        raise ModelError(f"{name}: {problem}; export the model again at a newer opset") from None
    del model.graph.value_info[:], model.graph.output[:]
    model.graph.output.extend(outputs)
    return model


def nodes_of(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Every node of a graph, and of the loops and branches in it."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes_of(attribute.g)


def is_quantised(model: onnx.ModelProto) -> bool:
    """Whether the model rounds its activations, so that one level of one pixel can move a score by hundredths."""
    has_float16 = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in model.graph.initializer)
    takes_integers = any(value.type.tensor_type.elem_type == onnx.TensorProto.UINT8 for value in model.graph.input)
    return has_float16 or takes_integers or any("Quantize" in node.op_type for node in nodes_of(model.graph))


def custom_operators(model: onnx.ModelProto) -> list[str]:
    """The model's operators that the ONNX standard does not define."""
    standard = (*_STANDARD_DOMAINS, "ai.onnx.ml")
    return sorted({f"{node.domain}.{node.op_type}" for node in nodes_of(model.graph) if node.domain not in standard})


def run_model(model: onnx.ModelProto, session: Session, blob: Array, size: tuple[int, int] | Array) -> dict[str, Array]:
    """`Session.run` in a graph: the outputs for a (1, channels, height, width) input of `size`."""
    if isinstance(size, tuple):  # a runtime optimises the model better if it knows the shape
        blob = ndx.reshape(blob, (1, session.channels, *size))
    element_types = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
    feeds = {}
    for value in session.inputs:
        feed = _arrange(session, blob) if value is session.image_input else _fill(session, value, size)
        feed = ndx.astype(feed, ndx.from_numpy_dtype(onnx.helper.tensor_dtype_to_np_dtype(element_types[value.name])))
        feeds[value.name] = (
            ndx.concat([feed] * session.batch).unwrap_spox() if session.batch > 1 else feed.unwrap_spox()
        )
    return {name: ndx.asarray(output) for name, output in spox.inline(model)(**feeds).items()}


def _arrange(session: Session, blob: Array) -> Array:
    if session.channels_last:
        blob = ndx.permute_dims(blob, (0, 2, 3, 1))
    return blob if len(session.image_input.shape) == 4 else ndx.squeeze(blob, axis=0)


def _fill(session: Session, value: Any, size: tuple[int, int] | Array) -> Array:
    """The values of an input other than the image, which may follow its size."""
    if isinstance(size, tuple):
        return ndx.asarray(session.fill(value, *size))
    rule = session.input_rule(value)
    smallest = session.fill(value, 1, 1)
    if rule in ("height_width", "width_height"):
        return ndx.reshape(size if rule == "height_width" else size[::-1], smallest.shape)
    if rule == "ones" and smallest.ndim > 2:  # a mask over the pixels
        is_dynamic = ndx.asarray(np.array(smallest.shape[-2:]) == 1)
        sides = ndx.where(is_dynamic, ndx.astype(size, ndx.int64), 1)
        return call(op.expand, smallest, sides)
    return ndx.asarray(smallest)
