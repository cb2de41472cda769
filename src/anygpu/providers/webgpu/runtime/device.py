"""One WebGPU device, shared by all sessions on its adapter. Callers hold its lock, except to compile pipelines."""

from __future__ import annotations

import sys
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from anygpu.errors import EPFail
from anygpu.graph.dtypes import Array
from anygpu.providers.base import DeviceLost, OutOfMemory
from anygpu.providers.webgpu.plan import Access, Shader
from anygpu.providers.webgpu.runtime import binding as bindings
from anygpu.providers.webgpu.runtime import headroom
from anygpu.providers.webgpu.runtime.aborts import ShelteredCall
from anygpu.providers.webgpu.runtime.adapters import Adapter, profile_for, renewed
from anygpu.threads import Task, locked, new_lock

T = TypeVar("T")

MAP_READ, MAP_WRITE, COPY_SRC, COPY_DST, UNIFORM, STORAGE, QUERY_RESOLVE = 1, 2, 4, 8, 64, 128, 512

_KEPT_PIPELINES = 2048
_WORTH_ASKING = 64 << 20  # bytes, for which the system is asked whether it has them
# A watchdog lets two seconds pass before it resets a GPU, so one that has just finished some work is not lost.
_TRUSTED_SECONDS = 0.5
_BINDING_TYPES = {"uniform": "uniform", "read": "read-only-storage", "write": "storage"}
_serials = count()


class Pipeline(NamedTuple):
    handle: Any
    layout: Any
    owner: Any  # the binding's object, which keeps the handle alive


class _Mapping:
    """The base of an array of a buffer's mapped bytes, which keeps the buffer alive."""

    def __init__(self, buffer: Buffer, address: int, size: int) -> None:
        self._buffer = buffer
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (address, False)}


class Buffer:
    """Its memory is freed as soon as it is dropped, even if a cached bind group still names it."""

    def __init__(self, device: Device, size: int, usage: int, *, mapped: bool = False) -> None:
        ffi, lib = device.ffi, device.lib
        self.device = device
        self.size = max(-(-size // 16) * 16, 16)  # kernels read and write whole vec4s
        self.serial = next(_serials)
        device.check_room(self.size)
        descriptor = ffi.new("WGPUBufferDescriptor *", {"usage": usage, "size": self.size, "mappedAtCreation": mapped})
        try:
            self.handle = device.checked.wgpuDeviceCreateBuffer(device.handle, descriptor)
        except device.binding.module.GPUError as error:
            device.check_not_lost()
            raise OutOfMemory(f"{device.adapter.name} cannot allocate {size:,} bytes ({str(error).strip()})") from None
        self._status = ffi.new("int *")
        self._mapping: Any = None
        self.is_mapped = mapped  # or about to be
        device.allocated += self.size
        device.untouched += self.size
        self._free = (lib.wgpuBufferDestroy, lib.wgpuBufferRelease)
        device.peak_allocated = max(device.peak_allocated, device.allocated)

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:  # modules may be cleared by then
        if hasattr(self, "_free") and not is_exiting():
            self.device.allocated -= self.size
            self.device.retired.append((self._free, self.handle, self._status))
            self.device.collect()

    def bound(self, start: int, most: int) -> tuple[Buffer, int, int]:
        """A binding of up to `most` bytes, as `bind_group` takes it."""
        return self, start, min(self.size - start, most)

    def start_mapping(self, mode: int, size: int) -> None:
        device = self.device
        self._status[0] = 0
        self.is_mapped = True
        callback = {"mode": device.binding.callback_mode, "callback": device.on_mapped, "userdata1": self._status}
        info = device.ffi.new("WGPUBufferMapCallbackInfo *", callback)  # a dict passed by value is not zero-filled
        self._mapping = device.checked.wgpuBufferMapAsync(self.handle, mode, 0, size, info[0])

    def is_waiting(self) -> bool:
        """Whether `mapped` would have to wait."""
        if self._mapping is not None and not self._status[0]:
            self.device.poll(self._mapping, block=False)
        return self._mapping is not None and not self._status[0]

    def mapped(self, size: int, *, writable: bool) -> Array:
        """Wait for the mapping, and give its bytes. They are gone after `unmap`."""
        device = self.device
        if self._mapping is not None:
            patience = time.perf_counter() + device.spin_seconds
            while not self._status[0]:
                device.poll(self._mapping, block=time.perf_counter() > patience)
            self._mapping = None
            if self._status[0] != device.lib.WGPUMapAsyncStatus_Success:
                device.give_up()
            device.trusted_until = time.perf_counter() + _TRUSTED_SECONDS
        get_range = device.lib.wgpuBufferGetMappedRange if writable else device.lib.wgpuBufferGetConstMappedRange
        address = int(device.ffi.cast("uintptr_t", get_range(self.handle, 0, size)))
        if not address:
            device.give_up()
        return np.asarray(_Mapping(self, address, size))

    def unmap(self) -> None:
        self.device.lib.wgpuBufferUnmap(self.handle)
        self.is_mapped = False


class Device:
    def __init__(self, adapter: Adapter, listed: Adapter) -> None:
        self.adapter = adapter
        self.listed = listed  # the same GPU as the list of adapters has it, from before any loss
        self.binding = binding = bindings.load(adapter.binding)
        self.ffi, self.lib, self.checked = binding.ffi, binding.lib, binding.checked
        try:
            self.native = binding.open_device(adapter.handle)
        except (RuntimeError, binding.module.GPUError) as error:
            raise EPFail(
                f"{adapter} refused to open a device ({' '.join(str(error).split())}); "
                "update its driver, or choose another with the options adapter and binding"
            ) from None
        self.lost = False  # as far as is known
        self.trusted_until = time.perf_counter() + _TRUSTED_SECONDS
        self._sheltered: ShelteredCall | None = None
        self.handle, self.queue = self.native._internal, self.native.queue._internal  # noqa: SLF001
        self.allocated = self.peak_allocated = self.shaders_compiled = 0
        self.untouched = 0  # bytes allocated since the last submission, which the system does not count as used yet
        self.retired: list[tuple[Sequence[Callable[[Any], None]], Any, Any]] = []
        self._lock = new_lock()
        self._depth = 0
        self._is_wanted = False  # by a thread that waits for the lock
        self._starting = new_lock()  # for the pipelines
        # Waking from a blocking wait took Dawn up to 1.5 ms, so a short one spins. Software needs the core itself.
        self.spin_seconds = 0.0 if adapter.kind == "software" else 0.05
        self._layouts: dict[tuple[Access, ...], tuple[Any, Any]] = {}
        self._pipelines: OrderedDict[str, Task[Any]] = OrderedDict()
        self._interruptions: list[BaseException] = []
        self.on_mapped = self.ffi.callback(
            "void(WGPUMapAsyncStatus, WGPUStringView, void *, void *)",
            self._note_mapped,
            onerror=self._note_interrupted,
        )
        self.profile = profile_for(adapter, self.native)

    def _note_mapped(self, status: int, _message: Any, result: Any, _unused: Any) -> None:
        self.ffi.cast("int *", result)[0] = status

    def _note_interrupted(self, _kind: type, error: BaseException, traceback: Any) -> None:
        """A Ctrl-C during a wait is raised in the callback that ends it, where it would be lost with the status."""
        arguments = traceback.tb_frame.f_locals
        self.ffi.cast("int *", arguments["result"])[0] = arguments["status"]
        self._interruptions.append(error)

    def exclusively(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call `function` under the lock. A Ctrl-C could skip the exit of a context manager written in Python."""
        bindings.check_process()
        self._is_wanted = True
        result: T = locked(self._lock, self._in_use, function, arguments)
        return result

    def _in_use(self, function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        depth, self._is_wanted = self._depth, False
        if self._sheltered is not None:
            self._end_sheltered()
        if self.lost or (self.binding.aborts_when_lost and not depth):
            self.check_not_lost()
        try:
            self._depth = depth + 1
            result = function(*arguments)
            self._depth = depth
            if self._interruptions:
                raise self._interruptions.pop()
            return result
        except self.binding.module.GPUError as error:
            self.check_not_lost()
            raise EPFail(f"{self.adapter.name} reported: {error}") from error
        finally:
            self._depth, self._interruptions = depth, []
            self.collect()

    def check_room(self, size: int) -> None:
        """Refuse bytes that the driver would grant, though the system does not have them."""
        untouched = min(self.untouched, self.allocated)
        if size + untouched >= _WORTH_ASKING and self.profile.unified_memory:
            free = headroom.free_bytes(self.allocated - untouched)
            if free is not None and size + untouched > free:
                left = f"{max(free - untouched, 0):,} are left of the memory that it shares with the system"
                raise OutOfMemory(f"{self.adapter.name} cannot allocate {size:,} bytes ({left})")

    def give_way(self) -> None:
        """Between the turns of a long job. Locks are not fair, so it could otherwise keep a run waiting throughout."""
        if self._is_wanted:
            time.sleep(0.001)

    def is_lost(self) -> bool:
        """Only one of the bindings tells, but with both a lost device refuses even the smallest buffer."""
        if self.lost:
            return True
        descriptor = self.ffi.new("WGPUBufferDescriptor *", {"usage": UNIFORM, "size": 0})
        try:
            self.lib.wgpuBufferRelease(locked(self._lock, self.checked.wgpuDeviceCreateBuffer, self.handle, descriptor))
        except self.binding.module.GPUError:
            self.lost = True
        return self.lost

    def check_not_lost(self) -> None:
        if self.is_lost():
            self.give_up()

    def give_up(self) -> NoReturn:
        self.lost = True
        raise DeviceLost(
            f"the device {self.adapter.name} was lost, as in a reset of its driver; the next run opens it again"
        ) from None

    def _shelter(self, function: Callable[..., object], *arguments: Any) -> None:
        """For a call that could abort."""
        self._sheltered = ShelteredCall(function, *arguments)
        self._sheltered.run()
        self._end_sheltered()

    def _end_sheltered(self) -> None:
        assert self._sheltered is not None
        self._sheltered.settle()
        self.lost, self._sheltered = self.lost or self._sheltered.has_aborted, None
        if self.lost:
            self.give_up()

    def collect(self) -> None:
        """Free the dropped buffers, unless commands that name them may be on their way to the queue."""
        if self.retired and not self._depth and not bindings.is_forked():
            locked(self._lock, self._free_retired, wait=False)

    def _free_retired(self) -> None:
        while self.retired and not self._depth and self._sheltered is None:
            steps, handle, _status = self.retired.pop()  # a mapping that is cut short still reports there
            for step in steps:
                step(handle)

    def start_pipeline(self, shader: Shader) -> Task[Any]:
        """Have another thread compile the shader, if it is new."""
        return locked(self._starting, self._start_pipeline, shader)

    def _start_pipeline(self, shader: Shader) -> Task[Any]:
        if (task := self._pipelines.get(shader.source)) is None or task.cancelled:
            task = self._pipelines[shader.source] = self.binding.start_pipeline(
                self.native, shader.source, lambda: self._layout(tuple(shader.bindings))[1]
            )
            self.shaders_compiled += 1
            if len(self._pipelines) > _KEPT_PIPELINES:
                self._pipelines.popitem(last=False)
        self._pipelines.move_to_end(shader.source)
        return task

    def has_pipeline(self, shader: Shader) -> bool:
        task = self._pipelines.get(shader.source)
        return task is not None and task.done and not task.cancelled

    def pipeline(self, shader: Shader) -> Pipeline:
        while True:
            (task := self.start_pipeline(shader)).wait()
            if not task.cancelled:
                pipeline = self.exclusively(task.result) if task.has_failed else task.result()
                return Pipeline(pipeline._internal, self._layout(tuple(shader.bindings))[0]._internal, pipeline)  # noqa: SLF001

    def cancelling_pipelines(self, function: Callable[..., T], *arguments: Any) -> T:
        """After a Ctrl-C in `function`, Python would otherwise compile the queued shaders before it exits."""
        try:
            return function(*arguments)
        except KeyboardInterrupt:
            for task in list(self._pipelines.values()):
                task.cancel()
            raise

    def _layout(self, accesses: tuple[Access, ...]) -> tuple[Any, Any]:
        return self._layouts.get(accesses) or self._layouts.setdefault(accesses, self._new_layout(accesses))

    def _new_layout(self, accesses: tuple[Access, ...]) -> tuple[Any, Any]:
        compute = self.binding.module.ShaderStage.COMPUTE
        entries = [
            {"binding": number, "visibility": compute, "buffer": {"type": _BINDING_TYPES[access]}}
            for number, access in enumerate(accesses)
        ]
        group = self.native.create_bind_group_layout(entries=entries)
        return group, self.native.create_pipeline_layout(bind_group_layouts=[group])

    def bind_group(self, pipeline: Pipeline, ranges: Sequence[tuple[Buffer, int, int]]) -> Any:
        entries = self.ffi.new("WGPUBindGroupEntry[]", len(ranges))
        for number, (buffer, offset, size) in enumerate(ranges):
            entry = entries[number]
            entry.binding, entry.buffer, entry.offset, entry.size = number, buffer.handle, offset, size
        fields = {"layout": pipeline.layout, "entryCount": len(ranges), "entries": entries}
        group = self.checked.wgpuDeviceCreateBindGroup(self.handle, self.ffi.new("WGPUBindGroupDescriptor *", fields))
        return self.ffi.gc(group, self.binding.release_bind_group)

    def encoder(self) -> Any:
        encoder = self.lib.wgpuDeviceCreateCommandEncoder(self.handle, self.ffi.NULL)
        return self.ffi.gc(encoder, self.binding.release_encoder)

    def finish(self, encoder: Any) -> Any:
        commands = self.checked.wgpuCommandEncoderFinish(encoder, self.ffi.NULL)
        return self.ffi.gc(commands, self.binding.release_commands)

    def submit(self, *commands: Any) -> None:
        self.untouched = 0
        if self.binding.aborts_when_lost and time.perf_counter() > self.trusted_until:
            self._shelter(self.checked.wgpuQueueSubmit, self.queue, len(commands), commands)
        else:
            self.checked.wgpuQueueSubmit(self.queue, len(commands), commands)

    def poll(self, future: Any, *, block: bool) -> None:
        if self.binding.aborts_when_lost and (block or time.perf_counter() > self.trusted_until):
            self._shelter(partial(self.binding.poll, self.native, future, block=block))
        else:
            self.binding.poll(self.native, future, block=block)

    def write(self, buffer: Buffer, data: Array) -> None:
        """Queue a copy of contiguous bytes, a multiple of four."""
        self.checked.wgpuQueueWriteBuffer(self.queue, buffer.handle, 0, self.ffi.from_buffer(data), data.nbytes)


_devices: dict[Adapter, Device] = {}
_opening = new_lock()


def open_device(adapter: Adapter) -> Device:
    bindings.check_process()
    with _opening:
        if adapter not in _devices:
            _devices[adapter] = Device(adapter, adapter)
        elif _devices[adapter].is_lost():
            _devices[adapter] = Device(renewed(adapter), adapter)
        return _devices[adapter]
