"""Cases that together use every kernel that can run on Direct3D 12 through wgpu."""

from collections import defaultdict
from itertools import chain, zip_longest

import numpy as np

from tests.classical import regressor, support_vector_classifier
from tests.conformance.cases import node_cases
from tests.conformance.outcomes import listed
from tests.providers.webgpu.kernels.test_experts import four_bit_experts
from tests.providers.webgpu.kernels.test_sequential import linear_attention, lstm
from tests.quantized import n_bits_node
from tests.support import WEBGPU, ints, make_model, normal, single_node

SIZE = 200


def node_sample():
    """The operators take turns, each with its largest case first. All these pass on WebGPU without the CPU."""
    by_operator = defaultdict(list)
    for name, case in sorted(node_cases().items(), key=lambda item: (-_input_size(item[1]), item[0])):
        if len(case.model.graph.node) == 1 and (WEBGPU, name) not in listed():
            by_operator[case.model.graph.node[0].op_type].append(name)
    return [*filter(None, chain(*zip_longest(*(by_operator[key] for key in sorted(by_operator)))))][:SIZE]


def _input_size(case):
    return min(sum(x.size for x in case.runs[0][0].values() if isinstance(x, np.ndarray)), 1000)


def _packed(rows):
    constants, feeds = {}, {"x": normal(rows, 256)}
    return make_model([n_bits_node("x", "y", 256, 64, constants)], feeds, constants=constants), feeds


def _attention(queries, keys, **attributes):
    inputs = [normal(1, 2, queries, 64), normal(1, 2, keys, 64), normal(1, 2, keys, 64, seed=1)]
    return single_node("Attention", inputs, opset=23, **attributes)


def _convolution(x, w, **attributes):
    return single_node("Conv", [normal(*x), normal(*w)], constant=[1], pads=[1] * 4, **attributes)


def _appending():
    """Two tokens, since the decoding kernel appends a single one itself."""
    new, past = [normal(1, 2, 16, seed=seed) for seed in range(3)], [normal(1, 2, 9, 8, seed=seed) for seed in (3, 4)]
    inputs, heads = [*new, *past, np.int32([8]), np.int32([9])], {"num_heads": 2, "kv_num_heads": 2}
    return single_node("GroupQueryAttention", inputs, outputs=3, domain="com.microsoft", **heads)


# ONNX's cases are too small for some kernels, and for the tiles that real models take. Open sizes reach a
# shader as uniforms, which changes what FXC takes for uniform control flow.
LARGER = {
    "product": lambda: single_node("MatMul", [normal(512, 64), normal(64, 1024)]),
    "narrow product": lambda: single_node("MatMul", [normal(32, 384), normal(384, 96)]),
    "8-bit product": lambda: single_node(
        "MatMulInteger", [(normal(*shape) * 30).astype(np.int8) for shape in [(70, 64), (64, 40)]]
    ),
    "rows that start inside a word": lambda: single_node(
        "MatMulInteger", [(normal(*shape) * 30).astype(np.int8) for shape in [(30, 70), (70, 36)]]
    ),
    "4-bit product": lambda: _packed(40),
    "4-bit matrix and vector": lambda: _packed(1),
    "4-bit experts for a token": lambda: four_bit_experts(1),
    "4-bit experts for a prompt": lambda: four_bit_experts(40, inner=64, dynamic=True),
    "winograd": lambda: _convolution((1, 64, 96, 96), (64, 64, 3, 3)),
    "depthwise convolution": lambda: _convolution((1, 16, 20, 20), (16, 1, 3, 3), group=16),
    "grouped convolution": lambda: _convolution((1, 16, 20, 20), (16, 4, 3, 3), group=4),
    "causal attention": lambda: _attention(200, 200, is_causal=1),
    "attention in parts": lambda: _attention(1, 2100, dynamic={"x1": [2], "x2": [2]}),
    "appending": _appending,
    "open attention": lambda: _attention(70, 70, is_causal=1, dynamic={"x0": [2], "x1": [2], "x2": [2]}),
    "open product": lambda: single_node("MatMul", [normal(40, 70), normal(70, 36)], dynamic=True),
    "open LSTM": lambda: lstm(12, 5),
    "open linear attention": lambda: linear_attention(7, 37, dynamic={f"x{n}": [1] for n in range(6)}),
    "long sum": lambda: single_node("ReduceSum", [np.abs(normal(3, 5000)), ints(1)], constant=[1], dynamic=True),
    "long softmax": lambda: single_node("Softmax", [normal(3, 5000)], dynamic=True),
    "long sort": lambda: single_node("TopK", [normal(2, 3000), ints(2000)], outputs=2, constant=[1]),
    "long running sum": lambda: single_node(
        "CumSum", [np.abs(normal(2, 3000)), np.int64(1)], constant=[1], dynamic=True
    ),
    "large determinant": lambda: single_node(
        "Det", [np.eye(12, dtype=np.float32) + normal(2, 12, 12) / 10], dynamic=True
    ),
    "forest": lambda: regressor(normal(70, 6), targets=3),
    "forest, a thread for each row": lambda: regressor(normal(70, 6), count=1),
    "distances and coupled probabilities": lambda: support_vector_classifier(normal(70, 3), 4, probabilities=True),
    "many boxes": lambda: single_node(
        "NonMaxSuppression", [np.abs(normal(1, 600, 4)), normal(1, 2, 600), ints(600), np.float32([0.3])]
    ),
}
# A browser does not say which compiler it has, so there the inner loops are written out.
LARGER |= {f"{name}, written out": LARGER[name] for name in ("product", "causal attention")}
