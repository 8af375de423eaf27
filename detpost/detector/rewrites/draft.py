"""`Draft`: a graph that is being rewritten."""

import collections
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

type Run = Callable[[bytes], dict[str, np.ndarray]]
"""Gives the outputs of an ONNX file for a probe image."""

_WEIGHTS_NEED_NOT_BE_INPUTS = 4  # the IR version from which that is so


class Draft:
    """An ONNX model as a set of named values, each a constant or the output of a node.

    To change the graph, define a value anew with `add(..., output=name)`. What no output needs any more is left out.

    Attributes:
        opset: the version of the standard operators.
        inputs, outputs: the descriptions of the graph's own.
    """

    def __init__(self, model: onnx.ModelProto, run: Run) -> None:
        self._model = model
        self._run = run
        graph = model.graph
        self.opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
        self.inputs = list(graph.input)
        self.outputs = list(graph.output)
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._producers: dict[str, NodeProto] = {}
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self._constants[node.output[0]] = node.attribute[0].t
            else:
                self._producers.update((name, node) for name in node.output if name)
        if model.ir_version < _WEIGHTS_NEED_NOT_BE_INPUTS:
            self.inputs = [value for value in self.inputs if not self.is_constant(value.name)]
        self._new_names = (name for number in itertools.count() if not self._is_taken(name := f"detpost_{number}"))
        self._names_in_subgraphs = {name for node in graph.node for name in _names_inside(node)}

    def nodes(self, *operators: str) -> list[NodeProto]:
        """The nodes that the outputs need, each after those that feed it. With `operators`, only those kinds."""
        needed = self._needed_for(value.name for value in self.outputs)
        return [node for node in needed if not operators or node.op_type in operators]

    def producer(self, name: str, *operators: str) -> NodeProto | None:
        """The node that computes a value, if it is of one of these kinds, or of any kind if none is named."""
        node = self._producers.get(name)
        return node if node and (not operators or node.op_type in operators) else None

    def uses(self) -> collections.Counter[str]:
        """How often each value is read, by nodes or as an output."""
        counts = collections.Counter(name for node in self.nodes() for name in _reads(node))
        counts.update(value.name for value in self.outputs)
        return counts

    def before_a_convolution(self) -> set[str]:
        """The values that some convolution depends on. The others are the head's results and their decoding."""
        fed = [node.input[0] for node in self.nodes("Conv", "ConvInteger", "QLinearConv")]
        return {name for node in self._needed_for(fed) for name in node.output}

    def is_constant(self, name: str) -> bool:
        """Whether a value is stored in the file."""
        return name in self._constants

    def constant(self, name: str) -> np.ndarray | None:
        """A value that is stored in the file, or None if it is computed."""
        return numpy_helper.to_array(self._constants[name]) if name in self._constants else None

    def constant_shape(self, name: str) -> tuple[int, ...]:
        """The shape of a value that is stored in the file."""
        return tuple(self._constants[name].dims)

    def number(self, name: str) -> float | None:
        """A constant that is a single number."""
        value = self.constant(name)
        return value.item() if value is not None and value.size == 1 else None

    def add(self, operator: str, *inputs: str | np.ndarray, output: str | None = None, **attributes: Any) -> str:
        """Add a node, and return the name of its output. An array among the inputs becomes a constant."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output = output or next(self._new_names)
        self._producers[output] = helper.make_node(operator, names, [output], **attributes)
        return output

    def subgraph(self, output: str, outer: Collection[str]) -> GraphProto:
        """A branch for an `If`, which computes a float32 value from the `outer` values."""
        nodes = self._needed_for([output], given=outer)
        result = helper.make_tensor_value_info(output, TensorProto.FLOAT, None)
        return helper.make_graph(nodes, output, [], [result], self._constants_of(nodes))

    def observe(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        """Some values of the graph for a probe image."""
        return self._run(self._serialise([helper.make_empty_tensor_value_info(name) for name in names]))

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of every computed value, and of every input, for a probe image."""
        names = [name for node in self.nodes() for name in node.output if name]
        names += [value.name for value in self.inputs]
        measured = {self.add("Shape", name): name for name in names}
        return {measured[name]: tuple(shape.tolist()) for name, shape in self.observe(measured).items()}

    def to_bytes(self) -> bytes:
        """The ONNX file."""
        return self._serialise(self.outputs)

    def _serialise(self, outputs: list[onnx.ValueInfoProto]) -> bytes:
        nodes = self._needed_for(value.name for value in outputs)
        constants = self._constants_of(nodes, also=[value.name for value in outputs])
        kept = {tensor.name for tensor in constants}
        inputs = [value for value in self.inputs if value.name in kept or not self.is_constant(value.name)]
        model = helper.make_model(
            helper.make_graph(nodes, self._model.graph.name, inputs, outputs, constants),
            ir_version=max(self._model.ir_version, _WEIGHTS_NEED_NOT_BE_INPUTS),
            opset_imports=self._model.opset_import,
            functions=self._model.functions,
        )
        model.metadata_props.extend(self._model.metadata_props)
        return bytes(model.SerializeToString())

    def _needed_for(self, names: Iterable[str], given: Collection[str] = ()) -> list[NodeProto]:
        """The nodes that compute some values from the `given` ones, each after those that feed it."""
        ordered = []
        done = set(given)
        stack = list(names)[::-1]
        while stack:
            node = self._producers.get(stack[-1])
            if node is None or stack[-1] in done:
                stack.pop()
            elif missing := [name for name in _reads(node) if name in self._producers and name not in done]:
                stack += missing[::-1]
            else:
                done.update(node.output)
                ordered.append(node)
        return ordered

    def _constants_of(self, nodes: list[NodeProto], also: Iterable[str] = ()) -> list[TensorProto]:
        names = dict.fromkeys([*(name for node in nodes for name in _reads(node)), *also])
        tensors = []
        for name in filter(self.is_constant, names):
            self._constants[name].name = name  # a Constant node's tensor has none
            tensors.append(self._constants[name])
        return tensors

    def _add_constant(self, value: np.ndarray) -> str:
        name = next(self._new_names)
        self._constants[name] = numpy_helper.from_array(np.asarray(value), name)
        return name

    def _is_taken(self, name: str) -> bool:
        return name in self._producers or name in self._constants or name in self._names_in_subgraphs


def attributes(node: NodeProto) -> dict[str, Any]:
    """A node's attributes by name, as `Draft.add` takes them."""
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def integers(*values: int) -> np.ndarray:
    """Numbers as operators take shapes and indices."""
    return np.array(values, np.int64)


def _subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def _defined_in(graph: GraphProto) -> set[str]:
    computed = {name for node in graph.node for name in node.output}
    return computed | {value.name for value in [*graph.input, *graph.initializer]}


def _names_inside(node: NodeProto) -> set[str]:
    return {name for graph in _subgraphs(node) for name in _defined_in(graph)}


def _reads(node: NodeProto) -> list[str]:
    """A node's inputs, and the outer values that its subgraphs read."""
    names = list(node.input)
    for graph in _subgraphs(node):
        local = _defined_in(graph)
        names += [name for inner in graph.node for name in _reads(inner) if name not in local]
    return names
