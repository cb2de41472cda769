"""The formats of experts' weights, each brought to the one form that `ExpertMatMul` takes.

A reader gets the layer's name, the number of experts, and each one's columns and depth.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from anygpu.errors import InvalidGraph, require
from anygpu.graph.dims import ceil_div, pin
from anygpu.graph.dtypes import FLOAT32, UINT8, dtype_named, is_float
from anygpu.graph.integer_products import collapsed
from anygpu.graph.packing import pack, padded_to, unpack
from anygpu.graph.primitives.elementwise import Bitcast
from anygpu.graph.primitives.experts import ExpertMatMul
from anygpu.graph.scope import folding_everything
from anygpu.graph.tensor import Tensor

_FP4_LEVELS = tuple(sign * size for sign in (1, -1) for size in (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0))
_SMALLEST_BLOCK = 16


class Matrices(NamedTuple):
    product: ExpertMatMul
    operands: list[Tensor]


class Quantized(NamedTuple):
    """A layer of QMoE, as the file has it."""

    codes: Tensor
    scales: Tensor | None
    zeros: Tensor | None
    global_scale: Tensor | None
    bits: int
    block: int
    is_prepacked: bool


def check_shape(name: str, x: Tensor | None, *shape: int) -> Tensor:
    if x is None:
        raise InvalidGraph(f"the input {name!r} is missing")
    require(x.shape == shape, f"{name} needs the shape {list(shape)}")
    return x.reshape(shape)


def _by_column(name: str, w: Tensor, count: int, columns: int, depth: int, bits: int = 8) -> Tensor:
    """Old files give the same elements with the last two sizes swapped."""
    require(depth * bits % 8 == 0, f"{name}'s rows of {depth} weights do not fill whole bytes")
    shape = count, columns, depth * bits // 8
    is_old = columns * bits % 8 == 0 and w.shape != shape and w.shape == (count, depth, columns * bits // 8)
    return w.reshape(shape) if is_old else check_shape(f"{name}_experts_weights", w, *shape)


def plain_matrices(w: Tensor, name: str, count: int, columns: int, depth: int) -> Matrices:
    return Matrices(ExpertMatMul(), [_by_column(name, w, count, columns, depth)])


def _packed(
    codes: Tensor, scales: Tensor, zeros: Tensor, bits: int, block: int, levels: tuple[float, ...] = ()
) -> Matrices:
    """Without a `block`, a column has one scale."""
    require(is_float(scales.dtype), "the scales must be floats")
    is_valid = not block or (block >= _SMALLEST_BLOCK and block.bit_count() == 1)
    require(is_valid, f"block_size is {block}, not a power of two from {_SMALLEST_BLOCK} up")
    block = block or pin(ceil_div(codes.shape[2] * 8 // bits, _SMALLEST_BLOCK)) * _SMALLEST_BLOCK
    with folding_everything():
        codes = padded_to(codes, scales.shape[2] * block * bits // 8)
    return Matrices(ExpertMatMul(bits, block, levels), [codes, scales, zeros])


def _three_bits_in_four(packed: Tensor, count: int) -> Tensor:
    bits = unpack(packed, 1, 3 * count)
    low, middle, high = (bits.slice(2, place, 3 * count, 3) for place in range(3))
    return pack(low + middle * 2 + high * 4, 4)


def _integers(given: Quantized, name: str, count: int, columns: int, depth: int) -> Matrices:
    bits, block = given.bits, max(given.block, 0)
    require(all(x is None or x.dtype == UINT8 for x in (given.codes, given.zeros)), "weights and zeros must be uint8")
    require(not block or depth % block == 0, f"block_size {block} does not divide {name}'s depth of {depth}")
    require(block or bits != 3, "weights of 3 bits need a block_size")
    codes, zeros = _by_column(name, given.codes, count, columns, depth, bits), Tensor.scalar(2 ** (bits - 1), UINT8)
    blocks = depth // block if block else 1
    *leading, last = shape = (count, columns, blocks) if block else (count, columns)
    scales = check_shape(f"{name}_scales", given.scales, *shape).reshape([count, columns, blocks])
    with folding_everything():
        if given.zeros is not None:
            packed = check_shape(f"{name}_zero_points", given.zeros, *leading, pin(ceil_div(last * bits, 8)))
            unpacked = unpack(_three_bits_in_four(packed, last), 4, last) if bits == 3 else unpack(packed, bits, last)
            zeros = collapsed(unpacked.reshape(scales.shape))
        if bits == 3:
            codes, bits = _three_bits_in_four(codes, depth), 4
    return _packed(codes, scales, zeros, bits, block)


def _global_scale(given: Quantized, name: str, count: int) -> Tensor:
    return check_shape(f"{name}_global_scale", given.global_scale, count).cast(FLOAT32).reshape([count, 1, 1])


def _four_bit_floats(block: int) -> Callable[[Quantized, str, int, int, int], Matrices]:
    """Their codes are packed along the columns, unless NVFP4's are said to be prepacked."""

    def read(given: Quantized, name: str, count: int, columns: int, depth: int) -> Matrices:
        require(given.codes.dtype == UINT8 and given.zeros is None, "4-bit floats come as uint8, with no zero points")
        require(given.block in (0, block), f"block_size is {given.block}, but this quant_type has blocks of {block}")
        require(depth % block == columns % 2 == 0, f"{name} needs an even width, and a depth that {block} divides")
        codes = check_shape(f"{name}_experts_weights", given.codes, count, depth, columns // 2)
        scales = check_shape(f"{name}_scales", given.scales, count, columns, depth // block)
        require(is_float(scales.dtype), "the scales must be floats")
        with folding_everything():
            if given.is_prepacked and block == 16:
                codes = codes.reshape([count, columns, depth // 2])
            else:
                codes = pack(unpack(codes, 4).transpose(), 4)
            scales = scales.cast(FLOAT32) * _global_scale(given, name, count)
        return _packed(codes, scales, Tensor.scalar(0, UINT8), 4, block, _FP4_LEVELS)

    return read


def _eight_bit_floats(given: Quantized, name: str, count: int, columns: int, depth: int) -> Matrices:
    """A scale is for a square of weights, or for a whole expert."""
    dtype, block = dtype_named("float8_e4m3fn"), max(given.block, 0)
    require(given.codes.dtype == dtype and given.zeros is None, "fp8 weights are float8e4m3fn, with no zero points")
    codes = check_shape(f"{name}_experts_weights", given.codes, count, columns, depth).then(Bitcast(UINT8))
    with folding_everything():
        if block:
            squares = (pin(ceil_div(size, block)) for size in (columns, depth))
            scales = check_shape(f"{name}_scales", given.scales, count, *squares).repeat(1, block).slice(1, 0, columns)
        else:
            scales = _global_scale(given, name, count).broadcast([count, columns, 1])
    levels = tuple(np.arange(256, dtype=UINT8).view(dtype).astype(float).tolist())
    return _packed(codes, scales, Tensor.scalar(0, UINT8), 8, block, levels)


# By `quant_type`: the bits of a weight unless an attribute gives them, and the reader.
FORMATS: dict[str, tuple[int, Callable[[Quantized, str, int, int, int], Matrices]]] = {
    "int": (0, _integers),
    "fp4": (4, _four_bit_floats(32)),
    "nvfp4": (4, _four_bit_floats(16)),
    "fp8": (8, _eight_bit_floats),
}
