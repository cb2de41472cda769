"""Turning ONNX's protobuf messages into the objects of `model.py`."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import onnx
from onnx import AttributeProto, TensorProto

from anygpu.errors import InvalidGraph, Unsupported
from anygpu.frontend.model import AttributeReference, Body, Node, ValueType
from anygpu.frontend.registry import OPERATORS
from anygpu.frontend.sparse import densified
from anygpu.graph.dtypes import DType
from anygpu.graph.weights import Weight

_UNKNOWN = ValueType("unknown", "unknown")


def dtype_of(element_type: int) -> DType:
    try:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(element_type)
    except KeyError:
        raise InvalidGraph(f"{element_type} is not an ONNX element type") from None
    if dtype.names:  # in a page, where ml_dtypes has only the types' names
        raise Unsupported(f"the compiler in a page has no {dtype.names[0]}: prepare this model with `anygpu export`")
    return dtype


def _type_name(element_type: int) -> str:
    return str(TensorProto.DataType.Name(element_type)).lower()


def value_type(proto: onnx.TypeProto) -> ValueType:
    kind = proto.WhichOneof("value")
    if kind == "tensor_type" and proto.tensor_type.elem_type:
        tensor = proto.tensor_type
        shape = tuple(
            dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
            for dim in tensor.shape.dim
        )
        dtype = dtype_of(tensor.elem_type)
        text = f"tensor({_type_name(tensor.elem_type)})"
        return ValueType("tensor", text, dtype, shape if tensor.HasField("shape") else None)
    if kind == "sequence_type":
        element = value_type(proto.sequence_type.elem_type)
        return ValueType("sequence", f"seq({element.text})", element=element)
    if kind == "optional_type":
        element = value_type(proto.optional_type.elem_type)
        return ValueType("optional", f"optional({element.text})", element=element)
    if kind == "map_type":
        element = value_type(proto.map_type.value_type)
        return ValueType("map", f"map({_type_name(proto.map_type.key_type)},{element.text})", element=element)
    return _UNKNOWN


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


class Decoder:
    def __init__(self, opsets: dict[str, int], read_tensor: Callable[[TensorProto], Weight]) -> None:
        self._opsets = opsets
        self._read_tensor = read_tensor

    def graph(self, proto: onnx.GraphProto) -> Body:
        return self._body(
            {value.name: value_type(value.type) for value in proto.input},
            [(value.name, value_type(value.type)) for value in proto.output],
            proto.node,
            {tensor.name: partial(self._read_tensor, tensor) for tensor in proto.initializer}
            | {tensor.values.name: partial(self._sparse, tensor) for tensor in proto.sparse_initializer},
        )

    def function(self, proto: onnx.FunctionProto) -> Body:
        decoder = Decoder(self._opsets | opsets_of(proto.opset_import), self._read_tensor)
        outputs = [(name, _UNKNOWN) for name in proto.output]
        body = decoder._body(dict.fromkeys(proto.input, _UNKNOWN), outputs, proto.node, {})
        body.defaults = {attribute.name: decoder.attribute(attribute) for attribute in proto.attribute_proto}
        return body

    def attribute(self, proto: AttributeProto) -> Any:
        return AttributeReference(proto.ref_attr_name) if proto.ref_attr_name else self._value(proto)

    def _sparse(self, proto: onnx.SparseTensorProto) -> Weight:
        values, indices = self._read_tensor(proto.values), self._read_tensor(proto.indices)
        return densified(proto.values.name, tuple(proto.dims), values, indices)

    def _value(self, proto: AttributeProto) -> Any:
        def decode(value: Any) -> Any:
            if isinstance(value, bytes):
                return value.decode(errors="surrogateescape")
            if isinstance(value, TensorProto):
                return self._read_tensor(value)
            if isinstance(value, onnx.SparseTensorProto):
                return self._sparse(value)
            if isinstance(value, onnx.TypeProto):
                return value_type(value)
            return self.graph(value) if isinstance(value, onnx.GraphProto) else value

        value = onnx.helper.get_attribute_value(proto)
        if proto.type in (AttributeProto.INTS, AttributeProto.FLOATS):  # a forest has millions
            return value
        if proto.type == AttributeProto.STRINGS:
            return [*map({item: decode(item) for item in set(value)}.get, value)]
        return [decode(item) for item in value] if isinstance(value, list) else decode(value)

    def _node(self, proto: onnx.NodeProto) -> Node:
        if not isinstance(proto.op_type, str) or not isinstance(proto.domain, str):
            raise InvalidGraph(f"the operator of node {proto.name!r} is not valid UTF-8")
        attributes = {attribute.name: self.attribute(attribute) for attribute in proto.attribute}
        if len(attributes) < len(proto.attribute) or None in attributes.values():
            raise InvalidGraph(f"{proto.op_type} node {proto.name!r} has an attribute twice, or one without a type")
        captures = [name for value in attributes.values() if isinstance(value, Body) for name in value.captures]
        inputs, outputs = list(proto.input), list(proto.output)
        name = proto.name or next(filter(None, outputs), "")
        domain = _domain(proto.domain)
        encoded = b"" if (domain, proto.op_type) in OPERATORS else proto.SerializeToString()
        return Node(proto.op_type, domain, name, inputs, outputs, attributes, captures, proto.overload, encoded)

    def _body(
        self,
        inputs: dict[str, ValueType],
        outputs: list[tuple[str, ValueType]],
        protos: Iterable[onnx.NodeProto],
        readers: Mapping[str, Callable[[], Weight]],
    ) -> Body:
        """An initializer that nothing names is not read, so it may be faulty, or its file missing."""
        nodes = _in_running_order([self._node(proto) for proto in protos])
        named = {*inputs, *dict(outputs)}
        for node in nodes:
            named.update(node.inputs, node.captures)
            if taken := [name for name in node.outputs if name and (name in inputs or name in readers)]:
                raise InvalidGraph(f"{taken[0]!r} is an output of {node.name!r}, and also an input or an initializer")
        initializers = {name: read() for name, read in readers.items() if name in named}
        return with_outputs(Body(inputs, outputs, nodes, initializers, [], self._opsets), outputs)


def with_outputs(body: Body, outputs: list[tuple[str, ValueType]]) -> Body:
    """The part of `body` that these outputs need."""
    needed = dict.fromkeys(name for name, _ in outputs)
    nodes = []
    for node in reversed(body.nodes):
        if any(name and name in needed for name in node.outputs):
            needed |= dict.fromkeys(filter(None, node.inputs + node.captures))
            nodes.append(node)
    defined = {*body.inputs, *body.initializers, *(name for node in nodes for name in node.outputs)}
    captures = [name for name in needed if name not in defined]
    return replace(body, outputs=outputs, nodes=nodes[::-1], captures=captures)


def _in_running_order(nodes: list[Node]) -> list[Node]:
    """The file's order wherever that works, since some exporters do not sort."""
    producers: dict[str, int] = {}
    for place, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if name in producers:
                raise InvalidGraph(f"{name!r} is an output of both {nodes[producers[name]].name!r} and {node.name!r}")
            producers[name] = place
    waiting = [{producers[name] for name in node.inputs + node.captures if name in producers} for node in nodes]
    users: list[list[int]] = [[] for _ in nodes]
    for place, sources in enumerate(waiting):
        for source in sources:
            users[source].append(place)
    ready = [place for place, sources in enumerate(waiting) if not sources]
    order = []
    while ready:
        place = heapq.heappop(ready)
        order.append(nodes[place])
        for user in users[place]:
            waiting[user].remove(place)
            if not waiting[user]:
                heapq.heappush(ready, user)
    if len(order) < len(nodes):
        place, visited = next(place for place, sources in enumerate(waiting) if sources), set()
        while place not in visited:
            visited.add(place)
            place = min(waiting[place])
        raise InvalidGraph(f"the graph has a cycle through {nodes[place].operator} node {nodes[place].name!r}")
    return order
