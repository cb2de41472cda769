"""Seeded nodes of `ai.onnx.ml`."""

from collections import defaultdict

import numpy as np

from tests.support import single_node

ML = "ai.onnx.ml"
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
# Features and thresholds come from these, so that they tie.
EDGES = np.float32([-np.inf, -2, -1, -1e-45, -0.0, 0, 1e-45, 0.1, 1, np.nextafter(np.float32(1), 2), 3, np.inf, np.nan])


def ml_node(operator, *inputs, version=3, dynamic=True, **options):
    """Only the number of rows is open. Empty lists are left out."""
    options = {name: value for name, value in options.items() if not (isinstance(value, list) and not value)}
    rows = {f"x{place}": [0] for place, x in enumerate(inputs) if x.ndim > 1 and dynamic}
    model, feeds = single_node(operator, inputs, domain=ML, dynamic=rows, **options)
    model.opset_import[1].version = version
    return model, feeds


def listed_trees(random, prefix, features, votes, *, count=5, depth=4, modes=MODES[:1], values=None):
    """The attributes of ragged trees. `votes` gives a leaf's targets and weights, from its tree's number."""
    lists = defaultdict(list)

    def add(**entries):
        for name, value in entries.items():
            lists[name].append(value)

    for tree in range(count):
        levels = [0]
        for node, level in enumerate(levels):
            is_leaf = level == depth or random.random() < 0.15
            add(
                nodes_treeids=tree,
                nodes_nodeids=node,
                nodes_modes="LEAF" if is_leaf else str(random.choice(modes)),
                nodes_featureids=int(random.integers(features)),
                nodes_values=float(random.normal() if values is None else random.choice(values)),
                nodes_missing_value_tracks_true=int(random.integers(2)),
                nodes_truenodeids=0 if is_leaf else len(levels),
                nodes_falsenodeids=0 if is_leaf else len(levels) + 1,
            )
            levels += [] if is_leaf else [level + 1] * 2
            for target, weight in votes(tree) if is_leaf else ():
                entries = {"treeids": tree, "nodeids": node, "ids": int(target), "weights": float(weight)}
                add(**{f"{prefix}_{name}": value for name, value in entries.items()})
    return dict(lists)


def regressor(x, targets=1, **shape):
    random = np.random.default_rng(0)
    trees = listed_trees(random, "target", x.shape[1], lambda _: enumerate(random.normal(size=targets)), **shape)
    return ml_node("TreeEnsembleRegressor", x, n_targets=targets, **trees)


def support_vector_classifier(x, classes, *, probabilities, kernel="RBF", seed=0, **attributes):
    random, pairs = np.random.default_rng(seed), classes * (classes - 1) // 2
    counts = random.integers(1, 4, classes)
    return ml_node(
        "SVMClassifier",
        x,
        outputs=2,
        classlabels_ints=list(range(3, 3 + classes)),
        vectors_per_class=counts.tolist(),
        support_vectors=random.normal(size=counts.sum() * x.shape[-1]).tolist(),
        coefficients=random.normal(size=counts.sum() * (classes - 1)).tolist(),
        rho=random.normal(size=pairs).tolist(),
        prob_a=random.uniform(-3, -1, pairs * probabilities).tolist(),
        prob_b=random.normal(size=pairs * probabilities).tolist(),
        kernel_type=kernel,
        kernel_params=[0.3, 0.5, 3.0],
        **attributes,
    )
