import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

from anygpu.errors import InvalidArgument
from tests.support import check, ints, make_model, node, normal, open_session, single_node

shapes = st.lists(st.sampled_from([1, 2, 3, 5]), min_size=1, max_size=3)
reductions = st.sampled_from(["none", "add", "mul", "max", "min"])


@given(shape=shapes, reduction=reductions, dynamic=st.booleans(), data=st.data())
def test_scatter_elements(provider, shape, reduction, dynamic, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    given_shape = [data.draw(st.integers(1, size)) for size in shape]
    given_shape[axis] = data.draw(st.sampled_from([0, 1, 7]))
    indices = np.random.default_rng(0).integers(-shape[axis], shape[axis], given_shape)
    inputs = [normal(*shape), indices, normal(*given_shape, seed=1)]
    check(provider, *single_node("ScatterElements", inputs, axis=axis, reduction=reduction, dynamic=dynamic))


@given(shapes, st.sampled_from([(), (0,), (7,), (2, 3)]), reductions, st.booleans(), st.data())
def test_scatter_nd(provider, shape, tuples, reduction, dynamic, data):
    sizes = np.array(shape[: data.draw(st.integers(1, len(shape)))])
    indices = np.random.default_rng(0).integers(-sizes, sizes, (*tuples, len(sizes)))
    inputs = [normal(*shape), indices, normal(*tuples, *shape[len(sizes) :], seed=1)]
    check(provider, *single_node("ScatterND", inputs, reduction=reduction, dynamic=dynamic))


@pytest.mark.parametrize(
    ("dtype", "reduction", "combine"),
    [
        (np.bool_, "add", np.logical_or),
        (np.bool_, "mul", np.logical_and),
        (np.int8, "mul", np.multiply),
        (np.uint8, "none", lambda old, new: new),
        (np.uint16, "min", np.minimum),
        (np.float16, "add", np.add),
        (np.int64, "add", np.add),
        (np.uint64, "max", np.maximum),
    ],
)
def test_repeated_indices_in_other_types(provider, dtype, reduction, combine):
    x, updates = ((ints(*values) * (2**33 + 1 if dtype().itemsize == 8 else 1)).astype(dtype) for values in
                  ([1, 0, 7, 0, 3], [9, 0, 100, 5, 3, 1]))  # fmt: skip
    indices, expected = ints(2, 0, 2, 1, 2, 1), x.copy()
    for place, index in enumerate(indices):
        expected[index : index + 1] = combine(expected[index : index + 1], updates[place : place + 1])
    check(provider, *single_node("ScatterElements", [x, indices, updates], reduction=reduction), [expected])


def test_many_updates_of_few_places(provider):
    rng = np.random.default_rng(0)
    indices, updates = rng.integers(0, 3, 9001), rng.integers(-9, 9, 9001, np.int32)
    check(provider, *single_node("ScatterElements", [np.ones(5, np.int32), indices, updates], reduction="add"))


@pytest.mark.parametrize(
    ("dtype", "x", "updates", "expected"),
    [
        (np.float32, [1, 3e38, 5], [2, 6, 3e38], [3, 3e38, 5]),
        (np.int8, [-1, 127, 5], [-2, -4, 126], [-3, 126, 5]),
        (np.int64, [2**63 - 1, -(2**63), 5], [2**63 - 1, 2**63 - 2, 1 - 2**63], [2**63 - 2, -(2**63), 5]),
    ],
)
def test_a_mean_rounds_down_and_does_not_overflow(provider, dtype, x, updates, expected):
    inputs = [np.array(x, dtype), ints([0], [0], [1]), np.array(updates, dtype)]
    check(provider, *single_node("ScatterND", inputs, reduction="mean", opset=29), [np.array(expected, dtype)])


def test_the_old_scatter(provider):
    check(provider, *single_node("Scatter", [normal(2, 3), ints([2, 0]), normal(1, 2)], axis=1, opset=9))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("mode", "axis", "starts"), [("linear", -2, ints(2, 0)), ("circular", 1, ints(4, 13)), ("linear", -1, None)]
)
def test_tensor_scatter(provider, mode, axis, starts, dynamic):
    shape = [2, 5, 5, 5]
    shape[axis] = 3
    inputs = [normal(2, 5, 5, 5), normal(*shape), starts]
    check(provider, *single_node("TensorScatter", inputs, mode=mode, axis=axis, opset=24, dynamic=dynamic))


@pytest.mark.parametrize(("shape", "stride"), [((2, 3, 8), 2), ((1, 2, 5, 4), 1), ((1, 1, 4, 4, 2), 2)])
def test_max_unpool_after_max_pool(provider, shape, stride):
    window = {"kernel_shape": [2] * len(shape[2:]), "strides": [stride] * len(shape[2:])}
    nodes = [node("MaxPool", ["x"], ["p", "i"], **window), node("MaxUnpool", ["p", "i"], ["y"], **window)]
    feeds = {"x": normal(*shape)}
    check(provider, make_model(nodes, feeds, dynamic={"x": [0, 2]}), feeds)


@given(
    axes=st.lists(st.tuples(*[st.integers(1, 3)] * 3, *[st.integers(0, 2)] * 2), min_size=2, max_size=3),
    dynamic=st.booleans(),
)
def test_col2im(provider, axes, dynamic):
    kernel, strides, dilations, before, after = np.array(axes).T
    image = (kernel - 1) * dilations + [1, 4, 2][: len(axes)]
    blocks = (image + before + after - (kernel - 1) * dilations - 1) // strides + 1
    inputs = [normal(2, 2 * kernel.prod(), blocks.prod()), image, kernel]
    attributes = {"strides": strides, "dilations": dilations, "pads": [*before, *after]}
    model, feeds = single_node("Col2Im", inputs, dynamic=dynamic, **attributes)
    # ONNX Runtime is wrong for three axes with dilation.
    check(provider, model, feeds, ReferenceEvaluator(model).run(None, feeds) if len(axes) == 3 else None)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("ScatterElements", [normal(3), ints(3), normal(1)], {}),
        ("ScatterND", [normal(2, 3), ints([0, 3]), normal(1)], {"reduction": "add"}),
        ("TensorScatter", [normal(1, 4, 2), normal(1, 2, 2), ints(3)], {"opset": 24}),
        ("MaxUnpool", [normal(1, 1, 2), ints([[0, -1]])], {"kernel_shape": [2]}),
    ],
)
def test_an_index_out_of_range_names_the_node(provider, operator, inputs, attributes):
    model, feeds = single_node(operator, inputs, **attributes)
    with pytest.raises(InvalidArgument, match=f"{operator} node 'tested'.*out of range"):
        open_session(model, provider).run(None, feeds)
