"""Primitives that only choose which element goes where."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from anygpu.errors import InvalidArgument
from anygpu.graph.dims import Dim, Shape, current, total
from anygpu.graph.dtypes import INT32, Array, DType
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Primitive

if TYPE_CHECKING:
    from anygpu.graph.tensor import Tensor


@immutable
class Movement(Primitive):
    """Works on elements of any kind, so also on arrays of dimensions."""


@immutable
class View(Movement):
    """Each element comes from one place in the single input, found by arithmetic alone."""


@immutable
class Reshape(View):
    shape: Shape

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return self.shape, inputs[0].dtype

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].reshape(self.shape)


@immutable
class Permute(View):
    axes: tuple[int, ...]

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return tuple(inputs[0].shape[axis] for axis in self.axes), inputs[0].dtype

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].transpose(self.axes)


@immutable
class Broadcast(View):
    """Repeats axes of size 1. The rank stays."""

    shape: Shape

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return self.shape, inputs[0].dtype

    def evaluate(self, *inputs: Array) -> Array:
        return np.broadcast_to(inputs[0], tuple(map(current, self.shape)))


@immutable
class Slice(View):
    """Along each axis, `shape` elements from `starts`, `steps` apart. All are in range; a step may be negative."""

    starts: Shape
    steps: tuple[int, ...]
    shape: Shape

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return self.shape, inputs[0].dtype

    def evaluate(self, *inputs: Array) -> Array:
        strided = inputs[0][tuple(slice(start, None, step) for start, step in zip(self.starts, self.steps))]
        return strided[tuple(slice(size) for size in self.shape)]


@immutable
class Windows(View):
    """Sliding windows: the result has `counts` positions on each axis, then `kernel` taps on each axis."""

    counts: Shape
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return (*self.counts, *self.kernel), inputs[0].dtype

    def evaluate(self, *inputs: Array) -> Array:
        x = inputs[0]
        strides = [step * size for step, size in zip(self.strides + self.dilations, x.strides * 2)]
        shape = (*map(current, self.counts), *self.kernel)
        # By way of plain bytes, because as_strided cannot describe ml_dtypes' types.
        windows = np.lib.stride_tricks.as_strided(x.view(f"V{x.itemsize}"), shape, strides, writeable=False)
        return windows.view(x.dtype)


@immutable
class Pad(Movement):
    """Surrounds the first input with the second, a scalar. No width is negative."""

    before: Shape
    after: Shape

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return tuple(a + size + b for a, size, b in zip(self.before, inputs[0].shape, self.after)), inputs[0].dtype

    def evaluate(self, *inputs: Array) -> Array:
        x, fill = inputs
        shape = [current(a + size + b) for a, size, b in zip(self.before, x.shape, self.after)]
        padded = np.empty_like(x, shape=shape)  # with its axes in the same order in memory
        padded[...] = fill
        padded[tuple(slice(a, a + size) for a, size in zip(self.before, x.shape))] = x
        return padded


@immutable
class Concat(Movement):
    axis: int

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        shape = list(inputs[0].shape)
        shape[self.axis] = total(x.shape[self.axis] for x in inputs)
        return tuple(shape), inputs[0].dtype

    def evaluate(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)


@immutable
class Gather(Movement):
    """NumPy's `take`. The second input is int32 and in range: `CheckIndex` makes it so."""

    axis: int

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        x, indices = inputs
        return (*x.shape[: self.axis], *indices.shape, *x.shape[self.axis + 1 :]), x.dtype

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(inputs[0][(slice(None),) * self.axis + (inputs[1], ...)])


@immutable
class CheckIndex(Primitive):
    """Indices from the model, counted from the end where negative, as int32. One out of range is an error.

    Checks of other values come down to this one, and bring their own `complaint`.
    """

    size: Dim
    complaint: str = ""

    def message(self, index: Dim) -> str:
        return self.complaint or f"index {index} is out of range for an axis of size {self.size}"

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return inputs[0].shape, INT32

    def evaluate(self, *inputs: Array) -> Array:
        size = current(self.size)
        indices: Any = inputs[0]
        outside = (indices < -size) | (indices >= size)
        if outside.any():
            raise InvalidArgument(self.message(indices[outside].flat[0]))
        indices = indices.astype(INT32)
        return np.asarray(np.where(indices < 0, indices + size, indices))


@immutable
class Iota(Primitive):
    """0, 1, 2, ... as int32."""

    size: Dim

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return (self.size,), INT32

    def evaluate(self, *inputs: Array) -> Array:
        return np.arange(current(self.size), dtype=INT32)
