"""OrtValue: a tensor that can stay on the GPU from one run to the next."""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from anygpu.api.arguments import (
    check_like,
    element_dtype,
    instance,
    is_on_device,
    is_onnx_type,
    items,
    sizes,
    type_number,
    wrong,
)
from anygpu.api.conversion import as_array, in_native_order
from anygpu.errors import InvalidArgument, require
from anygpu.graph.dtypes import Array, bits_of
from anygpu.providers.base import DeviceArray, Provider, TensorData

_TENSORS = (np.ndarray, DeviceArray)
_RESULTS = (*_TENSORS, list, dict, type(None))  # `run_with_ort_values` also gives sequences, maps and optionals
_RENAMED = {"_data": "contents", "_on_device": "on_device"}  # since the pickles of 0.1.0


class OrtValue:
    """A tensor. On `"cpu"` it shares an array's memory. On `"webgpu"` it has its own, which dropping it frees.

    The devices `"cuda"`, `"dml"`, `"cann"` and `"gpu"` mean `"webgpu"`, and a `vendor_id` has no effect.
    A session chooses the adapter, so the contents move to the GPU when a session first uses them, and stay there.
    `contents` and `on_device` are for sessions and bindings, and may change in any release.
    """

    def __init__(self, data: TensorData, on_device: bool = False) -> None:
        if not isinstance(data, _RESULTS):
            raise wrong("an OrtValue's data", "a NumPy array", data)
        self.contents = data
        self.on_device = on_device

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """The array itself on `"cpu"`, and a copy of it on `"webgpu"`."""
        check_like(0, "vendor_id", vendor_id)
        array = as_array("numpy_obj", instance("numpy_obj", numpy_obj, np.ndarray, "a NumPy array"))
        if not is_onnx_type(array.dtype):
            raise InvalidArgument(f"numpy_obj is {array.dtype.name}, which is not a type of ONNX")
        if not is_on_device(device_type, device_id):
            return cls(numpy_obj)
        require(array.dtype.kind not in "OSUT", "strings cannot be on the GPU")
        return cls(in_native_order(array).copy(), on_device=True)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> OrtValue:
        """The array's memory, read as a type of the same size, such as bfloat16 from uint16."""
        array = in_native_order(as_array("data", instance("data", data, np.ndarray, "a NumPy array")))
        dtype = element_dtype(onnx_element_type, "onnx_element_type")
        if dtype.hasobject or array.dtype.hasobject or bits_of(dtype) != array.itemsize * 8:
            raise InvalidArgument(
                f"data is {array.dtype.name}, which cannot be read as the onnx_element_type {dtype.name}"
            )
        return cls(array.view(dtype))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        """A value on `"cpu"` that shares the memory of another library's tensor, or of a DLPack capsule."""
        from anygpu.api import dlpack

        return cls.ortvalue_from_numpy(dlpack.imported(data))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """Zeros. The type is NumPy's, or ONNX's number."""
        check_like(0, "vendor_id", vendor_id)
        shape, dtype, on_device = sizes(shape), element_dtype(element_type), is_on_device(device_type, device_id)
        require(dtype.kind not in "OSUT", "element_type is a string's, and such an OrtValue is made from an array")
        try:
            return cls(in_native_order(np.zeros(shape, dtype)), on_device)
        except (ValueError, MemoryError) as error:
            raise InvalidArgument(f"the shape {shape} is too large: {error}") from None

    def numpy(self) -> Array:
        """The contents. From the GPU, a copy."""
        if self.on_device and isinstance(self.contents, np.ndarray):
            return self.contents.copy()
        return np.asarray(self.contents) if self.is_tensor() else as_array("the OrtValue's sequence", self.contents)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **request: Any) -> Any:
        from anygpu.api import dlpack

        self.__dlpack_device__()
        return dlpack.exported(in_native_order(self.numpy()), request)

    def __dlpack_device__(self) -> tuple[int, int]:
        from anygpu.api import dlpack

        tensor_in(self)
        require(not self.on_device, "DLPack cannot share WebGPU memory: take a copy with numpy()")
        return dlpack.HOST

    def data_ptr(self) -> int:
        """The address of the elements of a value on `"cpu"`, which are in row-major order.

        If its array has another layout, the value changes to a copy, and no longer shares the array's memory.
        """
        array = tensor_in(self)
        if self.on_device or not isinstance(array, np.ndarray):
            raise InvalidArgument("WebGPU memory has no address: bind the OrtValue itself")
        require(array.dtype.kind not in "OSUT", "strings have no address")
        self.contents = array = np.require(in_native_order(array), requirements=["C", "A"])
        return int(array.ctypes.data)

    def update_inplace(self, data: Array | OrtValue) -> None:
        """Replace the contents, for every binding that holds this value."""
        if self.on_device and isinstance(data, OrtValue) and data.on_device:
            contents = snapshot(data).contents
        else:
            contents = in_native_order(as_array("data", data)).copy()
        check_holds(self, contents, "the new data")
        fill(self, contents)

    def shape(self) -> list[int]:
        """The tensor's sizes."""
        return list(tensor_in(self).shape)

    def tensor_size_in_bytes(self) -> int:
        """As ONNX stores it, with the types of less than a byte packed."""
        data = tensor_in(self)
        return -(-math.prod(data.shape) * bits_of(data.dtype) // 8)

    def element_type(self) -> int:
        """ONNX's number for the type."""
        return type_number(tensor_in(self).dtype) or 0  # UNDEFINED

    def data_type(self) -> str:
        """The type as text, such as `tensor(float)`."""
        from onnx import TensorProto  # slow to import

        return f"tensor({TensorProto.DataType.Name(self.element_type()).lower()})"

    def device_name(self) -> str:
        """`"cpu"` or `"webgpu"`."""
        return "webgpu" if self.on_device else "cpu"

    def is_tensor(self) -> bool:
        """False for the sequences, maps and empty optionals that `run_with_ort_values` can return."""
        return isinstance(self.contents, _TENSORS)

    def is_tensor_sequence(self) -> bool:
        """Whether it holds a sequence of tensors."""
        return isinstance(self.contents, list) and all(isinstance(item, _TENSORS) for item in self.contents)

    def is_sparse_tensor(self) -> bool:
        """Never: anygpu's tensors are dense."""
        return False

    def has_value(self) -> bool:
        """False for an empty optional."""
        return self.contents is not None

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle of a value on the GPU has contents of its own."""
        return vars(self) | ({"contents": self.numpy()} if self.on_device else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update((_RENAMED.get(name, name), value) for name, value in state.items())


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    """Copy each value of `src` into that of `dst`, on whichever devices they are."""
    sources, targets = (
        [instance(f"each of {name}", value, OrtValue, "an OrtValue") for value in items(name, given, "a list")]
        for name, given in (("src", src), ("dst", dst))
    )
    require(len(sources) == len(targets), "src and dst differ in length")
    require(stream is None, "stream must be None: anygpu has no streams")
    for source, target in zip(sources, targets):
        check_holds(target, tensor_in(source), "its value in src")
    for source, target in zip(sources, targets):
        target.update_inplace(source)


def tensor_in(value: OrtValue) -> TensorData:
    if not isinstance(value.contents, _TENSORS):
        raise InvalidArgument("this OrtValue holds a sequence, a map or nothing, and not a tensor: use run")
    return value.contents


def snapshot(value: OrtValue) -> OrtValue:
    """A value that keeps the present contents."""
    if isinstance(data := value.contents, DeviceArray):
        data.is_shared = True
    elif value.on_device:
        data.flags.writeable = False  # the CPU provider's mark of that
    return OrtValue(data if value.on_device else deepcopy(data), value.on_device)


def data_for(value: OrtValue, provider: Provider) -> TensorData:
    """What a run on this provider reads. The first run to use a value on the GPU moves it there."""
    data = value.contents
    if not value.on_device or data.device is provider.device:
        return data
    if isinstance(data, np.ndarray):
        value.contents = data = provider.resident(data)
        return data
    # From another device: now, since a run that waited for it under its own device's lock could deadlock.
    return data if provider.is_host else provider.resident(data)


def check_holds(value: OrtValue, data: TensorData, what: str) -> None:
    own = tensor_in(value)
    if data.shape != own.shape or (data.dtype != own.dtype and data.dtype.name != own.dtype.name):
        given, held = (f"{x.dtype.name}{list(x.shape)}" for x in (data, own))
        raise InvalidArgument(f"an OrtValue of {held} cannot hold {what}, {given}")
    if not value.on_device and not np.asarray(own).flags.writeable:
        raise InvalidArgument(f"an OrtValue of a read-only array cannot hold {what}")


def fill(value: OrtValue, data: TensorData) -> None:
    """On the GPU this takes `data` over."""
    if value.on_device:
        value.contents = data
    else:
        np.copyto(np.asarray(value.contents), np.asarray(data))
