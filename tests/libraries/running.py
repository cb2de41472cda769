"""Running a program of `programs/` on onnxruntime, and under `anygpu exec`. Each prints its result as JSON."""

import json
import subprocess
import sys
from pathlib import Path

from anygpu.providers import webgpu
from tests.support import WEBGPU_OPTIONS


def call(python, prefix, program, *arguments):
    command = [python, *prefix, Path(__file__).parent / "programs" / program, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


def on_onnxruntime(program, *arguments, python=sys.executable):
    return call(python, [], program, *arguments)[0]


def on_webgpu(program, *arguments, sessions, python=sys.executable):
    """Each of the program's sessions is on a WebGPU adapter, with no CPU provider to fall back on."""
    options = [f"--option={name}={value}" for name, value in WEBGPU_OPTIONS.items()]
    prefix = ["-m", "anygpu", "exec", "--provider", "webgpu", "--no-cpu-fallback", "--verbose", *options]
    result, log = call(python, prefix, program, *arguments)
    places = [line.partition(" runs on ")[2] for line in log.splitlines() if line.startswith("anygpu: ")]
    assert len(places) == sessions
    assert set(places) <= set(map(str, webgpu.list_adapters(WEBGPU_OPTIONS.get("binding"))))
    return result
