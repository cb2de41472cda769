"""After a Ctrl-C at any point, the session and its neighbours on the device still give right answers."""

import logging
import queue
from functools import cache, partial
from itertools import count

import numpy as np
import onnx.parser
import pytest

import anygpu
from anygpu import OrtValue
from anygpu.logs import WARNING, Log
from tests.interrupts import PATIENCE, on_another_thread, sweep
from tests.support import assert_close, make_model, node, normal, open_session, oracle

DENSE = make_model(
    [node("MatMul", ["x", "w"], ["a"]), node("Tanh", ["a"], ["hidden"]), node("Softmax", ["hidden"], ["y"])],
    {"x": normal(1, 32)},
    ["hidden", "y"],
    {"w": normal(32, 32) / 4},
    dynamic={"x": [0]},
)
BRANCHING = onnx.parser.parse_model("""
<ir_version: 9, opset_import: ["": 18]>
branching (float[N, 32] x) => (float[N, 32] y, float[3, N, 32] steps) <int64 trips = {3}, float zero = {0}> {
    total = ReduceSum<keepdims = 0>(x)
    positive = Greater(total, zero)
    start = If(positive) <
        then_branch = negate () => (float[N, 32] a) { a = Neg(x) },
        else_branch = square () => (float[N, 32] b) { b = Mul(x, x) }
    >
    y, steps = Loop(trips, , start) <body = add (int64 i, bool go, float[N, 32] v) => (bool on, float[N, 32] w, float[N, 32] s) {
        on = Identity(go)
        w = Add(v, x)
        s = Abs(w)
    }>
}""")  # noqa: E501
NEGATION = make_model([node("Neg", ["x"], ["y"])], {"x": normal(1, 32)}, dynamic={"x": [0]})
MODELS = {"dense": DENSE, "branching": BRANCHING, "negation": NEGATION}


@cache
def example(name, rows, seed=0):
    feed = {"x": normal(rows, 32, seed=seed) + (-1) ** seed}
    return feed, oracle(MODELS[name], feed)


def check_runs(session, name, *cases):
    for case in cases:
        feed, expected = example(name, *case)
        assert_close(session.run(None, feed), expected)


def first_run(provider, name):
    neighbour = open_session(DENSE, provider)

    def prepare():
        session = open_session(MODELS[name], provider)

        def check():
            check_runs(neighbour, "dense", (3,))
            check_runs(session, name, (3, 1), (3,))

        return partial(session.run, None, example(name, 3)[0]), check

    return prepare


def later_run(provider, name, before, rows, *, fresh=False):
    """With `rows`, after runs with `before`."""
    opened, turns = partial(open_session, MODELS[name], provider), count()
    kept = opened()

    def prepare():
        session = opened() if fresh else kept
        check_runs(session, name, (before, 1), (before, 1))
        after = [(before, 1), (rows, 2)][:: 1 if next(turns) % 4 < 2 else -1]
        return partial(session.run, None, example(name, rows)[0]), partial(check_runs, session, name, *after)

    return prepare


def large_run(provider):
    """Its arrays go through staging buffers, on several threads."""
    session, x = open_session(NEGATION, provider), normal(11_000, 32)
    turns = count()

    def check():
        other = x + next(turns)
        assert np.array_equal(session.run(None, {"x": other})[0], -other)

    return lambda: (partial(session.run, None, {"x": x}), check)


def new_shader(provider):
    widths = count(2)

    def prepare():
        x = normal(next(widths), 3)
        session = open_session(make_model([node("Transpose", ["x"], ["y"])], {"x": x}), provider)
        return partial(session.run, None, {"x": x}), lambda: assert_close(session.run(None, {"x": x}), [x.T])

    return prepare


STEPPING = onnx.parser.parse_model("""
<ir_version: 9, opset_import: ["": 18, "com.microsoft": 1]>
step (int32[1] position, float[1,1,16] row, float[1,1,4,16] keys, float[1,1,4,16] values)
    => (int32[1] next_position, float[1,1,16] next_row, float[1,1,4,16] next_keys, float[1,1,4,16] next_values)
    <int32[1] one = {1}, int32 total = {4}> {
    next_position = Add(position, one)
    next_row = Add(row, row)
    y, next_keys, next_values = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(
        row, row, row, keys, values, position, total)
}""")


def bound_run(provider, *, fresh=False):
    """All of a decoder's state takes the step, or none of it does, and `get_outputs` tells which."""
    kept = open_session(STEPPING, provider)

    def prepare():
        session = open_session(STEPPING, provider) if fresh else kept
        binding, empty = session.io_binding(), np.zeros((1, 1, 4, 16), np.float32)
        state = {
            "position": OrtValue.ortvalue_from_numpy(np.int32([0])),
            "row": OrtValue.ortvalue_from_numpy(np.ones((1, 1, 16), np.float32), "webgpu"),
            "keys": OrtValue.ortvalue_from_numpy(empty, "webgpu"),
            "values": OrtValue.ortvalue_from_numpy(empty, "webgpu"),
        }
        for name, value in state.items():
            binding.bind_ortvalue_input(name, value)
            binding.bind_ortvalue_output(f"next_{name}", value)

        def action():
            session.run_with_iobinding(binding)
            state["keys"].numpy()

        def check():
            try:
                binding.get_outputs()
            except anygpu.InvalidArgument:
                session.run_with_iobinding(binding)
            session.run_with_iobinding(binding)
            position, row, keys, values = (value.numpy() for value in state.values())
            assert (position.item(), row.max()) == (2, 4)
            assert keys[0, 0, :, 0].tolist() == values[0, 0, :, 0].tolist() == [1, 2, 0, 0]

        return action, check

    return prepare


def queued_run(provider):
    def prepare():
        session, (feed, expected) = open_session(NEGATION, provider), example("negation", 3)

        def check():
            results = queue.SimpleQueue()
            session.run_async(None, feed, lambda outputs, *_: results.put(outputs), None)
            assert_close(results.get(timeout=PATIENCE), expected)

        return partial(session.run_async, None, feed, lambda *_: None, None), check

    return prepare


def opening(provider):
    session = open_session(NEGATION, provider)
    requested = list(session.get_provider_options().items())

    def check():
        for each in (session, open_session(NEGATION, provider)):
            check_runs(each, "negation", (3,))

    return lambda: (
        lambda: (open_session(NEGATION.SerializeToString(), provider), session.set_providers(requested)),
        check,
    )


def preparing(provider):
    def prepare():
        session = open_session(NEGATION, provider)
        return partial(session.prepare, shapes={"x": [(2, 8), 32]}), partial(check_runs, session, "negation", (3,))

    return prepare


def explaining(provider):
    session, (feed, _) = open_session(DENSE, provider), example("dense", 3)
    steps = session.explain(feed).steps

    def check():
        check_runs(session, "dense", (3, 1))
        assert session.explain(feed).steps == steps

    return lambda: (partial(session.explain, feed), check)


# With the number of points that the default run tries.
SCENARIOS = {
    "first run": (partial(first_run, name="dense"), 200),
    "warm run": (partial(later_run, name="dense", before=3, rows=3), 300),
    "other sizes": (partial(later_run, name="dense", before=3, rows=4), 100),
    "another plan": (partial(later_run, name="dense", before=3, rows=100), 100),
    "a new plan": (partial(later_run, name="dense", before=3, rows=100, fresh=True), 10),
    "large arrays": (large_run, 60),
    "a new shader": (new_shader, 6),
    "first If and Loop": (partial(first_run, name="branching"), 8),
    "warm If and Loop": (partial(later_run, name="branching", before=3, rows=4), 30),
    "first binding": (partial(bound_run, fresh=True), 8),
    "warm binding": (bound_run, 200),
    "run_async": (queued_run, 30),
    "opening": (opening, 20),
    "prepare": (preparing, 10),
    "explain": (explaining, 30),
}


@pytest.mark.parametrize("density", [1, pytest.param(10, marks=pytest.mark.slow)], ids=["sample", "dense"])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_the_next_run_is_right_after_ctrl_c(provider, scenario, density):
    preparer, points = SCENARIOS[scenario]
    assert sweep(preparer(provider), points * density) >= min(points // 2, 25)


@pytest.mark.parametrize("points", [15, pytest.param(400, marks=pytest.mark.slow)])
def test_ctrl_c_while_a_session_starts_from_the_cache(provider, points, tmp_path, monkeypatch):
    monkeypatch.setenv("ANYGPU_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("ANYGPU_CACHE_MB", "10")
    assert sweep(first_run(provider, "branching"), points) > points // 2


@pytest.mark.parametrize("handled_by", ["anygpu", "root", "nobody"])
def test_other_threads_can_log_after_ctrl_c_in_a_message(handled_by, monkeypatch, capsys):
    for name in ("anygpu", "root"):
        monkeypatch.setattr(logging.getLogger(name), "handlers", [logging.StreamHandler()] * (name == handled_by))

    def check():
        on_another_thread(lambda: logging.getLogger("anygpu").warning("from another thread"))
        assert capsys.readouterr().err.endswith("from another thread\n")

    assert sweep(lambda: (partial(Log().write, WARNING, "cut short"), check), 1000) > 50
