"""The loop: a prompt goes through the decoder in chunks, and then a few steps stay queued while tokens are read."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from anygpu.engine.compiled_model import CompiledModel
from anygpu.engine.interpreter import Data
from anygpu.engine.repetition import Repetition, start_download
from anygpu.generation import steps
from anygpu.generation.opening import run
from anygpu.generation.options import Choices
from anygpu.generation.ports import Ports, State
from anygpu.generation.steps import name_of, number
from anygpu.graph.dtypes import BOOL, FLOAT32, INT32, UINT32, Array
from anygpu.providers.base import Download

# A chunk's tokens. Only a large GPU needs many to be busy, and a small one has little memory for their activations.
_CHUNK, _LARGE_CHUNK, _LARGE_FLOPS = 512, 1024, 1e13
# Caches have room for a multiple of this many tokens, and grow by at least this factor.
_ROOM, _GROWTH = 512, 1.5
# Steps in flight. Those past a reply's end are wasted, so slow ones get only the one that hides the host's work.
_QUEUED, _FEW_QUEUED, _SLOW_SECONDS = 4, 2, 0.005
# Carried states cannot go back, so they are kept as they were this many tokens before a prompt's end. A chat template
# may spell those last ones differently once a reply follows them.
_BOOKMARK = 8

States = dict[str, Data]


class Request(NamedTuple):
    """Tokens for each row follow its prompt, `most` of them at most."""

    prompts: Sequence[Sequence[int]]
    most: int
    choices: Choices
    random: np.random.Generator
    encoded: Mapping[str, Data] = {}  # from an encoder
    # The tokens that may come next, as bits, for some of the rows. If it `follows` the tokens, no step is ahead.
    allowed: Callable[[slice], Array] | None = None
    follows: bool = False


class Decoder:
    def __init__(
        self,
        model: CompiledModel,
        ports: Ports,
        context: int,
        embed: Callable[[Data], Data] | None,
        long_rotary_from: int | None,
    ) -> None:
        self.model = model
        self.ports = ports
        self.context = context
        self._embed = embed
        self._long_rotary_from = long_rotary_from if long_rotary_from and long_rotary_from < context else None
        self._caches = [name_of(state) for state in ports.of_kind("cache")]
        self._carried = [name_of(state) for state in ports.of_kind("carried")]
        # The arm for a past of a merged decoder is right only for one token, so its prompt goes in whole.
        self._is_merged = "use_cache_branch" in ports.inputs
        self._chunk = ports.longest_chunk or (_LARGE_CHUNK if model.provider.flops >= _LARGE_FLOPS else _CHUNK)
        self._has_stepped = False
        self.reused: list[int] = []  # how many tokens of each of the last request's prompts the cache had
        self._drop_caches()

    def forget(self) -> None:
        """The caches' memory stays, for the next prompt."""
        self._tokens: list[int] = []  # those that the caches are known to hold
        self._bookmark: tuple[int, States] = (0, {})  # the carried states after so many of them
        self._is_long = False  # whether with the rotary embedding for long contexts

    def _drop_caches(self) -> None:
        self.forget()
        self._states: States = {}

    def load(self) -> None:
        """Have the weights on the device, if the cache tells how they are laid out."""
        for program in [each for each in self.model.programs.values() if steps.CURSOR in each.names][:1]:
            self.model.load(program)

    @cached_property
    def takes_batches(self) -> bool:
        return self.ports.takes_batches and bool(run(self.model, {}, [steps.UNEQUAL_ROWS])[steps.UNEQUAL_ROWS])

    def stage_end(self, length: int) -> int:
        """The most tokens that can follow from a prompt of this length, itself included, before it is read anew."""
        switch = self._long_rotary_from
        return switch + 1 if switch is not None and length <= switch else self.context

    def tokens(self, request: Request) -> Iterator[list[int]]:
        """Each row's next token, step by step. Another call ends this one."""
        try:
            yield from self._generate(request)
        except Exception:
            self._drop_caches()
            raise

    def _generate(self, request: Request) -> Iterator[list[int]]:
        prompts, self.reused = request.prompts, []
        longest, is_alone = max(map(len, prompts)), len(prompts) == 1
        # Room for a reply with a modest limit, or for the start of any other, so that few have to grow the caches.
        wanted = longest + (request.most if request.most <= 2 * _ROOM else _ROOM // 4)
        rows = [self._read_prompt(request, row, wanted if is_alone else None) for row in range(len(prompts))]
        if is_alone:
            (feed,) = rows
            queue = deque([start_download(feed[steps.CURSOR])])
        else:
            feed = self._batch(rows, [len(prompt) for prompt in prompts], self._capacity_for(wanted))
            queue = deque([feed[steps.CURSOR].copy])
        del rows
        tokens, stepping = self._tokens if is_alone else [], self._steps(request, feed, longest)
        # The first token does not wait for the other steps to be compiled or loaded.
        depth, submitted, read_at = _FEW_QUEUED if self._has_stepped else 1, 1, time.perf_counter()
        waits = request.follows or self.model.provider.is_host
        previous: list[int] = []
        for _ in range(request.most):
            for _ in range(min((1 if waits else depth) - len(queue), request.most - submitted, _FEW_QUEUED)):
                queue.append(next(stepping))
                submitted += 1
            latest: list[int] = queue.popleft()()[:, 0].tolist()
            tokens += previous  # the step that gave these has put those into the cache
            now, previous = time.perf_counter(), latest
            depth, read_at = _QUEUED if now - read_at < _SLOW_SECONDS else _FEW_QUEUED, now
            yield latest

    def _read_prompt(self, request: Request, row: int, room: int | None) -> States:
        """The inputs of the first step after it. Without `room` the caches are given away, to join a batch."""
        prompt = list(request.prompts[row])
        start, carried = self._resume(prompt, is_fresh=bool(request.encoded) or self._is_merged)
        self.reused.append(start)
        self._make_room(self._states, 1, start, self._capacity_for(room or len(prompt)), shrinks=True)
        cuts = (
            {len(prompt)} if self._is_merged else {*range(start + self._chunk, len(prompt), self._chunk), len(prompt)}
        )
        bookmark = len(prompt) - _BOOKMARK if self._carried and not self._is_merged else 0
        cross = [name_of(state) for state in self.ports.of_kind("cross") if name_of(state) not in request.encoded]
        sampling = self._sampling(request, slice(row, row + 1))
        for stop in sorted(cuts | {bookmark} if bookmark > start else cuts):
            ids = np.array([prompt[start:stop]], INT32)
            feed = {steps.PROMPT: ids, steps.CACHED: number(start), **self._states, **carried, **request.encoded}
            feed |= {} if self._embed is None else {steps.EMBEDDED: self._embed(ids.astype(np.int64))}
            feed |= {} if self._long_rotary_from is None else {steps.HORIZON: number(len(prompt))}
            outputs = [*self._caches, *self._carried]
            if stop == len(prompt):
                feed, outputs = feed | sampling, [*self._sampled(sampling), *outputs, *cross]
            results = run(self.model, feed, outputs, self._caches)
            self._states |= {name: results[name] for name in self._caches}
            carried = {name: results[name] for name in self._carried}
            self._tokens += prompt[start:stop]
            if (start := stop) == bookmark:
                self._bookmark = bookmark, carried
        if room is None:
            self._drop_caches()
        return {**request.encoded, **results}

    def _resume(self, prompt: list[int], *, is_fresh: bool) -> tuple[int, States]:
        """How many of the prompt's tokens need not be read again, and the carried states after those."""
        is_long = self._long_rotary_from is not None and len(prompt) > self._long_rotary_from
        known = [] if is_fresh or is_long != self._is_long else self._tokens
        shared = min(len(known), len(prompt) - 1)
        if known[:shared] != prompt[:shared]:
            shared = next(place for place, (a, b) in enumerate(zip(known, prompt)) if a != b)
        if self._carried and not 0 < self._bookmark[0] <= shared:
            self._bookmark = 0, {name_of(state): self._zeros(state, 1, 0) for state in self.ports.of_kind("carried")}
        start, carried = self._bookmark if self._carried else (shared, {})
        self._tokens, self._is_long = prompt[:start], is_long
        return start, carried

    def _steps(self, request: Request, feed: States, cached: int) -> Iterator[Download]:
        """Submits a step whenever it is asked for one."""
        batch, everyone = len(request.prompts), slice(None)
        feed = self._sampling(request, everyone) | feed
        outputs = [*self._sampled(feed), *self._caches, *self._carried]
        tokens, states = feed.pop(steps.TOKENS, None), self._states if batch == 1 else {}
        states |= {name: feed.pop(name) for name in self._caches}
        while True:
            capacity = self._make_room(states, batch, cached, self._capacity_for(cached + 1))
            repetition, places = None, dict[str, int]()
            for cached in range(cached, capacity):  # noqa: B020
                changed = {steps.CACHED: number(cached)}
                if request.allowed is not None and request.follows:
                    changed[steps.ALLOWED] = request.allowed(everyone)
                if self._embed is not None:
                    changed[steps.EMBEDDED] = self._embed(tokens)
                if repetition is None:
                    repetition, places = self._repetition(feed | states | changed, outputs)
                download = repetition.run({places[name]: data for name, data in changed.items()})
                self._has_stepped = True
                if self._embed is not None:
                    tokens = repetition.results[outputs.index(steps.TOKENS)]
                if self._caches and repetition.results[outputs.index(self._caches[0])] is not states[self._caches[0]]:
                    states |= {name: data for name, data in zip(outputs, repetition.results) if name in states}
                yield download
            assert repetition is not None
            feed |= {name: data for name, data in zip(outputs, repetition.results) if name in feed}
            repetition, cached = None, capacity

    def _repetition(self, feed: States, outputs: list[str]) -> tuple[Repetition, dict[str, int]]:
        program = self.model.program(feed, outputs, self._caches)
        places = {name: place for place, name in enumerate(program.names)}
        feedback = {result: places[name] for result, name in enumerate(outputs) if name in places}
        return Repetition(self.model, program, [feed[name] for name in program.names], feedback), places

    def _sampling(self, request: Request, rows: slice) -> States:
        choices, feed = request.choices, {}
        if choices.repetition_penalty != 1:
            feed[steps.SEEN] = np.zeros((len(request.prompts[rows]), self.ports.vocabulary), BOOL)
            for seen, prompt in zip(feed[steps.SEEN], request.prompts[rows]):
                seen[list(prompt)] = True
            feed[steps.PENALTY] = np.array([choices.repetition_penalty], FLOAT32)
        if request.allowed is not None:
            feed[steps.ALLOWED] = request.allowed(rows)
        if not choices.is_greedy:
            feed[steps.KEY] = request.random.integers(2**32, size=2, dtype=UINT32)
            values = {steps.TEMPERATURE: choices.temperature}
            values |= {steps.TOP_P: choices.top_p} if choices.top_p < 1 else {}
            values |= {steps.MIN_P: choices.min_p} if choices.min_p > 0 else {}
            feed |= {name: np.array([value], FLOAT32) for name, value in values.items()}
            feed |= {steps.TOP_K: number(choices.top_k)} if 0 < choices.top_k < self.ports.vocabulary else {}
        return feed

    def _sampled(self, feed: States) -> list[str]:
        return [steps.CURSOR, *[steps.TOKENS] * (self._embed is not None), *[steps.SEEN] * (steps.SEEN in feed)]

    def _batch(self, rows: list[States], lengths: list[int], capacity: int) -> States:
        sizes = {steps.LENGTHS: [number(length) for length in lengths], steps.CAPACITY: number(capacity)}
        feed = {}
        for name in list(rows[0]):
            parts = [row.pop(name) for row in rows]
            if name in self._caches or name in self._carried:
                feed[name] = self._joined({steps.PARTS: parts, **(sizes if name in self._caches else {})})
            else:
                feed[name] = np.concatenate(parts)
        return feed

    def _joined(self, feed: States) -> Data:
        return run(self.model, feed, [steps.JOINED])[steps.JOINED]

    def _capacity_for(self, length: int) -> int:
        return min(-(-length // _ROOM) * _ROOM, self.context)

    def _make_room(self, states: States, batch: int, kept: int, least: int, *, shrinks: bool = False) -> int:
        """Gives the caches' capacity. They are replaced one by one, so that growing takes little more memory.

        Spare room slows attention, so with `shrinks` they give up what a longer prompt has left.
        """
        capacities = {states[name].shape[2] if name in states else 0 for name in self._caches} or {self.context}
        if len(capacities) == 1 and least <= min(capacities) <= (3 * least if shrinks else self.context):
            return min(capacities)
        capacity = max(least, self._capacity_for(int(kept * _GROWTH)))
        for name, state in zip(self._caches, self.ports.of_kind("cache")):
            if kept:
                sizes = {steps.LENGTHS: [number(kept)], steps.CAPACITY: number(capacity)}
                states[name] = self._joined({steps.PARTS: [states[name]], **sizes})
            else:
                states.pop(name, None)
                states[name] = self._zeros(state, batch, capacity)
        if kept:
            self.model.provider.release()  # the old ones
        return capacity

    def _zeros(self, state: State, batch: int, capacity: int) -> Data:
        return self.model.provider.zeros((batch, *(size or capacity for size in state.shape)), state.dtype)
