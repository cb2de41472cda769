"""GreedySearch and BeamSearch, which older exports wrap around a decoder.

The first token is traced in line. The others are a loop, whose body runs the decoder and chooses.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from anygpu.errors import InvalidGraph, Unsupported, require
from anygpu.frontend.enclosure import enclose
from anygpu.frontend.host import Host, Iteration, Subprogram, Value
from anygpu.frontend.model import Body
from anygpu.frontend.ops.microsoft import MICROSOFT
from anygpu.frontend.ops.microsoft import search_models as models
from anygpu.frontend.ops.microsoft.search_rules import Rules, WhisperTokens
from anygpu.frontend.ops.microsoft.search_strategies import Beams, Greedy, State
from anygpu.frontend.registry import Size, op
from anygpu.graph.dims import Dim, pin
from anygpu.graph.dtypes import BOOL, FLOAT32, INT32, INT64, is_float
from anygpu.graph.primitives.reductions import Softmax
from anygpu.graph.tensor import Tensor, concat, full

if TYPE_CHECKING:
    from anygpu.frontend.interpreter import Context

# ONNX Runtime's limits.
_LONGEST = 16384
_MOST_BEAMS = 128
_GPT, _T5, _WHISPER = range(3)  # the values of model_type


@dataclass(frozen=True)
class _Model:
    """The attributes that the searches share."""

    decoder: Body
    eos_token_id: int
    pad_token_id: int
    decoder_start_token_id: int = -1
    encoder: Body | None = None
    init_decoder: Body | None = None
    model_type: int = _GPT
    no_repeat_ngram_size: int = 0
    vocab_size: int = -1

    @staticmethod
    def of(attributes: dict[str, Any]) -> _Model:
        if unknown := attributes.keys() - _Model.__annotations__.keys():
            raise InvalidGraph(f"there is no attribute {min(unknown)!r}")
        if missing := {"decoder", "eos_token_id", "pad_token_id"} - attributes.keys():
            raise InvalidGraph(f"the attribute {min(missing)!r} is missing")
        model = _Model(**attributes)
        require(model.model_type in (_GPT, _T5, _WHISPER), f"model_type is {model.model_type}, not 0, 1 or 2")
        require(model.no_repeat_ngram_size >= 0, f"no_repeat_ngram_size is {model.no_repeat_ngram_size}")
        return model

    def rules(self, timestamps: WhisperTokens | None = None) -> Rules:
        return Rules(self.eos_token_id, min(self.no_repeat_ngram_size, _LONGEST), timestamps)

    def begin(
        self, context: Context, source: Tensor, mask: Tensor | None, forced: Tensor | None, longest: Dim
    ) -> models.Begun:
        if self.model_type == _WHISPER:
            require(source.rank == 3 and is_float(source.dtype), "the features must be floats, with a rank of 3")
        else:
            require(source.rank == 2 and source.dtype == INT32, "input_ids must be int32, with a rank of 2")
            require(
                mask is None or (mask.shape, mask.dtype) == (source.shape, INT32),
                "attention_mask is not like input_ids",
            )
        require(source.size > 0, "the input is empty")
        prompts = source if self.model_type == _GPT else self._decoder_prompts(source.shape[0], forced)
        length = prompts.shape[1]
        require(
            length < longest <= _LONGEST, f"max_length is {longest}, not above the {length} given and up to {_LONGEST}"
        )
        if self.model_type == _GPT:
            first = self.init_decoder or self.decoder
            return models.begin_decoder_only(context, first, self.decoder, prompts, mask, self.pad_token_id, longest)
        if self.encoder is None:
            raise InvalidGraph(f"model_type {self.model_type} needs the attribute 'encoder'")
        sources = {"encoder_input_ids": source}
        if self.model_type == _T5:
            sources["encoder_attention_mask"] = (
                models.leading_padding_mask(source, self.pad_token_id) if mask is None else mask
            )
        return models.begin_encoder_decoder(context, self.encoder, self.decoder, sources, prompts, longest)

    def _decoder_prompts(self, batch: Dim, forced: Tensor | None) -> Tensor:
        if forced is None or self.model_type != _WHISPER:  # as in ONNX Runtime, T5 has no use for them
            require(self.decoder_start_token_id >= 0, "decoder_start_token_id is needed")
            return full([batch, 1], self.decoder_start_token_id, INT32)
        fits = forced.rank == 2 and forced.dtype == INT32 and forced.shape[0] == batch and forced.size > 0
        require(fits, f"decoder_input_ids must be int32, with a filled row for each of the batch of {batch}")
        return forced


def _last_logits(logits: Tensor, rows: Dim, vocabulary: int) -> Tensor:
    """Exporters may pad the vocabulary past `vocab_size`."""
    fits = logits.rank == 3 and is_float(logits.dtype) and logits.shape[0] == rows and logits.size > 0
    require(fits, f"the logits are {logits}, not [{rows}, length, vocabulary]")
    require(vocabulary <= logits.shape[2], f"vocab_size is {vocabulary}, but there are {logits.shape[2]} logits")
    last = logits.pick(1, logits.shape[1] - 1).cast(FLOAT32)
    return last.slice(1, 0, vocabulary) if vocabulary > 0 else last


def _settings(**inputs: Tensor | None) -> State:
    """Those that are given and have an effect. All but the masks are single numbers."""
    given = {name: x for name, x in inputs.items() if x is not None}
    for name, x in list(given.items()):
        if not name.endswith("mask"):
            require(x.size == 1, f"{name} must be one number")
            given[name] = x.reshape([]).cast(INT32 if name == "min_length" else FLOAT32)
            if x.item == 1:
                del given[name]
    if (penalty := given.get("repetition_penalty")) is not None:
        given["repetition_penalty"] = penalty.checked(penalty > 0, "repetition_penalty is not positive")
    return given


def _goes_on(state: State) -> Tensor:
    return (~state["done"]).cast(INT32).reduce("max", [0, 1], keep=False).cast(BOOL)


def _search(
    context: Context,
    model: _Model,
    strategy: Greedy | Beams,
    begun: models.Begun,
    longest: Dim,
    given: State,
    *,
    scored: bool,
) -> list[Tensor]:
    """The strategy's results. If `scored`, then also the scores of each step that was taken."""
    decoder, vocabulary, width = model.decoder, model.vocab_size, strategy.width
    batch, length = begun.prompts.shape
    require(len(begun.caches) == len(decoder.outputs) - 1, "init_decoder and decoder differ in their outputs")
    if (mask := given.pop("prefix_vocab_mask", None)) is not None:
        require(mask.rank == 2, "prefix_vocab_mask must be a matrix")
    first = given if mask is None else given | {"prefix_vocab_mask": mask.repeat(0, width)}
    logits = _last_logits(begun.logits, batch, vocabulary).repeat(0, width)
    state, scores = strategy.step(strategy.start(begun.prompts, longest), logits, first)

    enclosure, outer = enclose(context, "decoder", decoder)
    names, count = tuple(map(tuple, (state, given, begun.steady))), len(begun.caches)

    def iteration(host: Host, arguments: list[Any]) -> list[Value]:
        values = iter(arguments[1:])
        caches = [next(values) for _ in range(count)]
        state, given, steady = ({name: next(values) for name in part} for part in names)
        if width > 1:
            caches = [x.take(models.batch_axis(x), state["parents"]) for x in caches]
        inputs = models.next_inputs(decoder, state["sequences"], caches, steady, width)
        logits, *caches = models.tensors(enclosure.trace(host, inputs, [*values]))
        state, scores = strategy.step(state, _last_logits(logits, state["sequences"].shape[0], vocabulary), given)
        return [_goes_on(state), *caches, *(state[name] for name in names[0]), *[scores.unsqueeze(0)] * scored]

    carried: list[Value] = [*(x.repeat(models.batch_axis(x), width) for x in begun.caches), *state.values()]
    captured = [*given.values(), *(x.repeat(0, width) for x in begun.steady.values()), *outer]
    limit = Tensor.scalar(longest - length - 1, INT64)
    how = Iteration(limit, _goes_on(state), carried, 0, [], [(FLOAT32, [0, 0, 0])] * scored)
    with context.host.holding(scores, *given.values()):
        ended = context.host.loop(Subprogram((enclosure.key, repr(strategy), names), iteration, captured), how)
    last = models.tensors(ended)[count:]
    results = strategy.results(dict(zip(names[0], last)), longest, given)
    if not scored:
        return results
    taken = concat([scores.unsqueeze(0), last[-1].reshape([last[-1].shape[0], *scores.shape])], 0)
    every = taken.pad([0] * 3, [longest - length - taken.shape[0], 0, 0])
    return [*results, every.reshape([longest - length, batch, width, scores.shape[1]])]


@op("GreedySearch", domain=MICROSOFT)
def greedy_search(
    input_ids: Tensor,
    max_length: Size,
    min_length: Tensor | None = None,
    repetition_penalty: Tensor | None = None,
    vocab_mask: Tensor | None = None,
    prefix_vocab_mask: Tensor | None = None,
    attention_mask: Tensor | None = None,
    *,
    context: Context,
    **attributes: Any,
) -> list[Tensor]:
    model = _Model.of(attributes)
    given = _settings(
        min_length=min_length,
        repetition_penalty=repetition_penalty,
        vocab_mask=vocab_mask,
        prefix_vocab_mask=prefix_vocab_mask,
    )
    begun = model.begin(context, input_ids, attention_mask, None, max_length)
    return _search(context, model, Greedy(model.rules(), model.pad_token_id), begun, max_length, given, scored=False)


@op("BeamSearch", "WhisperBeamSearch", domain=MICROSOFT)
def beam_search(
    input_ids: Tensor,
    max_length: Size,
    min_length: Tensor | None = None,
    num_beams: Size = 1,
    num_return_sequences: Size = 1,
    length_penalty: Tensor | None = None,
    repetition_penalty: Tensor | None = None,
    vocab_mask: Tensor | None = None,
    prefix_vocab_mask: Tensor | None = None,
    attention_mask: Tensor | None = None,
    decoder_input_ids: Tensor | None = None,
    logits_processor: Size = 0,
    cross_qk_layer_head: Tensor | None = None,  # has a meaning only with decoder_output_cross_qk
    extra_decoding_ids: Tensor | None = None,
    temperature: Tensor | None = None,
    *,
    beginning_timestamp_token_id: int = -1,
    decoder_output_cross_qk: int = 0,
    early_stopping: int = 0,
    no_speech_token_id: int = -1,
    no_timestamps_token_id: int = -1,
    start_of_lm_token_id: int = -1,
    transcribe_token_id: int = -1,
    translate_token_id: int = -1,
    context: Context,
    outputs: int,
    **attributes: Any,
) -> list[Tensor]:
    if decoder_output_cross_qk or outputs == 4:
        raise Unsupported("decoder_output_cross_qk and the output cross_qk are not supported; export it without them")
    if extra_decoding_ids is not None:
        raise Unsupported("the input extra_decoding_ids is not supported; put those tokens in decoder_input_ids")
    model = _Model.of({"model_type": _WHISPER if input_ids.rank == 3 else _GPT} | attributes)
    require(1 <= num_beams <= _MOST_BEAMS, f"num_beams is {num_beams}, not from 1 to {_MOST_BEAMS}")
    require(
        1 <= num_return_sequences <= num_beams,
        f"num_return_sequences is {num_return_sequences}, not from 1 to num_beams",
    )
    require(logits_processor >= 0, f"logits_processor is {logits_processor}")
    timestamps = None
    if model.model_type == _WHISPER and logits_processor == 1:
        tasks = model.decoder_start_token_id, translate_token_id, transcribe_token_id
        timestamps = WhisperTokens(*tasks, start_of_lm_token_id, no_timestamps_token_id, beginning_timestamp_token_id)
    strategy = Beams(model.rules(timestamps), model.pad_token_id, pin(num_beams), early_stopping == 1)
    given = _settings(
        min_length=min_length,
        length_penalty=length_penalty,
        repetition_penalty=repetition_penalty,
        vocab_mask=vocab_mask,
        prefix_vocab_mask=prefix_vocab_mask,
        temperature=temperature,
    )
    begun = model.begin(context, input_ids, attention_mask, decoder_input_ids, max_length)
    silence = _chance_of_silence(begun, model, no_speech_token_id) if outputs > 4 else []
    with context.host.holding(*silence):
        sequences, merits, *scores = _search(context, model, strategy, begun, max_length, given, scored=outputs > 2)
    floats = [x.cast(begun.logits.dtype) for x in (merits.slice(1, 0, num_return_sequences), *scores)]
    return [sequences.slice(1, 0, num_return_sequences), *floats, *[full([0], 0, FLOAT32)] * len(silence), *silence]


def _chance_of_silence(begun: models.Begun, model: _Model, token: int) -> list[Tensor]:
    chances = _last_logits(begun.logits, begun.prompts.shape[0], model.vocab_size).then(Softmax(1))
    require(0 <= token < chances.shape[1], f"non_speech_probs needs no_speech_token_id, which is {token}")
    return [chances.pick(1, token).cast(begun.logits.dtype)]
