"""The Plan: plain data that a runtime replays. A field called a step is an index into the formulas' values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from anygpu.providers.base import Variant

Access = Literal["uniform", "read", "write"]
SPECIAL_VALUES = "special_values"  # among every plan's `fast_paths`, though it cannot be turned off


@dataclass
class Shader:
    """Its entry point is `main`, and its bindings are those of group 0, in order. A uniform comes first."""

    source: str
    bindings: list[Access]
    # It runs in this one's place until the driver has compiled that. It is dropped then, and never stored.
    stand_in: Shader | None = field(default=None, compare=False)


@dataclass
class Buffer:
    """`index` is an input's slot, or the number of an output, weight or scratch buffer.

    The status buffer is one word, cleared before a run; a failed check leaves its number plus one there.
    """

    kind: Literal["input", "output", "weight", "scratch", "status"]
    index: int
    bytes_step: int


@dataclass
class Dispatch:
    """With no workgroups it is skipped. More than one dimension holds are folded into rows, in which shaders
    number them and ignore the surplus."""

    shader: int
    buffers: list[int]
    uniform_steps: list[int]  # each a u32, modulo 2**32
    workgroups_step: int
    label: str
    nodes: list[str]
    # Where each binding starts in its buffer, if any buffer takes several. A binding is as long as the limits allow.
    offsets: list[int]
    capacity_step: int  # as many workgroups as one submission should hold
    # It runs in pieces, one for each row of its grid: the nth has n rows, and all but the last of them end at once.
    # WebGPU has no first workgroup, and this way the pieces need no bindings of their own.
    splits: bool


@dataclass
class Output:
    dtype: str
    shape_steps: list[int]
    overwrites: int | None = None  # the slot of an input whose buffer it must be: only for a caller who allows that


@dataclass(eq=False)
class Plan(Variant):
    shaders: list[Shader]
    buffers: list[Buffer]
    dispatches: list[Dispatch]
    outputs: list[Output]
    checks: list[str]  # error messages
    fast_paths: list[str]  # that it rests on, for the self-check: each a name, a space and the kernel's template
    deferred_paths: frozenset[str] = frozenset()  # those of them that only shaders with stand-ins rest on

    @property
    def has_stand_ins(self) -> bool:
        return any(shader.stand_in for shader in self.shaders)

    def drop_stand_ins(self) -> None:
        self.deferred_paths = frozenset()
        for shader in self.shaders:
            shader.stand_in = None

    def is_safe_for(self, symbols: Sequence[int]) -> bool:
        values = self.formulas.evaluate(symbols)
        return all(d.splits or values[d.workgroups_step] <= values[d.capacity_step] for d in self.dispatches)

    def details(self, text: Callable[[str], int]) -> dict[str, Any]:
        return {
            "shaders": [(text(shader.source), shader.bindings) for shader in self.shaders],
            "buffers": [(buffer.kind, buffer.index, buffer.bytes_step) for buffer in self.buffers],
            "dispatches": [[*(vars(d) | {"nodes": [*map(text, d.nodes)]}).values()] for d in self.dispatches],
            "outputs": [(output.dtype, output.shape_steps, output.overwrites) for output in self.outputs],
            "checks": self.checks,
            "fast_paths": self.fast_paths,
        }

    @staticmethod
    def fields_from(details: dict[str, Any], texts: Sequence[str]) -> Sequence[Any]:
        return (
            [Shader(texts[source], bindings) for source, bindings in details["shaders"]],
            [Buffer(*buffer) for buffer in details["buffers"]],
            [Dispatch(*d[:5], [texts[n] for n in d[5]], *d[6:]) for d in details["dispatches"]],  # type: ignore[call-arg]
            [Output(*output) for output in details["outputs"]],
            details["checks"],
            details["fast_paths"],
        )
