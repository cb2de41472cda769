"""Choosing the next token, in primitives, so that it never leaves the device.

The largest of the logits plus Gumbel noise is a sample of their softmax, so sampling is an argmax like greedy choice.
The filters come in Transformers' order, and none sorts the vocabulary: top-k selects, and top-p searches for its
threshold.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

from anygpu.generation import steps
from anygpu.graph import dims
from anygpu.graph.dtypes import FLOAT32, INT32, INT64, UINT32
from anygpu.graph.indexing import argsort, cumulate, take_along
from anygpu.graph.primitives.elementwise import Bitcast
from anygpu.graph.primitives.random import RandomBits
from anygpu.graph.primitives.reductions import Softmax
from anygpu.graph.tensor import Tensor, concat

# Tokens this far below the best have no chance in float32. The search divides that span into 2**24 parts.
_WIDEST_GAP = 32.0
_WAYS, _ROUNDS = 16, 6
_INFINITY_BITS = 0x7F800000
_NOT_FINITE = "the model's logits are not finite, as when 16-bit floats overflow: try another variant"


def sampled(logits: Tensor, given: Mapping[str, Tensor], lengths: Tensor) -> tuple[Tensor, Tensor | None]:
    """For logits [batch, vocabulary]: the tokens [batch, 1], and the tokens that have been seen with these."""
    x, vocabulary = logits.cast(FLOAT32), Tensor.iota(logits.shape[1])
    if (seen := given.get(steps.SEEN)) is not None:
        x = seen.where((x < 0).where(x * given[steps.PENALTY], x / given[steps.PENALTY]), x)
    if steps.ALLOWED in given:
        words = given[steps.ALLOWED].take(1, vocabulary / 32).cast(UINT32)
        x = (words.apply("shift_right", (vocabulary & 31).cast(UINT32)) & 1).apply("equal", 0).where(-math.inf, x)
    token = _drawn(x, given, lengths) if steps.TEMPERATURE in given else _best(x)
    return token, None if seen is None else seen | vocabulary.apply("equal", token)


def _best(x: Tensor) -> Tensor:
    """The place of each row's first maximum, which must be finite.

    An int64 has the value's rank among floats above the place, so that one reduction finds both.
    """
    bits, last = x.then(Bitcast(INT32)), x.shape[1] - 1
    magnitude = bits & (2**31 - 1)
    rank = ((bits < 0) & (magnitude <= _INFINITY_BITS)).where(-magnitude, magnitude)  # any NaN is above all
    best = (rank.cast(INT64) * 2**32 + (last - Tensor.iota(x.shape[1])).cast(INT64)).reduce("max", [1])
    is_finite = (best >= (1 - _INFINITY_BITS) * 2**32) & (best < _INFINITY_BITS * 2**32)
    return (last - (best & (2**32 - 1)).cast(INT32)).checked(is_finite, _NOT_FINITE)


def _drawn(x: Tensor, given: Mapping[str, Tensor], lengths: Tensor) -> Tensor:
    candidates = None
    if steps.TOP_K in given:
        candidates = argsort(x, dims.minimum(given[steps.TOP_K].shape[0], x.shape[1]), descending=True)
        x = take_along(x, 1, candidates)
    peak = x.reduce("max", [1]) if candidates is None else x.slice(1, 0, 1)
    gaps = (peak - x) / given[steps.TEMPERATURE]
    scores = _gumbel(given[steps.KEY], lengths, x) - gaps
    if steps.TOP_P in given:
        shares, mass = (-gaps).then(Softmax(1)), given[steps.TOP_P]
        if candidates is None:
            is_kept = gaps < _gap_beyond(gaps, shares, mass)
        else:
            is_kept = cumulate(shares, "add", 1).pad([0, 1], [0, -1]) < mass
        scores = is_kept.where(scores, -math.inf)
    if steps.MIN_P in given:
        scores = (gaps <= -given[steps.MIN_P].apply("log")).where(scores, -math.inf)
    # A NaN or an infinity makes the gaps NaN. It is chosen then, so that the check sees it.
    best = _best((x < math.inf).where(scores.apply("isnan").where(-math.inf, scores), math.inf))
    return best if candidates is None else take_along(candidates, 1, best)


def _gap_beyond(gaps: Tensor, shares: Tensor, mass: Tensor) -> Tensor:
    """The least gap such that the tokens with smaller ones have this much of the probability."""
    low, width = Tensor.scalar(0, FLOAT32).broadcast([gaps.shape[0], 1]), _WIDEST_GAP
    for _ in range(_ROUNDS):
        width /= _WAYS
        marks = low + Tensor.table([width * way for way in range(1, _WAYS)], FLOAT32)
        within = (gaps.unsqueeze(1) < marks.unsqueeze(2)).where(shares.unsqueeze(1), 0).reduce("sum", [2], keep=False)
        low = low + (within < mass).cast(FLOAT32).reduce("sum", [1]) * width
    return low + width


def _gumbel(key: Tensor, lengths: Tensor, like: Tensor) -> Tensor:
    """New at each position, and the same there however the tokens before it came into the cache."""
    position = lengths.reshape([lengths.size]).slice(0, 0, 1).cast(UINT32)
    bits = concat([key.slice(0, 0, 1), key.slice(0, 1, 2) + position], 0).then(RandomBits(like.size))
    # The noise is large where this fraction is small, which is where float32 has all 32 bits of it.
    fraction = ((bits.reshape(like.shape).cast(FLOAT32) + 0.5) * 2.0**-32).apply("min", 1 - 2.0**-24)
    return -(-(-fraction).apply("log1p")).apply("log")
