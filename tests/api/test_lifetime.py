"""Threads, forks, interrupts, and memory over a long life."""

import gc
import inspect
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import psutil
import pytest

import anygpu
from tests.support import CPU, WEBGPU, WEBGPU_OPTIONS, assert_close, make_model, node, normal, open_session, oracle


def network(seed=0, width=32):
    nodes = [
        node("MatMul", ["x", "w"], ["a"]),
        node("Tanh", ["a"], ["hidden"]),
        node("Softmax", ["hidden"], ["y"]),
    ]
    constants = {"w": normal(32, width, seed=seed)}
    return make_model(nodes, {"x": normal(1, 32)}, ["hidden", "y"], constants, dynamic={"x": [0]})


def device_of(session):
    return session._placer.providers[0].device


@pytest.fixture
def eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize(("sessions", "threads"), [(1, 8), (2, 2)])
def test_threads_get_the_serial_results(provider, eager_switching, sessions, threads):
    """They start before anything is compiled, and ask for different outputs and shapes."""
    jobs = [(n % sessions, [["y"], ["hidden"], None][n % 3], {"x": normal(2 + n % 7, 32, seed=n)}) for n in range(96)]
    shared, serial = ([open_session(network(seed), provider) for seed in range(sessions)] for _ in range(2))
    with ThreadPoolExecutor(threads) as pool:
        results = list(pool.map(lambda job: shared[job[0]].run(*job[1:]), jobs))
    for actual, (which, names, feed) in zip(results, jobs):
        assert_close(actual, serial[which].run(names, feed))


def test_the_first_webgpu_sessions_of_a_process_may_open_at_once():
    script = f"""
from concurrent.futures import ThreadPoolExecutor
from anygpu.providers.webgpu import open_provider
assert len(set(ThreadPoolExecutor(4).map(lambda _: open_provider({WEBGPU_OPTIONS}).device, range(4)))) == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("how", ["closed", "dropped"])
def test_webgpu_memory_is_freed_at_once(how):
    feed = {"x": normal(2, 32)}
    session = open_session(network(width=4096), WEBGPU)
    session.run(None, feed)
    device, held = device_of(session), sum(session.explain(feed).memory.values())
    gc.collect()
    gc.disable()
    try:
        before = device.allocated
        if how == "closed":
            session.close()
        else:
            del session
        assert before - device.allocated >= held > 4 * 32 * 4096
    finally:
        gc.enable()


def growth(device, work):
    """Bytes of host and device memory that `work()` leaves behind."""

    def used():
        gc.collect()
        return np.array([psutil.Process().memory_info().rss, device.allocated])

    before = used()
    work()
    return used() - before


@pytest.mark.parametrize("runs", [1000, pytest.param(10_000, marks=pytest.mark.slow)])
def test_webgpu_memory_is_flat_over_runs_of_500_shapes(runs):
    session, x = open_session(network(), WEBGPU), normal(500, 32)

    def run(times):
        for n in range(times):
            session.run(None, {"x": x[: 1 + n * 37 % 500]})

    run(500)
    host, device = growth(device_of(session), lambda: run(runs))
    print(f"{runs} runs left {host:,} bytes on the host and {device:,} on the device")
    assert device <= 0
    assert host < 4 << 20


@pytest.mark.parametrize("sessions", [30, pytest.param(200, marks=pytest.mark.slow)])
def test_webgpu_memory_is_flat_over_sessions(sessions):
    model, feed = network(width=4096), {"x": normal(2, 32)}  # half a megabyte of weights

    def churn(times):
        for _ in range(times):
            open_session(model, WEBGPU).run(None, feed)

    churn(10)
    host, device = growth(device_of(open_session(model, WEBGPU)), lambda: churn(sessions))
    print(f"{sessions} sessions left {host:,} bytes on the host and {device:,} on the device")
    assert device <= 0
    assert host < 8 << 20


def outcome(function):
    try:
        function()
    except anygpu.Fail as error:
        return str(error)
    return "ran"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_webgpu_after_a_fork_is_a_clear_error():
    feed = {"x": normal(2, 32)}
    gpu, cpu = open_session(network(), WEBGPU), open_session(network(), CPU)
    expected = gpu.run(None, feed)
    context = multiprocessing.get_context("fork")
    outcomes = context.Queue()

    def child():
        uses = [lambda: gpu.run(None, feed), lambda: open_session(network(), WEBGPU), gpu.close]
        outcomes.put([outcome(use) for use in (*uses, lambda: cpu.run(None, feed))])

    process = context.Process(target=child, daemon=True)
    process.start()
    inherited, new, *harmless = outcomes.get(timeout=120)
    process.join()
    assert all("fork" in message and "spawn" in message for message in (inherited, new))
    assert (harmless, process.exitcode) == (["ran", "ran"], 0)
    assert_close(gpu.run(None, feed), expected)


def interrupted(function, at_call):
    """Raises KeyboardInterrupt, as Ctrl-C would, at one of anygpu's calls. False if the function ended before it."""
    calls = count()

    def tracer(frame, event, argument):
        if not frame.f_code.co_filename.startswith(anygpu.__path__[0]):
            return
        callers = {caller.f_code.co_name for caller, _ in traceback.walk_stack(frame)}
        # Python itself drops an exception that is raised in a finaliser, or as it closes an abandoned generator.
        deliverable = "__del__" not in callers and not frame.f_code.co_flags & inspect.CO_GENERATOR
        if deliverable and next(calls) == at_call:
            raise KeyboardInterrupt

    sys.settrace(tracer)
    try:
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    assert next(calls) <= at_call, "the interrupt was lost"
    return False


@pytest.mark.parametrize("during", ["compiling", "running"])
def test_a_session_is_still_right_after_ctrl_c(provider, during):
    model, feeds = network(), [{"x": normal(rows, 32)} for rows in (3, 4)]
    expected = [oracle(model, feed) for feed in feeds]
    session = open_session(model, provider)
    session.run(None, feeds[1])
    for at_call in count(0, 1 if during == "running" else 401):
        session = session if during == "running" else open_session(model, provider)
        if not interrupted(lambda session=session: session.run(None, feeds[0]), at_call):
            break
        for which in (at_call % 2, 0, 1):
            assert_close(session.run(None, feeds[which]), expected[which])
    assert at_call > 0


def test_ctrl_c_ends_an_endless_loop(provider):
    feed = {"go": np.array(True), "x": normal(4)}
    state = {"turn": np.array(0), "going": np.array(True), "value": normal(4)}
    steps = [node("Identity", ["going"], ["again"]), node("Tanh", ["value"], ["next"])]
    body = make_model(steps, state, ["again", "next"]).graph
    session = open_session(make_model([node("Loop", ["", "go", "x"], ["y"], body=body)], feed), provider)
    ended = threading.Event()

    def press():  # again if need be, since one that lands in a finaliser is dropped
        while not ended.wait(1):
            signal.raise_signal(signal.SIGINT)

    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=press, daemon=True).start()
            session.run(None, feed)
    finally:
        ended.set()
    assert_close(session.run(None, feed | {"go": np.array(False)}), [feed["x"]])
