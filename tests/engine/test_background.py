"""Compiling keeps no run waiting that has a right plan. Events hold the compiler still, so nothing here is timed."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import anygpu
from anygpu.providers.webgpu.provider import WebGpuProvider
from tests.engine.models import dense, gates, parsed
from tests.support import WEBGPU, WEBGPU_OPTIONS, assert_close, compiled_count, normal, oracle, plans_of

_PATIENCE = 60


def session_of(model):
    return anygpu.InferenceSession(model, providers=[(WEBGPU, WEBGPU_OPTIONS)])


def check(session, rows):
    assert_close(session.run(None, {"x": normal(rows, 64)}), oracle(dense(), {"x": normal(rows, 64)}))


class Stall:
    """Once armed, each call of the provider's method waits for `go`."""

    def __init__(self, monkeypatch, method):
        self.reached, self.go, original = threading.Event(), threading.Event(), getattr(WebGpuProvider, method)

        def stalled(*arguments):
            self.reached.set()
            assert self.go.wait(_PATIENCE)
            return original(*arguments)

        monkeypatch.setattr(WebGpuProvider, method, stalled)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.go.set()


@pytest.mark.parametrize("method", ["compile", "load"])
def test_a_plan_for_other_sizes_runs_while_the_better_one_is_made(monkeypatch, method):
    session = session_of(dense())
    check(session, 20)
    with Stall(monkeypatch, method) as stall:
        check(session, 300)
        assert stall.reached.wait(_PATIENCE)
        check(session, 300), check(session, 2), check(session, 20)
    session.compiled_model.settle()
    assert [plan.tuned_for for plan in plans_of(session)] == [[(0, 65, 512)], [(0, 9, 64)]]
    check(session, 300)
    assert max(plans_of(session), key=lambda plan: plan.last_used).tuned_for == [(0, 65, 512)]


@pytest.mark.parametrize("method", ["refusal", "compile_hurriedly", "load"])
def test_runs_go_on_while_a_first_run_compiles(monkeypatch, method):
    model = parsed("(float[rows, 64] x) => (float[rows, 64] a, float[rows, 64] b) { a = Neg(x)  b = Abs(x) }")
    feeds, (own, other) = {"x": normal(3, 64)}, (session_of(model), session_of(dense()))
    own.run(["a"], feeds), check(other, 3)
    with ThreadPoolExecutor(1) as pool, Stall(monkeypatch, method) as stall:
        first = pool.submit(own.run, ["b"], feeds)
        assert stall.reached.wait(_PATIENCE)
        assert_close(own.run(["a"], feeds), [-feeds["x"]])
        check(other, 3)
    assert_close(first.result(), [abs(feeds["x"])])


def test_a_failure_in_the_background_is_a_warning_once(monkeypatch):
    def fail(*_):
        raise anygpu.EPFail("no room")

    session = session_of(dense())
    check(session, 20)
    monkeypatch.setattr(WebGpuProvider, "compile", fail)
    with pytest.warns(RuntimeWarning, match="tuned for other sizes: no room") as caught:
        for _ in range(3):
            check(session, 300)
            session.compiled_model.settle()
    assert len(caught) == 1


def test_threads_that_miss_together_compile_once():
    model, session = gates(4), session_of(gates(4))
    runs = [{"x0": normal(5), "gates": normal(100, seed=seed)} for seed in range(32)]
    with ThreadPoolExecutor(8) as pool:
        assert_close(list(pool.map(lambda feeds: session.run(None, feeds), runs)), [oracle(model, x) for x in runs])
    assert compiled_count(session)[0] == 9
