"""The WebGPU provider. Compiling a plan takes only a Target; replaying one takes a device, and no compiler."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from weakref import ReferenceType, WeakSet, ref

from anygpu.errors import EPFail
from anygpu.graph.dtypes import Array, DType
from anygpu.providers.activity import active_activity
from anygpu.providers.base import Compiler, DeviceLost, Executable, Provider, Repeater, TensorData, Withdrawn
from anygpu.providers.webgpu import NAME
from anygpu.providers.webgpu.plan import Dispatch, Plan, Shader
from anygpu.providers.webgpu.report import note_replay
from anygpu.providers.webgpu.runtime.device import Device, open_device
from anygpu.providers.webgpu.runtime.memory import Memory
from anygpu.providers.webgpu.runtime.pinned import LostByPinning, pinned_of
from anygpu.providers.webgpu.runtime.profile import time_dispatches
from anygpu.providers.webgpu.runtime.replay import Replay
from anygpu.providers.webgpu.runtime.resubmission import resubmission
from anygpu.providers.webgpu.selfcheck.findings import Record
from anygpu.providers.webgpu.target import Target
from anygpu.store import Store
from anygpu.threads import Task, Workers, locked, members, new_lock

if TYPE_CHECKING:
    from anygpu.graph.graph import Graph
    from anygpu.graph.tensor import Tensor
    from anygpu.graph.weights import Weight

_reliever = Workers("anygpu-relieve", 1)


class WebGpuCompiler(Compiler):
    name = NAME
    variant_type = Plan

    def __init__(self, target: Target, forced_to_cpu: Set[str] = frozenset()) -> None:
        self.target = target
        self.plans_compiled = 0
        self._forced_to_cpu = forced_to_cpu

    def profile(self) -> Any:
        return self.target.encoded() | {"forced_to_cpu": sorted(self._forced_to_cpu)}

    def refusal(self, tensor: Tensor) -> str | None:
        from anygpu.providers.webgpu.compile import refusal

        if any(origin.name in self._forced_to_cpu for origin in tensor.origins):
            return "it is named in forceCpuNodeNames"
        return refusal(tensor)

    def disable_rewrites(self, names: Set[str]) -> None:
        self.target = replace(self.target, disabled=self.target.disabled.union(names))

    def compile(self, graph: Graph, symbols: list[int]) -> Plan:
        return self._plan(graph, symbols, lambda _: False)

    def _plan(self, graph: Graph, symbols: list[int], wants_stand_in: Callable[[Shader], bool]) -> Plan:
        from anygpu.providers.webgpu.compile import compile_graph

        plan = compile_graph(graph, self.target, symbols, self._on_shader, self._on_weights, wants_stand_in)
        self.plans_compiled += 1
        return plan

    def _on_shader(self, shader: Shader, fast_paths: Set[str]) -> None:
        """Told of each shader as soon as it is written."""

    def _on_weights(self, weights: list[Weight]) -> None:
        """Told of a plan's weights before its shaders are written."""


class WebGpuProvider(WebGpuCompiler, Provider):
    device: Device

    def __init__(self, device: Device, target: Target, forced_to_cpu: Set[str] = frozenset()) -> None:
        super().__init__(target, forced_to_cpu)
        self.device = device
        self.memory = Memory(device, target.limits)
        self.shares_memory = target.device.unified_memory
        self.flops = target.device.flops
        self.runs = 0
        # While this is set, each plan runs a second time with timestamps, and its dispatches' seconds come here.
        self.on_timed: Callable[[list[tuple[Dispatch, float]]], None] | None = None
        self._loaded: WeakSet[_Loaded] = WeakSet()
        self._renewing = new_lock()
        self._record = Record(device, None)
        self._complaints: list[str] = []  # that it has warned of

    def remember_in(self, store: Store | None) -> None:
        self._record = Record(self.device, store)
        self._heed_findings()

    def compile(self, graph: Graph, symbols: list[int]) -> Plan:
        return self._living_device().cancelling_pipelines(super().compile, graph, symbols)

    def compile_hurriedly(self, graph: Graph, symbols: list[int]) -> Plan:
        device = self._living_device()
        return device.cancelling_pipelines(self._plan, graph, symbols, lambda shader: not device.has_pipeline(shader))

    def load(self, variant: Any, graph: Callable[[], Graph], like: Executable | None) -> Executable:
        device = self._living_device()
        for shader in variant.shaders:  # ahead of the probes'
            device.start_pipeline(shader.stand_in or shader)
        check = self._record.start(device, self.target, set(variant.fast_paths) - variant.deferred_paths)
        try:
            loaded = _Loaded(self, variant, self.replay_of(variant))
        except DeviceLost:
            raise
        except EPFail:  # perhaps a fast path's shader that the driver refuses
            self._vet(variant, check)
            raise
        self._vet(variant, check)
        if variant.has_stand_ins and all(map(device.has_pipeline, variant.shaders)):  # from the driver's cache
            loaded.settle()
        self._loaded.add(loaded)
        return loaded

    def relieve_stand_ins(self, plan: Plan, device: Device, replay: ReferenceType[Replay]) -> None:
        """Once the driver has compiled the plan's own shaders, and their fast paths have passed the self-check."""
        try:
            self._vet(plan, self._record.start(device, self.target, plan.fast_paths))
            pipelines = [device.pipeline(shader) for shader in plan.shaders]
            if (living := replay()) is not None:
                device.exclusively(living.relieve_stand_ins, pipelines)
            plan.drop_stand_ins()
        except (Withdrawn, DeviceLost):  # the self-check has warned, or the next run reports it
            pass
        except EPFail as error:
            warnings.warn(f"anygpu keeps running slower shaders: {error}", RuntimeWarning, stacklevel=1)

    def replay_of(self, plan: Plan) -> Replay:
        device = self._living_device()
        return device.cancelling_pipelines(Replay, plan, device, self.memory, self.target.limits)

    def resident(self, data: TensorData) -> TensorData:
        self._living_device()
        return data if data.dtype.kind == "O" else self.memory.resident(data)

    def host_zeros(self, shape: tuple[int, ...], dtype: DType) -> Array | None:
        device = self._living_device()
        with suppress(LostByPinning):
            data = device.exclusively(lambda: pinned_of(device).zeros(math.prod(shape) * dtype.itemsize))
            return None if data is None else data.view(dtype).reshape(shape)
        return None

    def zeros(self, shape: tuple[int, ...], dtype: DType) -> TensorData:
        self._living_device()
        return self.memory.zeros(shape, dtype)

    def release(self) -> None:
        if not self.device.lost:
            self.device.exclusively(self.memory.release)

    def describe(self) -> str:
        return str(self.device.adapter)

    def memory_use(self) -> dict[str, int]:
        return self.memory.use()

    def _on_shader(self, shader: Shader, fast_paths: Set[str]) -> None:
        self.device.start_pipeline(shader.stand_in or shader)
        self._record.expect(self.device, self.target, fast_paths)

    def _on_weights(self, weights: list[Weight]) -> None:
        self.memory.expect(weights)

    def _vet(self, plan: Plan, check: Task[None] | None) -> None:
        if check is not None:
            check.result()
        self._heed_findings()
        if any(name.partition(" ")[0] in self.target.device.failed for name in plan.fast_paths):
            raise Withdrawn

    def _heed_findings(self) -> None:
        findings, failed = self._record.findings, self.target.device.failed
        if not failed.issuperset(findings.failed):
            self.target = self.target.with_device(failed=failed.union(findings.failed))
        for complaint in findings.complaints(self.describe()):
            if complaint not in self._complaints:
                warnings.warn(complaint, RuntimeWarning, stacklevel=1)
                self._complaints.append(complaint)

    def _living_device(self) -> Device:
        if self.device.lost:
            locked(self._renewing, self._renew)
        return self.device

    def _renew(self) -> None:
        if self.device.lost:
            for loaded in members(self._loaded):
                loaded.replay = None  # and with it the old weights, to make room
            device = open_device(self.device.listed)
            self.memory, self.device = Memory(device, self.target.limits), device


class _Loaded(Executable):
    def __init__(self, provider: WebGpuProvider, plan: Plan, replay: Replay) -> None:
        self._provider = provider
        self._plan = plan
        self.replay: Replay | None = replay
        self._relief: Task[None] | None = None
        self._ran_provisionally = False  # on stand-ins that will be relieved

    def run(self, symbols: list[int], inputs: Mapping[int, TensorData], keep: Sequence[bool]) -> list[TensorData]:
        if (replay := self.replay) is None or replay.device.lost:
            self.replay = replay = self._relief = None
            self.replay = replay = self._provider.replay_of(self._plan)
        with suppress(LostByPinning):
            results = replay.device.exclusively(self._run, replay, symbols, inputs, keep)
            if replay.has_stand_ins:  # not before the first run, from which the self-check would take Python's lock
                self._start_relief(replay)
            return results
        del replay  # and with it the old weights
        return self.run(symbols, inputs, keep)

    def repeater(self, feedback: Sequence[tuple[TensorData, TensorData]], watched: TensorData) -> Repeater | None:
        provider, runs = self._provider, self._provider.runs
        if self.replay is None or self._ran_provisionally or provider.on_timed is not None or active_activity():
            return None
        return resubmission(self.replay, provider.memory, feedback, watched, lambda: provider.runs == runs)

    def settle(self) -> None:
        if (replay := self.replay) is not None and replay.has_stand_ins:
            self._start_relief(replay).result()

    def _start_relief(self, replay: Replay) -> Task[None]:
        if self._relief is None:
            self._relief = _reliever.submit(self._provider.relieve_stand_ins, self._plan, replay.device, ref(replay))
        return self._relief

    def _run(
        self, replay: Replay, symbols: list[int], inputs: Mapping[int, TensorData], keep: Sequence[bool]
    ) -> list[TensorData]:
        provider = self._provider
        provider.runs += 1
        self._ran_provisionally = replay.has_stand_ins and (self._relief is None or self._relief.is_pending)
        results = replay.run(symbols, inputs, keep)
        if provider.on_timed is not None and replay.recording is not None:
            seconds = time_dispatches(replay.device, replay.recording)
            provider.on_timed([(replay.plan.dispatches[number], took) for number, took in seconds.items()])
        if activity := active_activity():
            note_replay(activity, replay, results)
        return results
