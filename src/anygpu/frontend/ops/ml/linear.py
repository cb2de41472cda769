"""Linear models and support vector machines."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from anygpu.errors import require
from anygpu.frontend.ops.common import require_one_of
from anygpu.frontend.ops.ml import ML
from anygpu.frontend.ops.ml.common import best_class, both_classes, either, feature_rows, transformed, weight_rows
from anygpu.frontend.registry import op
from anygpu.graph.dtypes import FLOAT32, INT32, Array
from anygpu.graph.primitives.support_vectors import Couple, SquaredDistances
from anygpu.graph.tensor import Tensor, concat, constant

_SUREST = 1e-7


def _linear(x: Tensor, coefficients: Sequence[float], intercepts: Sequence[float], count: int) -> Tensor:
    x = feature_rows(x)
    scores = x @ weight_rows("coefficients", coefficients, count, x).transpose()
    require(len(intercepts) in (0, count), f"expected {count} intercepts, got {len(intercepts)}")
    return scores + constant(intercepts, FLOAT32) if intercepts else scores


@op("LinearRegressor", domain=ML)
def linear_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Tensor:
    return transformed(_linear(x, coefficients, intercepts, targets), post_transform)


@op("LinearClassifier", domain=ML)
def linear_classifier(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[Tensor]:
    labels = either("classlabels", classlabels_ints, classlabels_strings)
    is_binary = len(labels) == 2 and (len(intercepts) == 1 if intercepts else x.shape[-1:] == (len(coefficients),))
    scores = _linear(x, coefficients, intercepts, 1 if is_binary else len(labels))
    if is_binary:
        label = constant(labels).take(0, (scores.pick(1, 0) > 0).cast(INT32))
        return [label, both_classes(scores, post_transform, is_margin=False)]
    return [constant(labels).take(0, best_class(scores)), transformed(scores, post_transform)]


def _kernel(x: Tensor, others: Tensor, kind: str, parameters: Sequence[float]) -> Tensor:
    """Between each row and each support vector."""
    require_one_of("kernel_type", kind, ("LINEAR", "POLY", "RBF", "SIGMOID"))
    require(len(parameters) in (0, 3), "kernel_params must be gamma, coef0 and the degree")
    gamma, offset, degree = parameters or (0, 0, 0)
    if kind == "RBF":
        return (x.then(SquaredDistances(), others.transpose()) * -gamma).apply("exp")
    products = x @ others.transpose()
    if kind == "LINEAR":
        return products
    scaled = products * gamma + offset
    return scaled.apply("tanh") if kind == "SIGMOID" else scaled.apply("pow", degree)


@op("SVMRegressor", domain=ML)
def svm_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    n_supports: int = 0,
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Tensor:
    """ONNX Runtime applies no transform here."""
    if n_supports:
        x = feature_rows(x)
        x = _kernel(x, weight_rows("support_vectors", support_vectors, n_supports, x), kernel_type, kernel_params)
        coefficients = coefficients[:n_supports]
    score = _linear(x, coefficients, rho[:1], 1)
    return (score > 0).where(Tensor.scalar(1, FLOAT32), -1) if one_class else score


@op("SVMClassifier", domain=ML)
def svm_classifier(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    kernel_type: str = "LINEAR",
    kernel_params: Sequence[float] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
) -> list[Tensor]:
    labels = either("classlabels", classlabels_ints, classlabels_strings)
    classes = len(labels)
    if not any(vectors_per_class):
        scores = _linear(x, coefficients, [*rho[:1]] * classes, classes)
        return [constant(labels).take(0, best_class(scores)), transformed(scores, post_transform)]

    require(len(vectors_per_class) == classes > 1, "vectors_per_class must have a count for each of 2 or more labels")
    x = feature_rows(x)
    vectors = weight_rows("support_vectors", support_vectors, sum(vectors_per_class), x)
    weights = _pairwise_weights(coefficients, vectors_per_class)
    require(len(rho) >= weights.shape[1], f"rho must have a number for each of the {weights.shape[1]} pairs of classes")
    # The classes' terms have opposite signs. Taken in turns they keep a sum small, and so its rounding errors.
    turns = np.argsort(np.concatenate([np.linspace(0, 1, count) for count in vectors_per_class]), stable=True)
    kernels = _kernel(x, vectors.take(0, constant(turns, INT32)), kernel_type, kernel_params)
    margins = kernels @ constant(weights[turns]) + constant(rho[: weights.shape[1]], FLOAT32)
    wins = (margins > 0).cast(FLOAT32)
    label = constant(labels).take(0, best_class(_as_table(wins, classes).reduce("sum", [2], keep=False)))
    if prob_a or prob_b:
        return [label, transformed(_probabilities(margins, prob_a, prob_b, classes), post_transform)]
    if classes == 2:
        return [label, both_classes(margins, post_transform, is_margin=post_transform == "NONE")]
    return [label, transformed(margins, post_transform)]


def _pairwise_weights(coefficients: Sequence[float], counts: Sequence[int]) -> Array:
    """[vectors, pairs of classes]: (0, 1), (0, 2) ... (1, 2) ... A vector has a weight against each other class."""
    own = np.repeat(np.arange(len(counts)), counts)
    first, second = np.triu_indices(len(counts), 1)
    against = np.array(coefficients, FLOAT32)[: (len(counts) - 1) * len(own)]
    require(len(against) == (len(counts) - 1) * len(own), "there are too few coefficients for the support vectors")
    against = against.reshape(-1, len(own))
    weights = np.where(own == first[:, None], against[second - 1], np.where(own == second[:, None], against[first], 0))
    return weights.T


def _as_table(wins: Tensor, classes: int) -> Tensor:
    """From each pair's share for its first class to [rows, class, opponent], with zeros on the diagonal."""
    first, second = np.triu_indices(classes, 1)
    places = np.full((classes, classes), 2 * len(first), INT32)
    places[first, second], places[second, first] = np.arange(2 * len(first)).reshape(2, -1)
    return concat([wins, 1 - wins], 1).pad([0, 0], [0, 1]).take(1, constant(places))


def _probabilities(margins: Tensor, slopes: Sequence[float], offsets: Sequence[float], classes: int) -> Tensor:
    pairs = classes * (classes - 1) // 2
    require(len(slopes) == len(offsets) >= pairs, f"prob_a and prob_b must have a number for each of {pairs} pairs")
    logits = margins * constant(slopes[:pairs], FLOAT32) + constant(offsets[:pairs], FLOAT32)
    wins = _as_table((-logits).apply("sigmoid").clip(_SUREST, 1 - _SUREST), classes)
    losses = wins.transpose()
    matrix = constant(np.eye(classes, dtype=bool)).where((losses * losses).reduce("sum", [2]), -wins * losses)
    return matrix.then(Couple(100, 0.005 / classes))
