import numpy as np
import pytest

import anygpu
from tests.classical import ml_node, support_vector_classifier
from tests.support import CPU, check, normal, open_session

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
KERNELS = ["LINEAR", "POLY", "RBF", "SIGMOID"]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("targets", "intercepts"), [(1, 0), (1, 1), (3, 0), (3, 3)])
def test_linear_regressor(provider, transform, targets, intercepts):
    weights = {"coefficients": normal(4 * targets).tolist(), "intercepts": normal(intercepts).tolist()}
    check(provider, *ml_node("LinearRegressor", normal(5, 4), targets=targets, post_transform=transform, **weights))


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("classes", "rows"), [(2, 1), (2, 2), (3, 3)])
def test_linear_classifier(provider, transform, classes, rows):
    weights = {"coefficients": normal(4 * rows).tolist(), "intercepts": normal(rows).tolist()}
    settings = {"classlabels_ints": [8, -1, 2**40][:classes], "post_transform": transform}
    x = normal(9, 4)
    x[0, 0] = np.nan
    check(provider, *ml_node("LinearClassifier", x, outputs=2, **weights, **settings))


@pytest.mark.parametrize("x", [normal(2), normal(3, 2, dtype=np.float64), np.int64([[1, 2]]), np.int32([[4, -2]])])
def test_other_features_and_labels(provider, x):
    settings = {"coefficients": [1.0, -2.0, 0.5, 3.0], "intercepts": [0.1, 0.2], "classlabels_strings": ["a", "é"]}
    check(provider, *ml_node("LinearClassifier", x, outputs=2, **settings), fallback=True)


@pytest.mark.parametrize("one_class", [0, 1])
@pytest.mark.parametrize("kernel", [*KERNELS, None])
def test_svm_regressor(provider, kernel, one_class):
    vectors = {"n_supports": 3, "support_vectors": normal(9).tolist(), "kernel_type": kernel} if kernel else {}
    settings = {"coefficients": [0.5, -1.0, 2.0], "rho": [0.1], "kernel_params": [0.3, 0.5, 3.0]}
    check(provider, *ml_node("SVMRegressor", normal(8, 3), one_class=one_class, **vectors, **settings))


def test_distances_keep_their_digits_far_from_the_origin(provider):
    x = normal(8, 40) + 1e4
    x[0, 0], x[1, 1] = np.inf, np.nan
    settings = {"coefficients": [0.5, -1.0], "rho": [0.1], "kernel_type": "RBF", "kernel_params": [0.02, 0.0, 3.0]}
    check(provider, *ml_node("SVMRegressor", x, n_supports=2, support_vectors=(normal(80) + 1e4).tolist(), **settings))


@pytest.mark.parametrize(
    ("classes", "kernel", "transform"),
    [*((2, "RBF", each) for each in TRANSFORMS), *((3, each, "NONE") for each in KERNELS), (6, "RBF", "SOFTMAX")],
)
@pytest.mark.parametrize("probabilities", [False, True])
def test_svm_classifier(provider, classes, kernel, transform, probabilities):
    settings = {"probabilities": probabilities, "kernel": kernel, "post_transform": transform}
    check(provider, *support_vector_classifier(normal(40, 3), classes, **settings))


def test_svm_classifier_without_support_vectors_and_with_names(provider):
    settings = {"coefficients": normal(6).tolist(), "rho": [0.1], "kernel_params": [1.0, 0.0, 1.0]}
    model, feeds = ml_node("SVMClassifier", normal(9, 2), outputs=2, classlabels_strings=[*"abc"], **settings)
    check(provider, model, feeds, fallback=True)


def test_svm_classifier_with_names(provider):
    vectors = {"support_vectors": [1.0, 1.0, -1.0, -1.0], "vectors_per_class": [1, 1], "coefficients": [1.0, -1.0]}
    settings = {"kernel_type": "RBF", "kernel_params": [0.5, 0.0, 3.0], "classlabels_strings": ["cat", "dog"]}
    check(provider, *ml_node("SVMClassifier", normal(9, 2), outputs=2, rho=[0.0], **vectors, **settings), fallback=True)


def test_too_few_features_are_named():
    model, feeds = ml_node("LinearRegressor", normal(5, 4), coefficients=[1.0] * 6)
    with pytest.raises(anygpu.InvalidArgument, match="expected 6 features, got 4"):
        open_session(model, CPU).run(None, feeds)
