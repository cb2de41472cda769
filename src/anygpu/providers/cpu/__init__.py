"""The CPU provider. Its only variant of a graph is the graph, which it evaluates with NumPy."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Set
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from anygpu.errors import InvalidArgument
from anygpu.graph.formulas import Formulas
from anygpu.providers.base import Executable, Provider, Variant, check_option_names

if TYPE_CHECKING:
    from anygpu.graph.graph import Graph
    from anygpu.graph.tensor import Tensor
    from anygpu.providers.cpu.kernel import Resources

_PREPARED_BYTES = 1 << 30


class CpuProvider(Provider):
    """It imports its kernels late, because a run on a GPU may never need them."""

    name = "CPUExecutionProvider"
    is_host = True

    def __init__(self, options: Mapping[str, Any] = {}, *, threads: int = 0) -> None:
        """0 `threads` means all cores."""
        check_option_names(self.name, options, ["maxPreparedWeightBytes", "arena_extend_strategy"])  # onnxruntime's
        if not (budget := str(options.get("maxPreparedWeightBytes", _PREPARED_BYTES))).isdecimal():
            raise InvalidArgument(f"maxPreparedWeightBytes is a number of bytes, not {budget}")
        self._budget = int(budget)
        self._threads = threads
        self._disabled = frozenset[str]()

    @cached_property
    def _resources(self) -> Resources:
        from anygpu.providers.cpu.kernel import Resources
        from anygpu.providers.cpu.memory import Pool, Weights
        from anygpu.providers.cpu.threads import Team

        return Resources(Team(self._threads), Weights(self._budget), Pool(), self._disabled)

    def profile(self) -> Any:
        return None

    def disable_rewrites(self, names: Set[str]) -> None:
        self._disabled = frozenset(names)

    def refusal(self, tensor: Tensor) -> str | None:
        from anygpu.providers.cpu.evaluation import can_run

        return None if can_run(tensor) else f"{tensor.op.name} is defined by its expansion"

    def compile(self, graph: Graph, symbols: list[int]) -> Variant:
        return Variant(Formulas(), [], [], [x.op.carried for x in graph.nodes if x.is_constant])  # type: ignore[attr-defined]

    def load(self, variant: Any, graph: Callable[[], Graph], like: Executable | None) -> Executable:
        from anygpu.providers.cpu.evaluation import Evaluation

        return Evaluation(graph(), self._resources)

    def describe(self) -> str:
        return f"CPU (NumPy {np.__version__})"
