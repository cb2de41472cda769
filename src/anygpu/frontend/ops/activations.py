"""Activation functions."""

from __future__ import annotations

import math

from anygpu.frontend.ops.common import normalize_axis, require_one_of, widened
from anygpu.frontend.registry import op
from anygpu.graph.dims import product
from anygpu.graph.primitives.reductions import Softmax
from anygpu.graph.tensor import Tensor


@op("Relu")
def relu(x: Tensor) -> Tensor:
    return x.apply("max", 0)


@op("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return (x < 0).where((widened(x) * alpha).cast(x.dtype), x)


@op("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return (widened(x) * alpha + beta).clip(0, 1).cast(x.dtype)


@op("HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    wide = widened(x)
    return (wide * hard_sigmoid(wide, alpha=1 / 6)).cast(x.dtype)


@op("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    require_one_of("approximate", approximate, ("none", "tanh"))
    if approximate == "none":
        return x.apply("gelu")
    wide = widened(x)
    inner = (wide * wide * 0.044715 + 1) * wide * (2 * math.sqrt(2 / math.pi))
    return (wide * inner.apply("sigmoid")).cast(x.dtype)  # (1 + tanh(u)) / 2 is sigmoid(2u)


def _softmax(x: Tensor, axis: int | None, opset: int, *, log: bool) -> Tensor:
    if opset >= 13:
        return x.then(Softmax(normalize_axis(-1 if axis is None else axis, x.rank), log))
    axis = normalize_axis(1 if axis is None else axis, x.rank)
    return x.reshape([*x.shape[:axis], product(x.shape[axis:])]).then(Softmax(axis, log)).reshape(x.shape)


@op("Softmax")
def softmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    return _softmax(x, axis, opset, log=False)


@op("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    return _softmax(x, axis, opset, log=True)
