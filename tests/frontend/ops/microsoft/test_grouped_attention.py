import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import anygpu
from tests.support import assert_close, check, ints, normal, open_session, oracle, single_node

OPTIONAL = ["position_ids", "bias", "head_sink", "k_scale", "v_scale", "q_norm", "k_norm", "query_seqlens"]


def grouped(
    *,
    lengths,
    queries,
    cached,
    total=None,
    heads=4,
    groups=2,
    depth=16,
    packed=False,
    turned=0,
    dtype=np.float32,
    **rest,
):
    """`lengths` has each sequence's tokens after this step; `cached` is the past's length, and the rest of it zero."""
    batch, total = len(lengths), total or max(lengths)
    q, k, v = (normal(batch, queries, n * depth, dtype=dtype, seed=s) for s, n in enumerate([heads, groups, groups]))
    used = np.arange(cached)[:, None] < np.reshape(lengths, (-1, 1, 1, 1)) - queries
    past = rest.pop("past", None) or [normal(batch, groups, cached, depth, dtype=dtype, seed=s) * used for s in (3, 4)]
    angles = normal(total + 8, turned // 2)
    inputs = [
        *([np.concatenate([q, k, v], -1), None, None] if packed else [q, k, v]),
        *past,
        np.int32(lengths) - 1,
        np.int32(total),
        *(function(angles).astype(dtype) if turned else None for function in (np.cos, np.sin)),
        *(rest.pop(name, None) for name in OPTIONAL),
    ]
    attributes = {"num_heads": heads, "kv_num_heads": groups, "do_rotary": int(turned > 0), "outputs": 3} | rest
    return single_node("GroupQueryAttention", inputs, constant=[7, 8], domain="com.microsoft", **attributes)


STEPS = {
    "prompt": {"lengths": [6, 6], "queries": 6, "cached": 0},
    "prompt into a buffer": {"lengths": [6], "queries": 6, "cached": 9},
    "later chunk": {"lengths": [9], "queries": 4, "cached": 5},
    "token": {"lengths": [8, 5], "queries": 1, "cached": 7},
    "token into a buffer": {"lengths": [3, 8], "queries": 1, "cached": 12},
}


@settings(max_examples=16)
@given(
    step=st.sampled_from(list(STEPS.values())),
    options=st.fixed_dictionaries(
        {
            "groups": st.sampled_from([1, 2, 4]),
            "packed": st.booleans(),
            "turned": st.sampled_from([0, 16, 32]),
            "rotary_interleaved": st.integers(0, 1),
            "local_window_size": st.sampled_from([-1, 3]),
            "softcap": st.sampled_from([0.0, 1.5]),
            "scale": st.sampled_from([0.0, 0.4]),
            "smooth_softmax": st.integers(0, 1),
            "dtype": st.sampled_from([np.float32, np.float16]),
            "dynamic": st.booleans(),
        }
    ),
)
def test_attributes(provider, step, options):
    check(provider, *grouped(depth=32, **step, **options))


@pytest.mark.parametrize(
    ("step", "options"),
    [
        ("prompt", {"causal": 0}),
        ("prompt", {"turned": 16, "position_ids": np.tile(np.arange(2, 8), (2, 1))}),
        ("token", {"turned": 16, "position_ids": ints(3, 9).reshape(2, 1)}),
        ("later chunk", {"bias": normal(1, 4, 4, 9), "head_sink": normal(4)}),
        ("token into a buffer", {"bias": normal(2, 1, 1, 8), "head_sink": normal(4)}),
        ("later chunk", {"qk_output": 1, "outputs": 4, "bias": normal(1, 1, 4, 9)}),
        ("later chunk", {"qk_output": 2, "outputs": 4}),
    ],
)
def test_optional_inputs_and_outputs(provider, step, options):
    check(provider, *grouped(**STEPS[step], **options))


@pytest.mark.parametrize(
    ("options", "valid"),
    [
        ({"lengths": [6, 3], "queries": 6, "cached": 0}, [6, 3]),
        ({"lengths": [9, 4], "queries": 4, "cached": 12, "total": 12, "query_seqlens": np.int32([4, 2])}, [4, 2]),
    ],
)
def test_padded_queries(provider, options, valid):
    model, feeds = grouped(**options, turned=16)
    actual, expected = open_session(model, provider).run(None, feeds), oracle(model, feeds)
    for entry, (count, length) in enumerate(zip(valid, options["lengths"])):
        assert_close(actual[0][entry, :count], expected[0][entry, :count])
        assert_close(*([cache[entry, :, :length] for cache in results[1:]] for results in (actual, expected)))


@pytest.mark.parametrize(("total", "queries", "resident"), [(5, 1, 5), (7, 1, 4), (11, 1, 5), (21, 8, 6)])
def test_a_cache_that_holds_only_a_window(provider, total, queries, resident):
    window = {"sliding_window_cache": 1, "local_window_size": 4, "turned": 16}
    model, feeds = grouped(lengths=[total], queries=queries, cached=6, **window)
    actual, expected = open_session(model, provider).run(None, feeds), oracle(model, feeds)
    assert_close(*([y, key[:, :, :resident], value[:, :, :resident]] for y, key, value in (actual, expected)))


def test_query_and_key_norms(provider):
    weights = {"q_norm": normal(16), "k_norm": normal(16, seed=1)}
    model, feeds = grouped(**STEPS["token"], turned=16)
    for name, weight in zip(["x0", "x1"], weights.values()):
        heads = feeds[name].reshape(2, 1, -1, 16)
        feeds[name] = (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + 0.1) * weight).reshape(2, 1, -1)
    check(provider, *grouped(**STEPS["token"], turned=16, qk_norm_epsilon=0.1, **weights), oracle(model, feeds))


@pytest.mark.parametrize(("bits", "kind", "shape"), [(8, "PER_TENSOR", (1,)), (4, "PER_CHANNEL", (1, 2, 1, 16))])
def test_quantised_cache(provider, bits, kind, shape):
    random = np.random.default_rng(0)
    past = [random.integers(0, 256, (1, 2, 5, 2 * bits)).astype(np.int8 if bits == 8 else np.uint8) for _ in "kv"]
    scales = {name: np.float32(random.uniform(3, 4, shape) / 2**bits) for name in ("k_scale", "v_scale")}
    options = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits, "past": past}
    check(provider, *grouped(lengths=[6], queries=1, cached=5, **options, **scales))


@pytest.mark.parametrize("queries", [1, 3])
def test_the_unused_end_of_a_cache_is_ignored(provider, queries):
    model, feeds = grouped(lengths=[7], queries=queries, cached=12)
    expected = oracle(model, feeds)[0]
    feeds["x3"][:, :, 7:] = feeds["x4"][:, :, 7:] = np.nan
    assert_close(open_session(model, provider).run(None, feeds)[0], expected)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"lengths": [9], "total": 8, "cached": 8}, anygpu.InvalidArgument, "out of range"),
        ({"lengths": [0], "total": 8, "cached": 8}, anygpu.InvalidArgument, "out of range"),
        ({"lengths": [9], "cached": 5}, anygpu.InvalidArgument, "is 9, but 5 tokens are cached and 1 are new"),
        ({"lengths": [6], "cached": 5, "groups": 3}, anygpu.InvalidArgument, "4 query heads cannot share 3"),
        ({"lengths": [6], "cached": 5, "sliding_window_cache": 1}, anygpu.InvalidArgument, "does not fit a cache of 5"),
    ],
)
def test_bad_input(provider, options, error, message):
    model, feeds = grouped(queries=1, **options)
    with pytest.raises(error, match=message):
        open_session(model, provider).run(None, feeds)
