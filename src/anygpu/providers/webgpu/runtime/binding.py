"""The two Python bindings of WebGPU behind one face: `wgpu`, on wgpu-native, and `wgpudawn`, on Dawn.

Their Python layers find adapters and make devices. What happens at every run calls webgpu.h directly through the
binding's own cffi module, which halves the cost of a dispatch and avoids wgpu's polling thread.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

from anygpu.errors import EPFail, Fail

NAMES = ("dawn", "wgpu")


class Binding(ABC):
    name: str
    features: dict[str, str]  # those that kernels can use: WebGPU's name, by the binding's
    callback_mode: int

    def __init__(self, package: str, backend: str) -> None:
        self.process = os.getpid()
        self.module = importlib.import_module(package)
        self.extras = importlib.import_module(f"{package}.backends.{backend}.extras")
        self._api = importlib.import_module(f"{package}.backends.{backend}._api")
        self.ffi = self._api.ffi
        self.lib = self._api.lib
        self.checked = self._api.libf  # the same functions, but they raise what the device reports

    def check_process(self) -> None:
        """A driver's threads and locks do not survive a fork, so calling it would hang or crash."""
        if self.process != os.getpid():
            raise Fail(
                "this process was forked from one that had opened WebGPU, which does not survive a fork: start "
                'workers with multiprocessing.get_context("spawn"), and pass them the session or open one in each'
            )

    def adapters(self) -> list[Any]:
        return list(self.module.gpu.enumerate_adapters_sync())

    @abstractmethod
    def open_device(self, adapter: Any) -> Any: ...

    @abstractmethod
    def start_pipeline(self, device: Any, source: str, layout: Any) -> Callable[[], Any]:
        """Start compiling a shader beside the others. The result waits for its pipeline."""

    @abstractmethod
    def wait(self, device: Any, future: Any) -> None:
        """Block for a while, or until the future's callback has been called."""

    def _wanted_features(self, adapter: Any) -> list[str]:
        return [feature for feature in self.features if feature in adapter.features]


class Wgpu(Binding):
    name = "wgpu"

    def __init__(self) -> None:
        super().__init__("wgpu", "wgpu_native")
        self.features = {"shader-f16": "shader-f16", "timestamp-query": "timestamp-query", "subgroup": "subgroups"}
        self.callback_mode = self.lib.WGPUCallbackMode_AllowProcessEvents
        self._compilers = ThreadPoolExecutor(os.cpu_count(), "anygpu-compile")
        with suppress(RuntimeError):  # the program has used the binding before us
            self.extras.set_instance_extras(backends=["Primary"], flags=["DiscardHalLabels"])

    def adapters(self) -> list[Any]:
        return [adapter for adapter in super().adapters() if adapter.info["backend_type"] != "OpenGL"]

    def open_device(self, adapter: Any) -> Any:
        return adapter.request_device_sync(required_features=self._wanted_features(adapter))

    def start_pipeline(self, device: Any, source: str, layout: Any) -> Callable[[], Any]:
        return self._compilers.submit(self._pipeline, device, source, layout).result

    def _pipeline(self, device: Any, source: str, layout: Any) -> Any:
        ffi, lib = self.ffi, self.lib
        code = ffi.new("char[]", source.replace("enable subgroups;", "").encode())  # which this compiler rejects
        wgsl = ffi.new("WGPUShaderSourceWGSL *")
        wgsl.chain.sType, wgsl.code = lib.WGPUSType_ShaderSourceWGSL, (code, len(code) - 1)
        descriptor = ffi.new("WGPUShaderModuleDescriptor *", {"nextInChain": ffi.addressof(wgsl, "chain")})
        # Bounds checks stay. The other check adds a counter to every loop, and all of ours end.
        handle = self.checked.wgpuDeviceCreateShaderModuleTrusted(device._internal, descriptor, 1)
        module = self._api.GPUShaderModule("", handle, device)
        return device.create_compute_pipeline(layout=layout, compute={"module": module, "entry_point": "main"})

    def wait(self, device: Any, future: Any) -> None:
        self.checked.wgpuDevicePoll(device._internal, True, self.ffi.NULL)


class Dawn(Binding):
    name = "dawn"

    def __init__(self) -> None:
        super().__init__("wgpudawn", "dawn")
        self.features = {name: name for name in ("shader-f16", "timestamp-query", "subgroups")}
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

    def adapters(self) -> list[Any]:
        return [a for a in super().adapters() if a.info["backend_type"] in ("Vulkan", "Metal", "D3D12")]

    def open_device(self, adapter: Any) -> Any:
        # Without this lock of Dawn's, the garbage collector could release an object from another thread mid-call.
        features = [*self._wanted_features(adapter), "implicit-device-synchronization"]
        return adapter.request_device_sync(required_features=features)

    def start_pipeline(self, device: Any, source: str, layout: Any) -> Callable[[], Any]:
        stage = {"module": device.create_shader_module(code=source), "entry_point": "main"}
        return device.create_compute_pipeline_async(layout=layout, compute=stage).sync_wait  # type: ignore[no-any-return]

    def wait(self, device: Any, future: Any) -> None:
        waited = self.ffi.new("WGPUFutureWaitInfo *", {"future": future})
        self.lib.wgpuInstanceWaitAny(self._instance, 1, waited, 100_000_000)  # back in time for a Ctrl-C


def installed() -> list[str]:
    """The preferred one first."""
    return [name for name in NAMES if name != "dawn" or importlib.util.find_spec("wgpudawn") is not None]


@cache
def load(name: str) -> Binding:
    if name not in installed():
        raise EPFail("the binding 'dawn' is not installed: install anygpu with the extra 'dawn'")
    return Dawn() if name == "dawn" else Wgpu()
