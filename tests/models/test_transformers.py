"""Trained transformers from PyTorch's exporter give ONNX Runtime's answers."""

import numpy as np
import pytest

from tests import exports
from tests.support import ints, normal, open_session, oracle, oracle_session, relative_error

pytestmark = [pytest.mark.slow, pytest.mark.download]

# "<|im_start|>user\nWhat is a GPU?<|im_end|>\n<|im_start|>assistant\n"
QUESTION = [1, 4093, 198, 1780, 314, 253, 26533, 47, 2, 198, 1, 520, 9531, 198]


@pytest.mark.parametrize(
    ("export", "feeds"),
    [
        (exports.vit, {"pixel_values": normal(1, 3, 224, 224)}),
        (exports.whisper_encoder, {"features": normal(1, 80, 3000) / 2}),
        (
            exports.whisper_decoder,
            {"input_ids": ints(50258, 50259, 50359, 50363)[None], "encoded": normal(1, 1500, 384)},
        ),
    ],
    ids=["vit", "whisper-encoder", "whisper-decoder"],
)
def test_matches_onnxruntime(provider, export, feeds):
    (actual,) = open_session(export(), provider).run(None, feeds)
    assert relative_error(actual, oracle(export(), feeds)[0]) < 1e-3


def greedy(session, prompt, count):
    """Each step's last logits."""
    past = {item.name: np.zeros((1, 3, 0, 64), np.float32) for item in session.get_inputs()[3:]}
    tokens, new, steps = list(prompt), len(prompt), []
    for _ in range(count):
        feeds = {
            "input_ids": ints(*tokens[-new:])[None],
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(len(tokens) - new, len(tokens))[None],
        }
        logits, *present = session.run(None, feeds | past)
        steps.append(logits[0, -1])
        past, new = dict(zip(past, present)), 1
        tokens.append(steps[-1].argmax())
    return np.stack(steps)


def test_smollm2_picks_the_same_tokens(provider):
    actual = greedy(open_session(exports.smollm2(), provider), QUESTION, 32)
    expected = greedy(oracle_session(exports.smollm2()), QUESTION, 32)
    assert actual.argmax(1).tolist() == expected.argmax(1).tolist()
    assert max(map(relative_error, actual, expected)) < 1e-3
