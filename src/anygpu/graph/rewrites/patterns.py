"""Small questions that rewrite rules ask of a node."""

from __future__ import annotations

import math
from collections.abc import Iterator

from anygpu.graph.primitives.elementwise import Elementwise
from anygpu.graph.tensor import Tensor


def is_function(tensor: Tensor, function: str) -> bool:
    return isinstance(tensor.op, Elementwise) and tensor.op.function == function


def either_order(tensor: Tensor, function: str) -> Iterator[tuple[Tensor, Tensor]]:
    """The operands of a commutative function, both ways round."""
    if is_function(tensor, function):
        a, b = tensor.inputs
        yield a, b
        yield b, a


def is_number(tensor: Tensor, value: float) -> bool:
    """Whether this is the scalar `value`, rounded to the tensor's type or to the seven digits that exporters write."""
    item = tensor.item
    return item is not None and math.isclose(item, value, rel_tol=1e-6 if tensor.dtype.itemsize >= 4 else 2**-10)


def scaled(tensor: Tensor) -> tuple[Tensor, float]:
    """`tensor` as another one times a number."""
    for x, factor in either_order(tensor, "mul"):
        if factor.item is not None and x.rank == tensor.rank:
            return x, float(factor.item)
    if is_function(tensor, "div") and tensor.inputs[1].item and tensor.inputs[0].rank == tensor.rank:
        return tensor.inputs[0], 1 / tensor.inputs[1].item
    return tensor, 1.0
