"""InferenceSession."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from anygpu.api.feeds import checked_feed
from anygpu.api.options import SessionOptions, cpu_fallback_disabled
from anygpu.api.providers import Options, ProviderChoice, open_providers, requested_providers
from anygpu.engine.program import Program
from anygpu.errors import InvalidArgument
from anygpu.frontend.host import Host, Value
from anygpu.frontend.interpreter import Context
from anygpu.frontend.loading import ModelSource, load_model
from anygpu.frontend.model import Model, ModelMetadata, ValueType


@dataclass(frozen=True)
class NodeArg:
    """An input or output. In `shape`, an open dimension is its name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


def _node_arg(name: str, declared: ValueType) -> NodeArg:
    return NodeArg(name, declared.text, list(declared.shape or ()))


class InferenceSession:
    """A model, ready to run. It is compiled at the first `run`, and again only for shapes that no plan covers."""

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: SessionOptions | None = None,
        providers: Sequence[ProviderChoice] | None = None,
        provider_options: Sequence[Options] | None = None,
    ) -> None:
        self._sess_options = sess_options or SessionOptions()
        requested = requested_providers(providers, provider_options)
        self._model = load_model(path_or_bytes)
        self._placer = open_providers(requested, cpu_fallback=not cpu_fallback_disabled(self._sess_options))
        graph = self._model.graph
        self._required = {name: declared for name, declared in graph.inputs.items() if name not in graph.initializers}
        self._output_places = {name: place for place, (name, _) in enumerate(graph.outputs)}
        self._programs: dict[tuple[tuple[str, ...], tuple[str, ...]], Program] = {}

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(name, declared) for name, declared in self._required.items()]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(name, declared) for name, declared in self._model.graph.outputs]

    def get_providers(self) -> list[str]:
        return [provider.name for provider in self._placer.providers]

    def get_modelmeta(self) -> ModelMetadata:
        return self._model.metadata

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """The outputs named, or all of them, as arrays that belong to the caller."""
        program, arguments = self._prepare(output_names, input_feed)
        return program.run(arguments)

    def _prepare(self, output_names: Sequence[str] | None, feed: Mapping[str, Any]) -> tuple[Program, list[Any]]:
        declared = self._model.graph.inputs
        inputs = tuple(name for name in declared if name in feed or name in self._required)
        if unknown := [name for name in feed if name not in declared]:
            raise InvalidArgument(f"the model has no input {unknown[0]!r}; its inputs are {list(self._required)}")
        if missing := [name for name in inputs if name not in feed and declared[name].kind != "optional"]:
            raise InvalidArgument(f"the feed lacks the inputs {missing}")
        arguments = [checked_feed(name, feed.get(name), declared[name]) for name in inputs]
        outputs = tuple(output_names or (name for name, _ in self._model.graph.outputs))
        program = self._programs.get((inputs, outputs))
        if program is None:
            if unknown := [name for name in outputs if name not in self._output_places]:
                raise InvalidArgument(f"the model has no output {unknown[0]!r}; it has {list(self._output_places)}")
            shapes = [[size if isinstance(size, int) else None for size in declared[n].shape or ()] for n in inputs]
            function = _Traced(self._model, inputs, [self._output_places[name] for name in outputs])
            program = self._programs.setdefault((inputs, outputs), Program(function, self._placer, shapes, inputs))
        return program, arguments


@dataclass
class _Traced:
    """The model as a function of the fed inputs. It holds no session, so dropping one frees it at once."""

    model: Model
    inputs: tuple[str, ...]
    outputs: list[int]

    def __call__(self, host: Host, arguments: list[Value]) -> list[Value]:
        results = Context(host, self.model).run(self.model.graph, dict(zip(self.inputs, arguments)))
        return [results[place] for place in self.outputs]
