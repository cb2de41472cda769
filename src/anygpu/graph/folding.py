"""Computing nodes while tracing: constant folding, and shape arithmetic on arrays of dimensions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from anygpu.errors import require
from anygpu.graph import dims
from anygpu.graph.dims import Dim, Expression, Sym
from anygpu.graph.dtypes import BOOL, FLOAT32, INT32, INT64, Array, DType, carrier, is_half, is_integer, widen
from anygpu.graph.precision import is_rounded
from anygpu.graph.primitives.base import Constant, Input, Primitive, Symbolic
from anygpu.graph.primitives.elementwise import Cast, Elementwise
from anygpu.graph.primitives.movement import CheckIndex, Gather, Movement
from anygpu.graph.primitives.reductions import COMBINERS, Reduce
from anygpu.graph.scope import active_scope
from anygpu.graph.weights import SMALL, Weight

if TYPE_CHECKING:
    from anygpu.graph.tensor import Tensor

# A result past this size folds only if it is no larger than its inputs, so that broadcasts and packed weights stay.
_GROWTH_BYTES = 1 << 16
_LARGEST_MAGNITUDE = 2.0**160
_SYMBOLIC_TYPES = (INT64, INT32, FLOAT32, BOOL)


def compute(op: Primitive, inputs: Sequence[Array], dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        return evaluated(op, inputs, dtype)


def evaluated(op: Primitive, inputs: Sequence[Array], dtype: DType) -> Array:
    """A node of type `dtype`. A 16-bit float may come in as float32, and goes out so unless it is only moved."""
    if is_half(dtype) and any(x.dtype == FLOAT32 for x in inputs):
        inputs = [widen(x) for x in inputs]
    result = np.asarray(op.evaluate(*inputs))
    return result if result.dtype == dtype else result.astype(carrier(dtype), copy=False)


def fold(tensor: Tensor) -> Primitive | Tensor | None:
    """What to use in place of a new node whose inputs are known, or None to keep it."""
    op, inputs = tensor.op, tensor.inputs
    if isinstance(op, Input | Constant) or not all(isinstance(x.op, Constant | Symbolic) for x in inputs):
        return None
    op = op.map_expressions(lambda value: dims.simplify(value) if isinstance(value, Sym) else value)
    if isinstance(op, CheckIndex) and _is_small(inputs[0]):
        return _check_small_index(op, inputs[0])
    if op.expressions() or not dims.is_static(tensor.shape):
        return None
    weights = [x.op.weight for x in inputs if isinstance(x.op, Constant)]
    if len(weights) < len(inputs):
        return _shape_arithmetic(op, tensor) if _is_small(tensor) and all(map(_is_small, inputs)) else None
    if not op.folds(*inputs):
        return None
    if not op.has_numpy:
        return op.expand(*inputs)
    shape, dtype = tuple(map(dims.pin, tensor.shape)), tensor.dtype
    allowed = max(_GROWTH_BYTES, sum(weight.size * weight.dtype.itemsize for weight in weights))
    if math.prod(shape) * dtype.itemsize > allowed and not active_scope().fold_everything:
        return None
    carried = [x.op.carried for x in inputs if isinstance(x.op, Constant)]
    if not is_half(dtype) or is_rounded(op, all(weight.dtype != FLOAT32 for weight in carried)):
        return Constant(Weight.derived(op, carried, shape, dtype))
    unrounded = Weight.derived(op, carried, shape, FLOAT32)
    return Constant(Weight.derived(Cast(dtype, rounds=True), [unrounded], shape, dtype), unrounded)


def elements(tensor: Tensor) -> Array | None:
    """A known tensor as an object array of Python numbers and expressions."""
    op = tensor.op
    if isinstance(op, Constant):
        return op.evaluate().astype(object)
    if not isinstance(op, Symbolic):
        return None
    array = np.empty(len(op.values), object)
    array[:] = [dims.simplify(value) if isinstance(value, Sym) else value for value in op.values]
    return array.reshape(op.shape)


def _is_small(tensor: Tensor) -> bool:
    return dims.is_static(tensor.shape) and tensor.size <= SMALL


def _leaf(values: Any, dtype: DType) -> Primitive:
    array = np.asarray(values, object)
    if any(isinstance(value, Expression) for value in array.flat):
        return Symbolic(tuple(array.flat), array.shape, dtype)
    return Constant(Weight.of(array.astype(INT64 if dtype == INT32 else dtype).astype(dtype)))


def _result(values: Array, dtype: DType) -> Primitive | None:
    """None where the integers overflow, or would grow without bound: a provider then computes them, and wraps."""
    if not is_integer(dtype):
        return _leaf(values, dtype)
    end = 2 ** (8 * dtype.itemsize - 1)
    for value in values.flat:
        magnitude = dims.magnitude(value)
        if magnitude > _LARGEST_MAGNITUDE or (magnitude >= end and not -end <= value < end):
            return None
    return _leaf(_each(dims.compact, values), dtype)


def _check_small_index(op: CheckIndex, indices: Tensor) -> Primitive:
    def check(index: Dim) -> Dim:
        require(-op.size <= index < op.size, op.message(index))
        return index + op.size if index < 0 else index

    return _leaf(_each(check, elements(indices)), INT32)


def _each(function: Callable[..., Any], *arrays: Any) -> Array:
    spread = np.broadcast_arrays(*arrays)
    result = np.empty(spread[0].size, object)
    result[:] = [function(*items) for items in zip(*(array.flat for array in spread))]
    return result.reshape(spread[0].shape)


def _truncating_divide(x: Dim, y: Dim) -> Dim:
    require(y != 0, "integer division by zero")
    return abs(x) // abs(y) * (1 if (x >= 0) == (y >= 0) else -1)


def _modulo(x: Dim, y: Dim) -> Dim:
    return dims.remainder(x, y) if y != 0 else 0


def _remainder(x: Dim, y: Dim) -> Dim:
    require(y != 0, "integer division by zero")
    return dims.remainder(abs(x), abs(y)) * (1 if x >= 0 else -1)


_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _truncating_divide,
    "mod": _modulo,
    "fmod": _remainder,
    "neg": operator.neg,
    "abs": abs,
    "min": dims.minimum,
    "max": dims.maximum,
    "equal": operator.eq,
    "less": operator.lt,
    "less_equal": operator.le,
}
_ON_REALS = ("add", "sub", "mul", "div", "sqrt", "floor", "ceil")


def _scalar_function(op: Primitive, source: DType) -> Callable[..., Any] | None:
    if isinstance(op, Cast):
        if op.dtype == BOOL:
            return None if source == FLOAT32 else bool
        if op.dtype == FLOAT32:
            return lambda x: dims.real("add", x)
        return _narrow if op.dtype == INT32 else dims.truncate
    if not isinstance(op, Elementwise):
        return None
    function = op.function
    if function == "where":
        return lambda condition, x, y: x if condition else y
    if source == FLOAT32:
        return (lambda *operands: dims.real(function, *operands)) if function in _ON_REALS else None
    return _ON_INTEGERS.get(function)


def _narrow(value: Any) -> Dim:
    whole = dims.truncate(value)
    return whole if -(2**31) <= whole < 2**31 else (whole + 2**31) % 2**32 - 2**31


def _shape_arithmetic(op: Primitive, tensor: Tensor) -> Primitive | None:
    inputs = tensor.inputs
    if any(x.dtype not in _SYMBOLIC_TYPES for x in (tensor, *inputs)):
        return None
    arrays: list[Any] = [elements(x) for x in inputs]
    if isinstance(op, Gather):
        if not inputs[1].is_constant:
            return None
        arrays[1] = arrays[1].astype(INT32)
    if isinstance(op, Movement):
        return _leaf(op.evaluate(*arrays), tensor.dtype)
    if isinstance(op, Reduce) and tensor.dtype != FLOAT32:
        combine, values = _ON_INTEGERS[COMBINERS[op.function]], arrays[0]
        for axis in op.axes:
            values = _each(lambda *items: reduce(combine, items), *np.split(values, values.shape[axis], axis))
        return _result(values, tensor.dtype)
    function = _scalar_function(op, inputs[-1].dtype)
    return None if function is None else _result(_each(function, *arrays), tensor.dtype)
