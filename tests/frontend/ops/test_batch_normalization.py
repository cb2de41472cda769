import numpy as np
import onnx
import pytest

import anygpu
from tests.support import WEBGPU, assert_close, check, make_model, node, normal, open_session, plans_of, single_node

SHAPES = [(5,), (2, 4), (1, 2), (2, 3, 5), (2, 8, 3, 3), (2, 3, 2, 3, 4)]


def parameters(shape, dtype=np.float32):
    scale, bias, mean, deviation = (normal(*shape, seed=seed) for seed in range(1, 5))
    return [array.astype(dtype) for array in (scale, bias, mean, deviation**2 + 0.1)]


def channels(shape):
    return shape[1:2] or (1,)


def normalized(x, scale, bias, mean, variance, epsilon=1e-5):
    def along_channels(array):
        return array.astype(np.float64).reshape(array.shape + (1,) * max(x.ndim - 1 - array.ndim, 0))

    scale, bias, mean, variance = map(along_channels, (scale, bias, mean, variance))
    return ((x - mean) / np.sqrt(variance + epsilon) * scale + bias).astype(x.dtype)


@pytest.fixture(
    params=[("cpu", None), ("webgpu", "NHWC"), ("webgpu", "NCHW")], ids=lambda case: "-".join(map(str, case))
)
def where(request):
    """A provider and its options."""
    layout = request.param[1]
    return (WEBGPU, {"preferredLayout": layout}) if layout else ("CPUExecutionProvider", {})


@pytest.mark.parametrize("opset", [7, 9, 14, 15, onnx.defs.onnx_opset_version()])
def test_opsets(provider, opset):
    inputs = [normal(2, 3, 4, 5), *parameters((3,))]
    model, feeds = single_node("BatchNormalization", inputs, opset=opset, epsilon=0.01)
    check(provider, model, feeds, [normalized(*inputs, 0.01)])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_ranks_and_layouts(where, shape, dtype):
    inputs = [normal(*shape, dtype=dtype), *parameters(channels(shape), dtype)]
    model, feeds = single_node("BatchNormalization", inputs, constant=(1, 2, 3, 4))
    check(where[0], model, feeds, [normalized(*inputs)], **where[1])


@pytest.mark.parametrize("shape", [(2, 3, 5), (2, 3, 2, 4)], ids=str)
def test_parameters_for_every_place(where, shape):
    model, feeds = single_node("BatchNormalization", [normal(*shape), *parameters(shape[1:])], opset=7, spatial=0)
    check(where[0], model, feeds, **where[1])


def test_float16_data_with_float32_parameters(provider):
    inputs = [normal(2, 3, 4, dtype=np.float16), *parameters((3,))]
    check(provider, *single_node("BatchNormalization", inputs, opset=15), [normalized(*inputs)])


def test_two_nodes_that_differ_only_in_epsilon(provider):
    names = ["x", "scale", "bias", "mean", "variance"]
    nodes = [node("BatchNormalization", names, [f"y{n}"], epsilon=epsilon) for n, epsilon in enumerate([1e-5, 0.5])]
    feeds = dict(zip(names, [normal(2, 4, 3, 3), *parameters((4,))]))
    check(provider, make_model(nodes, feeds, ["y0", "y1"]), feeds)


def after_convolution(operator, dtype, outputs):
    w = normal(*((8, 2, 3, 3) if operator == "Conv" else (4, 4, 3, 3)), dtype=dtype)
    constants = {"w": w, "b": normal(8, dtype=dtype)} | dict(zip("stmv", parameters((8,), dtype)))
    nodes = [node(operator, ["x", "w", "b"], ["c"], group=2), node("BatchNormalization", ["c", *"stmv"], ["y"])]
    feeds = {"x": normal(2, 4, 5, 6, dtype=dtype)}
    return make_model(nodes, feeds, outputs, constants), feeds


@pytest.mark.parametrize("outputs", [["y"], ["y", "c"]], ids=["folded", "shared"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
def test_after_a_convolution(where, operator, dtype, outputs):
    check(where[0], *after_convolution(operator, dtype, outputs), **where[1])


def test_folding_leaves_one_dispatch_with_a_filter_and_a_bias():
    model, feeds = after_convolution("Conv", np.float32, ["y"])
    session = open_session(model, WEBGPU)
    session.run(None, feeds)
    (plan,) = plans_of(session)
    assert len(plan.dispatches) == 1
    assert [buffer.kind for buffer in plan.buffers].count("weight") == 2


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("shape", [(6, 4), (3, 4, 5, 6)], ids=str)
@pytest.mark.parametrize(("opset", "outputs"), [(9, 5), (14, 3), (15, 3)])
def test_training(where, opset, outputs, shape, dtype):
    x, (scale, bias, mean, variance) = normal(*shape, dtype=dtype) + 2, parameters((4,), dtype)
    mode = {"training_mode": 1} if opset >= 14 else {}
    inputs = [x, scale, bias, mean, variance]
    model, feeds = single_node("BatchNormalization", inputs, outputs=outputs, opset=opset, momentum=0.7, **mode)
    axes = (0, *range(2, x.ndim))
    seen_mean, seen_variance = x.mean(axes, np.float64), x.var(axes, np.float64)
    statistics = [0.7 * mean + 0.3 * seen_mean, 0.7 * variance + 0.3 * seen_variance]
    statistics += [seen_mean, 1 / np.sqrt(seen_variance + 1e-5)]
    expected = [normalized(x, scale, bias, seen_mean, seen_variance), *(s.astype(dtype) for s in statistics)]
    assert_close(open_session(model, where[0], **where[1]).run(None, feeds), expected[:outputs])


@pytest.mark.parametrize("wrong", [(4,), (1,), (3, 1), ()], ids=str)
@pytest.mark.parametrize(("place", "name"), list(enumerate(["scale", "bias", "mean", "variance"], 1)))
def test_a_parameter_of_the_wrong_shape(provider, place, name, wrong):
    inputs = [normal(2, 3, 4), *parameters((3,))]
    inputs[place] = np.ones(wrong, np.float32)
    model, feeds = single_node("BatchNormalization", inputs)
    with pytest.raises(
        anygpu.InvalidArgument, match=rf"BatchNormalization node 'tested': {name} has the shape .* not \[3\]"
    ):
        open_session(model, provider).run(None, feeds)
