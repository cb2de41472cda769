"""What new nodes are built under: the table that merges equal ones, and the model's nodes that they stand for."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from anygpu.graph.tensor import Tensor


class Origin(NamedTuple):
    """A node of the model, as text for errors, profiles and reports."""

    operator: str
    name: str

    def __str__(self) -> str:
        return f"{self.operator} node {self.name!r}"


@dataclass
class Scope:
    nodes: dict[Hashable, Tensor] = field(default_factory=dict)
    origins: tuple[Origin, ...] = ()
    fold_everything: bool = False  # also where the result is much larger than its inputs


_active: ContextVar[Scope | None] = ContextVar("scope", default=None)


def active_scope() -> Scope:
    return _active.get() or Scope()


@contextmanager
def building(scope: Scope) -> Iterator[Scope]:
    token = _active.set(scope)
    try:
        yield scope
    finally:
        _active.reset(token)


@contextmanager
def folding_everything() -> Iterator[None]:
    with building(Scope(origins=active_scope().origins, fold_everything=True)):
        yield
