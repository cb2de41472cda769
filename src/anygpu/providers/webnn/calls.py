"""A call of MLGraphBuilder as a primitive, and whether a context takes it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from anygpu.graph.dims import Dim, Shape
from anygpu.graph.dtypes import BOOL, DType
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Primitive
from anygpu.graph.tensor import Tensor, node

# Equal ways to compute a node, the best first. Each may use further primitives, which are lowered in turn.
Spellings: TypeAlias = Iterator[Tensor]

SpellingTable: TypeAlias = "dict[type[Primitive], Callable[[Any, Tensor, Target], Spellings]]"

# LiteRT lists a rank of 8 for many operators, and then fails to build some of them past this.
_GREATEST_RANK = 6


class Refused(Exception):
    """WebNN cannot take this."""


@dataclass(frozen=True)
class Operand:
    """In a call's arguments: the node's input at this place."""

    place: int


@immutable
class Call(Primitive):
    """`arguments` and `options` pair the specification's names with values. The names key `opSupportLimits()`."""

    method: str
    shape: Shape
    dtype: DType
    arguments: tuple[tuple[str, Any], ...]
    options: tuple[tuple[str, Any], ...]

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return self.shape, self.dtype


def call(
    method: str, shape: Sequence[Dim], dtype: DType, options: Mapping[str, Any] | None = None, /, **arguments: Any
) -> Tensor:
    """`builder.method(*arguments, options)`, whose result has `shape` and `dtype`. An option of None is left out."""
    inputs: list[Tensor] = []

    def frozen(value: Any) -> Any:
        if isinstance(value, Tensor):
            inputs.append(value)
            return Operand(len(inputs) - 1)
        return tuple(map(frozen, value)) if isinstance(value, list | tuple) else value

    given = frozen(list(arguments.items()))
    chosen = frozen([option for option in (options or {}).items() if option[1] is not None])
    return node(Call(method, tuple(shape), dtype, given, chosen), *inputs)


def unary(method: str, x: Tensor, **options: Any) -> Tensor:
    return call(method, x.shape, x.dtype, options, input=x)


def data_type(dtype: DType) -> str:
    return "uint8" if dtype == BOOL else dtype.name


@dataclass(frozen=True)
class Target:
    """A context's `opSupportLimits()`, and the layout chosen for it."""

    limits: Mapping[str, Any]
    channels_last: bool
    disabled: frozenset[str] = frozenset()  # rewrites

    def check_call(self, op: Call, tensor: Tensor) -> None:
        if op.method not in self.limits:
            raise Refused(f"this WebNN has no {op.method}")
        if op.method != "reshape" and max(x.rank for x in (tensor, *tensor.inputs)) > _GREATEST_RANK:
            raise Refused(f"WebNN does not take a rank over {_GREATEST_RANK} in {op.method}")
        for name, value in (*op.arguments, *op.options):
            for item in value if isinstance(value, tuple) else [value]:
                if isinstance(item, Operand):
                    limits = self.operand_limits(op.method, name)
                    self._check(tensor.inputs[item.place], limits, f"the {name} of {op.method}")
        self._check(tensor, self.operand_limits(op.method, "output"), f"the result of {op.method}")

    def operand_limits(self, method: str, operand: str) -> Any:
        return self.limits[method][operand]

    def check_edge(self, tensor: Tensor, role: str) -> None:
        """`role` is input, constant or output."""
        self._check(tensor, self.limits[role], f"a graph's {role}")

    def _check(self, tensor: Tensor, limits: Mapping[str, Any], what: str) -> None:
        packed = tensor.dtype.name in ("int4", "uint4")  # two to a byte in WebNN, one in NumPy
        if packed or data_type(tensor.dtype) not in limits["dataTypes"]:
            raise Refused(f"WebNN does not take {tensor.dtype.name} as {what}")
        ranks = limits.get("rankRange")
        if ranks and not ranks["min"] <= tensor.rank <= ranks["max"]:
            raise Refused(f"WebNN does not take a rank of {tensor.rank} as {what}")
        if tensor.size * tensor.dtype.itemsize > self.limits.get("maxTensorByteLength", 2**31 - 1):
            raise Refused(f"{tensor} is too large for WebNN")
