"""Neighbouring dispatches that become one: which they are, and the same results."""

import numpy as np
import pytest

from anygpu import InvalidArgument
from anygpu.providers.webgpu.target import Target
from tests.support import WEBGPU, assert_close, ints, labels_of, make_model, node, normal, open_session, oracle

CONSTANTS = {"w": normal(64, 64) / 8, "v": normal(64), "table": normal(9, 8), "other": normal(9, 3), "one": ints(1)}
NORM = ("LayerNormalization", "h v", "n")
# Each has its nodes, its outputs and its dispatches.
CASES = {
    "a residual with a second reader": (
        [("Add", "x v", "h"), NORM, ("MatMul", "n w", "p"), ("Add", "p h", "y")], "y", ["norm", "matmul"]
    ),
    "a residual that is an output": ([("Add", "x v", "h"), NORM], "n h", ["norm"]),
    "a residual that the norm's epilogue reads": ([("Add", "x v", "h"), NORM, ("Mul", "n h", "y")], "y", ["norm"]),
    "scores and their softmax": ([("Abs", "x", "h"), ("Softmax", "h", "y")], "y h", ["softmax"]),
    "a softmax down the columns": (
        [("Abs", "x", "h"), ("Transpose", "h", "t"), ("Softmax", "t", "y")], "y h", ["map", "softmax"]
    ),
    "three types and sizes": (
        [("Neg", "x", "a"), ("Less", "x v", "b"), ("Add", "i one", "c")], "a b c", ["map"]
    ),
    "more than one dispatch takes": (
        [(op, "x", op) for op in ("Neg", "Abs", "Relu", "Tanh", "Sin", "Cos", "Floor")],
        "Neg Abs Relu Tanh Sin Cos Floor",
        ["map", "map"],
    ),
    "positions and two tables": (
        [("Add", "i one", "at"), ("Gather", "table at", "a"), ("Gather", "other at", "b")], "at a b", ["map"]
    ),
    "floats that another needs": ([("Tanh", "x", "a"), ("Transpose", "a", "b")], "a b", ["map", "map"]),
    "a few elements from one number": (
        [("ReduceMax", "x", "m"), ("Neg", "m", "n"), ("Concat", "m n m", "y", {"axis": 1})], "y", ["reduce"]
    ),
    "a number that the caller needs too": (
        [("ReduceMax", "x", "m"), ("Neg", "m", "n"), ("Concat", "m n", "y", {"axis": 1})], "y m", ["reduce", "map"]
    ),
    "a number that a later dispatch needs too": (
        [("ReduceMax", "x", "m"), ("Concat", "m m", "y", {"axis": 1}), ("Sub", "x m", "z")], "y z", ["reduce", "map"]
    ),
}  # fmt: skip


def feeds_of(rows, dtype=np.float32):
    return {"x": normal(rows, 64, dtype=dtype), "i": np.arange(rows) % 8}


def model_of(rows, outputs, feeds, **options):
    nodes = [node(op, inputs.split(), [output], **dict(*rest)) for op, inputs, output, *rest in rows]
    constants = {name: x.astype(feeds["x"].dtype) if x.dtype.kind == "f" else x for name, x in CONSTANTS.items()}
    return make_model(nodes, feeds, outputs.split(), constants, **options)


def kernels_of(session):
    return [label.split()[0] for label in labels_of(session)]


@pytest.mark.parametrize("name", CASES)
def test_dispatches(name, own_limits):
    rows, outputs, kernels = CASES[name]
    model = model_of(rows, outputs, feeds := feeds_of(12))
    session = open_session(model, WEBGPU, disableFastPaths="split_k")
    assert_close(session.run(None, feeds), oracle(model, feeds))
    assert kernels_of(session) == kernels


@pytest.mark.parametrize("name", list(CASES)[:8])
def test_open_sizes_in_float16(name):
    model = model_of(*CASES[name][:2], feeds_of(9, np.float16), dynamic={"x": [0], "i": [0]})
    session = open_session(model, WEBGPU)
    for feeds in (feeds_of(rows, np.float16) for rows in (9, 63, 0)):
        assert_close(session.run(None, feeds), oracle(model, feeds))


def test_the_sum_of_a_split_product_is_in_the_norm_after_it(monkeypatch):
    def in_parts(self, name, candidates):
        return next(iter(candidates.values()))[0], 2

    monkeypatch.setattr(Target, "choose", in_parts)
    rows = [("MatMul", "x w", "p"), ("Add", "p v", "b"), ("Add", "b x", "h"), NORM, ("Mul", "n n", "y")]
    model = model_of(rows, "y h", feeds := feeds_of(12))
    session = open_session(model, WEBGPU)
    assert_close(session.run(None, feeds), oracle(model, feeds))
    assert kernels_of(session) == ["matmul", "norm"]


def test_an_index_that_is_computed_again_is_still_checked():
    model = model_of(*CASES["positions and two tables"][:2], feeds := feeds_of(12))
    with pytest.raises(InvalidArgument, match="out of range"):
        open_session(model, WEBGPU).run(None, feeds | {"i": feeds["i"] + 1})
