"""Threads, kept memory, and caches that are updated in place."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import anygpu
from anygpu.graph.weights import Weight
from anygpu.providers.cpu import threads
from anygpu.providers.cpu.memory import Pool, Weights
from tests.support import CPU, assert_close, make_model, node, normal, open_session, oracle, single_node


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


@pytest.mark.skipif(not blas_threads() or os.cpu_count() < 2, reason="this BLAS has no threads to set")
@pytest.mark.parametrize(("asked", "used"), [(1, 1), (0, 2)])
def test_blas_gets_the_sessions_threads_only_during_its_runs(monkeypatch, asked, used):
    model, feeds = single_node("MatMul", [normal(3, 4), normal(4, 5)])
    session = anygpu.InferenceSession(model, anygpu.SessionOptions(intra_op_num_threads=asked), [CPU])
    seen, matmul = [], np.matmul
    monkeypatch.setattr(np, "matmul", lambda *given, **out: (seen.append(blas_threads()), matmul(*given, **out))[1])
    threads._libraries.cache_clear()  # other tests may have loaded further ones
    with threadpool_limits(2, "blas"):
        session.run(None, feeds)
        assert (seen, blas_threads()) == ([{used}], {2})


def test_one_thread_means_no_other(monkeypatch):
    monkeypatch.setattr(threads._workers, "submit", None)
    model, feeds = single_node("Relu", [normal(1200, 1000)])
    session = anygpu.InferenceSession(model, anygpu.SessionOptions(intra_op_num_threads=1), [CPU])
    assert_close(session.run(None, feeds), [np.maximum(feeds["x0"], 0)])


def test_runs_side_by_side_share_no_memory(division):
    nodes = [node("MatMul", ["x", "w"], ["a"]), node("Gelu", ["a"], ["b"]), node("Softmax", ["b"], ["y"])]
    model = make_model(nodes, {"x": normal(20, 30)}, constants={"w": normal(30, 30)})
    session, feeds = open_session(model, CPU), [{"x": normal(20, 30, seed=seed)} for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        assert_close([*pool.map(lambda feed: session.run(None, feed), feeds)], [oracle(model, feed) for feed in feeds])


def test_memory_is_lent_again_only_when_its_last_view_is_gone():
    pool = Pool()
    view = pool.empty((300, 300)).T[5:].view(np.int32)
    address = view.ctypes.data - 5 * 4
    assert not np.may_share_memory(other := pool.empty((300, 300)), view)
    del view
    assert pool.empty((290, 300)).ctypes.data == address != other.ctypes.data


def test_prepared_weights_are_shared_and_stay_within_the_budget():
    weights, (first, second) = Weights(100), ([Weight.of(normal(20, seed=seed))] for seed in (0, 1))
    kept = weights.prepared("negated", first, 80, np.negative)
    assert weights.prepared("negated", first, 80, np.negative) is kept
    assert weights.prepared("negated", second, 80, np.negative) is None
    del kept
    np.testing.assert_array_equal(weights.prepared("negated", second, 80, np.negative), -normal(20, seed=1))


@pytest.mark.parametrize("budget", [-1, "much", 1.5])
def test_a_faulty_budget_is_refused(budget):
    with pytest.raises(anygpu.InvalidArgument, match="maxPreparedWeightBytes is a number of bytes"):
        anygpu.InferenceSession(
            single_node("Relu", [normal(2)])[0], providers=[(CPU, {"maxPreparedWeightBytes": budget})]
        )


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_cache_is_written_in_place_unless_it_is_shared(is_shared):
    new, past = [normal(1, 1, 16, seed=seed) for seed in range(3)], normal(1, 2, 9, 8)
    inputs, heads = [*new, past, past if is_shared else past.copy(), np.int32([4]), np.int32([5])], {"num_heads": 2}
    model, feeds = single_node(
        "GroupQueryAttention", inputs, outputs=3, domain="com.microsoft", kv_num_heads=2, **heads
    )
    session = open_session(model, CPU)
    expected, compiled = session.run(None, feeds), session.compiled_model
    np.testing.assert_array_equal(past, normal(1, 2, 9, 8))
    feeds["x3"] = past.copy()
    feeds["x4"] = feeds["x3"] if is_shared else past.copy()
    program = compiled.program(feeds, None, ["x3", "x4"])
    results = compiled.run(program, [feeds[name] for name in program.names], keep=True)
    assert_close(results, expected)
    assert (results[1] is feeds["x3"], results[2] is feeds["x4"]) == (not is_shared, not is_shared)
