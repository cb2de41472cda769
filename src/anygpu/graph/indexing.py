"""Index arithmetic that the gathers, scatters and sorts share. All indices here are int32 and in range."""

from __future__ import annotations

from collections.abc import Sequence

from anygpu.graph.dims import Dim, product, same
from anygpu.graph.dtypes import INT32
from anygpu.graph.primitives.ordering import ArgSort, Cumulate
from anygpu.graph.tensor import Tensor


def flat_index(coordinates: Sequence[Tensor], sizes: Sequence[Dim]) -> Tensor:
    """The row-major place of each coordinate tuple. The coordinates broadcast against each other."""
    place = coordinates[0] if coordinates else Tensor.scalar(0, INT32)
    for coordinate, size in zip(coordinates[1:], sizes[1:]):
        place = place * size + coordinate
    return place


def places_along(shape: Sequence[Dim], axis: int, indices: Tensor) -> Tensor:
    """For each index, its own position with `axis` replaced by its value, as a place in a flat tensor of `shape`."""
    axes = [other for other, size in enumerate(shape) if other == axis or not same(size, 1)]
    coordinates = [indices if a == axis else Tensor.iota(indices.shape[a]).along(a, indices.rank) for a in axes]
    return flat_index(coordinates, [shape[a] for a in axes])


def take_along(x: Tensor, axis: int, indices: Tensor) -> Tensor:
    """NumPy's `take_along_axis`. Off `axis`, the indices are no larger than x."""
    return x.reshape([x.size]).take(0, places_along(x.shape, axis, indices))


def as_rows(x: Tensor, leading: int) -> Tensor:
    """x with its `leading` first axes merged into one."""
    return x.reshape([product(x.shape[:leading]), *x.shape[leading:]])


def cumulate(x: Tensor, function: str, axis: int) -> Tensor:
    """An inclusive scan of a type of at least 32 bits."""
    if same(x.shape[axis], 1):
        return x
    folded = x.reshape([product(x.shape[:axis]), x.shape[axis], product(x.shape[axis + 1 :])])
    return folded.then(Cumulate(function)).reshape(x.shape)


def argsort(x: Tensor, count: Dim | None = None, *, descending: bool = False) -> Tensor:
    """Along the last axis, stably; only the first `count` places if that is given."""
    *leading, length = x.shape
    count = length if count is None else count
    return x.reshape([product(leading), length]).then(ArgSort(count, descending)).reshape([*leading, count])
