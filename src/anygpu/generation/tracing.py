"""Tracing a step: the decoder's inputs are made from the tokens and their positions, and its logits are sampled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from anygpu.errors import InvalidArgument, Unsupported, require
from anygpu.frontend.decoding import with_outputs
from anygpu.frontend.host import Host, Value
from anygpu.frontend.interpreter import Context
from anygpu.frontend.model import Model, ValueType
from anygpu.generation import caches, steps
from anygpu.generation.ports import ENCODED, ENCODER_MASK, Ports
from anygpu.generation.sampling import sampled
from anygpu.graph import dims
from anygpu.graph.dims import Dim, same, same_shape
from anygpu.graph.dtypes import BOOL, INT32, INT64
from anygpu.graph.primitives.elementwise import Cast, Elementwise
from anygpu.graph.primitives.movement import Reshape
from anygpu.graph.primitives.products import MatMul
from anygpu.graph.primitives.quantized import IntegerMatMul, PackedMatMul
from anygpu.graph.scope import Origin, active_scope
from anygpu.graph.tensor import Tensor, concat, full, node

_OWN = Origin("Generation", "step")
_DEEPEST_HEAD = 16  # nodes between the last product and the logits


def step(host: Host, model: Model, ports: Ports, given: dict[str, Any], outputs: Sequence[str]) -> list[Value]:
    active_scope().origins = (_OWN,)
    wiring = caches.Wiring(model, ports)
    if steps.UNEQUAL_ROWS in outputs:
        return [Tensor.scalar(wiring.takes_unequal_rows(), BOOL)]
    if steps.PARTS in given:
        return [wiring.joined(given[steps.PARTS], given.get(steps.LENGTHS), given.get(steps.CAPACITY))]
    tokens = _Tokens(given, wiring)
    wanted = {steps.name_of(state): state for state in ports.states if steps.name_of(state) in outputs}
    names = [*(state.present or "" for state in wanted.values()), *[ports.logits] * (steps.CURSOR in outputs)]
    body = with_outputs(wiring.body, [(name, ValueType("unknown", "")) for name in names])
    used = {name for each in body.nodes for name in (*each.inputs, *each.captures)}

    feed: dict[str, Value] = {}
    for role, name in ports.inputs.items():
        if name in used:
            feed[name] = _as_declared(tokens.input(role, model.graph.inputs[name]), model.graph.inputs[name])
    for state in ports.states:
        past = given.get(steps.name_of(state))
        past = full([tokens.batch, *state.shape], 0, state.dtype) if past is None else past
        require(past.shape[0] == tokens.batch, f"the state {state.past!r} is of another batch")
        feed[state.past] = wiring.past(state, past, tokens.cached) if state.kind == "cache" else past
    feed |= wiring.lengths(tokens.before + (tokens.count - 1))

    try:
        with host.holding(*given.values()):
            results: dict[str, Any] = dict(zip(names, Context(host, model).run(replace(body, captures=[]), feed)))
        results = wiring.in_place(results, tokens.cached, tokens.count)
    except (InvalidArgument, Unsupported) as error:
        raise type(error)(f"{error}\nThe sizes that the decoder leaves open are from {ports.config}.") from None
    made: dict[str, Value] = {name: results[state.present or ""] for name, state in wanted.items()}
    if steps.CURSOR in outputs:
        made |= _next(results[ports.logits], ports, given, tokens.before + tokens.count)
    return [made[name] for name in outputs]


class _Tokens:
    """The `count` new ones of each row, which has `before` others. Rows that are shorter are padded on the left."""

    def __init__(self, given: Mapping[str, Any], wiring: caches.Wiring) -> None:
        self._given, self._wiring = given, wiring
        self.cached: Dim = given[steps.CACHED].shape[0]
        if steps.PROMPT in given:
            self.ids: Tensor = given[steps.PROMPT]
            self.before = Tensor.scalar(self.cached, INT32).reshape([1, 1])
        else:
            dims.assume(given[steps.CURSOR].shape[0] == 1)  # one row is the usual case, and gets plans of its own
            self.ids, self.before = (given[steps.CURSOR].slice(1, column, column + 1) for column in range(2))
        self.batch, self.count = map(dims.simplify, self.ids.shape)

    def input(self, role: str, declared: ValueType) -> Tensor:
        total = self.cached + self.count
        match role:
            case "input_ids":
                return self.ids
            case "inputs_embeds":
                embedded: Tensor = self._given[steps.EMBEDDED]
                return embedded.reshape([self.batch, self.count, _fixed(declared, 2, embedded)])
            case "attention_mask":
                return self._mask(total)
            case "position_ids":  # text has the same position on each axis of a multimodal rotary embedding
                positions = self.before + Tensor.iota(self.count)
                axes = declared.shape[0] if declared.shape and len(declared.shape) == 3 else None
                return positions if axes is None else positions.broadcast([axes if isinstance(axes, int) else 3, 1, 1])
            case "cache_position":
                return Tensor.iota(self.count) + self.cached
            case "seqlens_k":
                return (self.before + (self.count - 1)).reshape([self.batch])
            case "past_sequence_length":
                return Tensor.scalar(self.cached, INT64)
            case "total_sequence_length":
                return Tensor.scalar(total, INT64)
            case "use_cache_branch":
                return Tensor.scalar(bool(self.cached > 0), BOOL)
            case "num_logits_to_keep" | "logits_to_keep":
                return Tensor.scalar(1, INT64)
        if role not in (ENCODED, ENCODER_MASK) or role not in self._given:
            raise Unsupported(f"the decoder takes {role}, but its folder has no encoder")
        encoded: Tensor = self._given[role]
        return encoded.reshape(
            [self.batch, encoded.shape[1], *(_fixed(declared, 2, encoded) for _ in encoded.shape[2:])]
        )

    def _mask(self, total: Dim) -> Tensor:
        lengths = self.before + self.count
        if steps.HORIZON in self._given and self._wiring.is_rewired:
            total = self._given[steps.HORIZON].shape[0]
        return full([1, total], 1, INT32) if same(self.batch, 1) else Tensor.iota(total) >= total - lengths


def _fixed(declared: ValueType, axis: int, x: Tensor) -> int:
    size = declared.shape[axis] if declared.shape else None
    return size if isinstance(size, int) else dims.pin(x.shape[axis])


def _as_declared(x: Tensor, declared: ValueType) -> Tensor:
    rank = x.rank if declared.shape is None else len(declared.shape)
    return x.reshape([*x.shape, *[1] * (rank - x.rank)]).cast(declared.dtype or x.dtype)


def _next(logits: Tensor, ports: Ports, given: Mapping[str, Any], lengths: Tensor) -> dict[str, Value]:
    last = _last_position(logits) if logits.rank == 3 else logits
    width = last.shape[-1]
    require(
        width == ports.vocabulary,
        f"{ports.config} gives {ports.vocabulary} as vocab_size, but there are {width} logits",
    )
    token, seen = sampled(last.reshape([lengths.shape[0], ports.vocabulary]), given, lengths)
    return {steps.CURSOR: concat([token, lengths], 1), steps.TOKENS: token.cast(INT64), steps.SEEN: seen}


def _last_position(x: Tensor, depth: int = 0) -> Tensor:
    """Of [batch, tokens, n]. Where the last product is found, only that position goes through it."""
    if x.rank != 3 or same(x.shape[1], 1):
        return x
    op, inputs = x.op, x.inputs
    if isinstance(op, Elementwise | Cast) and depth < _DEEPEST_HEAD:
        return node(op, *(_last_position(source, depth + 1) for source in inputs))
    is_flattened = isinstance(op, Reshape) and same_shape(inputs[0].shape, [x.shape[0] * x.shape[1], x.shape[2]])
    product = inputs[0] if is_flattened else x
    if isinstance(product.op, MatMul | IntegerMatMul | PackedMatMul):
        rows, *weights = product.inputs
        if same_shape(rows.shape[:-1], product.shape[:-1]):
            last = _sliced(rows.reshape([*x.shape[:2], rows.shape[-1]]))
            last = last.reshape([x.shape[0], rows.shape[-1]]) if is_flattened else last
            return last.then(product.op, *weights).reshape([x.shape[0], 1, x.shape[2]])
    return _sliced(x)


def _sliced(x: Tensor) -> Tensor:
    return x.slice(1, x.shape[1] - 1, x.shape[1])
