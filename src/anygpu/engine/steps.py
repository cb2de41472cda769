"""A traced program is a tree of steps. Each runs a segment or calls the host, and may add symbols; the guards of
its children then choose the next one."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from anygpu.engine.placement import Segment
from anygpu.engine.values import fingerprint, leaves, map_leaves, structure
from anygpu.errors import AnyGpuError, located
from anygpu.graph.dtypes import STRING
from anygpu.graph.formulas import Condition, Formulas, holds
from anygpu.providers.base import TensorData

# Per step. The child that was used longest ago makes room.
MOST_CHILDREN = 64
_REMEMBERED_SHAPES = 1024


@dataclass
class State:
    """One run's symbols and tensors, both only ever appended to."""

    keep_results: bool | Sequence[bool]
    symbols: list[int] = field(default_factory=list)
    slots: dict[int, TensorData] = field(default_factory=dict)
    results: list[Any] = field(default_factory=list)  # of the latest call, and at the end the program's

    def add(self, values: Sequence[Any]) -> None:
        slots, symbols = self.slots, self.symbols
        for slot, leaf in enumerate(leaves(values), len(slots)):
            slots[slot] = leaf
            symbols += leaf.shape


Action = Callable[[State], None]


@dataclass
class Compute:
    """Runs a segment and keeps its outputs; the first `fetched` of them come to the host."""

    segment: Segment
    fetched: int

    def __call__(self, state: State) -> None:
        keep = [place >= self.fetched for place in range(len(self.segment.outputs))]
        for result in self.segment.run(state.symbols, state.slots, keep):
            state.slots[len(state.slots)] = result


@dataclass
class Read:
    """Makes symbols of a tensor's elements, or with `whole` one symbol of all its contents."""

    slot: int
    whole: bool

    def __call__(self, state: State) -> None:
        state.slots[self.slot] = array = np.asarray(state.slots[self.slot])
        if self.whole:
            state.symbols.append(
                fingerprint(repr(array.tolist()).encode() if array.dtype == STRING else array.tobytes())
            )
        else:
            state.symbols += map(int, array.flat)


@dataclass
class Call:
    function: Callable[[list[Any]], list[Any]]
    arguments: list[Any]  # slots
    place: str = ""  # the model's node

    def __call__(self, state: State) -> None:
        try:
            state.results = self.function(map_leaves(state.slots.__getitem__, self.arguments))
        except AnyGpuError as error:
            raise located(error, self.place) from error.__cause__
        state.symbols.append(fingerprint(repr(structure(state.results)).encode()))
        state.add(state.results)


@dataclass
class Finish:
    """The last segment. `layout` has the program's results, with places among the segment's outputs for tensors."""

    segment: Segment
    layout: list[Any]

    def __post_init__(self) -> None:
        self._is_flat = all(isinstance(place, int) for place in self.layout)

    def __call__(self, state: State) -> None:
        keep = state.keep_results
        if isinstance(keep, bool):
            keep = [keep] * len(self.segment.outputs)
        elif not self._is_flat:
            keep = [kept for kept, value in zip(keep, self.layout) for _ in leaves([value])]
        results = self.segment.run(state.symbols, state.slots, keep)
        state.results = results if self._is_flat else map_leaves(results.__getitem__, self.layout)


@dataclass(eq=False)
class Step:
    action: Action | None = None  # None at a root
    signature: Hashable = None  # equal for the steps of two traces that went the same way
    formulas: Formulas = field(default_factory=Formulas)
    conditions: list[Condition] = field(default_factory=list)
    symbol_count: int = 0  # a call before it may give results of other ranks, and so other symbols
    children: list[Step] = field(default_factory=list)
    _choices: dict[tuple[int, ...], Step] = field(default_factory=dict)

    def admits(self, symbols: list[int]) -> bool:
        if len(symbols) != self.symbol_count:
            return False
        return not self.conditions or holds(self.conditions, self.formulas.evaluate(symbols))

    def next(self, symbols: list[int]) -> Step | None:
        key = tuple(symbols)
        child = self._choices.get(key)
        if child is None:
            child = next((child for child in self.children if child.admits(symbols)), None)
            if child is not None:
                self.adopt(child, symbols)
        return child

    def adopt(self, child: Step, symbols: list[int]) -> None:
        """Make `child` the first choice."""
        others = [other for other in self.children if other is not child]
        if len(others) >= MOST_CHILDREN or len(self._choices) >= _REMEMBERED_SHAPES:
            self._choices = {}
        self.children = [child, *others[: MOST_CHILDREN - 1]]
        self._choices[tuple(symbols)] = child
