"""Set up all that the tests need in .venv-test, then lint, type-check and test. Other arguments go to pytest."""

import argparse
import ctypes.util
import json
import os
import shutil
import subprocess
import sys
import time
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv-test"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
PYTHON = PROGRAMS / "python"

# The whole suite runs on Dawn. These run again on wgpu, whose shader compiler and runtime are different ones.
SECOND_BINDING = ["tests/api", "tests/providers", "-k", "webgpu"]


def run(*command):
    print("\n$", *command, flush=True)
    start = time.monotonic()
    status = subprocess.run(command, cwd=ROOT).returncode
    print(f"({time.monotonic() - start:.0f} s)", flush=True)
    return status == 0


def must(*command):
    if not run(*command):
        sys.exit("Setting up failed.")


def prepend(variable, folder):
    os.environ[variable] = os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))


def install_packages(slow):
    if not (ENVIRONMENT / "pyvenv.cfg").exists():
        venv.create(ENVIRONMENT, with_pip=True)
    prepend("PATH", PROGRAMS)
    wanted = ".[test,test-slow]" if slow else ".[test]"
    must(PYTHON, "-m", "pip", "install", "--quiet", "--constraint", "tests/constraints.txt", "--editable", wanted)


def has_gpu():
    listing = subprocess.run([PYTHON, "-m", "anygpu", "devices", "--json"], capture_output=True, text=True).stdout
    return any(adapter["kind"] != "software" for adapter in json.loads(listing or "[]"))


def from_conda_forge(name, *specs):
    folder = ENVIRONMENT / name
    must(PYTHON, "scripts/conda_install.py", folder, *specs)
    return folder


def use_software_driver():
    """Distributions' own lavapipe is often too old: Dawn refuses version 22."""
    folder = from_conda_forge("lavapipe", "mesa-lavapipe 26.*", "libvulkan-loader")
    manifest = next(folder.glob("share/vulkan/icd.d/lvp_icd*.json"))
    os.environ["VK_DRIVER_FILES"] = os.environ["VK_ICD_FILENAMES"] = str(manifest)
    # The loader gets a folder of its own, so that putting it on the library path brings no other library along.
    (folder / "loader").mkdir(exist_ok=True)
    (folder / "loader/libvulkan.so.1").unlink(missing_ok=True)  # writing over it would crash tests that are running
    shutil.copy(folder / "lib/libvulkan.so.1", folder / "loader")
    prepend("LD_LIBRARY_PATH", folder / "loader")


def install_javascript_tools():
    if not shutil.which("npm"):
        folder = from_conda_forge("node", "nodejs >=22")
        prepend("PATH", folder if os.name == "nt" else folder / "bin")
    must(shutil.which("npm"), "ci", "--ignore-scripts", "--no-audit", "--no-fund")
    if sys.platform == "linux" and not ctypes.util.find_library("nss3"):  # the tests' browser needs it
        prepend("LD_LIBRARY_PATH", from_conda_forge("nss", "nss") / "lib")


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--slow", action="store_true", help="also run the slow suite: large models, other libraries")
    options, for_pytest = parser.parse_known_args()
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("anygpu needs Python 3.11 or later.")

    install_packages(options.slow)
    install_javascript_tools()
    if sys.platform == "linux" and not has_gpu():
        use_software_driver()

    pytest = [PYTHON, "-m", "pytest", "-q", "-n", "auto", "--maxprocesses", "8", "--dist", "worksteal"]
    pytest += ["-m", ""] if options.slow else []
    if for_pytest:
        steps = {"pytest": [*pytest, *for_pytest]}
    else:
        steps = {
            "ruff check": [PROGRAMS / "ruff", "check"],
            "ruff format": [PROGRAMS / "ruff", "format", "--check"],
            "mypy": [PROGRAMS / "mypy"],
            "import-linter": [PROGRAMS / "lint-imports"],
            "JavaScript checks": [shutil.which("npm"), "run", "check"],
            "pytest on Dawn": [*pytest, "--binding", "dawn"],
            "pytest on wgpu": [*pytest, "--binding", "wgpu", *SECOND_BINDING],
        }
    failed = [name for name, command in steps.items() if not run(*command)]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
