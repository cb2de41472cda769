import numpy as np
import pytest
from ml_dtypes import int4, uint2
from onnx.reference import ReferenceEvaluator

from tests.quantized import checked_plan, codes, scales
from tests.support import WEBGPU, check, make_model, node, normal

U8, S8 = np.uint8, np.int8


def weights(dtype, shape, parameters=(), *, zero=True, **attributes):
    arrays = {"w": codes(dtype, *shape), "w_scale": scales(*parameters)}
    return arrays | ({"w_zero": codes(dtype, *parameters, seed=1)} if zero else {}), attributes


def qdq(operator, x, w, **attributes):
    """A product with dequantised weights, whose input is dequantised too unless it is a float."""
    constants, feeds = {"scale": scales(), "zero": np.array(37, x.dtype)} | w[0], {"x": x}
    nodes = [
        node("Identity", ["x"], ["a"])
        if x.dtype.kind == "f"
        else node("DequantizeLinear", ["x", "scale", "zero"], ["a"]),
        node("DequantizeLinear", list(w[0]), ["b"], **w[1]),
        node(operator, ["a", "b"], ["y"], **attributes),
    ]
    return make_model(nodes, feeds, constants=constants, opset=25), feeds


IMAGE, BYTES, FLOATS = codes(U8, 1, 8, 5, 5), codes(S8, 2, 3, 64), normal(2, 3, 64)
# A model, and how its weights should lie on the device: in words of the two quantised products, or as plain bytes.
ROWS = {
    "conv": (qdq("Conv", IMAGE, weights(S8, (32, 8, 3, 3), [32], axis=0, zero=False), pads=[1] * 4), "int32"),
    "conv, zero points": (qdq("Conv", IMAGE, weights(U8, (32, 8, 3, 3), [32], axis=0), strides=[2, 2]), "int32"),
    "matmul": (qdq("MatMul", BYTES, weights(S8, (64, 40), [40])), "int32"),
    "gemm": (qdq("Gemm", BYTES[0], weights(U8, (40, 64), [40], axis=0), transB=1), "int32"),
    "weights only, by column": (qdq("MatMul", FLOATS, weights(S8, (64, 40), [40])), "uint32"),
    "weights only, one scale": (qdq("MatMul", FLOATS, weights(int4, (64, 40), zero=False)), "uint32"),
    "weights only, blocks": (qdq("MatMul", FLOATS, weights(int4, (64, 40), (2, 40), axis=0, block_size=48)), "uint32"),
    "transposed blocks": (qdq("Gemm", FLOATS[0], weights(uint2, (40, 64), (40, 4), block_size=16), transB=1), "uint32"),
    "scales along the summed axis": (qdq("MatMul", BYTES, weights(S8, (64, 400), [64], axis=0)), "int8"),
    "blocks across columns": (qdq("MatMul", FLOATS, weights(int4, (64, 1200), (64, 75), block_size=16)), "uint8"),
}


@pytest.mark.parametrize(("case", "stored"), ROWS.values(), ids=ROWS)
def test_weights_stay_packed(case, stored):
    model, feeds = case
    _, uploaded = checked_plan(model, feeds, ReferenceEvaluator(model).run(None, feeds))
    assert max(uploaded, key=lambda weight: weight.size).dtype.name == stored


@pytest.mark.parametrize("path", ["qdq_fusion", "packed_dot"])
@pytest.mark.parametrize("name", ["conv", "matmul"])
def test_the_plain_twins(name, path):
    model, feeds = ROWS[name][0]
    check(WEBGPU, model, feeds, ReferenceEvaluator(model).run(None, feeds), disableFastPaths=path)


def test_a_sum_too_long_for_int32_stays_in_floats():
    depth = 50_000
    w = {"w": np.full((depth, 1), 255, U8), "w_scale": np.float32(1)}
    model, feeds = qdq("MatMul", np.full((1, depth), 255, U8), (w, {}))
    check(WEBGPU, model, feeds, [np.full((1, 1), (255 - 37) * 255 * depth * float(scales()), np.float32)])
