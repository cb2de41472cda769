"""Operators that make a tensor, or change only its type."""

from __future__ import annotations

from typing import Any

import numpy as np

from anygpu.errors import require
from anygpu.frontend.decoding import dtype_of
from anygpu.frontend.host import Value
from anygpu.frontend.registry import Sizes, op
from anygpu.graph.dtypes import FLOAT32, INT64, STRING
from anygpu.graph.tensor import Tensor, constant, from_scalars
from anygpu.graph.weights import Weight


@op("Constant")
def constant_node(**values: Any) -> Tensor:
    require(len(values) == 1, "it needs exactly one attribute")
    ((name, value),) = values.items()
    if isinstance(value, Weight):
        return constant(value)
    return constant(value, FLOAT32 if "float" in name else INT64 if "int" in name else STRING)


@op("ConstantOfShape")
def constant_of_shape(shape: Sizes, *, value: Weight | None = None) -> Tensor:
    require(all(size >= 0 for size in shape), f"the shape {shape} has a negative size")
    return constant(np.float32(0) if value is None else value).reshape(()).broadcast(shape)


@op("Identity")
def identity(x: Value) -> tuple[Value]:
    return (x,)


@op("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    sizes = x.shape[start:end]
    return from_scalars(sizes, (len(sizes),), INT64)


@op("Size")
def size_of(x: Tensor) -> Tensor:
    return Tensor.scalar(x.size, INT64)


@op("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1) -> Tensor:
    return x.cast(dtype_of(to))
