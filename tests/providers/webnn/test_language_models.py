"""What today's language models need beyond attention."""

import numpy as np
import pytest

from tests.experts import SWIGLU, float_mixture, mixture_model, quantized
from tests.support import CPU, assert_close, ints, normal, open_session, oracle, single_node


@pytest.mark.parametrize("largest", [0, 1])
def test_a_short_sort_keeps_ties_in_order_and_nan_above_all(webnn, largest):
    x = np.float32([[1, np.nan, -np.inf, 1, np.inf, np.nan, 0], [2, 2, 2, -0.0, 0, 3, 2]])
    model, feeds = single_node("TopK", [x, ints(5)], outputs=2, constant=[1], largest=largest)
    assert_close(webnn(model).run(None, feeds), open_session(model, CPU).run(None, feeds))


@pytest.mark.parametrize("tokens", [1, 9])
@pytest.mark.parametrize("bits", [0, 4])
def test_mixtures_of_experts(webnn, tokens, bits):
    inputs = quantized(float_mixture(tokens), bits, zeros=True)[0] if bits else float_mixture(tokens)
    model, feeds = mixture_model(inputs, k=2, **SWIGLU)
    assert_close(webnn(model).run(None, feeds), oracle(model, feeds))


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes"),
    [
        ("CausalConvWithState", [normal(1, 4, 5), normal(4, 1, 3), normal(4), normal(1, 4, 2)], {"outputs": 2}),
        ("LinearAttentionGate", [normal(1, 3, 4), normal(4), normal(4, seed=1), normal(1, 3, 4)], {"outputs": 2}),
        ("GatedRMSNorm", [normal(1, 3, 8), normal(4), normal(1, 3, 8, seed=1)], {}),
        ("GatedAdd", [normal(3, 8), normal(3, 8, seed=1), normal(3, 1)], {}),
        (
            "MRotaryEmbedding",
            [normal(1, 2, 2, 8), np.arange(6).reshape(3, 1, 2), normal(6, 4), normal(6, 4, seed=1)],
            {"mrope_section": [2, 1, 1]},
        ),
    ],
)
def test_the_layers_of_hybrid_models(webnn, operator, inputs, attributes):
    model, feeds = single_node(operator, inputs, domain="com.microsoft", **attributes)
    assert_close(webnn(model).run(None, feeds), oracle(model, feeds))
