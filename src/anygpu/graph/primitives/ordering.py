"""Primitives whose result depends on the order of elements: scans, sorts and scatters."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from anygpu.graph.dims import Dim, Shape, current, pin
from anygpu.graph.dtypes import INT32, Array, DType, is_float, widen
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Primitive

if TYPE_CHECKING:
    from anygpu.graph.tensor import Tensor

_UFUNCS: dict[str, Any] = {
    "add": np.add,
    "mul": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "logaddexp": np.logaddexp,
}


def _for_combining(x: Array) -> Array:
    """NumPy combines one element after another, so a long float32 sum would drift."""
    return x.astype(np.float64) if is_float(x.dtype) else x


def _in_words(x: Tensor) -> Tensor:
    """x in a type of at least 32 bits. Narrow integers wrap to the same result when they are cast back."""
    if x.dtype.itemsize >= 4:
        return x
    return x.cast(np.dtype(np.float32) if is_float(x.dtype) else INT32)


@immutable
class Cumulate(Primitive):
    """An inclusive scan along the middle axis of [outer, length, inner], in a type of at least 32 bits.

    An optional second input has a rising int32 for each place along that axis. The scan restarts where it changes.
    """

    function: str  # add, mul, min, max or logaddexp

    @property
    def name(self) -> str:
        return f"cumulate_{self.function}"

    def evaluate(self, *inputs: Array) -> Array:
        x, combine = _for_combining(inputs[0]), _UFUNCS[self.function]
        if len(inputs) == 1:
            return np.asarray(combine.accumulate(x, 1, x.dtype))
        runs = np.split(x, np.flatnonzero(np.diff(inputs[1])) + 1, axis=1)
        return np.concatenate([combine.accumulate(run, 1, x.dtype) for run in runs], axis=1)


@immutable
class ArgSort(Primitive):
    """For each row of a matrix, where its first `count` elements in sorted order stand, as int32.

    Equal elements keep their order, and NaN is the largest.
    """

    count: Dim
    descending: bool = False

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return (inputs[0].shape[0], self.count), INT32

    def evaluate(self, *inputs: Array) -> Array:
        x = widen(inputs[0])
        if self.descending:
            from_the_end = np.argsort(x[:, ::-1], stable=True)[:, ::-1]
            return np.asarray(x.shape[1] - 1 - from_the_end[:, : self.count])
        return np.argsort(x, stable=True)[:, : self.count]


@immutable
class SearchSorted(Primitive):
    """For each element, the int32 place of the last key that is not above it, or else 0. For NaN it is any place.

    The keys, the second input, are a rising vector of a fixed length that is not 0.
    """

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return inputs[0].shape, INT32

    def evaluate(self, *inputs: Array) -> Array:
        return np.asarray(np.searchsorted(inputs[1][1:], inputs[0], "right"))

    def expand(self, *inputs: Tensor) -> Tensor:
        x, keys = inputs
        place, left = x.scalar(0, INT32).broadcast(x.shape), pin(keys.shape[0])
        while left > 1:
            further = place + left // 2
            place, left = (keys.take(0, further) <= x).where(further, place), left - left // 2
        return place


@immutable
class LastPosition(Primitive):
    """For each number below `size`, where it last stands in an int32 vector, or -1. The vector may hold -1 too."""

    size: Dim

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return (self.size,), INT32

    def evaluate(self, *inputs: Array) -> Array:
        positions = np.full(current(self.size) + 1, -1, INT32)  # -1 lands in the spare place at the end
        np.maximum.at(positions, inputs[0], np.arange(len(inputs[0]), dtype=INT32))
        return positions[:-1]


@immutable
class Scatter(Primitive):
    """A matrix, with each row of the third input combined into the row that the second, int32 and in range, names.

    `function` is add, mul, min or max, or else replace, with which the last of several updates wins.
    """

    function: str

    @property
    def name(self) -> str:
        return f"scatter_{self.function}"

    def evaluate(self, *inputs: Array) -> Array:
        x, rows, updates = inputs
        if self.function == "replace":
            result, last = x.copy(), LastPosition(len(x)).evaluate(rows)
            result[last >= 0] = updates[last[last >= 0]]
        else:
            result = x.astype(np.float64 if is_float(x.dtype) else x.dtype, order="C")
            _UFUNCS[self.function].at(result, rows, _for_combining(updates))
        return result

    def expand(self, *inputs: Tensor) -> Tensor:
        """Each row fetches its update, so nothing races, any type works, and the result is the same at every run."""
        x, rows, updates = inputs
        count = rows.shape[0]
        if self.function != "replace":
            order = rows.unsqueeze(0).then(ArgSort(count)).reshape([count])
            rows = rows.take(0, order)
            updates = _in_words(updates).take(0, order).unsqueeze(0).then(Cumulate(self.function), rows).pick(0, 0)
        last = rows.then(LastPosition(x.shape[0]))
        fetched = updates.pad([1, 0], [0, 0]).take(0, last + 1)
        if self.function != "replace":
            fetched = _in_words(x).apply(self.function, fetched).cast(x.dtype)
        return (last >= 0).unsqueeze(1).where(fetched, x)


@immutable
class SelectBoxes(Primitive):
    """Greedy non-maximum suppression: for each image and class, up to `count` boxes, best first, and then -1.

    Inputs: boxes [images, boxes, 4] as two low and two high coordinates; scores [images, classes, boxes], none of
    them NaN where eligible; which scores are eligible; and the overlap above which a box is suppressed.
    """

    count: Dim

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return (*inputs[1].shape[:2], self.count), INT32

    def evaluate(self, *inputs: Array) -> Array:
        boxes, scores, eligible, threshold = inputs
        selected = np.full((*scores.shape[:2], current(self.count)), -1, INT32)
        for image, label in np.ndindex(scores.shape[:2]):
            left = np.flatnonzero(eligible[image, label])
            left = left[np.argsort(-scores[image, label, left], stable=True)]
            for place in range(current(self.count)):
                if not left.size:
                    break
                selected[image, label, place], left = left[0], left[1:]
                left = left[~(_overlap(boxes[image, selected[image, label, place]], boxes[image, left]) > threshold)]
        return selected


def _overlap(box: Array, others: Array) -> Array:
    """Intersection over union."""
    shared = np.maximum(np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2]), 0).prod(axis=1)
    union = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(axis=1) - shared
    return np.asarray(shared / union)
