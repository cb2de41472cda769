"""Decision trees. Nothing is stored between a row's features and its totals."""

from __future__ import annotations

from functools import reduce

from anygpu.graph.dims import ceil_div, estimate, pin
from anygpu.graph.dtypes import FLOAT32
from anygpu.graph.primitives.forest import Forest
from anygpu.graph.primitives.reductions import COMBINERS, identity
from anygpu.graph.tensor import Tensor
from anygpu.providers.webgpu.compiler import scalars
from anygpu.providers.webgpu.compiler.kernel import Kernel
from anygpu.providers.webgpu.compiler.registry import builds, lowers
from anygpu.providers.webgpu.kernels.reduce import power_of_two
from anygpu.providers.webgpu.target import Target

_THREADS = 128
_TOTALS_PER_THREAD = 16
# Threads for each compute unit that keep it busy while others wait for their branches.
_BUSY_THREADS = 1024
# What two scattered loads cost, one after the other, in arithmetic operations.
_STEP_OPERATIONS = 400
_COMBINE = {"sum": "a + b", "min": "f32_min(a, b)", "max": "f32_max(a, b)"}


@lowers(Forest, when=lambda y: y.shape[2] <= _THREADS * _TOTALS_PER_THREAD)
def lower_forest(op: Forest, y: Tensor, target: Target) -> Tensor | None:
    """In parts, where a thread's loops are limited."""
    x, branches, roots, leaves = y.inputs
    trees = pin(roots.shape[1])
    if target.loop_budget is None or trees <= (most := max(target.loop_budget // (op.depth + 4), 1)):
        return None
    runs = [roots.slice(1, first, min(first + most, trees)) for first in range(0, trees, most)]
    parts = [x.then(op, branches, run, leaves) for run in runs]
    return reduce(lambda total, part: total.apply(COMBINERS[op.function], part), parts)


@builds(Forest)
def build_forest(op: Forest, y: Tensor, kernel: Kernel) -> None:
    x, branches, roots, leaves = y.inputs
    rows, (groups, trees), width = x.shape[0], map(pin, roots.shape), pin(leaves.shape[1])
    threads = power_of_two(_THREADS, kernel.target.limits.invocations)
    spare = _BUSY_THREADS * kernel.target.device.compute_units / max(estimate(rows) * groups, 1)
    lanes = power_of_two(max(min(spare / 2, trees), width / _TOTALS_PER_THREAD), threads)
    blocks = ceil_div(rows, threads // lanes)
    kernel.reader("load_feature", x, row=rows, feature=x.shape[1])
    kernel.reader("load_branch", branches, width=4, branch=branches.shape[0], field=4)
    kernel.reader("load_root", roots, grove=groups, tree=trees)
    kernel.reader("load_leaf", leaves, leaf=leaves.shape[0], column=width)
    kernel.writer("store", row=rows, grove=groups, column=width)
    kernel.launch(
        "forest",
        blocks * groups,
        operations=threads // lanes * trees * (op.depth * _STEP_OPERATIONS + width),
        THREADS=threads,
        LANES=lanes,
        WIDTH=width,
        TREES=trees,
        BRANCHES=pin(branches.shape[0]),
        start=scalars.literal(identity(op.function, FLOAT32), FLOAT32),
        combine=_COMBINE[op.function],
        rows=kernel.uniform(rows),
        blocks=kernel.uniform(blocks),
    )
