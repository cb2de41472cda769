"""What every primitive has, and the three that take no inputs."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from anygpu.graph import dims
from anygpu.graph.dims import Expression, Scalar, Shape
from anygpu.graph.dtypes import Array, DType, carrier
from anygpu.graph.immutable import immutable
from anygpu.graph.weights import Weight

if TYPE_CHECKING:
    from anygpu.graph.tensor import Tensor


_NESTED = (tuple, Expression)


def _map(value: Any, function: Callable[[Expression], Any]) -> Any:
    if isinstance(value, tuple):
        return tuple([_map(item, function) if isinstance(item, _NESTED) else item for item in value])
    return function(value) if isinstance(value, Expression) else value


@immutable
class Primitive:
    """Fields are attributes: plain values, dimensions, or tuples of those. There is one result."""

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return inputs[0].shape, inputs[0].dtype

    def evaluate(self, *inputs: Array) -> Array:
        """The meaning in NumPy, called with every dimension resolved. The caller rounds to the result's type."""
        raise NotImplementedError

    def expand(self, *inputs: Tensor) -> Tensor | None:
        """The same result in smaller primitives, for a provider that lacks this one."""
        return None

    def folds(self, *inputs: Tensor) -> bool:
        """Whether to compute the node while tracing, given that its inputs are constants."""
        return True

    @property
    def has_numpy(self) -> bool:
        return type(self).evaluate is not Primitive.evaluate

    @property
    def name(self) -> str:
        return type(self).__name__

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def key(self) -> Hashable:
        return (type(self).__name__, *_map(tuple(vars(self).values()), dims.key))

    def expressions(self) -> list[Expression]:
        found: list[Expression] = []
        _map(tuple(vars(self).values()), found.append)
        return found

    def map_expressions(self, function: Callable[[Expression], Any]) -> Self:
        if all(function(value) is value for value in self.expressions()):
            return self
        return type(self)(**{name: _map(value, function) for name, value in vars(self).items()})


@immutable
class Input(Primitive):
    """A tensor that exists before the graph runs: a feed, or an earlier segment's result."""

    slot: int
    shape: Shape
    dtype: DType

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return self.shape, self.dtype


@immutable
class Constant(Primitive):
    """`unrounded` has the float32 values of a 16-bit float that was folded from other constants."""

    weight: Weight
    unrounded: Weight | None = None

    @property
    def carried(self) -> Weight:
        """What the nodes that read it get."""
        return self.unrounded or self.weight

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return self.weight.shape, self.weight.dtype

    def evaluate(self, *inputs: Array) -> Array:
        return self.carried.load()


@immutable
class Symbolic(Primitive):
    """A small tensor whose elements are expressions in the symbols: a shape, or arithmetic on one."""

    values: tuple[Scalar, ...]
    shape: tuple[int, ...]
    dtype: DType

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return self.shape, self.dtype

    def evaluate(self, *inputs: Array) -> Array:
        return np.array(self.values).astype(carrier(self.dtype)).reshape(self.shape)
