"""Einsum, as diagonals, sums and one matrix product for each further operand."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from anygpu.errors import require
from anygpu.frontend.ops.common import widened
from anygpu.frontend.registry import op
from anygpu.graph.dims import Dim, product, same
from anygpu.graph.tensor import Tensor, broadcast_shapes

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Operand(NamedTuple):
    tensor: Tensor
    labels: list[str]

    def size(self, label: str) -> Dim:
        return self.tensor.shape[self.labels.index(label)]

    def grouped(self, *groups: list[str]) -> Tensor:
        """With one axis for each group of labels. A label that it lacks counts as size 1."""
        own = [[label for label in group if label in self.labels] for group in groups]
        ordered = self.tensor.permute(self.labels.index(label) for group in own for label in group)
        return ordered.reshape(product(map(self.size, group)) for group in own)

    def summed_to(self, kept: Collection[str]) -> _Operand:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return _Operand(self.tensor.reduce("sum", axes, keep=False), [name for name in self.labels if name in kept])


def _split(term: str) -> tuple[str, str | None, str]:
    match = _TERM.fullmatch(term)
    require(match, f"{term!r} is not a valid term")
    assert match is not None
    return match[1], match[2], match[3]


def _dots(count: int) -> list[str]:
    """Labels for an ellipsis, numbered from its end so that they line up as in broadcasting."""
    return [f".{place}" for place in reversed(range(count))]


def _labelled(x: Tensor, term: str) -> _Operand:
    """Where a label repeats, only the diagonal is kept."""
    front, ellipsis, back = _split(term)
    spare = x.rank - len(front + back)
    require(spare >= 0 if ellipsis else spare == 0, f"the term {term!r} does not fit rank {x.rank}")
    operand = _Operand(x, [*front, *_dots(spare), *back])
    for label, times in Counter(operand.labels).items():
        if times > 1:
            axes = [axis for axis, other in enumerate(operand.labels) if other == label]
            rest = [axis for axis in range(len(operand.labels)) if axis not in axes]
            x, size = operand.tensor.permute(rest + axes), operand.size(label)
            require(all(other == size for other in x.shape[-times:]), f"the axes of {label!r} differ in size")
            flat = x.reshape([*x.shape[:-times], product([size] * times)])
            stride = sum(product([size] * power) for power in range(times))
            diagonal = flat.take(len(rest), Tensor.iota(size) * stride)
            operand = _Operand(diagonal, [*(operand.labels[axis] for axis in rest), label])
    return operand


def _multiplied(a: _Operand, b: _Operand, kept: Collection[str]) -> _Operand:
    shared = [label for label in a.labels if label in b.labels]
    for label in shared:
        broadcast_shapes([a.size(label)], [b.size(label)])
        if a.size(label) != b.size(label):  # the side of size 1 does not really have this axis
            a, b = (x.summed_to(set(x.labels) - {label}) if x.size(label) == 1 else x for x in (a, b))
    a, b = a.summed_to({*kept, *b.labels}), b.summed_to({*kept, *a.labels})
    batch = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label in b.labels and label not in kept]
    rows, columns = ([label for label in x.labels if label not in batch + inner] for x in (a, b))
    left, right = a.grouped(batch, rows, inner), b.grouped(batch, inner, columns)
    y = left * right if same(left.shape[2], 1) else left @ right
    return _Operand(y.reshape([*map(a.size, batch + rows), *map(b.size, columns)]), batch + rows + columns)


@op("Einsum")
def einsum(first: Tensor, *others: Tensor, equation: str) -> Tensor:
    left, arrow, right = equation.replace(" ", "").partition("->")
    tensors, terms = [first, *others], left.split(",")
    require(len(terms) == len(tensors), f"{equation!r} is for {len(terms)} operands, not {len(tensors)}")
    # One plain product already sums in float32, and is faster on narrow operands.
    operands = [_labelled(x if len(tensors) == 2 else widened(x), term) for x, term in zip(tensors, terms)]
    known = {label for operand in operands for label in operand.labels}
    dots = _dots(sum(label.startswith(".") for label in known))
    if arrow:
        front, ellipsis, back = _split(right)
        wanted = [*front, *(dots if ellipsis else []), *back]
    else:
        wanted = dots + sorted(label for label in known if left.count(label) == 1 and label.isalpha())
    require(len(set(wanted)) == len(wanted) and known.issuperset(wanted), f"{right!r} has a repeated or unknown label")

    result, *remaining = operands
    while remaining:
        following = remaining.pop(0)
        result = _multiplied(result, following, {*wanted, *(label for x in remaining for label in x.labels)})
    return result.summed_to(wanted).grouped(*([label] for label in wanted)).cast(first.dtype)
