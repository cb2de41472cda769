"""Random numbers as a pure function of a key, so that a node may be computed twice, and on any provider."""

from __future__ import annotations

from typing import TYPE_CHECKING

from anygpu.graph.dims import Dim, Shape
from anygpu.graph.dtypes import UINT32, DType
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Primitive

if TYPE_CHECKING:
    from anygpu.graph.tensor import Tensor

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


@immutable
class RandomBits(Primitive):
    """`size` random uint32 from a key of two: the first word of Threefry-2x32-20 at the counters (i, `stream`)."""

    size: Dim
    stream: int = 0

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return (self.size,), UINT32

    def expand(self, *inputs: Tensor) -> Tensor:
        first, second = inputs[0].pick(0, 0), inputs[0].pick(0, 1)
        keys = [first, second, first.apply("xor", second).apply("xor", _PARITY)]
        x, y = first.iota(self.size).cast(UINT32) + first, second + self.stream
        for block in range(1, 6):
            for bits in _ROTATIONS[(block - 1) % 2]:
                x = x + y
                y = (y.apply("shift_left", bits) | y.apply("shift_right", 32 - bits)).apply("xor", x)
            x, y = x + keys[block % 3], y + keys[(block + 1) % 3] + block
        return x
