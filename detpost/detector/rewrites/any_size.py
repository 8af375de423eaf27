"""Free the input size of a graph that has it baked in.

An export of fixed size holds that size in the shapes of its Reshape and Resize nodes, and in grids: constants with a
value for each cell. This follows the image's height and width through the graph, and computes those from the input's
size instead. No original can confirm the result at another size, so anything that is not understood is refused.
"""

import itertools
import math

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from detpost.detector.rewrites.draft import Draft, attributes, integers
from detpost.errors import ModelError

type Shape = tuple[int, ...]
type Axes = tuple[int, ...]
"""The axes of a value that grow with the input: its rows and then its columns, or one axis for all its cells."""

_STRIDES = (1, 2, 4, 8, 16, 32, 64, 128)
_RESHAPES = {"Reshape", "Flatten", "Squeeze", "Unsqueeze"}
_BROADCASTS = {"Add", "Sub", "Mul", "Div", "Min", "Max", "Clip"}
_SELECTIONS = {"Shape", "TopK", "NonMaxSuppression", "NonZero", "GatherND", "GatherElements"}  # these leave the grid


def apply(draft: Draft, *, image: str, axes: Axes) -> None:
    """Make the graph follow the height and width, which are `axes`, of its input `image`; or raise a ModelError."""
    _Freeing(draft, image, axes).run()


class _Freeing:
    """One pass over the graph, from the image to the outputs."""

    def __init__(self, draft: Draft, image: str, axes: Axes) -> None:
        self._draft = draft
        self._shapes = draft.shapes()
        self._growing = {image: axes}
        self._size = height, width = [self._shapes[image][axis] for axis in axes]
        self._levels = {stride: (math.ceil(height / stride), math.ceil(width / stride)) for stride in _STRIDES}
        size = draft.add("Gather", draft.add("Shape", image), integers(*axes))
        self._level_sizes = {
            stride: draft.add("Div", draft.add("Add", size, integers(stride - 1)), integers(stride))
            for stride in _STRIDES
        }

    def run(self) -> None:
        inner = self._draft.before_a_convolution()
        for node in self._draft.nodes():
            if node.op_type in _BROADCASTS and node.output[0] not in inner:
                self._refuse_size_as_a_number(node)
            if node.op_type in _SELECTIONS or not any(map(self._growing.get, node.input)):
                continue
            if node.op_type in _RESHAPES:
                self._free_reshape(node)
                continue
            for name in filter(None, node.output):
                self._growing[name] = self._follow(node, self._shapes[name])
            if node.op_type == "Resize":
                self._free_resize(node)
            elif node.op_type == "Slice":
                self._free_slice(node)
            elif node.op_type in _BROADCASTS:
                self._free_grids(node)

        maps = [node.input[0] for node in self._draft.nodes("Conv", "ConvInteger", "QLinearConv")]
        if not maps or not all(self._growing.get(name) or math.prod(self._shapes[name][2:]) == 1 for name in maps):
            raise ModelError("the image's size cannot be followed through every layer")

    def _follow(self, node: NodeProto, shape: Shape) -> Axes:
        """The growing axes of an output of this shape."""
        rank = len(shape)
        options = attributes(node)
        found: list[int] = []
        for position, name in enumerate(node.input):
            if not (axes := self._growing.get(name)):
                continue
            own_rank = len(self._shapes[name])
            if node.op_type == "Transpose":
                return tuple(map(options.get("perm", range(rank)[::-1]).index, axes))
            if node.op_type == "MatMul":
                summed = own_rank - 1 - position
                axes = tuple(axis for axis in axes if axis != summed)
            elif node.op_type == "Gather" and own_rank == rank + 1:  # it picks one index, as a channel split does
                picked = options.get("axis", 0) % own_rank
                return () if picked in axes else tuple(axis - (axis > picked) for axis in axes)
            elif own_rank != rank and node.op_type not in _BROADCASTS:
                return ()
            found += [axis + rank - own_rank for axis in axes]
        return tuple(axis for axis in dict.fromkeys(found) if shape[axis] > 1)

    def _free_reshape(self, node: NodeProto) -> None:
        """The cells keep their place in memory. Find the new axes that they lie on, and leave those open."""
        source, result = node.input[0], node.output[0]
        axes = self._growing.get(source)
        if not axes:
            return
        if axes != tuple(range(axes[0], axes[0] + len(axes))):
            raise ModelError("a reshape mixes rows, columns and channels")
        before, after = self._shapes[source], self._shapes[result]
        outer = math.prod(before[: axes[0]])
        through_cells = math.prod(before[: axes[-1] + 1])
        last = next(axis for axis in range(len(after)) if math.prod(after[: axis + 1]) >= through_cells)
        is_split = math.prod(after[:last]) > outer
        stride = self._stride_of(after[last - 1 : last + 1]) if is_split else None

        target: str | np.ndarray
        if stride:
            parts = integers(*after[: last - 1]), self._level_sizes[stride], integers(*after[last + 1 :])
            target = self._draft.add("Concat", *(part for part in parts if len(part)), axis=0)
            self._growing[result] = (last - 1, last)
        elif is_split and (len(axes) > 1 or math.prod(after[: last - 1]) > outer):
            raise ModelError("a reshape cuts the map into windows")
        else:  # all cells on one axis, or a fixed number of areas as in YOLO12's attention
            target = integers(*after[:last], -1, *after[last + 1 :])
            self._growing[result] = (last,)
        self._draft.add("Reshape", source, target, output=result)

    def _free_resize(self, node: NodeProto) -> None:
        """Turn a size into a scale."""
        if len(node.input) < 4 or not node.input[3]:
            return
        scales = np.divide(self._shapes[node.output[0]], self._shapes[node.input[0]], dtype=np.float32)
        is_the_image = all(side in self._shapes[node.input[0]] for side in self._size)
        if is_the_image or np.any(np.log2(scales) % 1):
            raise ModelError("a map is resized to a size of the graph's own")
        self._draft.add("Resize", *node.input[:2], scales, output=node.output[0], **attributes(node))

    def _free_slice(self, node: NodeProto) -> None:
        """Let a slice that runs to the end of a growing axis do so at any size."""
        shape = self._shapes[node.input[0]]
        growing = self._growing.get(node.input[0], ())
        if len(node.input) == 1:  # before opset 10
            ends, axes = None, attributes(node).get("axes")
        else:
            ends, axes = map(self._draft.constant, [*node.input, ""][2:4])
        if axes is not None and not any(axis % len(shape) in growing for axis in axes):
            return
        if ends is None or axes is None:
            raise ModelError("a slice may hold the input's size")
        ends = ends.copy()
        for position, axis in enumerate(axes):
            if axis % len(shape) in growing:
                if ends[position] < shape[axis]:
                    raise ModelError("a slice holds the input's size")
                ends[position] = np.iinfo(ends.dtype).max
        self._draft.add("Slice", *node.input[:2], ends, *node.input[3:], output=node.output[0])

    def _refuse_size_as_a_number(self, node: NodeProto) -> None:
        """Decoding that divides boxes by the input's size, or clips them to it, would run at any size and be wrong."""
        sides = np.array([*self._size, *(side - 1 for side in self._size)])
        for values in map(self._draft.constant, node.input):
            if values is not None and values.dtype.kind == "f" and values.size <= 4:
                numbers = values.astype(np.float64).reshape(-1, 1)
                if np.any(np.isclose(numbers, sides) | np.isclose(numbers * sides, 1, rtol=1e-3)):
                    raise ModelError("its decoding holds the input's size")

    def _free_grids(self, node: NodeProto) -> None:
        shape = self._shapes[node.output[0]]
        axes = self._growing[node.output[0]]
        inputs = list(node.input)
        for position, values in enumerate(map(self._draft.constant, inputs)):
            if values is not None:
                values = np.array(values, ndmin=len(shape))
                if any(values.shape[axis] > 1 for axis in axes):
                    inputs[position] = self._computed_grid(values, axes, tuple(shape[axis] for axis in axes))
        if inputs != list(node.input):
            self._draft.add(node.op_type, *inputs, output=node.output[0])

    def _computed_grid(self, grid: np.ndarray, axes: Axes, lengths: Shape) -> str:
        """A value that equals a constant with a number for each cell, and follows the input's size."""
        draft = self._draft
        others = [axis for axis in range(grid.ndim) if axis not in axes]
        other_lengths = [grid.shape[axis] for axis in others]
        order = [*others, *axes]
        table = np.broadcast_to(grid.transpose(order), (*other_lengths, *lengths)).reshape(-1, math.prod(lengths))

        strides = self._strides_of_cells(lengths)
        level_ends = np.cumsum([math.prod(self._levels[stride]) for stride in strides])
        parts = np.split(table.astype(np.float32), level_ends[:-1], axis=1)
        computed = draft.add("Concat", *map(self._computed_level, parts, strides), axis=1)

        cells = self._level_sizes[strides[0]] if len(axes) == 2 else integers(-1)
        computed = draft.add("Reshape", computed, draft.add("Concat", integers(*other_lengths), cells, axis=0))
        computed = draft.add("Transpose", computed, perm=np.argsort(order).tolist())
        return draft.add("Cast", computed, to=helper.np_dtype_to_tensor_dtype(grid.dtype))

    def _computed_level(self, table: np.ndarray, stride: int) -> str:
        """(n, cells) values of one level, each row of which must be `first + steps . (row, column)`.

        They must count in cells or pixels. Fractions of the input would have to change with its size.
        """
        height, width = self._levels[stride]
        first = table[:, :1]
        steps = table[:, [width % table.shape[1], 1 % table.shape[1]]] - first
        is_regular = np.array_equal(first + steps @ np.indices((height, width)).reshape(2, -1), table)
        is_a_fraction = ~steps.any(axis=1, keepdims=True) & (first != 0) & (np.abs(first) < 1)
        if not is_regular or is_a_fraction.any() or not np.isin(steps, (0, 1, stride)).all():
            raise ModelError("a constant with a value for each cell is no grid")
        draft = self._draft
        every_cell = draft.add("ConstantOfShape", self._level_sizes[stride], value=numpy_helper.from_array(integers(1)))
        positions = draft.add("Cast", draft.add("NonZero", every_cell), to=TensorProto.FLOAT)
        return draft.add("Add", first, draft.add("MatMul", steps, positions))

    def _stride_of(self, shape: Shape) -> int | None:
        return next((stride for stride, level in self._levels.items() if level == shape), None)

    def _strides_of_cells(self, lengths: Shape) -> tuple[int, ...]:
        """The level of this height and width, or the successive levels that have this many cells together."""
        if stride := self._stride_of(lengths):
            return (stride,)
        for first, last in itertools.combinations(range(len(_STRIDES) + 1), 2):
            strides = _STRIDES[first:last]
            if (sum(math.prod(self._levels[stride]) for stride in strides),) == lengths:
                return strides
        raise ModelError("a constant with a value for each cell fits no pyramid")
