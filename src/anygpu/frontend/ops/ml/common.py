"""What the models share: rows of features going in, and labels and transformed scores coming out."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from anygpu.errors import require
from anygpu.frontend.ops.common import require_one_of
from anygpu.graph.dims import pin
from anygpu.graph.dtypes import FLOAT32, INT64, STRING, Array, DType
from anygpu.graph.primitives.reductions import ArgExtreme, Softmax
from anygpu.graph.tensor import Tensor, concat, constant

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


def feature_rows(x: Tensor, dtype: DType = FLOAT32) -> Tensor:
    require(x.rank in (1, 2), f"expected a row of features or a matrix of such rows, not {x.rank} axes")
    return x.with_rank(2).cast(dtype)


def weight_rows(name: str, values: Sequence[float], count: int, x: Tensor) -> Tensor:
    """An attribute that has `count` rows, each with a number for each of x's features."""
    require(count > 0 and len(values) % count == 0, f"{name} has {len(values)} numbers, which are not {count} rows")
    require(x.shape[1] == len(values) // count, f"expected {len(values) // count} features, got {x.shape[1]}")
    return constant(np.array(values, FLOAT32).reshape(count, -1))


def either(what: str, integers: Sequence[int], strings: Sequence[str]) -> Array:
    require(bool(integers) != bool(strings), f"{what} must be given, either as integers or as strings")
    return np.array(strings, STRING) if strings else np.array(integers, INT64)


def best_class(scores: Tensor) -> Tensor:
    """The first of the highest. As in ONNX Runtime, a NaN never wins."""
    return scores.apply("isnan").where(-math.inf, scores).then(ArgExtreme("max", 1)).pick(1, 0)


def transformed(scores: Tensor, transform: str) -> Tensor:
    """Of a single score there is only the probit."""
    require_one_of("post_transform", transform, TRANSFORMS)
    if transform == "PROBIT":
        return _probit(scores)
    if transform == "NONE" or pin(scores.shape[1]) == 1:
        return scores
    if transform == "LOGISTIC":
        return scores.apply("sigmoid")
    if transform == "SOFTMAX":
        return scores.then(Softmax(1))
    peak = scores.reduce("max", [1])
    powers = (scores.apply("abs") > 1e-7).where((scores - peak).apply("exp"), scores * (-peak).apply("exp"))
    return powers / powers.reduce("sum", [1])


def both_classes(score: Tensor, transform: str, *, is_margin: bool) -> Tensor:
    """From the second class's score, [rows, 1]: a margin around 0, or else a probability."""
    require_one_of("post_transform", transform, TRANSFORMS)
    if transform == "PROBIT":
        score = _probit(score)
    pair = concat([-score if is_margin or transform in ("LOGISTIC", "PROBIT") else 1 - score, score], 1)
    return pair.apply("sigmoid") if transform == "LOGISTIC" else pair


def _probit(p: Tensor) -> Tensor:
    """By Winitzki's approximation of the inverse error function, within 0.2%, as in ONNX Runtime."""
    a = 0.147
    x = p * 2 - 1
    log = ((1 - x) * (1 + x)).apply("log")
    middle = log * 0.5 + 2 / (math.pi * a)
    size = (((middle * middle - log / a).apply("sqrt") - middle).apply("max", 0) * 2).apply("sqrt")
    return (x < 0).where(-size, size)
