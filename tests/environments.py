"""Python environments that slow tests make for themselves, with uv, which links their files from its cache."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
CLEAN = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}


def call(*command, cwd=None, **variables):
    """Away from this checkout's sources. Gives the standard output."""
    done = subprocess.run(command, cwd=cwd, env=CLEAN | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    with zipfile.ZipFile(path := next(folder.glob("anygpu-*.whl"))) as archive:
        names = [name for name in archive.namelist() if "/kernels/" in name]
    assert sum("/precompiled/" in name for name in names) == sum(name.endswith(".wgsl") for name in names) > 0
    return path


class Environment:
    def __init__(self, folder):
        self.folder = folder
        self.programs = folder / ("Scripts" if os.name == "nt" else "bin")
        self.python = self.programs / "python"
        call(sys.executable, "-m", "uv", "venv", "--python", sys.executable, folder)

    def install(self, *arguments):
        links = [f"--find-links={link}" for link in os.environ.get("PIP_FIND_LINKS", "").split()]  # uv ignores it
        call(sys.executable, "-m", "uv", "pip", "install", "--python", self.folder, *links, *arguments)

    def pip(self, *arguments):
        return call(sys.executable, "-m", "pip", "--python", self.folder, *arguments)

    def versions(self):
        return {each["name"].lower(): each["version"] for each in json.loads(self.pip("list", "--format=json"))}
