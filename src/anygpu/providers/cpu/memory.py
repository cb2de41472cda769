"""What a session keeps between runs on the CPU: its weights, in the forms that kernels read, and working memory."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anygpu.graph.dtypes import FLOAT32, UINT8, Array, DType
from anygpu.graph.weights import Weight
from anygpu.threads import members, new_lock

# The allocator reuses smaller arrays itself. Larger ones go back to the system, and each page then faults again.
_LEAST_POOLED = 1 << 16
_POOL_BYTES = 1 << 28
_CACHE_LINE = 64


class Weights:
    """Each array lives as long as a kernel holds it. Those that are `prepared` take up to `budget` bytes in all."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._loaded: weakref.WeakValueDictionary[str, Array] = weakref.WeakValueDictionary()
        self._prepared: weakref.WeakValueDictionary[Any, Array] = weakref.WeakValueDictionary()

    def loaded(self, weight: Weight) -> Array:
        """A view, so that no run takes it for its own to overwrite."""
        if (array := self._loaded.get(weight.key)) is None:
            array = self._loaded[weight.key] = weight.load().view()
        return array

    def prepared(self, form: Any, sources: Sequence[Weight], size: int, make: Callable[..., Array]) -> Array | None:
        """What `make` gives for the sources' arrays, or None if its `size` in bytes is past the budget."""
        key = (form, *(source.key for source in sources))
        if (array := self._prepared.get(key)) is None:
            if size + sum(other.nbytes for other in members(self._prepared.values())) > self._budget:
                return None
            with np.errstate(all="ignore"):
                array = self._prepared[key] = make(*(source.load() for source in sources))
        return array


class Pool:
    """Lends memory, and sees by a weak reference when the array and all its views are gone."""

    def __init__(self) -> None:
        self._lock = new_lock()
        self._loans: dict[int, list[tuple[memoryview, Callable[[], Array | None]]]] = {}

    def empty(self, shape: Sequence[int], dtype: DType = FLOAT32) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if not _LEAST_POOLED <= size <= _POOL_BYTES:
            return np.empty(shape, dtype)
        size = 1 << (size - 1).bit_length()
        with self._lock:
            loans = self._loans.setdefault(size, [])
            place = next((place for place, (_, borrower) in enumerate(loans) if borrower() is None), None)
            if place is not None:
                memory = loans.pop(place)[0]
            elif size + sum(each * len(own) for each, own in self._loans.items()) > _POOL_BYTES:
                return np.empty(shape, dtype)
            else:
                whole = np.empty(size + _CACHE_LINE, UINT8)
                memory = whole[-whole.ctypes.data % _CACHE_LINE :].data
            # Its base is no array, so every view of it holds this one.
            lent = np.frombuffer(memory, dtype, math.prod(shape))
            loans.insert(0, (memory, weakref.ref(lent)))
        return lent.reshape(shape)

    def contiguous(self, x: Array) -> Array:
        if x.flags.c_contiguous:
            return x
        np.copyto(copy := self.empty(x.shape, x.dtype), x)
        return copy
