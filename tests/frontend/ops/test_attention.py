import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

import anygpu
from tests.support import assert_close, check, ints, normal, open_session, single_node, trace_count

Q = normal(2, 2, 3, 8)


@settings(max_examples=8)
@given(
    queries=st.sampled_from([1, 11]),
    groups=st.sampled_from([1, 4]),
    cache=st.sampled_from([None, "past", "padded"]),
    mask=st.sampled_from([None, normal(4, 1, 13), normal(2, 1, 1, 12) > 0]),
    attributes=st.fixed_dictionaries(
        {
            "is_causal": st.integers(0, 1),
            "left_window_size": st.sampled_from([-1, 0, 5]),
            "right_window_size": st.sampled_from([-1, 2]),
            "softcap": st.sampled_from([0.0, 2.0]),
        }
    ),
)
def test_attention_matches_the_reference(provider, queries, groups, cache, mask, attributes):
    k, v = normal(2, groups, 13, 8), normal(2, groups, 13, 12)
    new, past = ([x[:, :, part] for x in (k, v)] for part in (slice(2, None), slice(2)))
    inputs = [*new, mask, *past] if cache == "past" else [k, v, mask, None, None, cache and ints(12, 4)]
    model, feeds = single_node("Attention", [normal(2, 4, queries, 8), *inputs], opset=25, **attributes)
    check(provider, model, feeds, ReferenceEvaluator(model).run(None, feeds))


def test_one_trace_serves_every_length(provider):
    def of_length(length):
        inputs = [normal(1, length, 16, seed=seed) for seed in range(3)]
        open_axes = dict.fromkeys(["x0", "x1", "x2"], (1,))
        return single_node("Attention", inputs, opset=23, dynamic=open_axes, q_num_heads=2, kv_num_heads=2, is_causal=1)

    session = open_session(of_length(9)[0], provider)
    for model, feeds in map(of_length, [9, 16, 33, 64]):
        assert_close(session.run(None, feeds), ReferenceEvaluator(model).run(None, feeds))
    assert trace_count(session) == 1


@pytest.mark.parametrize(
    ("operator", "inputs", "message"),
    [
        ("Attention", [Q, normal(2, 2, 3, 4), Q], "do not fit queries"),
        ("Attention", [Q, Q, Q, normal(2, 3)], "does not broadcast to the scores"),
        ("Attention", [Q, Q, Q, None, Q], "go together"),
        ("RotaryEmbedding", [Q, normal(2, 3, 3), normal(2, 3, 3)], "must be half of 8"),
        ("RotaryEmbedding", [Q, normal(5, 4), normal(5, 4), ints(0, 1, 5, 0, 1, 2).reshape(2, 3)], "out of range"),
    ],
)
def test_bad_input(provider, operator, inputs, message):
    model, feeds = single_node(operator, inputs, opset=23)
    with pytest.raises(anygpu.InvalidArgument, match=message):
        open_session(model, provider).run(None, feeds)
