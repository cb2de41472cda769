"""What is timed, what is kept, and what the compiler makes of it. No test depends on how fast the adapter is."""

import math
from dataclasses import replace
from types import SimpleNamespace

import pytest

from anygpu.providers.webgpu import open_provider
from anygpu.providers.webgpu.device_profile import DeviceProfile
from anygpu.providers.webgpu.families import Identity, profile_of
from anygpu.providers.webgpu.runtime import calibration
from anygpu.providers.webgpu.runtime.calibration import Rates, calibrated, corrected
from tests.support import WEBGPU, WEBGPU_OPTIONS, check, normal, single_node

HOUR = 3600
M1_MAX = Rates(all_units=1e13, one_unit=3.1e11, copying=3.8e11)


class Machine:
    """Each call of `profile` is a new process."""

    def __init__(self, monkeypatch):
        self.now, self.rates, self.timings = 1e9, M1_MAX, 0
        self._monkeypatch = monkeypatch
        monkeypatch.setattr(calibration, "time", SimpleNamespace(time=lambda: self.now))
        monkeypatch.setattr(calibration, "measure", self._measure)

    def _measure(self, device, *, registers):
        self.timings += 1
        return self.rates

    def profile(self, source="auto", name="Apple M1 Max", vendor="apple", kind="integrated", driver="1", cached=True):
        self._monkeypatch.setattr(calibration, "_known", {})
        identity = Identity(vendor, "", kind, name)
        adapter = SimpleNamespace(identity=identity, key=(name, driver, "Metal", "dawn"))
        device = SimpleNamespace(adapter=adapter, profile=profile_of(identity, DeviceProfile()))
        return calibrated(device, source, cached=cached)


@pytest.fixture
def machine(monkeypatch, cache):
    return Machine(monkeypatch)


def slower(rates, factor):
    return Rates(*(rate / factor for rate in rates))


def test_it_corrects_the_table_once_for_each_driver(machine):
    assert machine.profile("table").compute_units == 8
    assert machine.profile().compute_units == machine.profile().compute_units == 32
    assert machine.timings == 1
    machine.profile(driver="2")
    assert machine.timings == 2


def test_a_timed_entry_and_software_need_none(machine):
    h100 = {"name": "NVIDIA H100 80GB HBM3", "vendor": "nvidia", "kind": "discrete"}
    assert machine.profile(**h100).compute_units == 132
    assert machine.profile(name="llvmpipe", vendor="", kind="software").is_software
    assert machine.timings == 0
    without_entry = machine.profile("timed", **h100)
    assert (without_entry.compute_units, without_entry.unit) == (32, DeviceProfile.unit)


def test_noise_and_a_busy_hour_change_nothing(machine):
    first = machine.profile()
    for factor in (0.8, 1.2, 5):
        machine.now, machine.rates = machine.now + 1000 * HOUR, slower(M1_MAX, factor)
        assert machine.profile() == first
    assert machine.timings == 4


def test_a_busy_first_use_is_put_right(machine):
    machine.rates = M1_MAX._replace(all_units=2e12)
    assert machine.profile().compute_units < 8
    machine.now, machine.rates = machine.now + 2 * HOUR, M1_MAX
    assert machine.profile().compute_units == 32


def test_it_is_timed_ever_more_rarely(machine):
    for _ in range(200):
        machine.profile()
        machine.now += HOUR
    assert machine.timings == 4  # at 0, 1, 9 and 73 hours


def test_a_failed_timing_leaves_the_table_and_is_not_kept(machine):
    machine.rates = None
    assert machine.profile() == machine.profile("table")
    machine.rates = M1_MAX
    assert machine.profile().compute_units == 32


def test_a_damaged_file_is_timed_again(machine, cache):
    first = machine.profile()
    (file,) = cache.iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    assert (machine.profile(), machine.timings) == (first, 2)


def test_without_the_cache_nothing_is_written(machine, cache):
    assert machine.profile(cached=False).compute_units == 32
    assert not cache.exists()


@pytest.mark.parametrize(("share", "registers"), [(0.9, 255), (0.2, 128)])
def test_an_unknown_gpu_shows_its_registers(share, registers):
    rates = M1_MAX._replace(many_registers=share * M1_MAX.all_units)
    assert corrected(DeviceProfile(), rates).unit.thread_registers == registers


def test_it_gives_up_when_its_time_is_over(monkeypatch):
    monkeypatch.setattr(calibration, "_MOST_SECONDS", -1)
    assert calibration.measure(open_provider(WEBGPU_OPTIONS).device, registers=False) is None


def test_the_adapter_at_hand(cache, monkeypatch):
    monkeypatch.setattr(calibration, "_known", {})
    monkeypatch.setattr(calibration, "_MOST_SECONDS", math.inf)
    provider = open_provider(WEBGPU_OPTIONS | {"deviceProfile": "timed"})
    (rates,), own = calibration._known.values(), provider.device.profile
    assert min(rates[:-1]) > 0
    assert (rates.matrices > 0) == (own.matrix_shape is not None and own.matrix_shape.operands == "f16")
    assert provider.target.device == corrected(replace(own, unit=DeviceProfile.unit), rates)
    assert list(cache.glob("*.rates"))
    check(WEBGPU, *single_node("MatMul", [normal(9, 8), normal(8, 12)]), deviceProfile="timed")
