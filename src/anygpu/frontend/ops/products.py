"""Matrix products."""

from __future__ import annotations

from anygpu.errors import require
from anygpu.frontend.registry import op
from anygpu.graph.tensor import Tensor


@op("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    require(a.rank and b.rank, "an operand is a scalar")
    y = (a.unsqueeze(0) if a.rank == 1 else a) @ (b.unsqueeze(1) if b.rank == 1 else b)
    return y.reshape([*y.shape[:-2], *y.shape[-2:-1] * (a.rank > 1), *y.shape[-1:] * (b.rank > 1)])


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
    require(a.rank == b.rank == 2, "both operands must be matrices")
    y = (a.transpose() if transA else a) @ (b.transpose() if transB else b)
    if alpha != 1:
        y = y * alpha
    if c is None or beta == 0:
        return y
    total = y + (c if beta == 1 else c * beta)
    require(total.shape == y.shape, f"C does not broadcast to {list(y.shape)}")
    return total
