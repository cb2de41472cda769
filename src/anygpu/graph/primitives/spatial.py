"""Pooling and resizing. Their attributes have an entry for every axis, so neither assumes a layout."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from anygpu.graph.dims import Dim, Real, Shape, maximum, minimum, real, same, truncate
from anygpu.graph.dtypes import FLOAT32, INT32, DType, accumulator, highest, is_float, is_integer, lowest
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Primitive
from anygpu.graph.primitives.movement import Windows
from anygpu.graph.primitives.products import overhang

if TYPE_CHECKING:
    from anygpu.graph.tensor import Tensor


@immutable
class Pool(Primitive):
    """`max`, `sum` or `mean` of windows. A mean counts the padding `before` and `after` only with `count_padding`."""

    function: str
    shape: Shape
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    after: Shape
    count_padding: bool = False

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return self.shape, inputs[0].dtype

    def windows(self, x: Tensor, fill: float) -> Tensor:
        """[*shape, *kernel], with `fill` outside x."""
        after = map(overhang, x.shape, self.before, self.shape, self.kernel, self.strides, self.dilations)
        return x.pad(self.before, list(after), fill).then(
            Windows(self.shape, self.kernel, self.strides, self.dilations)
        )

    def expand(self, *inputs: Tensor) -> Tensor:
        x = inputs[0]
        taps = range(x.rank, 2 * x.rank)
        if self.function == "max":
            return self.windows(x, lowest(x.dtype)).reduce("max", taps, keep=False)
        total = self.windows(x.cast(accumulator(x.dtype)), 0).reduce("sum", taps, keep=False)
        if self.function == "mean":
            total = total / self.taps_counted(x, total.dtype)
        return total.cast(x.dtype)

    def taps_counted(self, x: Tensor, dtype: DType) -> Tensor:
        """What each window's mean divides by."""
        counts = (self._counted(x, axis).cast(dtype) for axis, size in enumerate(self.kernel) if size > 1)
        return math.prod(counts, start=x.scalar(1, dtype))

    def _counted(self, x: Tensor, axis: int) -> Tensor:
        """How many taps of each window along one axis count towards its mean."""
        before, dilation = self.before[axis], self.dilations[axis]
        low, high = before, before + x.shape[axis]
        if self.count_padding:
            low, high = 0, high + self.after[axis]
        starts = x.iota(self.shape[axis]) * self.strides[axis]
        first = (low - starts + (dilation - 1)).apply("max", 0) / dilation
        stop = ((high - starts + (dilation - 1)).apply("max", 0) / dilation).apply("min", self.kernel[axis])
        return (stop - first).apply("max", 1).along(axis, x.rank)


def cubic_weight(distance: Tensor, a: float) -> Tensor:
    """Keys' cubic convolution kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return (distance <= 1).where(near, (distance < 2).where(far, 0))


@immutable
class Resize(Primitive):
    """Resampling, with the names of ONNX's modes. An axis whose scale is None stays as it is.

    Under `tf_crop_and_resize`, `regions` has each axis's start and end, and places outside the input take `outside`.
    """

    shape: Shape
    scales: tuple[float | Real | None, ...]
    regions: tuple[tuple[float, float], ...]
    mode: str = "nearest"
    coordinates: str = "half_pixel"
    rounding: str = "round_prefer_floor"
    cubic_coefficient: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False
    outside: float = 0.0

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return self.shape, inputs[0].dtype

    def expand(self, *inputs: Tensor) -> Tensor:
        source = inputs[0]
        x = source
        if self.mode != "nearest":
            x = x.cast(accumulator(x.dtype) if is_float(x.dtype) else FLOAT32)
        masks = []
        for axis, scale in enumerate(self.scales):
            if scale is None:
                continue
            size = x.shape[axis]
            if self.repeats(size, self.shape[axis], scale):
                x = x.repeat(axis, self.shape[axis] // size)
                continue
            place = self._source_places(x, axis, scale)
            if self.coordinates == "tf_crop_and_resize":
                masks.append(((place < 0) | (place > size - 1)).along(axis, x.rank))
            x = self._nearest(x, axis, place) if self.mode == "nearest" else self._blend(x, axis, place, scale)
        for mask in masks:
            x = mask.where(self.outside, x)
        if is_integer(source.dtype) and self.mode != "nearest":  # a cubic filter overshoots
            x = x.apply("round").clip(float(lowest(source.dtype)), float(highest(source.dtype)))
        return x.cast(source.dtype)

    def repeats(self, size: Dim, resized: Dim, scale: float | Real) -> bool:
        """Whether each element just repeats a whole number of times, which needs no index arithmetic."""
        centered = self.coordinates == "half_pixel" and self.rounding.startswith("round")
        floored = self.coordinates == "asymmetric" and self.rounding == "floor"
        whole = isinstance(scale, float) and scale.is_integer() and same(size * int(scale), resized)
        return self.mode == "nearest" and whole and (centered or floored) and not same(size, 0)

    def _source_places(self, x: Tensor, axis: int, scale: float | Real) -> Tensor:
        size, resized = x.shape[axis], self.shape[axis]
        index, factor = x.iota(resized).cast(FLOAT32), x.scalar(scale, FLOAT32)
        if self.coordinates == "asymmetric":
            return index / factor
        if self.coordinates == "tf_half_pixel_for_nn":
            return (index + 0.5) / factor
        if self.coordinates == "align_corners":
            return index * (size - 1) / maximum(resized - 1, 1)
        if self.coordinates == "tf_crop_and_resize":
            start, end = self.regions[axis]
            last = x.scalar(size - 1, FLOAT32)
            if resized == 1:
                return index + last * (0.5 * (start + end))
            return last * start + index * (end - start) * last / (resized - 1)
        if self.coordinates == "half_pixel_symmetric":
            return ((index * 2 - (resized - 1)) / factor + (size - 1)) * 0.5
        centered = (index + 0.5) / factor - 0.5
        if self.coordinates == "pytorch_half_pixel":
            return centered * minimum(maximum(resized - 1, 0), 1)
        return centered

    def _nearest(self, x: Tensor, axis: int, place: Tensor) -> Tensor:
        if self.rounding.startswith("round"):
            # As in ONNX Runtime, a place that rounding has moved just off the middle still counts as a tie.
            middle = 0.5 + 1e-6 if self.rounding == "round_prefer_floor" else 0.5 - 1e-6
            below = place.apply("floor")
            place = below + (place - below > middle).cast(FLOAT32)
        else:
            place = place.apply(self.rounding)
        return x.take(axis, place.cast(INT32).clip(0, x.shape[axis] - 1))

    def _blend(self, x: Tensor, axis: int, place: Tensor, scale: float | Real) -> Tensor:
        size = x.shape[axis]
        reach: Dim = 1 if self.mode == "linear" else 2
        squeeze = x.scalar(1, FLOAT32)
        if self.antialias:  # shrinking stretches the filter, so its number of taps depends on the sizes
            squeeze = x.scalar(scale, FLOAT32).apply("min", 1)
            reach = maximum(truncate(real("ceil", real("div", reach, scale))), reach)
        offsets = (x.iota(2 * reach) - (reach - 1)).cast(FLOAT32)
        taps = place.apply("floor").unsqueeze(1) + offsets
        distance = (taps - place.unsqueeze(1)).apply("abs") * squeeze
        linear = self.mode == "linear"
        weights = (1 - distance).apply("max", 0) if linear else cubic_weight(distance, self.cubic_coefficient)
        if self.exclude_outside:
            weights = ((taps < 0) | (taps > size - 1)).where(0, weights)
        if self.exclude_outside or self.antialias:
            weights = weights / weights.reduce("sum", [1])
        weights = weights.cast(x.dtype).reshape([*weights.shape, *[1] * (x.rank - axis - 1)])
        return (x.take(axis, taps.cast(INT32).clip(0, size - 1)) * weights).reduce("sum", [axis + 1], keep=False)
