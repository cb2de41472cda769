"""Windows' Python, Direct3D 12 and Microsoft's shader compilers, under Wine. See docs/windows.md."""

import pickle
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from anygpu.providers.webgpu import kernels
from scripts import wine
from tests import downloads
from tests.conformance.cases import node_cases
from tests.support import WEBGPU, assert_close, oracle
from tests.windows.sample import LARGER, SIZE, node_sample

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not wine.INSTALLED.exists(), reason="Wine is not set up: run `scripts/wine.py --install`"),
]
ONLY_WITH_DAWN = {
    "matrix_units",
    "attention_units",
    "packed_dots",
}  # they need matrix units, or subgroups of a known size


def in_wine(*arguments):
    done = subprocess.run([sys.executable, wine.__file__, *arguments], stdin=subprocess.DEVNULL, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
    return done.stdout.decode()


def all_kernels():
    sources = {path.stem: path.read_text(encoding="utf-8") for path in Path(kernels.__file__).parent.glob("*.wgsl")}
    return {name for name, source in sources.items() if "{{ entry(" in source}


def united(results, key):
    return set().union(*(result.get(key, ()) for result in results.values()))


def expected(model, feeds):
    in_oracle = model.opset_import[0].version < 29
    return oracle(model, feeds) if in_oracle else ReferenceEvaluator(model).run(None, feeds)


@pytest.mark.download
def test_the_first_command_of_the_readme(tmp_path, monkeypatch):
    (arguments,) = re.findall(r"bin/anygpu (run .*)", (wine.ROOT / "README.md").read_text(encoding="utf-8"))
    printed = in_wine("-m", "anygpu", *shlex.split(arguments), "--output", f"Z:{tmp_path}/y.npz")
    assert re.match(f"{WEBGPU} on .*D3D12", printed), printed
    feeds = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], np.ones((1, 128), np.int64))
    with np.load(tmp_path / "y.npz") as saved:
        assert_close([*saved.values()], oracle(downloads.minilm(), feeds))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("direct3d")


@pytest.fixture(scope="module")
def results(folder):
    cases = {}
    for name, make in LARGER.items():
        model, feeds = make()
        manner = {"in_place": name == "appending", "written_out": name.endswith("written out")}
        cases[name] = {"model": model.SerializeToString(), "runs": [feeds], **manner}
    for name in node_sample():
        case = node_cases()[name]
        cases[name] = {"model": case.model.SerializeToString(), "runs": [feeds for feeds, _ in case.runs]}
    assert len(cases) == len(LARGER) + SIZE
    (folder / "cases").write_bytes(pickle.dumps(cases))
    in_wine("-m", "tests.windows.run_cases", f"Z:{folder}")
    return pickle.loads((folder / "results").read_bytes())


def check(name, result):
    assert "error" not in result, result["error"]
    assert not result["failed"], "a fast path failed its self-check"
    if name in LARGER:
        assert_close(result["outputs"][0], expected(*LARGER[name]()))
    else:
        outputs = iter(result["outputs"])
        node_cases()[name].check(lambda _: next(outputs))


def test_a_sample_that_covers_every_kernel(results, folder, subtests):
    for name, result in results.items():
        with subtests.test(name):
            check(name, result)
    assert united(results, "kernels") == all_kernels() - ONLY_WITH_DAWN

    # Wine has no shader model 6, so what DXC makes cannot run.
    assert len(list(folder.glob("*.hlsl"))) >= len(united(results, "shaders"))
    in_wine("-m", "tests.windows.dxc", f"Z:{folder}")


def test_files_and_output():
    tests = [
        "tests/test_store.py",
        "tests/cli/test_encodings.py",
        "tests/frontend/test_loading.py",
        "tests/engine/test_cache.py",
    ]
    in_wine("-m", "pytest", "-q", "-p", "no:cacheprovider", *tests, "--binding", "wgpu", "-k", "not webgpu")
