"""A node's subgraph or function as a model of its own, with the inputs that its calls have in a reference's run."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper

from anygpu.frontend.decoding import opsets_of
from anygpu.frontend.model import Body, Model, Node

# It yields each call's number and arguments, and is sent the reference's results of that call.
Calls: TypeAlias = Generator[tuple[int | None, list[Any]], list[Any], None]


@dataclass(frozen=True)
class Inner:
    """`template` lacks its inputs: the `parameters` of each call, and what is `captured` from the graph around it."""

    part: str
    template: onnx.ModelProto
    parameters: list[str]
    results: list[str]  # which may name a value twice
    captured: dict[str, Any]
    declared: dict[str, onnx.TypeProto]
    calls: Calls

    def next_call(self, results: list[Any] | None) -> tuple[int | None, dict[str, Any]] | None:
        """Its number and its feed, after the call that had these results."""
        try:
            number, arguments = next(self.calls) if results is None else self.calls.send(results)
        except StopIteration:
            return None
        return number, self.captured | dict(zip(self.parameters, arguments))

    def model(self, feed: Mapping[str, Any], shapes: Mapping[str, Sequence[int | None] | None]) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self.template)
        for name, value in feed.items():
            model.graph.input.add(name=name, type=_type_of(value, shapes.get(name), self.declared.get(name)))
        return model


def inner_of(proto: onnx.ModelProto, model: Model, node: Node, values: Mapping[str, Any]) -> Inner | None:
    """`values` has the feed and the reference's results of the nodes. None if the node has nothing inside."""
    own = next(each for each in proto.graph.node if list(each.output) == node.outputs)
    opsets, key = opsets_of(proto.opset_import), (node.domain, node.operator, node.overload)

    def inputs() -> list[Any]:
        weights = model.graph.initializers
        return [weights[n].load() if n in weights and n not in values else values.get(n) for n in node.inputs]

    if key in model.functions:
        function = next(each for each in proto.functions if (each.domain, each.name, each.overload) == key)
        part, graph, calls = "function", _called(function, own), _once()
        opsets |= opsets_of(function.opset_import)
        outer_names = {inner: outer for inner, outer in zip(function.input, node.inputs) if outer}
    elif not node.domain and node.operator in _CALLS and (node.operator != "Scan" or opsets[""] >= 9):
        part, calls = _CALLS[node.operator](node, inputs())
        graph = next(attribute.g for attribute in own.attribute if attribute.name == part)
        outer_names = {name: name for name in node.attributes[part].captures}
    else:
        return None

    results = [output.name for output in graph.output]
    lifted = onnx.GraphProto(name=part, initializer=graph.initializer, sparse_initializer=graph.sparse_initializer)
    captured = {}
    for inner, outer in outer_names.items():
        is_fed = outer in model.graph.inputs and outer in values
        if is_fed or not _copy_constant(proto.graph, outer, lifted, inner):
            captured[inner] = values.get(outer)
    lifted.node.extend(graph.node)
    lifted.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(results))
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    template = helper.make_model(lifted, opset_imports=imports, functions=proto.functions)
    template.ir_version = max(proto.ir_version, 4)  # before that, each initializer is an input too

    around = {value.name: value.type for value in (*proto.graph.input, *proto.graph.value_info)}
    declared = {inner: around[outer] for inner, outer in outer_names.items() if outer in around}
    declared |= {value.name: value.type for value in graph.input}
    body = node.attributes.get(part)
    parameters = list(body.fed_inputs) if isinstance(body, Body) else []
    return Inner(part, template, parameters, results, captured, declared, calls)


def _copy_constant(source: onnx.GraphProto, name: str, graph: onnx.GraphProto, new_name: str) -> bool:
    """A constant stays one, so that it takes the same kernels. Returns whether the value is one."""
    for tensor in source.initializer:
        if tensor.name == name:
            graph.initializer.append(tensor)
            graph.initializer[-1].name = new_name
            return True
    for sparse in source.sparse_initializer:
        if sparse.values.name == name:
            graph.node.append(helper.make_node("Constant", [], [new_name], sparse_value=sparse))
            return True
    for node in source.node:
        if node.op_type == "Constant" and node.output[0] == name:
            graph.node.add(op_type="Constant", output=[new_name], attribute=node.attribute)
            return True
    return False


def _type_of(value: Any, shape: Sequence[int | None] | None, declared: onnx.TypeProto | None) -> onnx.TypeProto:
    if declared is not None and declared.WhichOneof("value") not in (None, "tensor_type"):
        return declared
    if isinstance(value, np.ndarray):
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)
    element = _type_of(value[0] if value else np.zeros(0, np.float32), None, None)
    return (helper.make_sequence_type_proto if isinstance(value, list) else helper.make_optional_type_proto)(element)


def _called(function: onnx.FunctionProto, call: onnx.NodeProto) -> onnx.GraphProto:
    """With the call's attributes in place of references, and without the inputs that it leaves out."""
    graph = onnx.GraphProto(node=function.node, output=[onnx.ValueInfoProto(name=name) for name in function.output])
    given = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    absent = set(function.input) - {inner for inner, outer in zip(function.input, call.input) if outer}
    for node in list(_all_nodes(graph)):
        node.input[:] = ["" if name in absent else name for name in node.input]
        for attribute in [each for each in node.attribute if each.ref_attr_name]:
            node.attribute.remove(attribute)
            if attribute.ref_attr_name in given:
                node.attribute.append(given[attribute.ref_attr_name])
                node.attribute[-1].name = attribute.name
    return graph


def _all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _all_nodes(attribute.g)


def _once() -> Calls:
    yield None, []


def _if(node: Node, inputs: list[Any]) -> tuple[str, Calls]:
    return "then_branch" if inputs[0].item() else "else_branch", _once()


def _loop(node: Node, inputs: list[Any]) -> tuple[str, Calls]:
    limit, condition, *initial = inputs + [None] * (2 - len(inputs))
    counter_shape, condition_shape = (
        (1,) * len(x.shape or ()) for x in [*node.attributes["body"].fed_inputs.values()][:2]
    )

    def calls() -> Calls:
        proceed, carried = condition, initial
        for number in count() if limit is None else range(limit.item()):
            if proceed is not None and not proceed.item():
                return
            counter = np.full(counter_shape, number, np.int64)
            proceed, *results = yield number, [counter, np.ones(condition_shape, bool), *carried]
            carried = results[: len(carried)]

    return "body", calls()


def _scan(node: Node, inputs: list[Any]) -> tuple[str, Calls]:
    split = len(inputs) - node.attributes["num_scan_inputs"]
    axes, directions = (
        node.attributes.get(f"scan_input_{name}") or [0] * len(inputs) for name in ("axes", "directions")
    )
    scanned = [np.moveaxis(x, axis, 0)[:: -1 if back else 1] for x, axis, back in zip(inputs[split:], axes, directions)]

    def calls() -> Calls:
        state = inputs[:split]
        for number in range(len(scanned[0])):
            state = (yield number, [*state, *(x[number, ...].copy() for x in scanned)])[:split]

    return "body", calls()


def _sequence_map(node: Node, inputs: list[Any]) -> tuple[str, Calls]:
    def calls() -> Calls:
        for number in range(len(inputs[0])):
            yield number, [x[number] if isinstance(x, list) else x for x in inputs]

    return "body", calls()


_CALLS: dict[str, Callable[[Node, list[Any]], tuple[str, Calls]]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}
