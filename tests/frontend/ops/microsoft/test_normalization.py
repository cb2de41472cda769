import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import anygpu
from tests.support import check, make_model, node, normal, open_session, single_node

MICROSOFT = "com.microsoft"


@pytest.mark.parametrize(("axis", "dtype"), [(-1, np.float32), (1, np.float32), (-1, np.float16)])
def test_simplified_layer_normalization(provider, axis, dtype):
    x = normal(2, 3, 8, dtype=dtype) * dtype(300)
    inputs = [x, normal(*x.shape[axis:], dtype=dtype)]
    check(provider, *single_node("SimplifiedLayerNormalization", inputs, axis=axis, epsilon=0.1, outputs=2))


@settings(max_examples=8)
@given(
    simplified=st.booleans(),
    skip=st.sampled_from([(2, 3, 12), (1, 3, 12), (3, 12)]),
    biased=st.booleans(),
    dtype=st.sampled_from([np.float32, np.float16]),
    dynamic=st.booleans(),
)
def test_skip_normalizations(provider, simplified, skip, biased, dtype, dynamic):
    vectors = ["gamma", *["beta"] * (not simplified), *["bias"] * biased]
    feeds = {"x": normal(2, 3, 12, dtype=dtype), "skip": normal(*skip, dtype=dtype, seed=1)}
    constants = {name: normal(12, dtype=dtype, seed=seed) for seed, name in enumerate(vectors)}
    operator = "SkipSimplifiedLayerNormalization" if simplified else "SkipLayerNormalization"
    only = node(operator, [*feeds, *constants], ["y", "", "", "sum"], domain=MICROSOFT, epsilon=1e-3)
    check(provider, make_model([only], feeds, constants=constants, dynamic=dynamic), feeds)


def embedding_model(ids, segments=None, mask=None, positions=None):
    tables = [normal(11, 8), normal(7, 8), None if segments is None else normal(2, 8), normal(8), normal(8, seed=1)]
    ids, segments, mask, positions = (None if x is None else np.int32(x) for x in (ids, segments, mask, positions))
    inputs = [ids, segments, *tables, mask, positions]
    return single_node("EmbedLayerNormalization", inputs, constant=range(2, 7), outputs=3, domain=MICROSOFT)


@pytest.mark.parametrize(
    "optional",
    [
        {},
        {"segments": [[0, 0, 1], [0, 1, 1]], "mask": [[1, 1, 0], [1, 0, 0]]},
        {"positions": [[6, 2, 3]]},
        {"positions": [[1, 2, 3], [0, 0, 5]]},
    ],
)
def test_embed_layer_normalization(provider, optional):
    check(provider, *embedding_model([[1, 10, 3], [0, 4, 4]], **optional))


@pytest.mark.parametrize("token", [11, -1])
def test_a_token_outside_the_embedding_is_an_error(provider, token):
    model, feeds = embedding_model([[1, token]])
    with pytest.raises(anygpu.InvalidArgument, match=r"EmbedLayerNormalization node 'tested'.*out of range"):
        open_session(model, provider).run(None, feeds)


@settings(max_examples=8)
@given(
    groups=st.sampled_from([1, 3, 12]),
    channels_last=st.booleans(),
    activation=st.booleans(),
    skip=st.sampled_from([None, (2, 3, 5, 12), (2, 1, 1, 12), (2, 12)]),
    biased=st.booleans(),
)
def test_group_norms_match_numpy(provider, groups, channels_last, activation, skip, biased):
    def laid_out(x):
        return x if channels_last or x.ndim < 4 else np.ascontiguousarray(x.transpose(0, 3, 1, 2))

    total, gamma, beta, bias = normal(2, 3, 5, 12), normal(12), normal(12, seed=1), normal(12, seed=2)
    inputs = [laid_out(total), gamma, beta]
    if skip:
        added = normal(*skip, seed=3)
        inputs += [laid_out(added), bias if biased else None]
        total = total + (added if added.ndim == 4 else added[:, None, None]) + bias * biased
    grouped = total.reshape(2, 15, groups, -1)
    y = (grouped - grouped.mean((1, 3), keepdims=True)) / np.sqrt(grouped.var((1, 3), keepdims=True) + 0.01)
    y = y.reshape(total.shape) * gamma + beta
    expected = [laid_out(y / (1 + np.exp(-y)) if activation else y), laid_out(total)][: 2 if skip else 1]
    attributes = {"groups": groups, "channels_last": int(channels_last), "activation": int(activation), "epsilon": 0.01}
    operator = "SkipGroupNorm" if skip else "GroupNorm"
    check(provider, *single_node(operator, inputs, outputs=len(expected), domain=MICROSOFT, **attributes), expected)
