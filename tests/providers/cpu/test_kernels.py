"""The CPU's kernels against ONNX Runtime, on whole tensors, in blocks and on threads."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import anygpu
from tests.calls import FLAG, FLOATS, Call
from tests.classical import regressor
from tests.quantized import n_bits_node
from tests.support import CPU, assert_close, check, make_model, node, normal, open_session, oracle, single_node

pytestmark = pytest.mark.usefixtures("division")

UNARY = ["Relu", "Sigmoid", "Erf", "Gelu", "Tanh", "LeakyRelu", "Softplus", "HardSigmoid", "Neg", "Identity"]
BINARY = ["Add", "Mul", "Sub", "Max", "PRelu"]


@given(st.data())
def test_chains_overwrite_nothing_that_is_still_needed(data):
    call = Call(data, CPU)
    feeds = {"x": normal(2, 5, 5, 3), "row": normal(3), "column": normal(5, 1, 1)}
    nodes, names = [], ["x"]
    for number in range(call.integer(1, 24)):
        operator, first = call.choice(*BINARY, *UNARY, "Transpose", "Softmax"), call.choice(*names[::-1])
        others = [call.choice(*names[::-1], "row", "column", "weight")] * (operator in BINARY)
        attributes = {"perm": [0, 2, 1, 3]} if operator == "Transpose" else {}
        nodes.append(node(operator, [first, *others], [f"y{number}"], **attributes))
        names.append(f"y{number}")
    outputs = sorted({names[-1], call.choice(*names[1:])})
    model = make_model(nodes, feeds, outputs, {"weight": normal(2, 5, 5, 3, seed=1)}, dynamic=bool(call.draw(FLAG)))
    session, expected = open_session(model, CPU), oracle(model, feeds)
    results = [session.run(None, feeds) for _ in range(2)]
    session.run(None, {name: -array for name, array in feeds.items()})
    assert_close(results, [expected] * 2)
    np.testing.assert_array_equal(feeds["x"], normal(2, 5, 5, 3))


@given(st.data())
def test_convolution(data):
    call = Call(data, CPU)
    axes, groups, dtype = call.choice(2, 1, 3), call.choice(1, 3), call.draw(FLOATS)
    depth, width, kernel = call.choice(1, 2), call.choice(1, 4), call.choice([1] * axes, call.integers(axes, 1, 3))
    x = call.tensor([call.choice(2, 1), groups * depth, *call.integers(axes, 5, 7)], dtype)
    steps = {name: call.choice([1] * axes, call.integers(axes, 1, 2)) for name in ("strides", "dilations")}
    pads = call.choice([0] * 2 * axes, call.integers(2 * axes, 0, 2))
    w = call.tensor([groups * width, depth, *kernel], dtype)
    call.check("Conv", [x, w], settings=[1], group=groups, pads=pads, **steps)


@pytest.mark.parametrize("odd", [1.0, np.nan, np.inf, 1e30])
@pytest.mark.parametrize("pads", [[1, 1, 1, 1], [0, 2, 1, 0]])
def test_winograd_keeps_what_is_not_finite_in_its_place(odd, pads):
    x = normal(2, 48, 13, 18)
    x[1, 5, 6, 7] = odd
    check(CPU, *single_node("Conv", [x, normal(50, 48, 3, 3)], constant=[1], pads=pads))


@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
def test_a_pool_of_many_windows(operator):
    check(CPU, *single_node(operator, [normal(1, 9, 30, 31)], kernel_shape=[3, 2], strides=[2, 1], pads=[1] * 4))


@pytest.mark.parametrize("offset", [0, 55, 100, -20, -200])
def test_softmax_keeps_the_digits_of_small_probabilities(offset):
    x = normal(9, 7) * 3 + offset
    x[2, :3] = -np.inf
    model, feeds = single_node("Softmax", [x])
    powers = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(open_session(model, CPU).run(None, feeds)[0], powers / powers.sum(1)[:, None], rtol=3e-6)


def test_a_norm_of_rows_with_a_large_mean():
    x = normal(9, 700) + 1e4
    expected = (x - x.mean(1, np.float64, keepdims=True)) / np.sqrt(x.var(1, np.float64, keepdims=True) + 1e-5)
    check(CPU, *single_node("LayerNormalization", [x, np.ones(700, np.float32)]), [expected.astype(np.float32)])


@given(st.data())
def test_attention(data):
    call = Call(data, CPU)
    batch, groups, queries, keys = call.choice(2, 1), call.choice(2, 1), call.choice(9, 1), call.choice(9, 12)
    heads = groups * call.choice(3, 1)
    inputs = [call.tensor([batch, count, rows, 4]) for count, rows in ((heads, queries), *[(groups, keys)] * 2)]
    mask = call.tensor([call.choice(batch, 1), call.choice(heads, 1), queries, keys])
    inputs.append(call.choice(None, mask, (mask > 0) | (np.arange(keys) == 0)))
    call.check("Attention", inputs, opset=23, is_causal=call.draw(FLAG), softcap=call.choice(0.0, 2.0))


@pytest.mark.parametrize("budget", [0, 2**20])
@pytest.mark.parametrize("rows", [1, 3, 9])
@pytest.mark.parametrize(("bits", "zeros"), [(2, None), (4, None), (4, "packed"), (4, "float"), (8, "packed")])
def test_packed_weights_with_and_without_room_to_dequantize_them(budget, rows, bits, zeros):
    constants, feeds = {}, {"x": normal(rows, 80)}
    model = make_model([n_bits_node("x", "y", 80, 50, constants, bits=bits, zeros=zeros)], feeds, constants=constants)
    session = anygpu.InferenceSession(model, providers=[(CPU, {"maxPreparedWeightBytes": budget})])
    assert_close(session.run(None, feeds), oracle(model, feeds))


def test_forest():
    check(CPU, *regressor(normal(50, 4), 2))


@pytest.mark.parametrize(
    ("operator", "exact"),
    [("Erf", math.erf), ("Gelu", lambda x: x * math.erfc(-x / math.sqrt(2)) / 2)],
    ids=["erf", "gelu"],
)
def test_the_error_function_has_the_accuracy_of_float32(operator, exact):
    x = np.float32([*np.linspace(-7, 7, 1001), 1e-30, -1e-6, 50, -1e4, 3e38, np.inf, np.nan])
    model, feeds = single_node(operator, [x])
    actual, expected = open_session(model, CPU).run(None, feeds)[0], np.array([*map(exact, x.tolist())])
    size = np.abs(expected if operator == "Erf" else x)[:-2]  # Gelu is x times a number from 0 to 1
    assert (np.abs(actual[:-2] - expected[:-2]) <= 3e-7 * size).all()
    np.testing.assert_array_equal(actual[-2:], expected[-2:])
