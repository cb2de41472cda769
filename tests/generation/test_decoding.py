"""The loop gives ONNX Runtime's tokens for each kind of export, however they came into the cache."""

import gc
from collections import Counter

import pytest

import anygpu
from anygpu.generation import decoder
from anygpu.providers.webgpu.runtime.replay import Replay
from tests.generation.folders import (
    CONTEXT,
    HEAD_SIZE,
    HEADS,
    KINDS,
    LAYERS,
    LONG_FROM,
    VOCABULARY,
    open_generator,
    oracle_tokens,
    some_tokens,
    write_folder,
)
from tests.interrupts import sweep
from tests.support import CPU, WEBGPU, ints

DECODERS = [kind for kind, features in KINDS.items() if "crossed" not in features]
USUAL = ["grouped", "concat"]


def cases(kinds):
    """Compiling for WebGPU is what takes time, so the quick suite does that for the usual kinds."""
    slow = {(kind, WEBGPU): [pytest.mark.slow] for kind in kinds if kind not in USUAL}
    pairs = [(kind, provider) for kind in kinds for provider in (CPU, WEBGPU)]
    return pytest.mark.parametrize(("kind", "provider"), [pytest.param(*p, marks=slow.get(p, [])) for p in pairs])


def greedy(generator, prompt, count):
    return generator.generate(prompt, max_tokens=count, ignore_eos=True)


def dispatches(generator, first_input):
    programs = [each for each in generator.compiled_model.programs.values() if first_input in each.names]
    parts = [part for program in programs for segment in program.segments() for part in segment.parts]
    return [[dispatch.label for dispatch in plan.dispatches] for part in parts for plan in part.variants]


@cases(DECODERS)
def test_greedy_tokens_are_onnxruntimes(generator_of, folder_of, kind):
    generator = generator_of(kind)
    for length in (12, 25):  # on both sides of LONG_FROM, and the first reply crosses it
        prompt = some_tokens(length)
        reply = greedy(generator, prompt, 16)
        assert reply.tokens == oracle_tokens(folder_of(kind), prompt, 16)
        assert (reply.prompt_tokens, reply.finish_reason) == (prompt, "max_tokens")
        assert len(set(reply.tokens)) > 4, "the model is too dull to show a fault"


@pytest.mark.parametrize(("kind", "provider"), [(USUAL[0], WEBGPU)])
def test_a_step_has_few_small_dispatches(generator_of, kind, own_limits):
    greedy(generator := generator_of(kind), some_tokens(12), 3)
    prompt, step = (
        " ".join(label.split()[0] for label in dispatches(generator, first)[-1]) for first in ("prompt", "cursor")
    )
    assert prompt.count("matmul append attention") == 2, "a layer's rotary embedding and appends are one dispatch"
    assert step.startswith("norm matmul map attention")
    assert step.endswith("matmul reduce")


@cases(["encoder-decoder"])
def test_an_encoder_reads_the_prompt(generator_of, folder_of, kind):
    prompts = [some_tokens(12), some_tokens(10)]
    replies = generator_of(kind).generate_batch(prompts, max_tokens=10, ignore_eos=True)
    for prompt, reply in zip(prompts, replies):
        assert reply.tokens == oracle_tokens(folder_of(kind), [1], 10, source=ints(*prompt)[None])
    assert replies[0].tokens != replies[1].tokens


@cases(DECODERS)
def test_a_later_turn_reuses_the_cache(generator_of, folder_of, kind):
    generator, first = generator_of(kind), some_tokens(LONG_FROM + 2)
    stream = generator.stream(first, ignore_eos=True)
    while len(stream.reply.tokens) < 6:  # and then it is left, with steps queued
        next(stream)
    second = first + stream.reply.tokens + some_tokens(9)
    edited = first[:-3] + some_tokens(12)
    expected = {"carried": [len(first) - 8, 0, len(edited) - 8], "merged": [0, 0, 0]}
    expected = expected.get(kind, [len(second) - 10, len(first) - 3, len(edited) - 1])
    for prompt, reused in zip((second, edited, edited), expected):
        reply = greedy(generator, prompt, 5)
        assert (reply.tokens, reply.reused_tokens) == (oracle_tokens(folder_of(kind), prompt, 5), reused)
    generator.reset()
    assert greedy(generator, edited, 1).reused_tokens == 0


@cases(DECODERS)
def test_a_batch_of_unequal_prompts(generator_of, folder_of, kind):
    prompts = [some_tokens(length) for length in (10, 23, 14)]
    generator = generator_of(kind)
    replies = generator.generate_batch(prompts, max_tokens=9, ignore_eos=True)
    assert generator._folder.decoder.takes_batches == (kind not in ("no-positions", "grouped-with-bias"))
    assert [reply.tokens for reply in replies] == [oracle_tokens(folder_of(kind), prompt, 9) for prompt in prompts]


@cases(DECODERS)
def test_chunks_and_a_growing_cache(folder_of, kind, provider, monkeypatch):
    monkeypatch.setattr(decoder, "_CHUNK", 10)
    monkeypatch.setattr(decoder, "_LARGE_CHUNK", 10)
    monkeypatch.setattr(decoder, "_ROOM", 8)
    generator, prompt = open_generator(folder_of(kind), provider), some_tokens(29)
    tokens = greedy(generator, prompt, 24).tokens
    assert tokens == oracle_tokens(folder_of(kind), prompt, 24)
    longer = prompt + tokens + some_tokens(29, 1)
    assert greedy(generator, longer, 3).tokens == oracle_tokens(folder_of(kind), longer, 3)
    if provider == WEBGPU:
        heads = [sum(f"x{VOCABULARY}x" in label for label in labels) for labels in dispatches(generator, "prompt")]
        assert set(heads) == ({1} if kind == "merged" else {0, 1}), "only a last chunk needs logits"


@pytest.mark.parametrize("kind", [*USUAL, "carried"])
def test_a_batch_grows_and_each_row_ends_on_its_own(folder_of, kind, monkeypatch):
    monkeypatch.setattr(decoder, "_ROOM", 8)
    generator = open_generator(folder_of(kind), CPU, context=40)
    prompts = [some_tokens(length) for length in (30, 1, 5, 9, 2, 3, 17, 8, 39, 4)]
    replies = generator.generate_batch(prompts, max_tokens=25, ignore_eos=True)
    for prompt, reply in zip(prompts, replies):
        assert reply.tokens == oracle_tokens(folder_of(kind), prompt, min(25, 40 - len(prompt)))
        assert reply.finish_reason == ("context" if len(prompt) > 15 else "max_tokens")


@cases(USUAL)
def test_a_full_context_is_a_clear_end(generator_of, folder_of, kind):
    generator, prompt = generator_of(kind), some_tokens(12)
    reply = generator.generate(prompt, ignore_eos=True)
    assert (reply.tokens, reply.finish_reason) == (oracle_tokens(folder_of(kind), prompt, CONTEXT - 12), "context")
    with pytest.raises(anygpu.InvalidArgument, match=f"has {CONTEXT} tokens, and the context holds {CONTEXT}"):
        generator.generate(prompt + reply.tokens)


@pytest.mark.parametrize("provider", [WEBGPU])
@pytest.mark.parametrize("kind", USUAL)
def test_the_cache_is_written_in_place_and_only_the_last_position_has_logits(generator_of, kind):
    generator = generator_of(kind)
    greedy(generator, some_tokens(12), 3)
    for part in (part for part in generator.compiled_model.parts() if part.provider == WEBGPU):
        for plan in part.variants:
            in_place = sum(output.overwrites is not None for output in plan.outputs)
            assert in_place == 2 * LAYERS or len(plan.outputs) == 1  # which joins rows
    heads = [label for labels in dispatches(generator, "prompt") for label in labels if f"x{VOCABULARY}x" in label]
    assert heads
    assert all(label.startswith(f"matmul 1x1x{VOCABULARY}x") for label in heads)


@pytest.mark.parametrize("provider", [WEBGPU])
def test_steps_are_repeated_ahead_of_the_reader(generator_of, monkeypatch):
    generator, counts = generator_of("grouped"), Counter()
    greedy(generator, some_tokens(12), 3)
    device = generator.compiled_model.provider.device
    for owner, name in ((Replay, "run"), (device, "submit"), (device, "write")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, real=real, name=name: counts.update([name]) or real(*given))
    stream = generator.stream(some_tokens(12, 1), ignore_eos=True, max_tokens=60)
    while len(stream.reply.tokens) < 10:
        next(stream)
    assert counts["run"] == 2  # the prompt, and one step
    counts.clear()
    left = 60 - len(stream.reply.tokens)
    list(stream)
    assert counts.keys() == {"submit"}
    assert left - 3 <= counts["submit"] < left


@pytest.mark.parametrize("provider", [WEBGPU])
def test_the_cache_has_room_for_what_is_needed_and_not_for_the_whole_context(tmp_path, provider):
    generator = open_generator(write_folder(tmp_path, "grouped", context=16384), provider)
    long = some_tokens(3 * decoder._ROOM + 12)
    greedy(generator, long[:12], 9)
    greedy(generator, long, 1)
    for _ in range(2):
        assert greedy(generator, long[:12], 9).tokens == oracle_tokens(tmp_path, long[:12], 9)
    device, use = generator.compiled_model.provider.device, generator.compiled_model.provider.memory_use()
    gc.collect()
    before, caches = device.allocated, 2 * LAYERS * HEADS * decoder._ROOM * HEAD_SIZE * 4
    del generator
    gc.collect()
    assert caches <= before - device.allocated - sum(use.values()) < 1.5 * caches


@pytest.mark.parametrize("provider", [CPU])
def test_a_stream_ends_when_another_call_takes_the_cache(generator_of):
    generator = generator_of("grouped")
    next(stream := generator.stream(some_tokens(12), ignore_eos=True))
    greedy(generator, some_tokens(5), 1)
    with pytest.raises(anygpu.Fail, match="used for something else"):
        list(stream)


@cases(["grouped", "carried"])
def test_a_generator_works_after_a_ctrl_c_at_any_point(generator_of, folder_of, kind):
    generator, first = generator_of(kind), some_tokens(12)
    second = first + oracle_tokens(folder_of(kind), first, 6) + some_tokens(9)
    expected = oracle_tokens(folder_of(kind), second, 4)

    def prepare():
        greedy(generator, first[:5] + some_tokens(12, 1), 2)

        def check():
            assert greedy(generator, second, 4).tokens == expected

        return lambda: greedy(generator, first, 6), check

    assert sweep(prepare, 60) > 40
