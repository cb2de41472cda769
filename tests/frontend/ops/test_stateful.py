import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

from tests.support import check, normal, single_node


def check_with_reference(provider, model, feeds):
    check(provider, model, feeds, ReferenceEvaluator(model).run(None, feeds))


@given(
    rule=st.sampled_from(["linear", "gated", "delta", "gated_delta"]),
    heads=st.sampled_from([(1, 1, 0), (4, 2, 0), (2, 2, 6)]),
    sizes=st.tuples(st.sampled_from([0, 1, 5]), st.sampled_from([1, 7]), st.sampled_from([1, 3])),
    flags=st.tuples(*[st.booleans()] * 4),
    outputs=st.integers(2, 3),
)
def test_linear_attention(provider, rule, heads, sizes, flags, outputs):
    (queries, keys, values), (steps, depth, width), (with_past, fine_decay, shared_beta, dynamic) = heads, sizes, flags
    count = values or keys
    inputs = [
        normal(2, steps, queries * depth),
        normal(2, steps, keys * depth, seed=1) / 2,
        normal(2, steps, count * width, seed=2),
        normal(2, count, depth, width) if with_past else None,
        -np.abs(normal(2, steps, count * (depth if fine_decay else 1))) if "gated" in rule else None,
        np.abs(normal(2, steps, 1 if shared_beta else count)) / 2 if "delta" in rule else None,
    ]
    attributes = {"q_num_heads": queries, "kv_num_heads": keys, "v_num_heads": values, "update_rule": rule}
    model, feeds = single_node("LinearAttention", inputs, outputs=outputs, opset=29, dynamic=dynamic, **attributes)
    check_with_reference(provider, model, feeds)


@pytest.mark.parametrize(
    ("length", "kernel", "dilation", "activation"),
    [(5, 4, 1, "silu"), (1, 3, 2, "none"), (0, 2, 1, "none"), (3, 1, 1, "swish")],
)
@pytest.mark.parametrize("with_past", [False, True])
def test_causal_conv_with_state(provider, length, kernel, dilation, activation, with_past):
    past = normal(2, 3, (kernel - 1) * dilation) if with_past else None
    inputs = [normal(2, 3, length), normal(3, 1, kernel), normal(3), past]
    attributes = {"dilation": dilation, "activation": activation, "opset": 29, "dynamic": with_past}
    check_with_reference(provider, *single_node("CausalConvWithState", inputs, outputs=2, **attributes))
