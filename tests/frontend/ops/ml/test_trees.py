import numpy as np
import pytest
from onnx import numpy_helper

import anygpu
from tests.classical import EDGES, MODES, listed_trees, ml_node, regressor
from tests.support import CPU, WEBGPU, assert_close, check, labels_of, normal, open_session, oracle

STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [0, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_values": [0.0, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
}
TARGETS = {"target_treeids": [0, 0], "target_nodeids": [1, 2], "target_ids": [0, 0], "target_weights": [0.25, 0.75]}
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]


def stump(x, **changes):
    return ml_node("TreeEnsembleRegressor", x, **(STUMP | TARGETS | {"n_targets": 1} | changes))


@pytest.mark.parametrize("modes", [*([mode] for mode in MODES), MODES], ids=[*MODES, "mixed"])
def test_each_comparison_with_ties_nan_and_infinities(provider, modes):
    x = np.random.default_rng(1).choice(EDGES, (300, 3))
    check(provider, *regressor(x, count=30, modes=modes, values=EDGES))


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("votes", ["all", "some", "one for each tree"])
def test_aggregates(provider, aggregate, votes):
    random = np.random.default_rng(2)
    targets = {
        "all": lambda _: range(4),
        "some": lambda _: random.permutation(4)[: random.integers(1, 3)],
        "one for each tree": lambda tree: [tree % 3],
    }[votes]
    trees = listed_trees(random, "target", 5, lambda tree: [(n, random.normal()) for n in targets(tree)], count=4)
    settings = {"n_targets": 4, "aggregate_function": aggregate, "base_values": [1.0, -2.0, 3.0, 0.5]}
    check(provider, *ml_node("TreeEnsembleRegressor", normal(40, 5), **trees, **settings))


@pytest.mark.parametrize("transform", [*TRANSFORMS, "PROBIT"])
@pytest.mark.parametrize("targets", [1, 3])
def test_transforms(provider, transform, targets):
    random = np.random.default_rng(3)
    trees = listed_trees(random, "target", 2, lambda _: enumerate(random.uniform(0.01, 0.06, min(targets, 2))))
    check(
        provider, *ml_node("TreeEnsembleRegressor", normal(9, 2), n_targets=targets, post_transform=transform, **trees)
    )


@pytest.mark.parametrize("transform", TRANSFORMS[:3])
@pytest.mark.parametrize(
    ("classes", "voted", "least", "base"),
    [
        (2, [0], 0, []),
        (2, [0], -0.2, []),
        (2, [0], -0.2, [0.1]),
        (2, [0], 0, [0.1, 0.2]),
        (2, [1], 0, []),
        (3, [0, 1, 2], 0, []),
        (3, [0, 1, 2], -0.2, [0.1, 0.0, -0.1]),
        (4, [1, 2], -2, []),
    ],
)
def test_classifiers(provider, transform, classes, voted, least, base):
    random = np.random.default_rng(4)
    trees = listed_trees(random, "class", 3, lambda _: [(n, random.uniform(least, 0.2)) for n in voted])
    settings = {"classlabels_int64s": [5, 7, 2, -9][:classes], "base_values": base, "post_transform": transform}
    check(provider, *ml_node("TreeEnsembleClassifier", normal(30, 3), outputs=2, **trees, **settings))


@pytest.mark.parametrize("rows", [1, 500])
def test_tied_votes_are_settled_as_in_onnxruntime(provider, rows):
    random = np.random.default_rng(5)
    trees = listed_trees(random, "class", 3, lambda _: [(0, random.integers(2) / 30)], count=30)
    model, feeds = ml_node("TreeEnsembleClassifier", normal(rows, 3), outputs=2, classlabels_int64s=[0, 1], **trees)
    for ours, theirs in zip(open_session(model, provider).run(None, feeds), oracle(model, feeds)):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("labels", "ids", "weights", "expected"),
    [(["only"], [0], [1.0, 1.0], ["only"] * 2), (["no", "yes"], [0, 1], [0.8, 0.2, 0.3, 0.7], ["no", "yes"])],
)
def test_the_label_is_the_class_with_the_highest_score(provider, labels, ids, weights, expected):
    """ONNX Runtime's labels contradict its scores here."""
    votes = {"class_treeids": [0] * len(weights), "class_nodeids": sorted([1, 2] * len(ids)), "class_ids": ids * 2}
    settings = STUMP | votes | {"class_weights": weights, "classlabels_strings": labels}
    model, feeds = ml_node("TreeEnsembleClassifier", np.float32([[-1], [2]]), outputs=2, **settings)
    check(provider, model, feeds, [np.array(expected, object), np.float32(weights).reshape(2, -1)], fallback=True)


@pytest.mark.parametrize("mode", MODES)
def test_a_double_threshold_is_exact_for_float32_features(provider, mode):
    x = np.nextafter(np.float32(0.1), np.float32([[-1], [0.1], [1]]))
    for threshold in (0.1, float(np.float32(0.1)), 1e300):
        tensor = numpy_helper.from_array(np.full(3, threshold))
        changes = {"nodes_values": [], "nodes_values_as_tensor": tensor, "nodes_modes": [mode, "LEAF", "LEAF"]}
        check(provider, *stump(x, **changes), oracle(*stump(x.astype(np.float64), **changes)))


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.int64])
def test_other_types_of_features(provider, dtype):
    x = (normal(20, 4) * 2).astype(dtype)
    expected = oracle(*regressor(x.astype(np.float64), 2, modes=MODES))
    check(provider, *regressor(x, 2, modes=MODES), expected, fallback=dtype == np.float64)


def test_optional_attributes(provider):
    check(provider, *stump(np.float32([[-1], [np.nan]])))


def test_branches_may_share_a_child(provider):
    """As in exports of categorical splits."""
    chain = {
        "nodes_treeids": [0] * 4,
        "nodes_nodeids": [0, 3, 1, 2],
        "nodes_featureids": [0] * 4,
        "nodes_modes": ["BRANCH_EQ", "BRANCH_EQ", "LEAF", "LEAF"],
        "nodes_values": [1.0, 3.0, 0.0, 0.0],
        "nodes_truenodeids": [1, 1, 0, 0],
        "nodes_falsenodeids": [3, 2, 0, 0],
    }
    check(provider, *stump(np.float32([[0], [1], [2], [3]]), **chain), [np.float32([[0.75], [0.25]] * 2)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
@pytest.mark.parametrize(("aggregate", "transform"), [(0, 0), (1, 1), (2, 2), (3, 0)])
def test_tree_ensemble(provider, dtype, aggregate, transform):
    random, branches = np.random.default_rng(aggregate), 6 * 7
    inner, first = np.arange(branches) % 7, np.arange(branches) // 7 * 7
    modes = random.integers(0, 7, branches)
    sets = [[*random.choice([0, 1, 2, 3, 40, -1], random.integers(1, 6), False), np.nan] for _ in modes[modes == 6]]
    x = random.choice([0, 1, 2, 3, 40, -1, 7, np.nan], (200, 3))  # ONNX Runtime truncates what it looks up in a set
    lists = {
        "nodes_featureids": random.integers(0, 3, branches).tolist(),
        "nodes_modes": numpy_helper.from_array(modes.astype(np.uint8)),
        "nodes_missing_value_tracks_true": random.integers(0, 2, branches).tolist(),
        "tree_roots": list(range(0, branches, 7)),
        "leaf_targetids": random.integers(0, 2, 2 * branches).tolist(),
    }
    for step, side in enumerate(("true", "false")):
        lists[f"nodes_{side}leafs"] = (inner >= 3).astype(int).tolist()
        children = np.where(inner >= 3, 2 * np.arange(branches) + step, first + 2 * inner + 1 + step)
        lists[f"nodes_{side}nodeids"] = children.tolist()
    numbers = {
        "nodes_splits": random.integers(0, 4, branches),
        "leaf_weights": random.integers(-9, 9, 2 * branches) / 8,
        "membership_values": np.concatenate(sets),
    }

    def built(dtype, transform):
        tensors = {name: numpy_helper.from_array(array.astype(dtype)) for name, array in numbers.items()}
        settings = {"n_targets": 2, "aggregate_function": aggregate, "post_transform": transform}
        return ml_node("TreeEnsemble", x.astype(dtype), version=5, **lists, **tensors, **settings)

    transform *= dtype != np.float64  # which ONNX Runtime transforms in float32
    swapped = [0, 2, 1][transform]  # ONNX Runtime confuses the numbers of SOFTMAX and LOGISTIC
    expected = [y.astype(dtype) for y in oracle(*built(np.promote_types(dtype, np.float32), swapped))]
    check(provider, *built(dtype, transform), expected, fallback=dtype == np.float64)


@pytest.mark.parametrize(("targets", "compute_units"), [(1, 1), (3, 1), (3, 64), (70, 1)])
def test_any_number_of_rows_in_one_dispatch(targets, compute_units):
    model, _ = regressor(normal(1, 6), targets, count=11)
    session = open_session(model, WEBGPU, compute_units=compute_units)
    for rows in (0, 1, 7, 131, 2500):
        feeds = {"x0": normal(rows, 6)}
        assert_close(session.run(None, feeds), oracle(model, feeds) if rows else [np.float32([]).reshape(0, targets)])
    assert set(labels_of(session)) == {"forest"}


def test_more_rows_and_trees_than_are_walked_at_once():
    check(CPU, *regressor(normal(5000, 6), 2, count=80, depth=7))


@pytest.mark.slow
def test_more_steps_than_one_loop_may_take(provider):
    check(provider, *regressor(normal(3, 6), count=12_000, depth=3))


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [9, 0, 0]}, "tree 0 has no node 9"),
        ({"nodes_nodeids": [0, 1, 1]}, "one number"),
        ({"nodes_featureids": [4, 0, 0]}, "feature 4, but a row has 1"),
        ({"nodes_featureids": [-1, 0, 0]}, "negative"),
        ({"nodes_values": [0.0]}, "nodes_values has 1 entries, not 3"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "mode is 'BRANCH'"),
        ({"target_ids": [0, 1]}, "out of range"),
        ({"n_targets": 2**40}, "targets, not 1 to"),
        ({"base_values": [1.0, 2.0]}, "base_values has 2"),
        ({"nodes_colours": [1]}, "no attribute 'nodes_colours'"),
    ],
)
def test_a_faulty_forest_is_refused(changes, complaint):
    model, feeds = stump(normal(2, 1), **changes)
    with pytest.raises(anygpu.AnyGpuError, match=f"TreeEnsembleRegressor node 'tested'.*{complaint}"):
        open_session(model, CPU).run(None, feeds)
