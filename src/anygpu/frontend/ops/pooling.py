"""Pools."""

from __future__ import annotations

from anygpu.errors import require
from anygpu.frontend.ops.windows import Geometry, geometry
from anygpu.frontend.registry import op
from anygpu.graph.primitives.spatial import Pool
from anygpu.graph.tensor import Tensor


def _spatial(x: Tensor) -> range:
    require(x.rank >= 3, "the input needs a rank of at least 3")
    return range(2, x.rank)


def _pool(function: str, x: Tensor, kernel: list[int], found: Geometry, count_padding: bool = False) -> Pool:
    ones, zeros = (1, 1), (0, 0)
    shape, strides, dilations = x.shape[:2] + found.sizes, ones + found.strides, ones + found.dilations
    before, after = (*zeros, *found.before), (*zeros, *found.after)
    return Pool(function, shape, (*ones, *kernel), strides, dilations, before, after, count_padding)


@op("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    storage_order: int = 0,
    strides: list[int] | None = None,
) -> Tensor:
    found = geometry(x.shape[_spatial(x).start :], kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    return x.then(_pool("max", x, kernel_shape, found))


@op("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Tensor:
    found = geometry(x.shape[_spatial(x).start :], kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    return x.then(_pool("mean", x, kernel_shape, found, bool(count_include_pad)))


@op("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.reduce("mean", _spatial(x))


@op("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.reduce("max", _spatial(x))
