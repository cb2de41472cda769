"""Counting n-grams. Words become numbers first, and all that follows is arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from anygpu.errors import require
from anygpu.frontend.ops.common import require_one_of
from anygpu.frontend.ops.lookup import places_among
from anygpu.frontend.registry import op
from anygpu.graph.dims import maximum, minimum
from anygpu.graph.dtypes import FLOAT32, INT32, INT64, STRING, Array
from anygpu.graph.primitives.ordering import Scatter
from anygpu.graph.tensor import Tensor, concat, constant, full


@op("TfIdfVectorizer")
def tf_idf_vectorizer(
    x: Tensor,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Tensor:
    require_one_of("mode", mode, ("TF", "IDF", "TFIDF"))
    require(x.rank <= 2, f"expected one or two axes, not {x.rank}")
    require(0 < min_gram_length <= max_gram_length <= len(ngram_counts), "the lengths do not fit ngram_counts")
    require(max_skip_count >= 0 and min(ngram_indexes) >= 0, "max_skip_count or one of ngram_indexes is negative")
    require(len(weights) in (0, len(ngram_indexes)), "weights and ngram_indexes differ in length")
    pool = np.array(pool_strings, STRING) if x.dtype == STRING else np.array(pool_int64s, INT64)
    require(len(pool), "it has no pool for the type of its input")
    words, pool = np.unique(pool, return_inverse=True)
    text = places_among(x.with_rank(2) if x.dtype == STRING else x.with_rank(2).cast(INT64), words)

    found, total = [], 0
    for length, (start, stop) in enumerate(pairwise([*ngram_counts, len(pool)]), 1):
        require(0 <= start <= stop and (stop - start) % length == 0, "ngram_counts does not divide the pool")
        grams = pool[start:stop].reshape(-1, length)
        if min_gram_length <= length <= max_gram_length and len(grams):
            places = _gram_places(text, grams, len(words), max_skip_count if length > 1 else 0)
            found.append((places < len(grams)).where(places + total, len(ngram_indexes)))
        total += len(grams)
    require(total <= len(ngram_indexes), f"the pool has {total} n-grams, but ngram_indexes {len(ngram_indexes)}")

    rows, width = text.shape[0], max(ngram_indexes) + 1
    counts = full([rows * width, 1], 0, FLOAT32)
    if found:
        hits = concat(found, 1)
        columns = constant([*ngram_indexes, 0], INT32).take(0, hits) + Tensor.iota(rows).unsqueeze(1) * width
        gains = weights if weights and mode != "TF" else [1] * len(ngram_indexes)
        updates = constant([*gains, 0], FLOAT32).take(0, hits).reshape([hits.size, 1])
        if mode == "IDF":  # a miss goes to a spare place at the end
            columns = (hits < len(ngram_indexes)).where(columns, rows * width).reshape([hits.size])
            counts = counts.pad([0, 0], [1, 0]).then(Scatter("replace"), columns, updates).slice(0, 0, rows * width)
        else:
            counts = counts.then(Scatter("add"), columns.reshape([hits.size]), updates)
    return counts.reshape([rows, width] if x.rank == 2 else [width])


def _gram_places(text: Tensor, grams: Array, unknown: int, most_skipped: int) -> Tensor:
    """For each start and stride in a row of the text, the place of its n-gram among `grams`, or else their number.

    Each word in turn narrows down which of the known beginnings it has.
    """
    rows, length = text.shape
    strides = Tensor.iota(minimum(most_skipped, maximum(length - 2, 0)) + 1).unsqueeze(1) + 1
    padded = text.pad([0, 0], [0, 1], unknown)
    seen, known = Tensor.scalar(0, INT64), np.zeros(len(grams), INT64)
    for place, column in enumerate(grams.T):
        word = padded.take(1, (strides * place + Tensor.iota(length)).apply("min", length))
        codes = known.astype(INT64) * (unknown + 1) + column
        beginnings, firsts, known = np.unique(codes, return_index=True, return_inverse=True)
        places = places_among(seen * (unknown + 1) + word.cast(INT64), beginnings)
        seen = places.cast(INT64)
    return constant([*firsts, len(grams)], INT32).take(0, places).reshape([rows, strides.size * length])
