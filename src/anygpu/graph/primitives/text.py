"""Primitives on text. Numbers are written and read as in ONNX Runtime: by C's `printf`, `strtod` and `strtoll`."""

from __future__ import annotations

import math
import re
from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np

from anygpu.errors import InvalidArgument
from anygpu.graph.dims import Shape
from anygpu.graph.dtypes import FLOAT64, INT32, STRING, UINT64, Array, DType, is_float
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Primitive

if TYPE_CHECKING:
    from anygpu.graph.tensor import Tensor

_WHOLE = re.compile(r"\s*(?P<sign>[-+]?)0*(?P<digits>\d{1,21})", re.ASCII)  # 21 digits are too many for any type
_REAL = re.compile(
    r"""\s*[-+]?(?: (?P<hexadecimal> 0x (?:[\da-f]+\.?[\da-f]* | \.[\da-f]+) (?:p[-+]?\d+)? )
                  | (?:\d+\.?\d* | \.\d+) (?:e[-+]?\d+)?
                  | (?P<word> inf | nan ) )""",
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)
_WORDS = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}


@immutable
class FindText(Primitive):
    """For each text, its int32 place in the second input, a vector without repeats, or else that vector's length."""

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return inputs[0].shape, INT32

    def evaluate(self, *inputs: Array) -> Array:
        return Vocabulary(inputs[1]).places(inputs[0])


class Vocabulary:
    def __init__(self, words: Array) -> None:
        self._places = {word: place for place, word in enumerate(words.tolist())}

    def places(self, x: Array) -> Array:
        found = map(self._places.get, x.ravel().tolist(), repeat(len(self._places)))
        return np.fromiter(found, INT32, x.size).reshape(x.shape)


@immutable
class FormatNumber(Primitive):
    """Floats get eight significant digits, and bools are 0 and 1."""

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return inputs[0].shape, STRING

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        if is_float(x.dtype):
            texts = [_WORDS.get(text, text) for text in map("{:.8g}".format, x.astype(FLOAT64).ravel().tolist())]
        else:
            texts = [str(int(number)) for number in x.flat]
        return np.array(texts, STRING).reshape(x.shape)


@immutable
class ParseNumber(Primitive):
    """The number that each text starts with, as float64, int64 or uint64. What follows it is ignored."""

    dtype: DType

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return inputs[0].shape, self.dtype

    def evaluate(self, *inputs: Array) -> Array:
        parse = _real if self.dtype == FLOAT64 else self._whole
        numbers = []
        for text in inputs[0].flat:
            try:
                numbers.append(parse(text))
            except OverflowError:
                raise InvalidArgument(f"the text {text!r} is out of range for {self.dtype.name}") from None
        return np.array(numbers, self.dtype).reshape(inputs[0].shape)

    def _whole(self, text: str) -> int:
        if (found := _WHOLE.match(text)) is None:
            raise InvalidArgument(f"the text {text!r} is not an integer")
        number = int(found["sign"] + found["digits"])
        if not (abs(number) < 2**64 if self.dtype == UINT64 else -(2**63) <= number < 2**63):
            raise OverflowError
        return number % 2**64 if self.dtype == UINT64 else number


def _real(text: str) -> float:
    if (found := _REAL.match(text)) is None:
        raise InvalidArgument(f"the text {text!r} is not a number")
    number = float.fromhex(found[0]) if found["hexadecimal"] else float(found[0])
    if math.isinf(number) and not found["word"]:
        raise OverflowError
    return number
