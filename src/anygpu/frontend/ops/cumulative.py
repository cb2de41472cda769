"""Running sums and products."""

from __future__ import annotations

from anygpu.errors import require
from anygpu.frontend.ops.common import normalize_axis, widened
from anygpu.frontend.registry import Size, op
from anygpu.graph.dtypes import is_float
from anygpu.graph.indexing import cumulate
from anygpu.graph.tensor import Tensor


def _running(name: str, function: str, start: int) -> None:
    @op(name)
    def apply(x: Tensor, axis: Size, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        place = normalize_axis(axis, x.rank)
        require(is_float(x.dtype) or x.dtype.itemsize >= 4, f"it does not take {x.dtype.name}")
        flipped = [place] if reverse else []
        y = widened(x).flip(flipped)
        if exclusive:
            y = y.pad([int(other == place) for other in range(x.rank)], [0] * x.rank, start)
            y = y.slice(place, 0, x.shape[place])
        return cumulate(y, function, place).flip(flipped).cast(x.dtype)


_running("CumSum", "add", 0)
_running("CumProd", "mul", 1)


@op("LogCumSumExp")
def log_cum_sum_exp(x: Tensor, *, axis: int = 0) -> Tensor:
    require(is_float(x.dtype), f"it does not take {x.dtype.name}")
    return cumulate(widened(x), "logaddexp", normalize_axis(axis, x.rank)).cast(x.dtype)
