"""The Gather and Scatter families."""

from __future__ import annotations

from anygpu.errors import require
from anygpu.frontend.ops.common import normalize_axis
from anygpu.frontend.registry import op
from anygpu.graph.dtypes import is_integer
from anygpu.graph.folding import elements
from anygpu.graph.tensor import Tensor


@op("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = normalize_axis(axis, x.rank)
    require(is_integer(indices.dtype), "indices must be integers")
    places = indices.checked_index(x.shape[axis])
    if places.rank == 0 and (known := elements(places)) is not None:
        return x.pick(axis, known.item())
    return x.take(axis, places)
