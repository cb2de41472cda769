from dataclasses import replace

import numpy as np
import pytest

from anygpu.graph.primitives.attention import Attention
from anygpu.graph.rewrites import optimize
from anygpu.providers.webgpu.kernels.attention_tiles import TILES
from anygpu.providers.webgpu.target import Target
from tests.graph.rewrites.patterns import ATTENTIONS, GUARDED, PRODUCT, REST, attentions
from tests.support import CPU, WEBGPU, assert_close, check, ints, labels_of, open_session, oracle

SPELLINGS = attentions(ATTENTIONS)
# The extras that each should come to, where that is not one bias.
EXTRAS = {
    "a mask of nothing": (),
    "GPT-2": ("keep", "bias"),
    "masked_fill": ("keep", "bias"),
    "a row of -inf gives NaN": ("keep",),
    "a window's keys replaced": ("keep", "bias"),
    "Gemma": (),
    "Llama": (),
}
LOOKALIKES = attentions(
    {
        "softmax over the queries": f"{PRODUCT}  p = Softmax<axis=2>(qk)  y = MatMul(p, v)",
        "scaled after the mask": f"{PRODUCT}  biased = Add(qk, bias)  s = Mul(biased, c)  {REST}",
        "capped after the mask": f"{PRODUCT}  biased = Add(qk, bias)  s = Tanh(biased)  {REST}",
        "a negative cap": f"{PRODUCT}  capped = Tanh(qk)  s = Mul(capped, low)  {REST}",
        "a scale of zero": f"{PRODUCT}  s = Mul(qk, zero)  {REST}",
        "rounded on the way": f"{PRODUCT}  narrow = Cast<to=10>(qk)  s = Cast<to=1>(narrow)  {REST}",
        "a softmax in float64": f"""{PRODUCT}  s = Cast<to=11>(qk)  wide = Softmax<axis=-1>(s)  p = Cast<to=1>(wide)
            y = MatMul(p, v)""",
    }
)


def attentions_in(case, monkeypatch):
    graphs = []
    monkeypatch.setattr(
        "anygpu.engine.placement.optimize", lambda *given: graphs.append(optimize(*given)) or graphs[-1]
    )
    open_session(case.model, CPU).run(None, case.feeds)
    return [tensor for graph in graphs for tensor in graph.nodes if isinstance(tensor.op, Attention)]


@pytest.mark.parametrize("name", SPELLINGS)
def test_is_recognised(name, monkeypatch):
    (found,) = attentions_in(SPELLINGS[name], monkeypatch)
    assert (found.op.extras, found.inputs[1].shape[1]) == (EXTRAS.get(name, ("bias",)), 2 if name == "Llama" else 4)
    assert [x.op.name for x in found.inputs[:3]] == ["Input"] * 3


@pytest.mark.parametrize("name", ["BERT", "PyTorch's SDPA", "Llama"])
def test_is_recognised_in_float16(name, monkeypatch):
    case = SPELLINGS[name]
    feeds, constants = (
        {name: x.astype(np.float16) if x.dtype == np.float32 else x for name, x in table.items()}
        for table in (case.feeds, case.constants)
    )
    assert attentions_in(replace(case, feeds=feeds, constants=constants), monkeypatch)


@pytest.mark.parametrize("name", LOOKALIKES)
def test_is_left_alone(name, monkeypatch):
    assert not attentions_in(LOOKALIKES[name], monkeypatch)


@pytest.mark.parametrize("name", SPELLINGS)
def test_means_the_same(provider, name):
    check(provider, SPELLINGS[name].model, SPELLINGS[name].feeds)


def test_heads_that_repeat_in_turn_are_not_shared(provider):
    case = attentions(ATTENTIONS, batch=1)["Llama"]
    case.constants["repeats"] = ints(2, 1, 1, 1, 1)
    check(provider, case.model, case.feeds)


def test_factors_that_keep_the_scores_finite_stay_before_the_product(provider):
    (case,) = attentions({"": ATTENTIONS["PyTorch's SDPA"]}).values()
    case.constants["c"] = np.float32(1)
    expected = oracle(case.model, case.feeds)  # with the factors, ONNX Runtime's own fusion overflows
    case.constants["c"] = np.float32(2**-80)
    check(provider, case.model, case.feeds | {name: case.feeds[name] * np.float32(2**80) for name in "qk"}, expected)


def with_non_finite_rows(queries, keys, dtype=np.float32):
    """Each head has its own trouble. An infinite value is in the last key, which kernels repeat to fill a tile."""
    (case,) = attentions({"": f"{PRODUCT}  s = Add(qk, positions)  {GUARDED}"}, 1, queries, keys, 16).values()
    q, k, v, bias = (case.feeds[name] for name in ("q", "k", "v", "positions"))
    q /= 4  # so that no weight is too small for float16
    q[0, :2, 1], bias[:, 2], bias[0, 0, keys // 2] = np.nan, -np.inf, np.inf
    v[0, 1, 3, 0], v[0, 1, -1, 1], k[0, 3, -2, 5] = np.nan, np.inf, np.nan
    case.feeds, case.constants = (
        {name: x.astype(dtype) for name, x in t.items()} for t in (case.feeds, case.constants)
    )
    return case


@pytest.mark.parametrize(
    ("queries", "keys", "dtype"),
    [
        (3, 37, np.float32),
        (3, 1100, np.float32),
        (19, 37, np.float32),
        pytest.param(40, 37, np.float16, marks=pytest.mark.slow),
    ],
)
def test_a_guarded_softmax_weighs_with_zeros_in_place_of_nan(provider, queries, keys, dtype):
    case = with_non_finite_rows(queries, keys, dtype)
    session = open_session(case.model, provider)
    assert_close(session.run(None, case.feeds), oracle(case.model, case.feeds))
    assert all(label.startswith("attention") or label == "map" for label in labels_of(session))


def test_a_guarded_softmax_in_parts(monkeypatch):
    monkeypatch.setattr(Target, "choose", lambda self, name, candidates: (TILES[-1], 3))
    case = with_non_finite_rows(19, 150)
    check(WEBGPU, case.model, case.feeds)
