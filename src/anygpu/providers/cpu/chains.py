"""Elementwise nodes that feed one another run as one step, block by block, so that what they pass on stays in the
cache. Each writes over an operand that nothing else reads."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from anygpu.graph.dims import is_static, pin, same_shape
from anygpu.graph.dtypes import Array, accumulator, is_half, widen
from anygpu.graph.graph import Graph
from anygpu.graph.primitives.elementwise import FUNCTIONS, Elementwise, erf, gelu, sigmoid
from anygpu.graph.tensor import Tensor
from anygpu.providers.cpu.kernel import Kernel, Resources, has_floats, or_else
from anygpu.providers.cpu.threads import Block, blocks

_BLOCK = 1 << 16  # elements
# Threads get larger blocks, since they take turns at the GIL between calls.
_SHARED_BLOCK, _LEAST_SHARED = 1 << 17, 1 << 20
_LONGEST = 16  # a chain keeps all its operands alive until it ends
_MOST_AXES = 32  # of `np.broadcast`


def _clipped(x: Array, low: Any, high: Any, out: Array | None = None) -> Array:
    """Beside a scalar, NumPy's `maximum` is a third as fast as this."""
    return x.clip(low, high, out=out)


def _where(condition: Array, chosen: Array, otherwise: Array, out: Array | None = None) -> Any:
    """By their bits: NumPy's `where` branches, which takes ten times as long when the condition is irregular."""
    bits = np.dtype(f"i{chosen.itemsize}")
    changes = (chosen.view(bits) ^ otherwise.view(bits)) * condition
    return np.bitwise_xor(changes, otherwise.view(bits), out=None if out is None else out.view(bits)).view(chosen.dtype)


def _copying(function: Callable[..., Array], *operands: Array, out: Array | None = None) -> Array:
    if out is None:
        return function(*operands)
    out[...] = function(*operands)
    return out


_WITH_OUT: dict[str, Callable[..., Array]] = (
    {name: each if isinstance(each, np.ufunc) else partial(_copying, each) for name, each in FUNCTIONS.items()}
    | {"div": np.divide, "pow": np.power}
    | {"erf": erf, "gelu": gelu, "sigmoid": sigmoid, "where": _where}
)


def is_link(tensor: Tensor) -> bool:
    return isinstance(tensor.op, Elementwise) and 0 < tensor.rank <= _MOST_AXES and has_floats(tensor.inputs[-1])


def chains(graph: Graph) -> dict[Tensor, list[Tensor]]:
    """By their last nodes. Each other node has that one's shape, and one user, which comes later in the chain."""
    found: dict[Tensor, list[Tensor]] = {}
    for tensor in filter(is_link, graph.nodes):
        links: list[Tensor] = []
        for source in dict.fromkeys(tensor.inputs):
            is_own = source in found and graph.users[source] == [tensor] and same_shape(source.shape, tensor.shape)
            if is_own and len(links) + len(found[source]) < _LONGEST:
                links += found.pop(source)
        found[tensor] = [*links, tensor]
    return found


class _Link(NamedTuple):
    function: Callable[..., Array]
    sources: list[int]  # among the chain's operands, and then its links' results
    overwritten: int | None


def _function(tensor: Tensor) -> tuple[Callable[..., Array], Sequence[Tensor]]:
    name, (x, *others) = tensor.op.name, tensor.inputs
    is_large = not is_static(tensor.shape) or pin(tensor.size) >= _BLOCK // 16
    if name in ("max", "min") and is_large and x.rank and not others[0].rank and (bound := others[0].item) is not None:
        low, high = (bound, math.inf) if name == "max" else (-math.inf, bound)
        return partial(_clipped, low=low, high=high), [x]
    return _WITH_OUT[name], tensor.inputs


def chain_kernel(nodes: list[Tensor], spare: Container[Tensor], resources: Resources) -> Kernel:
    """The `spare` operands have one user each, which may write over them."""
    last, calls = nodes[-1], [*map(_function, nodes)]
    inputs = [*dict.fromkeys(x for _, sources in calls for x in sources if x not in nodes)]
    places = {tensor: place for place, tensor in enumerate([*inputs, *nodes])}

    def may_take(x: Tensor, result: Tensor) -> bool:
        fits = same_shape(x.shape, result.shape) and accumulator(x.dtype) == accumulator(result.dtype)
        return fits and (x in nodes or x in spare)

    links = [
        _Link(function, [places[x] for x in sources], next((places[x] for x in sources if may_take(x, tensor)), None))
        for tensor, (function, sources) in zip(nodes, calls)
    ]
    halves = [place for place, x in enumerate(inputs) if is_half(x.dtype)]
    reused = next((place for place, x in enumerate(inputs) if may_take(x, last)), None)
    dtype = accumulator(last.dtype)

    def evaluate(values: list[Array], result: Array | None) -> Array:
        for place in halves:
            values[place] = widen(values[place])
        for link in links:
            out = None if link.overwritten is None else values[link.overwritten]
            if result is not None and link is links[-1]:
                out = result
            values.append(link.function(*[values[place] for place in link.sources], out=out))
        return values[-1]

    def run(_: Any, *operands: Array) -> Array:
        whole = np.broadcast(*operands)
        if whole.size <= _BLOCK:
            return evaluate(list(operands), None)
        # The axes go in the order of an operand's memory, so a convolution's channels stay last.
        like = max(operands, key=np.size) if reused is None else operands[reused]
        order = sorted(range(whole.ndim), key=lambda axis: -abs(like.strides[axis]) if like.shape == whole.shape else 0)
        shape = [whole.shape[axis] for axis in order]
        moved = [x.transpose(order) if x.ndim else x for x in operands]
        result = resources.pool.empty(shape, dtype) if reused is None else moved[reused]

        def fill(block: Block) -> None:
            evaluate([x[_within(block, x.shape)] if x.ndim else x for x in moved], result[block])

        if resources.team.size > 1 and whole.size >= _LEAST_SHARED:
            resources.team.each(fill, [*blocks(shape, _SHARED_BLOCK)], least=2)
        else:
            for block in blocks(shape, _BLOCK):
                fill(block)
        return result.transpose(np.argsort(order))

    return Kernel(run, [or_else(resources.widened(x), x) for x in inputs])


def _within(block: Block, shape: tuple[int, ...]) -> Block:
    return tuple([part if size > 1 else slice(None) for part, size in zip(block, shape)])
