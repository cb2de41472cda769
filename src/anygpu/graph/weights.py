"""Constant data, with an identity that lasts across traces so that a device uploads it once."""

from __future__ import annotations

import hashlib
import math
import uuid
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from anygpu.graph.dtypes import STRING, Array, DType

# Up to this many elements, a constant is computed at once and identified by its contents.
SMALL = 256
# A derived weight that takes more steps than this to load is kept, or a long chain would be redone at every link.
_MOST_STEPS = 24


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()


@dataclass(frozen=True)
class Weight:
    """Weights with equal keys have equal contents. A derived one is computed at each `load` and not kept."""

    key: str
    shape: tuple[int, ...] = field(compare=False)
    dtype: DType = field(compare=False)
    load: Callable[[], Array] = field(compare=False, repr=False)
    steps: int = field(default=0, compare=False, repr=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @staticmethod
    def of(array: Array) -> Weight:
        """Identified by its contents, which are hashed: use `stored` for a model's own tensors."""
        contents = repr(array.tolist()).encode() if array.dtype == STRING else array.tobytes()
        key = digest(f"{array.dtype.name}{array.shape}".encode() + contents)
        return Weight(key, array.shape, array.dtype, lambda: array)

    @staticmethod
    def stored(array: Array) -> Weight:
        if array.size <= SMALL:
            return Weight.of(array)
        return Weight(uuid.uuid4().hex, array.shape, array.dtype, lambda: array)

    @staticmethod
    def derived(
        recipe: Hashable,
        shape: tuple[int, ...],
        dtype: DType,
        sources: Sequence[Weight],
        compute: Callable[[list[Array]], Array],
    ) -> Weight:
        """`recipe` stands for `compute`: with the sources, it must determine the contents."""

        def load() -> Array:
            arrays = {key: source.load() for key, source in {source.key: source for source in sources}.items()}
            return compute([arrays[source.key] for source in sources])

        if math.prod(shape) <= SMALL:
            return Weight.of(load())
        key = digest(repr((recipe, [source.key for source in sources])).encode())
        steps = 1 + sum(source.steps for source in set(sources))
        if steps > _MOST_STEPS:
            array = load()
            return Weight(key, shape, dtype, lambda: array)
        return Weight(key, shape, dtype, load, steps)
