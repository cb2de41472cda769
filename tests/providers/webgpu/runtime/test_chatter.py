import ctypes
import logging
import os
import sys

import pytest

from anygpu.providers.webgpu.runtime.chatter import with_warnings_logged


@pytest.mark.skipif(sys.platform != "linux", reason="it writes through glibc")
def test_only_dawns_warnings_are_diverted(capfd, caplog):
    libc = ctypes.CDLL(None)

    def list_adapters():
        stream = ctypes.c_void_p(ctypes.c_void_p.in_dll(libc, "stderr").value)
        libc.fputs(b"Warning: a limit was reduced\n - While listing\nthe driver's own\n", stream)
        os.write(2, b"another thread's\n")
        return stream

    caplog.set_level(logging.DEBUG, "anygpu")
    libc.fputs(b"later, through a pointer that was kept\n", with_warnings_logged(list_adapters))
    assert capfd.readouterr().err == "another thread's\nthe driver's own\nlater, through a pointer that was kept\n"
    assert caplog.messages == ["Dawn says: Warning: a limit was reduced\n - While listing"]
