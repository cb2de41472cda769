"""Finding the first node at which a provider leaves a reference."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from anygpu.api.feeds import unboxed
from anygpu.api.session import InferenceSession
from anygpu.engine.compiled_model import CompiledModel
from anygpu.frontend.model import Body, Model, Node, ValueType
from anygpu.graph.dtypes import is_float
from anygpu.logs import ERROR, Scope

Reader: TypeAlias = Callable[[Mapping[str, Any]], dict[str, Any]]  # from a feed to values, by name


class Probe(InferenceSession):
    """A session that can return any value of the main graph. Only those asked for are kept from fusing."""

    @property
    def model(self) -> Model:
        return self.compiled_model.definition.decoded()

    @property
    def graph(self) -> Body:
        return self.model.graph

    def reader(self, names: Sequence[str]) -> Reader:
        model = self.compiled_model
        interface = replace(model.interface, outputs=[(name, ValueType("unknown", "unknown")) for name in names])
        settings = replace(model.settings, log_scope=Scope(ERROR))  # else each would warn of the same fallback
        probing = CompiledModel(model.definition.showing(interface), model.providers, model.host, settings)

        def read(feed: Mapping[str, Any]) -> dict[str, Any]:
            results = probing.run(*self._arguments(probing, None, feed))
            return {name: unboxed(result) if name in self._maps else result for name, result in zip(names, results)}

        return read

    def live_nodes(self) -> list[Node]:
        """Those that an output depends on, in running order."""
        needed, nodes = set(self.compiled_model.output_names), []
        for node in reversed(self.graph.nodes):
            if needed.intersection(filter(None, node.outputs)):
                needed.update(node.inputs, node.captures)
                nodes.append(node)
        return nodes[::-1]


@dataclass(frozen=True)
class Difference:
    """`error` is relative to the reference's largest value, and infinite where it is not a matter of degree."""

    error: float
    detail: str = ""


def difference(actual: Any, expected: Any) -> Difference:
    if actual is None or expected is None:
        return Difference(0) if actual is expected else Difference(math.inf, "only one side has a value")
    if isinstance(expected, dict):
        return difference(*(np.array([side.get(key, np.nan) for key in expected]) for side in (actual, expected)))
    if isinstance(expected, list):
        if len(actual) != len(expected):
            return Difference(math.inf, f"{len(actual)} elements, expected {len(expected)}")
        return max(map(difference, actual, expected), key=lambda each: each.error, default=Difference(0))
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        kinds = [f"{side.dtype.name}{list(side.shape)}" for side in (actual, expected)]
        return Difference(math.inf, f"{kinds[0]}, expected {kinds[1]}")
    errors = np.where(actual == expected, 0, math.inf)
    if is_float(expected.dtype):
        ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
        finite = np.isfinite(ours) & np.isfinite(theirs)
        errors[np.isnan(ours) & np.isnan(theirs)] = 0
        errors[finite] = np.abs(ours[finite] - theirs[finite]) / (np.abs(theirs[finite]).max(initial=0) or 1)
    if not errors.any():
        return Difference(0)
    worst = np.unravel_index(errors.argmax(), errors.shape)
    return Difference(float(errors[worst]), f"{actual[worst]!s} at {[*map(int, worst)]}, expected {expected[worst]!s}")


class Place(NamedTuple):
    """A call of a node's subgraph or function."""

    node: Node
    part: str
    iteration: int | None


@dataclass(frozen=True)
class Divergence:
    node: Node
    value: str
    difference: Difference
    input_errors: dict[str, float]
    only_when_fused: bool
    inside: tuple[Place, ...] = ()  # the outermost first
    is_right_inside: bool = False  # each call of its body, by itself


def first_divergence(
    probe: Probe, feed: Mapping[str, Any], expected: Mapping[str, Any], tolerance: float
) -> Divergence | None:
    """`expected` has the reference's value for the outputs of the live nodes."""
    nodes = probe.live_nodes()

    def differences(names: Sequence[str]) -> dict[str, Difference]:
        return {name: difference(value, expected[name]) for name, value in probe.reader(names)(feed).items()}

    unfused = differences(list(expected))

    def wrong(found: Mapping[str, Difference], *, fused: bool) -> Iterator[Divergence]:
        for node in reversed(nodes) if fused else nodes:
            for name in node.outputs:
                if name in found and found[name].error > tolerance:
                    inputs = {source: unfused[source].error for source in node.inputs if source in unfused}
                    yield Divergence(node, name, found[name], inputs, fused)

    if divergence := next(wrong(unfused, fused=False), None):
        return divergence

    # Reading every value took the kernels apart, and the fault with them. So run ever shorter beginnings of the
    # model, reading only what the rest would use, until one is right and the next is wrong.
    def wrong_after(last: int) -> Divergence | None:
        used = {name for node in nodes[last + 1 :] for name in node.inputs + node.captures}
        used.update(probe.compiled_model.output_names)
        frontier = [name for node in nodes[: last + 1] for name in node.outputs if name in used and name in expected]
        return next(wrong(differences(frontier), fused=True), None) if frontier else None

    last = bisect_left(range(len(nodes)), True, key=lambda last: wrong_after(last) is not None)
    return wrong_after(last) if last < len(nodes) else None
