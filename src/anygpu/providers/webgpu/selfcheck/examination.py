"""Running probes, and finding the fast path to blame for a wrong result.

A result is compared with NumPy's, which takes no shader. Only where they differ do plain twins run: the path is to
blame without which the result is right.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from anygpu.errors import EPFail
from anygpu.graph.dtypes import FLOAT16, FLOAT32, Array
from anygpu.graph.graph import Graph
from anygpu.graph.scope import Scope, building
from anygpu.graph.symbols import Symbols
from anygpu.providers.base import DeviceLost, OutOfMemory
from anygpu.providers.cpu import CpuProvider
from anygpu.providers.webgpu.compile import compile_graph
from anygpu.providers.webgpu.plan import Plan
from anygpu.providers.webgpu.runtime.device import Device
from anygpu.providers.webgpu.runtime.memory import Memory
from anygpu.providers.webgpu.runtime.replay import Replay
from anygpu.providers.webgpu.selfcheck.probes import Feeds, Probe
from anygpu.providers.webgpu.target import FAST_PATHS, Target

T = TypeVar("T")

_OF_GENERATED_CODE = ("vectorized_loads", "fusion")
# Of the largest value. Each is far above what rounding does to a probe, and far below what a lost term does.
_TOLERANCES = {FLOAT32: 5e-4, FLOAT16: 1e-2}


@dataclass
class Outcomes:
    verdicts: dict[str, str] = field(default_factory=dict)  # by probe, for people
    failed: dict[str, str] = field(default_factory=dict)  # as in `Findings`
    unsound: dict[str, str] = field(default_factory=dict)


class _Eager(Target):
    def choose(self, name: str, candidates: Mapping[str, T]) -> T:
        """The matrix units and split sums wherever they are on, though a probe is too small to gain by them."""

        def is_plainer(candidate: str) -> tuple[bool, bool]:
            return "units" not in candidate, candidate.endswith(" k1") == self.uses("split_k")

        return candidates[min(candidates, key=is_plainer)]


def compiled_cases(
    device: Device, target: Target, probes: Sequence[Probe], failed: Collection[str], ready: Collection[Case] = ()
) -> list[Case]:
    """The driver works on all their shaders together. It gets the last probes' first, since those are the longest."""
    own, off = device.profile.limits, target.disabled.union(failed)
    known = {case.probe.name: case for case in ready if case.device is device and case.off == off}
    limits = replace(target.limits, binding_bytes=own.binding_bytes, buffer_bytes=own.buffer_bytes)
    # With one compute unit, small tensors get the kernels of large ones.
    eager = _Eager(replace(target.device, limits=limits, compute_units=1, failed=frozenset()))
    return [known.get(probe.name) or Case(probe, device, eager, off) for probe in reversed(probes)][::-1]


def examine(
    device: Device, target: Target, probes: Sequence[Probe], failed: Collection[str] = (), ready: Collection[Case] = ()
) -> Outcomes:
    """`target` gives the device's profile and the paths that the user has turned off. `ready` were compiled ahead."""
    outcomes = Outcomes()
    for case in compiled_cases(device, target, probes, failed, ready):
        outcomes.verdicts[case.probe.name] = _verdict(case, outcomes)
    return outcomes


def _verdict(case: Case, outcomes: Outcomes) -> str:
    probe, on = case.probe, [path for path in case.paths if path not in outcomes.failed]
    if probe.kernel is not None and probe.covers not in case.plan(on).fast_paths:
        return "not used"
    if (fault := case.fault(on)) is None:
        return "passed"
    for suspects in [*([path] for path in on), on]:
        if case.fault([path for path in on if path not in suspects]) is None:
            outcomes.failed |= dict.fromkeys(suspects, f"{probe.name}: {fault}")
            return f"FAILED, and passed without {', '.join(suspects)}: {fault}"
    outcomes.unsound[probe.name] = fault
    return f"FAILED, also with no fast path: {fault}"


class Case:
    def __init__(self, probe: Probe, device: Device, target: Target, off: Collection[str]) -> None:
        self.probe = probe
        self.paths = [path for path in dict.fromkeys((*probe.paths, *_OF_GENERATED_CODE)) if path not in off]
        self.device = device
        self.off = off
        self._target = target
        self._feeds = Feeds()
        with building(Scope()):
            self._graph = Graph((probe.build(self._feeds),), Symbols())
        self._plans: dict[frozenset[str], Plan] = {}
        self.plan(self.paths)

    def plan(self, paths: Collection[str]) -> Plan:
        if (on := frozenset(paths)) not in self._plans:
            target = replace(self._target, disabled=frozenset(FAST_PATHS) - on)
            self._plans[on] = compile_graph(
                self._graph, target, [], lambda shader, _: self.device.start_pipeline(shader)
            )
        return self._plans[on]

    def fault(self, paths: Collection[str]) -> str | None:
        """With only these fast paths. A shader that the driver refuses is one too."""
        device, limits, cpu = self.device, self._target.limits, CpuProvider()
        cpu.disable_rewrites({"winograd"})
        graph = self._graph.expand(lambda tensor: cpu.refusal(tensor) is None)
        (expected,) = cpu.load(None, lambda: graph, None).run([], self._feeds.arrays, [False])
        try:
            replay = Replay(self.plan(paths), device, Memory(device, limits), limits)
            (actual,) = device.exclusively(replay.run, [], self._feeds.arrays, [False])
        except (DeviceLost, OutOfMemory):
            raise
        except EPFail as error:
            return " ".join(str(error).split())[:300]
        return _difference(np.asarray(actual), np.asarray(expected))


def _difference(actual: Array, expected: Array) -> str | None:
    allowed = _TOLERANCES.get(expected.dtype, 0) * float(np.abs(expected[np.isfinite(expected)]).max())
    wrong = np.flatnonzero(~np.isclose(actual.astype(float), expected.astype(float), 0, allowed, equal_nan=True))
    if not wrong.size:
        return None
    first = f"the first, number {wrong[0]}, is {actual.flat[wrong[0]]:.6g} and not {expected.flat[wrong[0]]:.6g}"
    return f"{wrong.size} of {expected.size} values are wrong; {first}"
