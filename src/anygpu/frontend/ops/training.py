"""Losses, and the optimisers of ONNX's training preview."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from anygpu.errors import require
from anygpu.frontend.ops.common import require_one_of, widened
from anygpu.frontend.registry import op
from anygpu.graph.dims import product
from anygpu.graph.dtypes import INT64
from anygpu.graph.primitives.reductions import Softmax
from anygpu.graph.tensor import Tensor, full

_TRAINING = "ai.onnx.preview.training"


@op("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    x: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int | None = None, reduction: str = "mean"
) -> Tensor:
    require_one_of("reduction", reduction, ("none", "sum", "mean"))
    require(x.rank >= 2, "the input needs a rank of at least 2")
    batch, classes, *spatial = x.shape
    require(target.shape == (batch, *spatial), f"the target needs the shape {[batch, *spatial]}")
    require(weight is None or weight.shape == (classes,), f"the weights need the shape [{classes}]")
    ignored = None if ignore_index is None else target.cast(INT64).apply("equal", ignore_index)
    labels = (target if ignored is None else ignored.where(0, target)).checked_index(classes)
    rows = Tensor.iota(batch).along(0, target.rank) * classes + labels
    places = rows * product(spatial) + Tensor.iota(product(spatial)).reshape(spatial)
    loss = -widened(x.reshape([x.size]).take(0, places))
    weights = full(target.shape, 1, loss.dtype) if weight is None else weight.take(0, labels).cast(loss.dtype)
    loss = loss * weights
    if ignored is not None:
        loss, weights = ignored.where(0, loss), ignored.where(0, weights)
    if reduction != "none":
        loss = loss.reduce("sum", range(loss.rank), keep=False)
    if reduction == "mean":
        loss = loss / weights.reduce("sum", range(weights.rank), keep=False)
    return loss.cast(x.dtype)


@op("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(
    x: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> list[Tensor]:
    require(x.rank >= 2, "the scores need a rank of at least 2")
    log_probabilities = widened(x).then(Softmax(1, log=True))
    loss = negative_log_likelihood(log_probabilities, labels, weights, ignore_index=ignore_index, reduction=reduction)
    return [loss.cast(x.dtype), log_probabilities.cast(x.dtype)]


def _updated(inputs: Sequence[Tensor], kinds: int, update: Callable[..., Sequence[Tensor]]) -> list[Tensor]:
    """Inputs and outputs come kind by kind: all parameters, then all gradients, then each state for all of them."""
    count, extra = divmod(len(inputs), kinds)
    require(count and not extra, f"{len(inputs)} tensors do not make sets of {kinds}")
    results = [update(*inputs[place::count]) for place in range(count)]
    return [tensor for kind in zip(*results) for tensor in kind]


@op("Adagrad", domain=_TRAINING)
def adagrad(
    rate: Tensor,
    step: Tensor,
    *inputs: Tensor,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> list[Tensor]:
    rate = rate / (step.cast(rate.dtype) * decay_factor + 1)

    def update(x: Tensor, gradient: Tensor, squares: Tensor) -> list[Tensor]:
        gradient = x * norm_coefficient + gradient
        squares = squares + gradient * gradient
        return [x - rate.cast(x.dtype) * gradient / (squares.apply("sqrt") + epsilon), squares]

    return _updated(inputs, 3, update)


@op("Adam", domain=_TRAINING)
def adam(
    rate: Tensor,
    step: Tensor,
    *inputs: Tensor,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> list[Tensor]:
    first, second = (
        1 - Tensor.scalar(decay, rate.dtype).apply("pow", step.cast(rate.dtype)) for decay in (alpha, beta)
    )
    rate = (step > 0).where(rate * second.apply("sqrt") / first, rate)

    def update(x: Tensor, gradient: Tensor, mean: Tensor, squares: Tensor) -> list[Tensor]:
        gradient = x * norm_coefficient + gradient
        mean = mean * alpha + gradient * (1 - alpha)
        squares = squares * beta + gradient * gradient * (1 - beta)
        x = x - rate.cast(x.dtype) * mean / (squares.apply("sqrt") + epsilon)
        return [x * (1 - norm_coefficient_post), mean, squares]

    return _updated(inputs, 4, update)


@op("Momentum", domain=_TRAINING)
def momentum(
    rate: Tensor, step: Tensor, *inputs: Tensor, alpha: float, beta: float, mode: str, norm_coefficient: float
) -> list[Tensor]:
    require_one_of("mode", mode, ("standard", "nesterov"))

    def update(x: Tensor, gradient: Tensor, velocity: Tensor) -> list[Tensor]:
        gradient = x * norm_coefficient + gradient
        velocity = velocity * alpha + (step > 0).where(gradient * beta, gradient)
        direction = gradient + velocity * alpha if mode == "nesterov" else velocity
        return [x - rate.cast(x.dtype) * direction, velocity]

    return _updated(inputs, 3, update)
