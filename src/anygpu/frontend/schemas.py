"""What ONNX's schemas say of an operator: the types that it takes, and its definition as a function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import onnx
from onnx import TensorProto, helper, numpy_helper

from anygpu.errors import InvalidArgument, InvalidGraph, Unsupported, require
from anygpu.frontend.decoding import Decoder
from anygpu.frontend.host import Value
from anygpu.frontend.model import Body, Node
from anygpu.frontend.registry import OPERATORS, without_notes
from anygpu.graph.dims import is_static, pin
from anygpu.graph.dtypes import STRING, DType
from anygpu.graph.tensor import Tensor
from anygpu.graph.weights import Weight

_NEWEST = 2**31 - 1


@lru_cache(maxsize=4096)
def _schema(domain: str, operator: str, opset: int) -> Any:
    """An `OpSchema` or None. ONNX's type stubs lack half of that class."""
    return onnx.defs.get_schema(operator, opset, domain) if onnx.defs.has(operator, opset, domain) else None


@cache
def _type_text(dtype: DType) -> str:
    return f"tensor({TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype)).lower()})"


def _types(schema: Any, parameter: Any) -> list[str]:
    """Not `parameter.types`, which raises in onnx 1.20."""
    constraints = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    return list(constraints.get(parameter.type_str, [parameter.type_str]))


@lru_cache(maxsize=4096)
def _complaint(domain: str, operator: str, opset: int, dtypes: tuple[DType | None, ...]) -> str | None:
    schema = _schema(domain, operator, opset)
    if schema is None or not schema.inputs:
        return None
    newest = _schema(domain, operator, _NEWEST) or schema
    later = {parameter.name: _types(newest, parameter) for parameter in newest.inputs}
    bound: dict[str, tuple[int, DType]] = {}
    for place, dtype in enumerate(dtypes):
        parameter = schema.inputs[min(place, len(schema.inputs) - 1)]
        if dtype is None or (place >= len(schema.inputs) and parameter.option.name != "Variadic"):
            continue
        # Real files use types that only a later opset allows.
        allowed = {*_types(schema, parameter), *later.get(parameter.name, ())}
        is_boxed_map = dtype == STRING and all(text.startswith("map(") for text in allowed)
        if _type_text(dtype) not in allowed and not is_boxed_map:
            return f"input {place} is {_type_text(dtype)}, but {parameter.name} takes {', '.join(sorted(allowed))}"
        other, wanted = bound.setdefault(parameter.type_str, (place, dtype))
        if parameter.is_homogeneous and dtype != wanted:
            return f"inputs {other} and {place} must have one type, but are {wanted.name} and {dtype.name}"
    return None


def check_types(node: Node, inputs: Sequence[Value], opset: int) -> None:
    dtypes = tuple(value.dtype if isinstance(value, Tensor) else None for value in inputs)
    if (complaint := _complaint(node.domain, node.operator, opset, dtypes)) is not None:
        raise InvalidArgument(complaint + upgrade_hint(opset))


def output_count(node: Node, opset: int) -> int:
    """Optional outputs at the end whose names are empty count as left out."""
    count = len(node.outputs)
    if not node.outputs[-1] and (schema := _schema(node.domain, node.operator, opset)) is not None:
        optional = {place for place, output in enumerate(schema.outputs) if output.option.name == "Optional"}
        while count - 1 in optional and not node.outputs[count - 1]:
            count -= 1
    return count


def is_built_in(domain: str, operator: str, opset: int) -> bool:
    """Whether ONNX Runtime runs its own operator, even where the model has a function of that name."""
    return (domain, operator) in OPERATORS and (bool(domain) or _schema(domain, operator, opset) is not None)


def upgrade_hint(opset: int) -> str:
    """For an error that may come from an onnx package that is older than the model."""
    known = onnx.defs.onnx_opset_version()
    return f"; onnx {onnx.__version__} knows opsets up to {known}, so upgrading it may help" * (opset > known)


def is_function(domain: str, operator: str, opset: int) -> bool:
    schema = _schema(domain, operator, opset)
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def _type_proto(value: Value) -> onnx.TypeProto:
    if isinstance(value, list):
        return helper.make_sequence_type_proto(_type_proto(value[0] if value else None))
    if value is None:
        return onnx.TypeProto()
    shape = [pin(size) if is_static([size]) else None for size in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def _resolved(node: Node, attributes: Mapping[str, Any]) -> onnx.NodeProto:
    """The node, with values in place of its references to an enclosing function's attributes."""
    proto: onnx.NodeProto = onnx.NodeProto.FromString(node.encoded)
    references = [attribute for attribute in proto.attribute if attribute.ref_attr_name]
    for reference in references:
        proto.attribute.remove(reference)
        if reference.name in attributes:
            proto.attribute.append(helper.make_attribute(reference.name, attributes[reference.name]))
    return proto


def function_body(node: Node, inputs: Sequence[Value], attributes: Mapping[str, Any], opset: int) -> Body:
    """ONNX's definition of an operator. It may depend on types and attributes."""
    schema = _schema(node.domain, node.operator, opset)
    if schema is None or not is_function(node.domain, node.operator, opset):
        raise Unsupported("anygpu does not have this operator")
    for name, declared in schema.attributes.items():
        if declared.required and name not in attributes:
            raise InvalidGraph(f"the attribute {name!r} is missing")
    if unknown := without_notes(attributes).keys() - schema.attributes.keys():
        raise InvalidGraph(f"there is no attribute {min(unknown)!r}")
    if schema.has_function:
        function = schema.function_body
    else:
        types = [_type_proto(value).SerializeToString() for value in inputs]
        try:
            encoded = schema.get_context_dependent_function(_resolved(node, attributes).SerializeToString(), types)
        except (RuntimeError, ValueError) as error:
            raise InvalidArgument(str(error)) from None
        function = onnx.FunctionProto.FromString(encoded)
    require(function.node, "ONNX does not define it for these inputs and attributes")
    # The definition may leave out an output that the node does not ask for. As a further input, it is just absent.
    defined = {name for inner in function.node for name in inner.output}
    function.input.extend(name for name in function.output if name not in defined)
    decoder = Decoder({node.domain: opset}, lambda tensor: Weight.of(numpy_helper.to_array(tensor)))
    body = decoder.function(function)
    defaults = (declared.default_value for declared in schema.attributes.values())
    body.defaults |= {default.name: decoder.attribute(default) for default in defaults if default.type}
    return body
