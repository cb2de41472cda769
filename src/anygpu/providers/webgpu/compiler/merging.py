"""Joining groups that follow each other into one dispatch, since even an empty one costs microseconds.

Fusion gives each stored tensor a dispatch. Here a dispatch takes over its neighbour's work in three cases:

- A kernel that reads a generated tensor once, in order, computes it in its loads and stores it too.
- A kernel whose result is one number also computes the few elements that alone are made from it.
- Generated tensors are computed side by side, each by workgroups of its own. If one needs another, which must then be
  integers such as positions, it computes those again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from dataclasses import replace

from anygpu.graph.dims import at_most, is_static, same
from anygpu.graph.dtypes import is_float
from anygpu.graph.graph import Graph, reachable
from anygpu.graph.primitives.elementwise import Cast
from anygpu.graph.primitives.movement import Concat, Reshape
from anygpu.graph.primitives.reductions import Reduce
from anygpu.graph.rewrites.patterns import behind
from anygpu.graph.tensor import Tensor
from anygpu.providers.webgpu.compiler.fusion import (
    MOST_FUSED_DEPTH,
    MOST_FUSED_VALUES,
    Group,
    distinct_values,
    is_given,
)
from anygpu.providers.webgpu.compiler.registry import KERNELS
from anygpu.providers.webgpu.target import Target

_MOST_SIDE_BY_SIDE = 6
_MOST_SPREAD = 4  # elements


def merge(graph: Graph, groups: list[Group], target: Target) -> list[Group]:
    if not target.uses("fusion"):
        return groups
    merger = _Merger(graph, groups, target)
    return _joined(_joined(groups, merger.into_kernel), merger.side_by_side)


def _joined(groups: Sequence[Group], join: Callable[[Group, Group], Group | None]) -> list[Group]:
    result: list[Group] = []
    for group in groups:
        if result and (both := join(result[-1], group)) is not None:
            result[-1] = both
        else:
            result.append(group)
    return result


def _is_generated(group: Group) -> bool:
    return group.anchor is None and not is_given(group.root) and not same(group.root.size, 0)


def _is_map(group: Group) -> bool:
    return _is_generated(group) if group.anchor is None else KERNELS[type(group.anchor.op)].is_map


class _Merger:
    def __init__(self, graph: Graph, groups: Sequence[Group], target: Target) -> None:
        self._graph = graph
        self._stored = {group.root for group in groups} | set(filter(is_given, graph.nodes))
        self._most_buffers = target.limits.storage_buffers - 1  # less the status

    def into_kernel(self, first: Group, second: Group) -> Group | None:
        if _is_generated(first) and second.anchor is not None and KERNELS[type(second.anchor.op)].keeps(second.anchor):
            operand = behind(
                second.anchor.inputs[0], lambda x: x is not first.root and isinstance(x.op, Reshape | Cast)
            )
            if operand is first.root and operand.dtype.itemsize <= 4:
                return self._if_fitting(replace(second, beside=(first.root,)), {first.root})
        if first.anchor is None or not KERNELS[type(first.anchor.op)].spreads or not same(first.anchor.size, 1):
            return None
        is_few = is_static(second.root.shape) and at_most(second.root.size, _MOST_SPREAD)
        if not _is_generated(second) or not is_few or not self._is_only_for(first.root, second.root):
            return None
        if (both := self._if_fitting(Group(second.root, first.anchor, None), {first.root})) is not None:
            self._stored.remove(first.root)
        return both

    def side_by_side(self, first: Group, second: Group) -> Group | None:
        if not _is_map(first) or not _is_map(second) or len(first.results) >= _MOST_SIDE_BY_SIDE:
            return None
        both = replace(second, beside=first.results)
        needed = set(first.results).intersection(self._computed([second.root], set(first.results)))
        for tensor in needed:
            is_costly = any(
                isinstance(x.op, Reduce | Concat) or type(x.op) in KERNELS for x in self._computed([tensor])
            )
            if is_float(tensor.dtype) or is_costly:
                return None
        return self._if_fitting(both, needed)

    def _computed(self, results: Sequence[Tensor], inlined: Set[Tensor] = frozenset()) -> list[Tensor]:
        """The nodes of a dispatch that does not load its results, nor the `inlined`."""
        loaded = _Except(self._stored, {*results, *inlined})
        return [tensor for tensor in reachable(results, stop=loaded) if tensor not in loaded]

    def _if_fitting(self, group: Group, inlined: Set[Tensor]) -> Group | None:
        """Within the limits for which fusion may have stored the `inlined` in the first place."""
        loaded = _Except(self._stored, {*group.results, *inlined})
        depths: dict[Tensor, int] = {}
        for tensor in reachable(group.results, stop=loaded):
            depths[tensor] = 0 if tensor in loaded else 1 + max(map(depths.__getitem__, tensor.inputs), default=0)
        buffers = len(group.results) + sum(tensor in loaded for tensor in depths)
        values = sum(distinct_values(result, loaded) for result in group.results)
        fits = (
            buffers <= self._most_buffers and max(depths.values()) <= MOST_FUSED_DEPTH and values <= MOST_FUSED_VALUES
        )
        return group if fits else None

    def _is_only_for(self, source: Tensor, reader: Tensor) -> bool:
        own, follows = dict.fromkeys(self._computed([reader], {source})), {source}
        for tensor in own:
            if tensor is not reader and not follows.isdisjoint(tensor.inputs):
                follows.add(tensor)
        return source in own and all(user in own for tensor in follows for user in self._graph.users[tensor])


class _Except:
    """A difference of sets that costs nothing to make."""

    def __init__(self, tensors: Set[Tensor], others: Set[Tensor]) -> None:
        self._tensors, self._others = tensors, others

    def __contains__(self, tensor: object) -> bool:
        return tensor in self._tensors and tensor not in self._others
