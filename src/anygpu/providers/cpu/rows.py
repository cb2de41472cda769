"""Softmax and norms along the last axes. Sums are dot products, several times as fast as NumPy's over short rows."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from anygpu.graph.dims import is_static, pin, product
from anygpu.graph.dtypes import Array, widen
from anygpu.graph.primitives.reductions import Normalize, Softmax
from anygpu.graph.tensor import Tensor
from anygpu.providers.cpu.kernel import Kernel, Resources, empty_result, has_floats, runs
from anygpu.providers.cpu.threads import blocks

_BLOCK = 1 << 16  # elements
_LONGEST_DOT = 8192  # past this, a float32 sum that is not pairwise drifts
# Between these, no power overflows, and none that matters is lost, so a row's peak need not be found.
_HIGHEST_SCORE, _LEAST_SUM = 60, 2.0**-10


def _sums(x: Array) -> Array:
    length = x.shape[-1]
    return np.asarray(x.sum(-1) if length > _LONGEST_DOT else np.vecdot(x, np.ones(length, x.dtype)))[..., None]


def softmax(x: Array, out: Array, *, zero_nan: bool = False, zero_masked: bool = False) -> None:
    """Along the last axis, into other memory. Zeros may take the place of NaN, or only of rows that are all -inf."""
    if x.max() < _HIGHEST_SCORE and (sums := _sums(np.exp(x, out=out))).min() > _LEAST_SUM:
        out /= sums
        return
    peaks = x.max(-1, keepdims=True)
    out /= _sums(np.exp(np.subtract(x, peaks, out=out), out=out))
    if zero_nan or zero_masked:
        out[(~np.isfinite(peaks) if zero_nan else peaks == -math.inf)[..., 0]] = 0


def _by_rows(function: Callable[[Array, Array], None], first_axis: int, y: Tensor, resources: Resources) -> Kernel:
    def run(_: object, x: Array) -> Array:
        rows = widen(x).reshape(math.prod(x.shape[:first_axis]), math.prod(x.shape[first_axis:]))
        result = empty_result(rows.shape, y, resources)
        if rows.size > _BLOCK:
            parts = [*blocks([len(rows)], _BLOCK // rows.shape[1])]
            resources.team.each(lambda block: function(rows[block], result[block]), parts, least=4)
        elif rows.size:
            function(rows, result)
        return result.reshape(x.shape)

    return Kernel(run, y.inputs)


def _is_plain_softmax(y: Tensor) -> bool:
    assert isinstance(y.op, Softmax)
    return has_floats(y) and y.op.axis == y.rank - 1 and not y.op.log


@runs(Softmax, when=_is_plain_softmax)
def softmax_of_rows(op: Softmax, y: Tensor, resources: Resources) -> Kernel:
    return _by_rows(lambda x, out: softmax(x, out, zero_nan=op.safe), op.axis, y, resources)


def _has_short_rows(y: Tensor) -> bool:
    assert isinstance(y.op, Normalize)
    first = y.rank - len(y.op.axes)
    is_last = y.op.axes == tuple(range(first, y.rank)) and is_static(y.shape[first:])
    return has_floats(y) and is_last and pin(product(y.shape[first:])) <= _LONGEST_DOT


@runs(Normalize, when=_has_short_rows)
def norm_of_rows(op: Normalize, y: Tensor, resources: Resources) -> Kernel:
    def normalize(x: Array, out: Array) -> None:
        if op.center:
            x = np.subtract(x, _sums(x) / x.shape[1], out=out)
            # What rounding has left of a large mean.
            x -= _sums(x) / x.shape[1]
        np.divide(x, np.sqrt(np.vecdot(x, x) / x.shape[1] + op.epsilon)[:, None], out=out)

    return _by_rows(normalize, y.rank - len(op.axes), y, resources)
