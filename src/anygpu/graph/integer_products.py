"""Exact products of 8-bit operands with zero points.

The primitives multiply the bytes as they are stored, and the zero points enter afterwards:
`sum((a - p) * (b - q)) = sum(a * b) - p * sum(b - q) - q * sum(a)`. For constant weights the second term is a
constant vector, and for symmetric ones the third vanishes.
"""

from __future__ import annotations

from anygpu.graph.dtypes import INT8, INT32
from anygpu.graph.primitives.products import Conv
from anygpu.graph.primitives.quantized import IntegerConv, IntegerMatMul, centred
from anygpu.graph.scope import folding_everything
from anygpu.graph.tensor import Tensor, full, matmul_operands


def collapsed(parameter: Tensor) -> Tensor:
    """A scalar in place of a constant whose entries are all equal."""
    if not parameter.is_constant or parameter.size == 0:
        return parameter
    values = parameter.op.evaluate()
    first = values.reshape(-1)[0]
    return Tensor.scalar(first.item(), parameter.dtype) if (values == first).all() else parameter


def _offset(zero: Tensor) -> Tensor:
    return centred(collapsed(zero), INT32)


def _corrected(products: Tensor, *terms: tuple[Tensor, Tensor]) -> Tensor:
    for offset, sums in terms:
        if offset.item != 0:
            products = products - offset * sums
    return products


def integer_matmul(a: Tensor, b: Tensor, a_zero: Tensor, b_zero: Tensor) -> Tensor:
    """`(a - a_zero) @ (b - b_zero)` in int32. A zero point broadcasts, and is constant along the summed axis."""
    a, b = matmul_operands(a, b)
    p, q = _offset(a_zero), _offset(b_zero)
    with folding_everything():
        column_sums = (centred(b, INT32) - q).reduce("sum", [b.rank - 2])
    row_sums = centred(a, INT32).reduce("sum", [a.rank - 1])
    return _corrected(a.then(IntegerMatMul(), b), (p, column_sums), (q, row_sums))


def integer_conv(conv: Conv, x: Tensor, w: Tensor, x_zero: Tensor, w_zero: Tensor) -> Tensor:
    """`conv`, channels first, of `x - x_zero` and `w - w_zero` in int32. `w_zero` is a scalar or one per filter."""
    op, filters = IntegerConv(**vars(conv)), w.shape[0]
    p, q = _offset(x_zero), _offset(w_zero)
    with folding_everything():
        filter_sums = (centred(w, INT32) - q.along(0, w.rank)).reduce("sum", range(1, w.rank)).along(1, x.rank)
        ones = full([conv.groups, *w.shape[1:]], 1, INT8)
    window_sums = x.then(op, ones, x_zero)
    if conv.groups > 1:
        window_sums = window_sums.repeat(1, filters // conv.groups)
    return _corrected(x.then(op, w, x_zero), (p, filter_sums), (q.along(1, x.rank), window_sums))
