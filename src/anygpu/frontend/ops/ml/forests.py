"""Bringing a model's trees into the form of the primitive `Forest`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from anygpu.errors import require
from anygpu.graph.dtypes import UINT32, Array, DType
from anygpu.graph.primitives.elementwise import FUNCTIONS
from anygpu.graph.primitives.forest import Forest, ordered_keys
from anygpu.graph.primitives.reductions import COMBINERS, identity
from anygpu.graph.tensor import Tensor, constant

# In the order of TreeEnsemble's numbers for them
MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER")
_LEQ, _LT, _GTE, _GT, _EQ, _NEQ, _MEMBER = range(len(MODES))
_MOST_TARGETS = 2**20


class Branches(NamedTuple):
    """One entry for each. A child is a branch's number, or `~leaf`."""

    features: Array
    modes: Array
    thresholds: Array
    nan_is_true: Array
    if_true: Array
    if_false: Array
    sets: list[Array]  # one for each branch that tests for a member


class Votes(NamedTuple):
    """What the leaves add to the targets. A leaf may have any number of entries."""

    leaves: Array
    targets: Array
    weights: Array


@dataclass
class Trees:
    branches: Branches
    roots: Array
    leaf_count: int
    votes: Votes
    target_count: int

    def __post_init__(self) -> None:
        branches, targets = self.branches, self.votes.targets
        require(len(self.roots), "it has no tree")
        for nodes in (branches.if_true, branches.if_false, self.roots):
            require(((nodes >= -self.leaf_count) & (nodes < len(branches.modes))).all(), "a node does not exist")
        require(
            0 < self.target_count <= _MOST_TARGETS, f"it has {self.target_count} targets, not 1 to {_MOST_TARGETS:,}"
        )
        require(((targets >= 0) & (targets < self.target_count)).all(), "a leaf's target or class is out of range")
        require(branches.features.min(initial=0) >= 0, "a feature's number is negative")

    def for_one_target(self) -> Trees:
        return replace(self, votes=self.votes._replace(targets=np.zeros_like(self.votes.targets)), target_count=1)

    def always_votes(self) -> bool:
        """Whether every target is sure to get a vote, whatever the row."""
        places = np.sort(self.votes.leaves * self.target_count + self.votes.targets)
        if np.count_nonzero(np.diff(places, prepend=-1)) == self.leaf_count * self.target_count:
            return True
        groups = self._trees_by_target()
        all_leaves_vote = np.bincount(self.votes.leaves.astype(np.intp), minlength=self.leaf_count).all()
        return bool(groups is not None and all_leaves_vote and (groups[:, 0] != ~self.leaf_count).all())

    def combined(self, x: Tensor, function: str, weights: Array | None = None) -> Tensor:
        """[rows, targets]: the `sum`, `min` or `max` of the votes that a row gets, or of other `weights` for them."""
        last = int(self.branches.features.max(initial=0))
        require(last < x.shape[1], f"the trees read feature {last}, but a row has {x.shape[1]}")
        table, groups = _comparisons(self.branches, x.dtype), self._trees_by_target()
        depth = len(_levels(table[:, 2:]))
        roots, width = (self.roots[None], self.target_count) if groups is None else (groups, 1)
        leaves = np.full((self.leaf_count + 1, width), identity(function, x.dtype), x.dtype)  # the last has no vote
        places = self.votes.leaves * width + self.votes.targets % width
        combine: Any = FUNCTIONS[COMBINERS[function]]
        combine.at(leaves.reshape(-1), places, (self.votes.weights if weights is None else weights).astype(x.dtype))
        table[:, 2:], roots = (np.where(nodes < 0, len(table) + ~nodes, nodes) for nodes in (table[:, 2:], roots))
        constants = table.astype(f"u{x.dtype.itemsize}"), roots.astype(UINT32), leaves
        return x.then(Forest(function, depth), *map(constant, constants)).reshape([x.shape[0], self.target_count])

    def _trees_by_target(self) -> Array | None:
        """Roots [targets, trees], if there are several targets and no tree votes for two, as in boosting."""
        if self.target_count == 1:
            return None
        children = np.stack([self.branches.if_true, self.branches.if_false], 1)
        # Negative places count from the end, so `~leaf` finds a leaf.
        low, high = (np.full(len(children) + self.leaf_count, start) for start in (self.target_count, 0))
        np.minimum.at(low, ~self.votes.leaves, self.votes.targets)
        np.maximum.at(high, ~self.votes.leaves, self.votes.targets)
        for level in reversed(_levels(children)):
            low[level], high[level] = low[children[level]].min(1), high[children[level]].max(1)
        if (low[self.roots] < high[self.roots]).any():
            return None
        order = np.argsort(high[self.roots], stable=True)
        targets = high[self.roots[order]]
        places = np.arange(len(order)) - np.searchsorted(targets, targets)
        groups = np.full((self.target_count, places.max() + 1), ~self.leaf_count)
        groups[targets, places] = self.roots[order]
        return groups


def _bounds(thresholds: Array, dtype: DType) -> tuple[Array, Array]:
    """The keys of the last values of the type that are below each threshold, and that are not above it."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(dtype)
    keys = ordered_keys(nearest)
    return (keys - (nearest >= thresholds)).astype(np.int64), (keys - (nearest > thresholds)).astype(np.int64)


def _comparisons(branches: Branches, dtype: DType) -> Array:
    """`Forest`'s branches as int64, with leaves still negative. A test for members becomes a search among them."""
    features, modes, thresholds, nan_is_true, if_true, if_false, sets = branches
    require(((modes >= 0) & (modes <= _MEMBER)).all(), "a node's mode is unknown")
    require(len(sets) == np.count_nonzero(modes == _MEMBER), "each BRANCH_MEMBER node needs a set of members")
    # NaN, as a feature or as a threshold, is unequal to everything, and nothing else holds for it.
    if_nan = np.where(nan_is_true | (modes == _NEQ), if_true, if_false)
    turned = np.isin(modes, (_GTE, _GT, _NEQ))
    low, high = np.where(turned, if_false, if_true), np.where(turned, if_true, if_false)
    below, up_to = _bounds(thresholds, dtype)
    keys = np.where(np.isin(modes, (_LT, _GTE)), below, up_to)
    table = np.stack([keys, 2 * features + (if_nan == low), low, high], 1)
    void = np.isnan(thresholds) & (modes < _EQ)
    table[void] = np.stack([0 * features[void], 2 * features[void] + 1, if_nan[void], if_false[void]], 1)

    tested = np.flatnonzero(modes >= _EQ)
    members = iter(sets)
    found = [next(members) if modes[node] == _MEMBER else thresholds[node : node + 1] for node in tested]
    searches: list[list[int]] = []

    def search(edges: list[int], passed: int, test: int, ends: tuple[int, int]) -> list[int]:
        """A key is a member if it is above an odd number of edges."""
        middle, children = len(edges) // 2, []
        for rest, before in ((edges[:middle], passed), (edges[middle + 1 :], passed + middle + 1)):
            if rest:
                searches.append(search(rest, before, test, ends))
            children.append(len(table) + len(searches) - 1 if rest else ends[before % 2])
        return [edges[middle], test, *children]

    for node, values in zip(tested.tolist(), found):
        edges = np.stack(_bounds(np.unique(values[~np.isnan(values)]), dtype), 1).ravel().tolist() or [0, 0]
        nan_is_member = bool(if_nan[node] == low[node] != high[node])
        # NaN is above all edges, or where it goes left it is above none, not even a 0.
        edges, passed = ([0, *edges], 1) if nan_is_member else (edges, 0)
        table[node] = search(edges, passed, 2 * features[node] + nan_is_member, (high[node], low[node]))
    # The last branch is a spare, so that there is one.
    return np.concatenate([table, np.array([*searches, [0, 0, -1, -1]], np.int64)])


def _levels(children: Array) -> list[Array]:
    """The branches, each in a later level than all its parents."""
    parents = np.bincount(children[children >= 0].astype(np.intp), minlength=len(children))
    levels, level = [], np.flatnonzero(parents == 0)
    while len(level):
        levels.append(level)
        below, counts = np.unique(children[level][children[level] >= 0], return_counts=True)
        parents[below] -= counts
        level = below[parents[below] == 0]
    require(not parents.any(), "a tree has a cycle")
    return levels
