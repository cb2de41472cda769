"""A first run does not wait for the shaders that a driver takes long over."""

import threading
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import anygpu
from anygpu.providers.webgpu.kernels.matmul_tiles import SPLIT_TILES, TILES, UNIT_TILES, Tile, UnitTile
from anygpu.providers.webgpu.provider import _reliever
from anygpu.providers.webgpu.runtime.binding import Binding
from anygpu.providers.webgpu.selfcheck import findings
from anygpu.providers.webgpu.target import Target
from anygpu.threads import Task
from tests.providers.webgpu.kernels.test_matmul import layer
from tests.support import WEBGPU, WEBGPU_OPTIONS, assert_close, plans_of

LARGE = Tile(64, 64, 16, 8, 4)
STAND_IN = "piece++"


def is_slow(source):
    return ("sum7_0" in source or "subgroupMatrix" in source) and STAND_IN not in source


@pytest.fixture
def driver(monkeypatch):
    """It compiles slow shaders only after `finish`, and then as `change` makes them."""
    held, start, finished, lock = [], Binding.start_pipeline, threading.Event(), threading.Lock()

    def compiled(binding, device, source, layout):
        return start(binding, device, state.change(source), layout).result()

    def starting(binding, device, source, layout):
        state.sources.append(source)
        if not is_slow(source):
            return start(binding, device, source, layout)
        held.append(task := Task(compiled, (binding, device, source, layout)))
        if finished.is_set():
            finish()
        return task

    def finish():
        with lock:  # the self-check starts shaders on its own thread
            finished.set()
            while held:
                held.pop().run()

    state = SimpleNamespace(sources=[], finish=finish, change=lambda source: source, devices=[])
    _reliever.drain()  # another test's shaders must not meet this driver
    monkeypatch.setattr(Binding, "start_pipeline", starting)
    yield state
    state.change = lambda source: "refused"
    finish()
    _reliever.drain()
    for device in state.devices:
        device._pipelines.clear()


def opened(monkeypatch, driver, tile, model, **options):
    session = anygpu.InferenceSession(model, anygpu.SessionOptions(**options), [(WEBGPU, WEBGPU_OPTIONS)])
    provider = session.compiled_model.provider
    if not tile.fits(provider.target.device if isinstance(tile, UnitTile) else provider.target.limits):
        pytest.skip("the adapter cannot run this tile")
    provider.target = provider.target.with_device(flops=1e12)  # so that the dispatch is short enough
    provider.device._pipelines.clear()
    driver.devices.append(provider.device)
    monkeypatch.setattr(Target, "choose", lambda self, name, candidates: (tile, 1))
    return session


def doubled(source):
    return source.replace("return a * b;", "return 2.0 * a * b;")


@pytest.mark.parametrize(
    "tile",
    [
        pytest.param(tile, id=str(tile), marks=[pytest.mark.slow] * (place > 1))
        for tiles in ([tile for tile in TILES if tile.is_large], UNIT_TILES, SPLIT_TILES)
        for place, tile in enumerate(tiles)
    ],
)
def test_a_stand_in_covers_its_tile_and_stays_if_the_driver_refuses_that(monkeypatch, driver, tile):
    dtype = np.float16 if tile in UNIT_TILES else np.float32
    model, feeds, expected = layer(tile.rows + 35, tile.columns + 7, 2 * tile.depth + 5, dtype)
    session = opened(monkeypatch, driver, tile, model)
    assert_close(session.run(None, feeds), [expected])
    driver.change = lambda source: "refused"
    with pytest.warns(RuntimeWarning, match="keeps running slower shaders"):
        driver.finish()
        session.compiled_model.settle()
    assert_close(session.run(None, feeds), [expected])


def test_the_plans_own_shader_takes_over(monkeypatch, driver):
    model, feeds, expected = layer(70, 68, 36, np.float32)
    session = opened(monkeypatch, driver, LARGE, model)
    for _ in range(3):  # the last has its commands encoded ahead
        assert_close(session.run(None, feeds), [expected])
    driver.change = doubled
    driver.finish()
    session.compiled_model.settle()
    assert_close(session.run(None, {"a": feeds["a"] / 2}), [expected])
    assert not any(plan.has_stand_ins for plan in plans_of(session))


def test_a_shader_that_fails_the_self_check_never_runs(monkeypatch, driver, self_check):
    for name, function in self_check.items():
        monkeypatch.setattr(findings, name, function)
    monkeypatch.setattr(findings, "_known", {})
    model, feeds, expected = layer(70, 68, 36, np.float32)
    session = opened(monkeypatch, driver, LARGE, model)
    monkeypatch.setattr(
        "anygpu.providers.webgpu.selfcheck.examination._Eager.choose",
        lambda self, name, candidates: (LARGE, 1) if "250" in name else next(iter(candidates.values())),
    )
    driver.change = doubled
    with pytest.warns(RuntimeWarning, match="switched off its fast path tiled_matmul"):
        assert_close(session.run(None, feeds), [expected])
        driver.finish()
        session.compiled_model.settle()
    assert_close(session.run(None, feeds), [expected])


def test_none_runs_where_the_driver_is_quick(monkeypatch, driver):
    model, feeds, expected = layer(70, 68, 36, np.float32)
    driver.change = doubled
    driver.finish()
    assert_close(opened(monkeypatch, driver, LARGE, model).run(None, {"a": feeds["a"] / 2}), [expected])


@pytest.mark.parametrize("way", ["deterministic", "prepared", "stored"])
def test_none_is_written_for(way, monkeypatch, driver, cache):
    model, feeds, expected = layer(70, 68, 36, np.float32)
    driver.finish()
    if way == "stored":
        first = opened(monkeypatch, driver, LARGE, model)
        first.run(None, feeds)
        assert any(STAND_IN in source for source in driver.sources)
        driver.sources.clear()
    session = opened(monkeypatch, driver, LARGE, model, use_deterministic_compute=way == "deterministic")
    if way == "prepared":
        session.prepare(shapes={"a": feeds["a"].shape})
    with warnings.catch_warnings(action="error"):
        assert_close(session.run(None, feeds), [expected])
    assert any(map(is_slow, driver.sources))
    assert not any(STAND_IN in source for source in driver.sources)
