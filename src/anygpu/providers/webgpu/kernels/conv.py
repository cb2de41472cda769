"""Convolution: an implicit matrix product, or a direct kernel where groups are too narrow for one."""

from __future__ import annotations

import math
from dataclasses import replace

from anygpu.graph.dims import Shape, ceil_div, estimate, pin, product, same
from anygpu.graph.dtypes import DType, is_float
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Primitive
from anygpu.graph.primitives.movement import Windows
from anygpu.graph.primitives.products import Conv, channels_first_order, channels_last_order, overhang
from anygpu.graph.tensor import Tensor
from anygpu.providers.webgpu.compiler.kernel import Kernel, Tiled
from anygpu.providers.webgpu.compiler.registry import builds, lowers
from anygpu.providers.webgpu.kernels import winograd
from anygpu.providers.webgpu.kernels.map import Materialize
from anygpu.providers.webgpu.target import Target

# A group with fewer filters than this leaves most of a matmul tile empty.
_NARROW_GROUP = 16
_MOST_TAPS_IN_A_ROW = 33


@immutable
class GroupedConv(Primitive):
    """Inputs: padded [N, H, W, depth, filters] and [KH, KW, depth, filters]. A thread computes `span` pixels.

    `by_quads` is for groups of whole quads of channels and of filters. The first is then [N, H, W, groups, depth].
    """

    sizes: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    span: int
    by_quads: bool

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        x, w = inputs
        return (x.shape[0], *self.sizes, w.shape[-1]), x.dtype


@lowers(Conv, when=lambda y: is_float(y.dtype))
def lower_conv(op: Conv, y: Tensor, target: Target) -> Tensor:
    x, w = y.inputs
    if not op.channels_last:
        moved = x.permute(channels_last_order(x.rank)).then(replace(op, channels_last=True), w)
        return moved.permute(channels_first_order(x.rank))
    filters, _, *kernel = map(pin, w.shape)
    on_matrix_units = target.half_units_for(x.dtype) is not None
    if target.uses("winograd") and not on_matrix_units and winograd.pays(op, y, target):
        return winograd.convolve(op, x, w)
    if on_matrix_units and op.groups == 1 and (missing := -pin(x.shape[-1]) % 4):
        # Single loads cannot feed the matrix units, so an image's three channels become four.
        x = x.pad([0] * x.rank, [*[0] * (x.rank - 1), missing]).then(Materialize())
        w = w.pad([0] * w.rank, [0, missing, *[0] * len(kernel)])
    narrow = op.groups > 1 and filters // op.groups < _NARROW_GROUP
    if not narrow or len(kernel) > 2 or kernel[-1] > _MOST_TAPS_IN_A_ROW or not target.uses("grouped_conv"):
        return as_product(op, x, w, y.shape)
    if len(kernel) == 1:
        flat = Conv((1, *op.sizes), (0, *op.before), (1, *op.strides), (1, *op.dilations), op.groups, True)
        return x.unsqueeze(1).then(flat, w.unsqueeze(2)).reshape(y.shape)
    return _direct(op, x, w, estimate(y.size), target)


def _padded(op: Conv, x: Tensor, kernel: list[int], sizes: Shape) -> Tensor:
    after = map(overhang, x.shape[1:-1], op.before, sizes, kernel, op.strides, op.dilations)
    return x.pad([0, *op.before, 0], [0, *after, 0])


def im2col(op: Conv, x: Tensor, kernel: list[int]) -> Tensor:
    """A view of channels-last x as [groups, pixels, taps * channels of a group]."""
    count, channels, depth = len(kernel), x.shape[-1], x.shape[-1] // op.groups
    places = (x.shape[0], *op.sizes)
    if any(size != 1 for size in (*kernel, *op.strides)) or not all(map(same, op.sizes, x.shape[1:-1])):
        windows = Windows((*places, channels), (1, *kernel, 1), (1, *op.strides, 1), (1, *op.dilations, 1))
        x = _padded(op, x, kernel, op.sizes).then(windows)
    taps = x.reshape([*places, op.groups, depth, *kernel])
    taps = taps.permute([count + 1, *range(count + 1), *range(count + 3, taps.rank), count + 2])
    return taps.reshape([op.groups, product(places), math.prod(kernel) * depth])


def filter_matrix(w: Tensor, groups: int) -> Tensor:
    """The filter as [groups, taps * channels of a group, filters of a group]. A constant one is laid out ahead."""
    filters, depth, *kernel = w.shape
    grouped = w.reshape([groups, filters // groups, depth, product(kernel)])
    return grouped.permute([0, 3, 2, 1]).reshape([groups, product(kernel) * depth, filters // groups])


def as_product(op: Conv, x: Tensor, w: Tensor, shape: Shape) -> Tensor:
    y = im2col(op, x, [pin(size) for size in w.shape[2:]]) @ filter_matrix(w, op.groups)
    return y.reshape(shape) if op.groups == 1 else y.permute([1, 0, 2]).reshape(shape)


def _direct(op: Conv, x: Tensor, w: Tensor, results: int, target: Target) -> Tensor:
    filters, depth, *kernel = map(pin, w.shape)
    # Wider spans load less, but only while there are threads enough to hide the loads' latency.
    span = max((s for s in (2, 4) if results >= 4 * s * 1024 * target.device.compute_units), default=1)
    x = _padded(op, x, kernel, (op.sizes[0], ceil_div(op.sizes[1], span) * span))
    x = x.reshape([*x.shape[:3], op.groups, depth])
    if not (by_quads := depth % 4 == 0 and filters // op.groups % 4 == 0):
        x = x.permute([0, 1, 2, 4, 3]).repeat(4, filters // op.groups)
    return x.then(GroupedConv(op.sizes, op.strides, op.dilations, span, by_quads), w.permute([2, 3, 1, 0]))


@builds(GroupedConv, multiplies=True, takes_unrounded=lambda _: True)
def build_grouped_conv(op: GroupedConv, y: Tensor, kernel: Kernel) -> None:
    (x, w), (images, rows, columns, filters) = y.inputs, y.shape
    height, width, depth, _ = map(pin, w.shape)
    _, x_rows, x_columns, outer, inner = x.shape
    kernel.reader("load_x", x, width=4, image=images, row=x_rows, column=x_columns, outer=outer, inner=inner)
    kernel.reader("load_w", w, width=4, row=height, column=width, depth=depth, channel=filters)
    kernel.writer("store", width=4, image=images, row=rows, column=Tiled(columns, op.span), channel=filters)
    quads, spans = ceil_div(filters, 4), ceil_div(columns, op.span)
    count, threads = images * rows * spans * quads, min(128, kernel.target.limits.invocations)
    offsets = {pixel * op.strides[1] + tap * op.dilations[1] for pixel in range(op.span) for tap in range(width)}
    kernel.launch(
        "grouped_conv",
        ceil_div(count, threads),
        label=f"grouped_conv {height}x{width} {list(y.shape)}",
        operations=8 * threads * op.span * height * width * depth,
        fast_paths=["grouped_conv"],
        THREADS=threads,
        SPAN=op.span,
        DEPTH=depth,
        KERNEL=(height, width),
        GROUP_QUADS=pin(filters) // pin(outer) // 4 if op.by_quads else None,
        UNROLL_ROWS=height * width <= (9 if op.by_quads else 25),
        STRIDES=op.strides,
        DILATIONS=op.dilations,
        OFFSETS=tuple(sorted(offsets)),
        count=kernel.size(count),
        quads=kernel.size(quads),
        spans=kernel.size(spans),
        rows=kernel.size(rows),
    )
