"""Deciding which tensors are stored. All others are computed where they are read, inside another's dispatch.

Walking back from the outputs, each node learns the ways in which it is read: by which dispatch, and through which
index-changing nodes. A node that is read in one way is computed there. A kernel's result that one generated
dispatch reads element for element swallows that dispatch as its epilogue.
"""

from __future__ import annotations

from collections.abc import Container, Hashable
from dataclasses import dataclass, field
from itertools import islice

from anygpu.graph.dims import pin, product, same, same_shape
from anygpu.graph.graph import Graph
from anygpu.graph.primitives.base import Constant, Input, Symbolic
from anygpu.graph.primitives.elementwise import Bitcast, Cast, Elementwise
from anygpu.graph.primitives.movement import CheckIndex, Concat, Pad, Permute, Reshape, Slice, View
from anygpu.graph.primitives.reductions import Reduce
from anygpu.graph.rewrites.patterns import is_function
from anygpu.graph.tensor import Tensor
from anygpu.providers.webgpu.compiler.registry import KERNELS, REPEATABLE
from anygpu.providers.webgpu.target import Target

# Longer chains are cut, to bound recursion here and compile time in the driver.
MOST_FUSED_DEPTH = 48
# So are wide trees and nested unrolled reductions: the values that a shader computes for one element.
MOST_FUSED_VALUES = 1024
_VALUES_OF_A_LOAD = 8  # with its index and its bounds check
_SAME_PLACE = (Elementwise, Cast, Bitcast, CheckIndex)


@dataclass
class Group:
    """What one kernel computes: `root`, from the kernel of `anchor` by way of the `views` between them.

    With no `views`, all of the root follows from the anchor's one element. What is `beside` the root is stored too.
    """

    root: Tensor
    anchor: Tensor | None = None
    views: tuple[Tensor, ...] | None = ()
    beside: tuple[Tensor, ...] = ()

    @property
    def results(self) -> tuple[Tensor, ...]:
        return *self.beside, self.root

    @property
    def subject(self) -> Tensor:
        """The node that an error is put down to."""
        return self.root if self.anchor is None else self.anchor


@dataclass(eq=False)
class _Reading:
    root: Tensor
    views: tuple[Tensor, ...] | None = ()  # None unless each element is read exactly once, by generated code
    computes: bool = True
    repeats: bool = False
    further: dict[object, _Reading] = field(default_factory=dict)

    def through(self, user: Tensor, source: Tensor) -> _Reading:
        op = user.op
        same_place = isinstance(op, _SAME_PLACE)
        if same_place and same_shape(source.shape, user.shape):
            return self
        key = "broadcast" if same_place else user
        if key not in self.further:
            views = None
            if isinstance(op, Reshape | Permute) and self.views is not None and len(self.views) < MOST_FUSED_DEPTH:
                views = (user, *self.views)
            repeats = self.repeats or not isinstance(op, Reshape | Permute | Slice | Pad | Reduce | Concat)
            self.further[key] = _Reading(self.root, views, self.computes, repeats)
        return self.further[key]


def is_given(tensor: Tensor) -> bool:
    """Whether its buffer is filled before the plan runs."""
    return isinstance(tensor.op, Input) or (isinstance(tensor.op, Constant) and tensor.op.weight.size > 1)


def _is_kernel(tensor: Tensor) -> bool:
    return type(tensor.op) in KERNELS


def _is_view(tensor: Tensor) -> bool:
    """Cheap enough to repeat wherever it is read."""
    widens = isinstance(tensor.op, Cast) and tensor.dtype.itemsize > tensor.inputs[0].dtype.itemsize
    one_number = isinstance(tensor.op, Elementwise | Cast) and same(tensor.size, 1)
    return (
        widens or one_number or isinstance(tensor.op, View | Pad) or type(tensor.op) in REPEATABLE or not tensor.inputs
    )


def _is_gate(tensor: Tensor) -> bool:
    """A product with a broadcast factor, as in squeeze-and-excite: cheaper to redo in loads than to store."""
    return is_function(tensor, "mul") and not all(same_shape(x.shape, tensor.shape) for x in tensor.inputs)


def _epilogue_candidates(graph: Graph) -> set[Tensor]:
    """Nodes that are probably free to store, since a kernel's epilogue can do it."""
    found: set[Tensor] = set()
    kept: set[Tensor] = set()  # read only element for element, perhaps through reshapes and permutes
    for tensor in reversed(graph.nodes):
        if all(
            user is not None
            and (user in kept if isinstance(user.op, Reshape | Permute) else isinstance(user.op, Elementwise | Cast))
            for user in graph.users[tensor]
        ):
            kept.add(tensor)
    for tensor in graph.nodes:
        if _is_kernel(tensor):
            free = KERNELS[type(tensor.op)].epilogue
        else:
            sources = [x for x in tensor.inputs if x in found and x in kept]
            free = any(not isinstance(tensor.op, Elementwise) or same_shape(x.shape, tensor.shape) for x in sources)
        if free:
            found.add(tensor)
    return found


def fuse(graph: Graph, target: Target) -> list[Group]:
    """The groups in an order that can run."""
    stored, candidates = set(graph.outputs), _epilogue_candidates(graph)
    while True:
        groups = _group(graph, stored, candidates, fusing=target.uses("fusion"))
        cuts = _overgrown(graph, groups, target.limits.storage_buffers - 2)  # less the result and the status
        if not cuts:
            return [groups[tensor] for tensor in graph.nodes if tensor in groups]
        stored |= cuts


def _group(graph: Graph, stored: set[Tensor], candidates: set[Tensor], *, fusing: bool) -> dict[Tensor, Group]:
    readings: dict[Tensor, dict[_Reading, None]] = {tensor: {} for tensor in graph.nodes}
    must_store = set(stored)
    groups: dict[Tensor, Group] = {}
    for tensor in reversed(graph.nodes):
        if is_given(tensor) and None not in graph.users[tensor]:
            continue
        ways = list(islice(readings[tensor], 2))  # any more count as two, or they would double at each diamond
        only = ways[0] if len(ways) == 1 and tensor not in must_store and fusing else None
        if _is_kernel(tensor):
            kind = KERNELS[type(tensor.op)]
            if kind.epilogue and only and only.views is not None and groups[only.root].anchor is None:
                groups[only.root] = Group(only.root, tensor, only.views)
            else:
                groups[tensor] = Group(tensor, tensor)
            if kind.operands == "stored":
                must_store.update(tensor.inputs)
            for source in tensor.inputs:
                readings[source][_Reading(tensor, None, kind.operands == "computed")] = None
            continue
        inline = _is_view(tensor) and tensor not in must_store
        if only is not None and only.computes and not inline:
            costly = only.repeats and isinstance(tensor.op, Reduce | Concat)
            inline = only.views is not None or not (costly or tensor in candidates)
        if only is not None and not only.repeats and tensor not in candidates and _is_gate(tensor):
            inline = True
        if not inline:
            groups[tensor] = Group(tensor)
            ways = [_Reading(tensor)]
        for source in tensor.inputs:
            readings[source].update(dict.fromkeys(way.through(tensor, source) for way in ways))
    return groups


def _overgrown(graph: Graph, groups: dict[Tensor, Group], most_buffers: int) -> set[Tensor]:
    """The tensors to store as well, so that no dispatch has too many bindings, too long a chain or too much code."""
    cuts: set[Tensor] = set()
    loaded: set[Tensor] = set()
    buffers: dict[Tensor, set[Tensor]] = {}
    depths: dict[Tensor, int] = {}
    values: dict[Tensor, int] = {}

    def load(tensor: Tensor) -> None:
        loaded.add(tensor)
        buffers[tensor], depths[tensor], values[tensor] = {tensor}, 0, _VALUES_OF_A_LOAD

    for tensor in graph.nodes:
        while True:
            buffers[tensor] = set().union(*(buffers[source] for source in tensor.inputs))
            depths[tensor] = 1 + max((depths[source] for source in tensor.inputs), default=0)
            values[tensor] = _own_values(tensor) + _unrolled(tensor) * sum(values[x] for x in tensor.inputs)
            if values[tensor] > MOST_FUSED_VALUES:  # perhaps only because shared nodes were counted twice
                values[tensor] = distinct_values(tensor, loaded)
            if depths[tensor] > MOST_FUSED_DEPTH:
                cut = max(tensor.inputs, key=depths.__getitem__)
            elif len(buffers[tensor]) > most_buffers and any(len(buffers[source]) > 1 for source in tensor.inputs):
                cut = max(tensor.inputs, key=lambda source: len(buffers[source]))
            elif values[tensor] > MOST_FUSED_VALUES and any(
                values[source] > _VALUES_OF_A_LOAD for source in tensor.inputs
            ):
                cut = max(tensor.inputs, key=values.__getitem__)
            else:
                break
            cuts.add(cut)
            load(cut)
        if tensor in groups or is_given(tensor):
            load(tensor)
    return cuts


def _own_values(tensor: Tensor) -> int:
    if isinstance(tensor.op, Concat):
        return _VALUES_OF_A_LOAD * len(tensor.inputs)  # each has its own index and test
    return len(tensor.op.values) if isinstance(tensor.op, Symbolic) else 1


def _unrolled(tensor: Tensor) -> int:
    """How many elements of an input go into one of the node's."""
    if not isinstance(tensor.op, Reduce):
        return 1
    return pin(product(tensor.inputs[0].shape[axis] for axis in tensor.op.axes))


def distinct_values(root: Tensor, loaded: Container[Tensor]) -> int:
    """Each node counts once for each path of changes to its coordinates. The count stops soon past the limit."""
    seen: set[tuple[Tensor, Hashable]] = set()
    pending: list[tuple[Tensor, Hashable, int]] = [(root, (), 1)]
    total = 0
    while pending and total <= MOST_FUSED_VALUES:
        tensor, path, times = pending.pop()
        if (tensor, path) not in seen:
            seen.add((tensor, path))
            total += times * (_VALUES_OF_A_LOAD if tensor in loaded else _own_values(tensor))
            for place, source in enumerate(() if tensor in loaded else tensor.inputs):
                if same(source.size, 1):
                    pending.append((source, (), 1))
                else:
                    further = path if isinstance(tensor.op, _SAME_PLACE) else (path, tensor, place)
                    pending.append((source, further, times * _unrolled(tensor)))
    return total
