import json
import subprocess
import sys

import numpy as np
import pytest

import anygpu
from tests.support import CPU, WEBGPU, assert_close, oracle

PROGRAM = """
import importlib.metadata, json, multiprocessing, sys
import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, NotImplemented
from onnxruntime.transformers.io_binding_helper import TypeHelper

def work(path, asked):
    session = ort.InferenceSession(path, providers=asked)
    try:
        session.run(None, {})
    except InvalidArgument:
        assert ort.capi.onnxruntime_pybind11_state.InvalidArgument is InvalidArgument
        return session.get_providers()[0], session.run(None, {"x": [[1] * 16]})[0].tolist()

if __name__ == "__main__":
    assert importlib.metadata.version("onnxruntime") == ort.__version__
    assert TypeHelper.ort_type_to_numpy_type("tensor(int64)").__name__ == "int64"
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        in_worker = pool.apply(work, (sys.argv[1], [("CUDAExecutionProvider", {"device_id": 0})]))
    print(json.dumps([sys.argv[2:], work(sys.argv[1], ["CPUExecutionProvider"]), in_worker]))
    sys.exit(3)
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize(("form", "chosen"), [("script", WEBGPU), ("module", CPU)], ids=["webgpu", "cpu"])
def test_a_program_and_its_workers_get_the_chosen_provider(classifier, tmp_path, monkeypatch, form, chosen):
    (tmp_path / "program.py").write_text(PROGRAM)
    monkeypatch.chdir(tmp_path)
    program = ["program.py"] if form == "script" else ["-m", "program"]
    passed_on = ["--provider", "its own", "-m", "--help"]
    done = python("-m", "anygpu", "exec", "--provider", chosen, "--verbose", *program, classifier, *passed_on)
    assert done.returncode == 3, done.stderr
    arguments, *results = json.loads(done.stdout)
    assert arguments == passed_on
    assert done.stderr.count(f"anygpu: {classifier} runs on") == len(results) == 2
    for provider, y in results:
        assert provider == chosen
        assert_close([np.float32(y)], oracle(classifier, {"x": np.ones((1, 16), np.float32)}))


def test_installing_redirects_only_sessions_made_through_onnxruntime_to_webgpu(classifier):
    script = f"""
import anygpu, sys
anygpu.install_as_onnxruntime({WEBGPU!r}, {{"preferredLayout": "NCHW"}})
import onnxruntime
redirected, direct = (module.InferenceSession(sys.argv[1], providers=[{CPU!r}]) for module in (onnxruntime, anygpu))
assert redirected.get_provider_options() == {{{WEBGPU!r}: {{"preferredLayout": "NCHW"}}, {CPU!r}: {{}}}}
assert direct.get_providers() == [{CPU!r}]
"""
    done = python("-c", script, classifier)
    assert done.returncode == 0, done.stderr


def test_installing_too_late_is_an_error():
    with pytest.raises(anygpu.Fail, match="already imported"):
        anygpu.install_as_onnxruntime()
