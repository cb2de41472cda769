import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import anygpu
from anygpu.api.redirection import has_gpu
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


def python(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)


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
assert onnxruntime.get_available_providers() == redirected.get_providers()
"""
    done = python("-c", script, classifier)
    assert done.returncode == 0, done.stderr


def test_installing_too_late_is_an_error():
    with pytest.raises(anygpu.Fail, match="already imported"):
        anygpu.install_as_onnxruntime()


WHOSE = "import onnxruntime; print(hasattr(onnxruntime.InferenceSession, 'explain'))"


@pytest.mark.parametrize(("flags", "is_named"), [([], False), (["--provider", "cpu"], True)], ids=["none", "cpu"])
def test_with_no_gpu_and_no_provider_onnxruntime_stays_and_that_is_said(tmp_path, flags, is_named):
    (tmp_path / "program.py").write_text(WHOSE)
    installing = f"import anygpu; anygpu.install_as_onnxruntime({CPU if is_named else None!r}); {WHOSE}"
    is_replaced = is_named or has_gpu()
    for done in python("-m", "anygpu", "exec", *flags, tmp_path / "program.py"), python("-c", installing):
        assert done.stdout.split() == [str(is_replaced)], done.stderr
        assert done.stderr.count("leaves the installed onnxruntime in place") == (not is_replaced)


def test_looking_for_a_gpu_starts_no_driver_before_a_fork():
    script = "import anygpu, sys; anygpu.install_as_onnxruntime(); print({'wgpu', 'wgpudawn'}.isdisjoint(sys.modules))"
    assert python("-c", script).stdout.split() == [str(hasattr(os, "fork"))]


TOOLS = """
import importlib.util, pathlib, sys
{start}
folder = pathlib.Path(importlib.util.find_spec("onnxruntime").submodule_search_locations[0])
assert any((folder / "capi").glob("*onnxruntime*.*[!y]")), "no native code is where libraries look for it"

import numpy as np
import onnxruntime
from onnxruntime import quantization
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument, quantize_matmul_4bits

class Reader(quantization.CalibrationDataReader):
    feeds = iter([{{"x": np.linspace(-2, 2, 64, dtype=np.float32).reshape(4, 16)}}])
    def get_next(self):
        return next(self.feeds, None)

model, optimized, quantized = sys.argv[1:]
quantization.quant_pre_process(model, optimized, skip_symbolic_shape=True)
quantization.quantize_static(optimized, quantized, Reader())

import anygpu
from onnxruntime import InferenceSession
assert issubclass(InferenceSession, anygpu.InferenceSession) and InvalidArgument is anygpu.InvalidArgument
assert sys.modules["onnxruntime"] is onnxruntime and onnxruntime.OrtMemType.CPU is not None
InferenceSession(quantized).run(None, {{"x": np.ones((1, 16), np.float32)}})
"""


@pytest.mark.parametrize("way", ["exec", "install"])
def test_native_code_and_tools_are_the_installed_onnxruntimes(classifier, tmp_path, way):
    """Pre-processing has onnxruntime write an optimised model, which anygpu cannot."""
    model = onnx.load(classifier)
    model.graph.output[0].type.CopyFrom(onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, ["batch", 12]))
    onnx.save(model, classifier)
    start = f"import anygpu; anygpu.install_as_onnxruntime({CPU!r})" if way == "install" else ""
    (tmp_path / "program.py").write_text(TOOLS.format(start=start))
    prefix = ["-m", "anygpu", "exec", "--provider", "cpu", "--verbose"] if way == "exec" else []
    done = python(*prefix, tmp_path / "program.py", classifier, tmp_path / "optimized.onnx", tmp_path / "int8.onnx")
    assert done.returncode == 0, done.stderr
    assert done.stderr.count(" runs on ") == (way == "exec") and "anygpu writes no" not in done.stderr
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(tmp_path / "int8.onnx").graph.node}


def test_the_environments_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("mark = 'its own'")
    (tmp_path / "program.py").write_text("import sitecustomize, sys; print(sitecustomize.mark, 'numpy' in sys.modules)")
    path = os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]])
    done = python("-m", "anygpu", "exec", "--provider", "cpu", tmp_path / "program.py", PYTHONPATH=path)
    assert (done.stdout.strip(), done.stderr) == ("its own False", "")
