"""Matrix products, with plain weights and with weights that are quantised in blocks."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from anygpu.graph.dims import is_static, pin
from anygpu.graph.dtypes import FLOAT32, Array, widen
from anygpu.graph.primitives.products import MatMul
from anygpu.graph.primitives.quantized import PackedMatMul
from anygpu.graph.tensor import Tensor
from anygpu.providers.cpu.kernel import Kernel, Resources, are_finite, empty_result, or_else, runs
from anygpu.providers.cpu.threads import Block, blocks

# Up to this many rows, scaling each block's sums is less work than scaling its weights.
_FEW_ROWS = 4
_CACHED_CODES = 1 << 17  # bytes


def _by_matrix(a: Array, b: Array, y: Tensor, resources: Resources) -> Array:
    """The batch axes join the rows, so that BLAS goes through the matrix once."""
    rows = widen(a).reshape(math.prod(a.shape[:-1]), a.shape[-1])
    result = np.matmul(rows, b, out=empty_result((len(rows), b.shape[1]), y, resources))
    return result.reshape(*a.shape[:-1], b.shape[1])


@runs(MatMul)
def matrix_product(_: MatMul, y: Tensor, resources: Resources) -> Kernel:
    def for_blas(x: Array) -> Array:
        """NumPy hands it only matrices that are dense along one axis."""
        x = widen(x)
        return x if x.itemsize in x.strides[-2:] and min(x.strides[-2:]) > 0 else resources.pool.contiguous(x)

    def run(_: MatMul, a: Array, b: Array) -> Array:
        a, b = for_blas(a), for_blas(b)
        if math.prod(b.shape[:-2]) == 1:
            return _by_matrix(a, b.reshape(b.shape[-2:]), y, resources)
        shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        return np.matmul(a, b, out=empty_result(shape, y, resources))

    return Kernel(run, [or_else(resources.widened(x), x) for x in y.inputs], uses_blas=True)


@runs(PackedMatMul)
def packed_product(op: PackedMatMul, y: Tensor, resources: Resources) -> Kernel:
    a, codes, scales, zeros = y.inputs
    if is_static(scales.shape):
        size = pin(scales.size) * op.block * FLOAT32.itemsize
        if (w := resources.prepared(op.key(), y.inputs[1:], size, partial(_dequantized, op))) is not None:
            return Kernel(lambda _, a, w: _by_matrix(a, w[:, : a.shape[-1]].T, y, resources), [a, w], uses_blas=True)

    def run(op: PackedMatMul, a: Array, codes: Array, scales: Array, zeros: Array) -> Array:
        rows = widen(a).reshape(math.prod(a.shape[:-1]), a.shape[-1])
        if op.levels or not 0 < len(rows) <= _FEW_ROWS or not codes.size or not are_finite(rows):
            return op.evaluate(a, codes, scales, zeros)
        return _by_codes(op, rows, codes, scales, zeros, resources).reshape(*a.shape[:-1], len(codes))

    return Kernel(run, [a, codes, or_else(resources.widened(scales), scales), zeros], uses_blas=True)


def _dequantized(op: PackedMatMul, codes: Array, scales: Array, zeros: Array) -> Array:
    w = np.empty((len(codes), scales.shape[1] * op.block), FLOAT32)
    for rows, part in op.dequantized(codes, scales, zeros):
        w[rows] = part
    return w


def _by_codes(op: PackedMatMul, a: Array, codes: Array, scales: Array, zeros: Array, resources: Resources) -> Array:
    """Each block of a row times the codes as they are. Zero points and scales then apply to those sums."""
    count, per_byte = scales.shape[1], 8 // op.bits
    padded = np.zeros((len(a), count * op.block), FLOAT32)
    padded[:, : a.shape[1]] = a
    # A code stays where it is in its byte, and its factor makes up for that.
    shifts = range(0, 8, op.bits)
    by_place = padded.reshape(len(a), count, -1, per_byte).transpose(3, 1, 2, 0)
    factors = np.ascontiguousarray(by_place * np.array([2.0**-shift for shift in shifts], FLOAT32)[:, None, None, None])
    totals = by_place.sum((0, 2))[:, None]
    result = np.empty((len(a), len(codes)), FLOAT32)

    def fill(block: Block) -> None:
        own = codes[block]
        levels = resources.pool.empty(own.shape)
        sums = totals * -(zeros[block].T[..., None] if zeros.ndim else zeros).astype(FLOAT32)
        for shift, factor in zip(shifts, factors):
            np.copyto(levels, own & (2**op.bits - 1 << shift))
            sums = sums + levels.reshape(len(own), count, -1).transpose(1, 0, 2) @ factor
        sums *= widen(scales[block]).T[..., None]
        result[:, block[0]] = sums.sum(0).T

    resources.team.each(fill, [*blocks([len(codes)], _CACHED_CODES // codes.shape[1])], least=4)
    return result
