"""Microsoft's operators on weights that are quantised in blocks."""

from __future__ import annotations

import math

from anygpu.errors import Unsupported, require
from anygpu.frontend.ops.common import normalize_axis
from anygpu.frontend.ops.indexing import checked_below
from anygpu.frontend.ops.products import matmul
from anygpu.frontend.registry import op
from anygpu.graph.dims import Dim, ceil_div, divisible, pin, product
from anygpu.graph.dtypes import FLOAT32, INT32, UINT8, bits_of, is_float, is_integer
from anygpu.graph.integer_products import collapsed
from anygpu.graph.packing import is_sub_byte, pack, unpack, unsigned
from anygpu.graph.primitives.quantized import Dequantize, PackedMatMul, PackedRows
from anygpu.graph.scope import folding_everything
from anygpu.graph.tensor import Tensor, full

# What the 16 codes stand for in bitsandbytes' two types, by `quant_type`: FP4 and NF4.
_FP4_MAGNITUDES = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_BNB_LEVELS = (
    (*_FP4_MAGNITUDES, *(-level for level in _FP4_MAGNITUDES)),
    (
        *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
        *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
        *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
        *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
    ),
)


def _check_format(bits: int, block: int) -> None:
    require(bits in (2, 4, 8), f"bits is {bits}, not 2, 4 or 8")
    require(block >= 16 and block.bit_count() == 1, f"block_size is {block}, not a power of two from 16 up")


def _shaped(x: Tensor, name: str, *shape: Dim) -> Tensor:
    """Files have these inputs both flat and in their documented shape."""
    require(x.size == product(shape), f"{name} needs the shape {list(shape)}")
    return x.reshape(shape)


def _with_depth(a: Tensor, depth: int) -> Tensor:
    require(is_float(a.dtype), "the first input must be a float")
    require(a.rank and a.shape[-1] == depth, f"the first input's last axis must have the size {depth}")
    return a.reshape([*a.shape[:-1], depth])


def _block_zeros(zeros: Tensor | None, bits: int, rows: int, blocks: int) -> Tensor:
    if zeros is None:
        return Tensor.scalar(2 ** (bits - 1), UINT8)
    if zeros.dtype != UINT8:
        return collapsed(_shaped(zeros, "zero_points", rows, blocks))
    with folding_everything():
        return collapsed(unpack(_shaped(zeros, "zero_points", rows, ceil_div(blocks * bits, 8)), bits, blocks))


@op("MatMulNBits", domain="com.microsoft")
def matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # the least that the model asks for: we always give the most
    weight_prepacked: int = 0,
) -> Tensor:
    if weight_prepacked:
        raise Unsupported("its weights are prepacked for CUDA; quantise the model with weight_prepacked=0")
    _check_format(bits, block_size)
    require(b.dtype == UINT8, "the weights must be uint8")
    a, blocks = _with_depth(a, K), pin(ceil_div(K, block_size))
    if b.size == 0:  # an omitted projection
        y = full([*a.shape[:-1], N], 0, a.dtype)
    else:
        codes = _shaped(b, "B", N, blocks, block_size * bits // 8).reshape([N, blocks * block_size * bits // 8])
        scales, zeros = _shaped(scales, "scales", N, blocks), _block_zeros(zeros, bits, N, blocks)
        if groups is None:
            y = a.then(PackedMatMul(bits, block_size), codes, scales, zeros)
        else:
            require(groups.rank == 1 and groups.size >= K, f"g_idx needs {K} entries")
            block_of = checked_below("g_idx", groups.slice(0, 0, K), blocks)
            scales, zeros = (part.take(1, block_of) if part.rank else part for part in (scales, zeros))
            w = (unpack(codes, bits, K).cast(FLOAT32) - zeros.cast(FLOAT32)) * scales.cast(FLOAT32)
            y = matmul(a.cast(FLOAT32), w.transpose()).cast(a.dtype)
    return y if bias is None else y + _shaped(bias, "bias", N)


@op("MatMulBnb4", domain="com.microsoft")
def matmul_bnb4(
    a: Tensor,
    b: Tensor,
    absmax: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Tensor:
    _check_format(4, block_size)
    require(quant_type in (0, 1), f"quant_type is {quant_type}, not 0 (FP4) or 1 (NF4)")
    require(b.dtype == UINT8, "the weights must be uint8")
    a, levels = _with_depth(a, K if transB else N), _BNB_LEVELS[quant_type]
    b, scales = _shaped(b, "B", ceil_div(N * K, 2)), _shaped(absmax, "absmax", ceil_div(N * K, block_size))
    codes = b.apply("shift_left", 4) | b.apply("shift_right", 4)  # here the first code is in the high bits
    # Blocks run on from row to row, so a row is made of whole ones only at this size.
    block = math.gcd(block_size, K)
    if transB and block >= 16:
        with folding_everything():
            scales = scales.repeat(0, block_size // block).slice(0, 0, N * K // block).reshape([N, K // block])
        return a.then(PackedMatMul(4, block, levels), codes.reshape([N, K // 2]), scales, Tensor.scalar(0, UINT8))
    w = Tensor.table(levels, FLOAT32).take(0, unpack(codes, 4, N * K).cast(INT32))
    w = (w * scales.cast(FLOAT32).repeat(0, block_size).slice(0, 0, N * K)).reshape([N, K])
    return matmul(a.cast(FLOAT32), w.transpose() if transB else w).cast(a.dtype)


@op("GatherBlockQuantized", domain="com.microsoft")
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    require(is_integer(indices.dtype), "indices must be integers")
    axis, blocked, last = (
        normalize_axis(gather_axis, data.rank),
        normalize_axis(quantize_axis, data.rank),
        data.rank - 1,
    )
    require(scales.rank == data.rank, "the scales need the data's rank")
    require(zeros is None or zeros.dtype == data.dtype, "the data and its zero points differ in type")
    shape, is_packed = list(data.shape), data.dtype == UINT8
    if is_packed:
        _check_format(bits, block_size)
        shape[last] = shape[last] * (8 // bits)
        with folding_everything():
            zeros = Tensor.scalar(2 ** (bits - 1), UINT8) if zeros is None else unpack(zeros, bits, scales.shape[last])
    else:
        bits, zeros = 8, Tensor.scalar(0, data.dtype) if zeros is None else zeros
        if data.is_constant and is_sub_byte(data.dtype):
            bits = bits_of(data.dtype)
            data, zeros = pack(unsigned(data), bits), unsigned(zeros)
    block = block_size or pin(shape[blocked])
    expected = [ceil_div(size, block) if place == blocked else size for place, size in enumerate(shape)]
    fits = all(size == wanted or (size == 1 and is_float(data.dtype)) for size, wanted in zip(scales.shape, expected))
    require(fits, f"the scales need the shape {expected}")
    require(zeros.rank == 0 or zeros.shape == scales.shape, "the zero points do not match the scales")

    size = Tensor.scalar(shape[axis], indices.dtype)
    inside = (indices >= -size) & (indices < size)
    places = inside.where((indices < 0).where(indices + size, indices), 0).cast(INT32)
    kept = inside.reshape([*indices.shape, *[1] * (last - axis)])  # an index out of range gives zeros
    if is_packed and (data.rank, axis, blocked) == (2, 0, 1) and divisible(shape[last], block):
        return kept.where(places.then(PackedRows(bits, block), data, scales, zeros), 0)
    if axis == last:
        codes = unpack(data, bits, shape[last]).take(axis, places)
    else:
        codes = unpack(data.take(axis, places), bits, shape[last])

    def gathered(parameter: Tensor) -> Tensor:
        if parameter.rank == 0:
            return parameter
        parameter = parameter.broadcast(expected)
        return parameter.take(axis, places / block if axis == blocked else places)

    blocks = Dequantize() if axis == blocked else Dequantize(blocked + (indices.rank - 1) * (blocked > axis), block)
    y = codes.then(blocks, gathered(scales), gathered(zeros))
    return kept.where(y, 0)
