"""The examples in the manual's pages run, on a small model."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import normal

DOCS = Path(__file__).parents[2] / "docs"
PAGES = [
    "moving-from-onnxruntime",
    "providers",
    "io-binding",
    "logging",
    "command-line",
    "starting-quickly",
    "troubleshooting",
]
APP = "import onnxruntime; print(onnxruntime.InferenceSession('model.onnx').run(None, {'x': [[1] * 16]}))"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / f"{page}.md").read_text(encoding="utf-8"), re.DOTALL)


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture(autouse=True)
def example_files(classifier, cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    classifier.rename("model.onnx")
    np.save("x.npy", normal(3, 16))
    Path("app.py").write_text(APP)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_python_examples(page):
    python("-c", f"for example in {blocks(page, 'python')!r}: exec(example, {{}})")


@pytest.mark.parametrize("line", [line for page in PAGES for text in blocks(page, "sh") for line in text.splitlines()])
def test_commands(cli, line):
    program, command, *arguments = shlex.split(line)
    assert program == "anygpu"
    if command == "exec" or "wgpu" in line:  # these take over the process, or choose their own binding
        python("-m", "anygpu", command, *arguments)
    else:
        assert cli(command, *arguments)[0]
