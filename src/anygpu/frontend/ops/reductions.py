"""The Reduce family."""

from __future__ import annotations

from collections.abc import Callable

from anygpu.frontend.ops.common import normalize_axis
from anygpu.frontend.registry import Sizes, op
from anygpu.graph.dims import product
from anygpu.graph.dtypes import is_float
from anygpu.graph.tensor import Tensor


def _reduction(name: str, formula: Callable[[Tensor, list[int]], Tensor]) -> None:
    @op(name)
    def apply(x: Tensor, axes: Sizes | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        chosen = sorted(
            {normalize_axis(axis, x.rank) for axis in axes or ([] if noop_with_empty_axes else range(x.rank))}
        )
        y = formula(x, chosen).cast(x.dtype)
        return y if keepdims else y.reshape(size for axis, size in enumerate(y.shape) if axis not in chosen)


def _mean(x: Tensor, axes: list[int]) -> Tensor:
    return x.reduce("mean", axes) if is_float(x.dtype) else x.reduce("sum", axes) / product(x.shape[a] for a in axes)


_reduction("ReduceMean", _mean)
_reduction("ReduceSum", lambda x, axes: x.reduce("sum", axes))
_reduction("ReduceProd", lambda x, axes: x.reduce("prod", axes))
_reduction("ReduceMax", lambda x, axes: x.reduce("max", axes))
_reduction("ReduceMin", lambda x, axes: x.reduce("min", axes))
