"""Replies, and how one grows from tokens: whole characters only, and nothing that may yet become a stop string."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from anygpu.generation.options import Choices
from anygpu.generation.text import Tokenizer

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
# A token's text may depend on those before it, as for a leading space. It is decoded after a window of those.
_LOOK_BACK, _LONGEST_WINDOW = 4, 16


@dataclass
class Reply:
    """`tokens` include the end token or the stop string's, which `text` does not."""

    prompt_tokens: list[int]
    tokens: list[int] = field(default_factory=list)
    text: str = ""
    finish_reason: Literal["end", "stop", "max_tokens", "context"] | None = None  # None until it has ended
    reused_tokens: int = 0  # of the prompt, which the cache had
    first_token_seconds: float = 0.0
    rest_seconds: float = 0.0


class Stream(Iterator[str]):
    """A reply's text, piece by piece. `reply` has all that has come so far."""

    def __init__(self, reply: Reply, pieces: Iterator[str]) -> None:
        self.reply = reply
        self._pieces = pieces

    def __next__(self) -> str:
        return next(self._pieces)


class Writer:
    """Fills in one reply. If that `continues` the prompt's text, it may start with a space."""

    def __init__(
        self,
        prompt: list[int],
        tokenizer: Tokenizer,
        choices: Choices,
        end_tokens: Collection[int],
        room: int,
        *,
        continues: bool,
    ) -> None:
        self.reply = Reply(prompt, finish_reason=None if choices.max_tokens else "max_tokens")
        self.started = time.perf_counter()
        self._tokenizer = tokenizer
        self._choices = choices
        self._end_tokens = () if choices.ignore_eos else end_tokens
        self._room = room  # for tokens, in the context
        self._window = self._tail(prompt) if continues else []
        self._known = len(tokenizer.decode(self._window))  # characters of the window's text
        self._held = ""

    @property
    def left(self) -> int:
        """The most tokens that may still come."""
        return int(min(self._choices.max_tokens, self._room)) - len(self.reply.tokens)

    def add(self, token: int) -> str:
        """Gives the text that is new."""
        reply, elapsed = self.reply, time.perf_counter() - self.started
        if reply.tokens:
            reply.rest_seconds = elapsed - reply.first_token_seconds
        else:
            reply.first_token_seconds = elapsed
        reply.tokens.append(token)
        if token in self._end_tokens:
            reply.finish_reason = "end"
        else:
            self._window.append(token)
            if not self.left:
                reply.finish_reason = "max_tokens" if len(reply.tokens) == self._choices.max_tokens else "context"
        piece = self._before_stop(self._held + self._decoded())
        reply.text += piece
        return piece

    def _decoded(self) -> str:
        text = self._tokenizer.decode(self._window)
        whole = text if self.reply.finish_reason else text.rstrip(_INCOMPLETE)
        new, self._known = whole[self._known :], max(self._known, len(whole))
        if len(self._window) > _LONGEST_WINDOW and whole == text:
            self._window = self._tail(self._window)
            self._known = len(self._tokenizer.decode(self._window))
        return new

    def _tail(self, tokens: list[int]) -> list[int]:
        """The last few, from the start of a character."""
        tails = [tokens[-count:] for count in range(_LOOK_BACK, _LONGEST_WINDOW)]
        return next((tail for tail in tails if self._tokenizer.decode(tail)[:1] not in ("", _INCOMPLETE)), tails[0])

    def _before_stop(self, text: str) -> str:
        stops: Sequence[str] = self._choices.stop
        if found := [text.index(stop) for stop in stops if stop in text]:
            self.reply.finish_reason = "stop"
            return text[: min(found)]
        starts = range(max(len(text) - max(map(len, stops), default=0), 0), len(text))
        held = (start for start in starts if any(stop.startswith(text[start:]) for stop in stops))
        end = len(text) if self.reply.finish_reason else next(held, len(text))
        self._held = text[end:]
        return text[:end]
