"""Loop and Scan. A body is a program of its own, traced once and run by the host for each iteration.

What it carries and collects stays on the device in between.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from anygpu.errors import InvalidGraph, require
from anygpu.frontend.host import Data, Host, Value
from anygpu.frontend.model import Body, ValueType
from anygpu.frontend.ops.common import normalize_axis
from anygpu.frontend.registry import op
from anygpu.graph.dtypes import BOOL, INT64
from anygpu.graph.scope import active_scope
from anygpu.graph.tensor import Tensor, concat, constant, full

if TYPE_CHECKING:
    from anygpu.frontend.interpreter import Context

Runnable: TypeAlias = Callable[[list[Data]], list[Data]]

# Collected rows are joined this many at a time, so that a few plans serve every number of iterations.
_JOINED_AT_ONCE = 8


def _tensors(values: Sequence[Value], what: str) -> list[Tensor]:
    tensors = [value for value in values if isinstance(value, Tensor)]
    require(len(tensors) == len(values), f"{what} must be tensors")
    return tensors


def _enclose(context: Context, body: Body) -> tuple[list[Value], Callable[[Host, Any, Any], list[Value]]]:
    """The outer values to pass to a body's program, and a function that traces the body on inputs and those.

    Constants are not passed but built in, so that the body's plans can pack and fold them.
    """
    outer = {name: context.values[name] for name in body.captures}
    weights = {name: x.op.weight for name, x in outer.items() if isinstance(x, Tensor) and x.is_constant}  # type: ignore[attr-defined]
    passed = [name for name in outer if name not in weights]
    detached = replace(context, host=None, values={})  # type: ignore[arg-type]

    def trace(host: Host, inputs: Sequence[Value], captured: Sequence[Value]) -> list[Value]:
        values = {name: constant(weight) for name, weight in weights.items()} | dict(zip(passed, captured))
        return replace(detached, host=host, values=values).run(body, dict(zip(body.inputs, inputs)))

    return [outer[name] for name in passed], trace


def _fed_inputs(body: Body) -> list[ValueType]:
    return [declared for name, declared in body.inputs.items() if name not in body.initializers]


def _program(host: Host, function: Callable[[Host, list[Any]], list[Value]]) -> Runnable:
    """What `function` builds outside the body's own nodes is put down to the Loop or Scan."""
    origins = active_scope().origins

    def attributed(inner: Host, arguments: list[Value]) -> list[Value]:
        active_scope().origins = origins
        return function(inner, arguments)

    return host.program(attributed)


@dataclass
class _Collector:
    """Stacks what the iterations return. Each row already has a first axis of size 1."""

    declared: list[ValueType]
    join: Runnable

    @staticmethod
    def of(host: Host, outputs: Sequence[tuple[str, ValueType]]) -> _Collector:
        return _Collector([declared for _, declared in outputs], _program(host, lambda _, parts: [concat(parts, 0)]))

    def stacked(self, iterations: list[list[Data]], sample: Callable[[], list[Data]]) -> list[Data]:
        """Without any iteration, what the model does not declare is learnt from a `sample` one."""
        if iterations:
            return [self._joined(list(rows)) for rows in zip(*iterations)]
        if any(declared.dtype is None for declared in self.declared):
            return [np.empty((0, *row.shape[1:]), row.dtype) for row in sample()]
        return [
            np.empty([0, *(size if isinstance(size, int) else 0 for size in declared.shape or ())], declared.dtype)
            for declared in self.declared
        ]

    def _joined(self, rows: list[Data]) -> Data:
        shapes = list(dict.fromkeys(row.shape[1:] for row in rows))
        require(len(shapes) == 1, f"a scan output has the shapes {' and '.join(str(list(s)) for s in shapes[:2])}")
        while len(rows) > 1:
            groups = [rows[start : start + _JOINED_AT_ONCE] for start in range(0, len(rows), _JOINED_AT_ONCE)]
            rows = [self.join(group)[0] for group in groups]
        return rows[0]


def _only_appended_to(body: Body, name: str, result: str) -> bool:
    """Whether the body's `result` is its input `name` with tensors added at the end, and nothing else sees either."""
    returned = [output for output, _ in body.outputs]
    while True:
        users = [node for node in body.nodes if name in node.inputs + node.captures]
        if name == result:
            return not users and returned.count(name) == 1
        if len(users) != 1 or name in returned or users[0].domain:
            return False
        if users[0].operator not in ("SequenceInsert", "Identity") or any(users[0].inputs[2:]):
            return False
        name = users[0].outputs[0]


@op("Loop")
def loop(
    limit: Tensor | None = None, condition: Tensor | None = None, *initial: Value, body: Body, context: Context
) -> list[Value]:
    carried, declared = len(initial), _fed_inputs(body)
    if len(declared) != 2 + carried or len(body.outputs) < 1 + carried:
        raise InvalidGraph(f"the body must take {2 + carried} inputs and give at least {1 + carried} outputs")
    require(limit is None or (limit.size == 1 and limit.dtype == INT64), "the trip count must be one int64")
    require(condition is None or (condition.size == 1 and condition.dtype == BOOL), "the condition must be one bool")
    captured, trace = _enclose(context, body)
    counter_shape, condition_shape = ((1,) * len(each.shape or ()) for each in declared[:2])
    # A sequence of another length needs another trace, so one that only grows is kept out of the body.
    growing = {
        place
        for place, (value, name) in enumerate(zip(initial, list(body.inputs)[2:]))
        if isinstance(value, list) and _only_appended_to(body, name, body.outputs[1 + place][0])
    }

    def iteration(host: Host, arguments: list[Value]) -> list[Value]:
        inputs = [arguments[0], full(condition_shape, True, BOOL), *arguments[1 : 1 + carried]]
        results = trace(host, inputs, arguments[1 + carried :])
        (proceed,) = _tensors(results[:1], "conditions")
        require(proceed.size == 1 and proceed.dtype == BOOL, "the body's condition must be one bool")
        with host.holding({str(place): value for place, value in enumerate(results)}):
            host.value_of(proceed)  # needs no wait where it follows from the iteration number
        return results[: 1 + carried] + [x.unsqueeze(0) for x in _tensors(results[1 + carried :], "scan outputs")]

    step, collector = _program(context.host, iteration), _Collector.of(context.host, body.outputs[1 + carried :])
    upload = context.host.uploader()

    def drive(arguments: list[Data]) -> list[Data]:
        most, proceed, *values = arguments
        values, outer = values[:carried], list(map(upload, values[carried:]))
        grown = {place: list(values[place]) for place in growing}

        def run(number: int) -> list[Data]:
            inputs: list[Data] = [[] if place in grown else value for place, value in enumerate(values)]
            return step([np.full(counter_shape, number, INT64), *inputs, *outer])

        rows = []
        for number in count() if most is None else range(np.asarray(most).item()):
            # As in ONNX Runtime, the body's condition counts even where the node has none of its own.
            if proceed is not None and not np.asarray(proceed).item():
                break
            proceed, *results = run(number)
            values = results[:carried]
            for place, sequence in grown.items():
                sequence += values[place]
            if collector.declared:
                rows.append(results[carried:])
        finals = [grown.get(place, value) for place, value in enumerate(values)]
        return finals + collector.stacked(rows, lambda: run(0)[1 + carried :])

    return context.host.call(drive, [limit, condition, *initial, *captured], computes=False)


def _scan(context: Context, body: Body, initial: list[Tensor], scanned: list[Tensor]) -> list[Tensor]:
    """Forwards along the first axis of every input and output."""
    carried, fed = len(initial), len(initial) + len(scanned)
    if len(_fed_inputs(body)) != fed or len(body.outputs) < carried:
        raise InvalidGraph(f"the body must take {fed} inputs and give at least {carried} outputs")
    require(all(x.shape[0] == scanned[0].shape[0] for x in scanned), "the scan inputs differ in length")
    captured, trace = _enclose(context, body)

    def iteration(host: Host, arguments: list[Any]) -> list[Value]:
        number, *values = arguments
        place = host.value_of(number).item()
        inputs = values[:carried] + [x.pick(0, place) for x in values[carried:fed]]
        results = _tensors(trace(host, inputs, values[fed:]), "the body's outputs")
        return [*results[:carried], *(x.unsqueeze(0) for x in results[carried:])]

    step, collector = _program(context.host, iteration), _Collector.of(context.host, body.outputs[carried:])
    upload = context.host.uploader()

    def drive(arguments: list[Data]) -> list[Data]:
        arguments = list(map(upload, arguments))
        values, inputs, outer = arguments[:carried], arguments[carried:fed], arguments[fed:]
        rows = []
        for number in range(inputs[0].shape[0]):
            results = step([np.array(number, INT64), *values, *inputs, *outer])
            values = results[:carried]
            rows.append(results[carried:])

        def sample() -> list[Data]:
            zeros = [np.zeros((1, *x.shape[1:]), x.dtype) for x in inputs]
            return step([np.array(0, INT64), *values, *zeros, *outer])[carried:]

        return values + collector.stacked(rows, sample)

    return _tensors(context.host.call(drive, [*initial, *scanned, *captured], computes=False), "results")


def _per_tensor(name: str, values: list[int] | None, tensors: Sequence[Tensor]) -> list[int]:
    require(not values or len(values) == len(tensors), f"{name} must have {len(tensors)} entries")
    return values or [0] * len(tensors)


def _directed(tensors: Sequence[Tensor], name: str, directions: list[int] | None) -> list[Tensor]:
    require(all(x.rank for x in tensors), "a scalar cannot be scanned")
    return [x.flip([0]) if backwards else x for x, backwards in zip(tensors, _per_tensor(name, directions, tensors))]


@op("Scan")
def scan(
    *inputs: Value,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
    directions: list[int] | None = None,
    opset: int,
    context: Context,
) -> list[Tensor]:
    tensors = _tensors(inputs[opset < 9 :], "inputs")
    require(1 <= num_scan_inputs <= len(tensors), f"num_scan_inputs is {num_scan_inputs}")
    initial, scanned = tensors[:-num_scan_inputs], tensors[-num_scan_inputs:]
    if opset < 9:
        return _scan_each_of_batch(context, body, inputs[0], initial, scanned, directions)
    axes = _per_tensor("scan_input_axes", scan_input_axes, scanned)
    scanned = [x.move_axis(normalize_axis(axis, x.rank), 0) for x, axis in zip(scanned, axes)]
    results = _scan(context, body, initial, _directed(scanned, "scan_input_directions", scan_input_directions))
    stacked = _directed(results[len(initial) :], "scan_output_directions", scan_output_directions)
    axes = _per_tensor("scan_output_axes", scan_output_axes, stacked)
    return results[: len(initial)] + [x.move_axis(0, normalize_axis(axis, x.rank)) for x, axis in zip(stacked, axes)]


def _scan_each_of_batch(
    context: Context,
    body: Body,
    lengths: Value,
    initial: list[Tensor],
    scanned: list[Tensor],
    directions: list[int] | None,
) -> list[Tensor]:
    """Opset 8 has a batch axis in front, and a length for each of its entries."""
    require(all(x.rank >= 2 for x in scanned) and all(x.rank for x in initial), "an input lacks the batch axis")
    batch, longest = scanned[0].shape[:2]
    require(batch > 0 and all(x.shape[0] == batch for x in initial + scanned), "the batch sizes differ or are 0")
    sizes = context.host.value_of(lengths).tolist() if isinstance(lengths, Tensor) else [longest] * int(batch)
    require(len(sizes) == batch and all(0 < size <= longest for size in sizes), f"the lengths {sizes} do not fit")
    entries = []
    for place, size in enumerate(sizes):
        own = _directed([x.pick(0, place).slice(0, 0, size) for x in scanned], "directions", directions)
        results = _scan(context, body, [x.pick(0, place) for x in initial], own)
        padded = [x.pad([0] * x.rank, [longest - size] + [0] * (x.rank - 1)) for x in results[len(initial) :]]
        entries.append(results[: len(initial)] + padded)
    return [concat([x.unsqueeze(0) for x in outputs], 0) for outputs in zip(*entries)]
