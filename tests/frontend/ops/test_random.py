import numpy as np
import pytest
from onnx import TensorProto

from tests.support import CPU, assert_close, check, make_model, node, normal, open_session, single_node

COUNT = 20_000


def draw(provider, operator, inputs=(), **attributes):
    model, feeds = single_node(operator, list(inputs), **{"seed": 1.0, **attributes})
    return open_session(model, provider).run(None, feeds)


@pytest.mark.parametrize("seed", [None, 2.5])
def test_every_run_is_fresh_and_only_a_seed_repeats(provider, seed):
    model, _ = single_node("RandomUniformLike", [normal(1)], seed=seed, dynamic=True)

    def series(session):
        return [session.run(None, {"x0": normal(size)})[0][:4].tolist() for size in (4, 4, 9)]

    first, second = series(open_session(model, provider)), series(open_session(model, CPU))
    assert first[0] != first[1] != first[2] != first[0]
    assert (first == second) == (seed is not None)


def test_two_equal_nodes_differ_and_one_node_agrees_with_itself(provider):
    nodes = [node("RandomNormal", [], [name], shape=[50]) for name in "ab"]
    nodes += [node("Relu", ["a"], ["r"]), node("NonZero", ["r"], ["places"])]
    a, b, places = open_session(make_model(nodes, {}, ["a", "b", "places"]), provider).run(None, {})
    assert not np.array_equal(a, b)
    assert_close(places[0], np.flatnonzero(a > 0))


def test_uniform(provider):
    (y,) = draw(provider, "RandomUniform", shape=[COUNT], low=-1.0, high=3.0)
    assert y.dtype == np.float32 and y.min() >= -1 and y.max() <= 3
    np.testing.assert_allclose(np.histogram(y, 8, (-1, 3))[0], COUNT / 8, rtol=0.08)
    assert abs(np.corrcoef(y[1:], y[:-1])[0, 1]) < 0.03


def test_normal(provider):
    (y,) = draw(provider, "RandomNormalLike", [np.zeros((2, COUNT // 2), np.int32)], mean=5.0, scale=2.0, dtype=10)
    assert (y.dtype, y.shape) == (np.float16, (2, COUNT // 2))
    quantiles = np.quantile(y.astype(float), [0.0228, 0.1587, 0.5, 0.8413, 0.9772])
    np.testing.assert_allclose(quantiles, [1, 3, 5, 7, 9], atol=0.15)


def test_bernoulli(provider):
    (y,) = draw(provider, "Bernoulli", [np.tile(np.float32([0, 0.25, 1]), (COUNT, 1))], dtype=TensorProto.BOOL)
    assert y.dtype == np.bool_ and not y[:, 0].any() and y[:, 2].all()
    assert y[:, 1].mean() == pytest.approx(0.25, abs=0.015)


@pytest.mark.parametrize("chances", [[[1.0]], [[0.5, 0.5], [0, 1]], [[0, 0.1, 0, 0.7, 0.2], [0.4, 0, 0.3, 0.3, 0]]])
def test_multinomial(provider, chances):
    with np.errstate(divide="ignore"):
        (y,) = draw(provider, "Multinomial", [np.log(np.float32(chances)) + 200], sample_size=COUNT, dtype=7)
    shares = np.array([np.bincount(row, minlength=len(chances[0])) for row in y]) / COUNT
    assert y.dtype == np.int64
    np.testing.assert_allclose(shares, chances, rtol=0.08)


def test_dropout_in_training(provider):
    x = normal(COUNT)
    y, mask = draw(provider, "Dropout", [x, np.float32(0.25), np.bool_(True)], outputs=2, seed=3)
    assert mask.mean() == pytest.approx(0.75, abs=0.015)
    assert_close(y, x * mask / np.float32(0.75))


@pytest.mark.parametrize("inputs", [[], [np.float32(0.5), np.bool_(False)], [np.float32(0), np.bool_(True)]])
def test_dropout_that_drops_nothing(provider, inputs):
    check(provider, *single_node("Dropout", [normal(2, 3), *inputs], outputs=2))
