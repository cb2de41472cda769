"""Checking what the caller feeds against what the model declares."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from anygpu.errors import InvalidArgument
from anygpu.frontend.host import Data, FedMap
from anygpu.frontend.model import ValueType
from anygpu.graph.dtypes import STRING, Array, DType, is_float
from anygpu.providers.base import DeviceArray, TensorData


def is_exactly(data: TensorData, declared: ValueType) -> bool:
    """Whether `checked_feed` would pass this tensor as it is. Quicker, for a decoder's many caches."""
    plain = declared.kind == "tensor" and data.dtype is declared.dtype and data.dtype.kind != "O"
    return plain and (declared.shape is None or _fits(data.shape, declared.shape))


def checked_feed(name: str, value: Any, declared: ValueType) -> Data:
    if declared.element is not None and declared.kind == "optional":
        return None if value is None else checked_feed(name, value, declared.element)
    if declared.element is not None and declared.kind == "sequence":
        if not isinstance(value, list | tuple):
            raise InvalidArgument(f"input {name!r} is a {declared.text}: feed it a list")
        return [checked_feed(name, item, declared.element) for item in value]
    if declared.element is not None and declared.kind == "map":
        return _boxed_map(name, value, declared)
    array = value if isinstance(value, np.ndarray | DeviceArray) else _from_python(name, value, declared.dtype)
    if isinstance(array, np.ndarray):
        if array.dtype.kind in "USOT" and declared.dtype in (STRING, None):
            array = np.array([_text(name, item) for item in array.ravel().tolist()], STRING).reshape(array.shape)
        elif not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
        array = np.asarray(array)
    if declared.dtype is not None and array.dtype != declared.dtype:
        raise InvalidArgument(f"input {name!r} is {array.dtype.name}, but the model takes {declared.dtype.name}")
    shape = declared.shape
    if shape is not None and not _fits(array.shape, shape):
        raise InvalidArgument(f"input {name!r} has the shape {list(array.shape)}, but the model takes {list(shape)}")
    return array


@lru_cache(maxsize=1024)  # a decoder's many caches all have one shape
def _fits(shape: tuple[int, ...], declared: tuple[int | str | None, ...]) -> bool:
    return len(shape) == len(declared) and all(a == b or not isinstance(b, int) for a, b in zip(shape, declared))


def _text(name: str, item: Any) -> str:
    if not isinstance(item, str | bytes):
        raise InvalidArgument(f"input {name!r} holds a {type(item).__name__}, not a string")
    return item if isinstance(item, str) else item.decode(errors="surrogateescape")


def _boxed_map(name: str, value: Any, declared: ValueType) -> Array:
    key_type = str if declared.text.startswith("map(string") else int | np.integer
    if not isinstance(value, Mapping) or not all(isinstance(key, key_type) for key in value):
        raise InvalidArgument(f"input {name!r} is a {declared.text}: feed it a dict with such keys")
    assert declared.element is not None
    values = checked_feed(name, list(value.values()), replace(declared.element, shape=None))
    return np.array(FedMap(dict(zip(value, values.tolist())), values.dtype), object)


def unboxed(result: Data) -> Any:
    """Maps travel in arrays of objects; the caller gets a dict, or a list of them."""
    return result.tolist() if isinstance(result, np.ndarray) and result.dtype == STRING else result


def _from_python(name: str, value: Any, dtype: DType | None) -> Array:
    """Lists and Python numbers have no type of their own, so they take the model's if that loses nothing."""
    try:
        array = np.asarray(value)
        if dtype is None or not isinstance(value, list | tuple | int | float) or array.dtype.kind in "USO":
            return array
        if array.dtype.kind == "c" and dtype.kind != "c":
            return array
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidArgument(f"input {name!r} is not an array: {error}") from None
    if not is_float(dtype) and dtype.kind != "c" and not np.array_equal(array, converted):
        raise InvalidArgument(f"input {name!r} has values that {dtype.name} cannot hold")
    return converted
