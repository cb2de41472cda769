import numpy as np
import pytest

import anygpu
from anygpu import OrtValue
from anygpu.providers.webgpu.device_profile import Limits
from anygpu.providers.webgpu.runtime.memory import GpuArray
from benchmarks import llama
from tests.support import (
    WEBGPU,
    assert_close,
    make_model,
    node,
    normal,
    open_session,
    oracle_session,
    relative_error,
    trace_count,
)

X = normal(2, 3)
TINY = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "vocab_size": 50,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "rope_theta": 100.0,
    "rms_norm_eps": 1e-5,
}


@pytest.fixture(scope="module")
def session(provider):
    nodes = [node("Neg", ["x"], ["negated"]), node("Identity", ["x"], ["same"])]
    return open_session(make_model(nodes, {"x": X}, ["negated", "same"], dynamic={"x": [0]}), provider)


def run(session, x, **outputs):
    """An output is bound to an OrtValue, or to a device."""
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    for name, place in outputs.items():
        (binding.bind_output if isinstance(place, str) else binding.bind_ortvalue_output)(name, place)
    session.run_with_iobinding(binding)
    return binding.get_outputs()


@pytest.mark.parametrize("source", ["cpu", "webgpu"])
@pytest.mark.parametrize("target", ["cpu", "webgpu"])
def test_values_go_in_and_out(session, source, target):
    x, given = (
        OrtValue.ortvalue_from_numpy(X.copy(), source),
        session.create_ortvalue_from_shape_and_type([2, 3], 1, target),
    )
    same, negated = run(session, x, same=target, negated=given)
    assert negated is given
    assert (same.device_name(), same.shape(), same.data_type()) == (target, [2, 3], "tensor(float)")
    x.update_inplace(X * 2)
    assert_close([same.numpy(), negated.numpy(), x.numpy()], [X, -X, X * 2])
    assert_close(session.run(["negated"], {"x": x}), [X * -2])


def test_only_a_cpu_value_shares_the_arrays_memory():
    array = X.copy()
    shared, own = (OrtValue.ortvalue_from_numpy(array, device) for device in ("cpu", "webgpu"))
    array[...] = own.numpy()[...] = 0
    assert_close([shared.numpy(), own.numpy()], [X * 0, X])


@pytest.mark.parametrize("device", ["cpu", "webgpu"])
def test_a_value_can_be_input_and_output(session, device):
    x = OrtValue.ortvalue_from_numpy(X.copy(), device)
    _, before = run(session, x, negated=x, same=device)
    assert_close([x.numpy(), before.numpy()], [-X, X])


def test_host_addresses(session):
    binding, y = session.io_binding(), np.zeros_like(X)
    binding.bind_input("x", "cpu", 0, np.float32, X.shape, X.ctypes.data)
    binding.bind_output("negated", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    assert_close([y, *binding.copy_outputs_to_cpu()], [-X, -X])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda s: s.io_binding().bind_cpu_input("y", X), "no input 'y'"),
        (lambda s: s.io_binding().bind_output("y"), "no output 'y'"),
        (lambda s: s.io_binding().bind_output("same", "tpu"), "not 'tpu'"),
        (lambda s: s.io_binding().bind_ortvalue_input("x", X), "must be an OrtValue"),
        (lambda s: s.io_binding().bind_input("x", "webgpu", 0, np.float32, [2, 3], 1), "has no address"),
        (lambda s: s.io_binding().get_outputs(), "no outputs yet"),
        (lambda s: s.run_with_iobinding(s.io_binding()), "no output is bound"),
        (lambda s: run(s, OrtValue.ortvalue_from_numpy(X.T), same="cpu"), r"has the shape \[3, 2\]"),
        (lambda s: run(s, OrtValue.ortvalue_from_numpy(X), same=OrtValue.ortvalue_from_numpy(X[:1])), "cannot hold"),
        (lambda s: OrtValue.ortvalue_from_numpy(X, "webgpu").update_inplace(X.astype(int)), "cannot hold"),
    ],
)
def test_mistakes(session, mistake, message):
    with pytest.raises(anygpu.InvalidArgument, match=message):
        mistake(session)


@pytest.fixture(scope="module")
def tiny_llama():
    def packed(name, shape):
        return llama.quantize(normal(*shape, seed=len(name)) / 10)

    return llama.build(TINY, lambda _, shape: normal(*shape), packed)


def decode(session, fixed):
    """A prompt of 5 tokens and then one at a time. Yields each step's other feeds, its logits and the cache."""
    binding, names = session.io_binding(), llama.cache_names(TINY)
    binding.bind_output("logits")
    shape = llama.cache_shape(TINY, 20 if fixed else 0)
    cache = [session.create_ortvalue_from_shape_and_type(shape, np.float16, "webgpu") for _ in names]
    for total in range(5, 20):
        feeds = {
            "input_ids": np.arange(0 if total == 5 else total - 1, total, dtype=np.int32)[None],
            "seqlens_k": np.int32([total - 1]),
            "total_sequence_length": np.int32([total]),
        }
        for name, array in feeds.items():
            binding.bind_cpu_input(name, array)
        for name, value in zip(names, cache):
            binding.bind_ortvalue_input(f"past.{name}", value)
            if fixed:
                binding.bind_ortvalue_output(f"present.{name}", value)
            else:
                binding.bind_output(f"present.{name}", "webgpu")
        session.run_with_iobinding(binding)
        logits, *cache = binding.get_outputs()
        yield feeds, logits, cache


@pytest.mark.parametrize("fixed", [False, True], ids=["growing", "fixed"])
def test_decoding_matches_onnxruntime(provider, tiny_llama, fixed):
    session, reference = open_session(tiny_llama, provider), oracle_session(tiny_llama)
    past = {f"past.{name}": np.zeros(llama.cache_shape(TINY, 0), np.float16) for name in llama.cache_names(TINY)}
    for feeds, logits, cache in decode(session, fixed):
        expected, *present = reference.run(None, feeds | past)
        past = dict(zip(past, present))
        assert relative_error(logits, expected) < 1e-2
        assert relative_error(np.stack(cache)[:, :, :, : present[0].shape[2]], present) < 1e-2
    assert trace_count(session) == 1


@pytest.mark.parametrize("fixed", [False, True], ids=["growing", "fixed"])
def test_a_token_compiles_nothing_and_the_cache_stays_on_the_gpu(tiny_llama, fixed, monkeypatch):
    monkeypatch.delattr(GpuArray, "fetch")
    session = open_session(tiny_llama, WEBGPU)
    buffers = {value.contents.buffer.serial for _, _, cache in decode(session, fixed) for value in cache}
    assert session.compiled_model.provider.plans_compiled == 2  # the prompt's, and the tokens'
    assert not fixed or len(buffers) == len(llama.cache_names(TINY))


@pytest.mark.parametrize("fixed", [False, True], ids=["growing", "fixed"])
def test_decoding_with_too_few_bindings_to_append_in_the_same_dispatch(tiny_llama, fixed):
    roomy, least = (open_session(tiny_llama, WEBGPU) for _ in range(2))
    provider = least.compiled_model.provider
    provider.target = provider.target.with_device(limits=Limits())
    for (_, actual, _), (_, expected, _) in zip(decode(least, fixed), decode(roomy, fixed)):
        assert relative_error(actual, expected) < 1e-2


@pytest.mark.parametrize("device", ["cpu", "webgpu"])
def test_a_fixed_cache_serves_on_after_a_bad_token(tiny_llama, device):
    session = open_session(tiny_llama, WEBGPU)
    binding = session.io_binding()
    binding.bind_output("logits", device)
    for name in llama.cache_names(TINY):
        value = session.create_ortvalue_from_shape_and_type(llama.cache_shape(TINY, 20), np.float16, "webgpu")
        binding.bind_ortvalue_input(f"past.{name}", value), binding.bind_ortvalue_output(f"present.{name}", value)

    def logits(token, place):
        for name, array in (("input_ids", [[token]]), ("seqlens_k", [place]), ("total_sequence_length", [place + 1])):
            binding.bind_cpu_input(name, np.int32(array))
        session.run_with_iobinding(binding)
        return binding.get_outputs()[0].numpy()

    _, expected = logits(3, 0), logits(4, 1)
    with pytest.raises(anygpu.InvalidArgument, match="out of range"):
        logits(10**6, 1)
    np.testing.assert_array_equal(logits(4, 1), expected)


def test_a_cache_that_another_value_shares_is_not_overwritten(provider, tiny_llama):
    steps = decode(open_session(tiny_llama, provider), fixed=True)
    _, _, (key, *_) = next(steps)
    before, snapshot = key.numpy(), OrtValue.ortvalue_from_shape_and_type(key.shape(), np.float16, "webgpu")
    snapshot.update_inplace(key)
    next(steps)
    np.testing.assert_array_equal(snapshot.numpy(), before)
    assert key.numpy()[:, :, 5].any()


def test_dropping_a_value_frees_its_memory(tiny_llama):
    session = open_session(tiny_llama, WEBGPU)
    device = session.compiled_model.provider.device
    value = session.create_ortvalue_from_shape_and_type([1000, 4], np.float32, "webgpu")
    before = device.allocated
    del value
    assert before - device.allocated == 16000
