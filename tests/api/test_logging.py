"""What a service learns from the logger `anygpu`."""

import logging
import subprocess
import sys

import numpy as np
import onnx
import pytest

import anygpu
from tests.support import CPU, WEBGPU, WEBGPU_OPTIONS, make_model, node, normal, single_node

pytestmark = pytest.mark.usefixtures("process_defaults")

DOUBLES = single_node("Sqrt", [np.arange(1000.0)], dynamic=True)
FLOATS = single_node("Neg", [normal(1000)], dynamic=True)


def session_of(model, provider=WEBGPU, provider_options=None, **options):
    given = WEBGPU_OPTIONS | (provider_options or {}) if provider == WEBGPU else {}
    return anygpu.InferenceSession(model, anygpu.SessionOptions(**options), [(provider, given)])


@pytest.fixture
def logged(caplog):
    """Gives the messages of a level since the last call."""

    def take(level):
        messages = [text for name, own, text in caplog.record_tuples if (name, own) == ("anygpu", level)]
        caplog.clear()
        return messages

    return take


def test_a_fallback_that_costs_time_warns_once_for_each_model_and_from_the_cache_too(cache, logged, tmp_path):
    model, feed = DOUBLES
    onnx.save(model, path := tmp_path / "roots.onnx")
    for _ in range(2):
        session = session_of(path)
        for size in (1000, 1000, 70):
            session.run(None, {"x0": feed["x0"][:size]})
        (warning,) = logged(logging.WARNING)
        assert str(path) in warning and "Sqrt node 'tested'" in warning and "float64" in warning
        session.compiled_model.flush()


def test_a_small_fallback_warns_only_once_it_has_grown(logged):
    session = session_of(DOUBLES[0])
    session.run(None, {"x0": np.arange(3.0)})
    assert not logged(logging.WARNING)
    session.run(None, DOUBLES[1])
    assert len(logged(logging.WARNING)) == 1


def test_a_small_fallback_warns_if_the_gpu_waits_for_it(logged):
    nodes = [node("Neg", ["x"], ["a"]), node("Tanh", ["a"], ["b"], name="middle"), node("Exp", ["b"], ["y"])]
    feed = {"x": normal(3)}
    session_of(make_model(nodes, feed), provider_options={"forceCpuNodeNames": "middle"}).run(None, feed)
    (warning,) = logged(logging.WARNING)
    assert "Tanh node 'middle'" in warning and "Neg" not in warning


def test_an_operator_on_the_host_warns(logged):
    model, feed = single_node("StringConcat", [np.array(["a"] * 100, object)] * 2)
    session_of(model).run(None, feed)
    (warning,) = logged(logging.WARNING)
    assert "StringConcat node 'tested'" in warning


def test_shape_arithmetic_and_the_chosen_cpu_are_no_fallbacks(logged):
    model, feed = single_node("Reshape", [normal(10, 100), np.array([100, 10])])
    session_of(model).run(None, feed)
    session_of(DOUBLES[0], CPU).run(None, DOUBLES[1])
    assert not logged(logging.WARNING)


@pytest.mark.parametrize(
    ("default", "of_session", "of_run", "warns"),
    [(3, -1, -1, False), (2, 3, -1, False), (3, 2, -1, True), (2, 2, 3, False), (4, 4, 2, True)],
)
def test_the_nearest_severity_counts(logged, default, of_session, of_run, warns):
    anygpu.set_default_logger_severity(default)
    session = session_of(DOUBLES[0], log_severity_level=of_session)
    session.run(None, DOUBLES[1], anygpu.RunOptions(log_severity_level=of_run))
    assert len(logged(logging.WARNING)) == warns


@pytest.mark.parametrize("by", ["logger", "severity"])
def test_compiling_is_info_and_a_replay_is_silent(caplog, logged, by):
    if by == "logger":
        caplog.set_level(logging.INFO, "anygpu")
    session = session_of(FLOATS[0], logid="service", log_severity_level=1 if by == "severity" else -1)
    session.run(None, FLOATS[1])
    opening, tracing, compiling = logged(logging.INFO)
    assert opening.startswith("[service] ") and session.compiled_model.provider.describe() in opening
    assert "tracing" in tracing and "'x0': [1000]" in tracing and "compiling" in compiling
    session.run(None, FLOATS[1])
    assert not caplog.records


def test_a_callback_takes_the_messages_and_cannot_fail_a_run(logged):
    calls = []
    anygpu.set_default_logger_callback(lambda *arguments: calls.append(arguments), 2)
    session_of(DOUBLES[0]).run(None, DOUBLES[1], anygpu.RunOptions(logid="request"))
    ((severity, category, logid, _, message),) = calls
    assert (severity, category, logid, logged(logging.WARNING)) == (2, "anygpu", "request", [])
    assert "costs time" in message
    anygpu.set_default_logger_callback(lambda *_: 1 / 0)
    session_of(DOUBLES[0]).run(None, DOUBLES[1])
    assert "ZeroDivisionError" in logged(logging.ERROR)[0]


_PROGRAM = """
import sys, numpy, anygpu
{setting}
anygpu.InferenceSession(sys.argv[1], providers=[sys.argv[2]]).run(None, {{"x0": numpy.arange(1000.0)}})
"""


@pytest.mark.parametrize(("setting", "lines"), [("", 1), ("anygpu.set_default_logger_severity(1)", 3)])
def test_standard_error_has_only_our_messages_where_logging_is_not_set_up(tmp_path, setting, lines):
    onnx.save(DOUBLES[0], tmp_path / "model.onnx")
    command = [sys.executable, "-c", _PROGRAM.format(setting=setting), tmp_path / "model.onnx", WEBGPU]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    assert sum(line.startswith("anygpu ") for line in printed) == lines
    assert sys.platform == "win32" or not any(line.startswith("Warning: ") for line in printed)
