"""Softmax and norms in one dispatch, by rows."""

from __future__ import annotations

from collections.abc import Sequence

from anygpu.graph import dims
from anygpu.graph.dims import ceil_div, divisible, estimate, product
from anygpu.graph.dtypes import FLOAT32, is_float
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Primitive
from anygpu.graph.primitives.reductions import Normalize, Softmax
from anygpu.graph.tensor import Tensor
from anygpu.providers.webgpu.compiler import scalars
from anygpu.providers.webgpu.compiler.kernel import Kernel, Tiled
from anygpu.providers.webgpu.compiler.registry import builds, lowers
from anygpu.providers.webgpu.kernels.reduce import is_large, power_of_two, strided_axes
from anygpu.providers.webgpu.target import Target

_MOST_KEPT = 8
_MOST_LANES = 256
# One workgroup takes a whole row, so a few rows longer than this are faster as plain reductions.
_LONG = 32768


@immutable
class Rows(Primitive):
    """A softmax or a norm along axis 1 of two."""

    softmax: bool
    log: bool = False
    safe: bool = False
    center: bool = False
    epsilon: float = 0.0


def _by_rows(y: Tensor, axes: Sequence[int], rows: Rows, target: Target) -> Tensor | None:
    x = y.inputs[0]
    others = [axis for axis in range(x.rank) if axis not in axes]
    count, length = (product(x.shape[axis] for axis in chosen) for chosen in (others, axes))
    few_and_long = estimate(length) > _LONG and estimate(count) < target.device.compute_units
    # Such as a group or instance norm in channels-last layout, whose rows share every cache line.
    scattered = not rows.softmax and strided_axes(x, axes) and is_large(x, target)
    if not target.uses("row_kernels") or few_and_long or scattered:
        return y.op.expand(x)
    order = [*others, *axes]
    moved = x.permute(order)
    return moved.reshape([count, length]).then(rows).reshape(moved.shape).permute(map(order.index, range(x.rank)))


@lowers(Softmax, when=lambda y: is_float(y.dtype))
def lower_softmax(op: Softmax, y: Tensor, target: Target) -> Tensor | None:
    return _by_rows(y, [op.axis], Rows(True, op.log, op.safe), target)


@lowers(Normalize, when=lambda y: is_float(y.dtype))
def lower_normalize(op: Normalize, y: Tensor, target: Target) -> Tensor | None:
    return _by_rows(y, op.axes, Rows(False, center=op.center, epsilon=op.epsilon), target)


def _loads_quads_once(y: Tensor) -> bool:
    length = y.shape[1]
    return dims.is_static([length]) and divisible(length, 4) and length <= 4 * _MOST_KEPT * _MOST_LANES


@builds(Rows, operands="computed", keeps=_loads_quads_once)
def build_rows(op: Rows, y: Tensor, kernel: Kernel) -> None:
    rows, length = y.shape
    target = kernel.target
    width = 4 if divisible(length, 4) else 1
    columns = length // width
    # Few rows are quickest with one load a thread; many, with fewer threads that meet less often.
    loads = 4 if estimate(rows) * estimate(columns) > 2048 * target.device.compute_units else 1
    lanes = power_of_two(estimate(columns) / loads, min(_MOST_LANES, target.limits.invocations))
    threads = max(lanes, min(128, power_of_two(128, target.limits.invocations)))
    kept = ceil_div(columns, lanes) if dims.is_static([columns]) and columns <= _MOST_KEPT * lanes else 0
    row = Tiled(rows, threads // lanes)
    column = Tiled(length, lanes * width if kept else 1)
    kernel.reader("load", y.inputs[0], width=width, keeps=True, row=row, column=column)
    kernel.writer("store", width=width, row=row, column=length)
    kernel.launch(
        "rows",
        ceil_div(rows, threads // lanes),
        label="softmax" if op.softmax else "norm",
        fast_paths=["row_kernels"],
        THREADS=threads,
        LANES=lanes,
        WIDTH=width,
        KEPT=kept,
        columns=kernel.size(columns),
        softmax=op.softmax,
        log=op.log,
        safe=op.safe,
        center=op.center,
        epsilon=scalars.literal(op.epsilon, FLOAT32),
    )
