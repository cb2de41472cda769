"""The rules that change a search's scores before it chooses, in ONNX Runtime's order."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from anygpu.errors import require
from anygpu.graph.dims import maximum
from anygpu.graph.dtypes import FLOAT32
from anygpu.graph.indexing import take_along
from anygpu.graph.primitives.ordering import LastPosition
from anygpu.graph.tensor import Tensor

FORBIDDEN = float(np.finfo(FLOAT32).min)
_LATEST_FIRST_TIMESTAMP = 50


class WhisperTokens(NamedTuple):
    start: int
    translate: int
    transcribe: int
    start_of_lm: int
    no_timestamps: int
    first_timestamp: int


@dataclass(frozen=True)
class Rules:
    end: int
    ngram: int
    timestamps: WhisperTokens | None = None

    def __call__(self, scores: Tensor, sequences: Tensor, given: Mapping[str, Tensor]) -> Tensor:
        """`scores` is [rows, vocabulary] and `sequences` [rows, length]. `given` has the node's inputs by name."""
        (rows, size), length = scores.shape, sequences.shape[1]
        if (penalty := given.get("repetition_penalty")) is not None:
            scores = _among(sequences, scores).where((scores < 0).where(scores * penalty, scores / penalty), scores)
        if self.ngram > 0:
            scores = _among(_completing(sequences, self.ngram), scores).where(FORBIDDEN, scores)
        if (mask := given.get("vocab_mask")) is not None:
            require(mask.shape == (size,), f"vocab_mask needs the shape [{size}]")
            scores = mask.apply("equal", 0).where(FORBIDDEN, scores)
        if (mask := given.get("prefix_vocab_mask")) is not None:
            require(mask.shape == (rows, size), f"prefix_vocab_mask needs a row of {size} for each of the batch")
            scores = mask.apply("equal", 0).where(FORBIDDEN, scores)
        if (shortest := given.get("min_length")) is not None:
            scores = (Tensor.iota(size).apply("equal", self.end) & (shortest > length)).where(FORBIDDEN, scores)
        if (temperature := given.get("temperature")) is not None:
            scores = (temperature > 0).where(scores / temperature, scores)
        return scores if self.timestamps is None else _with_timestamps(scores, sequences, self.end, self.timestamps)


def _among(tokens: Tensor, scores: Tensor) -> Tensor:
    """For each score, whether its row of `tokens` has its token. Those outside the vocabulary count for nothing."""
    rows, size = scores.shape
    places = ((tokens >= 0) & (tokens < size)).where(Tensor.iota(rows).unsqueeze(1) * size + tokens, -1)
    return (places.reshape([places.size]).then(LastPosition(scores.size)) >= 0).reshape(scores.shape)


def _completing(sequences: Tensor, ngram: int) -> Tensor:
    """The last token of each earlier n-gram that starts as the sequence ends, and -1 for the others."""
    length = sequences.shape[1]
    count, offsets = maximum(length - ngram + 1, 1), Tensor.iota(ngram)
    grams = sequences.take(1, (Tensor.iota(count).unsqueeze(1) + offsets).apply("min", length - 1))
    ending = sequences.take(1, (offsets + (length - ngram + 1)).clip(0, length - 1)).unsqueeze(1)
    differences = (
        (~grams.apply("equal", ending) & (offsets < ngram - 1)).cast(grams.dtype).reduce("sum", [2], keep=False)
    )
    is_whole = Tensor.iota(count) + ngram <= length
    return (differences.apply("equal", 0) & is_whole).where(grams.pick(2, ngram - 1), -1)


def _with_timestamps(scores: Tensor, sequences: Tensor, end: int, special: WhisperTokens) -> Tensor:
    """Whisper's: timestamps come in pairs and rise, and one is chosen whenever they together beat each word."""
    size, length, first = scores.shape[1], sequences.shape[1], special.first_timestamp
    require(0 < first < size, f"beginning_timestamp_token_id is {first}, in a vocabulary of {size}")
    token, places, is_stamp = Tensor.iota(size), Tensor.iota(length), sequences >= first
    has_begun = is_stamp.where(places + 1, length).reduce("min", [1]) < length
    newest = is_stamp.where(places, -1).reduce("max", [1])
    ends_with_one = newest.apply("equal", length - 1)
    before = maximum(length - 2, 0)
    is_alone = ends_with_one & has_begun & ~is_stamp.slice(1, before, before + 1)
    earliest = take_along(sequences, 1, newest.apply("max", 0)) + (~is_alone).cast(sequences.dtype)

    def is_any(*numbers: int) -> Tensor:
        return (
            token.apply("equal", numbers[0]) | is_any(*numbers[1:]) if numbers[1:] else token.apply("equal", *numbers)
        )

    forbidden = (
        is_any(special.no_timestamps, special.start_of_lm)
        | (has_begun & is_any(special.start, special.translate, special.transcribe))
        | (ends_with_one & is_alone.where(token < end, token >= first))
        | ((newest >= 0) & (token >= first) & (token < earliest))
        | (~has_begun & (token > first + _LATEST_FIRST_TIMESTAMP))
    )
    scores = forbidden.where(FORBIDDEN, scores)
    stamps = scores.slice(1, first, size)
    peak = stamps.reduce("max", [1])
    together = (stamps - peak).apply("exp").reduce("sum", [1]).apply("log") + peak
    return ((together > scores.slice(1, 0, first).reduce("max", [1])) & (token < first)).where(FORBIDDEN, scores)
