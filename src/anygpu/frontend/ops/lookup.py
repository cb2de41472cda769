"""Finding a tensor's elements among keys that the model lists."""

from __future__ import annotations

import numpy as np

from anygpu.graph.dtypes import INT32, STRING, Array
from anygpu.graph.primitives.ordering import SearchSorted
from anygpu.graph.primitives.text import FindText
from anygpu.graph.tensor import Tensor, constant, full


def looked_up(x: Tensor, keys: Array, values: Array, default: object) -> Tensor:
    """The value of the first key that equals each element. NaN equals nothing."""
    keys, firsts = np.unique(keys, return_index=True)
    usable = keys == keys
    table = np.concatenate([values[firsts[usable]], np.array([default], values.dtype)])
    return constant(table).take(0, places_among(x, keys[usable]))


def places_among(x: Tensor, keys: Array) -> Tensor:
    """Each element's int32 place among rising keys of its type, or else their number."""
    if not len(keys):
        return full(x.shape, 0, INT32)
    table = constant(keys)
    if x.dtype == STRING:
        return x.then(FindText(), table)
    nearest = x.then(SearchSorted(), table)
    return table.take(0, nearest).apply("equal", x).where(nearest, len(keys))
