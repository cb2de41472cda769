"""devices, explain, check and bench."""

import re
from dataclasses import asdict

import numpy as np
import onnx
import pytest

from anygpu.cli import peer
from anygpu.cli.divergence import difference
from anygpu.providers import webgpu
from tests.support import CPU, WEBGPU, make_model, node, normal, open_session

NODES = ["MatMul node 'hidden'", "Add node 'shift'", "Tanh node 'squash'", "MatMul node 'scores'"]
NODES += ["Softmax node 'normalize'"]


def test_devices_lists_webgpu_adapters(cli):
    listed, _ = cli("devices", "--json")
    assert [row["name"] for row in listed] == [adapter.name for adapter in webgpu.list_adapters()] != []
    assert listed[0]["name"] in cli("devices")[0]


def test_devices_says_what_to_install(cli, monkeypatch):
    monkeypatch.setattr(webgpu, "list_adapters", lambda binding: [])
    assert re.search("No GPU was found.*(driver|Metal)", cli("devices", status=1)[1])


def test_explain_shows_what_webgpu_fused(cli, classifier, tmp_path):
    flags = ["--provider", "webgpu", "--dim", "batch=3"]
    report, _ = cli("explain", classifier, *flags, "--json", "--wgsl", tmp_path / "shaders")
    assert report["inputs"] == [{"name": "x", "type": "tensor(float)", "declared": ["batch", 16], "shape": [3, 16]}]
    *dispatches, last = report["steps"]
    assert dispatches[0]["nodes"] == NODES[:3]
    assert list(dict.fromkeys(name for step in dispatches for name in step["nodes"])) == NODES
    assert (last["kind"], last["label"]) == ("read-back", f"{3 * 12 * 4} bytes")
    assert report["memory"]["weights"] >= 4 * (16 * 32 + 32 * 12)
    assert "tanh" in (tmp_path / "shaders" / f"{dispatches[0]['shader']}.wgsl").read_text(encoding="utf-8")

    text, _ = cli("explain", classifier, *flags)
    assert all(part in text for part in [*NODES, "Read-backs: 1", "Steps on the CPU: none", "GPU memory"])
    from_session = open_session(classifier, WEBGPU).explain({"x": normal(3, 16)})
    assert (str(from_session), asdict(from_session)["shaders"]) == (text.rstrip(), report["shaders"])


@pytest.mark.parametrize(
    ("dtype", "options", "reason"),
    [
        (np.float64, {}, "float64"),
        (np.float32, {"forceCpuNodeNames": "other\nmiddle", "enableGraphCapture": "1"}, "forceCpuNodeNames"),
    ],
)
def test_explain_says_why_webgpu_left_a_node_to_the_cpu(dtype, options, reason):
    feed = {"x": normal(2, 4), "z": np.ones(4, dtype)}
    nodes = [node("Relu", ["x"], ["y"], name="first"), node("Sqrt", ["z"], ["w"], name="middle")]
    report = open_session(make_model(nodes, feed, ["y", "w"]), WEBGPU, fallback=True, **options).explain(feed)
    where = {name: step for step in report.steps for name in step.nodes}
    assert where["Relu node 'first'"].kind == "dispatch"
    assert where["Sqrt node 'middle'"].kind == "cpu"
    assert reason in where["Sqrt node 'middle'"].detail


def test_explain_counts_the_read_back_that_a_shape_needs_on_webgpu():
    feed = {"x": normal(900)}
    model = make_model([node("Relu", ["x"], ["y"]), node("NonZero", ["y"], ["places"])], feed)
    assert open_session(model, WEBGPU).explain(feed).count("read-back") == 2


@pytest.mark.parametrize("against", ["cpu", "onnxruntime"])
def test_check_names_the_node_of_a_faulty_webgpu_kernel(cli, classifier, plant, against):
    command = ["check", classifier, "--provider", "webgpu", "--against", against]
    assert cli(*command, "--json")[0]["passed"]
    plant(lambda shader: True)
    found = cli(*command, "--json", status=1)[0]["node"]
    assert (found["name"], found["only_when_fused"]) == ("squash", False)
    assert found["input_errors"]["b"] < 1e-5 < 0.05 < found["error"]
    assert "diverges is Tanh node 'squash'" in cli(*command, status=1)[0]


def test_check_finds_a_webgpu_fault_that_needs_fusion(cli, classifier, plant):
    plant(lambda shader: shader.bindings.count("read") > 1)
    found = cli("check", classifier, "--provider", "webgpu", "--json", status=1)[0]["node"]
    assert (found["name"], found["only_when_fused"]) == ("squash", True)


def test_check_shows_attributes(cli, tmp_path):
    model = make_model([node("RandomUniformLike", ["x"], ["y"], high=4.0)], {"x": normal(8)}, opset=21)
    onnx.save(model, tmp_path / "m.onnx")
    assert "attribute high = 4.0" in cli("check", tmp_path / "m.onnx", "--provider", "cpu", status=1)[0]


def test_check_needs_two_sides(cli, classifier, monkeypatch):
    monkeypatch.setattr(peer, "is_installed", lambda: False)
    assert "with itself" in cli("check", classifier, "--provider", "cpu", status=1)[1]


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([1.0, 9.0], [1.0, 10.0], 0.1),
        ([np.nan, np.inf, 1], [np.nan, np.inf, 1], 0),
        ([np.nan], [1.0], np.inf),
        ([-np.inf], [np.inf], np.inf),
        ([2**60], [2**60 + 1], np.inf),
        ([[1.0]], [1.0], np.inf),
        (2.0, 1.0, 1),
        ([], [], 0),
    ],
)
def test_differences(actual, expected, error):
    assert difference(np.array(actual), np.array(expected)).error == error


def test_bench(cli, classifier, provider, tmp_path):
    command = ["bench", classifier, "--provider", provider, "--runs", 7]
    report, _ = cli(*command, "--json", "--html", tmp_path / "report.html")
    assert [(t["runtime"], t["provider"], t["runs"]) for t in report["timings"]] == [
        ("anygpu", provider, 7),
        ("onnxruntime", CPU, 7),
    ]
    assert all(0 < t["latency_ms"]["p50"] <= t["latency_ms"]["p99"] for t in report["timings"])
    assert {name for step in report["profile"] for name in step["nodes"]} == set(NODES)
    assert {step["kind"] for step in report["profile"]} == {"cpu" if provider == CPU else "dispatch"}
    assert sum(step["ms"] for step in report["profile"]) > 0
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count('<a href="#step') == len(report["profile"])
    assert not re.search(r"src=|<link|https?:", page)
    assert "<h1>classifier.onnx</h1>" in page and tmp_path.name not in page
    times = [report["profile"][int(number) - 1]["ms"] for number in re.findall(r'<tr id="step(\d+)"', page)]
    assert times == sorted((step["ms"] for step in report["profile"]), reverse=True)
    assert NODES[2] in cli(*command, "--profile")[0]
