"""A graph as a list of steps: kernels where there are some, and otherwise the primitives' NumPy functions."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from anygpu.errors import AnyGpuError, EPFail
from anygpu.graph.dims import FormulaWriter
from anygpu.graph.dtypes import Array, DType, carrier, is_half
from anygpu.graph.folding import evaluated
from anygpu.graph.graph import Graph
from anygpu.graph.primitives.attention import Append
from anygpu.graph.primitives.base import Constant, Input, Primitive, Symbolic
from anygpu.graph.primitives.elementwise import Cast, Elementwise
from anygpu.graph.primitives.movement import CheckIndex, Movement, Permute, Reshape, View
from anygpu.graph.primitives.reductions import Reduce
from anygpu.graph.tensor import Tensor
from anygpu.providers.activity import active_activity
from anygpu.providers.base import DeviceArray, Executable, TensorData
from anygpu.providers.cpu import attention, convolution, products, rows, tables  # noqa: F401  (importing registers them)
from anygpu.providers.cpu.chains import chain_kernel, chains, is_link
from anygpu.providers.cpu.kernel import Kernel, Resources, builder_for
from anygpu.providers.cpu.threads import with_blas_threads

_WITHOUT_BLAS = Movement | Cast | Elementwise | CheckIndex | Reduce | Symbolic


def can_run(tensor: Tensor) -> bool:
    return tensor.op.has_numpy or builder_for(tensor) is not None


@dataclass(eq=False, slots=True)
class _Step:
    nodes: list[Tensor]  # that it stands for. The last is its result
    function: Callable[..., Array]
    sources: list[int]  # places among a run's values
    target: int
    sizes: dict[int, int]  # for each expression in the primitive, by its id, the step of the formulas
    resolved: tuple[list[Any], Primitive]  # the latest sizes, and the primitive with them
    freed: list[int] = field(default_factory=list)

    def primitive(self, sizes: Sequence[Any]) -> Primitive:
        own, resolved = [sizes[step] for step in self.sizes.values()], self.resolved
        if own != resolved[0]:
            self.resolved = resolved = own, self.nodes[-1].op.map_expressions(lambda x: sizes[self.sizes[id(x)]])
        return resolved[1]


class Evaluation(Executable):
    def __init__(self, graph: Graph, resources: Resources) -> None:
        self._graph = graph
        self._resources = resources
        self._steps: list[_Step] = []
        self._start: list[Any] = []  # a run's values before its first step: the constants
        self._places: dict[Tensor, int] = {}
        self._uses_blas = False
        self._writer = FormulaWriter(graph.symbols)
        self._add_steps()
        self._inputs = {slot: self._place(tensor) for slot, tensor in graph.inputs.items()}
        self._outputs = [*map(self._place, graph.outputs)]
        last_user = {source: step for step in self._steps for source in step.sources}
        for source in last_user.keys() - self._outputs:
            last_user[source].freed.append(source)
        appended = [tensor for tensor in graph.outputs if isinstance(tensor.op, Append)]
        self._appended = {*map(self._place, appended)}  # these are never views
        self._overwritten = [self._place(tensor.inputs[0]) for tensor in appended if tensor.op.in_place]  # type: ignore[attr-defined]

    def _place(self, x: Tensor | Array) -> int:
        if not isinstance(x, Tensor):
            self._start.append(x)
            return len(self._start) - 1
        if x not in self._places:
            self._places[x] = len(self._start)
            self._start.append(self._resources.weights.loaded(x.op.carried) if isinstance(x.op, Constant) else None)
        return self._places[x]

    def _add_steps(self) -> None:
        graph, linked = self._graph, chains(self._graph)
        wide: set[Tensor] = set()  # their data has its carrier's type
        spare: set[Tensor] = set()  # their one user may write over their data
        for tensor in graph.nodes:
            op, nodes = tensor.op, linked.get(tensor, [tensor])
            if isinstance(op, Input | Constant) or (is_link(tensor) and tensor not in linked):
                continue
            source = tensor.inputs[0] if tensor.inputs else tensor
            is_wide = source in wide or not is_half(source.dtype)
            if isinstance(op, Cast) and is_wide and not op.rounds and carrier(source.dtype) == carrier(op.dtype):
                self._places[tensor], is_spare = self._place(source), source in spare
            elif tensor in linked:
                is_wide = is_spare = True
                self._add(nodes, chain_kernel(nodes, spare, self._resources))
            elif (builder := builder_for(tensor)) is not None:
                is_wide = is_spare = True
                self._add(nodes, builder(op, tensor, self._resources))
            else:
                is_wide &= isinstance(op, View)
                is_spare = source in spare and isinstance(op, Reshape | Permute)
                self._add(nodes, Kernel(_plain_function(tensor), tensor.inputs, not isinstance(op, _WITHOUT_BLAS)))
            if is_wide:
                wide.add(tensor)
            if is_spare and len(graph.users[tensor]) == 1:
                spare.add(tensor)

    def _add(self, nodes: list[Tensor], kernel: Kernel) -> None:
        op, sources = nodes[-1].op, [*map(self._place, kernel.inputs)]
        sizes = {id(value): self._writer.add(value) for value in op.expressions()}
        self._steps.append(_Step(nodes, kernel.function, sources, self._place(nodes[-1]), sizes, ([], op)))
        self._uses_blas |= kernel.uses_blas

    def run(self, symbols: list[int], inputs: Mapping[int, TensorData], keep: Sequence[bool]) -> list[TensorData]:
        graph, values = self._graph, self._start.copy()
        wanted = {tensor for tensor, kept in zip(graph.outputs, keep) if not kept}
        remote = []  # An input that is only passed on stays where it is. The others come in one wait.
        for slot, tensor in graph.inputs.items():
            values[self._inputs[slot]] = data = inputs[slot]
            if isinstance(data, DeviceArray) and (tensor in wanted or graph.users[tensor] != [None]):
                remote.append(tensor)
        places = [self._places[tensor] for tensor in remote]
        for place, array in zip(places, values[places[0]].fetch([values[n] for n in places]) if remote else ()):
            values[place] = array
        own = {place for tensor, place in zip(remote, places) if graph.users[tensor] == [None]} | self._appended
        if self._overwritten:
            self._own_caches(values, inputs)
        if self._uses_blas and self._resources.team.limit:
            with_blas_threads(self._resources.team.limit, self._take_steps, values, symbols)
        else:
            self._take_steps(values, symbols)
        # A result may be a view of a weight, of a feed or of the pool, or a 16-bit float that is not rounded yet.
        results, given = [], {id(inputs[slot]) for slot in self._inputs}
        for tensor, place, kept in zip(graph.outputs, self._outputs, keep):
            kept = kept and id(getattr(values[place], "base", None)) not in given  # which a later run may overwrite
            is_ready = (kept or place in own) and values[place].dtype == tensor.dtype
            results.append(values[place] if is_ready else _copy(tensor, values[place]))
            own.discard(place)
        return results

    def _own_caches(self, values: list[Any], inputs: Mapping[int, TensorData]) -> None:
        """One that shares its memory is copied first."""
        sharers = Counter(
            id(x.base if isinstance(x, np.ndarray) and x.base is not None else x) for x in inputs.values()
        )
        for place in self._overwritten:
            cache = values[place]
            if not cache.flags.owndata or not cache.flags.writeable or sharers[id(cache)] > 1:
                values[place] = cache.copy()

    def _take_steps(self, values: list[Any], symbols: list[int]) -> None:
        sizes, activity = self._writer.formulas.evaluate(symbols), active_activity()
        with np.errstate(all="ignore"):
            for step in self._steps:
                start = time.perf_counter() if activity else 0
                try:
                    op = step.primitive(sizes) if step.sizes else step.resolved[1]
                    values[step.target] = step.function(op, *[values[place] for place in step.sources])
                except AnyGpuError as error:
                    raise type(error)(f"{_describe(step.nodes[-1])}: {error}") from None
                except MemoryError as error:
                    raise EPFail(f"{_describe(step.nodes[-1])}: out of host memory: {error}") from None
                if activity:
                    origins = [origin for node in step.nodes for origin in node.origins]
                    activity.finished("cpu", ", ".join(node.op.name for node in step.nodes), origins, start)
                for place in step.freed:
                    values[place] = None


def _plain_function(tensor: Tensor) -> Callable[..., Array]:
    if isinstance(tensor.op, Append):
        return _append
    if isinstance(tensor.op, Reshape | Permute):
        return type(tensor.op).evaluate
    return partial(_evaluate, tensor.dtype)


def _evaluate(dtype: DType, op: Primitive, *inputs: Array) -> Array:
    return evaluated(op, inputs, dtype)


def _append(op: Append, cache: Array, new: Array, starts: Array) -> Array:
    """A cache stays in 16 bits, or all of it would be widened and rounded for each token."""
    return op.write(cache, new, starts) if op.in_place else op.evaluate(cache, new, starts)


def _copy(tensor: Tensor, data: TensorData) -> Array:
    try:
        with np.errstate(over="ignore"):
            return np.array(data, tensor.dtype, order="C")
    except MemoryError as error:
        raise EPFail(f"{_describe(tensor)}: out of host memory: {error}") from None


def _describe(tensor: Tensor) -> str:
    return ", ".join(map(str, tensor.origins)) or tensor.op.name
