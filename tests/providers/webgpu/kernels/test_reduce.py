"""Reductions and norms that are large enough for two rounds, against NumPy."""

import numpy as np
import pytest

from tests.support import WEBGPU, assert_close, ints, labels_of, make_model, node, normal, open_session, single_node

FUNCTIONS = {"ReduceMean": np.mean, "ReduceSum": np.sum, "ReduceMax": np.max}


def on_a_small_device(model):
    return open_session(model, WEBGPU, compute_units=2)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("operator", FUNCTIONS)
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((2, 1030, 12), (1,)), ((2, 1030, 3, 4), (1, 3)), ((33, 2, 35, 3, 5), (0, 2, 4)), ((3, 20001), (1,))],
    ids=str,
)
def test_two_rounds(shape, axes, operator, dynamic):
    model, feeds = single_node(operator, [normal(*shape) - 5, ints(*axes)], constant=(1,), dynamic=dynamic)
    session = on_a_small_device(model)
    for x in [feeds["x0"], *[feeds["x0"][:, 1:]] * dynamic]:
        expected = FUNCTIONS[operator](x.astype(np.float64), axes, keepdims=True).astype(np.float32)
        assert_close(session.run(None, {"x0": x})[0], expected)
    assert labels_of(session)[:2] == ["reduce", "reduce"]


@pytest.mark.parametrize("dynamic", [False, {"x": [0, 2, 3]}], ids=["static", "dynamic"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("groups", [1, 2, 3, 6])
def test_a_group_norm_in_channels_last(groups, dtype, dynamic):
    x, scale, bias = normal(2, 6, 35, 31, dtype=dtype) + 8, normal(6, dtype=dtype), normal(6, dtype=dtype, seed=1)
    nodes = [
        node("Conv", ["x", "identity"], ["same"]),
        node("GroupNormalization", ["same", "scale", "bias"], ["y"], num_groups=groups),
    ]
    constants = {"identity": np.eye(6, dtype=dtype).reshape(6, 6, 1, 1), "scale": scale, "bias": bias}
    session = on_a_small_device(make_model(nodes, {"x": x}, constants=constants, opset=21, dynamic=dynamic))
    rows = x.astype(np.float64).reshape(2, groups, -1)
    unit = ((rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 1e-5)).reshape(x.shape)
    assert_close(session.run(None, {"x": x})[0], (unit * scale[:, None, None] + bias[:, None, None]).astype(dtype))
    assert labels_of(session).count("reduce") == (0 if groups == 1 else 4)
