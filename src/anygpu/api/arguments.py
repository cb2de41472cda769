"""Checking the arguments of public functions, so that each slip is an error that names the argument."""

from __future__ import annotations

import difflib
import os
import reprlib
from collections.abc import Iterable
from enum import IntEnum
from functools import cache
from numbers import Real
from typing import Any, TypeVar

import numpy as np

from anygpu.errors import InvalidArgument
from anygpu.graph.dtypes import STRING, DType, dtype_named, is_numpy_type

T = TypeVar("T")

_OTHER_GPUS = ("cuda", "dml", "cann", "gpu")  # as devices of onnxruntime's, which all mean the session's GPU

# By ONNX's number. Those that follow are ml_dtypes' types, for which onnx is asked.
_NUMPY_TYPES = dict(
    enumerate(
        map(np.dtype, ["f4", "u1", "i1", "u2", "i2", "i4", "i8", "O", "?", "f2", "f8", "u4", "u8", "c8", "c16"]), 1
    )
)


@cache
def _all_types() -> dict[int, DType]:
    from onnx import helper  # slow to import

    return {n: helper.tensor_dtype_to_np_dtype(n) for n in helper.get_all_tensor_dtypes()}


def wrong(name: str, expected: str, value: object) -> InvalidArgument:
    plain = value is None or isinstance(value, str | Real | list | tuple | dict)
    given = reprlib.repr(value) if plain else f"the class {value.__name__}" if isinstance(value, type) else None
    return InvalidArgument(f"{name} must be {expected}, not {given or f'of type {type(value).__name__}'}")


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a warning about a name that may be misspelt."""
    by_stem = {each.lower().removesuffix("executionprovider"): each for each in known}
    nearest = difflib.get_close_matches(name.lower().removesuffix("executionprovider"), by_stem, n=1, cutoff=0.7)
    return f" (did you mean {by_stem[nearest[0]]!r}?)" if nearest else ""


def instance(name: str, value: Any, kind: type[T], expected: str) -> T:
    if not isinstance(value, kind):
        raise wrong(name, expected, value)
    return value


def text(name: str, value: Any) -> str:
    return instance(name, value, str, "a string")


def items(name: str, value: Any, expected: str) -> list[Any]:
    if isinstance(value, str | bytes) or not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0:
        raise wrong(name, expected, value)
    return list(value)


def is_whole(value: Any) -> bool:
    return isinstance(value, int | np.integer) or (isinstance(value, float | np.floating) and value.is_integer())


def check_like(example: bool | int | str, name: str, value: Any) -> None:
    """A setting is None, or of the example's kind."""
    if isinstance(example, bool):
        fits, expected = isinstance(value, int | np.integer | np.bool_), "True or False"
    elif isinstance(example, IntEnum):
        number = getattr(value, "value", value)  # it may be one of onnxruntime's own
        fits, expected = is_whole(number) and number in list(type(example)), f"one of {type(example).__name__}"
    elif isinstance(example, int):
        fits, expected = is_whole(value), "a whole number"
    else:
        fits, expected = isinstance(value, str | os.PathLike), "a string"
    if value is not None and not fits:
        raise wrong(name, expected, value)


def size(name: str, value: Any) -> int:
    number = value.item() if hasattr(value, "item") and getattr(value, "ndim", None) == 0 else value
    if not is_whole(number) or number < 0:
        raise wrong(name, "a whole number that is not negative", value)
    return int(number)


def sizes(shape: Any) -> list[int]:
    return [size("each size in shape", each) for each in items("shape", shape, "a list of sizes")]


def is_on_device(device_type: str, device_id: int) -> bool:
    if not isinstance(device_type, str) or device_type not in ("cpu", "webgpu", *_OTHER_GPUS):
        raise wrong("device_type", '"cpu" or "webgpu"', device_type)
    if device_type in _OTHER_GPUS:  # such a program has given its provider the same number
        size("device_id", device_id)
        return True
    if not (type(device_id) is int or is_whole(device_id)) or device_id != 0:
        raise wrong("device_id", "0, since the session's provider options choose the adapter", device_id)
    return device_type == "webgpu"


def is_onnx_type(dtype: DType) -> bool:
    return type_number(dtype) is not None


def type_number(dtype: DType) -> int | None:
    """ONNX's, if it has the type."""
    dtype = STRING if dtype.kind in "SUT" else dtype if dtype.isnative else dtype.newbyteorder("=")
    types = _NUMPY_TYPES if is_numpy_type(dtype) else _all_types()
    return next((number for number, each in types.items() if each == dtype), None)


def element_dtype(element_type: Any, name: str = "element_type") -> DType:
    """From a NumPy type, or from ONNX's number for one."""
    try:
        if isinstance(element_type, int | np.integer):
            return (_NUMPY_TYPES if element_type in _NUMPY_TYPES else _all_types())[int(element_type)]
        dtype = dtype_named(element_type) if isinstance(element_type, str) else np.dtype(element_type)
        if element_type is not None and is_onnx_type(dtype):  # NumPy takes None for float64
            return dtype
    except (KeyError, TypeError, ValueError, SyntaxError):
        pass
    raise wrong(name, "a NumPy type that ONNX has, such as np.float32, or ONNX's number for it", element_type)
