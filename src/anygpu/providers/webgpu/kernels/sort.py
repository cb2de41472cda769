"""A merge sort of indices, in which each element finds its own place. Runs keep only as many as are wanted, so the
rounds of a top-k shrink."""

from __future__ import annotations

from anygpu.graph.dims import Dim, Shape, ceil_div, minimum
from anygpu.graph.dtypes import INT32, UINT32, DType, is_float
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Primitive
from anygpu.graph.primitives.ordering import ArgSort
from anygpu.graph.tensor import Tensor
from anygpu.providers.webgpu.compiler import scalars
from anygpu.providers.webgpu.compiler.kernel import Kernel
from anygpu.providers.webgpu.compiler.registry import builds, lowers
from anygpu.providers.webgpu.target import Target

# Powers of 8, so that a sort gains a round only where a plan's size class ends.
_FIRST_WAYS = 64
_WAYS = 8
_THREADS = 64


@immutable
class MergeRuns(Primitive):
    """Merges every `ways` sorted runs into one. Inputs: the keys, and for each row its runs of indices.

    A run stands for `span` keys, and lists at most `count` of them. A row's last run may leave room unwritten.
    """

    span: int
    ways: int
    count: Dim
    descending: bool
    is_last: bool

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        (rows, length), span = inputs[0].shape, self.span * self.ways
        return (rows, self.count if self.is_last else ceil_div(length, span) * minimum(span, self.count)), INT32


@lowers(ArgSort)
def lower_sort(op: ArgSort, y: Tensor, target: Target) -> Tensor:
    keys = y.inputs[0]
    runs, span, ways = Tensor.iota(keys.shape[1]).broadcast(keys.shape), 1, _FIRST_WAYS
    while True:
        is_last = keys.shape[1] <= span * ways
        runs = keys.then(MergeRuns(span, ways, op.count, op.descending, is_last), runs)
        if is_last:
            return runs
        span, ways = span * ways, _WAYS


@builds(MergeRuns)
def build_merge(op: MergeRuns, y: Tensor, kernel: Kernel) -> None:
    keys, runs = y.inputs
    rows, length = keys.shape
    threads, floats = min(_THREADS, kernel.target.limits.invocations), is_float(keys.dtype)
    compared = UINT32 if floats else keys.dtype
    kernel.reader("load_key", keys, row=rows, place=length)
    kernel.reader("load_index", runs, row=rows, place=runs.shape[1])
    kernel.writer("store", row=rows, place=y.shape[1])
    kernel.launch(
        "sort",
        ceil_div(runs.size * minimum(op.count, 1), threads),
        THREADS=threads,
        WAYS=op.ways,
        floats=floats,
        key=scalars.type_name(compared),
        precedes=scalars.call("less", compared, *(("b", "a") if op.descending else ("a", "b"))),
        tasks=kernel.uniform(runs.size),
        row_size=kernel.uniform(runs.shape[1]),
        length=kernel.uniform(length),
        span=kernel.uniform(op.span),
        kept=kernel.uniform(minimum(op.span, op.count)),
        kept_merged=kernel.uniform(minimum(min(op.span * op.ways, 2**31 - 1), op.count)),
    )
