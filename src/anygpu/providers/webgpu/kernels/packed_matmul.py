"""Products with weights of 2, 4 or 8 bits, which stay packed on the device.

A few rows go to a matrix-vector kernel, and more to the tiled matmul, whose loader dequantises. Both read one layout,
so a language model's prompt and its decoding share their weights.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from anygpu.graph.dims import Shape, estimate, maximum, pin, product, same, same_shape
from anygpu.graph.dtypes import FLOAT32, DType
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Primitive
from anygpu.graph.primitives.movement import Reshape
from anygpu.graph.primitives.quantized import PackedMatMul
from anygpu.graph.rewrites.patterns import either_order
from anygpu.graph.rewrites.registry import is_on, rewrite
from anygpu.graph.scope import active_scope
from anygpu.graph.tensor import Tensor
from anygpu.providers.webgpu.compiler import scalars
from anygpu.providers.webgpu.compiler.kernel import Kernel, Tiled
from anygpu.providers.webgpu.compiler.registry import builds, lowers
from anygpu.providers.webgpu.kernels.packed_weights import PANEL, Unpacked, in_panels
from anygpu.providers.webgpu.kernels.paired_products import PairedMatMul, Steps, as_wgsl, from_columns
from anygpu.providers.webgpu.kernels.reduce import power_of_two
from anygpu.providers.webgpu.kernels.rows import Rows
from anygpu.providers.webgpu.target import Target

_MOST_VECTORS = 8


@immutable
class PackedMatVec(Primitive):
    """Inputs: [rows, depth], `Panels`, and with `epsilon` the gain of an RMS norm that the rows pass through first."""

    bits: int
    block: int
    columns: int
    epsilon: float | None
    steps: Steps  # if any, as in `PairedMatMul`

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return (inputs[0].shape[0], self.columns), inputs[0].dtype

    def folds(self, *inputs: Tensor) -> bool:
        return False


def _unshaped(x: Tensor) -> Tensor:
    return x.inputs[0] if isinstance(x.op, Reshape) else x


@rewrite("norm_in_matvec")
def _rms_norm(a: Tensor) -> tuple[Tensor, float, Tensor] | None:
    """The input, epsilon and gain of the RMS norm that `a` is the result of.

    The norm runs along the summed axis and no other, is not centred, and its gain varies along only that axis.
    """
    a, depth = _unshaped(a), a.shape[-1]
    for normal, gain in either_order(a, "mul"):
        rows = _unshaped(normal)
        if not isinstance(rows.op, Rows) or rows.op.softmax or rows.op.center or not same_shape(normal.shape, a.shape):
            continue
        if gain.rank and all(same(size, depth) for size in (rows.shape[1], gain.size, gain.shape[-1])):
            active_scope().origins = tuple(dict.fromkeys((*rows.origins, *active_scope().origins)))
            return rows.inputs[0], rows.op.epsilon, gain
    return None


@lowers(PairedMatMul)
@lowers(PackedMatMul, when=lambda y: all(part.is_constant and part.size for part in y.inputs[1:]))
def lower_packed_matmul(op: PackedMatMul | PairedMatMul, y: Tensor, target: Target) -> Tensor:
    a, codes, scales, zeros = y.inputs
    panels, steps = in_panels(codes, scales, zeros, op.levels), op.steps if isinstance(op, PairedMatMul) else ()
    rows, depth, columns = product(a.shape[:-1]), a.shape[-1], pin(codes.shape[0])
    if estimate(rows) > _MOST_VECTORS or not target.uses("packed_matvec"):
        w = panels.words.then(Unpacked(op.bits, op.block, (depth, columns), a.dtype), *panels[1:])
        plain = a.reshape([rows, depth]) @ w
        return (from_columns(plain, steps) if steps else plain).reshape(y.shape)
    takes_norm = target.uses("fusion") and is_on(_rms_norm, target.disabled)
    x, epsilon, *gain = (takes_norm and _rms_norm(a)) or (a.reshape([rows, depth]), None)
    return x.then(PackedMatVec(op.bits, op.block, pin(y.shape[-1]), epsilon, steps), *panels, *gain).reshape(y.shape)


class _Share(NamedTuple):
    template: str
    slices: int  # into which a workgroup divides its columns

    def __str__(self) -> str:
        return f"{self.slices} {'dots' if self.template == 'packed_dots' else 'slices'}"


def _in_floats(workgroups: int, words: int, target: Target) -> list[_Share]:
    """On an H100, 2048 x 8192 weights take 15 us in 256 slices and 37 in 32; 65536 x 2048 take 77 and 42."""
    limits = target.limits
    most = power_of_two(words, min(limits.invocations // (PANEL // 4), limits.workgroup_bytes // (4 * PANEL + 5)))
    filling = min(max(256 * target.device.compute_units / workgroups, 32), 256)
    counts = sorted((2**power for power in range(most.bit_length())), key=lambda count: abs(math.log2(count / filling)))
    return [_Share("packed_matvec", count) for count in counts]


def _in_dots(op: PackedMatVec, words: int, target: Target) -> list[_Share]:
    device, (least, subgroup) = target.device, target.device.subgroup_sizes
    if not target.uses("packed_dot") or "subgroups" not in device.features or least != subgroup or subgroup > 64:
        return []
    threads = math.ceil(words / subgroup) * subgroup
    shared = 96 // op.bits * threads + 68 * threads // subgroup + 64
    fits = threads <= device.limits.invocations and shared <= device.limits.workgroup_bytes
    return [_Share("packed_dots", threads // 4)] * (fits and op.block * op.bits % 128 == 0)


def _shares(op: PackedMatVec, y: Tensor, target: Target) -> list[_Share]:
    """The likeliest to be fast first. On an H100 dots save a fifth of a large product, and lose on a small one."""
    x, words, _, _, levels, *_ = y.inputs
    workgroups, word_count = estimate(x.shape[0] * words.shape[0]), pin(words.shape[1])
    floats, dots = _in_floats(workgroups, word_count, target), [] if levels.rank else _in_dots(op, word_count, target)
    if target.device.unit.packed_dots and workgroups > target.device.compute_units:
        return [*dots, *floats]
    return [floats[0], *dots, *floats[1:]]


@builds(PackedMatVec, operands="computed", multiplies=True)
def build_packed_matvec(op: PackedMatVec, y: Tensor, kernel: Kernel) -> None:
    x, words, scales, zeros, levels, *gain = y.inputs
    (rows, depth), per_word = x.shape, 32 // op.bits
    panels, word_count, _ = map(pin, words.shape)
    name = f"matvec {estimate(rows)}x{op.columns}x{depth} {op.bits} bits" + " paired" * bool(op.steps)
    template, slices = kernel.choose(name, {str(share): share for share in _shares(op, y, kernel.target)})
    if template == "packed_dots":
        span = word_count
        own: dict[str, Any] = {
            "enable": ["subgroups"],
            "fast_paths": ["packed_dot", "packed_matvec"],
            "SUBGROUP": kernel.target.device.subgroup_sizes[0],
            "centred": not zeros.rank and zeros.item == 2 ** (op.bits - 1),
        }
    else:
        span = (steps := math.ceil(word_count / slices)) * slices
        unroll = next(count for count in (4, 3, 2, 1) if steps % count == 0)
        own = {"fast_paths": ["packed_matvec"], "STEPS": steps, "UNROLL": unroll}

    along_depth = Tiled(depth, span * per_word)
    kernel.reader("load_x", x, width=4, row=rows, depth=along_depth)
    if gain:
        kernel.reader("load_gain", gain[0], width=4, depth=along_depth)
    kernel.reader("load_words", words, width=4, panel=panels, word=word_count, column=PANEL)
    for hook, part in (("load_scales", scales), ("load_zeros", zeros)):
        if part.rank:
            kernel.reader(hook, part, width=4, panel=panels, block=part.shape[1], column=PANEL)
    if levels.rank:
        kernel.reader("level", levels, code=levels.size)
    kernel.writer("store", width=4, row=rows, column=Tiled(op.columns, PANEL // 2 if op.steps else PANEL))
    kernel.launch(
        template,
        rows * panels,
        label=f"matvec {rows}x{op.columns}x{depth} {op.bits} bits",
        operations=4 * PANEL * depth,
        BITS=op.bits,
        PANEL=PANEL,
        SLICES=slices,
        WORDS=word_count,
        WORDS_IN_BLOCK=op.block // per_word,
        DEPTH=pin(depth),
        rows=kernel.size(maximum(rows, 1)),
        zero=None if zeros.rank else scalars.literal(zeros.item, FLOAT32),
        listed=levels.rank > 0,
        epsilon=None if op.epsilon is None else scalars.literal(op.epsilon, FLOAT32),
        gate=as_wgsl(op.steps) if op.steps else None,
        **own,
    )
