"""The two layouts of a model's folder, ONNX Runtime GenAI's and Optimum's, read into one description."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from anygpu.api.arguments import is_whole
from anygpu.errors import InvalidArgument, NoSuchFile
from anygpu.generation.files import Files
from anygpu.generation.options import choices_of

_GENAI = "genai_config.json"
# By preference. On a GPU a token takes as long as reading the weights; NumPy is quickest with plain floats.
_GPU_PRECISIONS = ("q4f16", "q4", "fp16", "fp32", "int8", "quantized", "uint8", "bnb4")
_CPU_PRECISIONS = ("fp32", "fp16", "q4", "q4f16", "int8", "quantized", "uint8", "bnb4")
_GPU_WORDS = ("webgpu", "gpu", "int4", "directml", "cuda", "fp16")
_CPU_WORDS = ("cpu", "fp32", "int4")
_DECODER_FILE = re.compile(r"(model|decoder_model_merged)(?:_(\w+))?\.onnx")
_SAMPLING = ("temperature", "top_k", "top_p", "min_p")
# Phi-3 turns its rotary embeddings for long contexts on past these lengths. GenAI knows that by the model's type.
_LONG_ROTARY_FROM = {"phi3": 4096, "phimoe": 4096, "phi3small": 8192}
_JOINED_TABLES = re.compile(r"multi_?rotary_?cache_?concat_?offset\W+(\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """`config` is the file that the sizes come from. `names` are GenAI's for the decoder's inputs and outputs."""

    files: Files
    variant: str
    config: str
    decoder: str
    encoder: str | None
    embedding: str | None
    vocabulary: int | None
    context: int | None
    layers: int | None  # that have a state
    heads: int | None  # of keys and values
    head_size: int | None
    end_tokens: list[int]
    start_tokens: list[int]  # of a decoder that follows an encoder
    defaults: dict[str, Any]  # of the options
    long_rotary_from: int | None
    mel_bins: int | None = None  # of Whisper's encoder
    suppressed: Sequence[int] = ()  # tokens that Whisper must not write
    names: dict[str, str] = field(default_factory=dict)


class _Settings:
    """A configuration's entries, checked as they are read. The first of its sections that has one gives it."""

    def __init__(self, shown: str, *sections: Any) -> None:
        self._shown = shown
        self._sections = [section for section in sections if isinstance(section, dict)]

    def get(self, kind: Any, expected: str, *names: str) -> Any:
        for name, value in ((name, section.get(name)) for section in self._sections for name in names):
            if value is not None:
                value = int(value) if is_whole(value) and not isinstance(value, bool) else value
                if not isinstance(value, kind):
                    raise InvalidArgument(f"{name} in {self._shown} must be {expected}, not {value!r}")
                return value
        return None

    def section(self, name: str) -> dict[str, Any]:
        return self.get(dict, "an object", name) or {}

    def size(self, *names: str) -> int | None:
        size = self.get(int, "a whole number", *names)
        return size if size is not None and size > 0 else None

    def tokens(self, name: str) -> list[int]:
        given = self.get(int | list, "a token's id or a list of them", name)
        ids = [] if given is None else given if isinstance(given, list) else [given]
        if not all(isinstance(token, int) for token in ids):
            raise InvalidArgument(f"{name} in {self._shown} must be a token's id or a list of them, not {given!r}")
        return ids

    def defaults(self) -> dict[str, Any]:
        """As in both layouts' own libraries, the settings of sampling count only if `do_sample` is set."""
        samples = self.get(bool, "true or false", "do_sample")
        names = ("repetition_penalty", *(_SAMPLING if samples else ()))
        found = {name: value for name in names if (value := self.get(int | float, "a number", name)) is not None}
        try:
            choices_of({}, found)
        except InvalidArgument as error:
            raise InvalidArgument(f"in {self._shown}, {error}") from None
        return {"temperature": 1.0} | found if samples else found


def layout_of(files: Files, variant: str | None, is_on_gpu: Callable[[], bool]) -> Layout:
    """Asking for the device waits for its driver, so that is done only where there is a choice."""
    if files.has(_GENAI) and variant in (None, "."):
        return _genai(files, ".")
    folders = [PurePosixPath(name).parent.as_posix() for name in files.find(_GENAI)]
    decoders = _decoders(files)
    if folders and (not decoders or not files.has("config.json") or variant in folders):
        folder = _chosen(files, folders, variant, lambda: _by_words(_GPU_WORDS if is_on_gpu() else _CPU_WORDS))
        return _genai(files.below(folder), folder)
    if not files.has("config.json"):
        if decoders and files.below("..").has("config.json"):  # the folder onnx was named
            return layout_of(files.below(".."), variant, is_on_gpu)
        raise NoSuchFile(f"{files} has neither {_GENAI}, as for ONNX Runtime GenAI, nor config.json, as for Optimum")
    if not decoders:
        raise NoSuchFile(
            f"{files} has no model.onnx or decoder_model_merged.onnx, there or in its folder onnx: "
            "a checkpoint must be exported to ONNX first"
        )
    precision = _chosen(files, [*decoders], variant, lambda: _rank(_GPU_PRECISIONS if is_on_gpu() else _CPU_PRECISIONS))
    return _optimum(files, precision, decoders[precision])


def _chosen(files: Files, variants: list[str], variant: str | None, order: Callable[[], Callable[[str], Any]]) -> str:
    if variant is not None and variant not in variants:
        raise NoSuchFile(f"{files} has no variant {variant!r}; it has {', '.join(variants)}")
    return variant or (variants[0] if len(variants) == 1 else min(variants, key=order()))


def _rank(preferred: Sequence[str]) -> Callable[[str], int]:
    return lambda variant: preferred.index(variant) if variant in preferred else len(preferred)


def _by_words(words: Sequence[str]) -> Callable[[str], list[bool]]:
    return lambda folder: [word not in folder.lower() for word in words]


def _decoders(files: Files) -> dict[str, PurePosixPath]:
    """By precision. Where there are both, `model` is the later export, and replaces the merged decoder."""
    paths = (PurePosixPath(name) for name in files.find("*.onnx"))
    found = ((_DECODER_FILE.fullmatch(path.name), path) for path in paths if path.parent.as_posix() in (".", "onnx"))
    return dict(sorted({match[2] or "fp32": path for match, path in found if match}.items()))


def _genai(files: Files, variant: str) -> Layout:
    shown = files.shown(_GENAI)
    whole = _Settings(shown, files.json(_GENAI))
    model = _Settings(shown, whole.section("model"))
    parts = {name: _Settings(shown, model.section(name)) for name in ("decoder", "encoder", "embedding")}
    paths = {name: part.get(str, "a file's name", "filename") for name, part in parts.items()}
    if not paths["decoder"]:
        raise InvalidArgument(f"{shown} lacks model.decoder.filename")
    decoder, context = parts["decoder"], model.size("context_length")
    # For graph capture, Phi-3's two rotary tables are one, and a provider's option has the second's start.
    if joined := _JOINED_TABLES.search(str(decoder.section("session_options"))):
        context = int(joined[1]) or context
    names = decoder.section("inputs") | decoder.section("outputs")
    return Layout(
        files,
        variant,
        shown,
        paths["decoder"],
        paths["encoder"],
        paths["embedding"],
        model.size("vocab_size"),
        context,
        decoder.size("num_hidden_layers"),
        decoder.size("num_key_value_heads", "num_attention_heads"),
        decoder.size("head_size"),
        model.tokens("eos_token_id"),
        model.tokens("decoder_start_token_id") or model.tokens("bos_token_id"),
        _Settings(shown, whole.section("search")).defaults(),
        _LONG_ROTARY_FROM.get(model.get(str, "a string", "type")),
        names={role: name for role, name in names.items() if isinstance(name, str)},
    )


def _optimum(files: Files, precision: str, decoder: PurePosixPath) -> Layout:
    shown, document = files.shown("config.json"), files.json("config.json")
    config = _Settings(shown, document.get("text_config"), document.get("decoder"), document)
    chosen = files.json("generation_config.json", needed=False)
    generation = _Settings(files.shown("generation_config.json"), chosen) if chosen else config
    heads = config.size("num_attention_heads", "decoder_attention_heads", "n_head", "num_heads")
    hidden = config.size("hidden_size", "d_model", "n_embd")
    rotary: Mapping[str, Any] = config.section("rope_scaling") or config.section("rope_parameters")

    def beside(stem: str) -> str:
        """In the decoder's precision, or else in floats."""
        names = [decoder.with_name(f"{stem}{suffix}.onnx").as_posix() for suffix in (f"_{precision}", "")]
        return next(filter(files.has, names), names[precision == "fp32"])

    return Layout(
        files,
        precision,
        shown,
        decoder.as_posix(),
        beside("encoder_model") if document.get("is_encoder_decoder") else None,
        beside("embed_tokens"),
        config.size("vocab_size"),
        config.size("max_target_positions", "max_position_embeddings", "n_positions", "max_seq_len"),
        None
        if config.size("num_kv_shared_layers")
        else config.size("decoder_layers", "num_decoder_layers", "num_hidden_layers", "num_layers", "n_layer"),
        config.size("num_key_value_heads") or heads,
        config.size("head_dim", "d_kv") or (hidden // heads if hidden and heads else None),
        generation.tokens("eos_token_id") or config.tokens("eos_token_id"),
        (generation.tokens("decoder_start_token_id") or config.tokens("decoder_start_token_id"))
        + generation.tokens("forced_bos_token_id"),
        generation.defaults(),
        _Settings(shown, document, rotary).size("original_max_position_embeddings")
        if "long_factor" in rotary
        else None,
        config.size("num_mel_bins"),
        generation.tokens("suppress_tokens"),
    )
