"""Run ONNX models on any GPU through WebGPU, behind onnxruntime's API."""

from anygpu.api.options import SessionOptions
from anygpu.api.providers import get_available_providers
from anygpu.api.session import InferenceSession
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

__all__ = [
    "AnyGpuError",
    "EPFail",
    "Fail",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "NoSuchFile",
    "SessionOptions",
    "Unsupported",
    "get_available_providers",
]
