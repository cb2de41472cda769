import numpy as np
import pytest

import anygpu
from tests.searches import END, VOCABULARY, encoder_and_decoder, gpt, search_model
from tests.support import CPU, assert_close, check, compiled_count, normal, open_session, oracle

PROMPTS = np.int32([[0, 3, 4], [7, 8, 9], [2, 2, 11]])
BEAMS = {"max_length": 8, "min_length": 0, "num_beams": 3, "num_return_sequences": 2, "length_penalty": 1.0}
BEAMS["repetition_penalty"] = 1.0
RULES = {
    "min_length": 6,
    "repetition_penalty": 1.7,
    "vocab_mask": np.int32(np.arange(VOCABULARY) % 7 != 6),
    "prefix_vocab_mask": np.int32(normal(3, VOCABULARY) > 0),
    "attention_mask": np.int32([[1, 1, 1], [0, 1, 1], [1, 0, 1]]),
}
WHISPER_TOKENS = {
    "translate_token_id": 10,
    "transcribe_token_id": 11,
    "start_of_lm_token_id": 12,
    "no_timestamps_token_id": 13,
    "beginning_timestamp_token_id": 14,
}
SCORED = ["sequences", "sequences_scores"]


def greedy_oracle(model, feeds):
    """ONNX Runtime leaves unwritten what follows the step at which all have ended."""
    (tokens,) = oracle(model, feeds)
    is_padding = (tokens == 0) & (np.arange(tokens.shape[1]) >= PROMPTS.shape[1])
    return [np.where(is_padding.all(0).cumsum() > 0, 0, tokens)]


@pytest.mark.parametrize(
    ("inputs", "attributes"),
    [({}, {}), (RULES, {"no_repeat_ngram_size": 2, "init_decoder": gpt(0.5)}), ({"max_length": 4}, {})],
    ids=["plain", "rules", "one token"],
)
def test_greedy_search(provider, inputs, attributes):
    inputs = {"input_ids": PROMPTS, "max_length": 8} | inputs
    model, feeds = search_model("GreedySearch", inputs, decoder=gpt(), **attributes)
    check(provider, model, feeds, greedy_oracle(model, feeds))


@pytest.mark.parametrize(
    ("inputs", "attributes"),
    [({}, {}), (RULES | {"length_penalty": 0.4}, {"no_repeat_ngram_size": 2, "early_stopping": 1})],
    ids=["plain", "rules"],
)
def test_beam_search(provider, inputs, attributes):
    inputs = {"input_ids": PROMPTS} | BEAMS | inputs
    check(provider, *search_model("BeamSearch", inputs, SCORED, decoder=gpt(), **attributes))


@pytest.mark.parametrize("seed", range(24))
def test_random_searches(seed):
    random = np.random.default_rng(seed)
    beams, prompts = int(random.integers(1, 5)), random.integers(0, VOCABULARY, random.integers(1, 5, 2), np.int32)
    prompts[:, -1] |= 1
    inputs = {"input_ids": prompts, "max_length": int(random.integers(5, 20)), "min_length": int(random.integers(5))}
    inputs |= {"num_beams": beams, "num_return_sequences": beams}
    inputs |= {"length_penalty": random.uniform(0, 2), "repetition_penalty": random.uniform(0.8, 2)}
    graphs = encoder_and_decoder() if seed % 2 else {"decoder": gpt()}
    attributes = {"early_stopping": seed % 3 == 0, "no_repeat_ngram_size": int(random.integers(5))}
    check(CPU, *search_model("BeamSearch", inputs, SCORED, **graphs, **attributes))


@pytest.mark.parametrize("longest", [4, 6, 30])
def test_the_scores_of_each_step(provider, longest):
    """Those of steps that are not taken are zeros here, and unwritten in ONNX Runtime."""
    inputs = {"input_ids": PROMPTS[:2]} | BEAMS | {"max_length": longest, "num_beams": 2}
    model, feeds = search_model("BeamSearch", inputs, [*SCORED, "scores"], decoder=gpt(), early_stopping=1)
    (*ours, scores), (*theirs, expected) = open_session(model, provider).run(None, feeds), oracle(model, feeds)
    taken = scores.any((1, 2, 3))
    assert_close(ours, theirs)
    assert taken[0] and taken.all() == (longest < 30)
    np.testing.assert_allclose(scores[taken], expected[taken], rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("layout", [{}, {"decodes": False}, {"length": "S"}], ids=str)
def test_t5(provider, layout):
    inputs = BEAMS | {"input_ids": PROMPTS, "min_length": 4}
    check(provider, *search_model("BeamSearch", inputs, SCORED, **encoder_and_decoder(**layout)))


@pytest.mark.slow
def test_greedy_search_of_t5_is_one_beam_that_never_ends(provider):
    inputs = {"input_ids": PROMPTS, "max_length": 6, "min_length": 6}
    single = BEAMS | inputs | {"num_beams": 1, "num_return_sequences": 1}
    (expected,) = oracle(*search_model("BeamSearch", single, **encoder_and_decoder()))
    check(provider, *search_model("GreedySearch", inputs, **encoder_and_decoder()), [expected[:, 0]])


@pytest.mark.parametrize(
    "graphs",
    [
        lambda room: {"decoder": gpt(room=room)},
        lambda room: encoder_and_decoder(room=room),
        lambda room: encoder_and_decoder(room=room, decodes=False),
    ],
    ids=["gpt", "t5", "t5 whose encoder takes no step"],
)
@pytest.mark.slow
def test_caches_with_room_give_the_same(provider, graphs):
    inputs = BEAMS | {"input_ids": PROMPTS, "min_length": 5}
    expected = oracle(*search_model("BeamSearch", inputs, SCORED, **graphs(False)))
    check(provider, *search_model("BeamSearch", inputs, SCORED, **graphs(True)), expected)


@pytest.mark.parametrize("forced", [None, np.int32([[1, 3], [1, 15]])], ids=["free", "forced"])
def test_whisper(provider, forced):
    inputs = BEAMS | {"input_ids": normal(2, 8, 5), "decoder_input_ids": forced, "temperature": 0.7, "min_length": 6}
    graphs = encoder_and_decoder(whisper=True) | WHISPER_TOKENS
    model, feeds = search_model("WhisperBeamSearch", inputs | {"logits_processor": 1}, SCORED, **graphs)
    session = open_session(model, provider)
    for timestamps in (1, 0):
        feeds["given_logits_processor"][0] = timestamps
        assert_close(session.run(None, feeds), oracle(model, feeds))


@pytest.mark.slow
def test_whispers_chance_of_silence(provider):
    """ONNX Runtime gives it only on CUDA, as the first step's probability."""
    inputs, outputs = BEAMS | {"input_ids": normal(2, 8, 5), "max_length": 3}, [*SCORED, "scores"]
    graphs = encoder_and_decoder(whisper=True) | {"no_speech_token_id": 9}
    tokens, _, scores = oracle(*search_model("WhisperBeamSearch", inputs, outputs, **graphs))
    model, feeds = search_model("WhisperBeamSearch", inputs, ["sequences", "", "", "", "silence"], **graphs)
    check(provider, model, feeds, [tokens, np.exp(scores[0, :, 0, 9])])


def test_logits_past_vocab_size_are_padding():
    inputs, allowed = {"input_ids": PROMPTS, "max_length": 8, "min_length": 8}, np.int32(np.arange(VOCABULARY) < 12)
    expected = oracle(*search_model("GreedySearch", inputs | {"vocab_mask": allowed}, decoder=gpt()))
    check(CPU, *search_model("GreedySearch", inputs, decoder=gpt(), vocab_size=12), expected)


def test_other_prompts_and_settings_compile_nothing_more():
    inputs = BEAMS | {"input_ids": PROMPTS, "repetition_penalty": 1.1}
    session = open_session(search_model("BeamSearch", inputs, SCORED, decoder=gpt())[0], CPU)
    counts = []
    for length in (3, 4, 5, 6, 7):
        inputs |= {"input_ids": np.tile(PROMPTS, 3)[:, :length], "max_length": 3 * length, "length_penalty": length / 4}
        model, feeds = search_model("BeamSearch", inputs | {"min_length": length + 4}, SCORED, decoder=gpt())
        assert_close(session.run(None, feeds), oracle(model, feeds))
        counts.append(compiled_count(session))
    assert counts[-1] == counts[1]


@pytest.mark.parametrize(
    ("inputs", "attributes", "message"),
    [
        ({"max_length": 3}, {}, "max_length is 3, not above the 3 given"),
        ({"max_length": 10**9}, {}, "up to 16384"),
        ({"num_beams": 0}, {}, "num_beams is 0"),
        ({"num_return_sequences": 4}, {}, "num_return_sequences is 4"),
        ({"repetition_penalty": 0.0}, {}, "repetition_penalty is not positive"),
        ({"vocab_mask": np.int32([1, 1])}, {}, r"vocab_mask needs the shape \[24\]"),
        ({"attention_mask": PROMPTS[:2]}, {}, "attention_mask"),
        ({"extra_decoding_ids": PROMPTS}, {}, "extra_decoding_ids is not supported"),
        ({}, {"decoder_output_cross_qk": 1}, "decoder_output_cross_qk"),
        ({}, {"model_type": 1, "decoder_start_token_id": END}, "needs the attribute 'encoder'"),
        ({}, {"vocab_size": 30}, "vocab_size is 30, but there are 24 logits"),
    ],
)
def test_refusals(inputs, attributes, message):
    model, feeds = search_model(
        "WhisperBeamSearch", {"input_ids": PROMPTS} | BEAMS | inputs, decoder=gpt(), **attributes
    )
    with pytest.raises(anygpu.AnyGpuError, match=message):
        open_session(model, CPU).run(None, feeds)
