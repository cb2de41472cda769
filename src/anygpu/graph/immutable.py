"""A dataclass for classes of which a start defines or makes very many."""

from dataclasses import dataclass
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(eq_default=False, frozen_default=True)
def immutable(cls: type[T]) -> type[T]:
    """Frozen for mypy alone, which makes it several times quicker to define and to construct. It has no `repr`."""
    return dataclass(eq=False, repr=False)(cls)
