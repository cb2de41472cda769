"""anygpu as an `onnx.backend`, so that ONNX's own test runner can drive it.

The device "CPU" leaves the choice of providers to anygpu, as `InferenceSession` does. Keywords go to the session.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import helper
from onnx.backend.base import BackendRep, namedtupledict

from anygpu.api.arguments import instance, items, size, text
from anygpu.api.conversion import as_array
from anygpu.api.session import KEYWORDS, InferenceSession
from anygpu.api.source import ModelSource, checked_source
from anygpu.errors import InvalidArgument, Unsupported
from anygpu.frontend.limits import NEWEST_ML_OPSET, NEWEST_OPSET
from anygpu.providers.base import check_option_names

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class _Prepared(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a dict by name, a list in the model's order, or one array."""
        if not isinstance(inputs, Mapping):
            inputs = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [each.name for each in self._session.get_inputs()]
            if len(inputs) > len(names):
                raise InvalidArgument(f"got {len(inputs)} inputs, but the model takes {names}")
            inputs = dict(zip(names, inputs))
        outputs = namedtupledict("Outputs", [each.name for each in self._session.get_outputs()])
        return outputs(*self._session.run(None, inputs))


def supports_device(device: str) -> bool:
    """ONNX knows only "CPU" and "CUDA", and means by them where the arrays are."""
    return text("device", device).partition(":")[0] == "CPU"


def is_compatible(model: ModelSource, device: str = "CPU", **kwargs: Any) -> bool:
    """Whether `prepare` would take this device and this kind of model. It does not read the model."""
    checked_source(model)
    return supports_device(device)


def prepare(model: ModelSource, device: str = "CPU", **kwargs: Any) -> BackendRep:
    """Open a session. The result's `run` takes a dict by name, a list in the model's order, or one array."""
    if not supports_device(device):
        raise InvalidArgument(f'the device is "CPU", not {device!r}: choose a GPU with providers=')
    # ONNX's runner also passes a case's tolerances here.
    options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
    check_option_names("a session", options, KEYWORDS, "keyword")
    return _Prepared(InferenceSession(model, **options))


def run_model(model: ModelSource, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
    """Prepare the model, and run it once."""
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Sequence[Any],
    device: str = "CPU",
    outputs_info: Any = None,
    *,
    opset_version: int | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """`inputs` has an array for each input that the node names. The opset is by default its domain's newest."""
    names = [name for name in instance("node", node, onnx.NodeProto, "a NodeProto").input if name]
    given = [inputs.get(name) for name in names] if isinstance(inputs, Mapping) else items("inputs", inputs, "a list")
    if len(given) not in (len(names), len(set(names))) or any(value is None for value in given):
        raise InvalidArgument(f"inputs must have an array for each of {names}")
    names = names if len(given) == len(names) else list(dict.fromkeys(names))
    feeds = {name: as_array(f"input {name!r}", value) for name, value in zip(names, given)}
    newest = NEWEST_ML_OPSET if node.domain == "ai.onnx.ml" else NEWEST_OPSET
    if (opset_version := newest if opset_version is None else size("opset_version", opset_version)) > newest:
        raise Unsupported(f"opset_version is {opset_version}; the newest that anygpu knows is {newest}")
    fed, returned = ([onnx.ValueInfoProto(name=name) for name in names if name] for names in (feeds, node.output))
    graph = helper.make_graph([node], node.op_type, fed, returned)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, opset_version)])
    return run_model(model, feeds, device, **kwargs)
