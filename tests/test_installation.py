"""What a user installs works by itself, away from this checkout."""

import json
import os
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support import WEBGPU, assert_close, normal, oracle, single_node

ROOT = Path(__file__).parents[1]
CLEAN = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}


def call(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, env=CLEAN, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    with zipfile.ZipFile(path := next(folder.glob("anygpu-*.whl"))) as archive:
        names = [name for name in archive.namelist() if "/kernels/" in name]
    assert sum("/precompiled/" in name for name in names) == sum(name.endswith(".wgsl") for name in names) > 0
    return path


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
