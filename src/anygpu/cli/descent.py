"""Following a divergence into subgraphs and functions.

Each call of a body is given the reference's inputs on both sides, so the first that differs is at fault by itself.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from anygpu.cli.divergence import Divergence, Place, Probe, Reader, difference, first_divergence
from anygpu.cli.subgraphs import Inner, inner_of
from anygpu.errors import AnyGpuError


@dataclass(frozen=True)
class Descent:
    """`ours` opens a model on the provider that is being checked, and `reference` gives a reader of its values."""

    ours: Callable[[onnx.ModelProto], Probe]
    reference: Callable[[onnx.ModelProto, Sequence[str]], Reader]
    tolerance: float

    def innermost(self, model: onnx.ModelProto, probe: Probe, feed: Mapping[str, Any]) -> Divergence | None:
        expected = self.reference(model, [name for node in probe.live_nodes() for name in node.outputs if name])(feed)
        if (found := first_divergence(probe, feed, expected, self.tolerance)) is None:
            return None
        try:
            inner = inner_of(model, probe.model, found.node, {**feed, **expected})
            return self._inside(found, inner) if inner else found
        except AnyGpuError as error:
            warnings.warn(f"cannot look inside {found.node.name!r}: {error}", RuntimeWarning, stacklevel=1)
            return found

    def _inside(self, outer: Divergence, inner: Inner) -> Divergence:
        names, before, results = list(dict.fromkeys(inner.results)), None, None
        while (call := inner.next_call(results)) is not None:
            number, feed = call
            if (shapes := _steady(before, feed)) != before:
                before, model = shapes, inner.model(feed, shapes)
                probe, reference = self.ours(model), self.reference(model, names)
                ours = probe.reader(names)
            actual, expected = ours(feed), reference(feed)
            is_wrong = any(difference(actual[name], expected[name]).error > self.tolerance for name in names)
            if is_wrong and (found := self.innermost(model, probe, feed)):
                return replace(found, inside=(Place(outer.node, inner.part, number), *found.inside))
            results = [expected[name] for name in inner.results]
        return replace(outer, is_right_inside=True)


def _steady(before: Mapping[str, Any] | None, feed: Mapping[str, Any]) -> dict[str, list[int | None] | None]:
    """As in a real run, a size counts as fixed until it is seen to change."""

    def merged(old: Sequence[int | None] | None, new: Sequence[int]) -> list[int | None] | None:
        return None if old is None or len(old) != len(new) else [a if a == b else None for a, b in zip(old, new)]

    shapes = {name: value.shape for name, value in feed.items() if isinstance(value, np.ndarray)}
    return {name: merged((before or shapes).get(name), shape) for name, shape in shapes.items()}
