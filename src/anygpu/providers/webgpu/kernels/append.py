"""Appending to a cache, and the buffers that a kernel writes beside its result."""

from __future__ import annotations

from typing import NamedTuple

from anygpu.graph.dims import Shape, divisible, is_static, pin
from anygpu.graph.dtypes import DType
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.attention import Append
from anygpu.graph.primitives.base import Input, Primitive
from anygpu.graph.tensor import Tensor, node
from anygpu.providers.webgpu.compiler.kernel import Kernel
from anygpu.providers.webgpu.compiler.registry import builds, lowers
from anygpu.providers.webgpu.target import Target


@immutable
class Reserved(Primitive):
    """A buffer that the one kernel that has it as an input writes to. `tag` tells equal ones apart."""

    shape: Shape
    dtype: DType
    tag: int = 0

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return self.shape, self.dtype


@builds(Reserved, epilogue=False)
def build_reserved(op: Reserved, y: Tensor, kernel: Kernel) -> None:
    """Nothing to launch."""


@immutable
class Overwrite(Primitive):
    """An `Append` whose result is the buffer of its first input."""


def has_whole_quads(cache: Tensor) -> bool:
    return is_static(cache.shape[3:]) and divisible(cache.shape[3], 4) and cache.dtype.itemsize <= 4


def slot_of(past: Tensor) -> int:
    assert isinstance(past.op, Input)
    return past.op.slot


@lowers(Append)
def lower_append(op: Append, y: Tensor, target: Target) -> Tensor:
    return node(Overwrite(), *y.inputs) if op.in_place and has_whole_quads(y) else op.expand(*y.inputs)


class Cache(NamedTuple):
    """Its sizes, as `map.wgsl` takes them."""

    groups: str
    rows: str
    length: str
    quads: int


def appending(y: Tensor, kernel: Kernel) -> Cache:
    """Declares the hooks of an `Overwrite`, which is a part of the kernel of generated code."""
    (past, rows, starts), name = y.inputs, kernel.name_of(y)
    kernel.reader(f"{name}_element", rows, width=4, place=rows.size)
    kernel.reader(f"{name}_start", starts, batch=starts.size)
    kernel.side_result(name, y, overwrites=slot_of(past))
    return Cache(
        kernel.uniform(y.shape[1]), kernel.uniform(rows.shape[2]), kernel.uniform(y.shape[2]), pin(y.shape[3]) // 4
    )
