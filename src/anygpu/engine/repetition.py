"""Running a Program again and again on its own results, without waiting for any run.

While the sizes that matter stay, and one device does all the work, that device repeats the last run as it is. No
tensor is then looked at on the host, however many the Program carries along.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import accumulate

import numpy as np

from anygpu.engine.compiled_model import CompiledModel
from anygpu.engine.interpreter import Data, State
from anygpu.engine.program import Program, Return, Step
from anygpu.providers.base import DeviceArray, Download, Repeater


def start_download(data: Data) -> Download:
    return data.start_download() if isinstance(data, DeviceArray) else np.array(data).copy


class Repetition:
    """`feedback` gives, for a result's place, the place of the argument that it becomes. All are tensors.

    It owns those arguments, and `results` change with each run. The host watches the first result.
    """

    def __init__(
        self, model: CompiledModel, program: Program, arguments: list[Data], feedback: Mapping[int, int]
    ) -> None:
        self._model = model
        self._program = program
        self._arguments = list(arguments)
        self._feedback = feedback
        self._first_symbols = list(accumulate((len(data.shape) for data in arguments), initial=0))
        self._repeater: Repeater | None = None
        self._guarded: Step | None = None  # the repeated step, if its guards depend on sizes that change
        self._symbols: list[int] = []
        self.results: list[Data] = []

    def run(self, changed: Mapping[int, Data]) -> Download:
        """With new arguments at these places, which are the same for all runs."""
        for place, data in changed.items():
            self._arguments[place] = data
        if self._repeater is not None and self._still_holds(changed) and (download := self._repeater.repeat()):
            return download
        self._repeater, given = None, list(self._arguments)
        self.results = results = self._model.run(self._program, given, keep=True)
        for result, place in self._feedback.items():
            self._arguments[place] = results[result]
        download = start_download(results[0])
        if not any(isinstance(data, DeviceArray) or data.size for data in changed.values()):
            self._repeater = self._repeater_for(given, changed)
        return download

    def _repeater_for(self, given: list[Data], changed: Mapping[int, Data]) -> Repeater | None:
        """The changed arguments are empty, and are there for their sizes."""
        state = State(given, True)
        step = self._program.root.next(state.structure, state.symbols)
        if step is None or not isinstance(step.action, Return) or len(step.action.segment.parts) != 1:
            return None
        part, starts = step.action.segment.parts[0], self._first_symbols
        moving = {symbol for place in changed for symbol in range(starts[place], starts[place + 1])}
        executable = self._model.machine.settled(part, state.symbols)
        if executable is None or not moving.isdisjoint(part.symbols):
            return None
        self._symbols, self._guarded = state.symbols, None if moving.isdisjoint(step.formulas.symbols) else step
        pairs = [(self.results[result], given[place]) for result, place in self._feedback.items()]
        return executable.repeater(pairs, self.results[0])

    def _still_holds(self, changed: Mapping[int, Data]) -> bool:
        if self._guarded is None:
            return True
        for place, data in changed.items():
            self._symbols[self._first_symbols[place] : self._first_symbols[place + 1]] = data.shape
        return self._guarded.admits(self._symbols)
