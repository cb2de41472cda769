"""Faults that are planted in a driver are caught, and the model's answer is right."""

import getpass
import json
import socket
import warnings
from dataclasses import replace
from pathlib import Path

import pytest

import anygpu
from anygpu.cli import main
from anygpu.providers.webgpu.runtime.device import Device
from anygpu.providers.webgpu.selfcheck import examination, findings
from anygpu.providers.webgpu.selfcheck.probes import PROBES
from anygpu.providers.webgpu.target import FAST_PATHS
from tests.limits import profiled
from tests.support import (
    WEBGPU,
    WEBGPU_OPTIONS,
    assert_close,
    labels_of,
    normal,
    open_session,
    oracle,
    plans_of,
    single_node,
)

SOFTMAX = single_node("Softmax", [normal(3, 40)], dynamic={"x0": [0]})
BINDING = [f"--binding={WEBGPU_OPTIONS['binding']}"] if "binding" in WEBGPU_OPTIONS else []


@pytest.fixture(autouse=True)
def examined(self_check, monkeypatch):
    """The self-check is on, and knows nothing yet. Gives the names of the probes that run."""
    names, examine = [], examination.examine

    def noting(device, target, probes, *others):
        names.extend(probe.name for probe in probes)
        return examine(device, target, probes, *others)

    for name, function in self_check.items():
        monkeypatch.setattr(findings, name, function)
    monkeypatch.setattr(findings, "_known", {})
    monkeypatch.setattr(examination, "examine", noting)
    return names


@pytest.fixture
def plant(monkeypatch):
    """Has the driver compile `wrong` where a shader says `right`."""
    start = Device.start_pipeline

    def planting(right, wrong):
        def miscompile(self, shader):
            return start(self, replace(shader, source=shader.source.replace(right, wrong)))

        monkeypatch.setattr(Device, "start_pipeline", miscompile)

    return planting


def run_rightly(model, feeds):
    session = open_session(model, WEBGPU)
    assert_close(session.run(None, feeds), oracle(model, feeds))
    return session


def forget():
    """As a new process would."""
    findings._known.clear()


WRONG_SUM = ("sums += exp(x - shift)", "sums += 2.0 * exp(x - shift)")
FAULTS = {
    "wrong result": ("row_kernels", SOFTMAX, *WRONG_SUM),
    "refused shader": ("row_kernels", SOFTMAX, "let shift = first", "let shift: bool = first"),
    "lost mask": (
        "attention_kernels",
        single_node("Attention", [normal(1, 1, 9, 4, seed=seed) for seed in range(3)], opset=23, is_causal=1),
        "vec4(-f32_infinity())",
        "vec4(0.0)",
    ),
    "generated code": (
        "vectorized_loads",
        single_node("Neg", [normal(2, 8)]),
        "bitcast<f32>(q[2]), bitcast<f32>(q[3])",
        "bitcast<f32>(q[3]), bitcast<f32>(q[2])",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught_and_the_answer_is_right(fault, plant):
    path, case, *change = FAULTS[fault]
    plant(*change)
    with pytest.warns(RuntimeWarning, match=f"switched off its fast path {path}.*anygpu devices --check") as caught:
        session = run_rightly(*case)
    assert len(caught) == 1
    assert session.compiled_model.provider.target.device.failed == {path}


def test_only_what_a_plan_uses_is_checked_and_only_once(cache, examined):
    with warnings.catch_warnings(action="error"):
        for _ in range(2):
            run_rightly(*SOFTMAX)
            forget()
    assert examined == ["loads of four", "fused views", "NaN and infinity", "a masked softmax", "a norm"]


def test_the_probes_shaders_start_while_the_plan_is_written(monkeypatch):
    examine, started = examination.examine, []

    def noting(device, *arguments):
        before = device.shaders_compiled
        outcomes = examine(device, *arguments)
        started.append(device.shaders_compiled - before)
        return outcomes

    monkeypatch.setattr(examination, "examine", noting)
    open_session(SOFTMAX[0], WEBGPU).compiled_model.provider.device._pipelines.clear()
    run_rightly(*SOFTMAX)
    assert started == [0]


def test_each_probe_is_compiled_once(monkeypatch, examined):
    compile_graph, graphs = examination.compile_graph, []
    monkeypatch.setattr(examination, "compile_graph", lambda *given: graphs.append(given[0]) or compile_graph(*given))
    run_rightly(*SOFTMAX)
    assert len(graphs) == len(examined) > 0


def test_a_stored_program_is_checked_on_another_driver(cache, plant, examined):
    assert run_rightly(*SOFTMAX).compiled_model.flush()
    forget()
    next(cache.glob("*.checks")).unlink()
    plant(*WRONG_SUM)
    for compiled in (1, 0):
        examined.clear()
        with pytest.warns(RuntimeWarning, match="row_kernels"):
            session = run_rightly(*SOFTMAX)
        assert (session.compiled_model.provider.plans_compiled, bool(examined)) == (compiled, compiled)
        assert "softmax" not in labels_of(session)
        assert session.compiled_model.flush()
        forget()


def test_preparing_replaces_the_plans_that_fail(plant):
    plant(*WRONG_SUM)
    session = open_session(SOFTMAX[0], WEBGPU)
    with pytest.warns(RuntimeWarning, match="row_kernels"):
        session.prepare(shapes={"x0": [(1, 8), 40]})
    plans = plans_of(session)
    assert_close(session.run(None, SOFTMAX[1]), oracle(*SOFTMAX))
    assert plans_of(session) == plans
    assert "softmax" not in labels_of(session)


def test_a_device_without_nan_is_reported(plant):
    plant("(bitcast<u32>(x) & 0x7fffffffu) > ", "0u > ")
    with pytest.warns(RuntimeWarning, match="may be wrong: it fails anygpu's check of NaN and infinity"):
        run_rightly(*single_node("Neg", [normal(3)]))


def test_every_fast_path_has_a_probe():
    assert {probe.paths[0] for probe in PROBES if probe.paths} == FAST_PATHS.keys() - {"tuning"}


def test_the_command_reports_a_sound_device(cache, capsys, examined):
    assert main(["devices", "--check", "--json", *BINDING]) == 0
    report = json.loads(text := capsys.readouterr().out)
    has_units, is_software = report["profile"]["matrix_shape"] is not None, report["profile"]["is_software"]
    for row in report["checks"]:
        needs_dawn = row["fast path"] in ("matrix_units", "split_operands") or row["check"].endswith("in dots")
        is_unused = (needs_dawn and not has_units) or (row["check"] == "a large product" and is_software)
        assert row["result"] == ("not used" if is_unused else "passed"), row
    words = {word.strip('",') for word in text.split()}
    assert words.isdisjoint({getpass.getuser(), socket.gethostname()})
    assert str(Path.home()) not in text
    forget()
    examined.clear()
    run_rightly(*SOFTMAX)
    assert examined == []


def test_the_command_reports_a_fault(cache, capsys, plant):
    plant(*WRONG_SUM)
    assert main(["devices", "--check", *BINDING]) == 1
    printed = capsys.readouterr().out
    assert "FAILED, and passed without row_kernels" in printed
    assert f"anygpu: {anygpu.__version__}" in printed
    assert printed.endswith("Switched off: row_kernels\n")


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["vulkan", "metal"])
def test_the_probes_pass_with_a_gpus_tiles(compiler, cache):
    with profiled(is_software=False, shader_compiler=compiler):
        assert main(["devices", "--check", *BINDING]) == 0
