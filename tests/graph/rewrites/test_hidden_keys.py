"""Attention stops early under a causal mask, but only where that changes nothing."""

import numpy as np
import pytest

from anygpu.graph.graph import Graph
from anygpu.graph.rewrites import hidden_keys
from anygpu.graph.symbols import Symbols
from anygpu.providers.cpu import CpuProvider
from tests.graph.rewrites.cases import run
from tests.graph.rewrites.patterns import CAUSAL, causal
from tests.support import CPU, WEBGPU, assert_close

SIZE = 80
EARLY, LATE = np.arange(1, SIZE + 1), np.full(SIZE, SIZE)


@pytest.fixture(autouse=True)
def at_any_size(monkeypatch, own_limits):
    monkeypatch.setattr(hidden_keys, "_FEWEST_KEYS", 1)
    monkeypatch.setattr("anygpu.providers.webgpu.compile._SCORES_OF_A_UNIT", 0)


def stops_of(case, monkeypatch):
    """Checks the result too. The stops are what NumPy makes of the nodes that compute them."""
    stop_for, stops, cpu = hidden_keys._stop, [], CpuProvider()
    monkeypatch.setattr(hidden_keys, "_stop", lambda *given: stops.append(stop_for(*given)) or stops[-1])
    assert_close(run(case, WEBGPU)[0], run(case, CPU, ["attention"])[0])
    graph = Graph(tuple(stops), Symbols())
    found = cpu.load(None, lambda: graph, None).run([], dict(enumerate(case.feeds.values())), [False] * len(stops))
    return [stop.ravel().tolist() for stop in found]


@pytest.mark.parametrize("name", CAUSAL)
def test_each_query_stops_after_its_own_key(name, monkeypatch):
    assert stops_of(causal(SIZE)[name], monkeypatch) == [EARLY.tolist()]


@pytest.mark.parametrize(
    ("name", "operand", "value"),
    [
        ("added", "k", np.nan),
        ("added", "q", np.inf),
        ("chosen", "v", np.inf),
        ("chosen", "v", np.nan),
        ("finite", "k", 1e5),
    ],
)
def test_a_hidden_key_that_has_an_effect_is_not_skipped(name, operand, value, monkeypatch):
    case = causal(SIZE)[name]
    case.feeds[operand][0, 0, -1, 0] = value
    assert stops_of(case, monkeypatch) == [LATE.tolist()]


def test_a_query_that_sees_only_padding_weighs_the_hidden_keys_too(monkeypatch):
    case = causal(SIZE)["with padding"]
    case.feeds["padding"][..., :3] = np.finfo(np.float32).min
    case.feeds["padding"][..., -5:] = np.finfo(np.float32).min
    assert stops_of(case, monkeypatch) == [[SIZE] * 3 + EARLY[3:].clip(max=SIZE - 5).tolist()]


def test_another_mask_is_left_alone(monkeypatch):
    case = causal(SIZE)["added"]
    case.constants["above"] = np.where(np.eye(SIZE, k=1), -np.inf, 0).astype(np.float32)
    assert stops_of(case, monkeypatch) == []
