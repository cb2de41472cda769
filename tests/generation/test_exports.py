"""Folders that ONNX Runtime GenAI's builder and Optimum wrote, beside those libraries' own runtimes."""

import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
import soundfile

from anygpu.generation import Transcriber, audio
from tests import builder_models, downloads
from tests.exports import SMOLLM2
from tests.generation.folders import open_generator, session_arguments, some_tokens
from tests.models.test_builder_models import for_the_oracle
from tests.support import CPU, WEBGPU, ints, oracle_session

pytestmark = pytest.mark.slow
OPTIMUM = [
    "optimum==2.1.0",
    "optimum-onnx==0.1.0",
    "transformers==4.57.6",
    "huggingface-hub==0.36.2",
    "tokenizers==0.22.2",
]
WHISPER = "openai/whisper-tiny"
# Logits that are this close, as a share of their spread, may change places in 4 bits and f16.
NEAR_TIE = 0.05
SENTENCES = {
    "the weather is nice today": "ðə wˈɛðɚ ɪz nˈaɪs tədˈeɪ.",  # noqa: RUF001
    "we walked along the river in the morning": "wiː wˈɔːkt əlˈɔŋ ðə ɹˈɪvɚ ɪnðə mˈɔːɹnɪŋ.",  # noqa: RUF001
    "the train leaves the station at noon": "ðə tɹˈeɪn lˈiːvz ðə stˈeɪʃən æt nˈuːn.",  # noqa: RUF001
    "please open the window and close the door": "plˈiːz ˈoʊpən ðə wˈɪndoʊ ænd klˈoʊz ðə dˈoːɹ.",  # noqa: RUF001
}


def optimums(repository, task):
    """Optimum needs an older Transformers than the tests have, so it gets a folder of packages of its own."""

    def install(path):
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", path]
        subprocess.run([*command, *OPTIMUM], check=True)

    def export(path):
        command = [sys.executable, "-m", "optimum.exporters.onnx", "--model", repository, "--task", task, path]
        subprocess.run(
            command, env=os.environ | {"PYTHONPATH": str(downloads.cached("optimum-1", install))}, check=True
        )

    return downloads.cached(f"optimum-1-{repository.split('/')[1]}", export)


def genai_steps(folder, prompt, count):
    """The logits of each of its greedy steps, on its CPU provider."""
    import onnxruntime_genai as genai

    config = genai.Config(str(folder))
    config.clear_providers()
    model = genai.Model(config)
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(max_length=len(prompt) + count + 1, do_sample=False)
    generator, logits = genai.Generator(model, parameters), []
    generator.append_tokens(prompt)
    while len(logits) < count and not generator.is_done():
        logits.append(np.array(generator.get_logits()).ravel())
        generator.generate_next_token()
    return logits


def assert_follows(tokens, steps, *, exactly):
    """Otherwise up to the first near tie."""
    for token, logits in zip(tokens, steps, strict=exactly):
        if token != logits.argmax():
            assert not exactly
            assert logits.max() - logits[token] < NEAR_TIE * logits.std()
            return
    assert len(tokens) == len(steps)


@pytest.mark.parametrize("precision", ["f32", "int4", "int4-f16"])
@pytest.mark.parametrize("name", builder_models.ARCHITECTURES)
def test_the_builders_models_match_genai(name, precision, tmp_path):
    folder = builder_models.builder_model(name, precision)
    oracle = shutil.copytree(folder, tmp_path / "oracle")
    onnx.save(for_the_oracle(folder / "model.onnx"), oracle / "model.onnx")
    generator, first = open_generator(folder, WEBGPU), some_tokens(21)
    reply = generator.generate(first, max_tokens=24)
    second = first + [token or 3 for token in reply.tokens] + some_tokens(12)  # GenAI takes 0 for padding
    replies = [reply, generator.generate(second, max_tokens=12)]
    assert replies[1].reused_tokens >= len(first) - 8
    replies += generator.generate_batch([some_tokens(11), some_tokens(30)], max_tokens=12)
    for reply, count in zip(replies, (24, 12, 12, 12)):
        assert_follows(reply.tokens, genai_steps(oracle, reply.prompt_tokens, count), exactly="f16" not in precision)


@pytest.mark.download
@pytest.mark.parametrize("precision", ["f32", "int4-f16"])
def test_smollm2_in_genais_layout(precision):
    from transformers import AutoTokenizer

    folder, messages = (
        builder_models.hub_model(SMOLLM2, precision),
        [{"role": "user", "content": "Why is the sky blue?"}],
    )
    reply = open_generator(folder, WEBGPU).generate(messages, max_tokens=24)
    expected = AutoTokenizer.from_pretrained(SMOLLM2).apply_chat_template(messages, add_generation_prompt=True)
    assert reply.prompt_tokens == expected["input_ids"]
    assert_follows(reply.tokens, genai_steps(folder, reply.prompt_tokens, 24), exactly=precision == "f32")


@pytest.mark.download
def test_smollm2_in_optimums_layout():
    folder = optimums(SMOLLM2, "text-generation-with-past")
    generator, oracle = open_generator(folder, WEBGPU), oracle_session(str(folder / "model.onnx"))
    replies = [generator.generate("Why is the sky blue?", max_tokens=16)]
    replies += generator.generate_batch(["Hi!", "What is the capital of France?"], max_tokens=6)
    pasts = {each.name: np.zeros((1, 3, 0, 64), np.float32) for each in oracle.get_inputs() if "past" in each.name}
    for reply in replies:
        ids = ints(*reply.prompt_tokens, *reply.tokens[:-1])[None]
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
        logits = oracle.run(["logits"], feed | pasts)[0][0, len(reply.prompt_tokens) - 1 :]
        assert_follows(reply.tokens, logits, exactly=True)


@pytest.mark.download
def test_t5_in_optimums_layout():
    generator = open_generator(optimums("google-t5/t5-small", "text2text-generation-with-past"), WEBGPU)
    reply = generator.generate("translate English to German: The house is wonderful.")
    assert (reply.text, reply.finish_reason) == ("Das Haus ist wunderbar.", "end")


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """Over a minute of synthetic speech, and its words."""
    voice = json.loads(downloads.piper(".json").read_text(encoding="utf-8"))
    session, rate, spoken = oracle_session(downloads.piper()), voice["audio"]["sample_rate"], {}
    for words, phonemes in SENTENCES.items():
        ids = ints(*(voice["phoneme_id_map"][phoneme][0] for phoneme in f"^{'_'.join('_' + phonemes)}_$"))
        feed = {"input": ids[None], "input_lengths": ints(len(ids)), "scales": np.float32([0, 1.1, 0])}
        spoken[words] = np.pad(session.run(None, feed)[0].ravel(), (0, rate // 2))
    order = [str(words) for seed in range(6) for words in np.random.default_rng(seed).permutation(list(SENTENCES))]
    path = tmp_path_factory.mktemp("speech") / "speech.flac"
    soundfile.write(path, np.concatenate([spoken[words] for words in order]), rate)
    assert soundfile.info(path).duration > 60
    return path, " ".join(order)


@pytest.mark.download
@pytest.mark.parametrize(("layout", "provider"), [("genai", CPU), ("optimum", WEBGPU)])
def test_whisper_transcribes_over_a_minute(recording, layout, provider):
    model = builder_models.hub_model(WHISPER, "f32") if layout == "genai" else "hf://Xenova/whisper-tiny"
    passages = list(Transcriber(model, **session_arguments(provider)).transcribe(recording[0]))
    assert " ".join(re.findall(r"\w+", " ".join(passage.text for passage in passages).lower())) == recording[1]
    assert {passage.language for passage in passages} == {"en"}


@pytest.mark.parametrize("bins", [80, 128])
def test_the_spectrogram_is_that_of_transformers(bins):
    from transformers import WhisperFeatureExtractor

    samples = np.random.default_rng(0).standard_normal(7 * audio.RATE).astype(np.float32).cumsum() / 500
    expected = WhisperFeatureExtractor(feature_size=bins)(samples, sampling_rate=audio.RATE).input_features
    np.testing.assert_allclose(audio.features(samples, bins), expected, atol=1e-3)
