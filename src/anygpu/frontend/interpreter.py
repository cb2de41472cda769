"""Tracing: each node's operator function is called on tensors, and so builds the graph of primitives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from anygpu.errors import AnyGpuError, Fail, InvalidGraph, Unsupported, located
from anygpu.frontend import ops, schemas
from anygpu.frontend.host import Host, Value
from anygpu.frontend.limits import check_size
from anygpu.frontend.model import AttributeReference, Body, Model, Node
from anygpu.frontend.registry import OPERATORS
from anygpu.frontend.scheduling import trace_nodes
from anygpu.graph.dims import key
from anygpu.graph.scope import Origin, active_scope
from anygpu.graph.tensor import Tensor, constant

ops.register_all()


@dataclass(frozen=True)
class Context:
    """Where a node stands. Operators that need more than their inputs take it as the keyword `context`."""

    host: Host
    model: Model
    values: Mapping[str, Value] = field(default_factory=dict)
    function_attributes: Mapping[str, Any] = field(default_factory=dict)
    in_definition: bool = False  # of a standard operator, whose inner nodes mean nothing to the model's author
    site: tuple[Any, ...] = ()  # the way here from the main graph, which names a subgraph in any trace

    def at(self, *labels: Any) -> Context:
        return replace(self, site=(*self.site, *labels))

    def run(self, body: Body, arguments: Mapping[str, Value]) -> list[Value]:
        """Trace a graph or a function, which sees this context's values."""
        own: dict[str, Value] = {name: constant(weight) for name, weight in body.initializers.items()}
        own.update(arguments)
        own.update((name, self.values[name]) for name in body.captures)
        inner = replace(self, values=own)
        trace_nodes(self.host, body, own, lambda node: inner.run_node(node, body))
        return [own[name] for name, _ in body.outputs]

    def run_node(self, node: Node, body: Body) -> list[Value]:
        inputs = [self.values[name] if name else None for name in node.inputs]
        scope = active_scope()
        outer = scope.origins
        scope.origins = outer if self.in_definition else (Origin(node.operator, node.name),)
        try:
            results = self._apply(node, inputs, body.opsets.get(node.domain, 1))
            if any(node.outputs[len(results) :]):
                raise InvalidGraph(f"it has {len(results)} outputs, not {len(node.outputs)}")
            checked = {tuple(map(key, x.shape)) for x in inputs if isinstance(x, Tensor)}
            for place, result in enumerate(results):
                if isinstance(result, Tensor) and tuple(map(key, result.shape)) not in checked:
                    check_size("its output", result.shape)
                    results[place] = result.with_compact_shape()
            return results
        except AnyGpuError as error:
            raise _described(error, node, inputs) from error.__cause__
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
            # Operators do not check what ONNX's schemas rule out, such as an attribute of the wrong type.
            failure = Fail(f"cannot run with these inputs and attributes ({type(error).__name__}: {error})")
            raise _described(failure, node, inputs) from error
        finally:
            scope.origins = outer

    def _apply(self, node: Node, inputs: list[Value], opset: int) -> list[Value]:
        attributes = {
            name: self.function_attributes[value.name] if isinstance(value, AttributeReference) else value
            for name, value in node.attributes.items()
            if not isinstance(value, AttributeReference) or value.name in self.function_attributes
        }
        if (function := self.model.functions.get((node.domain, node.operator, node.overload))) is not None:
            return self.at(tuple(node.outputs)).call_function(function, inputs, attributes)
        schemas.check_types(node, inputs, opset)
        if (node.domain, node.operator) not in OPERATORS:
            definition = schemas.function_body(node, inputs, attributes, opset)
            here = self.at(
                tuple(node.outputs), *(x.dtype.name for x in inputs if isinstance(x, Tensor))
            )  # it depends on those
            return replace(here, in_definition=True).call_function(definition, inputs, attributes)
        has_subgraph = any(isinstance(value, Body) for value in attributes.values())
        extras = {
            "opset": opset,
            "outputs": schemas.output_count(node, opset),
            "context": self.at(tuple(node.outputs)) if has_subgraph else self,
        }
        results = OPERATORS[node.domain, node.operator](self.host, inputs, attributes, extras)
        return list(results) if isinstance(results, list | tuple) else [results]

    def call_function(self, function: Body, inputs: Sequence[Value], attributes: Mapping[str, Any]) -> list[Value]:
        arguments = dict.fromkeys(function.inputs) | dict(zip(function.inputs, inputs))
        inner = replace(self, values={}, function_attributes={**function.defaults, **attributes})
        return inner.run(function, arguments)


def _described(error: AnyGpuError, node: Node, inputs: list[Value]) -> AnyGpuError:
    width = max((len(repr(name)) for name in node.inputs), default=0)
    lines = [
        f"\n  input {n}  {name!r:{width}}  {value}" for n, (name, value) in enumerate(zip(node.inputs, inputs)) if name
    ]
    return located(error, str(Origin(node.operator, node.name)), "".join(lines))


def all_nodes(body: Body) -> Iterator[Node]:
    for node in body.nodes:
        yield node
        for value in node.attributes.values():
            if isinstance(value, Body):
                yield from all_nodes(value)


def check_operators(model: Model) -> None:
    unknown: dict[str, str] = {}
    for body in (model.graph, *model.functions.values()):
        for node in all_nodes(body):
            name = node.domain, node.operator
            defined = name in OPERATORS or (*name, node.overload) in model.functions
            if not defined and not schemas.is_function(*name, body.opsets.get(node.domain, 1)):
                unknown.setdefault(".".join(filter(None, name)), node.name)
    if unknown:
        listed = ", ".join(f"{operator} (node {name!r})" for operator, name in sorted(unknown.items()))
        hint = schemas.upgrade_hint(model.graph.opsets.get("", 0))
        raise Unsupported(f"the model uses operators that anygpu does not have: {listed}{hint}")
