"""Run a Python program with anygpu in the place of onnxruntime."""

from __future__ import annotations

import argparse
import os
import signal
import subprocess
import sys
import warnings

from anygpu.api.redirection import LEFT_IN_PLACE, STANDIN_FOLDER, Redirection, has_gpu
from anygpu.cli.sessions import add_provider_arguments
from anygpu.errors import require
from anygpu.store import SIZE_VARIABLE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (SCRIPT | -m MODULE) [ARGS ...]"
    add_provider_arguments(parser)
    parser.add_argument("--verbose", action="store_true", help="say where each session runs, on standard error")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="a module and its arguments")
    parser.add_argument("script", nargs=argparse.REMAINDER, metavar="SCRIPT", help="a script and its arguments")


def main(arguments: argparse.Namespace) -> int:
    require(arguments.module or arguments.script, "name a script, or a module with -m")
    if arguments.no_cache:
        os.environ[SIZE_VARIABLE] = "0"  # which the program's child processes see too
    chosen = Redirection(arguments.provider, dict(arguments.option), not arguments.no_cpu_fallback, arguments.verbose)
    if chosen.is_pointless(has_gpu):
        warnings.warn(LEFT_IN_PLACE, RuntimeWarning, stacklevel=1)
    else:
        chosen.publish()
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [STANDIN_FOLDER, os.environ.get("PYTHONPATH")]))
    command = [sys.executable, *(["-m", *arguments.module] if arguments.module else []), *arguments.script]
    if os.name == "posix":
        os.execv(sys.executable, command)  # so that signals reach the program itself
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the program gets Ctrl-C too, and `run` would kill it for that
    return subprocess.run(command).returncode
