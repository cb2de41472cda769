import json
import math
from dataclasses import replace

import onnx
import platformdirs
import pytest

from anygpu.cli import main, tune
from anygpu.providers.webgpu import families, tuning
from anygpu.providers.webgpu.runtime import calibration
from tests import support
from tests.support import WEBGPU, assert_close, labels_of, normal, open_session, oracle, single_node

MODEL, FEEDS = single_node("MatMul", [normal(8, 64), normal(64, 32)], constant=(1,))


@pytest.fixture(autouse=True)
def cache_folder(monkeypatch, tmp_path):
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *names, **options: tmp_path)


def run(**options):
    session = open_session(MODEL, WEBGPU, **options)
    assert_close(session.run(None, FEEDS), oracle(MODEL, FEEDS))
    return session.compiled_model.provider, labels_of(session)


def run_tune(tmp_path, capsys):
    onnx.save(MODEL, tmp_path / "model.onnx")
    options = [f"--option={name}={value}" for name, value in support.WEBGPU_OPTIONS.items()]
    assert main(["tune", str(tmp_path / "model.onnx"), "--candidates", "3", "--json", *options]) == 0
    return json.loads(capsys.readouterr().out)


def mock_timing(monkeypatch, seconds):
    monkeypatch.setattr(tune, "_median_seconds", lambda trials, duration: list(map(seconds, trials)))


def test_reports_and_stores_what_it_measured(tmp_path, capsys):
    report = run_tune(tmp_path, capsys)
    assert report["kernels"] == 1
    assert 0 < report["tuned_ms"] <= report["default_ms"]
    assert tuning.load(run()[0].device.adapter) == report["changed"]


@pytest.mark.parametrize(("whole_model", "kept"), [([2.0, 1.0], True), ([1.0, 2.0], False)])
def test_a_winner_is_kept_only_if_the_model_gains(monkeypatch, tmp_path, capsys, whole_model, kept):
    _, default = run()
    monkeypatch.setattr(tune, "_fastest_round", lambda nodes, profiles: 2)
    mock_timing(monkeypatch, lambda trial: whole_model[any(name.startswith("matmul") for name in trial.choices)])
    assert bool(run_tune(tmp_path, capsys)["changed"]) == kept
    assert (run()[1] != default) == kept
    assert run(disableFastPaths="tuning")[1] == default


@pytest.fixture
def laptop(monkeypatch):
    """The device is taken for a small GPU, and no single kernel's candidate wins."""
    small = families.family_of(families.Identity("apple"))
    monkeypatch.setattr(calibration, "calibrated", lambda device, *_, **__: families.with_family(device.profile, small))
    monkeypatch.setattr(tune, "_fastest_round", lambda nodes, profiles: 0)
    return run()[0].target.device


def on_a_large_gpu(trial):
    device = trial.target.device
    return 1 + abs(math.log(device.compute_units / 132)) + (device.unit.thread_registers < 255)


def test_a_wrong_profile_is_corrected_but_for_its_rates(monkeypatch, tmp_path, capsys, laptop):
    mock_timing(monkeypatch, on_a_large_gpu)
    report = run_tune(tmp_path, capsys)
    assert report["changed"] == {"compute units": "128", "size of a compute unit": "large"}
    assert report["tuned_ms"] < 1050 < 4000 < report["default_ms"]
    tuned = run()[0].target.device
    assert (tuned.compute_units, tuned.unit.thread_registers) == (128, 255)
    assert replace(tuned, compute_units=laptop.compute_units, unit=laptop.unit) == laptop
    assert run(disableFastPaths="tuning")[0].target.device == laptop


@pytest.mark.parametrize(("gain", "units"), [(1.02, 128), (1.1, 8)])
def test_stored_figures_give_way_only_to_a_clear_gain(monkeypatch, tmp_path, capsys, laptop, gain, units):
    tuning.save(run()[0].device.adapter, {"compute units": "128"})
    mock_timing(monkeypatch, lambda trial: 1 if trial.target.device.compute_units == laptop.compute_units else gain)
    run_tune(tmp_path, capsys)
    assert run()[0].target.device.compute_units == units


def test_a_file_of_the_first_release_still_chooses():
    stored = '{"format": 1, "choices": {"matmul 1x8x32x64 float32": "8x32x64 4x4 s16 p0 k1"}}'
    tuning.save(run()[0].device.adapter, {}).write_text(stored, encoding="utf-8")
    assert "8x32x64 4x4 s16 p0" in run()[1][0]


def test_work_moved_into_a_neighbour_is_charged():
    alone, split = [({"product"}, 5.0), ({"norm"}, 2.0)], [({"product"}, 3.0), ({"product", "norm"}, 3.0)]
    assert tune._fastest_round({"product"}, [alone, split]) == 1


@pytest.mark.parametrize(
    "contents",
    [
        '{"format": 1, "choi',
        "",
        "[]",
        '{"format": 1, "choices": 3}',
        '{"format": 99, "choices": {"NAME": "OTHER"}}',
        '{"format": 1, "choices": {"NAME": "a tile of another version"}}',
        '{"format": 1, "choices": {"NAME": [1]}}',
        '{"format": 1, "choices": {"compute units": "0", "size of a compute unit": "vast"}}',
    ],
)
def test_a_damaged_or_stale_file_is_ignored(contents):
    provider, default = run()
    ((name, offer),) = provider.target.offered.items()
    path = tuning.save(provider.device.adapter, {})
    path.write_text(contents.replace("NAME", name).replace("OTHER", offer.candidates[2]), encoding="utf-8")
    assert run()[1] == default
