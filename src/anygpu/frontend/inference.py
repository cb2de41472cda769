"""What ONNX's inference is asked, since no run shows it: the outputs' types before any run, and the shapes of a Loop's
scan outputs after no iteration."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import onnx

from anygpu.errors import InvalidGraph
from anygpu.frontend.decoding import value_type
from anygpu.frontend.interpreter import all_nodes
from anygpu.frontend.model import Body, Interface, Node, ValueType

_REFUSALS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError, InvalidGraph)


def inferred_outputs(interface: Interface, message: bytes) -> list[tuple[str, ValueType]]:
    """The outputs of the encoded model, with what it leaves open filled in as far as is known."""
    with suppress(*_REFUSALS):
        graph, names = onnx.shape_inference.infer_shapes(message).graph, interface.dimension_names
        typed = (value for value in (*graph.output, *graph.value_info) if value.type.WhichOneof("value"))
        found = {value.name: value_type(value.type) for value in typed} | interface.inputs
        return [(name, _merged(declared, found.get(name, declared), names)) for name, declared in interface.outputs]
    return interface.outputs


def _merged(declared: ValueType, inferred: ValueType, names: Collection[str]) -> ValueType:
    """Of the names in `inferred` only the inputs' count: inference invents others."""
    declared = replace(inferred, shape=None) if declared.kind == "unknown" else declared
    if inferred.shape is None or declared.kind != inferred.kind:
        return declared
    own = (None,) * len(inferred.shape) if declared.shape is None else declared.shape
    if len(own) != len(inferred.shape):
        return declared

    def size(given: int | str | None, found: int | str | None) -> int | str | None:
        if isinstance(given, int) or isinstance(found, int):
            return given if isinstance(given, int) else found
        return given or (found if found in names else None)

    return replace(declared, shape=tuple(map(size, own, inferred.shape)))


def infer_scan_outputs(graph: Body, proto: onnx.ModelProto) -> None:
    """Complete what the bodies in `graph`, which was decoded from `proto`, declare."""
    if any(map(_open_scan_outputs, all_nodes(graph))):
        with suppress(*_REFUSALS):
            _complete(graph, onnx.shape_inference.infer_shapes(proto).graph)


def _open_scan_outputs(node: Node) -> list[int]:
    """Their places among the body's outputs."""
    body = node.attributes.get("body")
    if (node.domain, node.operator) != ("", "Loop") or not isinstance(body, Body):
        return []
    shapes = {place: body.outputs[place][1].shape for place in range(max(len(node.inputs) - 1, 1), len(body.outputs))}
    return [place for place, shape in shapes.items() if shape is None or not all(isinstance(n, int) for n in shape)]


def _complete(body: Body, inferred: onnx.GraphProto) -> None:
    protos = {tuple(proto.output): proto for proto in inferred.node}
    for node in body.nodes:
        for attribute in protos[tuple(node.outputs)].attribute:
            if isinstance(inner := node.attributes[attribute.name], Body):
                _complete(inner, attribute.g)
                for place in _open_scan_outputs(node):
                    output = attribute.g.output[place]
                    if (found := value_type(output.type)).shape is not None:
                        inner.outputs[place] = output.name, found
