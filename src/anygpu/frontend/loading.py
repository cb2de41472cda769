"""Reading a model from a path, bytes or a ModelProto."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TypeAlias

import onnx
from google.protobuf.message import DecodeError

from anygpu.errors import InvalidGraph, InvalidProtobuf, NoSuchFile
from anygpu.frontend.decoding import Decoder, opsets_of
from anygpu.frontend.interpreter import check_operators
from anygpu.frontend.model import Model, ModelMetadata
from anygpu.graph.weights import Weight

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto


def load_model(source: ModelSource) -> Model:
    folder = None
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if not path.is_file():
            raise NoSuchFile(f"there is no model file at {path}")
        proto, folder = _parse(path.read_bytes(), str(path)), path.parent
    elif isinstance(source, bytes | bytearray | memoryview):
        proto = _parse(bytes(source), "the given bytes")
    elif isinstance(source, onnx.ModelProto):
        proto = source
    else:
        raise TypeError(f"a model is a path, bytes or a ModelProto, not {type(source).__name__}")

    def read_tensor(tensor: onnx.TensorProto) -> Weight:
        return Weight.stored(onnx.numpy_helper.to_array(tensor, str(folder or "")))

    decoder = Decoder(opsets_of(proto.opset_import), read_tensor)
    metadata = ModelMetadata(
        producer_name=proto.producer_name,
        graph_name=proto.graph.name,
        domain=proto.domain,
        description=proto.doc_string,
        graph_description=proto.graph.doc_string,
        version=proto.model_version,
        custom_metadata_map={entry.key: entry.value for entry in proto.metadata_props},
    )
    functions = {(f.domain, f.name, f.overload): decoder.function(f) for f in proto.functions}
    model = Model(decoder.graph(proto.graph), functions, metadata, proto.ir_version)
    if model.graph.captures:
        raise InvalidGraph(f"the graph uses {model.graph.captures[0]!r}, which nothing defines")
    check_operators(model)
    return model


def _parse(data: bytes, what: str) -> onnx.ModelProto:
    try:
        proto: onnx.ModelProto = onnx.ModelProto.FromString(data)
    except DecodeError as error:
        raise InvalidProtobuf(f"cannot read {what} as an ONNX model: it is truncated or of another format") from error
    if not proto.HasField("graph"):
        raise InvalidProtobuf(f"cannot read {what} as an ONNX model: it holds no graph")
    return proto
