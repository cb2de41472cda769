"""Recurrences. One dispatch runs all the steps, unless the device limits how long a shader may loop."""

from __future__ import annotations

from collections.abc import Callable

from anygpu.graph.dims import Dim, ceil_div, pin
from anygpu.graph.dtypes import FLOAT32
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.recurrent import Activation, LinearAttention, Recurrent
from anygpu.graph.tensor import Tensor, concat
from anygpu.providers.webgpu.compiler import scalars
from anygpu.providers.webgpu.compiler.kernel import Kernel, Tiled
from anygpu.providers.webgpu.compiler.ranges import Array
from anygpu.providers.webgpu.compiler.registry import builds, lowers
from anygpu.providers.webgpu.compiler.storage import Storage
from anygpu.providers.webgpu.kernels.reduce import power_of_two
from anygpu.providers.webgpu.target import Target

_CELL_THREADS = 1024
_CELL_UNROLL = 16
_COLUMN_THREADS = 64
_ROWS_PER_THREAD = 16

_ACTIVATIONS = {
    "relu": "f32_max(x, 0.0)",
    "tanh": "f32_tanh(x)",
    "sigmoid": "f32_sigmoid(x)",
    "affine": "{alpha} * x + {beta}",
    "leakyrelu": "select(x, {alpha} * x, x < 0.0)",
    "thresholdedrelu": "select(0.0, x, x > {alpha})",
    "scaledtanh": "{alpha} * f32_tanh({beta} * x)",
    "hardsigmoid": "f32_min(f32_max({alpha} * x + {beta}, 0.0), 1.0)",
    "elu": "select(x, {alpha} * f32_expm1(x), x < 0.0)",
    "softsign": "x / (1.0 + abs(x))",
    "softplus": "f32_softplus(x)",
}


@immutable
class CellSteps(Recurrent):
    """Steps that fit in one dispatch. The weights are [L, H, H, 1 or 4], so a unit's gates load as one vector."""

    def folds(self, *inputs: Tensor) -> bool:
        return False


@immutable
class ColumnSteps(LinearAttention):
    """Steps that fit in one dispatch."""


def _in_dispatches(
    run: Callable[[Dim, Dim, Tensor], Tensor], steps: Dim, state: Tensor, iterations: int, target: Target
) -> Tensor:
    """Chain `run(start, stop, state)` over the steps, each of which loops this many times."""
    parts, start = [], 0
    if target.loop_budget is not None:
        most = max(target.loop_budget // iterations, 1)
        while steps > start + most:
            result = run(start, start + most, state)
            split = result.shape[0] - state.shape[0]
            parts.append(result.slice(0, 0, split))
            state, start = result.slice(0, split, result.shape[0]), start + most
    return concat([*parts, run(start, steps, state)], 0)


def _cell_threads(hidden: int, target: Target) -> int:
    return max(min(hidden, _CELL_THREADS, target.limits.invocations), 1)


@lowers(Recurrent)
def lower_recurrent(op: Recurrent, y: Tensor, target: Target) -> Tensor:
    gates, weights, initial, taken, extra = y.inputs
    layers, hidden = weights.shape[0], pin(weights.shape[1])
    count = 1 if op.cell == "rnn" else 3 if "gru" in op.cell else 4
    weights = weights.reshape([layers, hidden, count, hidden]).transpose().pad([0] * 4, [0, 0, 0, int(count == 3)])

    def run(start: Dim, stop: Dim, state: Tensor) -> Tensor:
        steps = CellSteps(op.cell, op.activations, op.clip)
        return gates.slice(0, start, stop).then(steps, weights, state, taken.slice(0, start, stop), extra)

    shares, products = pin(ceil_div(hidden, _cell_threads(hidden, target))), 2 if op.cell == "gru" else 1
    iterations = (shares + 1) * (products * (hidden // _CELL_UNROLL + 4) + 1) + 1
    return _in_dispatches(run, gates.shape[0], initial, iterations, target)


def _activation(activation: Activation) -> str:
    name, alpha, beta = activation
    return _ACTIVATIONS[name].format(alpha=scalars.literal(alpha, FLOAT32), beta=scalars.literal(beta, FLOAT32))


@builds(CellSteps)
def build_cells(op: CellSteps, y: Tensor, kernel: Kernel) -> None:
    gates, weights, state, taken, extra = y.inputs
    (steps, layers, batch, _), (_, hidden, _, width) = gates.shape, map(pin, weights.shape)
    threads, lanes = _cell_threads(hidden, kernel.target), layers * batch
    kernel.reader("load_gate", gates, time=steps, lane=lanes, column=gates.shape[3])
    kernel.reader("load_weights", weights, width=width, layer=layers, source=hidden, unit=hidden, gate=width)
    kernel.reader("load_state", state, part=state.shape[0], lane=lanes, unit=hidden)
    kernel.reader("is_taken", taken, time=steps, lane=lanes)
    kernel.reader("load_extra", extra, layer=layers, part=extra.shape[1], unit=hidden)
    kernel.writer("store", time=y.shape[0], lane=lanes, unit=hidden)
    shares, whole = max(pin(ceil_div(hidden, threads)), 1), hidden - hidden % _CELL_UNROLL
    on_chip = 4 * hidden <= kernel.target.limits.workgroup_bytes // 16 * 16
    published = Array("published")
    if not on_chip:
        published = kernel.array("published", Storage(FLOAT32, lanes * hidden), "f32", writable=True)
    kernel.launch(
        "cells",
        lanes if hidden else 0,
        label=op.cell,
        operations=2 * steps * hidden * hidden * width,
        THREADS=threads,
        HIDDEN=max(hidden, 1),
        UNROLL=_CELL_UNROLL,
        SHARES=shares,
        WHOLE=whole,
        # The same two as uniforms: a driver that unrolled these loops too would take seconds to compile.
        shares=kernel.uniform(shares),
        whole=kernel.uniform(whole),
        cell=op.cell,
        on_chip=on_chip,
        published=published,
        activations=tuple(map(_activation, op.activations)),
        clip=op.clip and scalars.literal(op.clip, FLOAT32),
        steps=kernel.uniform(steps),
        batch=kernel.uniform(batch),
    )


def _column_layout(depth: int, target: Target) -> tuple[int, int, int]:
    """A workgroup's threads, how many of them share a column, and how many groups of four rows each of those holds."""
    threads = power_of_two(_COLUMN_THREADS, min(target.limits.invocations, target.limits.workgroup_bytes // 8))
    lanes = power_of_two(depth / _ROWS_PER_THREAD, threads)
    return threads, lanes, pin(ceil_div(depth, 4 * lanes))


@lowers(LinearAttention)
def lower_linear_attention(op: LinearAttention, y: Tensor, target: Target) -> Tensor:
    queries, keys, values, initial, *factors = y.inputs

    def run(start: Dim, stop: Dim, state: Tensor) -> Tensor:
        first, *others = (x.slice(0, start, stop) for x in (queries, keys, values, *factors))
        return first.then(ColumnSteps(op.snapshots), *others[:2], state, *others[2:])

    _, _, quads = _column_layout(pin(keys.shape[2]), target)
    return _in_dispatches(run, keys.shape[0], initial, pin(queries.shape[2]) + 2 + 5 * quads * op.snapshots, target)


@builds(ColumnSteps)
def build_columns(op: ColumnSteps, y: Tensor, kernel: Kernel) -> None:
    queries, keys, values, state, decay, *rates = y.inputs
    steps, heads, width = values.shape
    answers, depth = map(pin, queries.shape[2:])
    threads, lanes, quads = _column_layout(depth, kernel.target)
    padded = Tiled(depth, 4 * lanes)
    kernel.reader("load_query", queries, width=4, time=steps, head=heads, answer=answers, quad=padded)
    kernel.reader("load_key", keys, width=4, time=steps, head=heads, quad=padded)
    kernel.reader("load_decay", decay, width=4, time=steps, head=heads, quad=padded)
    kernel.reader("load_value", values, time=steps, head=heads, column=width)
    kernel.reader("load_state", state, row=padded, head=heads, column=width)
    if rates:
        kernel.reader("load_rate", rates[0], time=steps, head=heads)
    kernel.writer("store", row=y.shape[0], head=heads, column=width)
    kernel.launch(
        "linear_attention",
        ceil_div(heads * width, threads // lanes),
        THREADS=threads,
        operations=8 * threads * quads * steps * (answers + 3),
        DEPTH=depth,
        LANES=lanes,
        QUADS=quads,
        ANSWERS=answers,
        delta=bool(rates),
        snapshots=op.snapshots,
        steps=kernel.uniform(steps),
        count=kernel.uniform(heads * width),
        width=kernel.size(width),
    )
