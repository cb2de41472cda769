"""Decoding a model's contents, and refusing what cannot run."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, Message

from anygpu.errors import InvalidArgument, InvalidGraph, Unsupported
from anygpu.frontend.contents import Contents
from anygpu.frontend.decoding import Decoder, opsets_of
from anygpu.frontend.inference import infer_scan_outputs
from anygpu.frontend.interpreter import all_nodes, check_operators
from anygpu.frontend.limits import MOST_NESTING, NEWEST_ML_OPSET, NEWEST_OPSET, OLDEST_OPSET, check_nesting, check_size
from anygpu.frontend.locations import stays_inside
from anygpu.frontend.model import Body, Interface, Model, ModelMetadata
from anygpu.frontend.schemas import is_built_in
from anygpu.frontend.tensors import TensorReader

_IN_EVERY_OPSET = ("Dropout", "Reshape")  # the only ones whose earlier versions ONNX Runtime runs


def decode_model(contents: Contents) -> Model:
    proto, reader = _parse(contents), TensorReader(contents)
    for name, (given, _) in contents.supplied.items():
        if given.must_exist and all(tensor.name != name for tensor in proto.graph.initializer):
            raise InvalidArgument(f"the session options give the initializer {name!r}, which {contents.what} lacks")
    # As in ONNX Runtime, a model that imports only other domains gets the newest of ONNX's own.
    opsets = {"": NEWEST_OPSET} | opsets_of(proto.opset_import) if proto.opset_import else {}
    decoder = Decoder(opsets, reader)
    metadata = ModelMetadata(
        producer_name=proto.producer_name,
        graph_name=proto.graph.name,
        domain=proto.domain,
        description=proto.doc_string,
        graph_description=proto.graph.doc_string,
        version=proto.model_version,
        custom_metadata_map={entry.key: entry.value for entry in proto.metadata_props},
    )
    own = (f for f in proto.functions if not is_built_in(f.domain, f.name, opsets.get(f.domain, 1)))
    functions = {(f.domain, f.name, f.overload): decoder.function(f) for f in own}
    graph = decoder.graph(proto.graph)
    overridable = [name for name in graph.inputs if name in graph.initializers]
    interface = Interface(graph.inputs, overridable, graph.outputs, metadata, list(reader.locations))
    model = Model(graph, _called(graph, functions), interface, proto.ir_version)
    _check(model)
    infer_scan_outputs(graph, proto)
    return model


def _called(graph: Body, functions: dict[tuple[str, str, str], Body]) -> dict[tuple[str, str, str], Body]:
    """A function that nothing calls may use operators that anygpu lacks."""
    called, waiting = {}, [graph]
    while waiting:
        for node in all_nodes(waiting.pop()):
            key = node.domain, node.operator, node.overload
            if key in functions and key not in called:
                called[key] = functions[key]
                waiting += [called[key], *(value for value in called[key].defaults.values() if isinstance(value, Body))]
    return called


def external_files(path: Path) -> list[str]:
    """The files that a model's external data is in, relative to its folder, without those that it may not read."""
    locations = _locations_in(_parse(Contents(path)))
    return sorted({posixpath.normpath(location) for location in locations if location and stays_inside(location)})


def _locations_in(message: Message) -> Iterator[str]:
    """Of every tensor: also those of attributes, subgraphs and functions."""
    if isinstance(message, onnx.TensorProto):
        if message.data_location == onnx.TensorProto.EXTERNAL:
            yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for inner in [value] if isinstance(value, Message) else value:
                yield from _locations_in(inner)


def _parse(contents: Contents) -> onnx.ModelProto:
    try:
        proto: onnx.ModelProto = onnx.ModelProto.FromString(contents.message)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise Unsupported(f"{contents.what} nests subgraphs past the limit of {MOST_NESTING} levels") from None
        raise contents.not_a_model() from None
    except MemoryError:
        raise contents.out_of_memory() from None
    if not proto.HasField("graph"):
        raise contents.not_a_model("it holds no graph")
    return proto


def _check(model: Model) -> None:
    bodies = {"the graph": model.graph} | {f"the function {'.'.join(key)}": f for key, f in model.functions.items()}
    for what, body in bodies.items():
        if body.captures:
            name = body.captures[0]
            user = next((f"node {n.name!r}" for n in body.nodes if name in n.inputs + n.captures), "an output")
            raise InvalidGraph(f"in {what}, {user} uses {name!r}, which nothing defines")
    check_nesting(model)
    for what, body in bodies.items():
        _check_opsets(what, body)
    check_operators(model)
    for name, declared in model.graph.inputs.items():
        check_size(f"the input {name!r}", [size if isinstance(size, int) else 1 for size in declared.shape or ()])


def _check_opsets(what: str, body: Body) -> None:
    for domain, newest in (("", NEWEST_OPSET), ("ai.onnx.ml", NEWEST_ML_OPSET)):
        opset = body.opsets.get(domain, 0)
        if opset > newest and any(node.domain == domain for node in all_nodes(body)):
            raise Unsupported(
                f"{what} uses {domain or 'ai.onnx'} opset {opset}; the newest that anygpu knows is {newest}"
            )
    opset = body.opsets.get("", 0)
    # An old opset does no harm where its operators still meant the same in the oldest one that we run.
    for node in all_nodes(body) if opset < OLDEST_OPSET else ():
        if not node.domain and not opset:
            raise InvalidGraph(f"{what} does not say which ai.onnx opset it uses")
        if not node.domain and node.operator not in _IN_EVERY_OPSET and _version_at_oldest_opset(node.operator) > opset:
            raise Unsupported(
                f"{what} uses {node.operator} of opset {opset} (node {node.name!r}), and anygpu runs opsets "
                f"{OLDEST_OPSET} to {NEWEST_OPSET}: update the model with onnx.version_converter"
            )


def _version_at_oldest_opset(operator: str) -> int:
    return onnx.defs.get_schema(operator, OLDEST_OPSET).since_version if onnx.defs.has(operator, OLDEST_OPSET) else 0
