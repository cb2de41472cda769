"""The interface of a step: a decoder, the making of its inputs, and sampling, traced as one function.

Which inputs a run feeds and which outputs it asks for choose among Programs, so a step has only what it needs. A
number that shapes depend on is passed as the first size of an empty array, which makes it a symbol with no read.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from anygpu.engine.definition import Composition, Definition
from anygpu.frontend.model import Model, ValueType
from anygpu.generation.ports import ENCODED, ENCODER_MASK, Ports, State
from anygpu.graph.dtypes import UINT8, Array

if TYPE_CHECKING:
    from anygpu.frontend.host import Traceable

PROMPT = "prompt"  # int32 [1, tokens]
CURSOR = "cursor"  # int32 [batch, 2]: each row's next token, and how many come before it. In and out
TOKENS = "tokens"  # out: the cursor's, as an embedding model takes them
EMBEDDED = "embedded"  # [batch, tokens, hidden], from that model
CACHED = "cached"  # a number: the tokens before these, in the longest row
HORIZON = "horizon"  # a number: the length by which the model chooses its rotary embedding

ALLOWED = "allowed"  # int32 [batch or 1, words]: a bit for each token
SEEN = "seen"  # bool [batch, vocabulary]: the tokens that are penalised. In and out
PENALTY, TEMPERATURE, TOP_P, MIN_P = "repetition_penalty", "temperature", "top_p", "min_p"  # float32 [1]
TOP_K = "top_k"  # a number
KEY = "key"  # uint32 [2], of the random numbers

# The step that joins the states of several rows, or gives a cache more room.
PARTS = "parts"  # a list of states
LENGTHS = "lengths"  # a list of numbers: the tokens in each of those, if they are caches
CAPACITY = "capacity"  # a number
JOINED = "joined"  # out

# Out, of a step with no inputs: whether rows may differ in length. Only the graph tells, and the cache keeps that.
UNEQUAL_ROWS = "unequal rows"


def number(value: int) -> Array:
    return np.empty((value, 0), UINT8)


def name_of(state: State) -> str:
    """In and out."""
    return f"state {state.past}"


def step_of(decoder: Definition, ports: Ports) -> Composition:
    def tensor(*shape: int | None) -> ValueType:
        return ValueType("tensor", "", shape=shape)

    inputs = {PROMPT: tensor(1, None), CURSOR: tensor(None, 2), EMBEDDED: tensor()}
    inputs |= {name_of(state): tensor(None, *(size or None for size in state.shape)) for state in ports.states}
    inputs |= {ENCODED: tensor(), ENCODER_MASK: tensor(), PARTS: tensor(), LENGTHS: tensor()}
    inputs |= dict.fromkeys((CACHED, HORIZON, TOP_K, CAPACITY), tensor(None, 0))
    inputs |= dict.fromkeys((PENALTY, TEMPERATURE, TOP_P, MIN_P), tensor(1))
    inputs |= {ALLOWED: tensor(None, -(-ports.vocabulary // 32)), SEEN: tensor(None, ports.vocabulary), KEY: tensor(2)}
    outputs = [(name, tensor()) for name in (CURSOR, TOKENS, SEEN, JOINED, UNEQUAL_ROWS, *map(name_of, ports.states))]
    interface = replace(decoder.interface, inputs=inputs, overridable=list(inputs), outputs=outputs)
    return Composition(decoder, repr(ports), interface, partial(_build, ports))


def _build(ports: Ports, model: Model, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> Traceable:
    from anygpu.generation.tracing import step  # the compiler, which a start from the cache does not need

    return lambda host, arguments: step(host, model, ports, dict(zip(inputs, arguments)), outputs)
