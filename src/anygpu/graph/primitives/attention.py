"""Attention, and the cache of keys and values that it reads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np

from anygpu.graph.dims import Dim, Shape, current, maximum, same
from anygpu.graph.dtypes import Array, DType, accumulator
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Primitive
from anygpu.graph.primitives.reductions import Softmax

if TYPE_CHECKING:
    from anygpu.graph.tensor import Tensor


@immutable
class Attention(Primitive):
    """`softmax(q kᵀ) v` for q [B, H, S, D], k [B, G, T, D] and v [B, G, T, E], as [B, S, H, E].

    H / G neighbouring heads share a key and a value. H, G, D and E are fixed sizes. The inputs that `extras` names
    follow v. Each has rank 4 and broadcasts to the scores, [B, H, S, T], on which they act in this order:

    - `keep`, bool: a scaled and capped score becomes `fill` where this is false.
    - `bias`, any float: is added.
    - `first` and `stop`, int32 [B, 1, S, 1]: a query sees only the keys from `first` and before `stop`.
    - `sink`, any float, [1, H, 1, 1]: one more score, whose value is zero.

    With `safe`, a query whose scores are all -inf gives zeros instead of NaN. With `guarded`, all weights that would
    be NaN are zeros, so also those of a query with a score that is NaN or +inf.
    """

    scale: float
    extras: tuple[str, ...] = ()
    softcap: float = 0.0
    fill: float = -math.inf
    safe: bool = False
    guarded: bool = False

    def with_extras(self, **extras: Tensor | None) -> tuple[Self, list[Tensor]]:
        """This primitive for the extras that are given, and those as its further inputs."""
        given = {name: tensor.with_rank(4) for name, tensor in extras.items() if tensor is not None}
        return replace(self, extras=tuple(given)), list(given.values())

    def named(self, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        return dict(zip(("q", "k", "v", *self.extras), inputs))

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        (batch, heads, queries, _), v = inputs[0].shape, inputs[2]
        return (batch, queries, heads, v.shape[3]), inputs[0].dtype

    def stages(self, *inputs: Tensor) -> list[Tensor]:
        """The scores when scaled, when capped, when masked, and after the softmax."""
        given = self.named(inputs)
        q, k, wide = given["q"], given["k"], accumulator(inputs[0].dtype)
        keys = k.shape[2]
        scaled = (_by_group(q.cast(wide), k) @ k.cast(wide).transpose()).reshape([*q.shape[:3], keys]) * self.scale
        masked = capped = (scaled / self.softcap).apply("tanh") * self.softcap if self.softcap else scaled
        if "keep" in given:
            masked = given["keep"].where(masked, self.fill)
        if "bias" in given:
            masked = masked + given["bias"].cast(wide)
        if "first" in given:
            masked = (q.iota(keys) >= given["first"]).where(masked, -math.inf)
        if "stop" in given:
            masked = (q.iota(keys) < given["stop"]).where(masked, -math.inf)
        if "sink" in given:
            with_sink = masked.pad([0] * 4, [0, 0, 0, 1])
            with_sink = (q.iota(keys + 1) < keys).where(with_sink, given["sink"].cast(wide))
            weights = with_sink.then(Softmax(3, safe=self.guarded)).slice(3, 0, keys)
        else:
            weights = masked.then(Softmax(3, safe=self.guarded))
        if self.safe:
            weights = masked.reduce("max", [3]).apply("equal", -math.inf).where(0, weights)
        return [scaled, capped, masked, weights]

    def expand(self, *inputs: Tensor) -> Tensor:
        given, weights = self.named(inputs), self.stages(*inputs)[-1]
        q, v = given["q"], given["v"].cast(weights.dtype)
        if "stop" in given:  # the unused end of a cache may hold anything, and 0 * NaN is NaN
            v = (q.iota(v.shape[2]).along(2, 4) < given["stop"].reduce("max", [2])).where(v, 0)
        y = (_by_group(weights, v) @ v).reshape([*q.shape[:3], v.shape[3]])
        return y.permute([0, 2, 1, 3]).cast(q.dtype)


def _by_group(x: Tensor, shared: Tensor) -> Tensor:
    """The rows of all the heads that share one of `shared`'s, as one matrix."""
    batch, heads, rows, width = x.shape
    return x.reshape([batch, shared.shape[1], heads // shared.shape[1] * rows, width])


@immutable
class Append(Primitive):
    """A cache [B, G, P, D] grown with zeros to `length` rows, with the rows [B, G, S, D] written into it.

    The third input, int32 [B], has the first row that is written for each of the batch. Rows past the end are dropped.
    With `in_place` the cache is a graph input of that length which nothing else reads, and the result, a graph output,
    may be written over it.
    """

    length: Dim
    in_place: bool = False

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        batch, groups, _, width = inputs[0].shape
        return (batch, groups, self.length, width), inputs[0].dtype

    def evaluate(self, *inputs: Array) -> Array:
        past, rows, starts = inputs
        cache = np.empty((*past.shape[:2], current(self.length), past.shape[3]), past.dtype)
        cache[:, :, : past.shape[2]], cache[:, :, past.shape[2] :] = past, 0
        return self.write(cache, rows, starts)

    @staticmethod
    def write(cache: Array, rows: Array, starts: Array) -> Array:
        for entry, start in enumerate(starts):
            room = cache[entry, :, start : start + rows.shape[2]]
            room[...] = rows[entry, :, : room.shape[1]]
        return cache

    def expand(self, *inputs: Tensor) -> Tensor:
        past, rows, starts = inputs
        batch, groups, count, width = rows.shape
        grown = past.pad([0] * 4, [0, 0, self.length - past.shape[2], 0])
        if same(count, 0):
            return grown
        place = past.iota(self.length).along(2, 4) - starts.along(0, 4)
        first_row = (past.iota(batch * groups) * count).reshape([batch, groups, 1, 1])
        source = (first_row + place.clip(0, maximum(count - 1, 0))).reshape([batch, groups, self.length])
        written = rows.reshape([batch * groups * count, width]).take(0, source)
        return ((place >= 0) & (place < count)).where(written, grown)
