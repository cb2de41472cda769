"""A session's memory on its device: weights, scratch buffers, and the tensors that stay there between runs."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from anygpu.graph.dtypes import Array, DType
from anygpu.graph.weights import Weight
from anygpu.providers.activity import noted
from anygpu.providers.base import DeviceArray, DeviceLost, Download, OutOfMemory, TensorData
from anygpu.providers.webgpu.device_profile import Limits
from anygpu.providers.webgpu.runtime.chain import Buffers, Chain
from anygpu.providers.webgpu.runtime.copying import THREADS, as_bytes
from anygpu.providers.webgpu.runtime.device import COPY_DST, COPY_SRC, STORAGE, Buffer, Device
from anygpu.providers.webgpu.runtime.transfer import transfers_of, words
from anygpu.providers.webgpu.runtime.verdicts import Verdict, ledger_of
from anygpu.threads import Task, Workers

_USAGE = STORAGE | COPY_SRC | COPY_DST
# Buffers of dropped results wait for the next run, whose bind groups then already exist. Up to this many bytes.
_SPARE_BYTES = 256 << 20
# Weights are laid out on several threads, but not much further ahead of the upload than this.
_PACKING_BYTES = 256 << 20
_UPLOADED_IN_A_TURN = 16 << 20
_WORTH_A_THREAD = 64 << 10
_packers = Workers("anygpu-pack", THREADS)


class GpuArray(DeviceArray):
    _owner: Memory | None = None
    verdict: Verdict | None = None  # of the checks that it rests on, unless they are known to have passed
    is_fixed_cache = False  # which, as after any failed run, serves on once the error has been raised

    def __init__(
        self, buffer: Buffers, shape: tuple[int, ...], dtype: DType, owner: Memory | None = None, role: int = 0
    ) -> None:
        self.buffer = buffer
        self.device = buffer.device
        self.shape = shape
        self.dtype = dtype
        self._role = role
        self._owner = owner

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:  # modules may be cleared by then
        if self._owner is not None and not is_exiting():
            self._owner.give_back(self.buffer, self._role)

    def fetch(self, arrays: Sequence[Any]) -> list[Array]:
        device = self.buffer.device
        if any(array.buffer.device is not device for array in arrays):
            return [array.numpy() for array in arrays]
        if device.lost:
            raise DeviceLost(
                f"a value of {self.dtype.name}{list(self.shape)} was on {device.adapter.name} when that device was "
                "lost, and is gone: give it new contents, or compute it again"
            )
        wanted = [(array.buffer, array.shape, array.dtype) for array in arrays]
        with noted("read-back", ", ".join(f"{dtype.name}{list(shape)}" for _, shape, dtype in wanted)):
            return device.exclusively(lambda: ledger_of(device).checked_fetch(wanted, verdicts_of(arrays)))

    def start_download(self) -> Download:
        device, wanted = self.buffer.device, (self.buffer, self.shape, self.dtype)
        if isinstance(self.buffer, Chain):
            return super().start_download()
        finish = device.exclusively(lambda: ledger_of(device).start_checked_fetch(wanted, verdicts_of([self])))
        return partial(device.exclusively, finish)

    def check(self) -> None:
        for verdict in verdicts_of([self]):
            verdict.check()


def verdicts_of(arrays: Iterable[GpuArray]) -> dict[Verdict, None]:
    return {
        verdict: None
        for array in arrays
        if (verdict := array.verdict) is not None
        and not verdict.has_passed
        and not (array.is_fixed_cache and verdict.error and verdict.error.is_reported)
    }


def _packed(weight: Weight) -> Array:
    return as_bytes(weight.load())


class Memory:
    """Shared by all the session's plans."""

    def __init__(self, device: Device, limits: Limits) -> None:
        self._device = device
        self._limits = limits
        self._weights: WeakValueDictionary[str, Buffers] = WeakValueDictionary()  # plans keep theirs alive
        self._pool: dict[Hashable, Buffers] = {}
        self._spare: dict[tuple[int, int], list[Buffers]] = {}
        self._spare_bytes = 0
        self._uploader = Workers("anygpu-upload", 1)
        self._expected: list[Task[list[Buffers]]] = []  # they keep their weights alive until a plan does

    def allocate(self, size: int, wanted: int = 0) -> Buffers:
        """At least `size` bytes, and `wanted` if a binding holds that."""
        if size > self._limits.buffer_bytes:
            return Chain(self._device, size, _USAGE, self._limits)
        if (roomy := min(wanted, self._limits.binding_bytes)) > size:
            with suppress(OutOfMemory):
                return Buffer(self._device, roomy, _USAGE)
        return Buffer(self._device, size, _USAGE)

    def release(self) -> None:
        """Give up all that a run can make again."""
        self._pool, self._spare, self._spare_bytes, self._expected = {}, {}, 0, []

    def expect(self, weights: Sequence[Weight]) -> None:
        """Upload on another thread what `weights` will soon be asked for. That then reports any failure."""

        def upload() -> list[Buffers]:
            with suppress(Exception):
                return self._all_uploaded(weights)
            return []

        if sum(weight.nbytes for weight in weights if weight.key not in self._weights) >= _WORTH_A_THREAD:
            self._expected.append(self._uploader.submit(upload))

    def weights(self, weights: Sequence[Weight]) -> list[Buffers]:
        expected, self._expected = self._expected, []
        for task in expected:
            task.wait()
        return self._all_uploaded(weights)

    def _all_uploaded(self, weights: Sequence[Weight]) -> list[Buffers]:
        found = {weight: buffer for weight in weights if (buffer := self._weights.get(weight.key)) is not None}
        missing = [weight for weight in dict.fromkeys(weights) if weight not in found]
        self._device.check_room(sum(weight.nbytes for weight in missing))
        while missing:
            batch, size = [], 0
            while missing and size < _PACKING_BYTES:
                batch.append(missing.pop())
                size += batch[-1].size * batch[-1].dtype.itemsize
            packing = [_packers.submit(_packed, weight) for weight in batch]
            for weight in batch:
                # It counts as uploaded only once it is.
                found[weight] = self._weights[weight.key] = self._uploaded_in_turns(packing.pop(0).result())
        return [found[weight] for weight in weights]

    def pooled(self, key: Hashable, size: int) -> Buffers:
        """The buffer for one role in any plan. It grows by doubling, so bind groups seldom have to be remade."""
        buffer = self._pool.get(key)
        if buffer is None or buffer.size < size:
            buffer = self._pool[key] = self.allocate(size, 0 if buffer is None else 2 * buffer.size)
        return buffer

    def array(self, shape: tuple[int, ...], dtype: DType, size: int, role: int) -> GpuArray:
        """A result that stays on the device. Each `role` gets its own buffers back, so that bind groups recur."""
        capacity = max(1 << (size - 1).bit_length(), 256) if size < _SPARE_BYTES // 4 else size
        if spare := self._spare.get((role, capacity)):
            buffer = spare.pop()
            self._spare_bytes -= buffer.size
        else:
            buffer = self.allocate(size, capacity)
        return GpuArray(buffer, shape, dtype, self, role)

    def resident(self, data: TensorData) -> GpuArray:
        if isinstance(data, GpuArray) and data.buffer.device is self._device:
            return data
        host = np.asarray(data)
        return GpuArray(self._device.exclusively(self._uploaded, host), host.shape, host.dtype)

    def zeros(self, shape: tuple[int, ...], dtype: DType) -> GpuArray:
        """WebGPU clears each new buffer."""
        return GpuArray(self._device.exclusively(self.allocate, math.prod(shape) * dtype.itemsize), shape, dtype)

    def pool(self) -> dict[Hashable, Buffers]:
        """The pooled buffers as they are now. Whoever holds these keeps them through a `release`."""
        return dict(self._pool)

    def writable(self, data: TensorData, *, is_needed: bool, role: int) -> GpuArray:
        """`data` on the device for a run to overwrite: a copy, if it `is_needed` as it is, or has other owners."""
        array = self.resident(data)
        if array is not data or not (is_needed or array.is_shared):
            return array
        size = math.prod(array.shape) * array.dtype.itemsize
        copy = self.array(array.shape, array.dtype, size, role)
        transfers_of(self._device).duplicate(array.buffer, copy.buffer, words(size))
        return copy

    def _uploaded(self, array: Array) -> Buffers:
        buffer = self.allocate(array.nbytes)
        transfers_of(self._device).upload(buffer, array)
        return buffer

    def _uploaded_in_turns(self, data: Array) -> Buffers:
        """Other sessions' runs get the device in between."""
        device = self._device
        buffer = device.exclusively(self.allocate, data.size)
        for start in range(0, data.size, _UPLOADED_IN_A_TURN):
            device.give_way()
            device.exclusively(transfers_of(device).upload, buffer, data[start:][:_UPLOADED_IN_A_TURN], start)
        return buffer

    def use(self) -> dict[str, int]:
        weights = sum(buffer.size for buffer in list(self._weights.values()))
        return {"weights": weights, "working": sum(buffer.size for buffer in self._pool.values()) + self._spare_bytes}

    def give_back(self, buffer: Buffers, role: int) -> None:
        if buffer.size <= _SPARE_BYTES // 4:
            if self._spare_bytes + buffer.size > _SPARE_BYTES:  # mostly sizes that a cache has outgrown
                self._spare, self._spare_bytes = {}, 0
            self._spare.setdefault((role, buffer.size), []).append(buffer)
            self._spare_bytes += buffer.size
