"""Times a forest of 500 trees on 100,000 rows: on the GPU, on the CPU provider, and on ONNX Runtime's CPU provider.

The trees are seeded, and as ragged as fitted ones. Each has 1,000 leaves, and splits its rows unevenly, down to a
depth of 20. A twentieth of the features are NaN. The CPU providers use all cores.
"""

import argparse
import os
import sys

import numpy as np
from onnx import TensorProto, helper

from benchmarks.cpu import cpu_session, timed
from benchmarks.runners import anygpu_session, relative_error

FEATURES, LEAVES, DEPTH = 40, 1000, 20


def seeded_forest(trees):
    """All trees grow at once. Each step splits one of a tree's leaves, more likely one that many rows reach."""
    random, each, size = np.random.default_rng(0), np.arange(trees), 2 * LEAVES - 1
    features, shares = random.integers(FEATURES, size=(trees, size)), random.uniform(0.1, 0.9, (trees, size))
    thresholds, masses, turns = np.zeros((3, trees, size))
    depths, lefts = np.zeros((2, trees, size), int)
    ranges = np.zeros((trees, size, FEATURES, 2), np.float32)
    masses[:, 0], ranges[:, 0, :, 1] = 1, 1
    for left in range(1, size, 2):
        node = turns[:, :left].argmin(1)
        feature, share = features[each, node], shares[each, node]
        low, high = ranges[each, node, feature].T
        thresholds[each, node], lefts[each, node], turns[each, node] = low + share * (high - low), left, np.inf
        for child, bound, part in ((left, 1, share), (left + 1, 0, 1 - share)):
            ranges[:, child] = ranges[each, node]
            ranges[each, child, feature, bound] = thresholds[each, node]
            masses[:, child], depths[:, child] = masses[each, node] * part, depths[each, node] + 1
            turns[:, child] = np.where(depths[:, child] < DEPTH, random.exponential(1 / masses[:, child]), np.inf)
    (tree_ids, node_ids), is_leaf = np.indices((trees, size)), lefts == 0
    lists = {
        "nodes_treeids": tree_ids,
        "nodes_nodeids": node_ids,
        "nodes_featureids": features,
        "nodes_values": thresholds,
        "nodes_truenodeids": lefts,
        "nodes_falsenodeids": np.where(is_leaf, 0, lefts + 1),
        "nodes_missing_value_tracks_true": random.integers(2, size=(trees, size)),
        "target_treeids": tree_ids[is_leaf],
        "target_nodeids": node_ids[is_leaf],
        "target_ids": lefts[is_leaf],
        "target_weights": random.normal(size=is_leaf.sum()) / trees,
    }
    node = helper.make_node("TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", n_targets=1)
    for name, values in (lists | {"nodes_modes": np.where(is_leaf, b"LEAF", b"BRANCH_LEQ")}).items():
        field = {"i": "ints", "f": "floats", "S": "strings"}[values.dtype.kind]
        node.attribute.add(name=name, type=field.upper(), **{field: values.ravel().tolist()})
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, ["rows", k]) for n, k in (("x", FEATURES), ("y", 1)))
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]
    model = helper.make_model(helper.make_graph([node], "forest", [x], [y]), opset_imports=opsets, ir_version=9)
    return model.SerializeToString(), (masses * depths)[is_leaf].sum() / trees


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trees", type=int, default=500)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--no-gpu", action="store_true")
    arguments = parser.parse_args()
    model, depth = seeded_forest(arguments.trees)
    x, holes = np.random.default_rng(1).random((2, arguments.rows, FEATURES), np.float32)
    feeds = {"x": np.where(holes < 0.05, np.nan, x)}
    print(f"{arguments.trees} trees, {arguments.rows:,} rows, a mean depth of {depth:.1f}, {arguments.threads} threads")
    openers = {
        "ONNX Runtime, CPU": lambda: cpu_session("onnxruntime", model, arguments.threads),
        "anygpu, CPU": lambda: cpu_session("anygpu", model, arguments.threads),
    } | ({} if arguments.no_gpu else {"anygpu, GPU": lambda: anygpu_session(model)})
    print("| Runtime | ms | Of ONNX Runtime's time |\n|---|---|---|")
    expected = theirs = None
    for name, opener in openers.items():
        session = opener()
        actual, ours = timed(lambda session=session: session.run(None, feeds), fewest=3)
        expected, theirs = (actual, ours) if expected is None else (expected, theirs)
        if not (error := relative_error(actual, expected)) < 1e-5:
            sys.exit(f"{name}: the results differ by {error:.1e}")
        print(f"| {name} | {ours:.1f} | {ours / theirs:.3f} |", flush=True)


if __name__ == "__main__":
    main()
