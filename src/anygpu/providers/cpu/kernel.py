"""A kernel is a quicker way to a primitive's result than its `evaluate` or its expansion."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from anygpu.graph.dtypes import FLOAT32, Array, accumulator, is_float, is_half, widen
from anygpu.graph.primitives.base import Constant, Primitive
from anygpu.graph.tensor import Tensor
from anygpu.graph.weights import Weight
from anygpu.providers.cpu.memory import Pool, Weights
from anygpu.providers.cpu.threads import Team

F = TypeVar("F", bound=Callable[..., Any])


@dataclass
class Resources:
    """A session's."""

    team: Team
    weights: Weights
    pool: Pool
    disabled: frozenset[str]  # rewrites

    def prepared(self, form: Any, sources: Sequence[Tensor], size: int, make: Callable[..., Array]) -> Array | None:
        """What `make` gives for these, once. None unless all are constants, and there is room for `size` bytes."""
        weights = [source.op.carried for source in sources if isinstance(source.op, Constant)]
        return self.weights.prepared(form, weights, size, make) if len(weights) == len(sources) else None

    def widened(self, x: Tensor) -> Array | None:
        """A constant of a 16-bit float as float32."""
        if not isinstance(x.op, Constant) or not is_half(x.op.carried.dtype):
            return None
        return self.prepared("widened", [x], x.op.weight.size * FLOAT32.itemsize, widen)


class Kernel(NamedTuple):
    """`function` gets the primitive, with its sizes resolved, and the data of `inputs`. A constant is there as its
    array. The result is the run's own, and a 16-bit float comes as float32."""

    function: Callable[..., Array]
    inputs: Sequence[Tensor | Array]
    uses_blas: bool = False


Builder = Callable[[Any, Tensor, Resources], Kernel]
_KERNELS: dict[type[Primitive], tuple[Builder, Callable[[Tensor], bool]]] = {}


def has_floats(tensor: Tensor) -> bool:
    return is_float(tensor.dtype) and tensor.dtype.itemsize > 1


def runs(primitive: type[Primitive], *, when: Callable[[Tensor], bool] = has_floats) -> Callable[[F], F]:
    def register(builder: F) -> F:
        _KERNELS[primitive] = builder, when
        return builder

    return register


def builder_for(tensor: Tensor) -> Builder | None:
    builder, applies = _KERNELS.get(type(tensor.op), (None, has_floats))
    return builder if builder and applies(tensor) else None


def weight_of(x: Tensor) -> Weight:
    assert isinstance(x.op, Constant)
    return x.op.carried


def or_else(prepared: Array | None, x: Tensor) -> Tensor | Array:
    return x if prepared is None else prepared


def empty_result(shape: Sequence[int], tensor: Tensor, resources: Resources) -> Array:
    return resources.pool.empty(shape, accumulator(tensor.dtype))


def are_finite(x: Array) -> bool:
    """False also where the squares overflow. One product is quicker than a test of each."""
    flat = x.reshape(-1)
    return bool(np.isfinite(flat @ flat))
