"""Optimum and sentence-transformers, in an environment of their own: Optimum needs an older transformers than ours."""

from importlib.metadata import version

import pytest

from tests import downloads
from tests.environments import Environment, call, wheel
from tests.libraries.running import on_onnxruntime, on_webgpu
from tests.support import relative_error

pytestmark = [pytest.mark.slow, pytest.mark.download]

AS_IN_OUR_OWN = ["fastembed", "magika", "piper-tts", "rapidocr", "onnxruntime", "torch"]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment, and its versions before anygpu came."""
    folder = tmp_path_factory.mktemp("optimum")
    environment = Environment(folder / "environment")
    pinned = [f"{name}=={version(name).partition('+')[0]}" for name in AS_IN_OUR_OWN]
    environment.install("optimum-onnx==0.1.*", "sentence-transformers", *pinned)
    before = environment.versions()
    environment.pip("install", "--no-compile", f"{wheel(folder)}[dawn,text]")
    return environment, before


def test_anygpu_installs_beside_them_and_changes_nothing(installed):
    environment, before = installed
    assert before.items() < environment.versions().items()
    environment.pip("check")


def test_sentence_transformers(installed):
    """It exports the model, and tries that export in a first session."""
    arguments, python = ("encode_sentences.py", "sentence-transformers/all-MiniLM-L6-v2"), installed[0].python
    actual = on_webgpu(*arguments, sessions=2, python=python)
    assert relative_error(actual, on_onnxruntime(*arguments, python=python)) < 1e-4


@pytest.mark.parametrize(
    ("model", "task", "sessions"),
    [("distilbert/distilgpt2", "text-generation", 1), ("google-t5/t5-small", "text2text-generation", 2)],
)
def test_optimum_generates_the_same_tokens(installed, model, task, sessions):
    environment, _ = installed
    export = [environment.programs / "optimum-cli", "export", "onnx", "--model", model, "--task", f"{task}-with-past"]
    folder = downloads.cached(f"optimum-{model.partition('/')[2]}", lambda path: call(*export, path))
    expected = on_onnxruntime("generate.py", folder, "plain", python=environment.python)
    for way in ("plain", "bound"):
        assert on_webgpu("generate.py", folder, way, sessions=sessions, python=environment.python) == expected
