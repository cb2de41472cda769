"""Tree ensembles: the operator of opset 5, and the two that it replaces, which exporters still write."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from anygpu.errors import InvalidGraph, require
from anygpu.frontend.ops.common import require_one_of
from anygpu.frontend.ops.ml import ML
from anygpu.frontend.ops.ml.common import TRANSFORMS, best_class, both_classes, either, feature_rows, transformed
from anygpu.frontend.ops.ml.forests import MODES, Branches, Trees, Votes
from anygpu.frontend.registry import op
from anygpu.graph.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array, DType
from anygpu.graph.tensor import Tensor, constant
from anygpu.graph.weights import Weight

_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
_LEAF = -1
_MODE_NUMBERS = {"LEAF": _LEAF} | {name: number for number, name in enumerate(MODES)}


class _Lists:
    """The many attributes that describe trees. Each is taken once, and none may be left over."""

    def __init__(self, attributes: dict[str, Any]) -> None:
        self._left = {name: value for name, value in attributes.items() if not name.startswith("nodes_hitrates")}

    def take(self, name: str, dtype: DType = INT64) -> Array:
        given = self._left.pop(name, ())
        given = self._left.pop(f"{name}_as_tensor", given)
        return np.asarray(given.load() if isinstance(given, Weight) else given, dtype).reshape(-1)

    def beside(self, first: Array, name: str, dtype: DType = INT64, *, optional: bool = False) -> Array:
        values = self.take(name, dtype)
        values = np.zeros(len(first), dtype) if optional and not len(values) else values
        require(len(values) == len(first), f"{name} has {len(values)} entries, not {len(first)}")
        return values

    def modes(self, first: Array) -> Array:
        names = self._left.get("nodes_modes", ())
        for name in set(names):
            require_one_of("a node's mode", name, _MODE_NUMBERS)
        self._left["nodes_modes"] = [*map(_MODE_NUMBERS.get, names)]
        return self.beside(first, "nodes_modes")

    def finish(self) -> None:
        if self._left:
            raise InvalidGraph(f"there is no attribute {next(iter(self._left))!r}")


def _rows(x: Tensor) -> Tensor:
    return feature_rows(x, FLOAT64 if x.dtype == FLOAT64 else FLOAT32)


def _aggregated(x: Tensor, trees: Trees, aggregate: str) -> Tensor:
    require_one_of("aggregate_function", aggregate, _AGGREGATES)
    if aggregate in ("MIN", "MAX"):
        return _has_votes(x, trees).where(trees.combined(x, aggregate.lower()), 0)
    total = trees.combined(x, "sum")
    return total / len(trees.roots) if aggregate == "AVERAGE" else total


def _has_votes(x: Tensor, trees: Trees) -> Tensor:
    """Whether a row's leaves name a target at all."""
    if trees.always_votes():
        return constant(True)
    return trees.combined(x, "sum", np.ones(len(trees.votes.weights))) > 0


@op("TreeEnsemble", domain=ML)
def tree_ensemble(
    x: Tensor, *, n_targets: int = 1, aggregate_function: int = 1, post_transform: int = 0, **attributes: Any
) -> Tensor:
    require(0 <= aggregate_function < len(_AGGREGATES), f"aggregate_function {aggregate_function} is unknown")
    require(0 <= post_transform < len(TRANSFORMS), f"post_transform {post_transform} is unknown")
    lists = _Lists(attributes)
    features, targets, members = (
        lists.take("nodes_featureids"),
        lists.take("leaf_targetids"),
        lists.take("membership_values", FLOAT64),
    )

    def children(side: str) -> Array:
        nodes = lists.beside(features, f"nodes_{side}nodeids")
        require(nodes.min(initial=0) >= 0, f"nodes_{side}nodeids has a negative entry")
        return np.where(lists.beside(features, f"nodes_{side}leafs") != 0, ~nodes, nodes)

    sets = np.split(members, np.flatnonzero(np.isnan(members)) + 1)
    branches = Branches(
        features,
        lists.beside(features, "nodes_modes"),
        lists.beside(features, "nodes_splits", FLOAT64),
        lists.beside(features, "nodes_missing_value_tracks_true", optional=True) != 0,
        children("true"),
        children("false"),
        sets if len(sets[-1]) else sets[:-1],
    )
    votes = Votes(np.arange(len(targets)), targets, lists.beside(targets, "leaf_weights", FLOAT64))
    trees = Trees(branches, lists.take("tree_roots"), len(targets), votes, n_targets)
    lists.finish()
    require(trees.roots.min(initial=0) >= 0, "tree_roots has a negative entry")
    scores = _aggregated(_rows(x), trees, _AGGREGATES[aggregate_function])
    return transformed(scores, TRANSFORMS[post_transform]).cast(x.dtype)


def _listed_trees(lists: _Lists, prefix: str, target_count: int) -> Trees:
    """From one list of branches and leaves, each named by its tree and its number there. A tree's root comes first."""
    tree_ids = lists.take("nodes_treeids")
    require(len(tree_ids), "it has no tree")
    node_ids, modes = lists.beside(tree_ids, "nodes_nodeids"), lists.modes(tree_ids)
    is_leaf = modes == _LEAF
    numbers = np.where(is_leaf, -np.cumsum(is_leaf), np.cumsum(~is_leaf) - 1)
    order = np.argsort(_names(tree_ids, node_ids), stable=True)
    names = _names(tree_ids, node_ids)[order]
    require((names[1:] != names[:-1]).all(), "two nodes of a tree have one number")

    def numbered(trees: Array, nodes: Array) -> Array:
        places = np.searchsorted(names[:-1], wanted := _names(trees, nodes))
        if len(missing := np.flatnonzero(names[places] != wanted)):
            raise InvalidGraph(f"tree {trees[missing[0]]} has no node {nodes[missing[0]]}")
        return np.asarray(numbers[order[places]])

    def of_branches(name: str, dtype: DType = INT64, *, optional: bool = False) -> Array:
        return np.asarray(lists.beside(tree_ids, name, dtype, optional=optional)[~is_leaf])

    branches = Branches(
        of_branches("nodes_featureids"),
        modes[~is_leaf],
        of_branches("nodes_values", FLOAT64),
        of_branches("nodes_missing_value_tracks_true", optional=True) != 0,
        numbered(tree_ids[~is_leaf], of_branches("nodes_truenodeids")),
        numbered(tree_ids[~is_leaf], of_branches("nodes_falsenodeids")),
        [],
    )
    targets = lists.take(f"{prefix}_ids")
    voters = numbered(lists.beside(targets, f"{prefix}_treeids"), lists.beside(targets, f"{prefix}_nodeids"))
    weights, counted = lists.beside(targets, f"{prefix}_weights", FLOAT64), voters < 0  # a branch's vote is ignored
    votes = Votes(~voters[counted], targets[counted], weights[counted])
    roots = numbers[np.sort(np.unique(tree_ids, return_index=True)[1])]
    lists.finish()
    return Trees(branches, roots, int(is_leaf.sum()), votes, target_count)


def _names(trees: Array, nodes: Array) -> Array:
    require(max(np.abs(ids).max(initial=0) for ids in (trees, nodes)) < 2**31, "a tree's or node's number is too large")
    return np.asarray((trees << 32) + nodes)


def _based(scores: Tensor, base: Array) -> Tensor:
    require(len(base) in (0, scores.shape[1]), f"base_values has {len(base)} entries, not {scores.shape[1]}")
    return scores + constant(base, scores.dtype) if len(base) else scores


@op("TreeEnsembleRegressor", domain=ML)
def tree_ensemble_regressor(
    x: Tensor, *, n_targets: int = 1, aggregate_function: str = "SUM", post_transform: str = "NONE", **attributes: Any
) -> Tensor:
    lists = _Lists(attributes)
    base = lists.take("base_values", FLOAT64)
    x, trees = _rows(x), _listed_trees(lists, "target", n_targets)
    scores = _based(_aggregated(x, trees, aggregate_function), base)
    if len(base) > 1:  # in ONNX Runtime, one of several targets gets no base without a vote
        scores = _has_votes(x, trees).where(scores, 0)
    return transformed(scores, post_transform).cast(FLOAT32)


@op("TreeEnsembleClassifier", domain=ML)
def tree_ensemble_classifier(
    x: Tensor,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **attributes: Any,
) -> list[Tensor]:
    labels, lists, x = either("classlabels", classlabels_int64s, classlabels_strings), _Lists(attributes), _rows(x)
    base = lists.take("base_values", FLOAT64)
    trees = _listed_trees(lists, "class", len(labels))
    if len(labels) == 2 and np.unique(trees.votes.targets).tolist() in ([0], [1]):
        chosen, scores = _binary(x, trees, base, post_transform)
    else:
        scores = _based(trees.combined(x, "sum"), np.pad(base, (0, max(len(labels) - len(base), 0))))
        # A class that no leaf has named does not win with its 0.
        chosen = best_class(scores if len(base) else _has_votes(x, trees).where(scores, -math.inf))
        scores = transformed(scores, post_transform)
    return [constant(labels).take(0, chosen), scores.cast(FLOAT32)]


def _binary(x: Tensor, trees: Trees, base: Array, transform: str) -> tuple[Tensor, Tensor]:
    """The leaves have only the second class's score, though exporters file it under the first."""
    require(len(base) <= 2, f"base_values has {len(base)} entries for 2 classes")
    column, is_margin = int(trees.votes.targets[0]), bool((trees.votes.weights < 0).any())
    score = _based(trees.for_one_target().combined(x, "sum"), base[column : column + 1])
    chosen = (score.pick(1, 0) > (0 if is_margin else 0.5)).cast(INT32)
    if column == 0 and len(base) < 2:
        return chosen, both_classes(score, transform, is_margin=is_margin)
    return chosen, transformed(score.pad([0, column], [0, 1 - column]), transform)
