"""The convolution kernels, against their plain twins and ONNX Runtime."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.limits import profiled
from tests.support import (
    CPU,
    WEBGPU,
    assert_close,
    check,
    labels_of,
    make_model,
    node,
    normal,
    open_session,
    oracle,
    plans_of,
    single_node,
)


def convolution(x, w, *, dynamic=False, **attributes):
    """Between transposes, so that the kernel reads and writes channels-last, as it does inside a network."""
    rank = x.ndim
    nodes = [
        node("Transpose", ["x"], ["first"], perm=[0, rank - 1, *range(1, rank - 1)]),
        node("Conv", ["first", "w", "b"], ["c"], **attributes),
        node("Transpose", ["c"], ["y"], perm=[0, *range(2, rank), 1]),
    ]
    constants = {"w": w, "b": normal(len(w), dtype=w.dtype)}
    return make_model(nodes, {"x": x}, constants=constants, dynamic=dynamic and {"x": range(rank - 1)}), {"x": x}


def run(model, feeds, compute_units=None, **options):
    session = open_session(model, WEBGPU, compute_units=compute_units, **options)
    return session.run(None, feeds), " ".join(labels_of(session))


def check_grouped(model, feeds, span):
    expected = oracle(model, feeds)
    # The span of a thread follows from how many results each compute unit gets.
    fast, kernels = run(model, feeds, expected[0].size / (4096 * span) * 0.99)
    plain, plain_kernels = run(model, feeds, disableFastPaths="grouped_conv,tiled_matmul,vectorized_loads")
    assert "grouped_conv" in kernels
    assert "grouped_conv" not in plain_kernels
    assert_close(fast, expected)
    assert_close(fast, plain)
    check(CPU, model, feeds, expected)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(("width", "stride"), [(3, 1), (4, 2)])
def test_three_depthwise_groups_with_a_2x2_kernel(provider, width, stride, layout):
    inputs = [normal(1, 3, 3, width), normal(3, 1, 2, 2), normal(3)]
    model, feeds = single_node("Conv", inputs, group=3, strides=[stride] * 2)
    check(provider, model, feeds, preferredLayout=layout)


@pytest.mark.parametrize(("channels", "width"), list(product([4, 5, 6, 7], [4, 5, 6, 7])))
def test_every_remainder_of_channels_and_width(channels, width):
    x, w = normal(2, 3, width, channels), normal(channels, 1, 3, 3)
    check_grouped(*convolution(x, w, group=channels, pads=[1, 1, 1, 1]), span=4)


@given(st.data())
def test_grouped(data):
    def pair(least, most):
        return [data.draw(st.integers(least, most)) for _ in range(rank)]

    rank = data.draw(st.sampled_from([2, 2, 1]))
    groups, depth, multiplier = (
        data.draw(st.sampled_from(s)) for s in ([2, 3, 4, 8, 9], [1, 1, 2, 4], [1, 2, 3, 4, 8])
    )
    kernel, strides, dilations = pair(1, 4), pair(1, 3), pair(1, 2)
    sizes = [(k - 1) * d + extra for k, d, extra in zip(kernel, dilations, pair(1, 9))]
    dtype = data.draw(st.sampled_from([np.float32, np.float32, np.float16]))
    x, w = normal(2, *sizes, groups * depth, dtype=dtype), normal(groups * multiplier, depth, *kernel, dtype=dtype)
    attributes = {"group": groups, "strides": strides, "dilations": dilations, "pads": pair(0, 2) + pair(0, 2)}
    model, feeds = convolution(x, w, dynamic=data.draw(st.booleans()), **attributes)
    check_grouped(model, feeds, span=data.draw(st.sampled_from([1, 2, 4])))


@pytest.mark.parametrize(
    ("x", "w", "attributes"),
    [
        ((2, 6, 7, 8), (20, 8, 1, 1), {}),
        ((1, 9, 8, 3), (8, 3, 3, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((1, 5, 6, 8), (36, 4, 3, 2), {"group": 2, "dilations": [2, 1], "pads": [1, 0, 2, 1]}),
        ((2, 11, 5), (6, 5, 3), {"auto_pad": "SAME_LOWER", "strides": [2]}),
        ((1, 4, 5, 3, 4), (6, 2, 2, 3, 2), {"group": 2, "pads": [1, 0, 1, 0, 1, 0]}),
    ],
    ids=["pointwise", "image", "wide groups", "1-D", "3-D"],
)
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_as_a_matrix_product(provider, x, w, attributes, dynamic):
    check(provider, *convolution(normal(*x), normal(*w), dynamic=dynamic, **attributes))


@pytest.mark.parametrize(
    ("size", "pads", "dtype"),
    [((8, 8), [1, 1, 1, 1], np.float32), ((9, 11), [0, 1, 2, 0], np.float32), ((7, 6), [1, 1, 1, 1], np.float16)],
)
def test_winograd(size, pads, dtype):
    x, w = normal(2, *size, 64, dtype=dtype), normal(66, 64, 3, 3, dtype=dtype)
    model, feeds = convolution(x, w, pads=pads, dynamic=True)
    fast, kernels = run(model, feeds, 0.1, disableFastPaths="matrix_units")
    plain, plain_kernels = run(model, feeds, 0.1, disableFastPaths="matrix_units,winograd")
    assert "winograd" in kernels
    assert "winograd" not in plain_kernels
    assert_close(fast, oracle(model, feeds))
    assert_close(fast, plain)


@pytest.mark.parametrize(("bandwidth", "transforms"), [(6e10, False), (3e12, True)])
def test_only_a_large_gpu_holds_a_wide_filter_transformed(bandwidth, transforms):
    model, feeds = convolution(normal(1, 6, 6, 520), normal(512, 520, 3, 3), pads=[1] * 4)
    with profiled(bandwidth=bandwidth):
        results, kernels = run(model, feeds, 0.1)
    assert ("winograd" in kernels) == transforms
    assert_close(results, oracle(model, feeds))


def test_winograd_keeps_nan_and_infinity_in_their_windows():
    x, w = normal(1, 9, 11, 64), normal(64, 64, 3, 3)
    x[0, 0, 0, 5], x[0, 4, 4, 63], x[0, 8, 6, 0], x[0, 8, 8, 1] = np.nan, np.inf, -np.inf, np.inf
    model, feeds = convolution(x, w, pads=[1] * 4)
    results, kernels = run(model, feeds, 0.1)
    assert "winograd" in kernels
    assert_close(results, oracle(model, feeds))


@pytest.mark.parametrize(
    "attributes",
    [
        {"strides": [2, 3], "output_padding": [1, 0], "pads": [1, 0, 0, 1]},
        {"dilations": [2, 3], "group": 2},
        {"strides": [2, 1], "dilations": [3, 2]},
    ],
    ids=str,
)
def test_a_transposed_convolution_carries_nan_only_as_far_as_its_taps(provider, attributes):
    x = normal(1, 4, 5, 4)
    x[0, 0, 1, 1], x[0, 3, 4, 3] = np.nan, np.inf
    check(provider, *single_node("ConvTranspose", [x, normal(4, 3, 3, 2)], constant=[1], dynamic=True, **attributes))


@pytest.mark.parametrize(("depth", "filters", "kernel", "span"), [(4, 4, 3, 4), (8, 8, 3, 1), (8, 12, 4, 2)])
def test_groups_of_whole_quads_load_no_single_element(depth, filters, kernel, span):
    x, w = normal(2, 7, 9, 3 * depth), normal(3 * filters, depth, kernel, kernel)
    model, feeds = convolution(x, w, group=3, pads=[1, 1, 1, 1], strides=[1, 1 + span % 2])
    check_grouped(model, feeds, span)
    (session := open_session(model, WEBGPU)).run(None, feeds)
    ((shader,),) = (plan.shaders for plan in plans_of(session))
    assert "_get(" not in shader.source
