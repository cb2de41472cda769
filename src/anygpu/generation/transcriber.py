"""Transcriber: Whisper's encoder on each window of a recording, and its decoder in the loop that generates text."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from anygpu.api import providers as choosing
from anygpu.api.arguments import text
from anygpu.api.options import SessionOptions
from anygpu.engine.interpreter import Data
from anygpu.errors import InvalidArgument, InvalidGraph, require
from anygpu.generation.audio import RATE, Audio, features, windows
from anygpu.generation.decoder import Request
from anygpu.generation.folder import Folder
from anygpu.generation.opening import Opener
from anygpu.generation.options import Choices
from anygpu.graph.dtypes import BOOL, Array
from anygpu.threads import locked, new_lock

_MULTILINGUAL_VOCABULARY = 51865  # the models for English alone have one token fewer
_SILENCE = 1e-4  # a window with no louder sample has no words, though Whisper would find some
# Text that fills the context is a loop that greedy decoding has fallen into. It is then sampled, ever more freely.
_TEMPERATURES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)


@dataclass(frozen=True)
class Passage:
    """Up to 30 seconds of a recording. `start` and `end` are in seconds, and `language` is a code such as "en"."""

    start: float
    end: float
    text: str
    tokens: list[int]
    language: str


class Transcriber:
    """Whisper, from a folder or from `hf://OWNER/REPO[/SUBFOLDER]`."""

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        variant: str | None = None,
        providers: Sequence[choosing.ProviderChoice] | None = None,
        provider_options: Sequence[choosing.Options] | None = None,
        sess_options: SessionOptions | None = None,
    ) -> None:
        self._folder = folder = Folder(model, variant, None, Opener(providers, provider_options, sess_options))
        shapes = [own.shape or () for own in folder.encoder.required.values()] if folder.encoder else []
        if [*map(len, shapes)] != [3]:
            raise InvalidArgument(f"{folder.layout.files} is not a Whisper model: it has no encoder of spectrograms")
        bins = shapes[0][1] if isinstance(shapes[0][1], int) else folder.layout.mel_bins
        if bins is None:
            raise InvalidGraph(f"{folder.layout.config} lacks num_mel_bins")
        self._bins = bins
        self._start, self._end = self._token("startoftranscript"), self._token("endoftext")
        self._is_multilingual = folder.ports.vocabulary >= _MULTILINGUAL_VOCABULARY
        self._languages = range(self._start + 1, self._token("translate"))
        self._words = self._bits({*range(self._end + 1)} - {*folder.layout.suppressed})
        self._lock = new_lock()

    def transcribe(
        self, audio: Audio, *, sample_rate: int | None = None, language: str | None = None, translate: bool = False
    ) -> Iterator[Passage]:
        """The passages, each as soon as it is ready. `audio` is a file, or samples [frames] or [frames, channels].

        Without a `language`, that of the first passage is detected. With `translate`, the text is in English.
        """
        if not self._is_multilingual:
            require(language in (None, "en") and not translate, f"{self._folder.layout.files} knows only English")
            language = "en"
        elif language is not None:
            token = self._folder.tokenizer.id_of(f"<|{text('language', language)}|>")
            require(token in self._languages, f"Whisper knows no language {language!r}: give a code such as en or de")
        return self._passages(windows(audio, sample_rate), language, "translate" if translate else "transcribe")

    def _passages(self, cut: Iterable[Array], language: str | None, task: str) -> Iterator[Passage]:
        end = 0
        for window in cut:
            start, end = end, end + len(window)
            if np.abs(window).max() > _SILENCE:
                language, tokens = locked(self._lock, self._heard, window, language, task)
                words = self._folder.tokenizer.decode(tokens).strip()
                yield Passage(start / RATE, end / RATE, words, tokens, language)

    def _heard(self, window: Array, language: str | None, task: str) -> tuple[str, list[int]]:
        tokenizer, encoded = self._folder.tokenizer, self._folder.encoded(features(window, self._bins))
        if language is None:
            (token,) = self._decoded(encoded, [self._start], self._bits(self._languages), most=1)
            language = tokenizer.spelling_of(token).strip("<|>")
        setting = [self._token(language), self._token(task)] if self._is_multilingual else []
        prompt = [self._start, *setting, self._token("notimestamps")]
        most = self._folder.decoder.context - len(prompt)
        attempts = (self._decoded(encoded, prompt, self._words, most, temperature) for temperature in _TEMPERATURES)
        if len(tokens := next(attempts)) == most:
            tokens = next((other for other in attempts if len(other) < most), tokens)
        if len(tokens) == most:
            warnings.warn("Whisper found no end for a passage, whose text may repeat itself", stacklevel=1)
        return language, tokens

    def _decoded(
        self, encoded: Mapping[str, Data], prompt: list[int], allowed: Array, most: int, temperature: float = 0.0
    ) -> list[int]:
        choices, random = Choices(temperature=temperature), np.random.default_rng(0)
        steps = self._folder.decoder.tokens(Request([prompt], most, choices, random, encoded, lambda _: allowed))
        return list(takewhile(self._end.__ne__, (token for (token,) in steps)))

    def _token(self, name: str) -> int:
        token: int | None = self._folder.tokenizer.id_of(f"<|{name}|>")
        if token is None:
            raise InvalidGraph(f"{self._folder.tokenizer.shown} is not Whisper's: it lacks <|{name}|>")
        return token

    def _bits(self, tokens: Iterable[int]) -> Array:
        flags = np.zeros(-(-self._folder.ports.vocabulary // 32) * 32, BOOL)
        flags[list(tokens)] = True
        return np.packbits(flags, bitorder="little").view("<i4")[None]
