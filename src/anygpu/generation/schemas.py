"""Holding a reply to a JSON schema. llguidance says which tokens may come next."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anygpu.errors import InvalidArgument, require
from anygpu.generation.text import Tokenizer, library
from anygpu.graph.dtypes import INT32, Array

# With free whitespace, a small model may write nothing else until its context is full.
_SPELLING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Grammars:
    """For one tokenizer, whose table of tokens takes a moment to build."""

    def __init__(self, tokenizer: Tokenizer, vocabulary: int, end_tokens: Sequence[int]) -> None:
        require(end_tokens, "json_schema needs an end token, and the model's configuration names no eos_token_id")
        self._library = library("llguidance")
        self._words = -(-vocabulary // 32)
        try:
            size = max(vocabulary, tokenizer.full_size)
            self._table = self._library.LLTokenizer(tokenizer.source, n_vocab=size, eos_token=list(end_tokens))
        except ValueError as error:
            raise InvalidArgument(f"json_schema cannot be used with {tokenizer.shown}: {error}") from None

    def constraint(self, schema: Mapping[str, Any]) -> Constraint:
        kind = self._library.LLMatcher
        try:
            grammar = kind.grammar_from_json_schema(dict(schema), defaults=_SPELLING)
        except (ValueError, TypeError) as error:
            raise InvalidArgument(f"json_schema is not JSON: {error}") from None
        return Constraint(kind(self._table, grammar, log_level=0), self._words)


class Constraint:
    def __init__(self, matcher: Any, words: int) -> None:
        self._matcher = matcher
        self._words = words
        self._check()

    def allowed(self) -> Array:
        """A bit for each token. Once the value is whole, only the end tokens'."""
        bits = np.frombuffer(self._matcher.compute_bitmask(), INT32)[: self._words]
        self._check()
        return bits

    def add(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()

    def _check(self) -> None:
        if self._matcher.is_error():
            raise InvalidArgument(f"json_schema cannot be followed: {self._matcher.get_error().splitlines()[0]}")
