"""The list of rewrites. Each is optional, can be turned off by its name, and has its conditions in its docstring.

A rewrite keeps every shape and type, and the places of NaN and infinity. It may regroup float32 arithmetic, which
changes the last digits. The tests hold a pattern for each name here, and fail for one that has none.
"""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import Any, Concatenate, ParamSpec, TypeVar

from anygpu.graph.graph import Graph, Rule
from anygpu.graph.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")

REWRITES = frozenset(
    {
        # For every provider
        "small_power",
        "normalization",
        "gelu",
        "softmax",
        "safe_softmax",
        "attention",
        "fold_into_filters",
        "append_in_place",
        # For devices
        "channels_last",
        "integer_convolution",
        "integer_product",
        "packed_product",
        "merged_products",
        "paired_products",
        "hidden_keys",
        "append_while_decoding",
        "norm_in_matvec",
        "winograd",
        "split_k",
        "webnn_parameters",
        "webnn_activations",
    }
)
NAMES: dict[Callable[..., Any], str] = {}


def rewrite(name: str) -> Callable[[F], F]:
    assert name in REWRITES, f"{name} is not among the rewrites"

    def register(function: F) -> F:
        NAMES[function] = name
        return function

    return register


def is_on(function: Callable[..., Any], disabled: Container[str]) -> bool:
    return NAMES[function] not in disabled


def apply_rules(graph: Graph, disabled: Container[str], *rules: Callable[[Tensor], Tensor | None]) -> Graph:
    """One walk for all the rules, each of which gives a node's replacement or None."""

    def on_new_node(rule: Callable[[Tensor], Tensor | None]) -> Rule:
        return lambda tensor, _: rule(tensor)

    return graph.rewrite(*(on_new_node(rule) for rule in rules if is_on(rule, disabled)))


def apply_pass(
    graph: Graph,
    disabled: Container[str],
    function: Callable[Concatenate[Graph, P], Graph],
    *arguments: P.args,
    **keywords: P.kwargs,
) -> Graph:
    """For a rewrite that has to see the whole graph."""
    return function(graph, *arguments, **keywords) if is_on(function, disabled) else graph
