"""The hybrid models and mixtures of experts that GenAI's builder writes give ONNX Runtime's logits, step after step."""

import json

import numpy as np
import onnx
import pytest

import anygpu
from anygpu.engine.program import Return
from tests.builder_models import PRECISIONS, builder_model
from tests.support import WEBGPU, node, open_session, oracle_session, relative_error

pytestmark = pytest.mark.slow

# With other tokens a router may score two experts alike in 16 bits, and either is then a right choice.
TOKENS = np.random.default_rng(1).integers(3, 288, (1, 24))
SPANS = [(0, 20), (20, 21), (21, 22), (22, 23), (23, 24)]


def empty_states(session, folder, capacity):
    """In the order of the outputs that continue them."""
    decoder = json.loads((folder / "genai_config.json").read_text(encoding="utf-8"))["model"]["decoder"]
    sizes = {"batch_size": 1, "past_sequence_length": capacity, "kv_cache_dim": decoder["head_size"]}
    sizes["past_sliding_length"] = 22  # a windowed cache, which is always full size
    return {
        item.name: np.zeros([sizes.get(size, size) for size in item.shape], "f2" if "16" in item.type else "f4")
        for item in session.get_inputs()
        if item.name.startswith("past")
    }


def small_inputs(session, start, stop):
    given = {"input_ids": TOKENS[:, start:stop], "attention_mask": np.ones((1, stop), np.int64)}
    for item in session.get_inputs():
        if item.name == "position_ids":
            given[item.name] = np.tile(np.arange(start, stop), (3, 1, 1)[-len(item.shape) :])
    return given


def logits_with_growing_cache(session, folder):
    states, steps = empty_states(session, folder, 0), []
    for span in SPANS:
        logits, *present = session.run(None, small_inputs(session, *span) | states)
        states = dict(zip(states, present, strict=True))
        steps.append(logits)
    return steps


def logits_with_states_in_place(session, folder):
    binding, steps = session.io_binding(), []
    binding.bind_output("logits")
    for (name, state), output in zip(empty_states(session, folder, 32).items(), session.get_outputs()[1:], strict=True):
        value = anygpu.OrtValue.ortvalue_from_numpy(state, "webgpu")
        binding.bind_ortvalue_input(name, value)
        binding.bind_ortvalue_output(output.name, value)
    for span in SPANS:
        for name, array in small_inputs(session, *span).items():
            binding.bind_cpu_input(name, array)
        session.run_with_iobinding(binding)
        steps.append(binding.get_outputs()[0].numpy())
    return steps


def with_norms_outside(attention):
    """ONNX Runtime's CPU provider lacks the norms of queries and keys inside GroupQueryAttention."""
    settings = {each.name: onnx.helper.get_attribute_value(each) for each in attention.attribute}
    for place, heads in enumerate([settings["num_heads"], settings["kv_num_heads"]]):
        x, gain = attention.input[place], attention.input[14 + place]
        yield node("Constant", [], [f"{x} split"], value_ints=[0, 0, heads, -1])
        yield node("Constant", [], [f"{x} joined"], value_ints=[0, 0, -1])
        yield node("Reshape", [x, f"{x} split"], [f"{x} heads"])
        yield node(
            "SimplifiedLayerNormalization", [f"{x} heads", gain], [f"{x} normal"], epsilon=settings["qk_norm_epsilon"]
        )
        yield node("Reshape", [f"{x} normal", f"{x} joined"], [f"{x} flat"])
        attention.input[place] = f"{x} flat"
    del attention.input[14:]


def for_the_oracle(path):
    """Without `accuracy_level`, at which it rounds the activations of 4-bit products to 8 bits."""
    model = onnx.load(path)
    for each in list(model.graph.node):
        if each.op_type == "GroupQueryAttention" and any(each.input[14:]):
            model.graph.node.extend(with_norms_outside(each))
    for attribute in (each for owner in model.graph.node for each in owner.attribute if each.name == "accuracy_level"):
        attribute.i = 0
    return model


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", ["lfm2", "qwen3.5", "gpt-oss", "lfm2-moe", "qwen3.5-moe"])
def test_matches_onnxruntime(provider, name, precision):
    folder = builder_model(name, precision)
    expected = logits_with_growing_cache(oracle_session(for_the_oracle(folder / "model.onnx")), folder)
    session = open_session(folder / "model.onnx", provider)
    tolerance = 1e-2 if "f16" in precision else 1e-4
    assert max(map(relative_error, logits_with_growing_cache(session, folder), expected)) < tolerance
    if provider == WEBGPU:
        assert max(map(relative_error, logits_with_states_in_place(session, folder), expected)) < tolerance
        # Nothing is read back on the way: a run is one segment.
        actions = [step.action for program in session.compiled_model.programs.values() for step, _ in program.steps()]
        assert all(action is None or isinstance(action, Return) for action in actions)
