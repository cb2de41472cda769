"""Kinds of fault that WebGPU runtimes are known for, each with the smallest inputs that show it.

Those that come from a device's limits are in providers/webgpu/test_limits.py; threads and leaks in api/.
"""

import math

import numpy as np
import pytest
from onnx import TensorProto, helper

import anygpu
from tests.limits import LIMITS, limited
from tests.support import WEBGPU, assert_close, check, ints, make_model, node, normal, open_session, oracle, single_node

F16 = np.float16
BEYOND_32_BITS = ints(2**33 + 1, -(2**33) - 1, 2**62, 1, 2**32 + 1)
EXTREMES = np.array([-100, -20, -1e-3, 0, 20, 100], np.float32)
EMPTY = np.empty((2, 0, 3), np.float32)


def floats(*values):
    return np.array(values, np.float32)


def conv(x, w, operator="Conv", **attributes):
    return single_node(operator, [normal(*x), normal(*w)], constant=[1], **attributes)


def statistics(channels):
    return [normal(channels, seed=1), normal(channels, seed=2), normal(channels, seed=3), normal(channels) ** 2]


def two_epsilons():
    nodes = [node("BatchNormalization", list("xsbmv"), [f"y{n}"], epsilon=e) for n, e in enumerate([1e-5, 0.5])]
    feeds = {"x": normal(2, 4, 3)}
    return make_model(nodes, feeds, ["y0", "y1"], dict(zip("sbmv", statistics(4)))), feeds


def dequantized_int32():
    model, feeds = single_node("DequantizeLinear", [np.int32([5, -70000]), np.float32(0.5), np.int32(3)])
    return model, feeds, [floats(1, -35001.5)]


def declared_minus_one():
    model, feeds = single_node("Neg", [normal(2, 3)])
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    return model, feeds


def initializer_as_input(fed):
    model, feeds = single_node("Add", [normal(3), normal(3, seed=1)], constant=[1])
    model.graph.input.append(helper.make_tensor_value_info("x1", TensorProto.FLOAT, [3]))
    return model, feeds | fed


def exactly(operator, function):
    return *single_node(operator, [EXTREMES]), [np.array([function(float(x)) for x in EXTREMES], np.float32)]


CASES = {
    **{f"{n} channels": conv((1, n, 4, 4), (128, n, 3, 3)) for n in (6, 9, 15, 129)},
    "two epsilons": two_epsilons(),
    "depthwise": conv((1, 3, 3, 3), (3, 1, 2, 2), group=3),
    "depthwise with strides": conv((1, 3, 3, 4), (3, 1, 2, 2), group=3, strides=[2, 2]),
    "SAME_UPPER": conv((1, 3, 8, 8), (4, 3, 3, 3), auto_pad="SAME_UPPER", strides=[2, 2]),
    **{
        f"{pool} with ceil_mode": single_node(
            pool, [normal(1, 2, 6, 5)], kernel_shape=[3, 2], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1
        )
        for pool in ("MaxPool", "AveragePool")
    },
    "output_padding": conv((1, 4, 3, 3), (4, 3, 3, 3), "ConvTranspose", group=2, strides=[2, 2], output_padding=[1, 1]),
    "empty inner axis": single_node("MatMul", [normal(2, 0), normal(0, 3)]),
    "empty inner axis, open": single_node("MatMul", [normal(2, 0), normal(0, 3)], dynamic=True),
    "empty transposed": single_node("Transpose", [EMPTY]),
    **{
        f"{reduction} of nothing": single_node(reduction, [EMPTY, ints(1)], constant=[1], dynamic=True)
        for reduction in ("ReduceSum", "ReduceProd", "ReduceMax")
    },
    **{
        f"{reduction} of bools": single_node(reduction, [normal(9, 8) > bound, ints(1)], constant=[1], dynamic=True)
        for reduction, bound in [("ReduceMin", -1.5), ("ReduceMax", 1.5)]
    },
    "any of no bools": (*single_node("ReduceMax", [EMPTY > 0], dynamic=True), [np.zeros((1, 1, 1), bool)]),
    "bool to int16": single_node("Cast", [normal(9) > 0], to=TensorProto.INT16),
    "Tanh at 100": exactly("Tanh", math.tanh),
    "Sigmoid at 100": exactly("Sigmoid", lambda x: 1 / (1 + math.exp(-x))),
    "Softplus at 100": exactly("Softplus", lambda x: math.log1p(math.exp(x))),
    "Gelu at 100": exactly("Gelu", lambda x: x * math.erfc(-x / math.sqrt(2)) / 2),
    "Gelu by tanh at 100": single_node("Gelu", [EXTREMES], approximate="tanh"),
    "negative base": single_node("Pow", [floats(-2, -2, -2, -2, 0), floats(2, 3, -1, 0.5, 0)]),
    "masked softmax": single_node("Softmax", [floats(0, -np.inf, 1, -np.inf, -np.inf, -1e4).reshape(2, 3)]),
    "IsNaN": single_node("IsNaN", [floats(np.nan, np.inf, 0)]),
    "Round": single_node("Round", [floats(-2.5, -0.5, 0.5, 1.5, 2.5)]),
    **{
        f"{name} of negative {dtype.__name__}": single_node(operator, [dtype([-7, 7, -7]), dtype([2, -2, -2])], **how)
        for name, operator, how in [("Div", "Div", {}), ("Mod", "Mod", {}), ("fmod", "Mod", {"fmod": 1})]
        for dtype in (np.int32, np.int64)
    },
    "int64 Add": single_node("Add", [BEYOND_32_BITS, ints(1)]),
    "int64 Equal": single_node("Equal", [BEYOND_32_BITS, ints(1)]),
    "int64 Where": single_node("Where", [BEYOND_32_BITS > 1, BEYOND_32_BITS, -BEYOND_32_BITS]),
    "int64 to float": single_node("Cast", [BEYOND_32_BITS], to=TensorProto.FLOAT),
    "float to int64": single_node("Cast", [floats(2**40, -(2**35), -1.5)], to=TensorProto.INT64),
    "MaxPool's indices": single_node("MaxPool", [normal(1, 2, 4, 4)], outputs=2, kernel_shape=[2, 2]),
    "3-D ConvTranspose": conv((1, 2, 2, 3, 2), (2, 3, 2, 2, 2), "ConvTranspose", strides=[2, 1, 2]),
    "training": single_node("BatchNormalization", [normal(3, 2, 4), *statistics(2)], outputs=3, training_mode=1),
    "antialias": single_node(
        "Resize", [normal(1, 1, 8, 8), None, None, ints(1, 1, 3, 3)], constant=[3], mode="linear", antialias=1
    ),
    "vector times matrix": single_node("MatMul", [normal(3), normal(2, 3, 4)]),
    "matrix times vector": single_node("MatMul", [normal(2, 3), normal(3)]),
    "Resize of rank 3": single_node("Resize", [normal(1, 2, 5), None, floats(1, 1, 2)], constant=[2], mode="linear"),
    "1-D MaxPool": single_node("MaxPool", [normal(1, 2, 7)], kernel_shape=[3]),
    "different ranks": single_node("Add", [normal(1, 1, 4, 6), normal(4, 6)]),
    "scalars": single_node("Mul", [np.float32(2), np.float32(3)]),
    "scalar axes": single_node("Unsqueeze", [normal(3), np.array(0)], constant=[1]),
    "int32 with a zero point": dequantized_int32(),
    "-1 declared": declared_minus_one(),
    "initializer listed": initializer_as_input({}),
    "initializer overridden": initializer_as_input({"x1": normal(3, seed=2)}),
}


@pytest.mark.parametrize("case", CASES)
def test_pitfall(provider, case):
    check(provider, *CASES[case])


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("shape", [(2, 4), (1, 2)])
def test_the_channel_axis_is_the_last_axis(layout, shape):
    check(WEBGPU, *single_node("BatchNormalization", [normal(*shape), *statistics(shape[1])]), preferredLayout=layout)


def unfused_layer_norm(dtype):
    nodes = [
        node("ReduceMean", ["x", "axes"], ["mean"]),
        node("Sub", ["x", "mean"], ["centered"]),
        node("Pow", ["centered", "two"], ["squares"]),
        node("ReduceMean", ["squares", "axes"], ["variance"]),
        node("Add", ["variance", "epsilon"], ["padded"]),
        node("Sqrt", ["padded"], ["deviation"]),
        node("Div", ["centered", "deviation"], ["y"]),
    ]
    feeds = {"x": (normal(2, 64) * 800).astype(F16).astype(dtype)}
    return make_model(nodes, feeds, constants={"axes": ints(-1), "two": dtype(2), "epsilon": dtype(1e-5)}), feeds


def of_halves(operator, inputs, **attributes):
    return lambda dtype: single_node(operator, [x.astype(F16).astype(dtype) for x in inputs], **attributes)


IN_FLOAT16 = {
    "indices past 2048": of_halves("ConvTranspose", [normal(1, 4, 1500), normal(4, 4, 4)], strides=[2]),
    "a long sum": of_halves("InstanceNormalization", [normal(1, 4, 256, 256) / 4 + 2, np.ones(4), np.zeros(4)]),
    "large squares": unfused_layer_norm,
}


@pytest.mark.parametrize("case", IN_FLOAT16)
def test_float16_is_computed_in_float32(provider, case):
    """On the GPU, as if it had no `shader-f16`."""
    expected = [result.astype(F16) for result in oracle(*IN_FLOAT16[case](np.float32))]
    with limited(LIMITS["default"], features=frozenset(), matrix_shape=None) as plans:
        check(provider, *IN_FLOAT16[case](F16), expected)
    assert not any("enable f16" in shader.source for plan in plans for shader in plan.shaders)


@pytest.mark.parametrize("token", [10, -11, 2**32 + 1])
def test_a_token_past_the_table(provider, token):
    model, feeds = single_node("Gather", [normal(10, 40), ints(1, 2)], constant=[0])
    session = open_session(model, provider)
    for _ in range(2):
        with pytest.raises(anygpu.InvalidArgument, match=r"Gather node 'tested'.*out of range"):
            session.run(None, {"x1": ints(1, token)})
        assert_close(session.run(None, feeds), oracle(model, feeds))


@pytest.mark.parametrize("computed", [False, True], ids=["fed", "computed on the device"])
def test_new_values_in_an_input_that_sets_a_shape(provider, computed):
    nodes = [node("ReduceMax", ["table", "axes"], ["shape"], keepdims=0), node("Reshape", ["x", "shape"], ["r"])]
    feeds = {"x": normal(24), "table": np.zeros((40 if computed else 1, 2), np.int64)}
    model = make_model([*nodes, node("Transpose", ["r"], ["y"])], feeds, constants={"axes": ints(0)})
    session = open_session(model, provider)
    for shape in [(4, 6), (4, 6), (6, 4), (1, 24), (4, 6)]:
        feeds["table"][0] = shape
        assert_close(session.run(None, feeds), [feeds["x"].reshape(shape).T])
