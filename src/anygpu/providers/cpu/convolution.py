"""Convolutions as matrix products, a few rows of the image at a time.

A result has its channels last in memory, whatever the order of its axes. NumPy keeps that through elementwise nodes
and pools, so the next convolution finds its input so too.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from anygpu.graph import winograd
from anygpu.graph.dims import current, is_static, pin
from anygpu.graph.dtypes import FLOAT32, FLOAT64, Array, accumulator, widen
from anygpu.graph.primitives.movement import Windows
from anygpu.graph.primitives.products import Conv, channels_first_order, channels_last_order, overhang
from anygpu.graph.primitives.weights import TransformTaps
from anygpu.graph.tensor import Tensor
from anygpu.providers.cpu.kernel import Kernel, Resources, are_finite, empty_result, or_else, runs, weight_of
from anygpu.providers.cpu.memory import Pool
from anygpu.providers.cpu.threads import Block, blocks

# Elements that are gathered for one product. BLAS lays the filter out anew for each, so one has many rows too.
_GATHERED, _FEWEST_ROWS = 1 << 20, 256
_CACHED = 1 << 16
# With less, Winograd's transforms cost more than they save, or its filter takes longer to read than to multiply by.
_LEAST_CHANNELS, _LEAST_SIDE = 48, 12
_OF_INPUT, _OF_RESULT = (np.kron(each, each).astype(FLOAT32) for each in (winograd.OF_INPUT, winograd.OF_RESULT))


@runs(Conv)
def convolution(op: Conv, y: Tensor, resources: Resources) -> Kernel:
    x, w = y.inputs
    laid_out = tiled = None
    if w.is_constant:
        size = pin(w.size) * accumulator(w.dtype).itemsize
        if _suits_winograd(op, y) and "winograd" not in resources.disabled:
            tiled = resources.prepared("winograd", [w], 4 * size, TransformTaps(winograd.OF_FILTER).evaluate)
        if tiled is None:
            laid_out = resources.prepared("results last", [w], size, _results_last)

    def run(op: Conv, x: Array, filters: Array) -> Array:
        x = widen(x if op.channels_last else x.transpose(channels_last_order(x.ndim)))
        result = None if tiled is None else _by_tiles(op, x, tiled, resources)
        if result is None:
            if laid_out is None:
                filters = _results_last(filters if tiled is None else weight_of(w).load())
            result = empty_result((len(x), *map(current, op.sizes), filters.shape[-1]), y, resources)
            if result.size:
                _directly(op, x, filters, result, resources)
        return result if op.channels_last else result.transpose(channels_first_order(x.ndim))

    return Kernel(run, [x, or_else(laid_out if tiled is None else tiled, w)], uses_blas=True)


def _results_last(w: Array) -> Array:
    return np.ascontiguousarray(widen(w).transpose(*range(2, w.ndim), 1, 0))


def _suits_winograd(op: Conv, y: Tensor) -> bool:
    filters, channels, *kernel = weight_of(y.inputs[1]).shape
    plain = (kernel, op.strides, op.dilations, op.groups) == ([3, 3], (1, 1), (1, 1), 1) and y.dtype != FLOAT64
    is_large = all(not is_static([size]) or pin(size) >= _LEAST_SIDE for size in op.sizes)
    return plain and is_large and min(filters, channels) >= _LEAST_CHANNELS


def _windows(
    x: Array, before: Sequence[int], counts: Sequence[int], kernel: Sequence[int], op: Conv, pool: Pool, scale: int = 1
) -> Array:
    """A view [images, *counts, *kernel, channels] of x with zeros around it. `scale` multiplies the strides."""
    strides = [stride * scale for stride in op.strides]
    after = [*map(current, map(overhang, x.shape[1:-1], before, counts, kernel, strides, op.dilations))]
    if any(before) or any(after):
        inner = [slice(start, start + size) for start, size in zip(before, x.shape[1:])]
        padded = pool.empty((len(x), *(part.stop + more for part, more in zip(inner, after)), x.shape[-1]), x.dtype)
        for axis, part in enumerate(inner, 1):
            leading = (slice(None),) * axis
            padded[(*leading, slice(part.start))] = padded[(*leading, slice(part.stop, None))] = 0
        padded[(slice(None), *inner)] = x
        x = padded
    windows = Windows((len(x), *counts, x.shape[-1]), (1, *kernel, 1), (1, *strides, 1), (1, *op.dilations, 1))
    return np.moveaxis(windows.evaluate(x).squeeze((x.ndim, -1)), x.ndim - 1, -1)


def _directly(op: Conv, x: Array, w: Array, result: Array, resources: Resources) -> None:
    """The filter is [*kernel, channels of a group, results]."""
    pool, places, kernel, depth, groups = resources.pool, result.shape[:-1], w.shape[:-2], w.shape[-2], op.groups
    if math.prod(kernel) == 1 and x.shape[:-1] == places and not any(op.before) and set(op.strides) == {1}:
        taps = x.reshape(*places, *kernel, x.shape[-1])
    else:
        taps = _windows(pool.contiguous(x), [*map(current, op.before)], places[1:], kernel, op, pool)
    width, length = w.shape[-1] // groups, math.prod(w.shape[:-1])

    def gathered(block: Block) -> None:
        own, out = taps[block], result[block].reshape(-1, groups, width)
        if groups == 1:
            np.matmul(pool.contiguous(own).reshape(len(out), length), w.reshape(length, width), out=out[:, 0])
        else:
            by_group = pool.contiguous(np.moveaxis(own.reshape(*own.shape[:-1], groups, depth), -2, 0))
            matrices = w.reshape(length, groups, width).transpose(1, 0, 2)
            np.matmul(by_group.reshape(groups, len(out), length), matrices, out=out.transpose(1, 0, 2))

    if groups > 1 and depth == width == 1:
        resources.team.each(_depthwise(taps, w, result), [*blocks(places, _CACHED // groups)], least=4)
    else:
        rows = max(_GATHERED // max(length * groups, 1), _FEWEST_ROWS)
        resources.team.each(gathered, [*blocks(places, rows)], blas=True)


def _depthwise(taps: Array, w: Array, result: Array) -> Callable[[Block], None]:
    """Each tap's weights are repeated along a row of pixels, which gives NumPy long runs."""
    rows = w.repeat(min(result.shape[-2], max(_CACHED // w.shape[-1], 1)), -2)

    def fill(block: Block) -> None:
        own, out = taps[block], result[block]
        term = np.empty_like(out)
        for number, tap in enumerate(np.ndindex(w.shape[:-2])):
            np.multiply(own[(..., *tap, slice(None))], rows[tap][: out.shape[-2]], out=term if number else out)
            if number:
                out += term

    return fill


def _by_tiles(op: Conv, x: Array, w: Array, resources: Resources) -> Array | None:
    """By Winograd's transforms, which would spread a NaN or an infinity over a tile. Then there is no result."""
    pool, (height, width), (_, channels, filters) = resources.pool, map(current, op.sizes), w.shape
    counts = (len(x), -(-height // 4), -(-width // 4))
    if not math.prod(counts):
        return None
    tiles = _windows(x, [*map(current, op.before)], counts[1:], (6, 6), op, pool, scale=4)
    result = pool.empty((len(x), counts[1], 4, counts[2], 4, filters))
    by_tile, spoiled = result.transpose(0, 1, 3, 2, 4, 5), []

    def fill(block: Block) -> None:
        pixels = pool.contiguous(tiles[block].transpose(3, 4, 0, 1, 2, 5)).reshape(36, -1)
        spread = np.matmul(_OF_INPUT, pixels, out=pool.empty(pixels.shape)).reshape(36, -1, channels)
        products = np.matmul(spread, w, out=pool.empty((36, spread.shape[1], filters))).reshape(36, -1)
        sums = np.matmul(_OF_RESULT, products, out=pool.empty((16, products.shape[1])))
        out = by_tile[block].transpose(3, 4, 0, 1, 2, 5)
        out[...] = sums.reshape(out.shape)
        if not are_finite(sums):
            spoiled.append(block)

    most = max(_GATHERED // (36 * max(channels, filters)), _FEWEST_ROWS // 2)
    resources.team.each(fill, [*blocks(counts, most)], blas=True)
    return None if spoiled else result.reshape(len(x), 4 * counts[1], 4 * counts[2], filters)[:, :height, :width]
