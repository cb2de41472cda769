"""Attention, with as many scores at a time as stay in the cache, and over only the keys that are in use."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from anygpu.graph.dtypes import FLOAT32, UINT16, Array, DType, is_half
from anygpu.graph.primitives.attention import Attention
from anygpu.graph.tensor import Tensor
from anygpu.providers.cpu.kernel import Kernel, Resources, empty_result, runs
from anygpu.providers.cpu.rows import softmax
from anygpu.providers.cpu.threads import Block, blocks

_SCORES, _FEWEST_QUERIES = 1 << 16, 64


@cache
def _all_values(dtype: DType) -> Array:
    return np.arange(2**16, dtype=UINT16).view(dtype).astype(FLOAT32)


def _widened(x: Array) -> Array:
    """A table is three times as fast as NumPy's cast, and a cache is widened for each token."""
    return _all_values(x.dtype).take(x.view(UINT16), mode="wrap") if is_half(x.dtype) else x


@runs(Attention)
def attention(_: Attention, y: Tensor, resources: Resources) -> Kernel:
    def run(op: Attention, q: Array, k: Array, v: Array, *others: Array) -> Array:
        (batch, heads, queries, _), groups, extras = q.shape, k.shape[1], dict(zip(op.extras, others))
        result = empty_result((batch, queries, heads, v.shape[3]), y, resources)
        if not result.size or not k.shape[2]:
            result[...] = 0
            return result
        used = k.shape[2]
        if "stop" in extras:  # the unused end of a cache may hold anything, and 0 * NaN is NaN
            stops = extras["stop"].max(2, keepdims=True)
            used = min(used, max(int(stops.max()), 1))
            if stops.min() < used:
                v = np.where(np.arange(used)[:, None] < stops, v[:, :, :used], np.zeros((), v.dtype))
            if extras["stop"].min() >= used:
                del extras["stop"]

        def grouped(x: Array) -> Array:
            """[batch, groups, queries, heads of a group, last], where any may be 1."""
            own = groups if x.shape[1] > 1 else 1
            return x.reshape(len(x), own, x.shape[1] // own, *x.shape[2:]).swapaxes(2, 3)

        q, k, v = grouped(_widened(q)), _widened(k[:, :, :used]).swapaxes(2, 3), _widened(v[:, :, :used])
        extras = {name: grouped(_widened(x[..., :used])) for name, x in extras.items()}
        by_group = grouped(result.swapaxes(1, 2))

        def fill(block: Block) -> None:
            own, out = q[block], by_group[block]
            rows = own.reshape(*own.shape[:2], own.shape[2] * own.shape[3], own.shape[4])
            scores = np.matmul(rows, k[block[:2]], out=resources.pool.empty((*rows.shape[:3], used), q.dtype))
            within = {
                name: x[tuple(part if size > 1 else slice(None) for part, size in zip(block, x.shape))]
                for name, x in extras.items()
            }
            weights = _weights(op, scores.reshape(*own.shape[:4], used), within, resources)
            out[...] = (weights.reshape(scores.shape) @ v[block[:2]]).reshape(out.shape)

        most = max(_SCORES // used, _FEWEST_QUERIES) // (heads // groups)
        resources.team.each(fill, [*blocks((batch, groups, queries), most)], least=2, blas=True)
        return result

    return Kernel(run, y.inputs, uses_blas=True)


def _weights(op: Attention, scores: Array, extras: dict[str, Array], resources: Resources) -> Array:
    keys = scores.shape[-1]
    scores *= op.scale
    if op.softcap:
        scores /= op.softcap
        np.multiply(np.tanh(scores, out=scores), op.softcap, out=scores)
    if "keep" in extras and not extras["keep"].all():
        np.copyto(scores, op.fill, where=~extras["keep"])
    if "bias" in extras:
        scores += extras["bias"]
    if "first" in extras:
        np.copyto(scores, -math.inf, where=np.arange(keys) < extras["first"])
    if "stop" in extras:
        np.copyto(scores, -math.inf, where=np.arange(keys) >= extras["stop"])
    masked = None
    if "sink" in extras:
        masked = scores.max(-1) == -math.inf if op.safe else None
        sink = np.broadcast_to(extras["sink"], (*scores.shape[:-1], 1))
        scores = np.concatenate([scores, sink], -1, dtype=scores.dtype)
    weights = resources.pool.empty(scores.shape, scores.dtype)
    softmax(scores, weights, zero_nan=op.guarded, zero_masked=op.safe)
    if masked is not None:
        weights[masked] = 0
    return weights[..., :keys]
