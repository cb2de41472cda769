"""onnxruntime's functions that concern the whole process."""

from __future__ import annotations

from types import SimpleNamespace

from anygpu import errors
from anygpu.api.providers import WEBGPU, get_available_providers

# Programs reach the exceptions as `ort.capi.onnxruntime_pybind11_state.InvalidArgument`.
capi = SimpleNamespace(onnxruntime_pybind11_state=errors)


def get_device() -> str:
    return "GPU" if WEBGPU in get_available_providers() else "CPU"


def disable_telemetry_events() -> None:
    """No effect: anygpu has no telemetry."""


def preload_dlls(cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None) -> None:
    """No effect: anygpu needs none of these libraries."""


def set_default_logger_severity(severity: int) -> None:
    """No effect: anygpu reports through exceptions and Python's `warnings`."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """No effect: anygpu reports through exceptions and Python's `warnings`."""
