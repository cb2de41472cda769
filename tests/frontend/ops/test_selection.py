import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anygpu.errors import InvalidArgument
from tests.support import (
    assert_close,
    check,
    ints,
    make_model,
    node,
    normal,
    open_session,
    oracle,
    single_node,
    trace_count,
)

shapes = st.lists(st.sampled_from([1, 2, 3, 7]), min_size=1, max_size=3)


def few_values(shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).integers(-1, 2, shape).astype(dtype)


@given(
    shape=st.lists(st.sampled_from([0, 1, 2, 7]), min_size=1, max_size=4),
    dtype=st.sampled_from([np.bool_, np.float32, np.uint8, np.int64]),
    dynamic=st.booleans(),
)
def test_non_zero(provider, shape, dtype, dynamic):
    check(provider, *single_node("NonZero", [few_values(shape, dtype)], dynamic=dynamic))


@pytest.mark.parametrize("operator", ["NonZero", "Unique"])
def test_a_new_count_needs_no_new_trace(provider, operator):
    model, _ = single_node(operator, [normal(3)], dynamic=True)
    session = open_session(model, provider)
    for length in (9, 40, 17, 3000):
        feeds = {"x0": np.random.default_rng(0).integers(0, length // 2, length).astype(np.float32)}
        assert_close(session.run(None, feeds), oracle(model, feeds))
    assert trace_count(session) == 1


def test_non_zero_as_a_range(provider):
    nodes = [node("Shape", ["x"], ["s"]), node("Expand", ["one", "s"], ["e"]), node("NonZero", ["e"], ["y"])]
    feeds = {"x": normal(3, 5)}
    check(provider, make_model(nodes, feeds, constants={"one": np.float32(1)}, dynamic=True), feeds)


@given(shape=shapes, length=st.sampled_from([1, 2, 9]), dynamic=st.booleans(), data=st.data())
def test_compress(provider, shape, length, dynamic, data):
    axis = data.draw(st.none() | st.integers(-len(shape), len(shape) - 1))
    condition = np.array(data.draw(st.lists(st.booleans(), min_size=length, max_size=length)))
    check(provider, *single_node("Compress", [normal(*shape), condition], axis=axis, dynamic=dynamic))


@given(shapes, st.sampled_from([np.float32, np.int32, np.int64]), st.booleans(), st.booleans(), st.data())
def test_top_k_with_ties(provider, shape, dtype, largest, dynamic, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    inputs = [few_values(shape, dtype), ints(data.draw(st.integers(0, shape[axis])))]
    check(provider, *single_node("TopK", inputs, outputs=2, axis=axis, largest=largest, dynamic=dynamic))


def test_top_k_in_one_session_up_to_a_vocabulary(provider):
    model, _ = single_node("TopK", [normal(1, 1), ints(1)], outputs=2, dynamic=True)
    session = open_session(model, provider)
    for rows, length, k in [(3, 65, 65), (2, 300, 7), (1, 5000, 5000), (1, 50_257, 40)]:
        feeds = {"x0": normal(rows, length).round(2), "x1": ints(k)}
        assert_close(session.run(None, feeds), oracle(model, feeds))


@pytest.mark.parametrize(
    ("x", "order"),
    [
        (np.float32([0.0, -np.inf, np.nan, -0.0, np.inf, -np.nan, 0.0, -1]), [2, 5, 4, 0, 3, 6, 7, 1]),
        (np.float16([-2, 0.5, 3]), [2, 1, 0]),
        (ints(-1, 2**32, 2**32 - 1, -(2**32), 2**31), [1, 2, 4, 0, 3]),
        (np.uint64([2**63, 1, 2**32]), [0, 2, 1]),
        (np.uint32([2**31, 1]), [0, 1]),
        (np.int8([-128, 127, 0]), [1, 2, 0]),
    ],
)
def test_the_order_of_each_type(provider, x, order):
    check(provider, *single_node("TopK", [x], outputs=2, k=len(x), opset=9), [x[order], ints(*order)])


def test_k_past_the_axis_is_an_error(provider):
    model, feeds = single_node("TopK", [normal(3), ints(4)], outputs=2)
    with pytest.raises(InvalidArgument, match="k is 4, but the axis has 3"):
        open_session(model, provider).run(None, feeds)


@given(shapes, st.sampled_from([np.float32, np.int8, np.int64]), st.booleans(), st.booleans(), st.data())
def test_unique(provider, shape, dtype, ordered, dynamic, data):
    axis = data.draw(st.none() | st.integers(-len(shape), len(shape) - 1))
    inputs = [np.abs(few_values(shape, dtype))]
    check(provider, *single_node("Unique", inputs, outputs=4, axis=axis, sorted=ordered, dynamic=dynamic))


@pytest.mark.parametrize("x", [np.float32([]), np.float32([np.nan, 1, np.nan, 1])], ids=["empty", "nan"])
def test_unique_agrees_with_numpy(provider, x):
    check(provider, *single_node("Unique", [x], outputs=4), np.unique(x, True, True, True))


@pytest.mark.parametrize("axis", [None, 0])
def test_unique_strings_fall_back(provider, axis):
    words = np.array([["b", "a"], ["", "a"], ["b", "a"]], object)
    check(provider, *single_node("Unique", [words], outputs=4, axis=axis), fallback=True)


@given(
    sizes=st.sampled_from([(1, 1, 1), (2, 3, 9), (1, 2, 0), (1, 2, 301)]),
    most=st.sampled_from([0, 2, 2**63 - 1]),
    overlap=st.sampled_from([None, 0.3, 0.6]),
    least_score=st.sampled_from([None, 0.5]),
    centered=st.booleans(),
    dynamic=st.booleans(),
)
def test_non_max_suppression(provider, sizes, most, overlap, least_score, centered, dynamic):
    boxes = np.abs(normal(sizes[0], sizes[2], 4))
    thresholds = [None if value is None else np.float32([value]) for value in (overlap, least_score)]
    inputs = [boxes, normal(*sizes).round(1), ints(most), *thresholds]
    check(provider, *single_node("NonMaxSuppression", inputs, center_point_box=centered, dynamic=dynamic))
