"""Run ONNX models on any GPU through WebGPU, behind onnxruntime's API."""

from anygpu.api.binding import IOBinding
from anygpu.api.devices import (
    OrtEpDevice,
    OrtExecutionProviderDevicePolicy,
    OrtHardwareDevice,
    OrtHardwareDeviceType,
    get_ep_devices,
)
from anygpu.api.environment import (
    capi,
    disable_telemetry_events,
    enable_telemetry_events,
    get_device,
    preload_dlls,
    register_execution_provider_library,
    set_default_logger_callback,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    set_seed,
    unregister_execution_provider_library,
)
from anygpu.api.options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from anygpu.api.providers import get_all_providers, get_available_providers
from anygpu.api.redirection import install_as_onnxruntime
from anygpu.api.session import InferenceSession, NodeArg
from anygpu.api.values import OrtValue, copy_tensors
from anygpu.errors import (
    AnyGpuError,
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    NoSuchFile,
    Unsupported,
)
from anygpu.frontend.model import ModelMetadata

__version__ = "0.1.0"

__all__ = [
    "AnyGpuError",
    "EPFail",
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelMetadata",
    "NoSuchFile",
    "NodeArg",
    "OrtEpDevice",
    "OrtExecutionProviderDevicePolicy",
    "OrtHardwareDevice",
    "OrtHardwareDeviceType",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "Unsupported",
    "capi",
    "copy_tensors",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_ep_devices",
    "install_as_onnxruntime",
    "preload_dlls",
    "register_execution_provider_library",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
    "unregister_execution_provider_library",
]
