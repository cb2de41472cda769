import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import anygpu
from tests.calls import FLAG, FLOATS, Call
from tests.support import CPU, check, normal, open_session, oracle, single_node

DOMAIN = {"domain": "com.microsoft"}


@settings(max_examples=settings().max_examples // 2)
@given(st.data())
def test_linear_attention(provider, data):
    call = Call(data, provider)
    queries, keys, states = call.choice((2, 2, 4), (4, 2, 2), (2, 2, 2), (4, 1, 2), (2, 4, 4))
    steps, depth, width = call.choice(5, 1), call.choice(8, 3), call.choice(4, 1)
    rule = call.choice("gated_delta", "linear", "gated", "delta")
    inputs = [
        *(call.tensor([2, steps, size]) / 2 for size in (queries * depth, keys * depth, states * width)),
        call.choice(call.tensor([2, states, depth, width]), None),
        -abs(call.tensor([2, steps, states * call.choice(1, depth)])) if "gated" in rule else None,
        abs(call.tensor([2, steps, call.choice(states, 1)])) / 2 if "delta" in rule else None,
    ]
    attributes = {"q_num_heads": queries, "kv_num_heads": states, "scale": call.choice(0.0, 1.0), "update_rule": rule}
    call.check("LinearAttention", inputs, outputs=2, **attributes, **DOMAIN)


@settings(max_examples=settings().max_examples // 2)
@given(st.data())
def test_causal_conv_with_state(provider, data):
    call = Call(data, provider)
    length, taps, dilation, dtype = call.choice(5, 1, 2), call.choice(4, 2, 1), call.choice(1, 2), call.draw(FLOATS)
    last, channels = call.draw(FLAG), call.choice([6], [2, 3])
    x, past = (call.tensor([2, n, *channels] if last else [2, 6, n], dtype) for n in (length, (taps - 1) * dilation))
    inputs = [x, call.tensor([6, 1, taps], dtype), call.choice(call.tensor([6], dtype), None), call.choice(past, None)]
    attributes = {"activation": call.choice("silu", "none"), "dilation": dilation, "channels_last": last}
    call.check("CausalConvWithState", inputs, outputs=2, settings=[1, 2], **attributes, **DOMAIN)


@pytest.mark.parametrize("length", [2, 5])
@pytest.mark.parametrize("operator", ["LinearAttention", "CausalConvWithState"])
def test_a_window_has_the_states_after_the_last_tokens(provider, operator, length):
    if operator == "LinearAttention":
        sequences, others, past = [normal(2, length, 8, seed=seed) for seed in range(3)], [], normal(3, 2, 2, 4, 4)
        attributes = {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": "linear", "outputs": 2, **DOMAIN}
    else:
        sequences, others, past = [normal(2, length, 6)], [normal(6, 1, 3), None], normal(3, 2, 2, 6)
        attributes = {"channels_last": 1, "outputs": 2, **DOMAIN}
    states = np.zeros_like(past)
    for slot, tokens in enumerate(range(length - 2, length + 1)):
        if tokens > 0:
            inputs = [*(x[:, :tokens] for x in sequences), *others, past[-1]]
            y, states[slot] = oracle(*single_node(operator, inputs, **attributes))
    model, feeds = single_node(operator, [*sequences, *others, past], state_window=3, dynamic=True, **attributes)
    check(provider, model, feeds, [y, states])


@pytest.mark.parametrize("name", ["ndim", "state_length", "input_channels", "state_update_capacity"])
def test_cudas_extensions_are_refused_by_name(name):
    model, feeds = single_node("CausalConvWithState", [normal(1, 2, 5), normal(2, 1, 3)], **{name: 2}, **DOMAIN)
    with pytest.raises(anygpu.AnyGpuError, match=f"{name} is"):
        open_session(model, CPU).run(None, feeds)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("outputs", [1, 2])
def test_linear_attention_gate(provider, dtype, outputs):
    inputs = [normal(2, 3, 4, dtype=dtype) * 20, normal(4), normal(4, seed=1), normal(2, 3, 4, dtype=dtype, seed=1)]
    check(provider, *single_node("LinearAttentionGate", inputs[: outputs + 2], outputs=outputs, **DOMAIN))


@settings(max_examples=settings().max_examples // 2)
@given(st.data())
def test_gated_rms_norm(provider, data):
    call = Call(data, provider)
    width, dtype = call.choice(8, 3), call.draw(FLOATS)
    shape = [*call.shape(0, 2), width * call.choice(3, 1)]
    inputs = [call.tensor(each, dtype) for each in (shape, [width], shape)]
    attributes = {"activation": call.choice("silu", "sigmoid", "swish"), "epsilon": call.choice(None, 0.5)}
    call.check("GatedRMSNorm", inputs, settings=[1], **attributes, **DOMAIN)


def test_gated_add(provider):
    x, y, hidden, weight = normal(2, 3, 5), normal(2, 3, 5, seed=1), normal(2, 3, 4), normal(4, 1)
    expected = check(provider, *single_node("GatedAdd", [x, y, 1 / (1 + np.exp(-hidden @ weight))], **DOMAIN))
    check(provider, *single_node("GatedAdd", [x, y, hidden, weight], **DOMAIN), expected)


@settings(max_examples=settings().max_examples // 2)
@given(st.data())
def test_multimodal_rotary_embedding(provider, data):
    call = Call(data, provider)
    sections, spare, dtype = call.choice([3, 3, 2], [1, 0, 4], [4, 1, 1]), call.choice(0, 4), call.draw(FLOATS)
    half, length = sum(sections), call.choice(5, 1)
    depth = 2 * half + spare
    x = call.tensor(call.choice([2, length, 3 * depth], [2, 3, length, depth]), dtype)
    inputs = [x, call.random.integers(0, 9, (3, 2, length)), *(call.tensor([9, half], dtype) for _ in "cs")]
    attributes = {"mrope_layout": call.draw(FLAG), "interleaved": call.draw(FLAG), "scale": call.choice(None, 1.5)}
    attributes |= {"num_heads": 3, "rotary_embedding_dim": 2 * half if spare else 0, "mrope_section": sections}
    call.check("MRotaryEmbedding", inputs, settings=[2, 3], **attributes, **DOMAIN)
