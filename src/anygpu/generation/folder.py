"""A model's folder, opened: its decoder as a loop, the models that feed it, and its tokenizer."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping

import numpy as np

from anygpu.api.arguments import size
from anygpu.engine.compiled_model import CompiledModel
from anygpu.engine.interpreter import Data
from anygpu.errors import InvalidArgument, InvalidGraph, NoSuchFile, require
from anygpu.generation.decoder import Decoder
from anygpu.generation.files import files_of
from anygpu.generation.layouts import layout_of
from anygpu.generation.opening import Opener, run
from anygpu.generation.options import choices_of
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
        try:
            choices_of({}, layout.defaults)
        except InvalidArgument as error:
            raise InvalidArgument(f"in the configuration of {layout.files}, {error}") from None
        context = size("context", layout.context or _USUAL_CONTEXT if context is None else context)
        require(context > 1, f"a context of {context} has no room for a prompt and a reply")
        limit = layout.context or context
        require(context <= limit, f"a context of {context} is more than the {limit} that {layout.config} allows")
        layout.files.path(TOKENIZER)  # before a long download
        self.template = Template(layout.files)
        reading = _reader.submit(Tokenizer, layout.files)

        definition = opener.read(layout.files, layout.decoder)
        self.ports = ports = ports_of(definition.interface, layout)
        embed = self._embedding(opener) if "inputs_embeds" in ports.inputs else None
        self.encoder = opener.compiled(opener.read(layout.files, layout.encoder)) if layout.encoder else None
        self.decoder = Decoder(
            opener.compiled(step_of(definition, ports)), ports, context, embed, layout.long_rotary_from
        )
        self.decoder.load()

        self.tokenizer = reading.result()
        if self.tokenizer.size > ports.vocabulary:
            raise InvalidGraph(
                f"{self.tokenizer.shown} has {self.tokenizer.size} tokens, but {layout.files.shown(layout.decoder)} "
                f"knows only {ports.vocabulary}: they are not of one model"
            )
        own_end = self.tokenizer.id_of(self.template.special_tokens.get("eos_token", ""))
        self.end_tokens = layout.end_tokens or ([] if own_end is None else [own_end])

    def encoded(self, source: Array) -> dict[str, Data]:
        """The decoder's inputs that come from the encoder, for one row of tokens or features."""
        assert self.encoder is not None and self.layout.encoder is not None
        declared, outputs = self.encoder.required, list(self.encoder.output_names)
        mask = np.ones(source.shape[:2], np.int64)
        feed = {name: (mask if "mask" in name else source).astype(own.dtype) for name, own in declared.items()}
        crossed = {name_of(state): present_of(state.past, {}) for state in self.ports.of_kind("cross")}
        sources = {name: output for name, output in crossed.items() if output in outputs}
        if ENCODED in self.ports.inputs:
            sources[ENCODED] = outputs[0]
        elif len(sources) < len(crossed) or not sources:
            files = self.layout.files
            raise InvalidGraph(f"{files.shown(self.layout.encoder)} is not the encoder of {self.layout.decoder}")
        results = run(self.encoder, feed, list(sources.values()))
        given = {name: results[output] for name, output in sources.items()}
        return given | ({ENCODER_MASK: mask} if ENCODER_MASK in self.ports.inputs else {})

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
