"""Det, by Gaussian elimination with partial pivoting on all the matrices at once."""

from __future__ import annotations

from anygpu.errors import require
from anygpu.frontend.ops.common import widened
from anygpu.frontend.registry import op
from anygpu.graph.dims import product
from anygpu.graph.indexing import argsort, as_rows, places_along
from anygpu.graph.tensor import Tensor, full


@op("Det")
def determinant(x: Tensor) -> Tensor:
    require(x.rank >= 2 and x.shape[-1] == x.shape[-2], "the input must be square matrices")
    batch, order = product(x.shape[:-2]), int(x.shape[-1])
    rest = widened(x).reshape([batch, order, order])
    result = full([batch, 1], 1, rest.dtype)
    for size in range(order, 0, -1):
        best = argsort(rest.pick(2, 0).apply("abs"), 1, descending=True)
        rows = Tensor.iota(size).unsqueeze(0)
        swapped = rows.apply("equal", 0).where(best, rows.apply("equal", best).where(0, rows))
        rest = as_rows(rest, 2).take(0, places_along([batch, size], 1, swapped))
        top, below = rest.slice(1, 0, 1), rest.slice(1, 1, size)
        pivot = top.slice(2, 0, 1)
        result = result * best.apply("equal", 0).where(pivot.pick(2, 0), -pivot.pick(2, 0))
        factors = below.slice(2, 0, 1) / pivot.apply("equal", 0).where(1, pivot)
        rest = below.slice(2, 1, size) - factors * top.slice(2, 1, size)
    return result.reshape(x.shape[:-2]).cast(x.dtype)
