"""Reductions: unrolled into generated code when short, otherwise by workgroups, in two rounds when very long."""

from __future__ import annotations

from collections.abc import Sequence

from anygpu.graph import dims
from anygpu.graph.dims import Shape, ceil_div, divisible, estimate, product, same
from anygpu.graph.dtypes import BOOL, UINT32, DType, accumulator
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Primitive
from anygpu.graph.primitives.reductions import COMBINERS, Reduce, identity
from anygpu.graph.tensor import Tensor
from anygpu.providers.webgpu.compiler import scalars
from anygpu.providers.webgpu.compiler.kernel import Kernel, Tiled
from anygpu.providers.webgpu.compiler.registry import builds, lowers
from anygpu.providers.webgpu.target import Target

MOST_UNROLLED = 32
# Elements for each result from which two rounds pay: along rows, and down the columns of a large tensor.
_LONG, _TALL = 16384, 1024
_LARGE = 2048  # elements for each compute unit, from which memory traffic costs more than a dispatch
_CHUNKS = 256


@immutable
class ReduceMiddle(Primitive):
    """Reduces axis 1 of three."""

    function: str

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        outer, _, inner = inputs[0].shape
        return (outer, 1, inner), inputs[0].dtype


def power_of_two(at_least: float, most: int) -> int:
    power = 1
    while power < at_least and 2 * power <= most:
        power *= 2
    return power


def strided_axes(x: Tensor, axes: Sequence[int]) -> list[int]:
    """Those of the axes that have another inside them, so that neighbours along them lie apart in memory."""
    kept = [axis for axis in range(x.rank) if axis not in axes and not same(x.shape[axis], 1)]
    return [axis for axis in axes if kept and axis < kept[-1]]


def is_large(x: Tensor, target: Target) -> bool:
    return estimate(x.size) > _LARGE * target.device.compute_units


@lowers(Reduce)
def lower_reduce(op: Reduce, y: Tensor, target: Target) -> Tensor | None:
    x = y.inputs[0]
    depth = product(x.shape[axis] for axis in op.axes)
    if dims.is_static([depth]) and depth <= MOST_UNROLLED:
        return None
    if x.dtype == BOOL:  # workgroup memory holds no bools, whose layout there is up to the driver
        return x.cast(UINT32).then(op).cast(BOOL)
    # Too few results to fill the device: a first round makes more. Columns need that sooner, or each
    # workgroup would read a sliver of every cache line.
    strided = strided_axes(x, op.axes)
    height = estimate(product(x.shape[axis] for axis in strided))
    tall = height >= _TALL and is_large(x, target)
    if estimate(y.size) < 64 * target.device.compute_units and (tall or estimate(depth) > _LONG):
        return _in_two_rounds(op, y, strided if tall else op.axes)
    return _around(x, op.axes).then(ReduceMiddle(op.function)).reshape(y.shape)


def _around(x: Tensor, axes: Sequence[int]) -> Tensor:
    """x as [outer, the axes, inner]."""
    before, after = [axis for axis in range(axes[-1]) if axis not in axes], range(axes[-1] + 1, x.rank)
    return x.permute([*before, *axes, *after]).reshape(
        product(x.shape[a] for a in part) for part in (before, axes, after)
    )


def _in_two_rounds(op: Reduce, y: Tensor, first_axes: Sequence[int]) -> Tensor:
    """The first round leaves `_CHUNKS` of the first axes. The second takes those together with the later axes."""
    x, function, later = y.inputs[0], "sum" if op.function == "mean" else op.function, first_axes[-1] + 1
    flat = _around(x, first_axes).cast(accumulator(x.dtype))
    outer, depth, inner = flat.shape
    span = ceil_div(depth, 4 * _CHUNKS) * 4
    flat = flat.pad([0, 0, 0], [0, dims.maximum(span * _CHUNKS - depth, 0), 0], identity(function, flat.dtype))
    chunks = flat.slice(1, 0, span * _CHUNKS).reshape([outer * _CHUNKS, span, inner]).then(ReduceMiddle(function))
    remaining = [1, *(axis - later + 2 for axis in op.axes if axis >= later)]
    total = _around(chunks.reshape([outer, _CHUNKS, *x.shape[later:]]), remaining).then(ReduceMiddle(function))
    count = product(x.shape[axis] for axis in op.axes)
    return (total / count if op.function == "mean" else total).cast(y.dtype).reshape(y.shape)


@builds(ReduceMiddle, operands="computed", spreads=True)
def build_reduce(op: ReduceMiddle, y: Tensor, kernel: Kernel) -> None:
    x, target = y.inputs[0], kernel.target
    outer, depth, inner = x.shape
    along_rows = same(inner, 1)
    width = 4 if x.dtype.itemsize <= 4 and divisible(depth if along_rows else inner, 4) else 1
    steps, columns = (depth // width, 1) if along_rows else (depth, inner // width)
    threads = power_of_two(256, min(target.limits.invocations, target.limits.workgroup_bytes // 32))
    # Enough lanes to fill the device, and along rows at least enough to read whole cache lines.
    filling = 1024 * target.device.compute_units / estimate(outer * columns)
    lanes = power_of_two(min(max(filling, 32 if along_rows else 1), estimate(steps) / 2), threads)
    unroll = power_of_two(estimate(steps) / lanes, 4)

    start = identity(op.function, x.dtype)
    if along_rows:
        kernel.reader("load", x, width=width, fill=start, outer=outer, depth=Tiled(depth, lanes * unroll * width))
    else:
        kernel.reader("load", x, width=width, fill=start, outer=outer, depth=Tiled(depth, lanes * unroll), inner=inner)
    kernel.writer("store", width=1 if along_rows else width, outer=outer, inner=inner)
    kernel.launch(
        "reduce",
        ceil_div(outer * columns, threads // lanes),
        THREADS=threads,
        LANES=lanes,
        UNROLL=unroll,
        WIDTH=width,
        along_rows=along_rows,
        scalar=scalars.type_name(x.dtype),
        combine=scalars.call(COMBINERS[op.function], x.dtype, "a", "b"),
        identity=scalars.literal(start, x.dtype),
        results=kernel.size(outer * columns),
        inner=kernel.size(dims.maximum(columns, 1)),
        depth=kernel.size(steps),
        divisor=kernel.uniform(depth) if op.function == "mean" else None,
    )
