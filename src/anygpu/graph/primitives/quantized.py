"""Dequantising, and products of quantised operands."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from operator import add
from typing import TYPE_CHECKING

import numpy as np

from anygpu.graph.dims import Dim, Shape, ceil_div, is_static, pin, same
from anygpu.graph.dtypes import FLOAT32, INT8, INT32, UINT8, Array, DType, bits_of, is_float, widen
from anygpu.graph.immutable import immutable
from anygpu.graph.packing import is_sub_byte, pack, unpack, unsigned
from anygpu.graph.primitives.base import Primitive
from anygpu.graph.primitives.products import Conv, MatMul, overhang

if TYPE_CHECKING:
    from anygpu.graph.tensor import Tensor

# Centred bytes are at most 128 in size, so float32 sums this many of their products exactly.
_EXACT_TERMS = 2**24 // 128**2
# NumPy dequantises this many bytes of codes at a time, so that the floats stay in the cache.
_CACHED_BYTES = 1 << 16


def per_element(parameter: Tensor, axis: int, block: int, size: Dim) -> Tensor:
    """A scale or a zero point, repeated over its blocks so that it broadcasts along an axis of `size`."""
    if block == 1 or parameter.rank == 0 or same(parameter.shape[axis], 1):
        return parameter
    return parameter.repeat(axis, block).slice(axis, 0, size)


def centre_of(dtype: DType) -> int:
    return 128 if dtype == UINT8 else 0


def centred(x: Tensor, dtype: DType) -> Tensor:
    """Bytes as numbers from -128 to 127."""
    return x.cast(dtype) - centre_of(x.dtype) if centre_of(x.dtype) else x.cast(dtype)


def _as_float(x: Tensor) -> Tensor:
    return (x.cast(INT8) if is_sub_byte(x.dtype) else x).cast(FLOAT32)


@immutable
class Dequantize(Primitive):
    """`(x - zero) * scale` in the scale's type.

    The inputs are x, scale and zero. The last two are scalars or broadcast at x's rank, except that along `axis`
    one entry serves `block` elements.
    """

    axis: int = 0
    block: int = 1

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return inputs[0].shape, inputs[1].dtype

    def folds(self, *inputs: Tensor) -> bool:
        return inputs[0].rank < 2  # a matrix or a filter may yet become the operand of a quantised product

    def expand(self, *inputs: Tensor) -> Tensor:
        x, scale, zero = inputs
        if x.is_constant and x.rank and is_sub_byte(x.dtype):
            bits = bits_of(x.dtype)
            x, zero = unpack(pack(unsigned(x), bits), bits, x.shape[-1]), unsigned(zero)
        if self.block > 1:
            scale, zero = (per_element(part, self.axis, self.block, x.shape[self.axis]) for part in (scale, zero))
        if zero.item == 0:
            levels = _as_float(x)
        elif is_float(x.dtype) or x.dtype.itemsize < 4:
            levels = _as_float(x) - _as_float(zero)
        else:
            levels = (x - zero).cast(FLOAT32)
        return (levels * scale.cast(FLOAT32)).cast(scale.dtype)


@immutable
class PackedMatMul(Primitive):
    """`a @ w.T`, where each row of w is quantised in blocks: `w = (level(code) - zero) * scale`.

    The inputs are a [..., K]; codes, uint8 [N, blocks * block * bits / 8]; scales [N, blocks]; and zeros, a scalar or
    [N, blocks] of any type. A block is a multiple of 16 and the last may reach past K. A code is its own level,
    unless `levels` lists them.
    """

    bits: int
    block: int
    levels: tuple[float, ...] = ()

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        a, codes = inputs[:2]
        return (*a.shape[:-1], codes.shape[0]), a.dtype

    def evaluate(self, *inputs: Array) -> Array:
        a = widen(inputs[0])
        y = np.empty((*a.shape[:-1], len(inputs[1])), FLOAT32)
        for rows, w in self.dequantized(*inputs[1:]):
            y[..., rows] = a @ w[:, : a.shape[-1]].T
        return y

    def dequantized(self, codes: Array, scales: Array, zeros: Array) -> Iterator[tuple[slice, Array]]:
        """w as float32, a few rows at a time."""
        levels = np.array(self.levels or range(2**self.bits), FLOAT32)
        of_byte = levels[np.arange(256)[:, None] >> np.arange(0, 8, self.bits) & (2**self.bits - 1)]
        zeros = np.broadcast_to(zeros, scales.shape)
        for start, stop in _spans(len(codes), max(_CACHED_BYTES // max(codes.shape[1], 1), 1)):
            w = of_byte.take(codes[start:stop], 0).reshape(*scales[start:stop].shape, self.block)
            w -= zeros[start:stop, :, None].astype(FLOAT32)
            w *= widen(scales[start:stop, :, None])
            yield slice(start, stop), w.reshape(stop - start, scales.shape[1] * self.block)

    def expand(self, *inputs: Tensor) -> Tensor:
        a, codes, scales, zeros = inputs
        rows, blocks = scales.shape
        w = unpack(codes, self.bits).reshape([rows, blocks, self.block])
        w = codes.table(self.levels, FLOAT32).take(0, w.cast(INT32)) if self.levels else w.cast(FLOAT32)
        if zeros.item != 0:
            w = w - zeros.unsqueeze(zeros.rank).cast(FLOAT32)
        w = (w * scales.unsqueeze(2).cast(FLOAT32)).reshape([rows, blocks * self.block]).slice(1, 0, a.shape[-1])
        y = a.with_rank(max(a.rank, 2)).cast(FLOAT32) @ w.transpose()
        return y.cast(a.dtype).reshape(self.infer(*inputs)[0])


@immutable
class PackedRows(Primitive):
    """Rows of `PackedMatMul`'s w, in whole blocks and in the scales' type.

    The inputs are int32 places that are in range, and then that product's. So an embedding which is tied to a language
    model's last product can share its weights on a device.
    """

    bits: int
    block: int

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        places, _, scales, _ = inputs
        return (*places.shape, scales.shape[1] * self.block), scales.dtype

    def expand(self, *inputs: Tensor) -> Tensor:
        places, *weights = inputs
        codes, scales, zeros = (part.take(0, places) if part.rank else part for part in weights)
        return unpack(codes, self.bits).then(Dequantize(places.rank, self.block), scales, zeros)


@immutable
class IntegerMatMul(Primitive):
    """`MatMul` of centred bytes, exact in int32: an int8 counts as it is, and a uint8 from 128."""

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return MatMul().infer(*inputs)[0], INT32

    def expand(self, *inputs: Tensor) -> Tensor:
        a, b = inputs
        if not is_static(a.shape[-1:]):
            return centred(a, INT32) @ centred(b, INT32)
        parts = [
            centred(a.slice(a.rank - 1, *span), FLOAT32) @ centred(b.slice(b.rank - 2, *span), FLOAT32)
            for span in _spans(pin(a.shape[-1]), _EXACT_TERMS)
        ]
        return reduce(add, (part.cast(INT32) for part in parts))


@immutable
class IntegerConv(Primitive):
    """`Conv` of centred bytes, exact in int32. The third input is the scalar that x is padded with."""

    sizes: Shape
    before: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    groups: int = 1
    channels_last: bool = False

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return Conv(**vars(self)).infer(*inputs[:2])[0], INT32

    def expand(self, *inputs: Tensor) -> Tensor:
        x, w, fill = inputs
        channel = x.rank - 1 if self.channels_last else 1
        kernel = [pin(size) for size in w.shape[2:]]
        spatial = x.shape[1:-1] if self.channels_last else x.shape[2:]
        after = list(map(overhang, spatial, self.before, self.sizes, kernel, self.strides, self.dilations))
        widths = ([0, *side, 0] if self.channels_last else [0, 0, *side] for side in (self.before, after))
        x = x.pad(next(widths), next(widths), fill)
        conv = replace(Conv(**vars(self)), before=(0,) * len(kernel))
        depth, exact_depth = pin(w.shape[1]), _EXACT_TERMS // math.prod(kernel)
        if exact_depth == 0 or (self.groups > 1 and depth > exact_depth):
            return centred(x, INT32).then(conv, centred(w, INT32))
        parts = [
            centred(x if self.groups > 1 else x.slice(channel, *span), FLOAT32).then(
                conv, centred(w.slice(1, *span), FLOAT32)
            )
            for span in _spans(depth, exact_depth)
        ]
        return reduce(add, (part.cast(INT32) for part in parts))


def _spans(size: int, longest: int) -> list[tuple[int, int]]:
    return [(part * longest, min((part + 1) * longest, size)) for part in range(max(pin(ceil_div(size, longest)), 1))]


@immutable
class CentredWords(Primitive):
    """Each four centred bytes along the last axis as one int32."""

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        *outer, size = inputs[0].shape
        return (*outer, size // 4), INT32

    def evaluate(self, *inputs: Array) -> Array:
        x = inputs[0]
        return np.ascontiguousarray(x ^ centre_of(x.dtype)).view("<i4")
