"""The two Python bindings of WebGPU behind one face: `wgpu`, on wgpu-native, and `wgpudawn`, on Dawn.

Their Python layers find adapters and make devices. What happens at every run calls webgpu.h directly through the
binding's own cffi module, which halves the cost of a dispatch and avoids wgpu's polling thread.
"""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from operator import itemgetter
from typing import Any

from anygpu.errors import EPFail, Fail
from anygpu.providers.webgpu.families import ListedMatrix
from anygpu.providers.webgpu.runtime.chatter import with_warnings_logged
from anygpu.store import Store
from anygpu.threads import Task, Workers, after_fork

_BACKENDS = {"dawn": "wgpudawn.backends.dawn", "wgpu": "wgpu.backends.wgpu_native"}
NAMES = tuple(_BACKENDS)
_DAWN_BACKENDS = ("Vulkan", "Metal", "D3D12")
# Dawn's extension with `strictMath`. The binding names its feature, but does not declare its struct.
_STRICT_MATH_FEATURE, _STRICT_MATH_STYPE = "shader-module-compilation-options", 0x00050019
_PINNING_FEATURE = "host-mapped-pointer"
# It is experimental, and a driver that refuses the memory loses the device. These are NVIDIA's and lavapipe, on Linux.
_PINNING_VENDORS = (0x10DE, 0x10005) if sys.platform == "linux" else ()

_driver_processes: set[int] = set()  # the one that has loaded a binding
_loaded: dict[str, Binding] = {}


def is_forked() -> bool:
    return bool(_driver_processes) and os.getpid() not in _driver_processes


def check_process() -> None:
    """A driver's threads and locks do not survive a fork, so calling it would hang or crash, through either binding."""
    if is_forked():
        raise Fail(
            "this process was forked from one that had opened WebGPU, which does not survive a fork: start "
            'workers with multiprocessing.get_context("spawn"), and pass them the session or open one in each'
        )


@after_fork
def _skip_the_drivers_exit_handlers() -> None:
    """Mesa's joins threads that a forked child lacks, and so crashes or hangs it.

    C calls the latest handler first. Python has finished by then, so these flush C's files and end the process.
    """
    if is_forked() and hasattr(libc := ctypes.CDLL(None), "on_exit"):
        libc.on_exit(libc._exit, None)  # noqa: SLF001
        libc["__cxa_atexit"](libc.fflush, None, None)


class Binding(ABC):
    name: str
    features: dict[str, str]  # those that kernels can use: WebGPU's name, by the binding's
    callback_mode: int
    aborts_when_lost = False  # whether submitting to a lost device, or waiting for one, ends the process

    def __init__(self) -> None:
        check_process()
        _driver_processes.add(os.getpid())
        backend = _BACKENDS[self.name]
        self.module = importlib.import_module(backend.partition(".")[0])
        self.extras = importlib.import_module(f"{backend}.extras")
        self._api = importlib.import_module(f"{backend}._api")
        self.ffi = self._api.ffi
        self.lib = self._api.lib
        self.checked = self._api.libf  # the same functions, but they raise what the device reports
        self._compilers = Workers("anygpu-compile", os.cpu_count() or 1)
        # Finalisers that run no Python code, in which a Ctrl-C would be lost.
        self.release_bind_group = partial(self.lib.wgpuBindGroupRelease)
        self.release_encoder = partial(self.lib.wgpuCommandEncoderRelease)
        self.release_commands = partial(self.lib.wgpuCommandBufferRelease)
        after_fork(self._disarm_finalisers)

    def _disarm_finalisers(self) -> None:
        """In a forked child they would wait for threads of the driver that are not there."""
        for release in (self.release_bind_group, self.release_encoder, self.release_commands):
            release.__setstate__((id, (), None, None))  # type: ignore[attr-defined]
        for kind in (self.module.GPUObjectBase, self.module.GPUAdapter):
            kind.__del__ = lambda _: None

    def adapters(self) -> list[Any]:
        return list(self.module.gpu.enumerate_adapters_sync())

    @abstractmethod
    def open_device(self, adapter: Any) -> Any: ...

    def subgroup_sizes(self, adapter: Any) -> tuple[int, int] | None:
        return None

    def matrices(self, adapter: Any) -> list[ListedMatrix]:
        return []

    def pins_memory(self, device: Any) -> bool:
        """Whether it can make a buffer of the host's memory."""
        return _PINNING_FEATURE in device.features

    def start_pipeline(self, device: Any, source: str, layout: Callable[[], Any]) -> Task[Any]:
        """Start compiling a shader beside the others. Even making its layout may have to wait for the driver."""
        return self._compilers.submit(self._pipeline, device, source, layout)

    def _pipeline(self, device: Any, source: str, layout: Callable[[], Any]) -> Any:
        stage = {"module": self._shader_module(device, source), "entry_point": "main"}
        return device.create_compute_pipeline(layout=layout(), compute=stage)

    @abstractmethod
    def _shader_module(self, device: Any, source: str) -> Any: ...

    @abstractmethod
    def poll(self, device: Any, future: Any, *, block: bool) -> None:
        """Call the future's callback if it is due, with `block` after waiting a while for that."""

    def _module_from(self, create: Callable[[Any, Any], Any], device: Any, source: str, extension: Any) -> Any:
        ffi = self.ffi
        code, wgsl = ffi.new("char[]", source.encode()), ffi.new("WGPUShaderSourceWGSL *")
        wgsl.chain, wgsl.code = (extension, self.lib.WGPUSType_ShaderSourceWGSL), (code, len(code) - 1)
        descriptor = ffi.new("WGPUShaderModuleDescriptor *", {"nextInChain": ffi.addressof(wgsl, "chain")})
        return self._api.GPUShaderModule("", create(device._internal, descriptor), device)  # noqa: SLF001

    def _wanted_features(self, adapter: Any) -> list[str]:
        return [feature for feature in self.features if feature in adapter.features]


class Wgpu(Binding):
    name = "wgpu"
    aborts_when_lost = True

    def __init__(self, *, cached: bool) -> None:
        from anygpu.providers.webgpu.runtime.header import import_backend

        check_process()
        if _BACKENDS[self.name] not in sys.modules:  # else the program has imported it before us
            import_backend(_BACKENDS[self.name], Store.of_user() if cached else None)
        super().__init__()
        self.features = {"shader-f16": "shader-f16", "timestamp-query": "timestamp-query", "subgroup": "subgroups"}
        self.callback_mode = self.lib.WGPUCallbackMode_AllowProcessEvents
        with suppress(RuntimeError):  # the program has used the binding before us
            self.extras.set_instance_extras(backends=["Primary"], flags=["DiscardHalLabels"])

    def adapters(self) -> list[Any]:
        return [adapter for adapter in super().adapters() if adapter.info["backend_type"] != "OpenGL"]

    def open_device(self, adapter: Any) -> Any:
        return adapter.request_device_sync(required_features=self._wanted_features(adapter))

    def _shader_module(self, device: Any, source: str) -> Any:
        def create(handle: Any, descriptor: Any) -> Any:
            # Bounds checks stay. The other check adds a counter to every loop, and all of ours end.
            return self.checked.wgpuDeviceCreateShaderModuleTrusted(handle, descriptor, 1)

        return self._module_from(create, device, source, self.ffi.NULL)

    def poll(self, device: Any, future: Any, *, block: bool) -> None:
        self.checked.wgpuDevicePoll(device._internal, block, self.ffi.NULL)  # noqa: SLF001


class Dawn(Binding):
    name = "dawn"

    def __init__(self) -> None:
        super().__init__()
        self.features = {name: name for name in ("shader-f16", "timestamp-query", "subgroups", "subgroup-size-control")}
        self.features["chromium-experimental-subgroup-matrix"] = "subgroup-matrix"
        self.callback_mode = self.lib.WGPUCallbackMode_WaitAnyOnly
        with suppress(RuntimeError):  # the program has used the binding before us
            self.extras.set_instance_extras(
                enable_toggles=[
                    "allow_unsafe_apis",  # subgroup matrices
                    "use_vulkan_memory_model",
                    "vulkan_enable_f16_on_nvidia",
                    "disable_workgroup_init",
                ],
                disable_toggles=["timestamp_quantization"],
            )
        self._instance = self._api.get_wgpu_instance()
        self._on_popped = self.ffi.callback(
            "void(WGPUPopErrorScopeStatus, WGPUErrorType, WGPUStringView, void *, void *)", self._note_popped
        )

    def adapters(self) -> list[Any]:
        return [a for a in with_warnings_logged(super().adapters) if a.info["backend_type"] in _DAWN_BACKENDS]

    def open_device(self, adapter: Any) -> Any:
        # Without this lock of Dawn's, the garbage collector could release an object from another thread mid-call.
        features = [*self._wanted_features(adapter), "implicit-device-synchronization"]
        if adapter.info["backend_type"] == "Metal" and _STRICT_MATH_FEATURE in adapter.features:  # fast by default
            features.append(_STRICT_MATH_FEATURE)
        if adapter.info["vendor_id"] in _PINNING_VENDORS and _PINNING_FEATURE in adapter.features:
            features.append(_PINNING_FEATURE)
        return adapter.request_device_sync(required_features=features)

    def subgroup_sizes(self, adapter: Any) -> tuple[int, int] | None:
        info = self.ffi.new("WGPUAdapterInfo *")  # the binding's own copy of it leaves these out
        self.lib.wgpuAdapterGetInfo(adapter._internal, info)  # noqa: SLF001
        sizes = info.subgroupMinSize, info.subgroupMaxSize
        self.lib.wgpuAdapterInfoFreeMembers(info[0])
        return sizes if all(sizes) else None

    def matrices(self, adapter: Any) -> list[ListedMatrix]:
        if not {"chromium-experimental-subgroup-matrix", "subgroups"} <= set(adapter.features):
            return []
        product = itemgetter("m", "n", "k", "component_type", "result_component_type")
        return [
            ListedMatrix._make((*product(config), (config["min_subgroup_size"], config["max_subgroup_size"])))
            for config in self.extras.get_adapter_properties(adapter).get("subgroup_matrix_configs", [])
        ]

    def _pipeline(self, device: Any, source: str, layout: Callable[[], Any]) -> Any:
        """The binding raises an error on whichever thread asks first. Dawn's scopes keep it with this shader."""
        ffi, lib, handle = self.ffi, self.lib, device._internal  # noqa: SLF001
        kinds, messages = (lib.WGPUErrorFilter_Validation, lib.WGPUErrorFilter_Internal), list[str]()
        for kind in kinds:
            lib.wgpuDevicePushErrorScope(handle, kind)
        try:
            pipeline = super()._pipeline(device, source, layout)
        finally:
            callback = {"mode": self.callback_mode, "callback": self._on_popped, "userdata1": ffi.new_handle(messages)}
            for _ in kinds:
                info = ffi.new("WGPUPopErrorScopeCallbackInfo *", callback)
                future = lib.wgpuDevicePopErrorScope(handle, info[0])
                lib.wgpuInstanceWaitAny(
                    self._instance, 1, ffi.new("WGPUFutureWaitInfo *", {"future": future}), 2**64 - 1
                )
        if messages:
            raise self.module.GPUError("\n".join(messages))
        return pipeline

    def _note_popped(self, _status: int, kind: int, message: Any, messages: Any, _unused: Any) -> None:
        if kind in (self.lib.WGPUErrorType_Validation, self.lib.WGPUErrorType_Internal):
            self.ffi.from_handle(messages).append(
                self.ffi.string(message.data, message.length).decode(errors="replace")
            )

    def _shader_module(self, device: Any, source: str) -> Any:
        if _STRICT_MATH_FEATURE not in device.features:
            return device.create_shader_module(code=source)
        ffi = self.ffi
        words = ffi.new("uint32_t[]", ffi.sizeof("WGPUChainedStruct") // 4 + 2)
        words[len(words) - 2] = True  # the one field after the chain
        options = ffi.cast("WGPUChainedStruct *", words)
        options.sType = _STRICT_MATH_STYPE
        return self._module_from(self.checked.wgpuDeviceCreateShaderModule, device, source, options)

    def poll(self, device: Any, future: Any, *, block: bool) -> None:
        waited = self.ffi.new("WGPUFutureWaitInfo *", {"future": future})
        self.lib.wgpuInstanceWaitAny(self._instance, 1, waited, 100_000_000 * block)  # back in time for a Ctrl-C
        if block and not waited.completed:  # a wait that finds the device lost keeps that to itself
            self.lib.wgpuDeviceTick(device._internal)  # noqa: SLF001


@cache
def installed() -> list[str]:
    """The preferred one first."""
    return [name for name in NAMES if name != "dawn" or importlib.util.find_spec("wgpudawn") is not None]


def load(name: str, *, cached: bool = True) -> Binding:
    """Without `cached`, loading neither reads nor writes the cache."""
    if name not in installed():
        raise EPFail("the binding 'dawn' is not installed: install anygpu with the extra 'dawn'")
    return _loaded.get(name) or _loaded.setdefault(name, Dawn() if name == "dawn" else Wgpu(cached=cached))
