"""OrtValue: a tensor that can stay on the GPU from one run to the next."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from anygpu.errors import InvalidArgument, require
from anygpu.frontend.decoding import dtype_of
from anygpu.graph.dtypes import STRING, Array, DType
from anygpu.providers.base import Provider, TensorData


def is_on_device(device_type: str, device_id: int) -> bool:
    if device_type not in ("cpu", "webgpu"):
        raise InvalidArgument(f'the device is "cpu" or "webgpu", not {device_type!r}')
    if device_id != 0:
        raise InvalidArgument(
            f"device_id must be 0, not {device_id}: the session's provider options choose the adapter"
        )
    return device_type == "webgpu"


def element_dtype(element_type: Any) -> DType:
    """From a NumPy type, or from ONNX's number for one."""
    return dtype_of(element_type) if isinstance(element_type, int) else np.dtype(element_type)


class OrtValue:
    """On `"cpu"` it shares an array's memory. On `"webgpu"` it has its own, which dropping it frees.

    A session chooses the adapter, so the contents move to the GPU when a session first uses them, and stay there.
    """

    def __init__(self, data: TensorData, on_device: bool = False) -> None:
        self._data = data
        self._on_device = on_device
        self._shares_data = False  # with another value, so that no run may write to it

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        if not isinstance(numpy_obj, np.ndarray):
            raise InvalidArgument(f"an OrtValue is made from a NumPy array, not from {type(numpy_obj).__name__}")
        on_device = is_on_device(device_type, device_id)
        require(not on_device or numpy_obj.dtype.kind not in "OSU", "strings cannot be on the GPU")
        return cls(numpy_obj.copy() if on_device else numpy_obj, on_device)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """Zeros."""
        dtype = element_dtype(element_type)
        require(dtype.kind not in "OSU", "an OrtValue of strings must be made from an array")
        require(all(size >= 0 for size in shape), f"the shape {list(shape)} has a negative size")
        return cls(np.zeros(shape, dtype), is_on_device(device_type, device_id))

    def numpy(self) -> Array:
        """On the GPU, a copy of the contents."""
        return self._data.copy() if self._on_device and isinstance(self._data, np.ndarray) else np.asarray(self._data)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def update_inplace(self, data: Array | OrtValue) -> None:
        """Replace the contents, for every binding that holds this value."""
        if self._on_device and isinstance(data, OrtValue) and data._on_device:
            self._fill(data._data, "the new contents")
            self._shares_data = data._shares_data = True
        else:
            self._fill(np.array(data), "the new contents")

    def shape(self) -> list[int]:
        return list(self._data.shape)

    def element_type(self) -> int:
        return helper.np_dtype_to_tensor_dtype(STRING if self._data.dtype.kind in "SU" else self._data.dtype)

    def data_type(self) -> str:
        return f"tensor({TensorProto.DataType.Name(self.element_type()).lower()})"

    def device_name(self) -> str:
        return "webgpu" if self._on_device else "cpu"

    def is_tensor(self) -> bool:
        return True

    def has_value(self) -> bool:
        return True

    def _data_for(self, provider: Provider) -> TensorData:
        if self._on_device and isinstance(self._data, np.ndarray):
            self._data = provider.resident(self._data)
        return self._data

    def _fill(self, data: TensorData, what: str) -> None:
        """On the GPU this takes `data` over."""
        if data.shape != self._data.shape or data.dtype != self._data.dtype:
            given, own = (f"{x.dtype.name}{list(x.shape)}" for x in (data, self._data))
            raise InvalidArgument(f"an OrtValue of {own} cannot hold {what}, {given}")
        if self._on_device:
            self._data, self._shares_data = data, False
        else:
            np.copyto(np.asarray(self._data), np.asarray(data))
