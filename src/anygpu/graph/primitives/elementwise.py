"""Primitives that compute each element from the elements at the same place."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from anygpu.graph.dims import Shape, same
from anygpu.graph.dtypes import (
    BOOL,
    FLOAT32,
    INT64,
    Array,
    DType,
    carrier,
    highest,
    is_float,
    is_integer,
    lowest,
    widen,
)
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Primitive

if TYPE_CHECKING:
    from anygpu.graph.tensor import Tensor


# erf(x) is tanh(x p(x²)) within 1e-7 of its size, for this minimax polynomial p. NumPy has no erf of its own.
_ERF_TERMS = (1.3979651e-7, -5.62972435e-6, 8.73811964e-5, -6.19049004e-4, -1.92751705e-4, 0.102769492, 1.12837922)
# The same for x (1 + erf(x / √2)) / 2, as x / (1 + exp(x q(x²))), in which nothing cancels.
_GELU_TERMS = tuple(-math.sqrt(2) * term / 2**power for term, power in zip(_ERF_TERMS, range(6, -1, -1)))


def _odd_polynomial(x: Array, terms: tuple[float, ...]) -> Any:
    square = x * x
    total = square * terms[0]
    for term in terms[1:-1]:
        total += term
        total *= square
    total += terms[-1]
    total *= x
    return total


def erf(x: Array, out: Array | None = None) -> Any:
    if x.dtype != FLOAT32:
        return np.positive(np.vectorize(math.erf, otypes=[np.float64])(x), out=out)
    return np.tanh(_odd_polynomial(x, _ERF_TERMS), out=out)


def gelu(x: Array, out: Array | None = None) -> Any:
    if x.dtype != FLOAT32:
        return np.multiply(0.5 * x, 1 + erf(x * math.sqrt(0.5)), out=out)
    divisor = np.exp(_odd_polynomial(x, _GELU_TERMS))
    divisor += 1
    return np.divide(x, divisor, out=out)


def sigmoid(x: Array, out: Array | None = None) -> Any:
    divisor = np.exp(-x)
    divisor += 1
    return np.divide(1, divisor, out=out)


def _divide(x: Array, y: Array) -> Any:
    return x / y if is_float(x.dtype) else (x - np.fmod(x, y)) // y


def _power(x: Array, y: Array) -> Any:
    if is_float(x.dtype):
        return np.power(x, y)
    return np.where(y >= 0, np.power(x, np.maximum(y, 0)), np.where(np.abs(x) == 1, np.power(x, y & 1), 0))


# Integer `div` truncates; `fmod` takes the dividend's sign and `mod` the divisor's; `round` goes to even.
# `and`, `or`, `xor` and `not` are logical on bool and bitwise on integers. `min` and `max` pass NaN on.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "neg": np.negative,
    "sign": np.sign,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "erf": erf,
    "gelu": gelu,
    "sigmoid": sigmoid,
    "softplus": lambda x: np.logaddexp(x, 0),
    "isnan": np.isnan,
    "isinf": np.isinf,
    "not": np.invert,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "mod": np.mod,
    "fmod": np.fmod,
    "pow": _power,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "equal": np.equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "where": np.where,
}
PREDICATES = frozenset({"isnan", "isinf", "equal", "less", "less_equal"})


@immutable
class Elementwise(Primitive):
    """Each input is a scalar, or has the result's rank with every axis either the result's size or a literal 1."""

    function: str

    @property
    def name(self) -> str:
        return self.function

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        sizes = zip(*(x.shape for x in inputs if x.shape))
        shape = tuple(next((size for size in axis if not same(size, 1)), 1) for axis in sizes)
        return shape, BOOL if self.function in PREDICATES else inputs[-1].dtype

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(FUNCTIONS[self.function](*map(widen, inputs)))


@immutable
class Cast(Primitive):
    """Floats round to the nearest even, floats to integers truncate, and integers wrap.

    To a 16-bit float it only names the type, as any node does, unless it `rounds`.
    """

    dtype: DType
    rounds: bool = False

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return inputs[0].shape, self.dtype

    def evaluate(self, *inputs: Array) -> Array:
        if inputs[0].dtype == self.dtype:
            return inputs[0]
        x = widen(inputs[0])
        if is_integer(x.dtype) and x.dtype.kind == "V":
            x = x.astype(INT64)
        if is_float(x.dtype) and self.dtype.kind in "iu" and self.dtype.itemsize < 4:
            x = x.astype(INT64)  # NumPy leaves a float past a narrow type's range undefined
        if is_float(x.dtype) and self.dtype.kind == "V" and is_integer(self.dtype):  # as ml_dtypes does only from 0.7
            x = np.where((x > lowest(self.dtype) - 1) & (x < highest(self.dtype) + 1), x, 0)
        return x.astype(self.dtype if self.rounds else carrier(self.dtype), copy=False)


@immutable
class Bitcast(Primitive):
    """The same bits as another type of the same width. A 16-bit float must have been rounded."""

    dtype: DType

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return inputs[0].shape, self.dtype

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].view(self.dtype)
