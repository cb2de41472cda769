import numpy as np
import onnx
import pytest

from anygpu.errors import InvalidGraph
from tests.quantized import MICROSOFT, codes, scales
from tests.support import CPU, check, normal, open_session, oracle, single_node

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


@pytest.mark.parametrize(
    ("dtype", "per_column", "extras", "attributes"),
    [
        (np.int8, False, False, {}),
        (np.uint8, False, True, {"direction": "reverse", "clip": 0.8, "input_forget": 1}),
        (np.int8, True, True, {"direction": "bidirectional"}),
        (np.uint8, True, False, {"activations": ["HardSigmoid", "Softsign", "Tanh"]}),
    ],
)
def test_dynamic_quantize_lstm(provider, dtype, per_column, extras, attributes):
    count, zero = 1 + (attributes.get("direction") == "bidirectional"), 100 if dtype == np.uint8 else 0
    random, shape = np.random.default_rng(0), (count, 12) if per_column else (count,)
    weights = [(random.integers(-60, 60, (count, rows, 12)) + zero).astype(dtype) for rows in (4, 3)]
    state = normal(count, 2, 3) / 4
    optional = [normal(count, 24), np.int32([4, 2]), state, state, normal(count, 9)] if extras else [None] * 5
    parameters = [random.uniform(0.005, 0.01, shape).astype(np.float32), np.full(shape, zero, dtype)]
    inputs = [normal(5, 2, 4), *weights, *optional, *parameters, *parameters]
    attributes |= {"hidden_size": 3, "outputs": 3, "domain": "com.microsoft"}
    model, feeds = single_node("DynamicQuantizeLSTM", inputs, constant=[1, 2, 8, 9, 10, 11], **attributes)
    for actual, expected in zip(open_session(model, provider).run(None, feeds), oracle(model, feeds), strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-3, strict=True)  # it rounds the hidden state to 8 bits


def test_quantized_embed_layer_normalization(provider):
    random = np.random.default_rng(0)
    ids, tables = np.int32([[1, 0, 2], [2, 2, 1]]), [(5, 8), (4, 8), (3, 8), (8,), (8,)]
    inputs = [ids, ids, *(random.integers(0, 255, shape, np.uint8) for shape in tables), np.int32(ids > 0)]
    inputs += [*np.float32([0.01, 0.02, 0.03, 0.01, 0.02]), *np.uint8([120, 130, 90, 3, 128])]
    check(provider, *single_node("QEmbedLayerNormalization", inputs, outputs=2, domain="com.microsoft"))


def test_channels_last_forms(provider):
    x, w = (np.random.default_rng(0).integers(0, 9, shape, np.uint8) for shape in ((1, 5, 4, 3), (2, 3, 2, 2)))
    check(provider, *single_node("NhwcMaxPool", [x], kernel_shape=[2, 3], pads=[1, 0, 0, 1], domain="com.microsoft"))
    unit = [np.float32(1), np.uint8(4)]
    check(provider, *single_node("QLinearConv", [x, *unit, w, *unit, *unit], channels_last=1, domain="com.microsoft"))


@pytest.mark.parametrize(
    "attributes", [{"pads": [1, 0, 2, 1], "strides": [2, 1]}, {"auto_pad": "SAME_UPPER", "group": 2}]
)
def test_channels_last_conv(provider, attributes):
    """ONNX Runtime has it only for GPUs. Its optimiser makes it of a Conv, with these permutes."""
    x, w, bias = normal(2, 4, 6, 5), normal(6, 4 // attributes.get("group", 1), 3, 2), normal(6)
    (expected,) = oracle(*single_node("Conv", [x, w, bias], **attributes))
    x, w, expected = (np.moveaxis(each, 1, 3).copy() for each in (x, w, expected))
    check(provider, *single_node("NhwcConv", [x, w, bias], domain="com.microsoft", **attributes), [expected])
