"""Telling the log which nodes run on the CPU though another provider was preferred."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from anygpu.engine.program import Segment
from anygpu.engine.values import leaves
from anygpu.logs import INFO, WARNING, Log

_MOST_NAMED = 3
_FEW_ELEMENTS = 64


class Fallbacks:
    """Each node is told of once. The first that cost time are the model's one warning."""

    def __init__(self, log: Log, host: str | None) -> None:
        """`host` names the provider that counts as a fallback, if any does."""
        self._log = log
        self._host = host
        self._told: set[str] = set()
        self._has_warned = False

    def note_segment(self, segment: Segment, slots: Mapping[int, Any]) -> None:
        """`slots` has all that its parts have read and made."""
        if not self._is_news(segment.refusals):
            return
        for part in segment.parts:
            if part.provider == self._host:
                graph = part.graph()
                nodes = (str(origin) for tensor in graph.nodes for origin in tensor.origins)
                stalls = part not in (segment.parts[0], segment.parts[-1])  # the device has to wait for it
                costs_time = stalls or _any_large(slots[slot] for slot in (*graph.inputs, *part.slots))
                self._tell({node: segment.refusals[node] for node in nodes if node in segment.refusals}, costs_time)

    def note_call(self, nodes: Sequence[str], why: str, values: Iterable[Any]) -> None:
        if self._is_news(nodes):
            self._tell(dict.fromkeys(nodes, why), _any_large(values))

    def _may_warn(self) -> bool:
        return not self._has_warned and self._log.wants(WARNING)

    def _is_untold(self, nodes: Iterable[str]) -> bool:
        return self._log.wants(INFO) and not self._told.issuperset(nodes)

    def _is_news(self, nodes: Iterable[str]) -> bool:
        return self._host is not None and (self._may_warn() or self._is_untold(nodes))

    def _tell(self, reasons: Mapping[str, str], costs_time: bool) -> None:
        start = f"anygpu runs nodes of {self._log.model} on the CPU"
        named = [f"{node} ({why})" for node, why in reasons.items()]
        if reasons and costs_time and self._may_warn():
            self._has_warned = True
            more = f"; and {len(named) - _MOST_NAMED} more" * (len(named) > _MOST_NAMED)
            listed = "; ".join(named[:_MOST_NAMED]) + more
            self._log.write(WARNING, f"{start}, which costs time: {listed}. `anygpu explain` shows each step")
            self._told.update(list(reasons)[:_MOST_NAMED])
        elif self._is_untold(reasons):
            self._told.update(reasons)
            self._log.write(INFO, f"{start}: {'; '.join(named)}")


def _any_large(values: Iterable[Any]) -> bool:
    """A size that a rehearsal leaves open may be."""
    shapes = (value.shape for value in leaves(values))
    return any(not all(type(n) is int for n in shape) or math.prod(shape) > _FEW_ELEMENTS for shape in shapes)
