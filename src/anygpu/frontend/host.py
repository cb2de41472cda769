"""What the front end needs of the engine while it traces."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

from anygpu.graph.dtypes import Array, DType
from anygpu.graph.tensor import Tensor

# A tensor, a sequence, or an empty optional.
Value: TypeAlias = "Tensor | list[Value] | None"
# The same at run time. A tensor's data may be on a device: it has `shape` and `dtype`, and `np.asarray` fetches it.
Data: TypeAlias = Any
Traceable: TypeAlias = "Callable[[Host, list[Value]], list[Value]]"


class FedMap(dict[Any, Any]):
    """A map input. `dtype` is that of its values."""

    def __init__(self, entries: Mapping[Any, Any], dtype: DType) -> None:
        super().__init__(entries)
        self.dtype = dtype


class Postponed(Exception):
    """Raised through an operator that asked for a value too early. It is traced again after `read_postponed`."""


class Host(Protocol):
    def value_of(self, tensor: Tensor) -> Array:
        """An integer or bool tensor as an object array of dimensions. Ends a segment if it is not known yet."""

    def postponing(self, *, allowed: bool) -> AbstractContextManager[None]:
        """Let `value_of` raise `Postponed` instead of waiting for a device, as long as nothing has been executed."""

    def read_postponed(self) -> None:
        """Compute, in one segment, all that the postponed calls of `value_of` asked for."""

    def constant_of(self, tensor: Tensor) -> Array:
        """A tensor's contents, under a guard: other contents make another trace."""

    def call(
        self, function: Callable[[list[Data]], list[Data]], arguments: Sequence[Value], *, computes: bool
    ) -> list[Value]:
        """Call `function` at this point of every run. Its results may differ in shape from run to run.

        It `computes` if it does tensor arithmetic on the host, which a session may forbid.
        """

    def program(self, function: Traceable) -> Callable[[list[Data]], list[Data]]:
        """`function` as a program of its own, traced and cached like a model: for a `call` to drive."""

    def uploader(self) -> Callable[[Data], Data]:
        """For a `call` that passes the same data to a program many times: it moves the data to the device once."""

    def holding(self, values: Mapping[str, Value]) -> AbstractContextManager[None]:
        """Say that what is in `values` may be used later, so that a segment keeps it instead of computing it twice."""
