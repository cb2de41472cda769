"""What a user installs works by itself, away from this checkout."""

import json
import os
import shutil
import subprocess
import sys
import venv

import numpy as np
import onnx
import pytest

from tests.environments import CLEAN, ROOT, Environment, call, wheel
from tests.support import WEBGPU, assert_close, normal, oracle, single_node


def git_url(folder):
    """The committed state, with the extra `dawn`."""
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        pytest.skip("this is not a git checkout")
    url = ROOT.as_uri().replace("file://", "file://localhost")  # older pips refuse a URL without a host
    return f"anygpu[dawn] @ git+{url}@{call('git', 'rev-parse', 'HEAD', cwd=ROOT).strip()}"


@pytest.mark.download
@pytest.mark.parametrize("source", [wheel, git_url])
def test_installs_into_a_clean_environment_and_runs(tmp_path, source):
    venv.create(tmp_path / "environment")
    programs = tmp_path / "environment" / ("Scripts" if os.name == "nt" else "bin")
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "environment"]
    call(*pip, "install", "--no-compile", source(tmp_path))

    model, feed = single_node("Conv", [normal(1, 4, 6, 6), normal(8, 4, 3, 3)], constant=[1])
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "x.npz", **feed)
    flags = ["--provider", "webgpu", "--no-cpu-fallback", "--input", "x.npz", "--output", "y.npz", "--json"]
    assert json.loads(call(programs / "anygpu", "run", "model.onnx", *flags, cwd=tmp_path))["provider"] == WEBGPU
    with np.load(tmp_path / "y.npz") as saved:
        assert_close([saved["y0"]], oracle(model, feed))

    # onnxruntime is not installed here.
    (tmp_path / "script.py").write_text(
        "import importlib.metadata, onnxruntime\n"
        "print(importlib.metadata.version('onnxruntime'), *onnxruntime.InferenceSession('model.onnx').get_providers())"
    )
    assert WEBGPU in call(programs / "anygpu", "exec", "--provider", "webgpu", "script.py", cwd=tmp_path)


TEN_LINES = """
import sys
import numpy as np
import anygpu

anygpu.install_as_onnxruntime("WebGpuExecutionProvider", {"binding": sys.argv[1]})
import onnxruntime
session = onnxruntime.InferenceSession("model.onnx")
np.save("y.npy", session.run(None, dict(np.load("x.npz")))[0])
print(session.get_providers()[0], session.compiled_model.provider.describe())
"""


@pytest.mark.slow
@pytest.mark.download
@pytest.mark.parametrize(("extra", "bindings"), [("", ["wgpu"]), ("[dawn]", ["dawn", "wgpu"])], ids=["plain", "dawn"])
def test_a_pyinstaller_build_runs_on_webgpu(tmp_path, extra, bindings):
    environment = Environment(tmp_path / "environment")
    environment.install(f"{wheel(tmp_path)}{extra}", "pyinstaller")
    (tmp_path / "program.py").write_text(TEN_LINES)
    call(environment.programs / "pyinstaller", "program.py", *["--onefile"] * (not extra), cwd=tmp_path)
    shutil.rmtree(environment.folder)
    program = shutil.which("program", path=tmp_path / "dist" / ("program" if extra else ""))

    model, feed = single_node("Conv", [normal(1, 4, 6, 6), normal(8, 4, 3, 3)], constant=[1])
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "x.npz", **feed)
    cached = CLEAN | {"ANYGPU_CACHE_DIR": str(tmp_path / "cache"), "ANYGPU_CACHE_MB": "100"}
    for binding in bindings * 2:  # compiling, and then from the cache
        done = subprocess.run([program, binding], cwd=tmp_path, env=cached, capture_output=True, text=True)
        assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
        assert done.stdout.startswith(WEBGPU) and f"{binding})" in done.stdout
        assert_close([np.load(tmp_path / "y.npy")], oracle(model, feed))
        (tmp_path / "y.npy").unlink()
    assert any((tmp_path / "cache").glob("*.programs"))
