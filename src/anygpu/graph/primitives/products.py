"""Matrix products and convolutions."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from anygpu.graph.dims import Dim, Shape, ceil_div, current, maximum, pin, product, same
from anygpu.graph.dtypes import Array, DType, widen
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Primitive
from anygpu.graph.primitives.movement import Pad, Windows

if TYPE_CHECKING:
    from anygpu.graph.tensor import Tensor


def channels_last_order(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def channels_first_order(rank: int) -> tuple[int, ...]:
    return (0, rank - 1, *range(1, rank - 1))


def overhang(size: Dim, before: Dim, count: Dim, kernel: int, stride: int, dilation: int) -> Dim:
    """How far the last of `count` windows reaches past the end of an axis."""
    return maximum((count - 1) * stride + (kernel - 1) * dilation + 1 - before - size, 0)


@immutable
class MatMul(Primitive):
    """Both inputs have one rank, at least 2. A batch axis that is a literal 1 broadcasts."""

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        a, b = inputs
        batch = (y if same(x, 1) else x for x, y in zip(a.shape[:-2], b.shape[:-2]))
        return (*batch, a.shape[-2], b.shape[-1]), a.dtype

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(np.matmul(*map(widen, inputs)))

    def expand(self, *inputs: Tensor) -> Tensor:
        a, b = inputs
        return (a.unsqueeze(a.rank) * b.unsqueeze(b.rank - 2)).reduce("sum", [a.rank - 1], keep=False)


@immutable
class Conv(Primitive):
    """Convolution over any number of spatial axes, with `before` zeros in front of each and `sizes` results.

    Channels first: x is [N, C, ...]; channels last: [N, ..., C]. The filter is [M, C / groups, ...] in both, and
    providers lay it out as they need.
    """

    sizes: Shape
    before: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    groups: int = 1
    channels_last: bool = False

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        x, w = inputs
        shape = (x.shape[0], *self.sizes, w.shape[0]) if self.channels_last else (x.shape[0], w.shape[0], *self.sizes)
        return shape, x.dtype

    def evaluate(self, *inputs: Array) -> Array:
        x, w = map(widen, inputs)
        if not self.channels_last:
            x = x.transpose(channels_last_order(x.ndim))
        kernel, groups = w.shape[2:], self.groups
        after = map(overhang, x.shape[1:-1], self.before, self.sizes, kernel, self.strides, self.dilations)
        x = Pad((0, *self.before, 0), (0, *after, 0)).evaluate(x, np.zeros((), x.dtype))
        places = (x.shape[0], *map(current, self.sizes))
        windows = Windows((*places, x.shape[-1]), (1, *kernel, 1), (1, *self.strides, 1), (1, *self.dilations, 1))
        taps: Any = windows.evaluate(x)
        rows, depth, width = math.prod(places), w.shape[1], w.shape[0] // groups
        y = np.zeros((*places, groups, width), x.dtype)
        for tap in np.ndindex(kernel):
            pixels = taps[(..., 0, *tap, 0)].reshape(*places, groups, depth)
            weights = w[(..., *tap)].reshape(groups, width, depth)
            if depth == 1:
                y += pixels * weights[..., 0]
            else:
                products = pixels.reshape(rows, groups, depth).transpose(1, 0, 2) @ weights.transpose(0, 2, 1)
                y += products.transpose(1, 0, 2).reshape(y.shape)
        y = y.reshape(*places, w.shape[0])
        return y if self.channels_last else y.transpose(channels_first_order(y.ndim))


@immutable
class ConvTranspose(Primitive):
    """`Conv`'s transpose: `sizes` results after dropping `before`. The filter is [C, M / groups, ...]."""

    sizes: Shape
    before: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    groups: int = 1
    channels_last: bool = False

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        x, w = inputs
        channels = w.shape[1] * self.groups
        shape = (x.shape[0], *self.sizes, channels) if self.channels_last else (x.shape[0], channels, *self.sizes)
        return shape, x.dtype

    def expand(self, *inputs: Tensor) -> Tensor:
        """No zeros are put among the taps: they would carry a NaN or an infinity to results that it does not reach."""
        x, w = inputs
        if not self.channels_last:
            x = x.permute(channels_last_order(x.rank))
        steps = zip(w.shape[2:], self.strides, self.dilations)
        even = all(stride == 1 or (dilation == 1 and taps % stride == 0) for taps, stride, dilation in steps)
        y = self._by_phases(x, w) if even else self._by_taps(x, w)
        return y if self.channels_last else y.permute(channels_first_order(y.rank))

    def _by_phases(self, x: Tensor, w: Tensor) -> Tensor:
        """One plain convolution computes each phase of the stride as further channels, which then interleave."""
        count = len(self.sizes)
        taps = [pin(size) // stride for size, stride in zip(w.shape[2:], self.strides)]
        depth, width = w.shape[0] // self.groups, w.shape[1]
        w = w.reshape([self.groups, depth, width, *(size for pair in zip(taps, self.strides) for size in pair)])
        tap_axes, phase_axes = range(3, w.rank, 2), range(4, w.rank, 2)
        w = w.flip(tap_axes).permute([0, *phase_axes, 2, 1, *tap_axes])
        w = w.reshape([self.groups * math.prod(self.strides) * width, depth, *taps])

        first = [before // stride for before, stride in zip(self.before, self.strides)]
        skipped = [before - start * stride for before, start, stride in zip(self.before, first, self.strides)]
        blocks = tuple(ceil_div(skip + size, s) for skip, size, s in zip(skipped, self.sizes, self.strides))
        before = [(t - 1) * dilation - start for t, dilation, start in zip(taps, self.dilations, first)]
        x = x.pad([0, *(min(size, 0) for size in before), 0], [0] * x.rank)
        padding = tuple(max(size, 0) for size in before)
        y = x.then(Conv(blocks, padding, (1,) * count, self.dilations, self.groups, True), w)

        y = y.reshape([y.shape[0], *blocks, self.groups, *self.strides, width])
        interleaved = (axis for place in range(1, count + 1) for axis in (place, place + count + 1))
        y = y.permute([0, *interleaved, count + 1, y.rank - 1])
        y = y.reshape([y.shape[0], *(b * s for b, s in zip(blocks, self.strides)), self.groups * width])
        for axis, (skip, size) in enumerate(zip(skipped, self.sizes), 1):
            y = y.slice(axis, skip, skip + size)
        return y

    def _by_taps(self, x: Tensor, w: Tensor) -> Tensor:
        """One matrix product has every pixel times every tap. Those that fall on one place are then added up."""
        (batch, *lengths, _), (channels, width, *kernel), count = x.shape, w.shape, len(self.sizes)
        depth = channels // self.groups
        pixels = x.reshape([batch * product(lengths), self.groups, depth]).permute([1, 0, 2])
        filters = w.reshape([self.groups, depth, width, product(kernel)]).transpose()
        y = pixels @ filters.reshape([self.groups, depth, product(kernel) * width])
        y = y.reshape([self.groups, batch, *lengths, *kernel, width])
        y = y.permute([1, *(axis for place in range(2, count + 2) for axis in (place, place + count)), 0, y.rank - 1])
        y = y.reshape([*y.shape[:-2], self.groups * width])
        for axis, (before, size) in enumerate(zip(self.before, self.sizes), 1):
            y = _overlapped(y.spread(axis + 1, self.dilations[axis - 1]), axis, self.strides[axis - 1])
            y = _lengthened(y, axis, maximum(before + size - y.shape[axis], 0)).slice(axis, before, before + size)
        return y


def _lengthened(x: Tensor, axis: int, zeros: Dim) -> Tensor:
    return x.pad([0] * x.rank, [zeros if place == axis else 0 for place in range(x.rank)])


def _overlapped(x: Tensor, axis: int, stride: int) -> Tensor:
    """The sum of the runs along the axis after `axis`, each laid `stride` further on than the one before."""
    outer, (runs, length), inner = x.shape[:axis], x.shape[axis : axis + 2], x.shape[axis + 2 :]
    blocks = ceil_div(length, stride)
    x = _lengthened(x, axis + 1, blocks * stride - length).reshape([*outer, runs, blocks, stride, *inner])
    # Rows that are read one shorter than they were written each start one place later.
    places = runs + blocks - 1
    rows = _lengthened(x.move_axis(axis + 1, axis), axis + 1, blocks)
    rows = rows.reshape([*outer, blocks * (places + 1), stride, *inner]).slice(axis, 0, blocks * places)
    return rows.reshape([*outer, blocks, places * stride, *inner]).reduce("sum", [axis], keep=False)
