import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anygpu.errors import InvalidArgument
from tests.quantized import MICROSOFT, codes, fewer_examples, scales
from tests.support import CPU, check, normal, open_session, oracle, single_node

U8, S8 = np.uint8, np.int8
BYTES = st.sampled_from([U8, S8])


def shifted(x, zero):
    return x.astype(np.int32) - (0 if zero is None else zero)


@fewer_examples
@given(
    shapes=st.sampled_from([((), ()), ((2,), ()), ((2, 1), (3,))]),
    sizes=st.tuples(st.sampled_from([1, 7, 70]), st.sampled_from([1, 6, 32, 100]), st.sampled_from([1, 5, 36, 68])),
    types=st.tuples(BYTES, BYTES),
    zeros=st.sampled_from(["none", "tensor", "line"]),
    constant=st.sampled_from([(), (1, 3)]),
)
def test_matmul_integer(provider, shapes, sizes, types, zeros, constant):
    rows, depth, width = sizes
    a, b = codes(types[0], *shapes[0], rows, depth), codes(types[1], *shapes[1], depth, width, seed=1)
    a_zero = None if zeros == "none" else codes(types[0], *[rows] * (zeros == "line"))
    b_zero = None if zeros == "none" else codes(types[1], *[width] * (zeros == "line"), seed=1)
    expected = shifted(a, None if a_zero is None else a_zero.reshape(-1, 1)) @ shifted(b, b_zero)
    model, feeds = single_node("MatMulInteger", [a, b, a_zero, b_zero], constant=constant, dynamic=not constant)
    check(provider, model, feeds, [expected])


def test_sums_are_exact_beyond_float32(provider):
    a, b = codes(U8, 2, 5000) // 16, codes(S8, 5000, 3) // 16 - 120
    expected = shifted(a, U8(255)) @ shifted(b, S8(127))
    assert expected.min() > 2**28
    check(provider, *single_node("MatMulInteger", [a, b, U8(255), S8(127)], constant=(1, 3)), [expected])


@st.composite
def convolutions(draw):
    """The shapes of an input and a filter, and attributes."""
    count, group = draw(st.integers(1, 2)), draw(st.sampled_from([1, 1, 2]))
    depth, filters = draw(st.sampled_from([1, 3, 8, 32])), draw(st.sampled_from([1, 4, 18]))

    def per_axis(low, high, times=1):
        return draw(st.lists(st.integers(low, high), min_size=count * times, max_size=count * times))

    attributes = {"group": group, "strides": per_axis(1, 2), "dilations": per_axis(1, 2), "pads": per_axis(0, 2, 2)}
    return [2, depth * group, *per_axis(5, 9)], [filters * group, depth, *per_axis(1, 3)], attributes


@fewer_examples
@given(convolutions(), st.tuples(BYTES, BYTES), st.booleans(), st.sampled_from([(), (1, 2, 3)]))
def test_conv_integer(provider, convolution, types, symmetric, constant):
    x_shape, w_shape, attributes = convolution
    inputs = [codes(types[0], *x_shape), codes(types[1], *w_shape), codes(types[0], seed=2)]
    inputs.append(None if symmetric else codes(types[1], seed=3))
    # On x86 the oracle's ConvInteger saturates sums of mixed types. Its float Conv is exact at these sizes.
    floats = [shifted(*inputs[place::2]).astype(np.float32) for place in (0, 1)]
    expected = oracle(*single_node("Conv", floats, **attributes))[0].astype(np.int32)
    check(provider, *single_node("ConvInteger", inputs, constant=constant, **attributes), [expected])


@fewer_examples
@given(convolutions(), BYTES, st.booleans(), st.booleans())
def test_qlinear_conv(provider, convolution, dtype, per_filter, bias):
    x_shape, w_shape, attributes = convolution
    each = w_shape[:1] * per_filter
    x = [codes(dtype, *x_shape), scales(), codes(dtype)]
    w = [codes(dtype, *w_shape) // 2, scales(*each, seed=1), np.full(each, 64 * (dtype == U8), dtype)]
    inputs = [*x, *w, np.float32(0.7), dtype(20), codes(np.int16, w_shape[0]).astype(np.int32) if bias else None]
    check(provider, *single_node("QLinearConv", inputs, constant=range(1, 9), **attributes))


A, B, SMALL_B = codes(U8, 2, 5, 24), codes(U8, 24, 9), codes(S8, 24, 9) // 2
ROWS = {
    "vectors": ("MatMulInteger", [codes(U8, 24), codes(U8, 24, seed=1), U8(3), U8(200)]),
    "requantised": ("QLinearMatMul", [A, scales(), U8(120), B, scales(seed=1), U8(131), np.float32(0.5), U8(99)]),
    "by column": ("QLinearMatMul", [A, scales(), U8(120), B, scales(9), codes(U8, 9), np.float32(2), U8(99)]),
    "to float": ("MatMulIntegerToFloat", [A, B, scales(1), scales(9), U8([7]), codes(U8, 9), normal(9)]),
    "to float, no zero points": ("MatMulIntegerToFloat", [A, SMALL_B, scales(), scales(seed=1)]),
    "dynamic": ("DynamicQuantizeMatMul", [normal(2, 5, 24), SMALL_B, scales(9), None, normal(9)]),
    "dynamic, zero point": ("DynamicQuantizeMatMul", [normal(5, 24), B, scales(), U8(100)]),
}


@pytest.mark.parametrize(("operator", "inputs"), ROWS.values(), ids=ROWS)
def test_rows(provider, operator, inputs):
    domain = "" if operator in ("MatMulInteger", "QLinearMatMul") else MICROSOFT
    check(provider, *single_node(operator, inputs, constant=range(1, 8), domain=domain))


@pytest.mark.parametrize(
    ("operator", "inputs", "message"),
    [
        ("MatMulInteger", [A.astype(np.int16), B], "int16"),
        ("MatMulInteger", [A, B, S8(0)], "must have one type"),
        ("MatMulInteger", [A, B, None, codes(U8, 24, 1)], "not one number for each column"),
        ("ConvInteger", [A, codes(U8, 3, 5, 1), codes(U8, 5)], "must be one number"),
    ],
)
def test_bad_operands(operator, inputs, message):
    model, feeds = single_node(operator, inputs)
    with pytest.raises(InvalidArgument, match=message):
        open_session(model, CPU).run(None, feeds)
