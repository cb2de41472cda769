"""Determinants."""

from __future__ import annotations

import numpy as np

from anygpu.graph.dims import Shape, pin
from anygpu.graph.dtypes import FLOAT64, Array, DType
from anygpu.graph.immutable import immutable
from anygpu.graph.indexing import argsort, as_rows, places_along
from anygpu.graph.primitives.base import Primitive
from anygpu.graph.tensor import Tensor, full


@immutable
class Determinant(Primitive):
    """From [batch, order, order] to [batch, 1], in a type of at least 32 bits."""

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return (inputs[0].shape[0], 1), inputs[0].dtype

    def evaluate(self, *inputs: Array) -> Array:
        """Not NumPy's `det`, which goes by way of logarithms and so misses whole numbers."""
        rest = inputs[0].astype(FLOAT64)
        each, result = np.arange(len(rest)), np.ones((len(rest), 1))
        while rest.shape[1]:
            best = np.abs(rest[:, :, 0]).argmax(1)
            top = rest[each, best]
            rest[each, best] = rest[:, 0]
            pivot = top[:, :1]
            result *= np.where(best[:, None] == 0, pivot, -pivot)
            rest = rest[:, 1:, 1:] - (rest[:, 1:, 0] / np.where(pivot == 0, 1, pivot))[:, :, None] * top[:, None, 1:]
        return result

    def expand(self, *inputs: Tensor) -> Tensor:
        """Gaussian elimination with partial pivoting, on all the matrices at once. It holds for one order."""
        rest = inputs[0]
        batch, order = rest.shape[0], pin(rest.shape[1])
        rest = rest.reshape([batch, order, order])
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
        return result
