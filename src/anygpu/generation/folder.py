"""A model's folder, opened: its decoder as a loop, the models that feed it, and its tokenizer."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping

import numpy as np

from anygpu.api.arguments import size
from anygpu.engine.compiled_model import CompiledModel
from anygpu.engine.interpreter import Data
from anygpu.errors import InvalidGraph, NoSuchFile, require
from anygpu.generation.decoder import Decoder
from anygpu.generation.files import files_of
from anygpu.generation.layouts import layout_of
from anygpu.generation.opening import Opener, run
from anygpu.generation.ports import ENCODED, ENCODER_MASK, ports_of, present_of
from anygpu.generation.steps import name_of, step_of
from anygpu.generation.text import TOKENIZER, Template, Tokenizer
from anygpu.graph.dtypes import Array
from anygpu.threads import Workers

_USUAL_CONTEXT = 2048  # of a model that states no limit
_reader = Workers("anygpu-tokenizer", 1)


class Folder:
    def __init__(self, model: str | os.PathLike[str], variant: str | None, context: int | None, opener: Opener) -> None:
        self.layout = layout = layout_of(files_of(model), variant, opener.is_on_gpu)
        context = size("context", layout.context or _USUAL_CONTEXT if context is None else context)
        require(context > 1, f"a context of {context} has no room for a prompt and a reply")
        limit = layout.context or context
        require(context <= limit, f"a context of {context} is more than the {limit} that {layout.config} allows")
        layout.files.path(TOKENIZER)  # before a long download
        self.template = Template(layout.files)
        reading = _reader.submit(opener.beside_driver, Tokenizer, layout.files)

        definition = opener.read(layout.files, layout.decoder)
        self.ports = ports = ports_of(definition.interface, layout)
        hidden = definition.interface.inputs.get(ports.inputs.get(ENCODED, ""))
        self._encoded_shape = (hidden and hidden.shape) or ()
        embed = self._embedding(opener) if "inputs_embeds" in ports.inputs else None
        self.encoder = opener.compiled(opener.read(layout.files, layout.encoder)) if layout.encoder else None
        self.decoder = Decoder(
            opener.compiled(step_of(definition, ports)), ports, context, embed, layout.long_rotary_from
        )
        self.decoder.load()

        self.tokenizer = reading.result()
        own_end = self.tokenizer.id_of(self.template.special_tokens.get("eos_token", ""))
        self.end_tokens = layout.end_tokens or ([] if own_end is None else [own_end])
        self._check_vocabulary()

    def encoded(self, source: Array) -> dict[str, Data]:
        """The decoder's inputs that come from the encoder, for one row of tokens or features."""
        assert self.encoder is not None and self.layout.encoder is not None
        declared, outputs = self.encoder.required, list(self.encoder.output_names)
        crossed = {name_of(state): state for state in self.ports.of_kind("cross")}
        sources = {name: present_of(state.past, {}) for name, state in crossed.items()}
        sources = {ENCODED: outputs[0]} if ENCODED in self.ports.inputs else sources
        foreign = InvalidGraph(
            f"{self.layout.files.shown(self.layout.encoder)} is not the encoder of {self.layout.decoder}"
        )
        if not sources or not {*sources.values()} <= {*outputs} or sum("mask" not in name for name in declared) != 1:
            raise foreign
        mask = np.ones(source.shape[:2], np.int64)
        feed = {name: (mask if "mask" in name else source).astype(own.dtype) for name, own in declared.items()}
        results = run(self.encoder, feed, list(sources.values()))
        given = {name: results[output] for name, output in sources.items()}
        for name, data in given.items():
            expected = crossed[name].shape if name in crossed else self._encoded_shape[1:]
            if any(isinstance(size, int) and size not in (0, own) for size, own in zip(expected, data.shape[1:])):
                raise foreign
        return given | ({ENCODER_MASK: mask} if ENCODER_MASK in self.ports.inputs else {})

    def _check_vocabulary(self) -> None:
        """A model may have spare tokens, and one that is only timed may have no words for most, or no end."""
        tokenizer, count, shown = self.tokenizer, self.ports.vocabulary, self.layout.files.shown(self.layout.decoder)
        sizes = f"{tokenizer.shown} has {tokenizer.size} tokens, and {shown} has {count}"
        if tokenizer.size > count:
            raise InvalidGraph(f"{sizes}: they are not of one model")
        if tokenizer.size < count // 2:
            warnings.warn(f"{sizes}: most tokens will have no text", stacklevel=1)
        if self.end_tokens and not any(0 <= token < count for token in self.end_tokens):
            warnings.warn(f"{shown} has no token that {self.layout.config} names as eos_token_id", stacklevel=1)

    def _embedding(self, opener: Opener) -> Callable[[Data], Data]:
        files, name = self.layout.files, self.layout.embedding
        if name is None:
            raise NoSuchFile(
                f"{files.shown(self.layout.decoder)} takes embeddings, but {self.layout.config} names no "
                "model.embedding.filename that makes them"
            )
        model = opener.compiled(opener.read(files, name))
        others, output = _without_media(model, files.shown(name)), next(iter(model.output_names))
        return lambda tokens: run(model, {"input_ids": tokens, **others}, [output])[output]


def _without_media(embedding: CompiledModel, shown: str) -> Mapping[str, Array]:
    """The embedding model of one that also sees or hears is given no images and no sounds."""
    others = dict(embedding.required)
    if (ids := others.pop("input_ids", None)) is None or ids.dtype != np.int64:
        raise InvalidGraph(f"{shown} is not an embedding model: it takes no input_ids of int64")
    shapes = {name: [size if isinstance(size, int) else 0 for size in own.shape or ()] for name, own in others.items()}
    return {name: np.zeros(shape, others[name].dtype) for name, shape in shapes.items()}
