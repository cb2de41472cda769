import numpy as np
import pytest

from tests.experts import SWIGLU, float_mixture, mixture_model, quantized
from tests.support import WEBGPU, assert_close, labels_of, open_session, oracle, plans_of


def four_bit_experts(tokens, count=6, hidden=96, inner=608, **options):
    inputs, _ = quantized(float_mixture(tokens, count, hidden, inner), 4, 32, zeros=True)
    return mixture_model(inputs, k=2, block_size=32, **SWIGLU, **options)


@pytest.mark.parametrize("disabled", ["", "expert_matvec", "fusion"])
@pytest.mark.parametrize("compute_units", [1, 100])
def test_a_few_tokens(disabled, compute_units):
    model, feeds = four_bit_experts(3)
    session = open_session(model, WEBGPU, disableFastPaths=disabled, compute_units=compute_units)
    assert_close(session.run(None, feeds), oracle(model, feeds))
    assert sum(label.startswith("experts") for label in labels_of(session)) == 2 * (disabled != "expert_matvec")


def test_one_plan_serves_every_routing():
    """Each expert's rows fill their last tile, or pass it by one, or one expert has them all."""
    model, feeds = four_bit_experts(64, inner=32, dynamic=True)
    session = open_session(model, WEBGPU)
    for tokens, period in [(64, 4), (51, 3), (64, 1), (33, 6), (48, 3)]:
        router = feeds["x1"][:tokens] / 100 + np.eye(6, dtype=np.float32)[np.arange(tokens) % period]
        own = {"x0": feeds["x0"][:tokens], "x1": router}
        assert_close(session.run(None, own), oracle(model, own))
    assert len(plans_of(session)) == 1


def test_a_token_and_a_prompt_share_their_packed_weights():
    model, feeds = four_bit_experts(40, dynamic=True)
    session = open_session(model, WEBGPU)
    for tokens in (40, 1):
        session.run(None, {name: x[:tokens] for name, x in feeds.items()})
    weights = {weight for plan in plans_of(session) for weight in plan.weights}
    assert len(plans_of(session)) == 2
    assert sum(weight.nbytes for weight in weights) < 1.1 * model.ByteSize()
