"""Sending to the log what Dawn prints as it lists adapters, for which it has no callback.

For that time C's variable `stderr` points to a file. The descriptor 2 stays as it is, so Python's other threads and
new processes write where they always did. Only glibc and macOS have such a variable.
"""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from anygpu.logs import VERBOSE, Log
from anygpu.threads import locked, new_lock

T = TypeVar("T")

_DAWNS = re.compile(rb"^(?:Warning|Error): .*\n?(?:[ \t].*\n?|\n)*", re.MULTILINE)
_swapping = new_lock()


def with_warnings_logged(function: Callable[[], T]) -> T:
    if os.name != "posix":
        return function()
    libc = ctypes.CDLL(None)
    variable = "__stderrp" if sys.platform == "darwin" else "stderr" if hasattr(libc, "gnu_get_libc_version") else None
    libc.tmpfile.restype = ctypes.c_void_p
    if variable is None or not (file := libc.tmpfile()):
        return function()
    stream = ctypes.c_void_p(file)
    libc.setbuf(stream, None)
    stderr = ctypes.c_void_p.in_dll(libc, variable)
    return locked(_swapping, lambda: _diverted(function, stderr, file, libc.fileno(stream)))


def _diverted(function: Callable[[], T], stderr: ctypes.c_void_p, file: int, descriptor: int) -> T:
    usual = stderr.value
    try:
        stderr.value = file
        return function()
    finally:
        stderr.value = usual
        written = os.pread(descriptor, os.fstat(descriptor).st_size, 0)
        with suppress(OSError):  # there is no standard error
            os.dup2(2, descriptor, inheritable=False)  # a driver may have kept the pointer, as Mesa does
            os.write(2, _DAWNS.sub(b"", written))
        for message in _DAWNS.findall(written):
            Log().write(VERBOSE, f"Dawn says: {message.decode(errors='replace').strip()}")
