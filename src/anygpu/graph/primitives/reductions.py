"""Primitives that combine the elements along axes."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from anygpu.graph.dims import Shape, product
from anygpu.graph.dtypes import INT32, Array, DType, accumulator, highest, is_float, lowest, widen
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Primitive
from anygpu.graph.primitives.elementwise import FUNCTIONS

if TYPE_CHECKING:
    from anygpu.graph.tensor import Tensor

# The elementwise function that each reduction repeats.
COMBINERS = {"sum": "add", "mean": "add", "prod": "mul", "max": "max", "min": "min"}
# NumPy is slow to reduce short runs, such as a pool's windows. Many results take one call for each element of a run.
_MOST_UNROLLED, _LEAST_UNROLLED = 32, 1024


def identity(function: str, dtype: DType) -> float | int:
    if function in ("max", "min"):
        return lowest(dtype) if function == "max" else highest(dtype)
    return int(function == "prod")


@immutable
class Reduce(Primitive):
    """The reduced axes, in rising order, stay with size 1. `mean` is for floats only."""

    function: str
    axes: tuple[int, ...]

    @property
    def name(self) -> str:
        return f"reduce_{self.function}"

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(inputs[0].shape)), inputs[0].dtype

    def evaluate(self, *inputs: Array) -> Array:
        x = widen(inputs[0])
        combine: Any = FUNCTIONS[COMBINERS[self.function]]
        lengths = [size if axis in self.axes else 1 for axis, size in enumerate(x.shape)]
        if 1 < (count := math.prod(lengths)) <= _MOST_UNROLLED and x.size > _LEAST_UNROLLED * count:
            places = (zip(place, lengths) for place in np.ndindex(*lengths))
            first, second, *rest = (x[tuple(slice(n, None, step) for n, step in place)] for place in places)
            total = combine(first, second)
            for part in rest:
                combine(total, part, out=total)
            return np.asarray(total / count if self.function == "mean" else total)
        # NumPy sums pairwise only along the last axis; along others float32 drifts.
        dtype = np.float64 if is_float(x.dtype) and combine is np.add else x.dtype
        total = combine.reduce(x, self.axes, dtype, keepdims=True, initial=identity(self.function, x.dtype))
        return np.asarray(total / product(x.shape[axis] for axis in self.axes) if self.function == "mean" else total)


@immutable
class ArgExtreme(Primitive):
    """The int32 place of the first `max` or `min` along an axis, which is not empty and stays. A NaN beats all."""

    function: str
    axis: int

    @property
    def name(self) -> str:
        return f"arg_{self.function}"

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return tuple(1 if axis == self.axis else size for axis, size in enumerate(inputs[0].shape)), INT32

    def evaluate(self, *inputs: Array) -> Array:
        find = np.argmax if self.function == "max" else np.argmin
        return np.asarray(find(widen(inputs[0]), self.axis, keepdims=True))

    def expand(self, *inputs: Tensor) -> Tensor:
        x = inputs[0].cast(accumulator(inputs[0].dtype))
        size = x.shape[self.axis]
        found = x.apply("equal", x.reduce(self.function, [self.axis]))
        if is_float(x.dtype):
            found = found | x.apply("isnan")
        return found.where(x.iota(size).along(self.axis, x.rank), size - 1).reduce("min", [self.axis])


@immutable
class Softmax(Primitive):
    """With `safe`, zeros take the place of NaN: in a row that is all -inf, or that has a NaN or +inf."""

    axis: int
    log: bool = False
    safe: bool = False

    def expand(self, *inputs: Tensor) -> Tensor:
        x = inputs[0].cast(accumulator(inputs[0].dtype))
        peak = x.reduce("max", [self.axis])
        shifted = x - peak
        powers = shifted.apply("exp")
        if self.log:  # the peak's own 1 stays out of the sum, or it would round a confident row's small terms away
            at_peak = shifted.apply("equal", 0)
            ties = at_peak.cast(x.dtype).reduce("sum", [self.axis]) - 1
            result = shifted - (at_peak.where(0, powers).reduce("sum", [self.axis]) + ties).apply("log1p")
        else:
            result = powers / powers.reduce("sum", [self.axis])
        if self.safe:
            result = result.apply("isnan").where(0, result)
        return result.cast(inputs[0].dtype)


@immutable
class Normalize(Primitive):
    """`(x - mean) / sqrt(variance + epsilon)` over `axes`. Without `center` the mean counts as 0: an RMS norm."""

    axes: tuple[int, ...]
    epsilon: float
    center: bool = True

    def expand(self, *inputs: Tensor) -> Tensor:
        x = deviation = inputs[0].cast(accumulator(inputs[0].dtype))
        if self.center:
            mean = x.reduce("mean", self.axes)
            x, deviation = x - mean, mean - x  # two nodes with one reader each, so that neither has to be stored
        variance = (deviation * deviation).reduce("mean", self.axes)
        return (x / (variance + self.epsilon).apply("sqrt")).cast(inputs[0].dtype)


@immutable
class BatchNorm(Primitive):
    """Inputs: x, then scale, bias, mean and variance, each a vector along `axis` in x's accumulator type."""

    axis: int
    epsilon: float

    def factor_and_shift(self, *parameters: Tensor) -> tuple[Tensor, Tensor]:
        scale, bias, mean, variance = parameters
        factor = scale / (variance + self.epsilon).apply("sqrt")
        return factor, bias - mean * factor

    def expand(self, *inputs: Tensor) -> Tensor:
        x, _, bias, mean, _ = inputs
        factor, _ = self.factor_and_shift(*inputs[1:])
        mean, factor, bias = (vector.along(self.axis, x.rank) for vector in (mean, factor, bias))
        return ((x.cast(factor.dtype) - mean) * factor + bias).cast(x.dtype)
