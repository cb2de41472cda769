import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import anygpu
from tests.support import assert_close, check, ints, normal, open_session, oracle, single_node


def microsoft(operator, inputs, **attributes):
    return single_node(operator, inputs, domain="com.microsoft", **attributes)


def mask_of(kind, queries, keys):
    """For a batch of 2."""
    ends = np.int32([keys, max(keys - 2, 1)])
    raw = (np.arange(keys) < ends[:, None]).astype(np.int32)
    masks = {
        "ends": ends,
        "ends and starts": np.int32([*ends, keys // 2, 0]),
        "per key": raw,
        "per pair": (normal(2, queries, keys) > 0).astype(np.int32) | (np.arange(keys) == 0),
    }
    return masks.get(kind)


@settings(max_examples=6)
@given(
    heads_first=st.booleans(),
    interleaved=st.integers(0, 1),
    turned=st.sampled_from([0, 4, 8]),
    positions=st.sampled_from([ints(2), ints(5, 0, 3, 1, 1, 8).reshape(2, 3)]),
)
def test_rotary_embedding(provider, heads_first, interleaved, turned, positions):
    x, table = normal(2, 2, 3, 8) if heads_first else normal(2, 3, 16), normal(9, (turned or 8) // 2)
    attributes = {"interleaved": interleaved, "rotary_embedding_dim": turned, "num_heads": 2 * bool(turned)}
    check(provider, *microsoft("RotaryEmbedding", [x, positions, np.cos(table), np.sin(table)], **attributes))


@settings(max_examples=10)
@given(
    queries=st.sampled_from([1, 5]),
    past=st.sampled_from([None, 3]),
    mask=st.sampled_from([None, "ends", "per key", "per pair"]),
    biased=st.booleans(),
    score_bias=st.sampled_from([None, (1, 2), (2, 1)]),
    unidirectional=st.integers(0, 1),
    scale=st.sampled_from([0.0, 0.7]),
    dynamic=st.booleans(),
)
def test_multi_head_attention(provider, queries, past, mask, biased, score_bias, unidirectional, scale, dynamic):
    keys = queries + (past or 0)
    inputs = [
        *(normal(2, queries, 16, seed=seed) for seed in range(3)),
        normal(48) if biased else None,
        mask_of(mask, queries, keys),
        score_bias and normal(*score_bias, queries, keys),
        *(past and normal(2, 2, past, 8, seed=seed) for seed in range(2)),
    ]
    attributes = {"num_heads": 2, "unidirectional": unidirectional, "scale": scale, "mask_filter_value": -20.0}
    check(provider, *microsoft("MultiHeadAttention", inputs, outputs=3 if past else 1, dynamic=dynamic, **attributes))


@pytest.mark.parametrize(
    ("inputs", "outputs"),
    [
        ([normal(2, 3, 16), normal(2, 7, 16), normal(2, 7, 10), normal(42)], 1),
        ([normal(2, 3, 16), normal(2, 2, 7, 8), normal(2, 2, 7, 8, seed=1), normal(48)], 1),
        ([*(normal(2, 3, 16, seed=seed) for seed in range(3)), None, mask_of("per key", 3, 3)], 4),
    ],
    ids=["cross", "cached cross", "scores"],
)
def test_multi_head_attention_forms(provider, inputs, outputs):
    model, feeds = microsoft("MultiHeadAttention", inputs, outputs=outputs, num_heads=2)
    model.graph.output[-1].type.tensor_type.elem_type = onnx.TensorProto.FLOAT  # the scores' type cannot be inferred
    check(provider, model, feeds)


def test_packed_inputs_equal_separate_ones(provider):
    packed = normal(2, 5, 2, 3, 8)
    separate = [packed[:, :, :, place].reshape(2, 5, 16) for place in range(3)]
    expected = oracle(*microsoft("MultiHeadAttention", separate, num_heads=2))
    check(provider, *microsoft("MultiHeadAttention", [packed], num_heads=2), expected)
    check(provider, *microsoft("MultiHeadAttention", [separate[0], packed[:, :, :, 1:]], num_heads=2), expected)


@pytest.mark.parametrize("beams", [None, np.int32([[[1, 0, 1, 0, 0, 0], [1, 1, 0, 0, 0, 0]]])])
def test_a_buffer_with_room_equals_an_exact_past(provider, beams):
    new, buffers = [normal(2, 1, 16, seed=seed) for seed in range(3)], [normal(2, 2, 6, 8, seed=s) for s in range(2)]
    chosen = np.arange(2).reshape(2, 1, 1, 1) if beams is None else beams[0, :, None, :3, None]
    exact = [np.take_along_axis(buffer[:, :, :3], chosen, 0) for buffer in buffers]
    y, *presents = oracle(*microsoft("MultiHeadAttention", [*new, *[None] * 3, *exact], outputs=3, num_heads=2))
    filled = [np.concatenate([b[:, :, :3], p[:, :, 3:], b[:, :, 4:]], 2) for b, p in zip(buffers, presents)]
    inputs = [*new, *[None] * 3, *buffers, np.int32([3]), beams]
    check(provider, *microsoft("MultiHeadAttention", inputs, outputs=3, num_heads=2), [y, *filled])


@settings(max_examples=8)
@given(
    past=st.sampled_from([None, 3]),
    mask=st.sampled_from([None, "ends", "ends and starts", "per key", "per pair"]),
    score_bias=st.booleans(),
    unidirectional=st.integers(0, 1),
    narrow_value=st.booleans(),
)
def test_attention(provider, past, mask, score_bias, unidirectional, narrow_value):
    keys, sizes = 4 + (past or 0), [16, 16, 6 if narrow_value and not past else 16]
    inputs = [
        normal(2, 4, 10),
        normal(10, sum(sizes)) / 3,
        normal(sum(sizes)),
        mask_of(mask, 4, keys),
        past and normal(2, 2, 2, past, 8),
        normal(1, 2, 4, keys) if score_bias and not past else None,
    ]
    attributes = {
        "num_heads": 2,
        "unidirectional": unidirectional,
        "qkv_hidden_sizes": sizes,
        "mask_filter_value": -20.0,
    }
    check(provider, *microsoft("Attention", inputs, constant=[1, 2], outputs=2 if past else 1, **attributes))


def test_attention_with_rotary_and_a_shared_buffer(provider):
    x, weights, buffer = normal(1, 2, 10), normal(10, 48) / 3, normal(2, 1, 2, 6, 8)
    q, k, v = np.split(x @ weights, 3, -1)
    angles = np.float32(np.arange(5)[:, None] / 10000 ** (np.arange(4) / 4))
    inputs = [q, k, v, *buffer[:, :, :, :3], np.int32([4]), np.int32(5), np.cos(angles), np.sin(angles)]
    inputs[:2] = [oracle(*microsoft("RotaryEmbedding", [part, ints(3), *inputs[-2:]]))[0] for part in (q, k)]
    y, *presents = oracle(*microsoft("GroupQueryAttention", inputs[:7], outputs=3, num_heads=2, kv_num_heads=2))
    attributes = {"num_heads": 2, "unidirectional": 1, "do_rotary": 1, "past_present_share_buffer": 1}
    inputs = [x, weights, None, None, buffer, None, np.int32([3])]
    model, feeds = microsoft("Attention", inputs, outputs=2, **attributes)
    actual = open_session(model, provider).run(None, feeds)
    assert_close(actual, [y, np.concatenate([presents, buffer[:, :, :, 5:]], 3)])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([normal(2, 3, 15)] * 3, "15 does not divide into 2 heads"),
        ([normal(2, 3, 16), normal(2, 4, 16), normal(2, 5, 16)], "do not fit keys"),
        ([*[normal(2, 3, 16)] * 3, None, np.int32([1, 1, 1])], "does not fit a batch of 2"),
        ([*[normal(2, 3, 16)] * 3, None, None, normal(1, 1, 3, 4)], "does not broadcast to the scores"),
        ([*[normal(2, 3, 16)] * 3, *[None] * 3, *[normal(2, 2, 4, 8)] * 2, np.int32([2])], "5 tokens do not fit"),
    ],
)
def test_bad_input(provider, inputs, message):
    model, feeds = microsoft("MultiHeadAttention", inputs, num_heads=2)
    with pytest.raises(anygpu.InvalidArgument, match=message):
        open_session(model, provider).run(None, feeds)
