"""Matrix products."""

from __future__ import annotations

from anygpu.errors import require
from anygpu.frontend.ops.common import widened
from anygpu.frontend.registry import op
from anygpu.graph.dtypes import FLOAT32, is_float
from anygpu.graph.tensor import Tensor


def as_matrices(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """A vector is a row on the left, and a column on the right."""
    require(a.rank and b.rank, "an operand is a scalar")
    return a.unsqueeze(0) if a.rank == 1 else a, b.unsqueeze(1) if b.rank == 1 else b


def without_vector_axes(y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """The product of `as_matrices(a, b)`, without the axes which that added."""
    return y.reshape([*y.shape[:-2], *y.shape[-2:-1] * (a.rank > 1), *y.shape[-1:] * (b.rank > 1)])


@op("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    left, right = as_matrices(a, b)
    return without_vector_axes(left @ right, a, b)


def _scaled(x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    if is_float(x.dtype):
        return (widened(x) * factor).cast(x.dtype)
    return x * Tensor.scalar(factor, FLOAT32).cast(x.dtype)


@op("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require(a.rank >= 1 and b.rank == 2, "A must not be a scalar, and B must be a matrix")
    y = matmul(a.transpose() if transA and a.rank > 1 else a, b.transpose() if transB else b)
    dtype, shape = y.dtype, y.shape
    if not is_float(dtype) and not (alpha.is_integer() and beta.is_integer()):
        y = y.cast(FLOAT32)
    y = _scaled(y, alpha)
    if c is not None and beta != 0:
        y = y + _scaled(c.cast(y.dtype), beta)
        require(y.shape == shape, f"C does not broadcast to {list(shape)}")
    return y.cast(dtype)
