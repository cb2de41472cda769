"""How a search chooses. All of a step is tensors, so the host only learns whether to go on.

A strategy's state is a dictionary of tensors. It has `sequences`, [rows, length], and `done`, [batch, 1].
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from anygpu.errors import require
from anygpu.frontend.ops.microsoft.search_rules import FORBIDDEN, Rules
from anygpu.graph.dims import Dim
from anygpu.graph.dtypes import BOOL, FLOAT32, INT32
from anygpu.graph.indexing import argsort, take_along
from anygpu.graph.primitives.reductions import ArgExtreme, Softmax
from anygpu.graph.tensor import Tensor, concat, full

State: TypeAlias = dict[str, Tensor]

_UNSTARTED = -1e9  # the score of each beam but the first, so that equal beams do not all choose alike


def _padded(sequences: Tensor, length: Dim, pad: int) -> Tensor:
    return sequences.pad([0, 0], [0, length - sequences.shape[1]], pad)


@dataclass(frozen=True)
class Greedy:
    rules: Rules
    pad: int
    width = 1

    def start(self, prompts: Tensor, longest: Dim) -> State:
        return {"sequences": prompts, "done": full([prompts.shape[0], 1], False, BOOL)}

    def step(self, state: State, logits: Tensor, given: Mapping[str, Tensor]) -> tuple[State, Tensor]:
        """The next state, and the scores that it was chosen by."""
        scores = self.rules(logits, state["sequences"], given)
        token = scores.then(ArgExtreme("max", 1))
        done = state["done"] | token.apply("equal", self.rules.end)
        return {"sequences": concat([state["sequences"], done.where(self.pad, token)], 1), "done": done}, scores

    def results(self, state: State, longest: Dim, given: Mapping[str, Tensor]) -> list[Tensor]:
        return [_padded(state["sequences"], longest, self.pad)]


@dataclass(frozen=True)
class Beams:
    """Its state also has each beam's `score`, and in `parents` the row that it continues.

    The best sequences that have ended are in `best`, [batch * width, longest], with their `merits`, [batch, width].
    A merit is a score that the length has been allowed for. That of an empty place is -inf.
    """

    rules: Rules
    pad: int
    width: int
    stops_early: bool

    def start(self, prompts: Tensor, longest: Dim) -> State:
        batch, width = prompts.shape[0], self.width
        return {
            "sequences": prompts.repeat(0, width),
            "done": full([batch, 1], False, BOOL),
            "score": ((Tensor.iota(width) > 0).cast(FLOAT32) * _UNSTARTED).broadcast([batch, width]),
            "best": full([batch * width, longest], self.pad, INT32),
            "merits": full([batch, width], -math.inf, FLOAT32),
        }

    def step(self, state: State, logits: Tensor, given: Mapping[str, Tensor]) -> tuple[State, Tensor]:
        sequences, done, width = state["sequences"], state["done"], self.width
        (rows, size), batch = logits.shape, done.shape[0]
        require(size >= 2, "the vocabulary needs at least two tokens")
        scores = self.rules(logits.then(Softmax(1, log=True)), sequences, given) + state["score"].reshape([rows, 1])
        # Twice as many as there are beams, since each beam may end here.
        chosen = argsort(scores.reshape([batch, width * size]), 2 * width, descending=True)
        totals, tokens = take_along(scores.reshape([batch, width * size]), 1, chosen), chosen.apply("mod", size)
        parents, ends = chosen / size + Tensor.iota(batch).unsqueeze(1) * width, tokens.apply("equal", self.rules.end)

        merits = _merit(totals, sequences, given)
        ended = sequences.take(0, parents.slice(1, 0, width).reshape([rows]))
        kept = self._with_ended(state, ended, merits.slice(1, 0, width), ends.slice(1, 0, width) & ~done)
        worst = kept["merits"].slice(1, width - 1, width)
        is_settled = worst > -math.inf if self.stops_early else worst >= _hope(merits)

        going_on = argsort(ends.cast(INT32), width)
        score, token, parent = (
            done.where(idle, take_along(x, 1, going_on)) for x, idle in ((totals, 0), (tokens, self.pad), (parents, 0))
        )
        parent = parent.reshape([rows])
        longer = concat([sequences.take(0, parent), token.reshape([rows, 1])], 1)
        return kept | {"sequences": longer, "done": done | is_settled, "score": score, "parents": parent}, scores

    def results(self, state: State, longest: Dim, given: Mapping[str, Tensor]) -> list[Tensor]:
        """The sequences, [batch, width, longest], and their merits."""
        merits = _merit(state["score"], state["sequences"], given)
        kept = self._with_ended(state, state["sequences"], merits, ~state["done"])
        return [kept["best"].reshape([*merits.shape, longest]), kept["merits"]]

    def _with_ended(self, state: State, sequences: Tensor, merits: Tensor, counts: Tensor) -> State:
        """`best` and `merits`, after these sequences have competed where `counts` holds. The earlier wins a tie."""
        (rows, longest), (batch, width) = state["best"].shape, state["merits"].shape
        merits = concat([state["merits"], counts.where(merits, -math.inf)], 1)
        both = concat(
            [x.reshape([batch, width, longest]) for x in (state["best"], _padded(sequences, longest, self.pad))], 1
        )
        order = argsort(merits, self.width, descending=True)
        places = (order + Tensor.iota(batch).unsqueeze(1) * (2 * width)).reshape([rows])
        return {"best": both.reshape([2 * rows, longest]).take(0, places), "merits": take_along(merits, 1, order)}


def _hope(merits: Tensor) -> Tensor:
    """The merit that an open beam is taken to be able to reach, from the candidates' [batch, 2 * width].

    ONNX Runtime steps through the batch by `width` here, so a prompt's neighbours have a say. This gives its sequences.
    """
    batch, count = merits.shape
    places = Tensor.iota(batch).unsqueeze(1) * (count // 2) + Tensor.iota(count)
    return merits.reshape([merits.size]).take(0, places).reduce("max", [1])


def _merit(scores: Tensor, sequences: Tensor, given: Mapping[str, Tensor]) -> Tensor:
    length = Tensor.scalar(sequences.shape[1], INT32).cast(FLOAT32)
    allowance = length.apply("pow", given["length_penalty"]) if "length_penalty" in given else length
    return (scores / allowance).apply("max", FORBIDDEN)
