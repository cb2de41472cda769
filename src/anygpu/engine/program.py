"""A function of tensors that is traced when its inputs call for it, and otherwise only replayed."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Sequence

from anygpu.engine.placement import Placer, Segment
from anygpu.engine.steps import MOST_CHILDREN, Compute, Finish, State, Step
from anygpu.engine.tracer import Tracer
from anygpu.engine.values import structure
from anygpu.frontend.host import Data, Traceable
from anygpu.graph.scope import Scope, building
from anygpu.providers.activity import noted


class Program:
    """`declared` has each argument's shape, with None for an open size; the caller has checked the fixed ones.

    Without it, as for a loop's body, a size counts as fixed until it is seen to change.
    A result may take the memory of an argument whose name is in `overwritable`.
    """

    def __init__(
        self,
        function: Traceable,
        placer: Placer,
        declared: Sequence[Sequence[int | None]] | None = None,
        names: Sequence[str] = (),
        overwritable: Collection[str] = (),
    ) -> None:
        self.function = function
        self.placer = placer
        self.declared = declared
        self.names = names
        self.overwritable = overwritable
        self.traces = 0
        self._roots: dict[Hashable, Step] = {}
        self._sizes_seen: dict[Hashable, int | None] = {}

    def run(self, arguments: list[Data], keep: bool | Sequence[bool] = False) -> list[Data]:
        """A result with `keep` may stay on its device."""
        with self.placer.lock:
            root = self._root(structure(arguments))
            state = _start(arguments, keep)
            step: Step | None = root
            while step is not None and (step := step.next(state.symbols)) is not None:
                assert step.action is not None
                step.action(state)
                if isinstance(step.action, Finish):
                    return state.results
            state = _start(arguments, keep)
            with building(Scope()), noted("compile", "trace"):
                Tracer(self, root, state).run(arguments)
            self.traces += 1
            return state.results

    def is_steady(self, place: Hashable, size: int) -> bool:
        if self._sizes_seen.setdefault(place, size) != size:
            self._sizes_seen[place] = None
        return self._sizes_seen[place] is not None

    def segments(self) -> Iterator[Segment]:
        """Of every cached trace."""
        pending = list(self._roots.values())
        while pending:
            step = pending.pop()
            pending += reversed(step.children)
            if isinstance(step.action, Compute | Finish):
                yield step.action.segment

    def _root(self, key: Hashable) -> Step:
        root = self._roots.get(key)
        if root is None:
            if len(self._roots) >= MOST_CHILDREN:
                del self._roots[next(iter(self._roots))]
            root = self._roots[key] = Step()
        return root


def _start(arguments: list[Data], keep: bool | Sequence[bool]) -> State:
    state = State(keep)
    state.add(arguments)
    return state
