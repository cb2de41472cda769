"""Recurrences over time. Each has one result: its outputs at every step, followed along the first axis by its state."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from anygpu.graph.dims import Shape
from anygpu.graph.dtypes import Array, DType
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Primitive

if TYPE_CHECKING:
    from anygpu.graph.tensor import Tensor

Activation = tuple[str, float, float]  # a name, alpha and beta

ACTIVATIONS: dict[str, Callable[[Any, float, float], Any]] = {
    "relu": lambda x, alpha, beta: np.maximum(x, 0),
    "tanh": lambda x, alpha, beta: np.tanh(x),
    "sigmoid": lambda x, alpha, beta: 1 / (1 + np.exp(-x)),
    "affine": lambda x, alpha, beta: alpha * x + beta,
    "leakyrelu": lambda x, alpha, beta: np.where(x < 0, alpha * x, x),
    "thresholdedrelu": lambda x, alpha, beta: np.where(x > alpha, x, 0),
    "scaledtanh": lambda x, alpha, beta: alpha * np.tanh(beta * x),
    "hardsigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "elu": lambda x, alpha, beta: np.where(x < 0, alpha * np.expm1(x), x),
    "softsign": lambda x, alpha, beta: x / (1 + np.abs(x)),
    "softplus": lambda x, alpha, beta: np.logaddexp(x, 0),
}


@immutable
class Recurrent(Primitive):
    """Recurrent cells, run forwards in time. L layers run side by side, such as the two directions of one.

    Inputs, for T steps, a batch of B, G gates and H units:
      the gates' share from the input, with their biases   [T, L, B, G * H]
      the recurrence weights                               [L, H, G * H]
      the state: the hidden one, then an LSTM's cell       [1 or 2, L, B, H]
      which steps are taken; the others keep the state     [T, L, B]
      an LSTM's peepholes, or a GRU's inner bias           [L, 3 or 1, H]
    """

    cell: str  # rnn, gru, gru_linear (linear before reset), lstm or lstm_coupled (forgets what it does not admit)
    activations: tuple[Activation, ...]
    clip: float | None = None

    @property
    def name(self) -> str:
        return self.cell

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        gates, _, state = inputs[:3]
        return (gates.shape[0] + state.shape[0], *state.shape[1:]), state.dtype

    def evaluate(self, *inputs: Array) -> Array:
        gates, weights, state, taken, extra = inputs
        step = self._lstm if "lstm" in self.cell else self._gru if "gru" in self.cell else self._rnn
        hidden = np.empty((len(gates), *state.shape[1:]), state.dtype)
        for time in range(len(gates)):
            state = np.where(taken[time, ..., None], step(gates[time], weights, state, extra), state)
            hidden[time] = state[0]
        return np.concatenate([hidden, state])

    def _activate(self, number: int, x: Any, *, clipped: bool = True) -> Any:
        name, alpha, beta = self.activations[number]
        return ACTIVATIONS[name](np.clip(x, -self.clip, self.clip) if clipped and self.clip else x, alpha, beta)

    def _rnn(self, x: Array, weights: Array, state: Array, extra: Array) -> list[Array]:
        return [self._activate(0, x + state[0] @ weights)]

    def _gru(self, x: Array, weights: Array, state: Array, bias: Array) -> list[Array]:
        hidden, split = state[0], 2 * state.shape[-1]
        update, reset = np.split(self._activate(0, x[..., :split] + hidden @ weights[..., :split]), 2, axis=-1)
        if self.cell == "gru_linear":
            recalled = reset * (hidden @ weights[..., split:] + bias)
        else:
            recalled = (reset * hidden) @ weights[..., split:] + bias
        return [(1 - update) * self._activate(1, x[..., split:] + recalled) + update * hidden]

    def _lstm(self, x: Array, weights: Array, state: Array, peepholes: Array) -> list[Array]:
        hidden, cell = state
        admit, emit, forget, candidate = np.split(x + hidden @ weights, 4, axis=-1)
        admit = self._activate(0, admit + peepholes[:, 0:1] * cell)
        forget = 1 - admit if self.cell == "lstm_coupled" else self._activate(0, forget + peepholes[:, 2:3] * cell)
        cell = forget * cell + admit * self._activate(1, candidate)
        return [self._activate(0, emit + peepholes[:, 1:2] * cell) * self._activate(2, cell, clipped=False), cell]


@immutable
class LinearAttention(Primitive):
    """For each of N heads, a matrix S [K, V] that decays, takes `key x update` at each step, and answers Q queries.

    Inputs: queries [T, N, Q, K], keys [T, N, K], values [T, N, V], S as [K, N, V], the factors of decay [T, N, K],
    and for the delta rule its rates [T, N]. The update is the value, or `rate * (value - key @ S)`.
    The result is [T * Q + K, N, V]. With `snapshots`, each step's Q answers are followed by its S.
    """

    snapshots: bool = False

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        (steps, _, answers, depth), state = inputs[0].shape, inputs[3]
        return (steps * (answers + depth * self.snapshots) + depth, *state.shape[1:]), state.dtype

    def evaluate(self, *inputs: Array) -> Array:
        queries, keys, values, state, decay, *rates = inputs
        state, rows = state.transpose(1, 0, 2), []
        for time, key in enumerate(keys):
            state, update = state * decay[time, ..., None], values[time, :, None]
            if rates:
                update = rates[0][time, :, None, None] * (update - key[:, None] @ state)
            state = state + key[..., None] * update
            rows += [queries[time] @ state, state] if self.snapshots else [queries[time] @ state]
        return np.concatenate([*rows, state], axis=1).transpose(1, 0, 2)
