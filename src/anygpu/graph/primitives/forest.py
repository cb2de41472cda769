"""Decision trees, in one form for all comparisons: a branch goes right where a feature's key is above its own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from anygpu.graph.dims import Shape
from anygpu.graph.dtypes import Array, DType
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Primitive
from anygpu.graph.primitives.elementwise import FUNCTIONS
from anygpu.graph.primitives.reductions import COMBINERS, identity

if TYPE_CHECKING:
    from anygpu.graph.tensor import Tensor

# Walks that go on side by side. Their arrays stay in the cache, and NumPy holds the GIL for little of each call.
_WALKS = 1 << 16
_MOST_ROWS = 2048


def ordered_keys(x: Array) -> Array:
    """Unsigned integers that sort as the floats do, with both zeros equal and NaN last. A GPU compares them exactly."""
    bits = x.view(f"u{x.itemsize}")
    middle = bits.dtype.type(1 << (8 * x.itemsize - 1))
    keys = np.where(bits >= middle, -bits, bits | middle)
    keys[np.isnan(x)] = np.iinfo(keys.dtype).max
    return keys


@immutable
class Forest(Primitive):
    """From x [rows, features], float32 or float64, to [rows, groups, width]: the `sum`, `min` or `max` of the leaves
    that a row reaches in each group's trees, taken in their order. The further inputs are constants:

    - branches [B, 4], unsigned and as wide as x: a key; twice the feature, plus 1 if NaN goes left; left; right.
    - roots [groups, trees], uint32. These and the children name a branch if below B, and otherwise a leaf from B on.
    - leaves [L, width], of x's type.

    No walk passes more than `depth` branches.
    """

    function: str
    depth: int

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        x, _, roots, leaves = inputs
        return (x.shape[0], roots.shape[0], leaves.shape[1]), x.dtype

    def evaluate(self, *inputs: Array) -> Array:
        return Walker(self.function, *inputs[1:]).totals(inputs[0])


class Walker:
    """A forest laid out for NumPy, which takes many walks one level down with each few calls.

    A node has two places in each table, so that its number plus a comparison finds its child. A leaf is its own child.
    """

    def __init__(self, function: str, branches: Array, roots: Array, leaves: Array) -> None:
        keys, tests, children = branches[:, 0], branches[:, 1], branches[:, 2:]
        tests, columns = np.unique(tests, return_inverse=True)
        self._features, self._nan_goes_left = (tests >> 1).astype(np.intp), tests & 1 == 1
        self._keys = np.pad(keys, (0, len(leaves))).repeat(2)
        self._columns = np.pad(columns, (0, len(leaves))).repeat(2)
        own = np.arange(len(branches), len(branches) + len(leaves)).repeat(2)
        self._children = 2 * np.concatenate([children.ravel().astype(np.intp), own])
        self._first_leaf = 2 * len(branches)
        self._roots = 2 * roots.T.astype(np.intp)
        self._leaves = leaves
        self._combine: Any = FUNCTIONS[COMBINERS[function]]
        self._start = identity(function, leaves.dtype)

    def totals(self, x: Array) -> Array:
        (trees, groups), width = self._roots.shape, self._leaves.shape[1]
        result = np.empty((len(x), groups, width), x.dtype)
        most_rows = max(1, min(_MOST_ROWS, 16 * _WALKS // max(len(self._features), groups * width)))
        for first_row in range(0, len(x), most_rows):
            keys = ordered_keys(x[first_row : first_row + most_rows].take(self._features, 1))
            keys[(keys == np.iinfo(keys.dtype).max) & self._nan_goes_left] = 0
            total = np.full((groups, len(keys), width), self._start, x.dtype)
            at_once = max(1, min(_WALKS, 16 * _WALKS // width) // (groups * len(keys)))
            for first in range(0, trees, at_once):
                values = self._leaves.take(self._walk(keys, self._roots[first : first + at_once]), 0)
                # One tree after another, as in ONNX Runtime, so that tied votes stay tied.
                self._combine(total, values[0], out=values[0])
                total = self._combine.reduce(values) if total.size > 1 else self._combine.accumulate(values)[-1]
            result[first_row : first_row + most_rows] = total.transpose(1, 0, 2)
        return result

    def _walk(self, keys: Array, roots: Array) -> Array:
        """The leaf of each root and row."""
        ends = nodes = roots.repeat(len(keys))
        starts = np.tile(np.arange(len(keys)) * keys.shape[1], roots.size)
        places: Array | None = None  # in `ends`, once the finished walks have been dropped
        while True:
            walking = nodes < self._first_leaf
            if (count := np.count_nonzero(walking)) <= len(nodes) // 2:
                kept = np.flatnonzero(walking)
                if places is None:
                    ends, places = nodes, kept
                else:
                    ends[places], places = nodes, places.take(kept)
                if not count:
                    return np.asarray((ends - self._first_leaf) >> 1).reshape(*roots.shape, len(keys))
                nodes, starts = nodes.take(kept), starts.take(kept)
            for _ in range(2):  # "wrap" checks the least
                at = self._columns.take(nodes, mode="wrap")
                at += starts
                nodes += keys.take(at, mode="wrap") > self._keys.take(nodes, mode="wrap")
                nodes = self._children.take(nodes, mode="wrap")
