import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.calls import FLAG, FLOATS, Call
from tests.support import check, ints, normal, single_node


def _window(call):
    """An input's shape, and attributes of windows that fit in it."""
    count = call.choice(2, 1, 3)
    kernel, strides = call.integers(count, 1, 3), call.integers(count, 1, 3)
    attributes = {"kernel_shape": kernel, "strides": strides}
    dilations = [1] * count
    if call.choice(False, False, True):
        attributes["auto_pad"] = call.choice("SAME_UPPER", "SAME_LOWER", "VALID")
        attributes["strides"] = list(map(min, strides, kernel))  # or ONNX Runtime's padding turns negative
    else:
        dilations = call.integers(count, 1, 2)
        pads = [call.integer(0, size - 1) for size in kernel * 2]
        attributes |= {"dilations": dilations, "pads": pads, "ceil_mode": call.draw(FLAG)}
    spatial = [(size - 1) * gap + 1 + call.integer(0, 4) for size, gap in zip(kernel, dilations)]
    return [call.choice(2, 1, 0), call.choice(3, 4, 1), *spatial], attributes


@given(st.data())
def test_max_pool(provider, data):
    call = Call(data, provider)
    shape, attributes = _window(call)
    x = call.tensor(shape, call.choice(np.float32, np.float16, np.int8))
    call.check("MaxPool", [x], outputs=call.integer(1, 2), storage_order=call.draw(FLAG), **attributes)


@given(st.data())
def test_average_and_lp_pools(provider, data):
    call = Call(data, provider)
    shape, attributes = _window(call)
    x = call.tensor(shape, call.draw(FLOATS))
    if call.choice(True, True, False):
        call.check("AveragePool", [x], count_include_pad=call.draw(FLAG), **attributes)
    else:
        call.check("LpPool", [x], p=call.integer(1, 3), **attributes)


@pytest.mark.parametrize("operator", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
@pytest.mark.parametrize("shape", [(2, 3, 5), (1, 2, 3, 1, 7)])
def test_global_pools(provider, operator, shape):
    check(provider, *single_node(operator, [normal(*shape)], opset=21, dynamic=True))


def test_indices_never_point_into_the_padding(provider):
    x = np.zeros((1, 1, 3), np.uint8)
    model, feeds = single_node("MaxPool", [x], outputs=2, kernel_shape=[2], pads=[1, 0])
    check(provider, model, feeds, [x, ints(0, 0, 1).reshape(x.shape)])
