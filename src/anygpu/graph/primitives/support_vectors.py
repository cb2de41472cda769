"""What support vector machines need besides products."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from anygpu.graph.dims import Shape
from anygpu.graph.dtypes import FLOAT64, Array, DType
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Primitive

if TYPE_CHECKING:
    from anygpu.graph.tensor import Tensor

_CACHED_ELEMENTS = 1 << 18


@immutable
class SquaredDistances(Primitive):
    """Between the rows of one float32 matrix, [N, F], and the columns of another, [F, V], as [N, V]."""

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return (inputs[0].shape[0], inputs[1].shape[1]), inputs[0].dtype

    def evaluate(self, *inputs: Array) -> Array:
        """By a matrix product, whose terms cancel. So it is in float64, and about one of the points."""
        x, others = inputs[0], inputs[1].T
        origin = np.nan_to_num(others[:1], posinf=0, neginf=0).sum(0, FLOAT64)
        centred, result = others - origin, np.empty((len(x), len(others)), x.dtype)
        lengths, step = np.square(centred).sum(1), max(_CACHED_ELEMENTS // max(len(others), 1), 16)
        for start in range(0, len(x), step):
            rows = x[start : start + step] - origin
            squares = (-2 * rows) @ centred.T
            squares += lengths
            squares += np.square(rows).sum(1, keepdims=True)
            for row in np.flatnonzero(np.isnan(squares.sum(1))):  # infinities, which do not cancel
                squares[row] = np.square(rows[row] - centred).sum(1)
            np.maximum(squares, 0, out=result[start : start + step])
        return result

    def expand(self, *inputs: Tensor) -> Tensor:
        differences = inputs[0].unsqueeze(2) - inputs[1]
        return (differences * differences).reduce("sum", [1], keep=False)


@immutable
class Couple(Primitive):
    """For each symmetric matrix Q of [N, K, K], the K probabilities p with the least pᵀQp.

    This is the iteration of Wu, Lin and Weng (2004). It stops early, as in LIBSVM, and results depend on where.
    """

    most_rounds: int
    tolerance: float

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return inputs[0].shape[:2], inputs[0].dtype

    def evaluate(self, *inputs: Array) -> Array:
        q = inputs[0]
        result, rows = np.full(q.shape[:2], 1 / q.shape[1], q.dtype), np.arange(len(q))
        for _ in range(self.most_rounds):
            p = result[rows]
            slopes = np.einsum("nij,nj->ni", q, p)
            unsettled = np.abs(slopes - (p * slopes).sum(1, keepdims=True)).max(1) >= self.tolerance
            if not unsettled.any():
                break
            q, p, slopes, rows = (part[unsettled] for part in (q, p, slopes, rows))
            for n in range(q.shape[1]):
                step = (((p * slopes).sum(1) - slopes[:, n]) / q[:, n, n])[:, None]
                p[:, n : n + 1] += step
                p, slopes = p / (1 + step), (slopes + step * q[:, n]) / (1 + step)
            result[rows] = p
        return result
