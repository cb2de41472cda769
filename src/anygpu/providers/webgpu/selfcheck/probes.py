"""Small graphs that each go through one fast path.

Their numbers are small multiples of an eighth, so sums of their products are exact in any order, and in 16 bits too.
Sizes end inside a tile, where a fault in a bounds test shows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Set
from typing import NamedTuple

import numpy as np

from anygpu.graph.dtypes import BOOL, FLOAT16, FLOAT32, INT8, INT32, UINT8, Array, DType
from anygpu.graph.primitives.attention import Append, Attention
from anygpu.graph.primitives.base import Input
from anygpu.graph.primitives.experts import ExpertMatMul
from anygpu.graph.primitives.products import Conv
from anygpu.graph.primitives.quantized import Dequantize, IntegerMatMul, PackedMatMul
from anygpu.graph.primitives.reductions import Normalize, Softmax
from anygpu.graph.tensor import Tensor, concat, constant, node
from anygpu.providers.webgpu.plan import SPECIAL_VALUES


class Feeds:
    """Makes a probe's inputs and weights, the same at each time."""

    def __init__(self) -> None:
        self.arrays: dict[int, Array] = {}  # by slot
        self._drawn = 0

    def given(self, array: Array) -> Tensor:
        self.arrays[slot := len(self.arrays)] = array
        return node(Input(slot, array.shape, array.dtype))

    def numbers(self, *shape: int, dtype: DType = FLOAT32) -> Array:
        """From a hash of their places: importing NumPy's generators would take longer than a probe does."""
        start, self._drawn = self._drawn, self._drawn + math.prod(shape)
        mixed = np.arange(start, self._drawn, dtype=np.uint32).reshape(shape) * np.uint32(0x9E3779B1)
        byte = (mixed ^ mixed >> 15) * np.uint32(0x85EBCA6B) >> 24
        return byte.astype(dtype) if dtype.kind in "iu" else (byte % 9 / 8 - 0.5).astype(dtype)

    def input(self, *shape: int, dtype: DType = FLOAT32) -> Tensor:
        return self.given(self.numbers(*shape, dtype=dtype))

    def weight(self, *shape: int, dtype: DType = FLOAT32) -> Tensor:
        return constant(self.numbers(*shape, dtype=dtype))


class Probe(NamedTuple):
    """`paths` are the fast paths that it turns on, beside those of all generated code. It is for the first."""

    name: str
    paths: tuple[str, ...]
    kernel: str | None  # None for a rewrite, which only gives other kernels their work
    build: Callable[[Feeds], Tensor]

    @property
    def covers(self) -> str:
        """As `Plan.fast_paths` names it."""
        return f"{self.paths[0]} {self.kernel}" if self.paths else SPECIAL_VALUES


def _views(feeds: Feeds) -> Tensor:
    x = feeds.input(12, 10).transpose().pad([1, 0], [0, 4], 1)
    return (x * feeds.input(16) + feeds.input(11, 1)).apply("max", 0)


def _narrow_types(feeds: Feeds) -> Tensor:
    x, *others = (feeds.input(9, 16, dtype=dtype).cast(FLOAT32) for dtype in (FLOAT32, FLOAT16, INT8))
    return 64 * x + 64 * others[0] + others[1]


def _special_values(feeds: Feeds) -> Tensor:
    values = np.array([math.nan, math.inf, -math.inf, 0, 1, -2, 3], FLOAT32)
    x, y = feeds.given(np.repeat(values, 7)), feeds.given(np.tile(values, 7))
    tests = [x.apply("isnan"), x.apply("isinf"), x < y, x <= y, x.apply("equal", y)]
    answers = sum(
        (test.where(Tensor.scalar(2**bit, FLOAT32), 0) for bit, test in enumerate(tests)), Tensor.scalar(0, FLOAT32)
    )
    masked = feeds.given(np.arange(49) % 2 == 0).where(x, -math.inf).apply("exp")
    return concat([answers, masked, x.apply("max", y), x + y], 0)


def _product(rows: int, depth: int, columns: int, dtype: DType = FLOAT32) -> Callable[[Feeds], Tensor]:
    return lambda feeds: feeds.input(rows, depth, dtype=dtype) @ feeds.weight(depth, columns, dtype=dtype)


def _fine_digits(feeds: Feeds) -> Tensor:
    """In each half of the depth one operand is near 64, and the other cancels that. What is left is beyond an f16."""
    a, b = feeds.numbers(40, 32), feeds.numbers(32, 36)
    left = np.concatenate([feeds.numbers(40, 64) / 64 + 64, a, -a], 1)
    return feeds.given(left) @ constant(np.concatenate([b, -b, feeds.numbers(64, 36) / 64 + 64]))


def _bytes(feeds: Feeds) -> Tensor:
    return feeds.input(30, 70, dtype=UINT8).then(IntegerMatMul(), feeds.weight(70, 36, dtype=INT8))


def _packed(feeds: Feeds) -> Tensor:
    codes, scales = feeds.weight(40, 128, dtype=UINT8), feeds.weight(40, 8)
    return feeds.input(2, 256).then(PackedMatMul(4, 32), codes, scales, Tensor.scalar(8, FLOAT32))


def _experts(feeds: Feeds) -> Tensor:
    experts, codes = feeds.given(np.array([2, 0, 2], INT32)), feeds.weight(3, 24, 144, dtype=UINT8)
    return feeds.input(3, 288).then(
        ExpertMatMul(4, 32), experts, codes, feeds.weight(3, 24, 9), Tensor.scalar(8, UINT8)
    )


def _packed_rows(feeds: Feeds) -> Tensor:
    codes, scales = feeds.weight(40, 64, dtype=UINT8), feeds.weight(40, 4, dtype=FLOAT16)
    return feeds.input(20, 128, dtype=FLOAT16).then(PackedMatMul(4, 32), codes, scales, Tensor.scalar(8, FLOAT32))


def _convolution(channels: int, groups: int) -> Callable[[Feeds], Tensor]:
    conv = Conv((14, 15), (1, 1), (1, 1), (1, 1), groups, channels_last=True)
    return lambda feeds: feeds.input(1, 14, 15, channels).then(conv, feeds.weight(channels, channels // groups, 3, 3))


def _softmax(feeds: Feeds) -> Tensor:
    keep = feeds.given(np.tri(5, 200, 90, BOOL))
    return keep.where(feeds.input(5, 200) * 4, -math.inf).then(Softmax(1))


def _norm(feeds: Feeds) -> Tensor:
    return (feeds.input(5, 200) + 1).then(Normalize((1,), 1e-5))


def _attention(dtype: DType) -> Callable[[Feeds], Tensor]:
    def build(feeds: Feeds) -> Tensor:
        q, k, v = (feeds.input(1, *shape, 32, dtype=dtype) for shape in [(2, 40), (1, 75), (1, 75)])
        keep, stop = np.arange(75) % 5 > 0, np.arange(36, 76, dtype=INT32)[:, None]
        op, extras = Attention(1.0).with_extras(keep=feeds.given(keep), stop=feeds.given(stop))
        return q.then(op, k, v, *extras)

    return build


def _decoding(feeds: Feeds) -> Tensor:
    """With keys enough for two parts, and a new row."""
    start, stop = (feeds.given(np.array([place], INT32)) for place in (1090, 1091))
    k, v = (feeds.input(1, 1, 1100, 16).then(Append(1100), feeds.input(1, 1, 1, 16), start) for _ in "kv")
    op, extras = Attention(8.0).with_extras(stop=stop)
    return feeds.input(1, 2, 1, 16).then(op, k, v, *extras)


def _siblings(feeds: Feeds) -> Tensor:
    x = feeds.input(9, 32)
    return (x @ feeds.weight(32, 24)) - (x @ feeds.weight(32, 24))


def _dequantized(feeds: Feeds) -> Tensor:
    scale, zero = Tensor.scalar(0.125, FLOAT32), Tensor.scalar(3, INT8)
    a, b = feeds.input(9, 32, dtype=INT8), feeds.weight(32, 24, dtype=INT8)
    return a.then(Dequantize(), scale, zero) @ b.then(Dequantize(), scale, zero)


# Each comes after those that it rests on.
PROBES = [
    Probe("loads of four", ("vectorized_loads",), "map", _narrow_types),
    Probe("fused views", ("fusion",), "map", _views),
    Probe("NaN and infinity", (), "map", _special_values),
    Probe("a product", ("tiled_matmul",), "matmul", _product(62, 72, 30)),
    Probe("a large product", ("tiled_matmul",), "large_tiles", _product(250, 72, 252)),
    Probe("a product of one row", ("tiled_matmul",), "matmul", _product(1, 520, 60)),
    Probe("a product of bytes", ("packed_dot", "tiled_matmul"), "matmul", _bytes),
    Probe("a 16-bit product", ("matrix_units", "tiled_matmul"), "matrix_units", _product(56, 72, 60, FLOAT16)),
    Probe("a product in halves", ("split_operands", "matrix_units", "tiled_matmul"), "units_split", _fine_digits),
    Probe("bytes on the units", ("matrix_units", "packed_dot", "tiled_matmul"), "units_bytes", _bytes),
    Probe("4-bit weights", ("packed_matvec",), "packed_matvec", _packed),
    Probe("4-bit weights in dots", ("packed_dot", "packed_matvec"), "packed_dots", _packed),
    Probe("4-bit weights on the units", ("matrix_units", "tiled_matmul"), "units_packed", _packed_rows),
    Probe("4-bit experts", ("expert_matvec",), "expert_matvec", _experts),
    Probe("a depthwise convolution", ("grouped_conv",), "grouped_conv", _convolution(8, groups=8)),
    Probe("a grouped convolution", ("grouped_conv",), "grouped_conv", _convolution(8, groups=2)),
    Probe("a 3x3 convolution", ("winograd",), "winograd", _convolution(64, groups=1)),
    Probe("a masked softmax", ("row_kernels",), "rows", _softmax),
    Probe("a norm", ("row_kernels",), "rows", _norm),
    Probe("attention", ("attention_kernels",), "attention_flash", _attention(FLOAT32)),
    Probe("decoding", ("attention_kernels",), "attention_decode", _decoding),
    Probe("16-bit attention", ("matrix_units", "attention_kernels"), "attention_units", _attention(FLOAT16)),
    Probe("a deep product", ("split_k", "tiled_matmul"), None, _product(16, 1024, 32)),
    Probe("products of one input", ("merged_products",), None, _siblings),
    Probe("dequantised operands", ("qdq_fusion",), None, _dequantized),
]


def probes_of(fast_paths: Set[str]) -> list[Probe]:
    return [probe for probe in PROBES if probe.covers in fast_paths]
