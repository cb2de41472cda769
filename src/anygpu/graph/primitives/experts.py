"""The product in a mixture of experts, where each row meets the matrix that was chosen for it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from anygpu.graph.dims import Shape
from anygpu.graph.dtypes import FLOAT32, INT32, Array, DType, widen
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Primitive
from anygpu.graph.primitives.quantized import PackedMatMul

if TYPE_CHECKING:
    from anygpu.graph.tensor import Tensor


@immutable
class ExpertMatMul(Primitive):
    """Row r of the result is `a[r] @ w[experts[r]].T`.

    The inputs are a [R, K]; experts, int32 [R] and in range; and w [E, N, K]. With `bits`, w is quantised: in its
    place stand `PackedMatMul`'s codes, scales and zeros, each with the leading axis E unless it is a scalar.
    """

    bits: int = 0
    block: int = 0
    levels: tuple[float, ...] = ()

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        a, _, w = inputs[:3]
        return (a.shape[0], w.shape[1]), a.dtype

    def evaluate(self, *inputs: Array) -> Array:
        a, experts, *weights = inputs
        y = np.empty((len(a), weights[0].shape[1]), FLOAT32)
        packed = PackedMatMul(self.bits, self.block, self.levels)
        for expert in np.unique(experts):
            rows, own = experts == expert, [part[expert] if part.ndim else part for part in weights]
            y[rows] = packed.evaluate(a[rows], *own) if self.bits else widen(a[rows]) @ widen(own[0]).T
        return y

    def expand(self, *inputs: Tensor) -> Tensor:
        """A copy of the matrix for each of a few rows. Many rows meet all the matrices, and keep one result."""
        a, experts, *weights = inputs
        (rows, depth), (count, columns, _) = a.shape, weights[0].shape
        if rows <= count:
            w = self._floats(a, *(part.take(0, experts) if part.rank else part for part in weights))
            return (a.unsqueeze(1) @ w.transpose()).reshape([rows, columns])
        every = a @ self._floats(a, *weights).reshape([count * columns, depth]).transpose()
        return every.reshape([rows * count, columns]).take(0, a.iota(rows) * count + experts)

    def _floats(self, a: Tensor, *weights: Tensor) -> Tensor:
        if not self.bits:
            return weights[0]
        codes, scales, zeros = weights
        levels, shifts = self.levels or range(2**self.bits), range(0, 8, self.bits)
        # A table of each byte's levels, because WebNN has no shifts.
        of_byte = a.table([levels[(byte >> shift) % len(levels)] for byte in range(256) for shift in shifts], FLOAT32)
        w = of_byte.reshape([256, len(shifts)]).take(0, codes.cast(INT32)).reshape([*scales.shape, self.block])
        w = (w - zeros.unsqueeze(zeros.rank).cast(FLOAT32)) * scales.unsqueeze(3).cast(FLOAT32)
        return w.reshape([*scales.shape[:2], scales.shape[2] * self.block]).slice(2, 0, a.shape[1]).cast(a.dtype)
