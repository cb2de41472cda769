"""The subgraphs of a search, in the layouts that ONNX Runtime's exporters give GPT-2, T5 and Whisper.

A decoder takes some inputs by name. The others are its caches, in the order of its outputs after the logits, and then
any caches of cross-attention. One that takes `past_sequence_length` has caches with room for the longest sequence.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from anygpu.errors import InvalidGraph, require
from anygpu.frontend.host import Value
from anygpu.frontend.model import Body
from anygpu.graph.dims import Dim
from anygpu.graph.dtypes import INT32
from anygpu.graph.indexing import cumulate
from anygpu.graph.tensor import Tensor, full

if TYPE_CHECKING:
    from anygpu.frontend.interpreter import Context

_NAMED = (
    *("input_ids", "position_ids", "attention_mask", "past_sequence_length", "beam_width", "cache_indirection"),
    *("encoder_input_ids", "encoder_attention_mask", "encoder_hidden_states"),
)


class Begun(NamedTuple):
    """A model after its first run, with one row for each of the batch."""

    prompts: Tensor
    logits: Tensor
    caches: list[Tensor]
    steady: dict[str, Tensor]  # what the decoder's other inputs are made of at each step, by their names


def batch_axis(cache: Tensor) -> int:
    """GPT-2 stacks keys and values along a first axis."""
    return int(cache.rank == 5)


def tensors(values: Sequence[Value]) -> list[Tensor]:
    results = [value for value in values if isinstance(value, Tensor)]
    require(results and len(results) == len(values), "a subgraph's outputs must be tensors")
    return results


def _cache_names(decoder: Body) -> list[str]:
    return [name for name in decoder.fed_inputs if name not in _NAMED]


def _has_room(decoder: Body) -> bool:
    return "past_sequence_length" in decoder.fed_inputs


def _run(context: Context, attribute: str, body: Body, inputs: Sequence[Tensor]) -> list[Tensor]:
    if len(inputs) != len(body.fed_inputs):
        raise InvalidGraph(f"{attribute} must take {len(inputs)} inputs, not {len(body.fed_inputs)}")
    return tensors(context.at(attribute, "first").run(body, dict(zip(body.fed_inputs, inputs))))


def _arranged(
    decoder: Body, named: Mapping[str, Tensor], caches: Sequence[Tensor], used: Dim, width: int
) -> list[Tensor]:
    """The caches are kept in the order of the beams, so `cache_indirection` sends each beam to its own."""
    given = dict(zip(_cache_names(decoder), caches)) | dict(named)
    if _has_room(decoder):
        batch, longest = named["input_ids"].shape[0] // width, caches[0].shape[-2]
        given["past_sequence_length"] = Tensor.table([used], INT32)
        given["beam_width"] = Tensor.table([width], INT32)
        given["cache_indirection"] = Tensor.iota(width).along(1, 3).broadcast([batch, width, longest])
    if missing := [name for name in decoder.fed_inputs if name not in given]:
        raise InvalidGraph(f"the decoder takes {missing[0]!r}, which nothing gives in this model_type")
    return [given[name] for name in decoder.fed_inputs]


def _empty_caches(decoder: Body, batch: Dim, longest: Dim) -> list[Tensor]:
    caches = []
    for name in _cache_names(decoder):
        declared = decoder.fed_inputs[name]
        *_, heads, _, depth = shape = declared.shape or (None,) * 3
        if len(shape) != 5 or declared.dtype is None or not (isinstance(heads, int) and isinstance(depth, int)):
            raise InvalidGraph(
                f"the decoder's {name!r} must be [2, batch, heads, length, size], with heads and size fixed"
            )
        caches.append(full([2, batch, heads, longest if _has_room(decoder) else 0, depth], 0, declared.dtype))
    return caches


def _with_room(decoder: Body, caches: Sequence[Tensor], longest: Dim) -> list[Tensor]:
    if not _has_room(decoder):
        return [*caches]
    return [x.pad([0] * x.rank, [*[0] * (x.rank - 2), longest - x.shape[-2], 0]) for x in caches]


def begin_decoder_only(
    context: Context, first: Body, decoder: Body, prompts: Tensor, mask: Tensor | None, pad: int, longest: Dim
) -> Begun:
    """Padding has no position, whatever the mask says."""
    is_token = (~prompts.apply("equal", pad)).cast(INT32)
    counts, mask = cumulate(is_token, "add", 1), is_token if mask is None else mask
    named = {"input_ids": prompts, "position_ids": (counts - 1) * is_token, "attention_mask": mask}
    inputs = _arranged(first, named, _empty_caches(first, prompts.shape[0], longest), 0, 1)
    logits, *caches = _run(context, "decoder" if first is decoder else "init_decoder", first, inputs)
    steady = {"position_ids": is_token.reduce("sum", [1]), "attention_mask": mask}
    return Begun(prompts, logits, _with_room(decoder, caches, longest), steady)


def begin_encoder_decoder(
    context: Context, encoder: Body, decoder: Body, sources: dict[str, Tensor], prompts: Tensor, longest: Dim
) -> Begun:
    """The encoder gives the cross-attention caches. If it takes the prompts, it runs the decoder on them too."""
    names, count = _cache_names(decoder), len(decoder.outputs) - 1
    takes_prompts = len(encoder.fed_inputs) > len(sources)
    results = _run(context, "encoder", encoder, [*sources.values(), *[prompts] * takes_prompts])
    if len(names) != 2 * count or len(results) != (2 + 2 * count if takes_prompts else count):
        raise InvalidGraph(f"the decoder gives {count} caches, which does not fit its inputs or the encoder's outputs")
    steady = sources | dict(zip(names[count:], results[-count:]))
    if takes_prompts:
        logits, steady["encoder_hidden_states"], *caches = results[: 2 + count]
    else:
        empty = _with_room(decoder, [x.slice(2, 0, 0) for x in results], longest)
        inputs = _arranged(decoder, steady | {"input_ids": prompts}, empty, 0, 1)
        logits, *caches = _run(context, "decoder", decoder, inputs)
    wanted = {name: x for name, x in steady.items() if name in decoder.fed_inputs}
    return Begun(prompts, logits, _with_room(decoder, caches, longest), wanted)


def leading_padding_mask(ids: Tensor, pad: int) -> Tensor:
    """T5's mask. Only padding at the start is hidden, since the end token may be the same."""
    return (cumulate((~ids.apply("equal", pad)).cast(INT32), "add", 1) > 0).cast(INT32)


def next_inputs(
    decoder: Body, sequences: Tensor, caches: Sequence[Tensor], steady: Mapping[str, Tensor], width: int
) -> list[Tensor]:
    length, named = sequences.shape[1], dict(steady)
    named["input_ids"] = sequences.slice(1, length - 1, length)
    if (mask := steady.get("attention_mask")) is not None:
        added = length - mask.shape[1]
        named["attention_mask"] = mask.pad([0, 0], [0, added], 1)
        named["position_ids"] = steady["position_ids"] + (added - 1)
    elif (declared := decoder.fed_inputs.get("input_ids")) and (declared.shape or ())[1:] != (1,):
        named["input_ids"] = sequences  # as ONNX Runtime reads an open length
    return _arranged(decoder, named, caches, length - 1, width)
