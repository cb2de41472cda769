"""Normalisations."""

from __future__ import annotations

from anygpu.errors import require
from anygpu.frontend.decoding import dtype_of
from anygpu.frontend.ops.common import normalize_axis, widened
from anygpu.frontend.registry import op
from anygpu.graph.dims import product
from anygpu.graph.dtypes import accumulator
from anygpu.graph.primitives.reductions import BatchNorm, Normalize
from anygpu.graph.tensor import Tensor


def moments(x: Tensor, axes: list[int]) -> tuple[Tensor, Tensor]:
    mean = widened(x).reduce("mean", axes)
    deviation = widened(x) - mean
    return mean, (deviation * deviation).reduce("mean", axes)


@op("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    outputs: int,
    opset: int,
) -> list[Tensor]:
    require(x.rank >= 1, "the input is a scalar")
    expected = (x.shape[1:2] if spatial else x.shape[1:]) or (1,)
    given = {"scale": scale, "bias": bias, "mean": mean, "variance": variance}
    for name, parameter in given.items():
        require(parameter.shape == expected, f"{name} has the shape {list(parameter.shape)}, not {list(expected)}")
    channels = product(expected)
    data = x if spatial and x.rank > 1 else x.reshape([x.shape[0], channels])
    vectors = [parameter.cast(accumulator(x.dtype)).reshape([channels]) for parameter in given.values()]
    # Before opset 14, asking for the statistics is what selects training.
    if not (training_mode if opset >= 14 else outputs > 1):
        return [data.then(BatchNorm(1, epsilon), *vectors).reshape(x.shape)]

    seen = [moment.reshape([channels]) for moment in moments(data, [0, *range(2, data.rank)])]
    y = data.then(BatchNorm(1, epsilon), *vectors[:2], *seen).reshape(x.shape)
    running = [old * momentum + new * (1 - momentum) for old, new in zip(vectors[2:], seen)]
    saved = [seen[0], 1 / (seen[1] + epsilon).apply("sqrt")]  # as in ONNX Runtime, the inverse standard deviation
    statistics = running if opset >= 14 else running + saved
    return [y, *(statistic.reshape(expected).cast(mean.dtype) for statistic in statistics)]


@op("LayerNormalization")
def layer_normalization(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Tensor]:
    axes = list(range(normalize_axis(axis, x.rank), x.rank))
    y = x.then(Normalize(tuple(axes), epsilon)) * scale
    y = y if bias is None else y + bias
    require(y.shape == x.shape, "scale and bias must broadcast to the input's shape")
    mean, variance = moments(x, axes)
    stash = dtype_of(stash_type)
    return [y, mean.cast(stash), (1 / (variance + epsilon).apply("sqrt")).cast(stash)]
