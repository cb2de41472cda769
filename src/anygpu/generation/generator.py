"""Generator: from prompts to replies."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, Unpack

import numpy as np

from anygpu.api import providers as choosing
from anygpu.api.arguments import items, wrong
from anygpu.api.options import SessionOptions
from anygpu.engine.compiled_model import CompiledModel
from anygpu.errors import Fail, InvalidArgument, require
from anygpu.generation.decoder import Request
from anygpu.generation.folder import Folder
from anygpu.generation.opening import Opener
from anygpu.generation.options import Choices, Options, choices_of
from anygpu.generation.replies import Reply, Stream, Writer
from anygpu.generation.schemas import Constraint, Grammars
from anygpu.graph.dtypes import INT32, Array
from anygpu.threads import locked, new_lock

Prompt: TypeAlias = str | Sequence[Mapping[str, Any]] | Sequence[int]

# Up to this many rows, a step reads the weights once for all, and takes little longer than for one.
_MOST_ROWS = 8


class ContextFull(InvalidArgument):
    """A prompt leaves no room for a reply."""


class _Row(NamedTuple):
    writer: Writer
    start: list[int]  # the decoder's prompt
    constraint: Constraint | None


class Generator:
    """A language model from a folder or from `hf://OWNER/REPO[/SUBFOLDER]`.

    It keeps the last prompt and its reply in its cache, and reads only what a new prompt adds to those.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        variant: str | None = None,
        context: int | None = None,
        providers: Sequence[choosing.ProviderChoice] | None = None,
        provider_options: Sequence[choosing.Options] | None = None,
        sess_options: SessionOptions | None = None,
    ) -> None:
        self._folder = Folder(model, variant, context, Opener(providers, provider_options, sess_options))
        encoder = self._folder.encoder
        if encoder is not None and "input_ids" not in encoder.required:
            raise InvalidArgument(f"{self._folder.layout.files} takes no text: for speech, use `anygpu transcribe`")
        self._lock = new_lock()
        self._latest: object = None  # the call that has the cache

    @property
    def variant(self) -> str:
        """The one of the folder's variants that is in use."""
        return self._folder.layout.variant

    @property
    def context(self) -> int:
        """The most tokens of a prompt and its reply together."""
        return self._folder.decoder.context

    @property
    def compiled_model(self) -> CompiledModel:
        """The engine under the decoder, for anygpu's own commands. It may change in any release."""
        return self._folder.decoder.model

    def generate(self, prompt: Prompt, **options: Unpack[Options]) -> Reply:
        """A prompt is text, a list of messages with a `role` and a `content`, or a list of token ids."""
        return self.generate_batch([prompt], **options)[0]

    def generate_batch(self, prompts: Iterable[Prompt], **options: Unpack[Options]) -> list[Reply]:
        """The replies in the prompts' order. Several are made at once."""
        choices = choices_of(options, self._folder.layout.defaults)
        rows = [self._row(prompt, choices) for prompt in items("prompts", prompts, "a list of prompts")]
        locked(self._lock, list, self._pieces(rows, choices))
        return [row.writer.reply for row in rows]

    def stream(self, prompt: Prompt, **options: Unpack[Options]) -> Stream:
        """Like `generate`, but it gives the text as it comes. A stream may be left at any point."""
        choices = choices_of(options, self._folder.layout.defaults)
        row = self._row(prompt, choices)
        pieces = self._pieces([row], choices)
        return Stream(row.writer.reply, iter(lambda: locked(self._lock, next, pieces, None), None))

    def reset(self) -> None:
        """Forget what the cache holds, so that the next prompt is read whole."""
        locked(self._lock, self._reset)

    def _reset(self) -> None:
        self._latest = None
        self._folder.decoder.forget()

    @cached_property
    def _grammars(self) -> Grammars:
        return Grammars(self._folder.tokenizer, self._folder.ports.vocabulary, self._folder.end_tokens)

    def _row(self, prompt: Prompt, choices: Choices) -> _Row:
        started, folder = time.perf_counter(), self._folder
        tokens, continues = self._tokens_of(prompt, choices)
        require(tokens, "the prompt is empty")
        if len(tokens) >= self.context:
            raise ContextFull(
                f"the prompt has {len(tokens)} tokens, and the context holds {self.context} with the reply"
            )
        start = tokens if folder.encoder is None else folder.layout.start_tokens
        require(start, f"{folder.layout.config} lacks decoder_start_token_id")
        require(choices.json_schema is None or not choices.ignore_eos, "json_schema cannot be combined with ignore_eos")
        room = self.context - len(start)
        continues = continues and folder.encoder is None and choices.json_schema is None
        writer = Writer(tokens, folder.tokenizer, choices, folder.end_tokens, room, continues=continues)
        writer.started = started
        return _Row(
            writer, start, None if choices.json_schema is None else self._grammars.constraint(choices.json_schema)
        )

    def _tokens_of(self, prompt: Prompt, choices: Choices) -> tuple[list[int], bool]:
        """And whether the reply goes on with their text, rather than starting a message."""
        folder, expected = self._folder, "text, a list of messages or a list of token ids"
        vocabulary, template = folder.ports.vocabulary, folder.template
        is_plain = isinstance(prompt, str) and (choices.raw or not template.is_expected)
        if is_plain and not choices.raw and folder.encoder is None:
            warnings.warn(f"{template.lack}, so the prompt is continued as raw text", stacklevel=1)
        if isinstance(prompt, str):
            parts: list[Any] = [{"role": "user", "content": prompt}]
        elif isinstance(prompt, Mapping):
            raise wrong("a prompt", expected, prompt)
        else:
            parts = (
                prompt.tolist()
                if isinstance(prompt, np.ndarray) and prompt.ndim == 1
                else items("a prompt", prompt, expected)
            )
        if all(issubclass(kind, int | np.integer) and kind is not bool for kind in set(map(type, parts))):
            if parts and not 0 <= min(parts) <= max(parts) < vocabulary:
                raise InvalidArgument(f"the prompt has a token id outside the model's 0 to {vocabulary - 1}")
            return list(map(int, parts)), True
        if not all(isinstance(part, Mapping) and "role" in part for part in parts):
            raise wrong("a prompt", f"{expected} (a message is a dict with a role and a content)", prompt)
        require(is_plain or not choices.raw, "raw is for text, and messages need the chat template")
        text = parts[0]["content"] if is_plain else template.render(parts, choices.template_arguments or {})
        tokens = folder.tokenizer.encode(text, framed=is_plain)
        if tokens and max(tokens) >= vocabulary:
            raise InvalidArgument(
                f"{folder.tokenizer.shown} gives the token {max(tokens)}, and the model has {vocabulary}"
            )
        return tokens, is_plain

    def _pieces(self, rows: list[_Row], choices: Choices) -> Iterator[str]:
        """A group of rows ends where its longest must. Those that are left then start again, as a new group."""
        decoder, random = self._folder.decoder, np.random.default_rng(choices.seed)
        self._latest = mine = object()
        while waiting := [row for row in rows if row.writer.reply.finish_reason is None]:
            prompts = [row.start + row.writer.reply.tokens for row in waiting[:_MOST_ROWS]]
            end = decoder.stage_end(len(prompts[0]))
            pairs = [(row, prompt) for row, prompt in zip(waiting, prompts) if decoder.stage_end(len(prompt)) == end]
            group, prompts = map(list, zip(*pairs[: None if len(pairs) == 1 or decoder.takes_batches else 1]))
            most = min(end - max(map(len, prompts)), max(row.writer.left for row in group))
            for tokens in decoder.tokens(self._request(group, prompts, most, choices, random)):
                for row, token, reused in zip(group, tokens, decoder.reused):
                    reply = row.writer.reply
                    if reply.finish_reason is None:
                        reply.reused_tokens = reply.reused_tokens if reply.tokens else reused
                        if row.constraint is not None:
                            row.constraint.add(token)
                        if piece := row.writer.add(token):
                            yield piece
                if all(row.writer.reply.finish_reason for row in group):
                    break
                if self._latest is not mine:
                    raise Fail("this stream has ended, because its generator has been used for something else since")

    def _request(
        self, group: list[_Row], prompts: list[list[int]], most: int, choices: Choices, random: np.random.Generator
    ) -> Request:
        request = Request(prompts, most, choices, random)
        if self._folder.encoder is not None:
            request = request._replace(encoded=self._folder.encoded(np.array([group[0].writer.reply.prompt_tokens])))
        if choices.json_schema is None:
            return request
        anything = np.full(-(-self._folder.ports.vocabulary // 32), -1, INT32)

        def allowed(rows: slice) -> Array:
            live = (None if row.writer.reply.finish_reason else row.constraint for row in group[rows])
            return np.stack([anything if constraint is None else constraint.allowed() for constraint in live])

        return request._replace(allowed=allowed, follows=True)
