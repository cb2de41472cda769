"""The host's functions for operators on text. Each is made from attributes that are plain data."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from anygpu.errors import InvalidGraph
from anygpu.graph.dtypes import BOOL, INT64, STRING, Array

Function: TypeAlias = Callable[..., Sequence[Array]]

_START_MARK, _END_MARK = "\x02", "\x03"


def _each(function: Callable[..., Any], *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), STRING)


def _padded(rows: list[list[str]], shape: tuple[int, ...], filler: str) -> Array:
    table = np.full((len(rows), max(map(len, rows), default=0)), filler, STRING)
    for place, row in enumerate(rows):
        table[place, : len(row)] = row
    return table.reshape(*shape, table.shape[1])


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _compiled(pattern: str) -> Any:
    """ONNX's patterns are RE2's. It takes the longest match, in linear time whatever the pattern."""
    import re2

    options = re2.Options()
    options.longest_match, options.log_errors = True, False
    try:
        return re2.compile(_bytes(pattern), options)
    except re2.error as error:
        raise InvalidGraph(f"the pattern {pattern!r} is not valid: {error.args[0].decode(errors='replace')}") from None


def join() -> Function:
    return lambda first, second: [_each(str.__add__, first, second)]


def match(pattern: str) -> Function:
    expression = _compiled(pattern)
    return lambda x: [_each(lambda text: expression.fullmatch(_bytes(text)) is not None, x).astype(BOOL)]


def split(delimiter: str, most: int) -> Function:
    def pieces(text: str) -> list[str]:
        if delimiter:
            return text.split(delimiter, most) if text else []
        found, rest = list[str](), text.strip(" ")  # as in ONNX Runtime, other white space does not count
        words = rest.split(" ")
        for place, word in enumerate(words):
            if word and len(found) == most:
                return [*found, " ".join(words[place:])]
            found += [word] * bool(word)
        return found

    def run(x: Array) -> list[Array]:
        rows = [pieces(text) for text in x.flat]
        return [_padded(rows, x.shape, ""), np.array([*map(len, rows)], INT64).reshape(x.shape)]

    return run


@cache
def _upper_letter(letter: str) -> str:
    return next(upper for upper in (letter.upper(), letter.title(), letter) if len(upper) == 1)


# Letter by letter, as in C: "ß" has no capital, and a word's last sigma is like the others.
CASES: dict[str, Callable[[str], str]] = {
    "NONE": str,
    "LOWER": lambda text: text.replace("Σ", "σ").replace("İ", "i").lower(),  # noqa: RUF001
    "UPPER": lambda text: text.upper() if text.isascii() else "".join(map(_upper_letter, text)),
}


def normalize(case: str, stopwords: list[str], is_case_sensitive: bool) -> Function:
    change, compared = CASES[case], CASES["NONE" if is_case_sensitive or not stopwords else "LOWER"]
    dropped = set(map(compared, stopwords))

    def run(x: Array) -> list[Array]:
        kept = [change(text) for text in x.flat if compared(text) not in dropped]
        return [np.array(kept or [""] * bool(x.size), STRING).reshape(*x.shape[:-1], -1)]

    return run


def _next_letter(data: bytes, place: int) -> int:
    place += 1
    while place < len(data) and data[place] & 0xC0 == 0x80:
        place += 1
    return place


def _matches(expression: Any, data: bytes, shortest: int) -> Iterator[str]:
    matches = expression.finditer(data)
    while (found := next(matches, None)) is not None:
        start, stop = found.span()
        if len(token := data[start:stop].decode(errors="surrogateescape")) >= shortest:
            yield token
        elif start < len(data):  # a longer one may begin inside it
            matches = expression.finditer(data, _next_letter(data, start))


def _between(expression: Any, data: bytes, shortest: int) -> Iterator[str]:
    place = 0
    while place < len(data):
        found = expression.search(data, place)
        start, stop = (len(data), len(data)) if found is None else found.span()
        if len(token := data[place:start].decode(errors="surrogateescape")) >= shortest:
            yield token
        place = stop if stop > start else _next_letter(data, start)


def tokenize(pattern: str | None, separators: list[str], shortest: int, marks: bool, filler: str) -> Function:
    """With neither a pattern nor separators, each character is a token."""
    stages = (
        [(_between, _compiled(each)) for each in separators] if pattern is None else [(_matches, _compiled(pattern))]
    )

    def tokens(text: str) -> list[str]:
        found = [text] if stages else list(text)
        for cut, expression in stages:
            found = [token for piece in found for token in cut(expression, _bytes(piece), shortest)]
        return found

    def run(x: Array) -> list[Array]:
        if not x.size:
            return [np.empty((*x.shape[:-1], 0), STRING)]
        rows = [tokens(text) for text in x.flat]
        if marks and any(rows):
            rows = [[_START_MARK, *row, _END_MARK] for row in rows]
        return [_padded(rows, x.shape, filler)]

    return run
