"""Scans. A thread scans one block, starting from the scanned totals of the blocks before it."""

from __future__ import annotations

from anygpu.graph.dims import Shape, ceil_div, maximum
from anygpu.graph.dtypes import INT32, DType
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Primitive
from anygpu.graph.primitives.ordering import Cumulate
from anygpu.graph.tensor import Tensor, full
from anygpu.providers.webgpu.compiler import scalars
from anygpu.providers.webgpu.compiler.kernel import Kernel
from anygpu.providers.webgpu.compiler.registry import builds, lowers
from anygpu.providers.webgpu.target import Target

# A power of 8, so that a scan gains a level only where a plan's size class ends.
_BLOCK = 64
_THREADS = 64


@immutable
class ScanBlocks(Primitive):
    """Inputs: `Cumulate`'s two, and with more than one block, the scan's value at the end of each.

    With `totals`, the result is each block's own last value.
    """

    function: str
    totals: bool = False

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        outer, length, inner = inputs[0].shape
        return (outer, ceil_div(length, _BLOCK) if self.totals else length, inner), inputs[0].dtype


@lowers(Cumulate)
def lower_cumulate(op: Cumulate, y: Tensor, target: Target) -> Tensor:
    x, *given = y.inputs
    length = x.shape[1]
    segments = given[0] if given else full([length], 0, INT32)
    if length <= _BLOCK:
        return x.then(ScanBlocks(op.function), segments)
    totals = x.then(ScanBlocks(op.function, totals=True), segments)
    ends = (Tensor.iota(totals.shape[1]) * _BLOCK + (_BLOCK - 1)).apply("min", length - 1)
    carried = totals.then(op, *(segments.take(0, ends) for _ in given))
    return x.then(ScanBlocks(op.function), segments, carried)


@builds(ScanBlocks, operands="computed")
def build_scan(op: ScanBlocks, y: Tensor, kernel: Kernel) -> None:
    x, segments, *carried = y.inputs
    outer, length, inner = x.shape
    blocks, threads = ceil_div(length, _BLOCK), min(_THREADS, kernel.target.limits.invocations)
    kernel.reader("load", x, outer=outer, place=length, inner=inner)
    kernel.reader("segment", segments, place=length)
    if carried:
        kernel.reader("carry", carried[0], outer=outer, block=blocks, inner=inner)
    kernel.writer("store", outer=outer, place=y.shape[1], inner=inner)
    kernel.launch(
        "cumulate",
        ceil_div(outer * blocks * inner, threads),
        THREADS=threads,
        BLOCK=_BLOCK,
        totals=op.totals,
        carries=bool(carried),
        combine=scalars.call(op.function, x.dtype, "total", "value"),
        count=kernel.uniform(outer * blocks * inner),
        blocks=kernel.uniform(blocks),
        length=kernel.uniform(length),
        inner=kernel.size(maximum(inner, 1)),
    )
