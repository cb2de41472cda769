"""Matrix products and convolutions."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from anygpu.graph.dims import Dim, Shape, ceil_div, maximum, same
from anygpu.graph.dtypes import Array, DType, widen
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


@dataclass(frozen=True, eq=False)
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


@dataclass(frozen=True, eq=False)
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
        places = (x.shape[0], *map(int, self.sizes))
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


@dataclass(frozen=True, eq=False)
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
        """One plain convolution computes each phase of the stride as further channels, which then interleave."""
        x, w = inputs
        count = len(self.sizes)
        if not self.channels_last:
            x = x.permute(channels_last_order(x.rank))
        for axis, dilation in enumerate(self.dilations, 2):
            w = w.spread(axis, dilation)
        taps = [int(ceil_div(size, stride)) for size, stride in zip(w.shape[2:], self.strides)]
        w = w.pad([0] * w.rank, [0, 0, *(t * s - size for t, s, size in zip(taps, self.strides, w.shape[2:]))])
        depth, width = w.shape[0] // self.groups, w.shape[1]
        w = w.reshape([self.groups, depth, width, *(size for pair in zip(taps, self.strides) for size in pair)])
        tap_axes, phase_axes = range(3, w.rank, 2), range(4, w.rank, 2)
        w = w.flip(tap_axes).permute([0, *phase_axes, 2, 1, *tap_axes])
        w = w.reshape([self.groups * math.prod(self.strides) * width, depth, *taps])

        first = [before // stride for before, stride in zip(self.before, self.strides)]
        skipped = [before - start * stride for before, start, stride in zip(self.before, first, self.strides)]
        blocks = tuple(ceil_div(skip + size, s) for skip, size, s in zip(skipped, self.sizes, self.strides))
        before = [t - 1 - start for t, start in zip(taps, first)]
        x = x.pad([0, *(min(size, 0) for size in before), 0], [0] * x.rank)
        ones = (1,) * count
        y = x.then(Conv(blocks, tuple(max(size, 0) for size in before), ones, ones, self.groups, True), w)

        y = y.reshape([y.shape[0], *blocks, self.groups, *self.strides, width])
        interleaved = (axis for place in range(1, count + 1) for axis in (place, place + count + 1))
        y = y.permute([0, *interleaved, count + 1, y.rank - 1])
        y = y.reshape([y.shape[0], *(b * s for b, s in zip(blocks, self.strides)), self.groups * width])
        for axis, (skip, size) in enumerate(zip(skipped, self.sizes), 1):
            y = y.slice(axis, skip, skip + size)
        return y if self.channels_last else y.permute(channels_first_order(y.rank))
