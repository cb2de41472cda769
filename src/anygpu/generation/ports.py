"""What a decoder's inputs and outputs are for. Exporters agree on most names, and GenAI's configuration has others."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal

from anygpu.errors import InvalidGraph, Unsupported
from anygpu.frontend.model import Interface, ValueType
from anygpu.generation.layouts import Layout
from anygpu.graph.dtypes import DType

# Inputs that follow from the tokens and their positions.
_DERIVED = (
    "input_ids",
    "inputs_embeds",
    "attention_mask",
    "position_ids",
    "cache_position",
    "seqlens_k",
    "past_sequence_length",
    "total_sequence_length",
    "use_cache_branch",
    "num_logits_to_keep",
    "logits_to_keep",
)
# Inputs that come from an encoder.
ENCODED, ENCODER_MASK = "encoder_hidden_states", "encoder_attention_mask"
_SYNONYMS = {"decoder_input_ids": "input_ids", "decoder_attention_mask": "attention_mask"}


@dataclass(frozen=True)
class State:
    """What one step leaves for the next. `shape` is without the batch, and has 0 for a length that varies.

    A `cache` has a row for each token, so it can go back to any of them. A `carried` state is replaced at each step.
    A `cross` state holds an encoder's keys or values, and stays as it is.
    """

    kind: Literal["cache", "carried", "cross"]
    past: str
    present: str | None
    shape: tuple[int, ...]
    dtype: DType


@dataclass(frozen=True)
class Ports:
    inputs: dict[str, str]  # the names, by what they are for
    logits: str
    states: list[State]
    vocabulary: int
    takes_batches: bool  # as far as its inputs tell
    longest_chunk: int | None  # of tokens in one step, if the model has a limit
    config: str  # the name of the file that gave the sizes which the model leaves open

    def of_kind(self, kind: str) -> list[State]:
        return [state for state in self.states if state.kind == kind]


def ports_of(interface: Interface, layout: Layout) -> Ports:
    shown, declared, outputs = layout.files.shown(layout.decoder), interface.required, dict(interface.outputs)
    roles = _SYNONYMS | {name: role for role, name in layout.names.items()}
    inputs = {
        roles.get(name, name): name for name in declared if roles.get(name, name) in (*_DERIVED, ENCODED, ENCODER_MASK)
    }
    logits = layout.names.get("logits", "logits")
    if logits not in outputs or not {"input_ids", "inputs_embeds"} & inputs.keys():
        raise InvalidGraph(
            f"{shown} is not the decoder that {layout.config} describes: it must take "
            f"{layout.names.get('input_ids', 'input_ids')!r} and give {logits!r}"
        )
    states = [_state(name, declared[name], outputs, layout) for name in declared if name not in inputs.values()]
    if not states:
        raise Unsupported(f"{shown} takes no past keys and values: export it with them (text-generation-with-past)")
    width = (outputs[logits].shape or [None])[-1]
    vocabulary = width if isinstance(width, int) else layout.vocabulary
    if vocabulary is None:
        raise InvalidGraph(f"{layout.config} lacks vocab_size")
    if layout.vocabulary and not layout.vocabulary <= vocabulary < 2 * layout.vocabulary:  # the model's may be padded
        raise InvalidGraph(f"{layout.config} gives {layout.vocabulary} as vocab_size, but {shown} has {vocabulary}")
    batch, length, *_ = declared[inputs.get("inputs_embeds") or inputs["input_ids"]].shape or (None, None)
    has_one_length = {"cache_position", "past_sequence_length"} & inputs.keys()
    takes_batches = not has_one_length and not isinstance(batch, int) and layout.encoder is None
    if isinstance(length, int) and length != 1:
        raise Unsupported(f"{shown} takes exactly {length} tokens at a time: export it with that size open")
    _check_sizes(states, layout, shown)
    return Ports(
        inputs, logits, states, vocabulary, takes_batches, 1 if length == 1 else None, PurePath(layout.config).name
    )


def _check_sizes(states: list[State], layout: Layout, shown: str) -> None:
    """Of a plain transformer: a hybrid's layers may have no state. Only GenAI has one way to count heads."""
    if any(state.kind == "carried" for state in states):
        return
    layers = len({tuple(re.findall(r"\d+", state.past)) for state in states})
    if layout.layers not in (None, layers):
        raise InvalidGraph(f"{layout.config} gives {layout.layers} layers, but {shown} has {layers}")
    heads, _, size = states[0].shape
    stated = layout.heads or heads, 0, layout.head_size or size
    if layout.names and all(state.shape != stated and state.dtype.itemsize > 1 for state in states):
        raise InvalidGraph(f"{layout.config} gives {stated[0]} heads of {stated[2]}, but {shown} has {heads} of {size}")


def present_of(past: str, names: Mapping[str, str]) -> str:
    for role, pattern in names.items():
        other = names.get(role.replace("past", "present"))
        if "past" in role and other and (match := re.fullmatch(re.escape(pattern).replace("%d", r"(\d+)"), past)):
            return other.replace("%d", "".join(match.groups()))
    return re.sub("past_key_values|past", "present", past, count=1)


def _state(name: str, declared: ValueType, outputs: Mapping[str, ValueType], layout: Layout) -> State:
    shown, present = layout.files.shown(layout.decoder), present_of(name, layout.names)
    is_cross = layout.encoder is not None and re.search("cross|encoder", name) is not None
    if (present not in outputs and not is_cross) or not declared.shape or declared.dtype is None:
        raise Unsupported(f"{shown} has the input {name!r}, which is neither tokens nor a state that it gives back")
    sizes = list(declared.shape[1:])
    if not is_cross and all(isinstance(size, int) for size in sizes) and not re.search("key$|value$", name):
        return State("carried", name, present, tuple(sizes), declared.dtype)  # type: ignore[arg-type]
    if len(sizes) != 3 or (isinstance(sizes[1], int) and not is_cross):
        raise Unsupported(f"{shown} declares {name!r} as {list(declared.shape)}, not as [batch, heads, length, size]")
    heads, size = (
        own if isinstance(own, int) else given for own, given in zip(sizes[::2], (layout.heads, layout.head_size))
    )
    if heads is None or size is None:
        raise InvalidGraph(f"{layout.config} lacks the number or the size of the heads, which {shown} leaves open")
    kind: Literal["cross", "cache"] = "cross" if is_cross else "cache"
    return State(kind, name, present if present in outputs else None, (heads, 0, size), declared.dtype)
