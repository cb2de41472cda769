"""Tracing a model without running it, which leaves nothing to read back: a model that asks for that is refused."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NoReturn

from anygpu.errors import Unsupported
from anygpu.frontend.host import Data, Traceable, Value
from anygpu.frontend.interpreter import Context
from anygpu.frontend.model import Model
from anygpu.graph.dims import Sym
from anygpu.graph.dtypes import Array
from anygpu.graph.folding import elements
from anygpu.graph.graph import Graph, cut
from anygpu.graph.primitives.base import Constant, Input
from anygpu.graph.rewrites import optimize
from anygpu.graph.scope import Scope, building
from anygpu.graph.symbols import Symbols
from anygpu.graph.tensor import Tensor, node
from anygpu.web.signature import TYPED_ARRAYS, Signature


class _Page:
    """The front end's `Host`, with only what an exported page can do."""

    def value_of(self, tensor: Tensor) -> Array:
        known = elements(tensor)
        return self._refuse() if known is None else known

    def constant_of(self, tensor: Tensor) -> Array:
        return tensor.op.weight.load() if isinstance(tensor.op, Constant) else self._refuse()

    def call(
        self, function: Callable[[list[Data]], list[Data]], arguments: Sequence[Value], *, computes: bool
    ) -> list[Value]:
        raise Unsupported("it needs Python's help in mid-run, which an exported model does not have")

    def program(self, function: Traceable) -> Callable[[list[Data]], list[Data]]:
        self._refuse()

    def uploader(self) -> Callable[[Data], Data]:
        self._refuse()

    def postponing(self, *, allowed: bool) -> AbstractContextManager[None]:
        return nullcontext()

    def read_postponed(self) -> None:
        """Nothing is ever postponed."""

    def holding(self, values: Mapping[str, Value]) -> AbstractContextManager[None]:
        return nullcontext()

    def _refuse(self) -> NoReturn:
        raise Unsupported("it needs a tensor's contents read back in mid-run, which an exported model cannot do")


def trace(model: Model, signature: Signature, values: Sequence[int]) -> Graph:
    """The graph at these values of the symbols. An input's slot is its place in the signature."""
    symbols = Symbols()
    counters = []
    for variable, value in zip(signature.variables, values):
        counter = Sym(symbols, symbols.add(value, variable.symbol_label, is_size=True))
        low, high = variable.symbol_range
        if low <= counter <= high:  # asking teaches the bounds
            counters.append(counter)
    symbols.assumptions.guards.clear()  # the page checks the ranges themselves
    shapes = signature.shapes_at(counters)
    with building(Scope()):
        inputs: dict[str, Value] = {
            name: node(Input(slot, tuple(shapes[name]), dtype)) for slot, (name, dtype, _) in enumerate(signature.feeds)
        }
        results = Context(_Page(), model).run(model.graph, inputs)
    outputs = []
    for (name, declared), result in zip(model.graph.outputs, results):
        if not isinstance(result, Tensor) or result.dtype.name not in TYPED_ARRAYS:
            what = result.dtype.name if isinstance(result, Tensor) else declared.text
            raise Unsupported(f"the output {name!r} is of type {what}, which a page cannot take")
        outputs.append(result)
    return optimize(cut(outputs, {}, symbols))


def spelled_for(graph: Graph, refusal: Callable[[Tensor], str | None]) -> Graph:
    """A page has no CPU provider, so each node is taken, expanded or an error."""
    graph = graph.expand(lambda tensor: not tensor.inputs or refusal(tensor) is None)
    for tensor in graph.nodes:
        if tensor.inputs and (reason := refusal(tensor)) is not None:
            raise Unsupported(f"{', '.join(map(str, tensor.origins))}: {reason}, and a page has no CPU fallback")
    return graph
