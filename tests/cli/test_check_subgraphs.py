"""`check` follows a planted fault of Tanh into subgraphs and functions."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.support import normal

HEADER = '<ir_version: 10, opset_import: ["": 18, "own": 1]>\nmain (float[3, 300] x) => (float[3, 300] y)'
BRANCH = """
    c = Constant<value_float = 0.0>()
    sum = ReduceSumSquare<keepdims = 0>(x)
    low = Less(sum, c)
    y = If(low) <
        then_branch = a () => (float[3, 300] unused) { unused = Tanh(x) },
        else_branch = b () => (float[3, 300] z) { scaled = Mul(x, w) faulty = Tanh(scaled) z = Add(faulty, c) }>
"""
# Only the third iteration takes the faulty arm, and what it carries grows.
LOOP = """
    turns = Constant<value_int = 5>()
    two = Constant<value_int = 2>()
    y, grown = Loop(turns, "", x, x) <body = each (int64 i, bool go, float[3, 300] v, float[?, 300] g) => (bool go, float[3, 300] next, float[?, 300] longer) {
        longer = Concat<axis = 0>(g, v)
        now = Equal(i, two)
        next = If(now) <
            then_branch = a () => (float[3, 300] faulty) { faulty = Tanh(v) },
            else_branch = b () => (float[3, 300] other) { other = Mul(v, w) }>
    }>
"""  # noqa: E501
SCAN = """
    zero = Constant<value = float[3] {0, 0, 0}>()
    last, y = Scan(zero, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1], scan_output_axes = [1],
        body = each (float[3] state, float[3] column) => (float[3] kept, float[3] faulty) {
            kept = Add(state, column)
            faulty = Tanh(kept)
        }>
"""  # noqa: E501
MAP = """
    rows = SplitToSequence(x)
    mapped = SequenceMap(rows, w) <body = each (float[1, 300] row, float[300] by) => (float[1, 300] faulty) {
        scaled = Mul(row, by)
        faulty = Tanh(scaled)
    }>
    y = ConcatFromSequence<axis = 0>(mapped)
"""
CALL = "y = own.Outer<slope = 0.5>(x, w)"
FUNCTIONS = """
<domain: "own", opset_import: ["": 18, "own": 1]>
Outer<slope> (a, b, limit) => (result) {
    product = Mul(a, b)
    clipped = Clip(product, limit)
    result = own.Inner<leak: float = @slope>(clipped)
}
<domain: "own", opset_import: ["": 18]>
Inner<leak> (p) => (faulty) {
    leaky = LeakyRelu<alpha: float = @leak>(p)
    faulty = Tanh(leaky)
}
"""


def saved(folder, nodes):
    """With its weight in a file of its own."""
    model = onnx.parser.parse_model(f"{HEADER} {{ {nodes} }} {FUNCTIONS if nodes == CALL else ''}")
    model.graph.initializer.append(numpy_helper.from_array(np.linspace(0.5, 1.5, 300, dtype=np.float32), "w"))
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights")
    np.save(folder / "x.npy", normal(3, 300))
    return ["check", folder / "model.onnx", "--provider", "webgpu", "--input", folder / "x.npy"]


@pytest.mark.parametrize("against", ["cpu", "onnxruntime"])
@pytest.mark.parametrize(
    ("nodes", "way"),
    [
        (BRANCH, [("If", "else_branch", None)]),
        (LOOP, [("Loop", "body", 2), ("If", "then_branch", None)]),
        (SCAN, [("Scan", "body", 0)]),
        (MAP, [("SequenceMap", "body", 0)]),
        (CALL, [("Outer", "function", None), ("Inner", "function", None)]),
    ],
    ids=["If", "Loop", "Scan", "SequenceMap", "function"],
)
def test_the_faulty_webgpu_node_is_named_with_the_way_to_it(cli, plant, tmp_path, nodes, way, against):
    plant(lambda shader: True)
    report, warnings = cli(*saved(tmp_path, nodes), "--against", against, "--json", status=1)
    found = report["node"]
    assert (found["operator"], found["name"], warnings) == ("Tanh", "faulty", "")
    assert [(place["operator"], place["part"], place["iteration"]) for place in found["inside"]] == way


def test_the_text_gives_the_way_from_the_inside_on_webgpu(cli, plant, tmp_path):
    plant(lambda shader: True)
    assert (
        "diverges is Tanh node 'faulty'\n"
        "  in the then_branch of If node 'next'\n"
        "  in the body of Loop node 'y', at iteration 2\n"
    ) in cli(*saved(tmp_path, LOOP), status=1)[0]


def test_errors_that_only_add_up_are_the_loops_on_webgpu(cli, plant, tmp_path):
    nodes = """
        turns = Constant<value_int = 6>()
        y = Loop(turns, "", x) <body = each (int64 i, bool go, float[3, 300] v) => (bool go, float[3, 300] next) {
            next = Tanh(v)
        }>
    """
    plant(lambda shader: True)
    found = cli(*saved(tmp_path, nodes), "--tolerance", 0.15, "--json", status=1)[0]["node"]
    assert (found["operator"], found["inside"], found["right_inside"]) == ("Loop", [], True)
