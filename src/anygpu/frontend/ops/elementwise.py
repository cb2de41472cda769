"""Arithmetic, comparisons and logic."""

from __future__ import annotations

from functools import reduce

from anygpu.errors import require
from anygpu.frontend.ops.common import widened
from anygpu.frontend.registry import op
from anygpu.graph.dtypes import FLOAT32, is_float
from anygpu.graph.tensor import Tensor


def _unary(name: str, function: str) -> None:
    @op(name)
    def apply(x: Tensor) -> Tensor:
        return x.apply(function)


def _binary(name: str, function: str, *, swap: bool = False) -> None:
    @op(name)
    def apply(a: Tensor, b: Tensor) -> Tensor:
        return b.apply(function, a) if swap else a.apply(function, b)


def _variadic(name: str, function: str) -> None:
    @op(name)
    def apply(first: Tensor, *others: Tensor) -> Tensor:
        return reduce(lambda a, b: a.apply(function, b), others, first)


for _name in [
    *("Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Sqrt", "Exp", "Log", "Erf", "IsNaN", "Not"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh"),
    *("Sigmoid", "Softplus"),
]:
    _unary(_name, _name.lower())
for _name in ("Add", "Sub", "Mul", "Div", "And", "Or", "Xor", "Equal", "Less"):
    _binary(_name, _name.lower())
_binary("LessOrEqual", "less_equal")
_binary("Greater", "less", swap=True)
_binary("GreaterOrEqual", "less_equal", swap=True)
_variadic("Sum", "add")
_variadic("Min", "min")
_variadic("Max", "max")


@op("Reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@op("Pow")
def power(x: Tensor, exponent: Tensor) -> Tensor:
    if is_float(x.dtype) and exponent.dtype != x.dtype:
        wide = widened(x)
        return wide.apply("pow", exponent.cast(wide.dtype)).cast(x.dtype)
    if not is_float(x.dtype) and is_float(exponent.dtype):
        return x.cast(FLOAT32).apply("pow", exponent.cast(FLOAT32)).cast(x.dtype)
    return x.apply("pow", exponent.cast(x.dtype))


@op("Where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return condition.where(x, y)


@op("Clip")
def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    for function, bound in (("max", min), ("min", max)):
        if isinstance(bound, Tensor):
            require(bound.size == 1, "a bound must be a scalar")
            bound = bound.reshape(())
        if bound is not None:
            x = x.apply(function, bound)
    return x
