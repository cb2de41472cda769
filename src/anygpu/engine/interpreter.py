"""Running a Program. This is the only way in which a model runs: a trace, too, hands each new step to it."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Container, Hashable, Sequence
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np

from anygpu.engine import host_functions
from anygpu.engine.program import Branch, Host, Loop, Part, Program, Read, Return, Run, Segment, Slots, Step, clock
from anygpu.engine.values import leaves, map_leaves, structure
from anygpu.errors import AnyGpuError, located, require
from anygpu.graph.dtypes import INT64, Array
from anygpu.graph.formulas import Condition, Formulas
from anygpu.graph.weights import Weight
from anygpu.logs import INFO
from anygpu.providers.activity import active_activity, noted

if TYPE_CHECKING:
    from anygpu.engine.machine import Machine
    from anygpu.providers.base import Doubt

# A tensor's data, on the host or on a device, a list of them, or None.
Data = Any
Keep = bool | Sequence[bool]

# Stacked rows are joined this many at a time, so that a few plans serve every number of iterations.
JOINED_AT_ONCE = 8
_MOST_DOUBTS = 256


class Untraced(Exception):
    """An inner Program lacks a step, and only a trace of the Program around it can supply its source."""


class State:
    """One call of a Program."""

    def __init__(self, arguments: list[Data], keep: Keep) -> None:
        self.keep = keep  # which results may stay on their device
        self.symbols: list[Any] = []
        self.slots: dict[int, Data] = {}
        self.received: list[Data] = []  # from the latest step, and at the end the results
        self.structure: Hashable = ()  # of those, until the next step begins
        self.receive(arguments)

    def receive(self, values: list[Data]) -> None:
        slots, symbols = self.slots, self.symbols
        for slot, leaf in enumerate(leaves(values), len(slots)):
            slots[slot] = leaf
            symbols += leaf.shape
        self.received, self.structure = values, structure(values)

    def at(self, slots: Sequence[Slots]) -> list[Data]:
        return map_leaves(self.slots.__getitem__, slots)


class Interpreter:
    """One run of a model."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        # A Program that lacks a step starts again under a trace, and must draw the same random keys again.
        self._keys: list[tuple[float, Array]] = []
        self._keys_used = 0
        self._doubts: dict[Doubt, None] = {}  # about the parts so far, where no later part has taken them over

    def run_model(self, program: Program, arguments: list[Data], keep: Keep) -> list[Data]:
        """A failed check is raised now, unless a result that stays on its device will raise it."""
        results = self.run(program, arguments, keep)
        if self._doubts:
            self._check_doubts({getattr(result, "verdict", None) for result in leaves(results)})
        return results

    def run(self, program: Program, arguments: list[Data], keep: Keep = False) -> list[Data]:
        traces, keys_used = program.traces, self._keys_used
        if (results := self._replay(program, State(arguments, keep))) is not None:
            return results
        if program.source is None:
            raise Untraced
        self._keys_used = keys_used
        results = self.machine.compiling(self._trace, program, traces, State(arguments, keep))
        return self.run(program, arguments, keep) if results is None else results

    def take(self, step: Step, state: State) -> None:
        state.structure = ()
        action = step.action
        if isinstance(action, Return):
            step.last_used = clock()
            state.received = self._results(action, state)
        elif isinstance(action, Run):
            keep = [place >= action.fetched for place in range(len(action.segment.outputs))]
            state.slots.update(zip(count(len(state.slots)), self.segment(action.segment, state, keep)))
        elif isinstance(action, Read):
            state.symbols += self.read(step, action, state)
        else:
            assert action is not None
            state.receive(self._called(action, state))

    def sizes(self, state: State) -> Sequence[int]:
        """The symbols' present values."""
        return state.symbols

    def is_on_host(self, data: Data) -> bool:
        return isinstance(data, np.ndarray)

    def assume(self, formulas: Formulas, guards: list[Condition], state: State) -> None:
        """Told of the guards under which a trace has failed."""

    def segment(self, segment: Segment, state: State, keep: Sequence[bool]) -> list[Data]:
        if segment.refusals and (activity := active_activity()):
            activity.reasons |= segment.refusals
        if len(segment.parts) == 1 and segment.parts[0].slots == segment.outputs:
            results = self.part(segment.parts[0], state, state.slots, keep)
            if segment.refusals:
                self.machine.fallbacks.note_segment(segment, ChainMap(dict(zip(segment.outputs, results)), state.slots))
            return results
        made: dict[int, Data] = {}
        fetched = {slot for slot, kept in zip(segment.outputs, keep) if not kept}
        for part in segment.parts:
            stay = [stays and slot not in fetched for slot, stays in zip(part.slots, part.stays)]
            made.update(zip(part.slots, self.part(part, state, ChainMap(made, state.slots), stay)))
        if segment.refusals:
            self.machine.fallbacks.note_segment(segment, ChainMap(made, state.slots))
        results, given = [], set()
        for slot, kept in zip(segment.outputs, keep):
            # Equal outputs are still separate arrays.
            results.append(made[slot] if kept or slot not in given else made[slot].copy())
            given.add(slot)
        return results

    def part(self, part: Part, state: State, inputs: Any, keep: Sequence[bool]) -> list[Data]:
        results = self.machine.run(part, state.symbols, inputs, keep)
        doubt = getattr(results[0], "verdict", None)
        if doubt is not None and not self.machine.by_name[part.provider].is_host:
            for source in doubt.sources:
                self._doubts.pop(source, None)
            self._doubts[doubt] = None
            if len(self._doubts) > _MOST_DOUBTS:
                self._check_doubts(())
        return results

    def read(self, step: Step, action: Read, state: State) -> list[Any]:
        state.slots[action.slot] = array = np.asarray(state.slots[action.slot])
        return [int(Weight.of(array).key, 16)] if action.whole else [int(element) for element in array.flat]

    def contents(self, data: Data) -> Array:
        return np.array(data)

    def branch(self, action: Branch, state: State) -> list[Data]:
        state.slots[action.condition] = condition = np.asarray(state.slots[action.condition])
        arm = 0 if condition.item() else 1
        return self.run(action.arms[arm], state.at(action.arguments[arm]), keep=True)

    def loop(self, action: Loop, state: State) -> list[Data]:
        most, proceed = state.at([action.limit, action.condition])
        values, carried = state.at(action.carried), len(action.carried)
        captured = map_leaves(self.machine.uploaded, state.at(action.captured))
        grown = {place: list(values[place]) for place in action.growing}

        def iteration(number: int) -> list[Data]:
            counter = np.full((1,) * action.counter_rank, number, INT64)
            inputs: list[Data] = [[] if place in grown else value for place, value in enumerate(values)]
            return self.run(action.body, [counter, *inputs, *captured], keep=True)

        rows = []
        for number in count() if most is None else range(np.asarray(most).item()):
            # As in ONNX Runtime, the body's condition counts even where the node has none of its own.
            if proceed is not None and not np.asarray(proceed).item():
                break
            proceed, *results = iteration(number)
            values = results[:carried]
            for place, sequence in grown.items():
                sequence += values[place]
            if results[carried:]:
                rows.append(results[carried:])
        if rows:
            stacked = [self._joined(action.join, list(column)) for column in zip(*rows)]
        elif action.empty is None:
            stacked = [np.empty((0, *row.shape[1:]), row.dtype) for row in iteration(0)[1 + carried :]]
        else:
            stacked = [np.empty(shape, dtype) for dtype, shape in action.empty]
        return [grown.get(place, value) for place, value in enumerate(values)] + stacked

    def host(self, action: Host, state: State) -> list[Data]:
        if action.function == host_functions.RANDOM_KEY:
            return [self._key(**action.attributes)]
        if action.bound is None:
            action.bound = host_functions.bind(action.function, action.attributes)
        arguments = state.at(action.arguments)
        if not action.computes:
            return action.bound(arguments)
        with noted("cpu", "call", action.nodes, host_functions.NO_GPU_FORM):
            results = action.bound(arguments)
        self.machine.fallbacks.note_call(action.nodes, host_functions.NO_GPU_FORM, [arguments, results])
        return results

    def _check_doubts(self, passed_on: Container[Doubt | None]) -> None:
        doubts, self._doubts = self._doubts, {}
        for doubt in doubts:
            if doubt not in passed_on:
                doubt.check()

    def _replay(self, program: Program, state: State) -> list[Data] | None:
        step = program.root
        try:
            while (following := step.next(state.structure, self.sizes(state))) is not None:
                self.take(step := following, state)
                if isinstance(step.action, Return):
                    return state.received
        except Untraced:
            pass
        return None

    def _trace(self, program: Program, traces: int, state: State) -> list[Data] | None:
        """None if another thread has traced meanwhile, perhaps just what was missing."""
        from anygpu.engine.tracer import trace  # the compiler, which a run from the cache does not need

        if program.traces != traces:
            return None
        if program.names and (log := self.machine.log).wants(INFO):
            shapes = {name: list(x.shape) for name, x in zip(program.names, state.received) if hasattr(x, "shape")}
            log.write(INFO, f"anygpu is tracing {log.model} for the inputs {shapes}")
        return trace(self, program, state)

    def _called(self, action: Branch | Loop | Host, state: State) -> list[Data]:
        call: Callable[[Any, State], list[Data]] = (
            self.branch if isinstance(action, Branch) else self.loop if isinstance(action, Loop) else self.host
        )
        try:
            return call(action, state)
        except AnyGpuError as error:
            place = ", ".join(action.nodes) if isinstance(action, Host) else action.place
            raise located(error, place) from error.__cause__

    def _results(self, action: Return, state: State) -> list[Data]:
        keep = state.keep
        if isinstance(keep, bool):
            keep = [keep] * len(action.segment.outputs)
        elif not action.is_flat:
            keep = [kept for kept, value in zip(keep, action.layout) for _ in leaves([value])]
        results = self.segment(action.segment, state, keep)
        return results if action.is_flat else map_leaves(results.__getitem__, action.layout)

    def _joined(self, join: Program, rows: list[Data]) -> Data:
        shapes = list(dict.fromkeys(row.shape[1:] for row in rows))
        require(len(shapes) == 1, f"a scan output has the shapes {' and '.join(str(list(s)) for s in shapes[:2])}")
        while len(rows) > 1:
            groups = [rows[start : start + JOINED_AT_ONCE] for start in range(0, len(rows), JOINED_AT_ONCE)]
            rows = [self.run(join, group, keep=True)[0] if len(group) > 1 else group[0] for group in groups]
        return rows[0]

    def _key(self, seed: float | None) -> Array:
        if (seed := self.machine.seed if seed is None else seed) is None:
            return host_functions.fresh_key()
        if self._keys_used == len(self._keys) or self._keys[self._keys_used][0] != seed:
            self._keys[self._keys_used :] = [(seed, host_functions.seeded_key(seed, self.machine.next_draw(seed)))]
        self._keys_used += 1
        return self._keys[self._keys_used - 1][1]
