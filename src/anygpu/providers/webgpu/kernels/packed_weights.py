"""How weights of 2, 4 or 8 bits lie on the device, and how the tiled products read them.

Columns lie in panels, and within a panel the columns' words of codes interleave. A matrix-vector workgroup then reads
one unbroken run of memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from anygpu.graph.dims import Shape, ceil_div, divisible
from anygpu.graph.dtypes import FLOAT16, FLOAT32, UINT32, DType
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Constant, Primitive
from anygpu.graph.primitives.movement import Reshape
from anygpu.graph.primitives.quantized import PackedRows
from anygpu.graph.primitives.weights import Words
from anygpu.graph.scope import folding_everything
from anygpu.graph.tensor import Tensor, constant
from anygpu.graph.weights import Weight
from anygpu.providers.webgpu.compiler import scalars
from anygpu.providers.webgpu.compiler.function import Function
from anygpu.providers.webgpu.compiler.indexing import Index
from anygpu.providers.webgpu.compiler.kernel import Kernel
from anygpu.providers.webgpu.compiler.registry import generates, lowers
from anygpu.providers.webgpu.kernels.matmul_tiles import UnitTile
from anygpu.providers.webgpu.target import Target

PANEL = 16


class Panels(NamedTuple):
    """`words` is uint32 [panels, words of a column, PANEL]; `scales` and `zeros` are [panels, blocks, PANEL].

    `zeros` may be a scalar, and `levels` is one where a code is its own level. Experts add a first axis.
    """

    words: Tensor
    scales: Tensor
    zeros: Tensor
    levels: Tensor


@immutable
class OfPanels(Primitive):
    """Its last inputs are `Panels`."""

    bits: int
    block: int
    shape: Shape
    dtype: DType

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return self.shape, self.dtype

    def folds(self, *inputs: Tensor) -> bool:
        return False


@immutable
class Unpacked(OfPanels):
    """`Panels` as a matrix of floats, [depth, columns]."""


def _in_panels(matrices: Tensor) -> Tensor:
    *leading, columns, depth = matrices.shape
    panels = ceil_div(columns, PANEL)
    with folding_everything():
        padded = matrices.pad([0] * matrices.rank, [0] * len(leading) + [panels * PANEL - columns, 0])
        return padded.reshape([*leading, panels, PANEL, depth]).transpose()


def _as_words(codes: Tensor) -> Tensor:
    assert isinstance(codes.op, Constant)
    *leading, size = codes.op.weight.shape
    return constant(Weight.derived(Words(), [codes.op.weight], (*leading, size // 4), UINT32))


def in_panels(codes: Tensor, scales: Tensor, zeros: Tensor, listed: tuple[float, ...]) -> Panels:
    levels = Tensor.table(listed, FLOAT32) if listed else Tensor.scalar(0, FLOAT32)
    return Panels(_in_panels(_as_words(codes)), _in_panels(scales), _in_panels(zeros) if zeros.rank else zeros, levels)


@lowers(PackedRows, when=lambda y: all(part.is_constant and part.size for part in y.inputs[1:]))
def lower_packed_rows(op: PackedRows, y: Tensor, target: Target) -> Tensor:
    places, codes, scales, zeros = y.inputs
    if codes.size > target.limits.binding_bytes:  # a plain gather is divided among buffers
        return op.expand(*y.inputs)
    words, *others = in_panels(codes, scales, zeros, ())
    w = words.then(Unpacked(op.bits, op.block, (y.shape[-1], codes.shape[0]), y.dtype), *others)
    return w.transpose().take(0, places)


@generates(Unpacked, repeatable=True)
def unpacked(op: Unpacked, y: Tensor, f: Function, at: Sequence[Index]) -> str:
    return unpacked_element(op, Panels(*y.inputs), f, at)


def unpacked_element(op: OfPanels, panels: Panels, f: Function, at: Sequence[Index]) -> str:
    """The float at [depth, column], or at [expert, depth, column]."""
    (words, scales, zeros, levels), (*leading, depth, across) = panels, at
    (panel, column), (word, place) = f.divide(across, PANEL), f.divide(depth, 32 // op.bits)
    block = [*leading, panel, f.divide(depth, op.block)[0], column]
    code = f"({f.load(words, [*leading, panel, word, column])} >> {f.text(place * op.bits)}) & {2**op.bits - 1}u"
    level = f.load(levels, [f.variable(code, levels.size)]) if levels.rank else f"f32({code})"
    return f"({level} - f32({f.load(zeros, block[: zeros.rank])})) * {f.load(scales, block)}"


def packed_loader(b: Tensor, tile: UnitTile, kernel: Kernel) -> dict[str, Any] | None:
    """Declares the hooks of `units_packed.wgsl` and gives its parameters, if it can read the operand `b`."""
    w = b
    while isinstance(w.op, Reshape):
        w = w.inputs[0]
    if not isinstance(op := w.op, Unpacked) or kernel.reads(w) or not divisible(b.shape[1], tile.depth):
        return None
    (words, scales, zeros, levels), shape = w.inputs, kernel.target.device.matrix_shape
    assert shape is not None
    whole_zeros = zeros.dtype.itemsize == 1 if zeros.rank else zeros.item in range(256)
    thread_depth = tile.depth * tile.columns // 8 // (tile.subgroups * shape.subgroup)
    if levels.rank or scales.dtype != FLOAT16 or not whole_zeros or op.block % thread_depth:
        return None
    panels, word_count, _ = words.shape
    kernel.reader("load_words", words, width=4, panel=panels, word=word_count, column=PANEL)
    kernel.reader("load_scales", scales, width=4, halves=True, panel=panels, block=scales.shape[1], column=PANEL)
    if zeros.rank:
        kernel.reader("load_zeros", zeros, width=4, panel=panels, block=zeros.shape[1], column=PANEL)
    return {
        "BITS": op.bits,
        "WORDS_IN_BLOCK": op.block * op.bits // 32,
        "span": kernel.size(b.shape[1]),
        "last_panel": kernel.size(panels - 1),
        "zero": None if zeros.rank else scalars.literal(zeros.item, FLOAT32),
    }
