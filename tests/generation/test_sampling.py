"""Sampling draws from the distribution that NumPy works out from the same logits."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import anygpu
from tests.generation.folders import (
    VOCABULARY,
    edit_json,
    open_generator,
    oracle_tokens,
    some_tokens,
    write_folder,
)
from tests.support import CPU, normal

DRAWS = 1000
LOGITS = normal(VOCABULARY, seed=3) * 2.5


def with_logits(folder, logits, context=DRAWS + 16):
    """A model whose logits are these at every step."""
    model = onnx.load(write_folder(folder, "grouped", context) / "model.onnx")
    *_, product, bias = model.graph.node
    for tensor in model.graph.initializer:
        if tensor.name == product.input[1]:
            tensor.CopyFrom(numpy_helper.from_array(np.zeros(tensor.dims, np.float32), tensor.name))
        elif tensor.name == bias.input[1]:
            tensor.CopyFrom(numpy_helper.from_array(np.float32(logits), tensor.name))
    onnx.save(model, folder / "model.onnx")
    return folder


@pytest.fixture(scope="module")
def steady(tmp_path_factory, provider):
    return open_generator(with_logits(tmp_path_factory.mktemp("steady"), LOGITS), provider)


def chances(temperature=1.0, top_k=VOCABULARY, top_p=1.0, min_p=0.0):
    order = np.argsort(-LOGITS)[:top_k]
    shares = np.exp((LOGITS[order] - LOGITS.max()).astype(np.float64) / temperature)
    shares[(np.cumsum(shares) - shares >= top_p * shares.sum()) | (shares < min_p)] = 0
    return np.bincount(order, shares / shares.sum(), VOCABULARY)


def assert_drawn_from(tokens, expected):
    """Pearson's test, with rare tokens pooled. A right sampler fails it for about one seed in a thousand."""
    counts, expected = np.bincount(tokens, minlength=VOCABULARY), expected * len(tokens)
    assert not counts[expected == 0].any()
    assert counts[expected > 12].all()
    rare = expected < 5
    counts, expected = (np.append(x[~rare], [x[rare].sum()] * bool(expected[rare].any())) for x in (counts, expected))
    freedom = len(counts) - 1
    assert ((counts - expected) ** 2 / expected).sum() < freedom * (
        1 - 2 / 9 / freedom + 3.1 * (2 / 9 / freedom) ** 0.5
    ) ** 3


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"temperature": 1.5}, marks=pytest.mark.slow),
        {"top_p": 0.7},
        {"temperature": 2.0, "top_k": 20, "top_p": 0.8},
        pytest.param({"temperature": 0.6}, marks=pytest.mark.slow),
        pytest.param({"top_k": 5}, marks=pytest.mark.slow),
        pytest.param({"temperature": 3.0, "top_k": 100}, marks=pytest.mark.slow),
        pytest.param({"min_p": 0.1}, marks=pytest.mark.slow),
        pytest.param({"temperature": 2.0, "top_p": 0.9, "min_p": 0.3}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_the_distribution(steady, options):
    reply = steady.generate(some_tokens(9), max_tokens=DRAWS, ignore_eos=True, seed=1, **options)
    assert_drawn_from(reply.tokens, chances(**options))


@pytest.mark.parametrize("provider", [CPU], scope="session")
def test_first_tokens_and_a_batchs_rows_are_drawn_apart(steady):
    replies = steady.generate_batch([[5]] * 200, max_tokens=3, ignore_eos=True, seed=2, temperature=1.5, min_p=0.1)
    for tokens in np.array([reply.tokens for reply in replies]).T:
        assert_drawn_from(tokens, chances(1.5, min_p=0.1))


def test_a_seed_gives_the_same_reply_whatever_the_cache_holds(steady):
    def tokens(seed):
        return steady.generate(some_tokens(9), max_tokens=30, ignore_eos=True, seed=seed, temperature=1.5).tokens

    steady.reset()
    assert tokens(7) == tokens(7) != tokens(8)
    assert tokens(None) != tokens(None)


@pytest.mark.parametrize("provider", [CPU], scope="session")
@pytest.mark.parametrize(
    "options", [{}, {"top_k": 1}, {"top_p": 0}, {"top_p": 1e-9}, {"min_p": 1}, {"temperature": 1e-20}], ids=str
)
def test_the_limits_of_sampling_are_greedy(steady, options):
    assert steady.generate([5], max_tokens=20, **options).tokens == [LOGITS.argmax()] * 20


def test_a_repetition_penalty(generator_of, folder_of):
    def penalised(logits, tokens):
        logits[tokens] = np.where(logits[tokens] < 0, logits[tokens] * 1.8, logits[tokens] / 1.8)
        return logits

    prompts = [some_tokens(40), some_tokens(30)]
    expected = [oracle_tokens(folder_of("grouped"), prompt, 30, penalised) for prompt in prompts]
    assert expected[0] != oracle_tokens(folder_of("grouped"), prompts[0], 30)
    generator, options = generator_of("grouped"), {"max_tokens": 30, "ignore_eos": True, "repetition_penalty": 1.8}
    assert generator.generate(prompts[0], **options).tokens == expected[0]
    assert [reply.tokens for reply in generator.generate_batch(prompts, **options)] == expected


def test_the_folders_defaults_count_only_if_it_samples(tmp_path):
    def tokens(**options):
        return set(open_generator(folder, CPU).generate([5], max_tokens=60, seed=0, ignore_eos=True, **options).tokens)

    folder, best = with_logits(tmp_path, LOGITS), np.argsort(-LOGITS).tolist()
    edit_json(folder / "genai_config.json", lambda config: config["search"].update(top_k=2, temperature=5))
    assert tokens() == {best[0]}
    assert len(tokens(temperature=5)) > 10
    edit_json(folder / "genai_config.json", lambda config: config["search"].update(do_sample=True))
    assert tokens() == set(best[:2])
    assert tokens(temperature=0) == {best[0]}


@pytest.mark.parametrize("logits", [[-3, -0.0, 0.0, -1], [-5, -2, -2, -np.inf], [-1e30, 1e30, 1e30, 3]], ids=str)
def test_the_first_of_equal_logits_wins(tmp_path, logits):
    folder = with_logits(tmp_path, np.pad(logits, (7, VOCABULARY - 11), constant_values=-np.inf))
    assert open_generator(folder, CPU).generate([5], max_tokens=2).tokens == [8, 8]


@pytest.mark.parametrize("options", [{}, {"temperature": 1}, {"top_k": 3}, {"top_p": 0.5}], ids=str)
@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf])
def test_logits_that_are_not_finite_are_an_error(tmp_path, value, options):
    folder = with_logits(tmp_path, np.where(np.arange(VOCABULARY) == 77, value, LOGITS))
    with pytest.raises(anygpu.InvalidArgument, match="logits are not finite"):
        open_generator(folder, CPU).generate([5], **options)


def test_a_step_that_fails_raises_when_its_token_is_read(tmp_path, provider):
    """The model's table of positions ends before the context that its configuration claims."""
    folder, prompt = write_folder(tmp_path, "grouped", context=24), some_tokens(12)
    edit_json(folder / "genai_config.json", lambda config: config["model"].update(context_length=64))
    generator = open_generator(folder, provider)
    stream = generator.stream(prompt, ignore_eos=True)
    with pytest.raises(anygpu.InvalidArgument, match="out of range"):
        list(stream)
    assert stream.reply.tokens == oracle_tokens(folder, prompt, 13)
    assert generator.generate(prompt, max_tokens=13, ignore_eos=True).tokens == stream.reply.tokens


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": -1}, "temperature must be a number that is not negative"),
        ({"temperature": float("nan")}, "temperature must be"),
        ({"top_p": 1.5}, "top_p must be a number from 0 to 1"),
        ({"min_p": "0.1"}, "min_p must be"),
        ({"repetition_penalty": 0}, "repetition_penalty must be a positive number"),
        ({"top_k": 2.5}, "top_k must be a whole number"),
        ({"max_tokens": -1}, "max_tokens must be"),
        ({"stop": [""]}, "stop string is empty"),
        ({"stop": [3]}, "each of stop must be a string"),
        ({"max_new_tokens": 3}, "Did you mean 'max_tokens'"),
        ({"json_schema": {}, "ignore_eos": True}, "cannot be combined"),
    ],
)
def test_bad_options(generators, options, message):
    with pytest.raises(anygpu.InvalidArgument, match=message):
        generators("grouped", CPU).stream([5], **options)
