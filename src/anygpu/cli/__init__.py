"""The `anygpu` command. Each subcommand is a module with a docstring, `add_arguments(parser)` and `main(arguments)`."""

from __future__ import annotations

import argparse
import errno
import importlib
import os
import sys
import warnings
from collections.abc import Iterable, Sequence

from anygpu import __version__
from anygpu.cli.output import print_any_text
from anygpu.errors import AnyGpuError

# Their modules. Only the one that runs is imported, since some import onnx.
_COMMANDS = {
    "run": "run",
    "generate": "generate",
    "chat": "chat",
    "transcribe": "transcribe",
    "devices": "devices",
    "exec": "execute",
    "explain": "explain",
    "check": "check",
    "bench": "bench",
    "tune": "tune",
    "prepare": "prepare",
    "cache": "cache",
    "export": "export",
}
_INTERRUPTED, _CLOSED_PIPE = 130, 141  # as a shell reports those signals


def build_parser(names: Iterable[str] = _COMMANDS) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="anygpu", description="Run ONNX models on any GPU.")
    parser.add_argument("--version", action="version", version=f"anygpu {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name in names:
        module = importlib.import_module(f"{__name__}.{_COMMANDS[name]}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(main=module.main)
        module.add_arguments(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    print_any_text()
    argv = sys.argv[1:] if argv is None else argv
    try:
        try:
            return _run(build_parser(_COMMANDS.keys() & argv[:1] or _COMMANDS).parse_args(argv))
        finally:
            sys.stdout.flush()
    except OSError as error:
        is_closed = error.errno in (errno.EPIPE, errno.EINVAL)  # by a reader such as `head`; the second is Windows'
        if not is_closed:
            print(f"anygpu: error: cannot write the output: {error}", file=sys.stderr, flush=True)
        for descriptor in (1, 2):  # Python flushes them again as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        return _CLOSED_PIPE if is_closed else 1


def _run(arguments: argparse.Namespace) -> int:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return arguments.main(arguments) or 0
    except BrokenPipeError:
        raise
    except (AnyGpuError, OSError) as error:
        print(f"anygpu: error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED


def _show_warning(message: Warning | str, *place: object, **details: object) -> None:
    print(f"warning: {message}", file=sys.stderr)
