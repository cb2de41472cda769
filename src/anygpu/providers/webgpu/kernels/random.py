"""Random bits as generated code. Their expansion is too deep to fuse, and would take dozens of dispatches."""

from __future__ import annotations

from collections.abc import Sequence

from anygpu.graph.primitives.random import RandomBits
from anygpu.graph.tensor import Tensor
from anygpu.providers.webgpu.compiler.function import Function
from anygpu.providers.webgpu.compiler.indexing import Index
from anygpu.providers.webgpu.compiler.registry import generates


@generates(RandomBits)
def random_bits(op: RandomBits, y: Tensor, f: Function, at: Sequence[Index]) -> str:
    key = ", ".join(f.load(y.inputs[0], [Index((), word)]) for word in range(2))
    return f"threefry_word(vec2({key}), vec2({f.text(at[0])}, {op.stream}u))"
