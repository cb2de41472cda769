"""anygpu works with the oldest versions that pyproject.toml allows, and with the newest that there are."""

import pickle
import tomllib
from dataclasses import replace
from importlib.metadata import version

import pytest

from tests import elsewhere
from tests.conformance.cases import node_cases
from tests.conformance.outcomes import listed
from tests.environments import ROOT, Environment, call, wheel
from tests.support import CPU

pytestmark = [pytest.mark.slow, pytest.mark.download]

EXTRAS = ["dawn", "text", "webnn"]
# Together these call every requirement. Their oracles are onnxruntime and NumPy, not the onnx that is on trial.
TESTS = [
    *(f"tests/cli/test_{name}.py" for name in ("run", "pictures", "tools", "prepare", "tune")),
    *(f"tests/api/test_{name}.py" for name in ("feeds", "session", "values")),
    *(f"tests/generation/test_{name}.py" for name in ("commands", "text", "transcribing")),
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
