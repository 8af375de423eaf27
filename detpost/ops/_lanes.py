"""Lanes: WIDTH floats that kernels add, compare and select as one value.

LLVM turns each operation into the vector instructions of the CPU at hand. Numba's loop vectoriser
cannot stand in for this: the runs are too short, and it leaves out `exp`, minima and masks.
Arithmetic is plain IEEE, so a lane holds what scalar code would compute. A scalar operand is
converted to the lanes' type, which is how thresholds come to be compared in the data's precision.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from detpost.ops._jit import inline

WIDTH = 16
ALL_LANES = (1 << WIDTH) - 1  # as `bits` gives them
type Lanes = Any
_SERIES_TERMS = {32: 8, 64: 14}  # how many terms of exp's series each size of float can tell apart


class _Lanes(types.Type):
    """The type of lanes, as Numba's type inference sees it."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"lanes({dtype})")


_MASK = _Lanes(types.boolean)


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    """How lanes are held: as one LLVM vector."""

    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), WIDTH))


def _spread(builder: Any, value: Any) -> Any:
    """A vector with one scalar in every lane."""
    zero = ir.IntType(32)(0)
    first = builder.insert_element(ir.VectorType(value.type, WIDTH)(None), value, zero)
    return builder.shuffle_vector(first, first, ir.VectorType(zero.type, WIDTH)(None))


def _common_type(operands: Any) -> Any:
    """The type of the first operand that is float lanes. Failing that, a mask's type, or None if all are scalars."""
    for operand in operands:
        if isinstance(operand, _Lanes) and operand != _MASK:
            return operand
    return _MASK if _MASK in operands else None


def _define(function: Any, arity: int, emit: Callable[..., Any], result: Callable[..., Any] = lambda t: t) -> Any:
    """Teach Numba a function of lanes and scalars.

    `emit` gets an IR builder and all operands as lanes. `result` maps their type to the result's.
    """

    def typer(a: Any, b: Any = None, c: Any = None) -> Any:
        lanes = _common_type((a, b, c))
        return None if lanes is None else result(lanes)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        dtype = _common_type(signature.args).dtype
        operands = [
            value if isinstance(kind, _Lanes) else _spread(builder, context.cast(builder, value, kind, dtype))
            for value, kind in zip(values, signature.args)
        ]
        return emit(builder, *operands)

    type_callable(function)(lambda _: typer)
    for position in range(arity):  # of the first operand that is lanes
        before = [types.Number] * position
        after = [types.Any] * (arity - position - 1)
        lower_builtin(function, *before, _Lanes, *after)(lower)
    return function


def _function(arity: int, result: Callable[[_Lanes], Any] = lambda lanes: lanes) -> Callable[..., Any]:
    """Decorator form of `_define`: kernels call the decorated name without its `builder`."""
    return lambda emit: _define(emit, arity, emit, result)


for _operator, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _operator), 2, getattr(ir.IRBuilder, _instruction))
for _operator, _sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define(getattr(operator, _operator), 2, lambda b, x, y, sign=_sign: b.fcmp_ordered(sign, x, y), lambda _: _MASK)
_define(operator.and_, 2, ir.IRBuilder.and_)


@_function(3)
def where(builder: Any, mask: Lanes, a: Lanes, b: Lanes) -> Lanes:
    """`a` in the lanes where the mask holds, and `b` in the others."""
    return builder.select(mask, a, b)


@_function(2)
def minimum(builder: Any, a: Lanes, b: Lanes) -> Lanes:
    """The smaller of each pair of lanes; `b` where either is NaN."""
    return _min(builder, a, b)


@_function(2)
def maximum(builder: Any, a: Lanes, b: Lanes) -> Lanes:
    """The larger of each pair of lanes; `b` where either is NaN."""
    return _max(builder, a, b)


@_function(1)
def at_least_zero(builder: Any, a: Lanes) -> Lanes:
    """`maximum(a, 0)`, which LLVM would turn into two instructions, in one."""
    return _call(builder, "maxnum", a, a.type([0.0] * WIDTH))


@_function(1)
def floor(builder: Any, a: Lanes) -> Lanes:
    """Each lane rounded down."""
    return _call(builder, "floor", a)


@_function(1, lambda lanes: lanes.dtype)
def smallest(builder: Any, a: Lanes) -> Any:
    """The smallest lane, as a scalar."""
    return _fold(builder, a, _min)


@_function(1, lambda lanes: lanes.dtype)
def largest(builder: Any, a: Lanes) -> Any:
    """The largest lane, as a scalar."""
    return _fold(builder, a, _max)


@_function(1, lambda lanes: lanes.dtype)
def total(builder: Any, a: Lanes) -> Any:
    """The sum of the lanes, as a scalar."""
    return _fold(builder, a, ir.IRBuilder.fadd)


@_function(1, lambda _: types.int64)
def bits(builder: Any, mask: Lanes) -> Any:
    """An integer whose bit k is lane k of the mask."""
    return builder.zext(builder.bitcast(mask, ir.IntType(WIDTH)), ir.IntType(64))


@inline
def first_lane(lane_bits: int) -> int:
    """The lowest lane whose bit is set. `lane_bits &= lane_bits - 1` then clears that bit."""
    return trailing_zeros(lane_bits)


@_function(1)
def exp(builder: Any, x: Lanes) -> Lanes:
    """e ** x for x <= 0, to the type's precision: 2 ** k times a Taylor series of the remainder."""
    precision = np.finfo(np.float32 if x.type.element == ir.FloatType() else np.float64)
    size = precision.bits
    mantissa = precision.nmant
    bias = precision.maxexp - 1
    terms = _SERIES_TERMS[size]
    integers = ir.VectorType(ir.IntType(size), WIDTH)

    def constant(value: float) -> Lanes:
        return x.type([float(value)] * WIDTH)

    def times_plus(a: Lanes, b: Lanes, c: Lanes) -> Lanes:
        return _call(builder, "fmuladd", a, b, c)

    x = _max(builder, x, constant(-bias * math.log(2)))  # there 2 ** k is exactly 0
    magic = constant(1.5 * 2**mantissa + bias)  # adding it rounds to an integer, held in the low bits
    rounded = times_plus(x, constant(1 / math.log(2)), magic)
    k = builder.fsub(rounded, magic)
    remainder = times_plus(k, constant(-math.log(2)), x)
    series = constant(1 / math.factorial(terms - 1))
    for n in reversed(range(terms - 1)):
        series = times_plus(series, remainder, constant(1 / math.factorial(n)))
    power = builder.shl(builder.bitcast(rounded, integers), integers([mantissa] * WIDTH))
    return builder.fmul(series, builder.bitcast(power, x.type))


def _call(builder: Any, name: str, *operands: Lanes) -> Lanes:
    """Apply one of LLVM's own functions to lanes."""
    vector = operands[0].type
    signature = ir.FunctionType(vector, [vector] * len(operands))
    full_name = f"llvm.{name}.v{WIDTH}{vector.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), operands)


def _min(builder: Any, a: Lanes, b: Lanes) -> Lanes:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _max(builder: Any, a: Lanes, b: Lanes) -> Lanes:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _fold(builder: Any, a: Lanes, combine: Callable[..., Lanes]) -> Any:
    """Combine all lanes into one scalar, by combining halves."""
    for step in reversed(range(WIDTH.bit_length() - 1)):
        partners = ir.VectorType(ir.IntType(32), WIDTH)([lane ^ (1 << step) for lane in range(WIDTH)])
        a = combine(builder, a, builder.shuffle_vector(a, a, partners))
    return builder.extract_element(a, ir.IntType(32)(0))


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """A pointer to array[block, field, 0], from the operands (array, block, field)."""
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, values[0])
    fields = builder.extract_value(array.shape, 1)
    row = builder.add(builder.mul(values[1], fields), values[2])
    return builder.gep(builder.bitcast(array.data, context.get_value_type(_Lanes(kind.dtype)).as_pointer()), [row])


@intrinsic
def load(_: Any, array: Any, block: Any, field: Any) -> Lanes:
    """array[block, field, :] of a contiguous (blocks, fields, WIDTH) array."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return _Lanes(array.dtype)(array, types.intp, types.intp), lower


@intrinsic
def store(_: Any, array: Any, block: Any, field: Any, lanes: Lanes) -> Any:
    """array[block, field, :] = lanes, or a scalar in every lane."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        value = values[3] if isinstance(lanes, _Lanes) else _spread(builder, values[3])
        builder.store(value, _address(context, builder, signature, values), align=4)

    return types.void(array, types.intp, types.intp, lanes if isinstance(lanes, _Lanes) else array.dtype), lower
