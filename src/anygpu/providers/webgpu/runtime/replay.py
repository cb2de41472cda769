"""Replaying a Plan. A run with the grids and buffers of a recent one finds its commands already encoded."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from anygpu.errors import InvalidArgument
from anygpu.graph.dtypes import UINT32, Array, DType, dtype_named
from anygpu.graph.formulas import picker
from anygpu.providers.base import TensorData
from anygpu.providers.webgpu.device_profile import Limits
from anygpu.providers.webgpu.plan import Plan
from anygpu.providers.webgpu.runtime.device import COPY_DST, MAP_READ, UNIFORM, Buffer, Device, Pipeline
from anygpu.providers.webgpu.runtime.memory import GpuArray, Memory, verdicts_of
from anygpu.providers.webgpu.runtime.pinned import LEAST_BYTES, pinned_of
from anygpu.providers.webgpu.runtime.transfer import Delivery, aligned, transfers_of, words
from anygpu.providers.webgpu.runtime.verdicts import ledger_of
from anygpu.providers.webgpu.submissions import Piece, submissions

_UNIFORM_ALIGNMENT = 256
# A growing cache cycles through two or three buffers for each output.
_KEPT_BIND_GROUPS = _KEPT_RECORDINGS = 4

Given = dict[int, Any]  # a run's buffers by number. Only one that is neither fetched nor the status may be a `Chain`
Bound = Sequence[tuple[Any, Any]]  # each dispatch's pipeline and bind group


class Roles(NamedTuple):
    """The plan's buffers by what a run does with them, given which outputs stay on the device."""

    keep: list[bool]
    new_results: list[int]
    pooled: list[tuple[int, Hashable]]  # each with its key in the pool
    fetched: tuple[int, ...]


@dataclass
class Sizes:
    """A plan's formulas at one set of symbols."""

    symbols: Hashable  # those that they depend on
    distinct: list[int]  # all the values that the rest follows from
    buffer_bytes: list[int]
    shapes: list[tuple[int, ...]]
    workgroups: tuple[int, ...]
    capacities: tuple[int, ...]  # only where they matter


@dataclass
class Recording:
    """All that one run submits, and where its results arrive."""

    submissions: list[list[Piece]]
    bound: Bound
    copies: list[tuple[Any, int, int]]  # a buffer's handle, and the offset and size of its copy
    parts: list[tuple[int, tuple[int, ...], DType]]
    staging: Any
    is_heavy: bool  # whether its work is more than one submission may hold
    encoded: list[Any] = field(default_factory=list)


class Replay:
    """It is made without the device's lock, since that takes long, and runs under it."""

    def __init__(self, plan: Plan, device: Device, memory: Memory, limits: Limits) -> None:
        self.plan = plan
        self.device = device
        self._memory = memory
        self._limits = limits
        shaders = [shader.stand_in or shader for shader in plan.shaders]
        self.has_stand_ins = shaders != plan.shaders
        for shader in (*shaders, *plan.shaders):  # the slow ones last
            device.start_pipeline(shader)
        self._weights = memory.weights(plan.weights)
        self._pipelines = [device.pipeline(shader) for shader in shaders]

        self._dtypes = [dtype_named(output.dtype) for output in plan.outputs]
        self._status = next((n for n, buffer in enumerate(plan.buffers) if buffer.kind == "status"), None)
        self._inputs = [(n, buffer.index) for n, buffer in enumerate(plan.buffers) if buffer.kind == "input"]
        self._overwriting = [(n, out.overwrites) for n, out in enumerate(plan.outputs) if out.overwrites is not None]
        blocks = [-(-4 * len(d.uniform_steps) // _UNIFORM_ALIGNMENT) * _UNIFORM_ALIGNMENT for d in plan.dispatches]
        self._blocks = list(zip(accumulate(blocks, initial=0), blocks))
        self._uniform = device.exclusively(Buffer, device, sum(blocks), UNIFORM | COPY_DST)
        self._uniform_words = np.zeros(self._uniform.size // 4, UINT32)
        places = [
            (offset // 4 + place, step)
            for dispatch, (offset, _) in zip(plan.dispatches, self._blocks)
            for place, step in enumerate(dispatch.uniform_steps)
        ]
        self._uniform_places = np.array([place for place, _ in places], np.intp)
        steps, self._uniform_sources = np.unique(np.array([step for _, step in places], np.intp), return_inverse=True)
        self._uniform_steps: list[int] = steps.tolist()

        shape_steps = (step for output in plan.outputs for step in output.shape_steps)
        byte_steps = (buffer.bytes_step for buffer in plan.buffers)
        self._loads = Counter((d.workgroups_step, d.capacity_step) for d in plan.dispatches)  # equal layers share one
        self._splits = any(dispatch.splits for dispatch in plan.dispatches)
        self._size_steps = sorted({*shape_steps, *byte_steps, *(step for steps in self._loads for step in steps)})

        self._bind_groups: list[dict[Hashable, Any]] = [{} for _ in plan.dispatches]
        self._bound: tuple[Hashable, Bound] = (None, [])
        self._used_symbols = picker(plan.formulas.symbols)
        self._sizes: Sizes | None = None
        self._roles: Roles | None = None  # the last run's
        self._recordings: dict[Hashable, Recording] = {}
        self.recording: Recording | None = None  # the last run's

    def relieve_stand_ins(self, pipelines: list[Pipeline]) -> None:
        """The bind groups stay, since a stand-in has its shader's layout."""
        self._bound, self._recordings = (None, []), {}
        self._pipelines, self.has_stand_ins = pipelines, False

    def run(self, symbols: list[int], inputs: Mapping[int, TensorData], keep: Sequence[bool]) -> list[TensorData]:
        device, memory, transfers = self.device, self._memory, transfers_of(self.device)
        sizes = self._sizes
        if sizes is None or sizes.symbols != self._used_symbols(symbols):
            sizes = self._resize(symbols)
        if self._roles is None or self._roles.keep != keep:
            self._roles = self._roles_for(keep)
        roles = self._roles
        total = sum(aligned(sizes.buffer_bytes[n]) for n in roles.fetched)
        if total > self._limits.buffer_bytes:  # too much to fetch at once
            on_device = self.run(symbols, inputs, [True] * len(keep))
            return [result if kept else np.asarray(result) for result, kept in zip(on_device, keep)]

        # Outputs are the first buffers of a plan.
        results: list[Any] = [None] * len(keep)
        given: Given = {}
        unchecked: list[GpuArray] = []
        # Pinning takes longer than it saves once, so it waits for a second run.
        pins, held, uploads = total > 0 and self.recording is not None, list[object](), []
        for n, slot in self._inputs:
            data = inputs[slot]
            if isinstance(data, GpuArray) and data.buffer.device is device:
                given[n] = data.buffer
                if data.verdict is not None:
                    unchecked.append(data)
            else:
                given[n] = memory.pooled(("input", slot), sizes.buffer_bytes[n])
                if pins:
                    uploads += transfers.upload_for_a_wait(given[n], np.asarray(data), held)
                else:
                    transfers.upload(given[n], np.asarray(data))
        repeated = _repeated(inputs) if self._overwriting else ()
        for n, slot in self._overwriting:
            if isinstance(data := inputs[slot], GpuArray) and data.verdict is not None and data.buffer.device is device:
                unchecked.append(data)
            result = results[n] = memory.writable(inputs[slot], is_needed=id(inputs[slot]) in repeated, role=n)
            given[n], result.is_fixed_cache = result.buffer, True
        for n in roles.new_results:
            result = results[n] = memory.array(sizes.shapes[n], self._dtypes[n], sizes.buffer_bytes[n], role=n)
            given[n] = result.buffer
        for n, key in roles.pooled:
            given[n] = memory.pooled(key, sizes.buffer_bytes[n])

        staged = roles.fetched
        delivered = self._lend_results(staged, sizes, given, results) if pins and total >= LEAST_BYTES else {}
        if delivered:
            staged = tuple(n for n in staged if n not in delivered)
            total = sum(aligned(sizes.buffer_bytes[n]) for n in staged) + aligned(4)
        staging = transfers.readback(total)
        recording, steady = self._recording_for(sizes, staged, given, staging)
        encoded, recording.encoded = recording.encoded, []
        for number, commands in enumerate(encoded or self._encode(recording, given), 1):
            delivers = delivered and number == len(recording.submissions)
            after = [transfers.delivery(delivered.values(), staging, total - aligned(4))] if delivers else []
            device.submit(*uploads, commands, *after)
            uploads = []
        if total:
            staging.start_mapping(MAP_READ, total)
        transfers.ready_staging()
        if steady:
            recording.encoded = list(self._encode(recording, given))
        if total:
            arrays = transfers.receive(staging, total, recording.parts)
        else:
            arrays = [np.empty(shape, dtype) for _, shape, dtype in recording.parts]
        if not roles.fetched:
            if unchecked or self._status is not None:
                status = None if self._status is None else given[self._status]
                verdict = ledger_of(device).defer(status, self.plan.checks, verdicts_of(unchecked))
                for result in results:
                    result.verdict = verdict
            return results
        if unchecked:
            ledger_of(device).checked_fetch([], verdicts_of(unchecked))
        if self._status is not None and (failed := int(arrays.pop())):
            raise InvalidArgument(self.plan.checks[failed - 1])
        for n, array in zip(staged, arrays):
            results[n] = array
        return results

    def _lend_results(
        self, fetched: Sequence[int], sizes: Sizes, given: Given, results: list[Any]
    ) -> dict[int, Delivery]:
        """Puts arrays in pinned memory among the `results`, for the large ones, and gives the copies to them."""
        copies = {}
        for n in fetched:
            if (size := sizes.buffer_bytes[n]) >= LEAST_BYTES and (lent := pinned_of(self.device).lend(size)):
                results[n] = lent[1].view(self._dtypes[n]).reshape(sizes.shapes[n])
                copies[n] = given[n], lent[0], size
        return copies

    def _roles_for(self, keep: Sequence[bool]) -> Roles:
        new = [n for n, kept in enumerate(keep) if kept and self.plan.outputs[n].overwrites is None]
        results = {*new, *dict(self._overwriting)}
        pooled: list[tuple[int, Hashable]] = [
            (n, (buffer.kind, buffer.index))
            for n, buffer in enumerate(self.plan.buffers)
            if buffer.kind not in ("weight", "input") and n not in results
        ]
        fetched = [n for n, kept in enumerate(keep) if not kept]
        if fetched and self._status is not None:  # alone, it is not worth a wait
            fetched.append(self._status)
        return Roles(list(keep), new, pooled, tuple(fetched))

    def _recording_for(
        self, sizes: Sizes, fetched: tuple[int, ...], buffers: Given, staging: Buffer
    ) -> tuple[Recording, bool]:
        """Also tells whether an earlier run made it, so that a later one is likely to want it too."""
        # The order of `buffers` follows from which ones are fetched.
        serials = tuple([buffer.serial for buffer in buffers.values()]), fetched
        shapes = tuple(sizes.shapes[n] for n in fetched if n != self._status)
        key = (serials, staging.serial, shapes, sizes.workgroups, sizes.capacities)
        recording = self._recordings.get(key)
        steady = recording is not None
        if recording is None:
            if len(self._recordings) >= _KEPT_RECORDINGS:
                del self._recordings[next(iter(self._recordings))]
            recording = self._recordings[key] = self._record(sizes, buffers, serials, fetched, staging)
        self.recording = recording
        return recording, steady

    def _resize(self, symbols: list[int]) -> Sizes:
        plan, values = self.plan, self.plan.formulas.evaluate(symbols)
        before, self._sizes = self._sizes, None
        if self._uniform_steps:
            uniforms: Array = np.array([values[step] & 0xFFFFFFFF for step in self._uniform_steps], UINT32)
            self._uniform_words[self._uniform_places] = uniforms[self._uniform_sources]
            self.device.write(self._uniform, self._uniform_words)
        distinct = [values[step] for step in self._size_steps]
        if before is not None and before.distinct == distinct:  # as for each token with a fixed cache
            before.symbols, self._sizes = self._used_symbols(symbols), before
            return before
        load = sum([times * values[count] / values[capacity] for (count, capacity), times in self._loads.items()])
        self._sizes = Sizes(
            self._used_symbols(symbols),
            distinct,
            [values[buffer.bytes_step] for buffer in plan.buffers],
            [tuple(map(values.__getitem__, output.shape_steps)) for output in plan.outputs],
            tuple([values[dispatch.workgroups_step] for dispatch in plan.dispatches]),
            tuple([values[d.capacity_step] for d in plan.dispatches]) if load > 1 or self._splits else (),
        )
        return self._sizes

    def _record(
        self,
        sizes: Sizes,
        buffers: Given,
        serials: Hashable,
        fetched: Sequence[int],
        staging: Buffer,
    ) -> Recording:
        dispatches, pipelines = self.plan.dispatches, self._pipelines
        if self._bound[0] != serials:
            bound = [(pipelines[d.shader].handle, self._bind_group(n, buffers)) for n, d in enumerate(dispatches)]
            self._bound = serials, bound
        batches = submissions(dispatches, sizes.workgroups, sizes.capacities, self._limits.workgroups_per_dimension)
        offsets = list(accumulate((aligned(sizes.buffer_bytes[n]) for n in fetched), initial=0))
        copies = [(buffers[n].handle, offset, words(sizes.buffer_bytes[n])) for n, offset in zip(fetched, offsets)]
        parts = [
            (offset, (), UINT32) if n == self._status else (offset, sizes.shapes[n], self._dtypes[n])
            for n, offset in zip(fetched, offsets)
        ]
        copies = [copy for copy in copies if copy[2]]
        return Recording(batches, self._bound[1], copies, parts, staging.handle, bool(sizes.capacities))

    def _bind_group(self, number: int, variable: Given) -> Any:
        dispatch, kept = self.plan.dispatches[number], self._bind_groups[number]
        key = tuple(variable[n].serial for n in dispatch.buffers if n in variable)
        if key not in kept:
            if len(kept) >= _KEPT_BIND_GROUPS:
                del kept[next(iter(kept))]
            buffers = [variable.get(n) or self._weights[self.plan.buffers[n].index] for n in dispatch.buffers]
            ranges = [(self._uniform, *self._blocks[number])] if dispatch.uniform_steps else []
            starts, most = dispatch.offsets or [0] * len(buffers), self._limits.binding_bytes
            ranges += [buffer.bound(start, most) for buffer, start in zip(buffers, starts)]
            kept[key] = self.device.bind_group(self._pipelines[dispatch.shader], ranges)
        return kept[key]

    def _encode(self, recording: Recording, buffers: Given) -> Iterator[Any]:
        """Yields the run's command buffers, each as soon as it is complete."""
        device, lib, batches = self.device, self.device.lib, recording.submissions
        for batch in batches:
            encoder = device.encoder()
            if batch is batches[0] and self._status is not None:
                lib.wgpuCommandEncoderClearBuffer(encoder, buffers[self._status].handle, 0, 4)
            encode_pass(device, encoder, batch, recording.bound, device.ffi.NULL)
            if batch is batches[-1]:
                for source, offset, count in recording.copies:
                    lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, source, 0, recording.staging, offset, count)
            yield device.finish(encoder)


def encode_pass(device: Device, encoder: Any, pieces: Sequence[Piece], bound: Bound, descriptor: Any) -> None:
    lib, nothing = device.lib, device.ffi.NULL
    set_pipeline, set_group = lib.wgpuComputePassEncoderSetPipeline, lib.wgpuComputePassEncoderSetBindGroup
    dispatch = lib.wgpuComputePassEncoderDispatchWorkgroups
    compute = lib.wgpuCommandEncoderBeginComputePass(encoder, descriptor)
    for number, columns, rows in pieces:
        pipeline, group = bound[number]
        set_pipeline(compute, pipeline)
        set_group(compute, 0, group, 0, nothing)
        dispatch(compute, columns, rows, 1)
    lib.wgpuComputePassEncoderEnd(compute)
    lib.wgpuComputePassEncoderRelease(compute)


def _repeated(inputs: Mapping[int, TensorData]) -> set[int]:
    """The identities of the tensors at several slots, such as one that a loop has passed on."""
    identities = [*map(id, inputs.values())]
    if len(set(identities)) == len(identities):
        return set()
    return {identity for identity, count in Counter(identities).items() if count > 1}
