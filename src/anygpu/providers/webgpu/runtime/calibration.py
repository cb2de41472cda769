"""Timing a device for half a second, to correct what `families.py` guesses of it.

A GPU that is busy, hot or idling is slower than it can be, and never faster. So a rate is the best of its samples, and
a stored one gives way only to one that is far higher. It is timed again after an hour, and then ever more rarely.
"""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from anygpu.errors import EPFail
from anygpu.graph.dtypes import UINT32
from anygpu.graph.weights import digest
from anygpu.providers.base import OutOfMemory
from anygpu.providers.webgpu.device_profile import DeviceProfile, MatrixShape
from anygpu.providers.webgpu.families import UNKNOWN, family_of, with_family
from anygpu.providers.webgpu.plan import Shader
from anygpu.providers.webgpu.runtime.device import COPY_DST, COPY_SRC, STORAGE, UNIFORM, Buffer, Device
from anygpu.providers.webgpu.runtime.replay import encode_pass
from anygpu.providers.webgpu.runtime.transfer import transfers_of
from anygpu.store import Store

_FORMAT = 1
_SECONDS = 0.4  # an idle card takes nearly this long to reach its full clock
_MOST_SECONDS = 0.8
_SAMPLE_SECONDS = 0.008  # or longer, so that a submission and its wait count for little
_WORKGROUPS = 4096  # many for each compute unit
_COPIED_BYTES = 64 << 20  # to and from, more than most caches hold
_MANY_QUADS = 48  # 192 registers: with them, a thread has more than 128 or it spills
_FRAGMENTS = 8
_PRODUCT_SHARE = 0.55  # of the multipliers' peak. An H200's large products reach 37 of 67 TFLOP/s
_UNITS_SHARE = 0.7  # of the matrix units' peak, which gives an H100 the speed that the table has
_FACTOR_AND_TERM = np.array([0.5, 1], np.float32).view(UINT32)
_FAR_HIGHER = 1.3
_FIRST_PAUSE, _LONGEST_PAUSE = 3600.0, 30 * 86400.0


class Rates(NamedTuple):
    """Per second."""

    all_units: float  # FLOP
    one_unit: float  # FLOP of a lone workgroup
    copying: float  # bytes
    many_registers: float = 0  # FLOP of threads that each hold `_MANY_QUADS`. Timed only for an unknown family
    matrices: float = 0  # FLOP of the matrix units in f16, likewise


class Record(NamedTuple):
    rates: Rates
    timed_at: float
    pause: float  # until it is timed again


_known: dict[str, Rates | None] = {}  # a process keeps its first answer, so that its sessions agree


def calibrated(device: Device, source: str, *, cached: bool) -> DeviceProfile:
    """`source` is the option `deviceProfile`. Without `cached`, this neither reads nor writes the cache."""
    adapter = device.adapter
    family = UNKNOWN if source == "timed" else family_of(adapter.identity)
    if source == "table" or (source == "auto" and (family.is_timed or device.profile.is_software)):
        return device.profile
    key = repr((_FORMAT, *adapter.key, family is UNKNOWN))
    if (name := f"{digest(key.encode())}.rates") not in _known:
        store = Store.of_user() if cached else None
        _known[name] = _kept(store, name, lambda: measure(device, registers=family is UNKNOWN))
    profile, rates = with_family(device.profile, family), _known[name]
    return corrected(profile, rates) if rates else profile


def corrected(profile: DeviceProfile, rates: Rates) -> DeviceProfile:
    """In coarse steps, so that a calibration that is made again mostly gives the same plans and keys."""
    is_roomy = rates.many_registers > rates.all_units / 2
    unit = profile.unit._replace(thread_registers=255) if is_roomy else profile.unit
    if rates.matrices:
        unit = unit._replace(
            matrix_speed=_coarse(_UNITS_SHARE / _PRODUCT_SHARE * rates.matrices / rates.all_units, steps=2)
        )
    return replace(
        profile,
        unit=unit,
        compute_units=max(round(_coarse(rates.all_units / rates.one_unit, steps=4)), 1),
        flops=_coarse(_PRODUCT_SHARE * rates.all_units, steps=2),
        bandwidth=_coarse(rates.copying, steps=2),
    )


def _coarse(value: float, steps: int) -> float:
    """Rounded to so many steps between one power of two and the next."""
    step = 2.0 ** math.floor(math.log2(value)) / steps
    return round(value / step) * step


def _kept(store: Store | None, name: str, measured: Callable[[], Rates | None]) -> Rates | None:
    now, old = time.time(), store and _read(store, name)
    if old and 0 <= now - old.timed_at < old.pause:
        return old.rates
    if (rates := measured()) is None:
        return old.rates if old else None
    new = Record(rates, now, _FIRST_PAUSE)
    if old and any(rate > _FAR_HIGHER * before for rate, before in zip(rates, old.rates)):
        new = Record(Rates(*map(max, rates, old.rates)), now, _FIRST_PAUSE)
    elif old:
        new = Record(old.rates, now, min(8 * old.pause, _LONGEST_PAUSE))
    if store:
        store.write(name, json.dumps(new).encode())
    return new.rates


def _read(store: Store, name: str) -> Record | None:
    if (data := store.read(name)) is None:
        return None
    rates, *times = json.loads(data.tobytes())
    return Record(Rates(*rates), *times)


def measure(device: Device, *, registers: bool) -> Rates | None:
    """Nothing if the device is too busy, has no memory to spare, or does no work, as a mock of one."""
    limits = device.profile.limits
    threads = min(512, limits.invocations)
    shaders = [_multiplying(threads, quads=4, rounds=4), _COPYING]
    shaders += [_multiplying(128, _MANY_QUADS, rounds=1)] * registers
    shape = device.profile.matrix_shape if registers and "subgroup-size-control" in device.profile.features else None
    shaders += [_on_matrix_units(shape)] if shape and shape.operands == "f16" else []
    for shader in shaders:
        device.start_pipeline(shader)
    try:
        probes = [
            _Multiplying(device, shaders[0], _WORKGROUPS, 2 * 64 * threads),
            _Multiplying(device, shaders[0], 1, 2 * 64 * threads),
            _Copying(device),
            *(_Multiplying(device, shader, _WORKGROUPS, 2 * 4 * _MANY_QUADS * 128) for shader in shaders[2:3]),
        ]
        if shape and shaders[3:]:
            work = 2 * _FRAGMENTS * math.prod(shape[:3]) * 128 // shape.subgroup
            with suppress(EPFail):  # a driver that refuses the units is for the self-check to report
                probes.append(_Multiplying(device, shaders[3], _WORKGROUPS, work))
        start, round_trip = time.perf_counter(), math.inf
        # In turns, so that all meet the same clock. The first rounds find how much work makes a sample.
        while (spent := time.perf_counter() - start) < _SECONDS or any(probe.samples < 2 for probe in probes):
            round_trip = min(round_trip, device.exclusively(probes[0].round_trip))
            seconds = max(_SAMPLE_SECONDS, 8 * round_trip)
            if spent > _MOST_SECONDS or not all(device.exclusively(probe.sample, seconds) for probe in probes):
                return None
    except OutOfMemory:
        return None
    return Rates(*(probe.rate for probe in probes))


class _Probe:
    """Repeats some work, as often as makes a sample."""

    most_turns: int

    def __init__(self, device: Device, shader: Shader, sizes: list[int], work: float) -> None:
        self.device, self.work = device, work  # of a turn
        self.pipeline = device.pipeline(shader)
        self.turns, self.samples, self.rate = 1, 0, 0.0
        usages = [(UNIFORM if access == "uniform" else STORAGE | COPY_SRC) | COPY_DST for access in shader.bindings]
        self.buffers = [device.exclusively(Buffer, device, size, usage) for size, usage in zip(sizes, usages)]
        ranges = [(buffer, 0, buffer.size) for buffer in self.buffers]
        self.group = device.exclusively(device.bind_group, self.pipeline, ranges)

    def dispatches(self) -> list[int]:
        """The workgroups of each. They end by leaving the number of turns at the start of the last buffer."""
        raise NotImplementedError

    def round_trip(self) -> float:
        """The seconds of a sample without work."""
        start = time.perf_counter()
        self._turns_made()
        return time.perf_counter() - start

    def _turns_made(self) -> int:
        return int(transfers_of(self.device).download([(self.buffers[-1], (), UINT32)])[0])

    def sample(self, wanted_seconds: float) -> bool:
        """Whether the device did the work."""
        device, encoder = self.device, self.device.encoder()
        device.write(self.buffers[0], np.array([self.turns, *_FACTOR_AND_TERM], UINT32))
        pieces = [(0, count, 1) for count in self.dispatches()]
        encode_pass(device, encoder, pieces, [(self.pipeline.handle, self.group)], device.ffi.NULL)
        finished, start = device.finish(encoder), time.perf_counter()
        device.submit(finished)
        turns, seconds = self._turns_made(), time.perf_counter() - start
        if turns != self.turns:
            return False
        self.rate = max(self.rate, self.turns * self.work / seconds)
        # By the best rate, so that one slow sample does not make the rest short.
        wanted = min(math.ceil(wanted_seconds * self.rate / self.work), self.most_turns)
        self.samples += wanted < 1.5 * self.turns
        self.turns = wanted
        return True


class _Multiplying(_Probe):
    most_turns = 60_000  # old lavapipe ends longer loops

    def __init__(self, device: Device, shader: Shader, workgroups: int, work: int) -> None:
        super().__init__(device, shader, [16, 16], workgroups * work)
        self.workgroups = workgroups

    def dispatches(self) -> list[int]:
        return [self.workgroups]


class _Copying(_Probe):
    most_turns = 512

    def __init__(self, device: Device) -> None:
        super().__init__(device, _COPYING, [_COPIED_BYTES] * 2, 2 * _COPIED_BYTES)

    def dispatches(self) -> list[int]:
        return [_COPIED_BYTES // (16 * 128)] * self.turns


_COPYING = Shader(
    """@group(0) @binding(0) var<storage, read> source: array<vec4<u32>>;
@group(0) @binding(1) var<storage, read_write> result: array<vec4<u32>>;
@compute @workgroup_size(128)
fn main(@builtin(global_invocation_id) place: vec3<u32>) { result[place.x] = source[place.x]; }
""",
    ["read", "write"],
)


def _multiplying(threads: int, quads: int, rounds: int) -> Shader:
    """Chains of multiply-adds that do not wait for each other, on values that no compiler can know."""
    names = [f"x{number}" for number in range(quads)]
    lines = [
        "struct Given { turns: u32, factor: f32, term: f32 }",
        "@group(0) @binding(0) var<uniform> given: Given;",
        "@group(0) @binding(1) var<storage, read_write> result: array<u32>;",
        f"@compute @workgroup_size({threads})",
        "fn main(@builtin(global_invocation_id) place: vec3<u32>) {",
        "  let factor = vec4(given.factor);",
        "  let term = vec4(given.term);",
        *(f"  var {x} = vec4<f32>(place.xxxx + vec4(0u, 1u, 2u, 3u) + {4 * n}u);" for n, x in enumerate(names)),
        "  for (var turn = 0u; turn < given.turns; turn++) {",
        *(f"    {x} = fma({x}, factor, term);" for x in names * rounds),
        "  }",
        *(f"  x0 += {x};" for x in names[1:]),
        "  if place.x == 0u || any(x0 < vec4(0.0)) { result[0] = select(0u, given.turns, all(x0 > vec4(0.0))); }",
        "}",
    ]
    return Shader("\n".join(lines), ["uniform", "write"])


def _on_matrix_units(shape: MatrixShape) -> Shader:
    """As `_multiplying`. The operands are ones, so a sum that is not positive never occurs, which no compiler knows."""
    rows, columns, depth, subgroup, _ = shape
    names, result = [f"x{number}" for number in range(_FRAGMENTS)], f"subgroup_matrix_result<f32, {columns}, {rows}>"
    lines = [
        "enable f16; enable subgroups; enable subgroup_size_control; enable chromium_experimental_subgroup_matrix;",
        "struct Given { turns: u32, factor: f32, term: f32 }",
        "@group(0) @binding(0) var<uniform> given: Given;",
        "@group(0) @binding(1) var<storage, read_write> result: array<u32>;",
        f"var<workgroup> sums: array<f32, {_FRAGMENTS * rows * columns}>;",
        f"@compute @workgroup_size(128) @subgroup_size({subgroup})",
        "fn main(@builtin(global_invocation_id) place: vec3<u32>) {",
        f"  let a = subgroup_matrix_left<f16, {depth}, {rows}>(f16(given.term));",
        f"  let b = subgroup_matrix_right<f16, {columns}, {depth}>(f16(given.term));",
        *(f"  var {x} = {result}(given.factor + {n}.0);" for n, x in enumerate(names)),
        "  for (var turn = 0u; turn < given.turns; turn++) {",
        *(f"    {x} = subgroupMatrixMultiplyAccumulate(a, b, {x});" for x in names),
        "  }",
        *(
            f"  subgroupMatrixStore<row_major>(&sums, {n * rows * columns}u, {x}, {columns}u);"
            for n, x in enumerate(names)
        ),
        "  workgroupBarrier();",
        f"  let is_right = sums[(place.x + given.turns) % {_FRAGMENTS * rows * columns}u] > 0.0;",
        "  if place.x == 0u || !is_right { result[0] = select(0u, given.turns, is_right); }",
        "}",
    ]
    return Shader("\n".join(lines), ["uniform", "write"])
