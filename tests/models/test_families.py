"""MiniLM, ResNet-50 and the 135M decoder give ONNX Runtime's answers with the plans of other makers' GPUs."""

from functools import cache

import numpy as np
import onnx
import pytest

from benchmarks import llama
from benchmarks.decoding import counts
from tests import downloads
from tests.families import PROFILES, posing_as
from tests.family_models import DECODER, decoder
from tests.models.test_vision_and_text import tokens
from tests.support import WEBGPU, normal, open_session, oracle, oracle_session, relative_error

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("family", PROFILES)]


@pytest.mark.download
@pytest.mark.parametrize(
    ("fetch", "feeds"),
    [(downloads.minilm, tokens(2, 64)), (downloads.resnet50, {"pixel_values": normal(1, 3, 224, 224)})],
    ids=["minilm", "resnet50"],
)
def test_encoders(family, fetch, feeds):
    with posing_as(family):
        actual = open_session(fetch(), WEBGPU).run(None, feeds)[0]
    assert relative_error(actual, oracle(fetch(), feeds)[0]) < 1e-4


def logits_of(session):
    """After a prompt, and after one more token."""
    ids = np.random.default_rng(0).integers(0, DECODER["vocab_size"], 25, np.int32)
    past = {f"past.{name}": np.zeros(llama.cache_shape(DECODER, 0), np.float16) for name in llama.cache_names(DECODER)}
    first, *present = session.run(None, counts(ids, 24, 24) | past)
    return first, session.run(None, counts(ids, 1, 25) | dict(zip(past, present)))[0]


@cache
def expected_logits():
    return logits_of(oracle_session(onnx.load_from_string(decoder())))


def test_decoder(family):
    with posing_as(family):
        actual = logits_of(open_session(decoder(), WEBGPU))
    assert max(map(relative_error, actual, expected_logits())) < 1e-2  # the benchmark's bound for this f16 model
