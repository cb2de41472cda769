"""The three ways in which a primitive reaches the GPU: generated inline, lowered to others, or as a kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from anygpu.graph.primitives.base import Primitive
from anygpu.graph.tensor import Tensor

if TYPE_CHECKING:
    from anygpu.providers.webgpu.compiler.function import Function
    from anygpu.providers.webgpu.compiler.indexing import Index
    from anygpu.providers.webgpu.compiler.kernel import Kernel
    from anygpu.providers.webgpu.target import Target

# Each takes the node's primitive first, typed as its own class.
Generator = Callable[[Any, Tensor, "Function", Sequence["Index"]], str]
Lowering = Callable[[Any, Tensor, "Target"], Tensor | None]
Builder = Callable[[Any, Tensor, "Kernel"], None]
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class KernelKind:
    """`operands` says what may fuse into its loads: any generated code, only views (for a kernel that reads an
    element many times), or nothing. With `epilogue` it writes through `Kernel.writer`, so later nodes fuse in.
    A kernel that `multiplies` is as fast as its operands arrive, so 16-bit floats are stored as such for it.
    Small operands are excepted where `takes_unrounded` holds for the node's primitive.

    The rest is for `merging.py`. A kernel `keeps` its operand where that holds for the node: its reader can store it.
    One that `spreads` writes single elements. One that `is_map` is a part of the kernel of generated code."""

    build: Builder
    operands: Literal["computed", "views", "stored"]
    epilogue: bool
    multiplies: bool
    takes_unrounded: Callable[[Any], bool]
    keeps: Callable[[Tensor], bool]
    spreads: bool
    is_map: bool


GENERATORS: dict[type[Primitive], Generator] = {}
REPEATABLE: set[type[Primitive]] = set()  # generated wherever they are read, as views are
LOWERINGS: dict[type[Primitive], Lowering] = {}
KERNELS: dict[type[Primitive], KernelKind] = {}
# For a primitive that is supported only in part. The others are expanded, or go to the next provider.
CONDITIONS: dict[type[Primitive], Callable[[Tensor], bool]] = {}


def _registers(
    table: dict[type[Primitive], Any], primitive: type[Primitive], wrap: Callable[[Any], Any]
) -> Callable[[F], F]:
    def register(function: F) -> F:
        table[primitive] = wrap(function)
        return function

    return register


def generates(primitive: type[Primitive], *, repeatable: bool = False) -> Callable[[F], F]:
    """The function gives a WGSL expression for the node's element at some coordinates."""
    if repeatable:
        REPEATABLE.add(primitive)
    return _registers(GENERATORS, primitive, lambda function: function)


def lowers(primitive: type[Primitive], *, when: Callable[[Tensor], bool] | None = None) -> Callable[[F], F]:
    """The function gives the same result in other primitives, which are lowered in turn, or None to keep the node."""
    if when is not None:
        CONDITIONS[primitive] = when
    return _registers(LOWERINGS, primitive, lambda function: function)


def builds(
    primitive: type[Primitive],
    *,
    operands: Literal["computed", "views", "stored"] = "views",
    epilogue: bool = True,
    multiplies: bool = False,
    takes_unrounded: Callable[[Any], bool] = lambda _: False,
    keeps: Callable[[Tensor], bool] = lambda _: False,
    spreads: bool = False,
    is_map: bool = False,
) -> Callable[[F], F]:
    """The function declares the kernel's hooks and launches its template."""
    traits = operands, epilogue, multiplies, takes_unrounded, keeps, spreads, is_map
    return _registers(KERNELS, primitive, lambda function: KernelKind(function, *traits))
