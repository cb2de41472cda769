import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import assert_close, check, normal, open_session, single_node


@given(
    shape=st.lists(st.sampled_from([0, 1, 2, 3, 37]), min_size=1, max_size=3),
    exclusive=st.booleans(),
    reverse=st.booleans(),
    dynamic=st.booleans(),
    data=st.data(),
)
def test_cum_sum(provider, shape, exclusive, reverse, dynamic, data):
    inputs = [normal(*shape), np.int64(data.draw(st.integers(-len(shape), len(shape) - 1)))]
    check(provider, *single_node("CumSum", inputs, exclusive=exclusive, reverse=reverse, dynamic=dynamic))


def test_one_session_at_every_length(provider):
    model, _ = single_node("CumSum", [np.zeros((2, 1), np.int64), np.int64(1)], constant=[1], dynamic=True)
    session = open_session(model, provider)
    for length in (5, 31, 32, 33, 1024, 1025, 70_001, 1, 0):
        x = np.random.default_rng(0).integers(-(2**40), 2**40, (2, length))
        assert_close(session.run(None, {"x0": x}), [x.cumsum(1)])


def test_half_floats_are_summed_in_float32(provider):
    x = np.ones(5000, np.float16)
    check(provider, *single_node("CumSum", [x, np.int32(0)]), [np.arange(1, 5001).astype(np.float16)])


@pytest.mark.parametrize("dtype", [np.float32, np.uint32])
def test_cum_prod(provider, dtype):
    x = (np.abs(normal(3, 40)) + 0.9).astype(dtype) + dtype(1)
    expected = np.concatenate([x[:, :0:-1].cumprod(1, dtype)[:, ::-1], np.ones((3, 1), dtype)], 1)
    check(provider, *single_node("CumProd", [x, np.int64(-1)], exclusive=1, reverse=1, opset=26), [expected])


@pytest.mark.parametrize(
    "x",
    [normal(70, 3) * 100, np.float32([-np.inf, -np.inf, 1, np.inf, np.inf, 2, np.nan, 0])],
    ids=["large", "special"],
)
def test_log_cum_sum_exp(provider, x):
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp.accumulate(x.astype(np.float64)).astype(np.float32)
    check(provider, *single_node("LogCumSumExp", [x], opset=29), [expected])
