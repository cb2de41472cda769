import os
import signal
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["ANYGPU_CACHE_MB"] = "0"  # the tests of the cache turn it on, in a folder of their own
# Child processes use this checkout too, wherever they start.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parents[1] / "src"), os.environ.get("PYTHONPATH")])
)

import pytest
from hypothesis import HealthCheck, settings

from anygpu.providers.webgpu.selfcheck import findings
from tests import support
from tests.families import PROFILES, posing_as
from tests.limits import LIMITS, limited
from tests.support import CPU, WEBGPU

settings.register_profile(
    "quick", max_examples=20, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=300, derandomize=False)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--binding", choices=["dawn", "wgpu"], help="the WebGPU binding; Dawn where it is installed")
    parser.addoption("--limits", choices=list(LIMITS), help="hold the WebGPU device to lower limits than its own")
    parser.addoption("--family", choices=list(PROFILES), help="compile as for this GPU, and emulate its matrix units")
    parser.addoption("--compiled-in", metavar="FOLDER", help="turn the cache of compiled models on, in this folder")
    parser.addoption("--replay-only", action="store_true", help="fail wherever a model is compiled")


def forbid_compiling():
    """A trace that fails stays allowed, since that is how a faulty input gets its error."""
    from anygpu.engine import machine, tracer

    trace = tracer.trace

    def refuse(*_):
        raise AssertionError("the cache lacks something, so it was compiled")

    tracer.trace = lambda *arguments: refuse(trace(*arguments))
    variant = machine.Machine.variant
    machine.Machine.variant = lambda self, part, symbols, **how: (
        refuse() if part.variants else variant(self, part, symbols, **how)
    )


def pytest_configure(config):
    if folder := config.getoption("compiled_in"):
        os.environ.update(ANYGPU_CACHE_DIR=folder, ANYGPU_CACHE_MB="100000")
    if config.getoption("replay_only"):
        forbid_compiling()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
    if binding := config.getoption("binding"):
        support.WEBGPU_OPTIONS["binding"] = binding


@pytest.fixture(autouse=True, scope="module")
def lower_limits(request):
    name = request.config.getoption("limits")
    with limited(LIMITS[name]) if name and request.path.name != "test_limits.py" else nullcontext():
        yield


@pytest.fixture
def own_limits(request):
    """For a test of what is merged into a dispatch."""
    if request.config.getoption("limits"):
        pytest.skip("a dispatch has too few bindings for this")


@pytest.fixture(autouse=True, scope="module")
def another_family(request):
    name = request.config.getoption("family")
    with posing_as(name) if name else nullcontext():
        yield


@pytest.fixture(autouse=True, scope="session")
def self_check():
    """Off in this process: a test must see a faulty kernel, not its plain twin. Gives the functions that do it."""
    off = {"_examined": lambda device, target, wanted, *_: findings.Findings(wanted), "_start_shaders": lambda *_: None}
    on = {name: getattr(findings, name) for name in off}
    with mock.patch.multiple(findings, **off):
        yield on


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The folder of a cache that is turned on, and empty."""
    monkeypatch.setenv("ANYGPU_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("ANYGPU_CACHE_MB")
    return tmp_path / "cache"


@pytest.fixture(params=[CPU, WEBGPU], ids=["cpu", "webgpu"], scope="session")
def provider(request):
    return request.param
