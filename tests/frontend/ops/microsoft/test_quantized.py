import numpy as np
import onnx
import pytest

from anygpu.errors import InvalidGraph
from tests.quantized import MICROSOFT, codes, scales
from tests.support import CPU, check, normal, open_session, single_node

U8, S8, F32 = np.uint8, np.int8, np.float32
X = [codes(U8, 2, 3, 6, 5), F32(0.0313), U8(120)]
OTHER = [codes(U8, 2, 3, 6, 5, seed=1), F32(0.0171), U8(90)]
SIGNED = [codes(S8, 4, 7), F32(0.0313), None]
RESULT, FRACTION = [F32(0.0477), U8(100)], [F32(1 / 256), U8(0)]
GEMM = [codes(U8, 5, 24), F32(0.02), U8(120), codes(U8, 9, 24), scales(9), codes(U8, 9)]
ATTENTION = [codes(U8, 2, 5, 16), codes(S8, 16, 48) // 2, normal(48), F32(0.002), scales(48), np.int32([5, 3]), U8(99)]
WINDOW = {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1], "strides": [2, 1]}

ROWS = [
    ("QLinearAdd", [*X, codes(U8, 3, 1, 1), *OTHER[1:], *RESULT], {}),
    ("QLinearMul", [*X, *OTHER, *RESULT], {}),
    ("QLinearWhere", [normal(2, 3, 6, 5) > 0, *X, *OTHER, *RESULT], {}),
    ("QLinearConcat", [*RESULT, *X, *OTHER], {"axis": -3}),
    ("QLinearSigmoid", [*X, *FRACTION], {}),
    ("QLinearLeakyRelu", [*SIGNED, F32(0.0477), S8(-5)], {"alpha": 0.2}),
    ("QLinearGlobalAveragePool", [*X, *RESULT], {}),
    ("QLinearGlobalAveragePool", [*X, *RESULT], {"channels_last": 1}),
    ("QLinearAveragePool", [*X, *RESULT], WINDOW),
    ("QLinearAveragePool", [*X, *RESULT], {**WINDOW, "channels_last": 1, "count_include_pad": 1}),
    ("QGemm", GEMM, {"transB": 1, "alpha": 0.5}),
    ("QGemm", [*GEMM, codes(np.int16, 9).astype(np.int32), F32(1.3), U8(128)], {"transB": 1}),
    ("QAttention", ATTENTION, {"num_heads": 2}),
]


@pytest.mark.parametrize(("operator", "inputs", "attributes"), ROWS, ids=[row[0] for row in ROWS])
def test_rows(provider, operator, inputs, attributes):
    check(provider, *single_node(operator, inputs, constant=range(1, 9), domain=MICROSOFT, **attributes))


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax(provider, opset):
    model, feeds = single_node("QLinearSoftmax", [*X, *FRACTION], constant=range(1, 5), domain=MICROSOFT, axis=2)
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("opset", opset))
    check(provider, model, feeds)


@pytest.mark.parametrize(("inputs", "message"), [(X, "needs 5 inputs"), ([*X, None, U8(0)], "a scale is missing")])
def test_missing_inputs(inputs, message):
    model, feeds = single_node("QLinearSigmoid", inputs, domain=MICROSOFT)
    with pytest.raises(InvalidGraph, match=message):
        open_session(model, CPU).run(None, feeds)
