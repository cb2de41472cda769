"""Lost and refused devices. Each story has a process of its own, since all other tests share one device."""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import anygpu
from anygpu.providers.webgpu.runtime.binding import installed
from tests.processes import in_a_process
from tests.support import WEBGPU, WEBGPU_OPTIONS, assert_close, normal, open_session, single_node

MODEL, FEEDS = single_node("Add", [normal(300), normal(300, seed=1)], constant=[1])
EXPECTED = [normal(300) + normal(300, seed=1)]


def outlive(lose):
    session, idle, unused = (open_session(MODEL, WEBGPU) for _ in range(3))
    resident = {"x0": anygpu.OrtValue.ortvalue_from_numpy(FEEDS["x0"], "webgpu")}
    for each, given in [(idle, FEEDS), (session, FEEDS), (session, resident), (session, resident)]:
        assert_close(each.run(None, given), EXPECTED)
    lose(session.compiled_model.provider.device)
    with pytest.raises(anygpu.EPFail, match=r"was lost.*the next run opens it again"):
        session.run(None, FEEDS)
    for each in (session, idle, unused, open_session(MODEL, WEBGPU)):
        assert_close(each.run(None, FEEDS), EXPECTED)
    for use in (resident["x0"].numpy, lambda: session.run(None, resident)):
        with pytest.raises(anygpu.EPFail, match=r"float32\[300\] was on .* lost, and is gone"):
            use()
    resident["x0"].update_inplace(FEEDS["x0"])
    assert_close(session.run(None, resident), EXPECTED)


def destroy_the_device():
    for _ in range(2):
        outlive(lambda device: device.lib.wgpuDeviceDestroy(device.handle))


def test_a_session_outlives_its_device():
    in_a_process(destroy_the_device, WEBGPU_OPTIONS)


def have_the_driver_fail(library):
    def switch(name):
        return ctypes.c_int.in_dll(driver, name)

    def while_idle(device):
        switch("lost").value, device.trusted_until = 1, 0

    def in_a_wait(device):
        switch("loses_in_a_wait").value = 1

    driver = ctypes.CDLL(library)
    outlive(while_idle)
    outlive(in_a_wait)
    session = open_session(MODEL, WEBGPU)
    while_idle(session.compiled_model.provider.device)
    switch("refuses").value = 1
    for message in ("was lost", "refused to open a device .* update its driver"):
        with pytest.raises(anygpu.EPFail, match=message):
            session.run(None, FEEDS)
    switch("refuses").value = 0
    assert_close(session.run(None, FEEDS), EXPECTED)


@pytest.mark.parametrize("binding", installed())
def test_a_driver_that_loses_and_refuses_its_device(binding, tmp_path):
    manifest = Path(os.environ.get("VK_DRIVER_FILES", ""))
    if sys.platform != "linux" or not manifest.name.startswith("lvp") or not shutil.which("cc"):
        pytest.skip("needs lavapipe and a C compiler")
    described, library = json.loads(manifest.read_bytes()), str(tmp_path / "driver.so")
    source, real = Path(__file__).with_name("failing_driver.c"), described["ICD"]["library_path"]
    subprocess.run(["cc", "-shared", "-fPIC", f'-DREAL="{real}"', source, "-o", library, "-ldl"], check=True)
    described["ICD"]["library_path"] = library
    (own := tmp_path / "driver.json").write_text(json.dumps(described))
    in_a_process(have_the_driver_fail, {"binding": binding}, library, VK_DRIVER_FILES=own, VK_ICD_FILENAMES=own)


@pytest.mark.skipif(os.name != "posix", reason="a signal")
def test_an_abort_on_another_thread_takes_its_course():
    code = """
import ctypes, resource, threading
from anygpu.providers.webgpu.runtime.aborts import ShelteredCall
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
def abort_elsewhere():
    (other := threading.Thread(target=libc.abort)).start()
    other.join()
libc = ctypes.CDLL(None)
(own := ShelteredCall(libc.abort)).run()
print(own.has_aborted, flush=True)
ShelteredCall(abort_elsewhere).run()"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout.strip(), done.returncode) == ("True", -signal.SIGABRT)


def refuse_to_pin():
    model, feeds = single_node("Neg", [normal(300, 300)])
    session, refusals = open_session(model, WEBGPU), []
    binding = session.compiled_model.provider.device.binding

    def refuse(device, *_, **__):
        refusals.append(binding.lib.wgpuDeviceDestroy(device._internal))
        raise binding.module.GPUError("refused")

    can_pin = binding.pins_memory(session.compiled_model.provider.device.native)
    binding.extras.create_buffer_from_host_memory = refuse
    for _ in range(5):
        assert_close(session.run(None, feeds), [-feeds["x0"]])
    assert len(refusals) == can_pin


def test_a_driver_that_refuses_to_pin_memory_fails_no_run():
    in_a_process(refuse_to_pin, WEBGPU_OPTIONS)
