"""Keeping a decoder's keys and values in place, in caches that have room to spare.

GroupQueryAttention writes into such a cache as it is. It is told each row's length directly, so that no mask is made
and summed, and no size changes from token to token. Any other export sees just the filled part of the cache as its
past. Its present, a Concat of that and the new rows, then becomes the filled part of the cache after an `Append`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

from anygpu.errors import Unsupported, require
from anygpu.frontend.decoding import with_outputs
from anygpu.frontend.interpreter import all_nodes
from anygpu.frontend.model import Model, Node
from anygpu.generation.ports import Ports, State
from anygpu.graph import dims
from anygpu.graph.dims import Dim, same_shape
from anygpu.graph.dtypes import INT32
from anygpu.graph.graph import reachable, rebuilt
from anygpu.graph.primitives.attention import Append
from anygpu.graph.primitives.movement import Concat, Reshape
from anygpu.graph.scope import active_scope
from anygpu.graph.tensor import Tensor, concat, full

# Names for the values that GroupQueryAttention is given, and the places of its inputs.
_LAST_POSITIONS, _CAPACITY = "anygpu: last positions", "anygpu: capacity"
_PASTS, _LENGTHS, _BIAS = slice(3, 5), slice(5, 7), slice(10, 11)


class Wiring:
    """For one trace. `body` is the decoder's graph, with what can be rewired."""

    def __init__(self, model: Model, ports: Ports) -> None:
        graph, self._states = model.graph, ports.of_kind("cache")
        readers: defaultdict[str, list[Node]] = defaultdict(list)
        for each in graph.nodes:
            for name in (*each.inputs, *each.captures):
                readers[name].append(each)
        bodies = (graph, *model.functions.values())
        grouped = [each for body in bodies for each in all_nodes(body) if each.operator == "GroupQueryAttention"]
        pasts = {state.past: state for state in self._states}

        def takes_whole(each: Node) -> bool:
            names = each.inputs[_PASTS]
            is_alone = len(names) == 2 and all(name in pasts and readers[name] == [each] for name in names)
            is_direct = is_alone and [pasts[name].present for name in names] == each.outputs[1:3]
            return is_direct and not any(each.inputs[_BIAS]) and not any(each.outputs[3:])

        rewired = {each: _rewired(each) for each in grouped if takes_whole(each)}
        self.body = replace(graph, nodes=[rewired.get(each, each) for each in graph.nodes])
        self.is_rewired = bool(rewired) and len(rewired) == len(grouped)
        self._grouped, self._ports = grouped, ports
        self._whole = {name for each in rewired for name in each.inputs[_PASTS]}
        self._caches: dict[str, Tensor] = {}
        self._pasts: dict[str, Tensor] = {}

    def takes_unequal_rows(self) -> bool:
        """Only if each row is told its own positions. A model may also work them out from a mask's or a past's size."""
        inputs = self._ports.inputs
        if not self._grouped:
            return {"position_ids", "attention_mask"} <= inputs.keys()
        body = with_outputs(self.body, [output for output in self.body.outputs if output[0] == self._ports.logits])
        reads_mask = any(inputs.get("attention_mask") in (*each.inputs, *each.captures) for each in body.nodes)
        rotates = all(each.attributes.get("do_rotary") for each in self._grouped)
        return self.is_rewired and ("position_ids" in inputs or rotates or not reads_mask)

    def past(self, state: State, cache: Tensor, cached: Dim) -> Tensor:
        """What the model is given of a cache."""
        first = next(iter(self._caches.values()), cache)
        require(cache.shape[2] == first.shape[2], "the caches differ in length")
        self._caches[state.past] = cache
        self._pasts[state.past] = past = cache if state.past in self._whole else cache.slice(2, 0, cached)
        return past

    def lengths(self, last_positions: Tensor) -> dict[str, Tensor]:
        """The rewired nodes' inputs."""
        if not self._whole:
            return {}
        capacity = next(iter(self._caches.values())).shape[2]
        return {
            _LAST_POSITIONS: last_positions.reshape([last_positions.size]),
            _CAPACITY: Tensor.scalar(capacity, INT32),
        }

    def in_place(self, results: Mapping[str, Tensor], cached: Dim, count: Dim) -> dict[str, Tensor]:
        """The decoder's outputs, with whole caches for its presents."""
        appends: dict[str, Tensor] = {}
        new: dict[Tensor, Tensor] = {}
        states = {results[state.present or ""]: state for state in self._states if state.past not in self._whole}
        # A layer's new rows follow from the presents of the layers before it, so all is rebuilt in order.
        for old in reachable(results.values()) if states else ():
            active_scope().origins, outer = old.origins, active_scope().origins
            inputs = [new.get(source, source) for source in old.inputs]
            tensor = old if all(a is b for a, b in zip(inputs, old.inputs)) else rebuilt(old.op, inputs)
            if (state := states.get(old)) is not None:
                appends[state.present or ""], tensor = self._appended(state, tensor, cached, count)
            new[old], active_scope().origins = tensor, outer
        return {name: new.get(tensor, tensor) for name, tensor in results.items()} | appends

    def joined(self, parts: Sequence[Tensor], lengths: Sequence[Tensor] | None, capacity: Tensor | None) -> Tensor:
        """One state for a batch, from those of its rows."""
        if lengths is None or capacity is None:
            return concat(parts, 0)
        counts = [length.shape[0] for length in lengths]
        longest, placed = reduce(dims.maximum, counts), []
        for part, length in zip(parts, counts):
            before = 0 if self._grouped else longest - length  # only a mask can hide rows, and they end together
            after = capacity.shape[0] - before - length
            padded = part.slice(2, 0, length).pad([0, 0, before, 0], [0, 0, after, 0])
            placed.append(padded.reshape([*part.shape[:2], capacity.shape[0], part.shape[3]]))
        return concat(placed, 0)

    def _appended(self, state: State, present: Tensor, cached: Dim, count: Dim) -> tuple[Tensor, Tensor]:
        """The cache with the present's new rows, and what the model's other nodes read as the present."""
        cache, past, total = self._caches[state.past], self._pasts[state.past], cached + count
        if present.shape != (*cache.shape[:2], total, cache.shape[3]):
            raise Unsupported(f"the decoder's {state.present!r} is {present}, which is not its past and the new tokens")
        source = _unshaped(present)
        grows = isinstance(source.op, Append | Concat) and _unshaped(source.inputs[0]) is _unshaped(past)
        starts = full([cache.shape[0]], cached, INT32)
        if grows and isinstance(source.op, Append):
            rows, starts = source.inputs[1:]
        elif grows and isinstance(source.op, Concat) and source.op.axis == 2:
            rows = concat(source.inputs[1:], 2)
        else:
            return cache.then(Append(cache.shape[2]), present.slice(2, cached, total), starts), present
        appended = cache.then(Append(cache.shape[2]), rows, starts)
        return appended, appended.slice(2, 0, total).reshape(present.shape)


def _rewired(attention: Node) -> Node:
    """A cache that holds all tokens serves a sliding window as well as one that drops them, and is not copied."""
    inputs = list(attention.inputs)
    inputs[_LENGTHS] = _LAST_POSITIONS, _CAPACITY
    attributes = {name: value for name, value in attention.attributes.items() if name != "sliding_window_cache"}
    return replace(attention, inputs=inputs, attributes=attributes)


def _unshaped(x: Tensor) -> Tensor:
    """Without a reshape that only spells the sizes differently."""
    return x.inputs[0] if isinstance(x.op, Reshape) and same_shape(x.shape, x.inputs[0].shape) else x
