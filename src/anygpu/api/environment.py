"""onnxruntime's functions that concern the whole process."""

from __future__ import annotations

import os
from dataclasses import dataclass
from types import SimpleNamespace

from anygpu import errors, logs
from anygpu.api.arguments import check_like, is_whole, wrong
from anygpu.api.providers import WEBGPU, get_available_providers

# Programs reach the exceptions as `ort.capi.onnxruntime_pybind11_state.InvalidArgument`.
capi = SimpleNamespace(onnxruntime_pybind11_state=errors)


@dataclass
class _Randomness:
    seed: int | None = None


randomness = _Randomness()


def get_device() -> str:
    """`"GPU"` if there is a WebGPU adapter, and otherwise `"CPU"`."""
    return "GPU" if WEBGPU in get_available_providers() else "CPU"


def set_seed(seed: int) -> None:
    """Seed the random operators that have no seed of their own, in the sessions that are made from now on."""
    if not is_whole(seed):
        raise wrong("seed", "a whole number", seed)
    randomness.seed = int(seed)


def set_default_logger_severity(severity: int) -> None:
    """Set the least that is logged: 0 verbose, 1 info, 2 warning, 3 error, 4 fatal.

    It overrides the level of the logger `anygpu`, and the options of a session or a run override it.
    """
    check_like(0, "severity", severity)
    logs.defaults.severity = None if severity is None or severity < 0 else int(severity)


def set_default_logger_callback(callback: logs.Callback | None, severity: int = 2) -> None:
    """Send messages to `callback(severity, category, logid, code_location, message)`, and set the default severity.

    With None they go to `logging` again, and the severity stays.
    """
    if callback is not None and not callable(callback):
        raise wrong("callback", "a function or None", callback)
    check_like(0, "severity", severity)
    logs.defaults.callback = callback
    if callback is not None:
        set_default_logger_severity(severity)


def set_default_logger_verbosity(verbosity: int) -> None:
    """No effect: severity 0 already gives every message."""
    check_like(0, "verbosity", verbosity)


def disable_telemetry_events() -> None:
    """No effect: anygpu has no telemetry."""


def enable_telemetry_events() -> None:
    """No effect: anygpu has no telemetry."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """No effect: anygpu needs none of these libraries."""
    for name, value in (("cuda", cuda), ("cudnn", cudnn), ("msvc", msvc)):
        check_like(True, name, value)
    check_like("", "directory", directory)


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    """No effect: anygpu has no such pools."""
    check_like(0, "intra_op_num_threads", intra_op_num_threads)
    check_like(0, "inter_op_num_threads", inter_op_num_threads)


def register_execution_provider_library(registration_name: str, library_path: str | os.PathLike[str]) -> None:
    """No effect: the library is not loaded. `get_ep_devices` lists the WebGPU provider without it."""
    check_like("", "registration_name", registration_name)
    check_like("", "library_path", library_path)


def unregister_execution_provider_library(registration_name: str) -> None:
    """No effect: no library was loaded."""
    check_like("", "registration_name", registration_name)
