"""Channels-last layout. Each convolution is wrapped in two permutes, and the second sinks through the nodes after
it until it cancels against the next convolution's first. Permutes then remain only at the edges."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from anygpu.graph.dims import same
from anygpu.graph.graph import Graph
from anygpu.graph.primitives.base import Primitive
from anygpu.graph.primitives.elementwise import Cast, Elementwise
from anygpu.graph.primitives.movement import Broadcast, Concat, Pad, Permute, Slice
from anygpu.graph.primitives.products import Conv, ConvTranspose, channels_first_order, channels_last_order
from anygpu.graph.primitives.quantized import IntegerConv
from anygpu.graph.primitives.reductions import BatchNorm, Normalize, Reduce, Softmax
from anygpu.graph.primitives.spatial import Pool, Resize
from anygpu.graph.tensor import Tensor, node

T = TypeVar("T")

# The attributes that have one entry per axis.
_PER_AXIS: dict[type[Primitive], tuple[str, ...]] = {
    Broadcast: ("shape",),
    Slice: ("starts", "steps", "shape"),
    Pad: ("before", "after"),
    Pool: ("shape", "kernel", "strides", "dilations", "before", "after"),
    Resize: ("shape", "scales", "regions"),
}


def _reordered(values: Sequence[T], order: tuple[int, ...]) -> tuple[T, ...]:
    return tuple(values[axis] for axis in order)


def _on_permuted(op: Primitive, order: tuple[int, ...]) -> Primitive | None:
    """The primitive that does the same to inputs permuted by `order`, if there is one."""
    if isinstance(op, Elementwise | Cast):
        return op
    if isinstance(op, Concat | Softmax | BatchNorm):
        return replace(op, axis=order.index(op.axis))
    if isinstance(op, Reduce | Normalize):
        return replace(op, axes=tuple(sorted(map(order.index, op.axes))))
    if type(op) in _PER_AXIS:
        return replace(op, **{name: _reordered(getattr(op, name), order) for name in _PER_AXIS[type(op)]})
    return None


def _starts_channels_last(tensor: Tensor) -> bool:
    op = tensor.op
    if isinstance(op, Resize):
        return tensor.rank == 4 and op.scales[:2] == (None, None)
    if isinstance(op, Pool):
        return op.kernel[:2] == (1, 1)
    return isinstance(op, BatchNorm) and op.axis == 1 and tensor.rank == 4


def to_channels_last(graph: Graph) -> Graph:
    sunk: set[Tensor] = set()  # the permutes of this pass; the model's own stay where they are

    def rule(tensor: Tensor, _: Tensor) -> Tensor | None:
        op, rank = tensor.op, tensor.rank
        if rank < 3:
            return None
        order = channels_last_order(rank)
        if isinstance(op, Conv | ConvTranspose | IntegerConv):
            if op.channels_last:
                return None
            moved = tensor.inputs[0].permute(order).then(replace(op, channels_last=True), *tensor.inputs[1:])
        elif any(source in sunk for source in tensor.inputs) or _starts_channels_last(tensor):
            if (permuted_op := _on_permuted(op, order)) is None:
                return None
            moved = node(permuted_op, *(x.permute(order) if x.rank == rank else x for x in tensor.inputs))
        else:
            return None
        result = moved.permute(channels_first_order(rank))
        if isinstance(result.op, Permute) and not all(same(size, 1) for size in result.shape):
            sunk.add(result)
        return result

    return graph.rewrite(rule)
