"""The kernel of everything that is only generated code, and the cutting of a Concat with too many inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from anygpu.graph.dims import Dim, ceil_div, divisible, same
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Primitive
from anygpu.graph.primitives.movement import Concat
from anygpu.graph.tensor import Tensor, node
from anygpu.providers.webgpu.compiler.function import Function
from anygpu.providers.webgpu.compiler.indexing import Index
from anygpu.providers.webgpu.compiler.kernel import Kernel
from anygpu.providers.webgpu.compiler.registry import builds, generates, lowers
from anygpu.providers.webgpu.kernels.append import Cache, Overwrite, appending
from anygpu.providers.webgpu.target import Target

_THREADS = 128
# Each element of a Concat looks at every input.
_MOST_JOINED = 6


@immutable
class Materialize(Primitive):
    """Its input, but not as a view: a kernel that fuses only views reads it from a buffer."""


@generates(Materialize)
def unchanged(op: Materialize, y: Tensor, f: Function, at: Sequence[Index]) -> str:
    return f.load(y.inputs[0], at)


class _Part(NamedTuple):
    name: str
    first: str  # workgroup
    places: str
    quads: bool
    cache: Cache | None


def build_map(kernel: Kernel) -> None:
    threads, parts = min(_THREADS, kernel.target.limits.invocations), list[_Part]()
    workgroups: Dim = 0
    for y in kernel.results:
        name = kernel.name_of(y)
        if isinstance(y.op, Overwrite):
            cache, quads, count = appending(y, kernel), True, y.inputs[1].size // 4
        else:
            cache, quads = None, _takes_quads(y, kernel)
            count = ceil_div(y.size, 4) if quads else y.size
            kernel.reader(f"{name}_element", y, width=4 if quads else 1, place=y.size)
            kernel.result(y, quads=quads)
        parts.append(_Part(name, kernel.uniform(workgroups) if parts else "0u", kernel.uniform(count), quads, cache))
        workgroups += ceil_div(count, threads)
    label = " and ".join(dict.fromkeys("append" if part.cache else "map" for part in parts))
    kernel.launch("map", workgroups, label=label, THREADS=threads, parts=tuple(parts))


def _takes_quads(y: Tensor, kernel: Kernel) -> bool:
    """A thread computes four elements where they are likely to load as one, or must share a word."""
    innermost = next((size for size in reversed(y.shape) if not same(size, 1)), 1)
    itemsize = kernel.stored_type(y).itemsize
    return itemsize < 4 or (itemsize == 4 and divisible(innermost, 4))


@builds(Overwrite, operands="computed", epilogue=False, is_map=True)
def build_overwrite(op: Overwrite, y: Tensor, kernel: Kernel) -> None:
    build_map(kernel)


@lowers(Concat)
def lower_concat(op: Concat, y: Tensor, target: Target) -> Tensor | None:
    most = max(2, min(_MOST_JOINED, target.limits.storage_buffers - 2))
    if len(y.inputs) <= most:
        return None
    runs = [y.inputs[first : first + most] for first in range(0, len(y.inputs), most)]
    return node(op, *(run[0] if len(run) == 1 else node(op, *run) for run in runs))
