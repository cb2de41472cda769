"""anygpu works with the oldest versions that pyproject.toml allows, and with the newest that there are."""

import json
import pickle
import sys
import tomllib
from dataclasses import replace
from importlib.metadata import version

import numpy as np
import pytest
import soundfile

from tests import elsewhere
from tests.conformance.cases import node_cases
from tests.conformance.outcomes import listed
from tests.environments import ROOT, Environment, call, wheel
from tests.generation.folders import write_folder
from tests.support import CPU

pytestmark = [pytest.mark.slow, pytest.mark.download]

EXTRAS = ["dawn", "text", "webnn"]
# They call each requirement but those of `text`, with onnxruntime and NumPy as oracles, not the onnx on trial.
TESTS = [
    *(f"tests/cli/test_{name}.py" for name in ("run", "pictures", "tools", "prepare", "tune")),
    *(f"tests/api/test_{name}.py" for name in ("feeds", "session", "values")),
    "tests/frontend/test_loading.py",
    "tests/frontend/ops/test_text.py",
    "tests/providers/webgpu/runtime/test_header.py",
    "tests/providers/webnn/test_bridge.py",
    "tests/providers/cpu",
]
TOOLS = ["brotli", "filelock", "hypothesis", "json5", "onnx-ir", "playwright", "pytest", "safetensors"]


def requirements():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return project["dependencies"] + [text for extra in EXTRAS for text in project["optional-dependencies"][extra]]


@pytest.fixture(scope="module", params=["lowest-direct", "highest"])
def environment(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    environment = Environment(folder / "environment")
    environment.install(f"--resolution={request.param}", "--only-binary=:all:", *requirements())
    chosen = environment.versions()
    environment.install(wheel(folder), *TOOLS, f"onnxruntime=={version('onnxruntime')}")
    assert chosen.items() < environment.versions().items()
    environment.pip("check")
    return environment


def test_the_tests_pass(environment):
    call(environment.python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *TESTS, cwd=ROOT)


def test_the_installed_wheel_generates_and_transcribes_on_webgpu_as_here(environment, tmp_path):
    """The folders are made here: the tests' way to build a tokenizer is that of one series of tokenizers."""
    (tmp_path / "schema.json").write_text(json.dumps({"type": "string", "maxLength": 6}))
    soundfile.write(tmp_path / "tone.flac", 0.3 * np.sin(np.arange(44100) / 16), 44100)
    chat = ["generate", write_folder(tmp_path / "chat", "grouped"), "--prompt=Hi é", "--max-tokens=12"]
    speech = ["transcribe", write_folder(tmp_path / "speech", "whisper", context=8), tmp_path / "tone.flac"]

    def result(python, command, **variables):
        report = json.loads(call(python, "-m", "anygpu", *command, "--provider=webgpu", "--json", **variables))
        return report["text"], [part["tokens"] for part in report.get("passages", [report])]

    for command in (chat, [*chat, "--json-schema", tmp_path / "schema.json"], speech):
        text, tokens = result(sys.executable, command, PYTHONPATH=str(ROOT / "src"))
        assert tokens[0] and result(environment.python, command) == (text, tokens)


def test_a_node_case_that_passes_here_passes_there_or_asks_for_a_newer_onnx(environment, tmp_path):
    """The cases are those of our own onnx, since an older one has fewer."""
    unusual = {name for provider, name in listed() if provider == CPU}
    cases = {name: replace(case, runs=case.runs[:1]) for name, case in node_cases().items() if name not in unusual}
    runs = {name: (case.model.SerializeToString(), case.runs[0][0]) for name, case in cases.items()}
    elsewhere.save(runs, path := tmp_path / "cases")
    call(environment.python, "-P", elsewhere.__file__, path)
    outcomes = pickle.loads(path.read_bytes())
    refusals = {name: outcome for name, outcome in outcomes.items() if isinstance(outcome, str)}
    assert not {name: error for name, error in refusals.items() if "upgrading it may help" not in error}
    assert len(refusals) < len(cases) / 20
    for name in cases.keys() - refusals.keys():
        cases[name].check(lambda _, name=name: outcomes[name])
