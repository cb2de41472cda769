"""Weights that the session options supply."""

import pickle

import numpy as np
import onnx
import onnxruntime
import pytest

import anygpu
from tests.support import CPU, assert_close, compiled_count, normal, single_node


def product(size):
    return single_node("MatMul", [normal(2, size), normal(size, size)], constant=[1])


def giving(runtime, weight, name="x1"):
    options = runtime.SessionOptions()
    options.add_initializer(name, value := runtime.OrtValue.ortvalue_from_numpy(weight))
    return options, value  # onnxruntime needs the value kept alive


@pytest.mark.parametrize("size", [2, 64])
def test_an_added_initializer_replaces_the_files(provider, size):
    (model, feed), weight = product(size), normal(size, size, seed=1)
    theirs, _value = giving(onnxruntime, weight)
    expected = onnxruntime.InferenceSession(model.SerializeToString(), theirs, [CPU]).run(None, feed)
    assert_close(expected, [feed["x0"] @ weight])
    for layout in (weight, np.asfortranarray(weight), weight.astype(">f4")):
        session = anygpu.InferenceSession(model, giving(anygpu, layout)[0], [provider])
        assert_close(session.run(None, feed), expected)
    assert_close(pickle.loads(pickle.dumps(session)).run(None, feed), expected)


def test_the_cache_tells_the_values_apart(cache, provider):
    model, feed = product(64)
    for seed, traces in [(1, 1), (2, 1), (1, 0)]:
        weight = normal(64, 64, seed=seed)
        session = anygpu.InferenceSession(model, giving(anygpu, weight)[0], [provider])
        assert_close(session.run(None, feed), [feed["x0"] @ weight])
        assert compiled_count(session)[0] == traces
        session.compiled_model.flush()
    with pytest.raises(anygpu.InvalidArgument, match=r"'x1' is float32\[64, 64\].* as float32\[4096\]"):
        anygpu.InferenceSession(model, giving(anygpu, weight.ravel())[0], [provider])


def test_shared_options_may_name_another_models_initializer():
    model, feed = product(2)
    session = anygpu.InferenceSession(model, giving(anygpu, normal(3), "other")[0], [CPU])
    assert_close(session.run(None, feed), [feed["x0"] @ normal(2, 2)])


@pytest.fixture
def without_its_data(tmp_path):
    """A model's bytes, its feed, and the contents of the file that it refers to."""
    model, feed = product(64)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin")
    return (tmp_path / "model.onnx").read_bytes(), feed, (tmp_path / "weights.bin").read_bytes()


def test_external_initializers_need_no_file(provider, without_its_data):
    (model, feed, _), options = without_its_data, anygpu.SessionOptions()
    value = anygpu.OrtValue.ortvalue_from_numpy(weight := normal(64, 64, seed=1))
    options.add_external_initializers(["x1"], [value])
    assert_close(anygpu.InferenceSession(model, options, [provider]).run(None, feed), [feed["x0"] @ weight])
    options.add_external_initializers(["misspelt"], [value])
    with pytest.raises(anygpu.InvalidArgument, match=r"'misspelt', which .* lacks"):
        anygpu.InferenceSession(model, options, [provider])


def test_a_file_in_memory(cache, provider, without_its_data):
    model, feed, data = without_its_data
    for contents, factor in [(bytearray(data), 1), (data, 1), (-np.frombuffer(data, np.float32), -1)]:
        options = anygpu.SessionOptions()
        options.add_external_initializers_from_files_in_memory(["./weights.bin"], [contents], [len(data)])
        session = anygpu.InferenceSession(model, options, [provider])
        assert_close(session.run(None, feed), [factor * feed["x0"] @ normal(64, 64)])
        session.compiled_model.flush()
