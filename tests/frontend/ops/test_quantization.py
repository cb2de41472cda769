import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ml_dtypes import float4_e2m1fn, float8_e4m3fn, float8_e5m2, int2, int4, uint2, uint4
from onnx.reference import ReferenceEvaluator

from anygpu.errors import InvalidArgument
from tests.quantized import MICROSOFT, codes, scales
from tests.support import CPU, check, make_model, node, normal, open_session, single_node

INTEGERS = [np.uint8, np.int8, np.uint16, np.int16, uint4, int4, uint2, int2]


@st.composite
def granularities(draw):
    """A tensor's shape, its scale's shape, and the attributes that say so."""
    shape = draw(st.lists(st.integers(2, 9), min_size=2, max_size=3))
    axis = draw(st.integers(-len(shape), len(shape) - 1))
    kind = draw(st.sampled_from(["tensor", "axis", "block"]))
    if kind != "block":
        return shape, [shape[axis]] * (kind == "axis"), {"axis": axis}
    block, blocks = draw(st.integers(2, 4)), list(shape)
    blocks[axis] = -(-shape[axis] // block)
    return shape, blocks, {"axis": axis, "block_size": block}


@given(granularities(), st.sampled_from(INTEGERS), st.booleans())
def test_quantize_then_dequantize(provider, granularity, dtype, dynamic):
    shape, scale_shape, attributes = granularity
    nodes = [
        node("QuantizeLinear", ["x", "scale", "zero"], ["q"], **attributes),
        node("DequantizeLinear", ["q", "scale", "zero"], ["y"], **attributes),
    ]
    feeds = {"x": normal(*shape) * 2.0 ** (np.dtype(dtype).itemsize * 8 - 9)}
    constants = {"scale": scales(*scale_shape), "zero": codes(dtype, *scale_shape)}
    check(provider, make_model(nodes, feeds, constants=constants, opset=25, dynamic=dynamic), feeds)


@given(granularities(), st.sampled_from([*INTEGERS, np.int32]), st.sampled_from([np.float32, np.float16]))
def test_dequantize_weights(provider, granularity, dtype, scale_type):
    shape, scale_shape, attributes = granularity
    x, zero = (codes(np.int16, *shape).astype(dtype), None) if dtype == np.int32 else (codes(dtype, *shape), True)
    inputs = [x, scales(*scale_shape, dtype=scale_type), zero and codes(dtype, *scale_shape, seed=1)]
    check(provider, *single_node("DequantizeLinear", inputs, constant=(0, 2), opset=25, **attributes))


EDGES = np.array([0.5, 1.5, 2.5, -0.5, -1.5, 126.5, 127.5, 300, -300, 1e30, -1e30, np.inf, -np.inf], np.float32)
ROWS = {
    "ties and saturation": ("QuantizeLinear", [EDGES, np.float32(1), np.int8(3)], {}),
    "no zero point": ("QuantizeLinear", [EDGES, np.float32(1)], {}),
    "output_dtype": ("QuantizeLinear", [EDGES * 200, np.float32(1)], {"output_dtype": 5}),
    "near ties": (
        "QuantizeLinear",
        [(np.arange(4000, dtype=np.float32) + 0.5) * np.float32(0.37), np.float32(0.37), np.uint16(0)],
        {},
    ),
    "float16": ("QuantizeLinear", [normal(3, 5, dtype=np.float16), np.float16(0.03), np.uint8(100)], {}),
    "Microsoft's, quantise": (
        "QuantizeLinear",
        [normal(3, 5), scales(3), codes(np.int16, 3)],
        {"domain": MICROSOFT, "axis": 0},
    ),
    "Microsoft's, dequantise": (
        "DequantizeLinear",
        [codes(np.uint16, 7), scales(), codes(np.uint16)],
        {"domain": MICROSOFT},
    ),
    "a bias with a zero point": (
        "DequantizeLinear",
        [np.int32([2**24 + 3, -7]), scales(2), np.int32([0, 0])],
        {"axis": 0},
    ),
    "a scale of one entry": ("DequantizeLinear", [codes(np.int8, 2, 3), scales(1), codes(np.int8, 1)], {}),
    "dynamic": ("DynamicQuantizeLinear", [normal(3, 70)], {"outputs": 3}),
    "dynamic, positive": ("DynamicQuantizeLinear", [scales(9)], {"outputs": 3}),
    "dynamic, negative": ("DynamicQuantizeLinear", [-scales(9)], {"outputs": 3}),
    "dynamic, zeros": ("DynamicQuantizeLinear", [np.zeros(5, np.float32)], {"outputs": 3}),
}


@pytest.mark.parametrize(("operator", "inputs", "attributes"), ROWS.values(), ids=ROWS)
def test_rows(provider, operator, inputs, attributes):
    check(provider, *single_node(operator, inputs, **attributes))


@pytest.mark.parametrize(("dtype", "saturate"), [(float8_e4m3fn, 1), (float8_e5m2, 0), (float4_e2m1fn, 1)])
def test_narrow_floats_run_through_the_cpu_provider(provider, dtype, saturate):
    nodes = [
        node("QuantizeLinear", ["x", "scale", "zero"], ["q"], saturate=saturate),
        node("DequantizeLinear", ["q", "scale", "zero"], ["y"]),
    ]
    feeds = {"x": np.float32([0.3, -1.7, 5, 1e3, -1e6])}
    model = make_model(nodes, feeds, constants={"scale": np.float32(2), "zero": np.zeros((), dtype)}, opset=25)
    check(provider, model, feeds, ReferenceEvaluator(model).run(None, feeds), fallback=True)


@pytest.mark.parametrize(
    ("inputs", "attributes", "message"),
    [
        ([normal(2, 3), scales(2)], {}, "axis 1 needs 3 scales"),
        ([normal(2, 3), scales(2, 3)], {}, "without block_size"),
        ([normal(2, 8), scales(2, 3)], {"block_size": 4}, r"need a scale of shape \[2, 2\]"),
        ([normal(2, 3), scales(3), codes(np.int8, 2)], {}, "needs the scale's shape"),
        ([normal(2, 3), scales(), np.int8(0)], {"output_dtype": 2}, "unlike the zero point"),
    ],
)
def test_bad_parameters(inputs, attributes, message):
    model, feeds = single_node("QuantizeLinear", inputs, **attributes)
    with pytest.raises(InvalidArgument, match=message):
        open_session(model, CPU).run(None, feeds)
