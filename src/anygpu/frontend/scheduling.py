"""The order in which a body's nodes are traced.

A node that needs a value from a device is put off, with all that follows from it, while the other nodes go on. The
values asked for by then are read together: each wait for a GPU costs as much as dozens of dispatches.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from anygpu.frontend.host import Host, Postponed, Value
from anygpu.frontend.model import Body, Node

Task = tuple[Node, list[str]]  # a node, and the names that are freed after it


def trace_nodes(host: Host, body: Body, values: dict[str, Value], run: Callable[[Node], list[Value]]) -> None:
    """Add each node's results to `values`, and drop those that no later node reads."""
    tasks = _one_pass(host, list(zip(body.nodes, body.last_uses)), values, run, retry=False)
    while tasks:
        host.read_postponed()
        tasks = _one_pass(host, tasks, values, run, retry=True)


def _one_pass(
    host: Host, tasks: list[Task], values: dict[str, Value], run: Callable[[Node], list[Value]], *, retry: bool
) -> list[Task]:
    left: list[Task] = []
    missing: set[str] = set()
    freed_later: dict[str, list[str]] = {}  # by name, the list of the last node in `left` that uses it
    for place, (node, freed) in enumerate(tasks):
        results = None
        if missing.isdisjoint(node.inputs) and missing.isdisjoint(node.captures):
            # The first node of a retry waits for whatever it needs, so every pass makes progress.
            with suppress(Postponed), host.postponing(allowed=place > 0 or not retry):
                results = run(node)
        if results is None:
            left.append((node, []))
            missing.update(filter(None, node.outputs))
            freed_later |= dict.fromkeys([*node.inputs, *node.captures, *node.outputs], left[-1][1])
        else:
            values.update((name, value) for name, value in zip(node.outputs, results) if name)
        for name in freed:
            if name in freed_later:
                freed_later[name].append(name)
            else:
                values.pop(name, None)
    return left
