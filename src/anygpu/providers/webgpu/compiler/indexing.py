"""Index arithmetic for generated code, kept as sums so that it can be simplified.

A reshape flattens coordinates and splits them again, and most of that cancels. Four neighbouring elements have
indices that differ only in a constant, which is how their loads become one `vec4` load.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property

from anygpu.graph import dims
from anygpu.graph.dims import Dim, at_most, ceil_div, quotient, same
from anygpu.graph.immutable import immutable


@immutable
class Digit:
    """`variable / stride % size`. A `leading` digit is below `size` without the modulo."""

    variable: str
    stride: Dim
    size: Dim
    leading: bool


Term = tuple[Digit, Dim]


@immutable
class Index:
    """A sum of digits times coefficients, plus an offset. Nothing in it is negative."""

    terms: tuple[Term, ...] = ()
    offset: Dim = 0

    @staticmethod
    def variable(name: str, size: Dim) -> Index:
        return Index() if same(size, 1) else Index(((Digit(name, 1, size, True), 1),))

    @cached_property
    def key(self) -> Hashable:
        terms = tuple((d.variable, dims.key(d.stride), dims.key(d.size), dims.key(c)) for d, c in self.terms)
        return terms, dims.key(self.offset)

    @property
    def bound(self) -> Dim:
        """One more than its greatest value."""
        return sum((digit.size - 1) * coefficient for digit, coefficient in self.terms) + self.offset + 1

    def __add__(self, other: Index | Dim) -> Index:
        if isinstance(other, Index):
            return Index(_merged(self.terms + other.terms), self.offset + other.offset)
        return Index(self.terms, self.offset + other)

    def __mul__(self, factor: Dim) -> Index:
        return Index(tuple((digit, coefficient * factor) for digit, coefficient in self.terms), self.offset * factor)

    def separate(self, divisor: Dim) -> tuple[Index, Index]:
        """`high` and `low` with `self == high * divisor + low`, where high takes all that divides evenly."""
        high: list[Term] = []
        low: list[Term] = []
        for digit, coefficient in self.terms:
            whole = quotient(coefficient, divisor)
            (low if whole is None else high).append((digit, coefficient if whole is None else whole))
        if isinstance(self.offset, int) and isinstance(divisor, int):
            carried: Dim = self.offset // divisor
        else:
            exact = quotient(self.offset, divisor)
            carried = 0 if exact is None else exact
        return Index(tuple(high), carried), Index(tuple(low), self.offset - carried * divisor)

    def quad_and_lane(self) -> tuple[Index, int] | None:
        """`self` as `quad * 4 + lane`, if the lane is a constant."""
        quad, lane = self.separate(4)
        return (quad, lane.offset) if not lane.terms and isinstance(lane.offset, int) else None

    def divide(self, divisor: Dim) -> tuple[Index, Index] | None:
        """The quotient and the remainder, if they can be had by splitting one digit."""
        high, low = self.separate(divisor)
        if at_most(low.bound, divisor):
            return high, low
        for place, (digit, coefficient) in enumerate(low.terms):
            rest = Index(low.terms[:place] + low.terms[place + 1 :], low.offset)
            span = quotient(divisor, coefficient)
            if span is None or not at_most(rest.bound, coefficient):
                continue
            count = quotient(digit.size, span)
            if count is None and not digit.leading:
                continue
            size = ceil_div(digit.size, span) if count is None else count
            upper = Digit(digit.variable, digit.stride * span, size, digit.leading)
            lower = Digit(digit.variable, digit.stride, span, False)
            return high + Index(((upper, 1),)), Index(((lower, coefficient),)) + rest
        return None


def flatten(coordinates: Sequence[Index], shape: Sequence[Dim]) -> Index:
    terms: list[Term] = []
    offset: Dim = 0
    stride: Dim = 1
    for coordinate, size in zip(reversed(coordinates), reversed(shape)):
        if not same(size, 1):
            terms += [(digit, coefficient * stride) for digit, coefficient in coordinate.terms]
            offset, stride = offset + coordinate.offset * stride, stride * size
    return Index(_merged(terms), offset)


def _merged(terms: Sequence[Term]) -> tuple[Term, ...]:
    """Neighbouring digits of one variable, in their natural proportion, become one digit."""
    remaining = [term for term in terms if not same(term[0].size, 1) and not same(term[1], 0)]
    place = 0
    while place < len(remaining):
        lower, coefficient = remaining[place]
        for other, (upper, upper_coefficient) in enumerate(remaining):
            if (
                other != place
                and upper.variable == lower.variable
                and not lower.leading
                and same(upper.stride, lower.stride * lower.size)
                and same(upper_coefficient, coefficient * lower.size)
            ):
                joined = Digit(lower.variable, lower.stride, upper.size * lower.size, upper.leading)
                remaining[place] = joined, coefficient
                del remaining[other]
                place = -1
                break
        place += 1
    return tuple(remaining)
