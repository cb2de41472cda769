"""Sessions of anygpu and of ONNX Runtime on WebGPU and CUDA, each as a function from feeds to the first output."""

import os
import shutil
import subprocess
from functools import cache

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

BINDINGS = ("dawn", "wgpu")
WEB_PEER = "onnxruntime-web@1.31.1"
WEBGPU_SETTINGS = {"default": {}, "NCHW": {"preferredLayout": "NCHW"}, "capture": {"enableGraphCapture": "1"}}
# TF32 is on by default.
CUDA_SETTINGS = {"cuda": {}, "cuda-nhwc": {"prefer_nhwc": "1"}}
GRAPH_SETTINGS = {f"{name}-graph": options | {"enable_cuda_graph": "1"} for name, options in CUDA_SETTINGS.items()}
PEERS = {"cuda": CUDA_SETTINGS, "cuda-graph": GRAPH_SETTINGS, "webgpu": WEBGPU_SETTINGS}


def relative_error(actual, expected):
    return float(np.linalg.norm(actual.astype(np.float32) - expected) / np.linalg.norm(expected))


def anygpu_session(path, *, tuned=False, cached=False, in_background=False, **provider_options):
    """By default each size gets its own plan at once, so that no timing meets one that is still being compiled."""
    import anygpu  # not in a process that times the peer's start

    provider_options.setdefault("disableFastPaths", "" if tuned else "tuning")
    options = anygpu.SessionOptions(use_deterministic_compute=not in_background)
    options.add_session_config_entry("anygpu.disable_cache", str(int(not cached)))
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return anygpu.InferenceSession(path, options, [("WebGpuExecutionProvider", provider_options)])


def first_output_of(session):
    return lambda feeds: session.run(None, feeds)[0]


def gpu_bytes(session):
    """Weights and working buffers. They never shrink, so this is the peak."""
    return sum(session.compiled_model.provider.memory_use().values())


def onnx_runtime():
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    return onnxruntime


@cache
def peer_library():
    import onnxruntime_ep_webgpu

    onnx_runtime().register_execution_provider_library("webgpu", onnxruntime_ep_webgpu.get_library_path())
    return onnx_runtime()


@cache
def _cuda_library():
    import torch  # noqa: F401 (it brings CUDA's libraries)

    onnx_runtime().preload_dlls()
    return onnx_runtime()


def installed_web_peer():
    """onnxruntime-web's folder of builds."""
    from tests.downloads import cached

    def install(path):
        command = [shutil.which("npm"), "install", "--silent", "--ignore-scripts", "--prefix", path, WEB_PEER]
        subprocess.run(command, check=True)

    return cached(WEB_PEER, install) / "node_modules/onnxruntime-web/dist"


def peer_session(path, setting):
    ort = peer_library()
    options = ort.SessionOptions()
    options.enable_mem_pattern = setting != "capture"
    devices = [device for device in ort.get_ep_devices() if device.ep_name == "WebGpuExecutionProvider"]
    options.add_provider_for_devices(devices[:1], WEBGPU_SETTINGS[setting])
    return ort.InferenceSession(str(path), options)


def _cuda_session(path, setting):
    provider, options = "CUDAExecutionProvider", (CUDA_SETTINGS | GRAPH_SETTINGS)[setting]
    session = _cuda_library().InferenceSession(str(path), providers=[(provider, options)], enable_fallback=0)
    if provider not in session.get_providers():  # it would run on the CPU without a word
        raise RuntimeError(f"{provider} did not load")
    return session


def peer_runner(path, setting):
    session = peer_session(path, setting) if setting in WEBGPU_SETTINGS else _cuda_session(path, setting)
    session.disable_fallback()
    if setting == "capture":
        return _replaying(session, session.create_ortvalue_from_shape_and_type, "webgpu")
    if setting in GRAPH_SETTINGS:
        return _replaying(session, onnx_runtime().OrtValue.ortvalue_from_shape_and_type, "cuda")
    return first_output_of(session)


def _replaying(session, allocate, device):
    """A captured graph needs its inputs and outputs at fixed places on the device."""
    binding, values = session.io_binding(), {}

    def on_device(shape, dtype):
        return allocate(list(shape), dtype, device)

    def run(feeds):
        if not values:
            for name, array in feeds.items():
                values[name] = on_device(array.shape, array.dtype.type)
                binding.bind_ortvalue_input(name, values[name])
            output = session.get_outputs()[0]
            values[output.name] = on_device(output.shape, np.float16 if "float16" in output.type else np.float32)
            binding.bind_ortvalue_output(output.name, values[output.name])
        for name, array in feeds.items():
            values[name].update_inplace(array)
        session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()[0]

    return run
