"""Letting attention skip the keys that a causal mask hides.

A hidden key is not without effect: a NaN in it reaches every query, and a large enough score outweighs a finite mask.
So the mask stays, and each run works out how far each query may stop early with the same result.
"""

from __future__ import annotations

import math
from functools import reduce

from anygpu.graph.dims import estimate, pin, product, same
from anygpu.graph.dtypes import FLOAT32, INT32, carrier, is_float, is_integer
from anygpu.graph.graph import Graph
from anygpu.graph.primitives.attention import Attention
from anygpu.graph.rewrites.patterns import REACH, is_function
from anygpu.graph.rewrites.registry import rewrite
from anygpu.graph.tensor import Tensor, node

# A key is hidden if its mask is this far below the query's highest. Exporters write -10,000 or less.
_HIDING = 8192.0
_UNDERFLOW = 128.0  # so far below the highest score, a weight is zero in float32
_LARGE = 2.0**40  # no sum of products of smaller numbers overflows
# With fewer, looking over the operands takes about as long as skipping saves.
_FEWEST_KEYS = 512


@rewrite("hidden_keys")
def skip_hidden_keys(graph: Graph, fewest_scores: float, most_inputs: int) -> Graph:
    """Give a `stop` to attention in float32 that has only masks, for all heads alike, one of which looks causal.

    A query stops before its last hidden keys only in a run where their weights are exactly zero and q, k and v are
    finite. How the mask looks decides only whether that is worth finding out.
    """

    def is_worth_it(y: Tensor) -> bool:
        if not isinstance(y.op, Attention) or not {*y.op.extras} <= {"keep", "bias"} or len(y.inputs) >= most_inputs:
            return False
        q, k, _, *masks = y.inputs
        if carrier(y.dtype) != FLOAT32 or not masks or not all(same(mask.shape[1], 1) for mask in masks):
            return False
        is_long = estimate(q.shape[2]) >= _FEWEST_KEYS and estimate(k.shape[2]) >= _FEWEST_KEYS
        is_large = is_long and estimate(product(q.shape[:3])) * estimate(k.shape[2]) >= fewest_scores
        return is_large and not any(same(x.size, 0) for x in y.inputs) and any(map(_looks_causal, masks))

    def rule(y: Tensor, old: Tensor) -> Tensor | None:
        if old not in chosen or not isinstance(y.op, Attention):
            return None
        given = y.op.named(y.inputs)
        op, extras = y.op.with_extras(**{name: given[name] for name in y.op.extras}, stop=_stop(y.op, given))
        return node(op, *y.inputs[:3], *extras)

    chosen = set(filter(is_worth_it, graph.nodes))
    return graph.rewrite(rule) if chosen else graph


def _stop(op: Attention, given: dict[str, Tensor]) -> Tensor:
    """What follows from the masks alone is the same for all layers, and is computed once."""
    q, keys = given["q"], given["k"].shape[2]
    zero = Tensor.scalar(0, FLOAT32)
    mask = given["keep"].where(zero, op.fill) if "keep" in given else zero
    mask = (mask + given["bias"].cast(FLOAT32) if "bias" in given else mask).broadcast([1, 1, 1, keys])
    peak = mask.reduce("max", [3])
    is_hidden = (mask < peak - _HIDING) & (peak.apply("abs") < _HIDING)  # beside a larger one, scores are rounded away
    early = is_hidden.where(Tensor.scalar(0, INT32), Tensor.iota(keys) + 1).reduce("max", [1, 3])
    gap = (peak - is_hidden.where(mask, -math.inf).reduce("max", [3])).reduce("min", [1, 2])

    largest = _largest([given[name] for name in "qkv"])
    score = largest * largest * (pin(q.shape[3]) * abs(op.scale))
    is_exact = (largest < _LARGE) & (4 * score + _UNDERFLOW < gap)  # twice the scores' span, for their rounding
    return is_exact.where(early, Tensor.scalar(keys, INT32))


def _largest(operands: list[Tensor]) -> Tensor:
    """The size of any element, or NaN. Those of one shape take one pass together."""
    by_shape: dict[str, list[Tensor]] = {}
    for x in operands:
        by_shape.setdefault(str(x.shape), []).append(x.cast(FLOAT32).apply("abs"))
    return reduce(_larger, (reduce(_larger, sizes).reduce("max", range(4)) for sizes in by_shape.values()))


def _larger(a: Tensor, b: Tensor) -> Tensor:
    return a.apply("max", b)


def _looks_causal(mask: Tensor) -> bool:
    """Whether a triangle is among the nodes just before it."""
    layer = [mask]
    for _ in range(REACH):
        if any(map(_is_triangle, layer := [x for x in layer if _has_rows_and_columns(x)][:REACH])):
            return True
        layer = list(dict.fromkeys(source for x in layer for source in x.inputs))
    return False


def _has_rows_and_columns(x: Tensor) -> bool:
    return x.rank >= 2 and not same(x.size, 0) and not any(same(size, 1) for size in x.shape[-2:])


def _is_triangle(x: Tensor) -> bool:
    """A constant whose corners differ as a mask's do, or a comparison of the queries' places with the keys'."""
    if x.is_constant:
        values = x.op.evaluate()
        above, below = (float(values[..., row, column].flat[0]) for row, column in ((0, -1), (-1, 0)))
        return above < below - _HIDING if is_float(x.dtype) and {above, below} != {0, 1} else above != below
    compares = is_function(x, "less") or is_function(x, "less_equal")
    return compares and is_integer(x.inputs[0].dtype) and not any(map(_has_rows_and_columns, x.inputs))
