"""DLPack, for host memory. NumPy does the work, and the types that it lacks cross it as unsigned integers."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from anygpu.api.arguments import wrong
from anygpu.errors import InvalidArgument
from anygpu.graph.dtypes import Array, dtype_named

HOST = (1, 0)  # DLPack's kind of device, and its number
_UNSIGNED = 1
_CODES = {
    "bfloat16": 4,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}
_POINTER = ctypes.sizeof(ctypes.c_void_p)
# By a capsule's name, where its DLTensor starts: after a version, two pointers and flags, if it has those.
_TENSOR_AT = {b"dltensor": 0, b"dltensor_versioned": 16 + 2 * _POINTER}
_CODE_AT = _POINTER + 12  # after the data, the device and the rank


class _Offer:
    """A capsule, as the object that NumPy asks for one."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule


def _type_code(capsule: Any) -> ctypes.c_uint8:
    is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_IsValid", ctypes.pythonapi)
    )
    address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    for name, start in _TENSOR_AT.items():
        if is_named(ctypes.py_object(capsule), name):
            return ctypes.c_uint8.from_address(address_in(capsule, name) + start + _CODE_AT)
    raise wrong("data", "a tensor that has __dlpack__, or a DLPack capsule that is still unused", capsule)


def exported(array: Array, request: dict[str, Any]) -> Any:
    if (code := _CODES.get(array.dtype.name)) is None:
        return array.__dlpack__(**request)
    capsule = array.view(f"u{array.itemsize}").__dlpack__(**request)
    _type_code(capsule).value = code
    return capsule


def imported(data: Any) -> Array:
    try:
        capsule = _capsule_of(data) if hasattr(data, "__dlpack__") else data
        code = _type_code(capsule)
        if name := next((name for name, each in _CODES.items() if each == code.value), None):
            code.value = _UNSIGNED
        array = np.from_dlpack(_Offer(capsule))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidArgument(f"data cannot be shared through DLPack, which works for host memory: {error}") from None
    return array.view(dtype_named(name)) if name else array


def _capsule_of(data: Any) -> Any:
    """Only a capsule with a version says that its memory may be written, and NumPy reads those from 2.1."""
    if np.lib.NumpyVersion(np.__version__) >= "2.1.0":
        try:
            return data.__dlpack__(max_version=(1, 0))
        except TypeError:  # it is older than the versions
            pass
    return data.__dlpack__()
