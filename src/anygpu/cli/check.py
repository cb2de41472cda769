"""Compare a model's outputs with a reference's, and name the first node that diverges."""

from __future__ import annotations

import argparse
import copy
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from anygpu.api.options import NO_CACHE_ENTRY, SessionOptions
from anygpu.api.providers import CPU
from anygpu.cli import peer
from anygpu.cli.descent import Descent
from anygpu.cli.divergence import Difference, Divergence, Probe, Reader, difference
from anygpu.cli.inputs import add_input_arguments, blaming_invention, make_feed
from anygpu.cli.output import add_json_argument, print_json, print_table, progress
from anygpu.cli.sessions import add_model_argument, add_provider_arguments, model_path, session_arguments
from anygpu.errors import require
from anygpu.frontend.model import Body
from anygpu.graph.dtypes import is_float
from anygpu.graph.weights import Weight

_TOLERANCE = 1e-3
_HALF_TOLERANCE = 3e-2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument("--against", choices=["onnxruntime", "cpu"], help="default: onnxruntime if it is installed")
    parser.add_argument(
        "--tolerance",
        type=float,
        metavar="ERROR",
        help=f"relative to a tensor's largest value; default {_TOLERANCE}, or {_HALF_TOLERANCE} with 16-bit floats",
    )
    add_json_argument(parser)
    add_input_arguments(parser)
    add_provider_arguments(parser)


def main(arguments: argparse.Namespace) -> int:
    path = model_path(arguments.model)
    against = arguments.against or ("onnxruntime" if peer.is_installed() else "cpu")
    probe = Probe(path, *_final_kernels(arguments))
    require(
        against != "cpu" or probe.get_providers()[0] != CPU,
        "this would compare the CPU provider with itself: pass --provider webgpu, or install onnxruntime",
    )
    feed = make_feed(probe, arguments)
    tolerance = _default_tolerance(probe.graph) if arguments.tolerance is None else arguments.tolerance
    names = list(probe.compiled_model.output_names)
    with progress("Comparing the outputs"), blaming_invention(feed, arguments):
        actual = probe.reader(names)(feed)
        if against == "cpu":
            expected = Probe(path, providers=[CPU]).reader(names)(feed)
        else:
            expected = _on_onnxruntime(_without_data(path), names, path)(feed)
    outputs = {name: difference(actual[name], expected[name]) for name in names}
    passed = all(each.error <= tolerance for each in outputs.values())
    divergence = None
    if not passed:
        with progress("Looking for the first node that diverges"):
            descent = _descent(probe, path, against, arguments, tolerance)
            divergence = descent.innermost(_without_data(path), probe, feed)

    report = {
        "device": probe.compiled_model.provider.describe(),
        "against": against,
        "tolerance": tolerance,
        "passed": passed,
        "outputs": [{"name": name, **_plain(each)} for name, each in outputs.items()],
        "node": divergence and _described(divergence),
    }
    (print_json if arguments.json else _print_report)(report)
    return 0 if passed else 1


def _final_kernels(arguments: argparse.Namespace) -> tuple[SessionOptions, list[Any]]:
    """A first run could otherwise be of stand-ins, or of a plan for other sizes."""
    options, providers = session_arguments(arguments)
    options.use_deterministic_compute = True
    return options, providers


def _default_tolerance(graph: Body) -> float:
    dtypes = [kind.dtype for kind in graph.inputs.values()] + [weight.dtype for weight in graph.initializers.values()]
    has_halves = any(dtype is not None and is_float(dtype) and dtype.itemsize == 2 for dtype in dtypes)
    return _HALF_TOLERANCE if has_halves else _TOLERANCE


def _descent(probe: Probe, path: Path, against: str, arguments: argparse.Namespace, tolerance: float) -> Descent:
    """Its models are in memory, so they are handed the external data that was read for the whole one."""
    (options, providers), on_cpu = _final_kernels(arguments), SessionOptions()
    names, contents = probe.model.interface.data_files, probe.compiled_model.definition.contents
    files = [contents.data_file(name, "a tensor").contents.tobytes() for name in names]
    for each in (options, on_cpu):
        each.add_session_config_entry(NO_CACHE_ENTRY, "1")
        each.add_external_initializers_from_files_in_memory(names, files, [*map(len, files)])
    providers = providers or [*probe.get_provider_options().items()][:1]  # without another warning

    def reference(model: onnx.ModelProto, names: Sequence[str]) -> Reader:
        return Probe(model, on_cpu, [CPU]).reader(names) if against == "cpu" else _on_onnxruntime(model, names, path)

    return Descent(lambda model: Probe(model, options, providers), reference, tolerance)


def _on_onnxruntime(given: onnx.ModelProto, names: Sequence[str], path: Path) -> Reader:
    model, present = copy.deepcopy(given), {output.name for output in given.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in present)
    with peer.onnxruntime() as onnxruntime:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(path.parent))
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=[CPU])

    def read(feed: Mapping[str, Any]) -> dict[str, Any]:
        with peer.onnxruntime():
            return dict(zip(names, session.run(names, dict(feed))))

    return read


def _without_data(path: Path) -> onnx.ModelProto:
    return onnx.load(path, format="protobuf", load_external_data=False)


def _plain(found: Difference) -> dict[str, Any]:
    return {"error": found.error if math.isfinite(found.error) else None, "worst": found.detail}


def _attribute(value: Any) -> str:
    if isinstance(value, Weight):
        return f"{value.dtype.name}{list(value.shape)}"
    return f"a graph of {len(value.nodes)} nodes" if isinstance(value, Body) else str(value)


def _described(divergence: Divergence) -> dict[str, Any]:
    node = divergence.node
    return {
        "operator": node.operator,
        "name": node.name,
        "attributes": {name: _attribute(value) for name, value in node.attributes.items()},
        "input_errors": divergence.input_errors,
        "output": divergence.value,
        **_plain(divergence.difference),
        "only_when_fused": divergence.only_when_fused,
        "inside": [
            {"operator": outer.operator, "name": outer.name, "part": part, "iteration": iteration}
            for outer, part, iteration in divergence.inside
        ],
        "right_inside": divergence.is_right_inside,
    }


def _error(row: Mapping[str, Any]) -> str:
    return "mismatch" if row["error"] is None else f"{row['error']:.2g}"


def _print_report(report: Mapping[str, Any]) -> None:
    reference = "onnxruntime's CPU provider" if report["against"] == "onnxruntime" else "anygpu's CPU provider"
    print(f"{report['device']} against {reference}\n")
    print_table(["output", "error", "worst"], [(row["name"], _error(row), row["worst"]) for row in report["outputs"]])
    print(f"{'Passed' if report['passed'] else 'FAILED'} at a tolerance of {report['tolerance']:g}")
    if node := report["node"]:
        print(f"\nThe first node that diverges is {node['operator']} node {node['name']!r}")
        for place in reversed(node["inside"]):
            when = "" if place["iteration"] is None else f", at iteration {place['iteration']}"
            print(f"  in the {place['part']} of {place['operator']} node {place['name']!r}{when}")
        for name, value in node["attributes"].items():
            print(f"  attribute {name} = {value}")
        for name, error in node["input_errors"].items():
            print(f"  input {name!r}: error {error:.2g}")
        print(f"  output {node['output']!r}: error {_error(node)} ({node['worst']})")
        if node["only_when_fused"]:
            print("  It is right on its own, and wrong when compiled together with the nodes before it.")
        if node["right_inside"]:
            print(
                "  Each call of its body is right on the reference's inputs, so errors add up or arise between calls."
            )
