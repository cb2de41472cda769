"""A model as its file defines it. With a warm cache it is never decoded, and onnx is never imported."""

from __future__ import annotations

import copy
import hashlib
import io
import json
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from anygpu.errors import AnyGpuError
from anygpu.frontend.contents import Contents
from anygpu.frontend.model import Interface, Model
from anygpu.graph.dtypes import Array
from anygpu.graph.weights import Weight, digest
from anygpu.store import Store
from anygpu.threads import Workers, locked, new_lock, yielding_often

if TYPE_CHECKING:
    from anygpu.frontend.host import Host, Traceable, Value

_hasher = Workers("anygpu-source", 1)
_hashing = new_lock()


def source_digest() -> str:
    return locked(_hashing, _source_digest)


@cache
def _source_digest() -> str:
    """Of anygpu's own code: an edited checkout must not meet what it compiled before.

    A frozen application has no source files, so the version counts too.
    """
    checksum = hashlib.sha256(sys.modules["anygpu"].__version__.encode())
    for folder, folders, files in os.walk(Path(__file__).parents[1]):
        folders[:] = sorted(name for name in folders if name not in ("__pycache__", "precompiled"))
        for name in sorted(name for name in files if name.endswith((".py", ".wgsl"))):
            with io.FileIO(f"{folder}/{name}") as file:  # half the system calls of a buffered one
                checksum.update(name.encode() + file.readall())
    return checksum.hexdigest()


def start_hashing_source() -> None:
    """Beside the reading of a model: both mostly wait for the system."""
    _hasher.submit(source_digest)


def cache_name(kind: str, *parts: Any) -> str:
    return f"{digest(json.dumps([source_digest(), *parts], sort_keys=True).encode())}.{kind}"


class Definition:
    def __init__(self, contents: Contents, store: Store | None) -> None:
        self.contents = contents
        self.store = store
        self._model: Model | None = None
        self._decoding = new_lock()
        self._described: Interface | None = None
        self.interface = self._stored_interface() or self.decoded().interface

    def decoded(self) -> Model:
        return self._model or locked(self._decoding, yielding_often, self._decode)

    def described(self) -> Interface:
        """For callers: the interface, with what inference adds to outputs that the file leaves open."""
        if self._described is None:
            outputs = self.interface.outputs
            if not self.interface.declares_outputs:
                from anygpu.frontend.inference import inferred_outputs

                outputs = inferred_outputs(self.interface, self.contents.message)
            self._described = replace(self.interface, outputs=outputs)
        return self._described

    def showing(self, interface: Interface) -> Definition:
        """The model with narrower inputs, or with other values of its main graph as outputs. It is not cached."""
        self.decoded()
        other = copy.copy(self)
        other.store, other.interface, other._described = None, interface, None  # noqa: SLF001
        return other

    def pinned(self, values: Mapping[str, Array]) -> Definition:
        """The model with constants in place of these inputs. It is not cached."""
        model, interface = self.decoded(), self.interface
        inputs = {name: declared for name, declared in interface.inputs.items() if name not in values}
        other = self.showing(
            replace(interface, inputs=inputs, overridable=[name for name in interface.overridable if name in inputs])
        )
        constants = model.graph.initializers | {name: Weight.of(array) for name, array in values.items()}
        other._model = replace(model, graph=replace(model.graph, initializers=constants))  # noqa: SLF001
        return other

    def digests(self) -> list[str]:
        """Of the model's file, and of each file of its external data."""
        files = [self.contents.data_file(location, "a tensor") for location in self.interface.data_files]
        return [self.contents.digest(), *(file.digest() for file in files)]

    def function(self, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> Traceable:
        """The model as a function of these inputs."""

        def traced(host: Host, arguments: list[Value]) -> list[Value]:
            from anygpu.frontend.decoding import with_outputs
            from anygpu.frontend.interpreter import Context

            model, declared = self.decoded(), dict(self.interface.outputs)
            graph = with_outputs(model.graph, [(name, declared[name]) for name in outputs])
            return Context(host, model).run(graph, dict(zip(inputs, arguments)))

        return traced

    def store_interface(self) -> None:
        if self.store is not None and not self.store.size_of(self._interface_name()):
            both = [self.interface.encoded(), self.described().encoded()]
            self.store.write(self._interface_name(), json.dumps(both).encode())

    def _decode(self) -> Model:
        from anygpu.frontend.loading import decode_model

        self._model = self._model or decode_model(self.contents)
        return self._model

    def _interface_name(self) -> str:
        return cache_name("interface", self.contents.digest())

    def _stored_interface(self) -> Interface | None:
        if self.store is not None and (data := self.store.read(self._interface_name())) is not None:
            # Where external data is amiss, decoding gives the error that names the tensor.
            with suppress(ValueError, LookupError, TypeError, AnyGpuError):
                interface, described = map(Interface.decoded, json.loads(data.tobytes()))
                for location in interface.data_files:
                    self.contents.data_file(location, "a tensor")
                self._described = described
                return interface
        return None


class Composition(Definition):
    """A function with an interface of its own, in which a model is traced. Its Programs are cached like a model's.

    `build` gives that function for a choice of inputs and outputs. `recipe` says all that it depends on.
    """

    def __init__(
        self,
        inner: Definition,
        recipe: str,
        interface: Interface,
        build: Callable[[Model, tuple[str, ...], tuple[str, ...]], Traceable],
    ) -> None:
        self.contents, self.store, self.interface = inner.contents, inner.store, interface
        self._inner, self._recipe, self._build = inner, recipe, build

    def decoded(self) -> Model:
        return self._inner.decoded()

    def digests(self) -> list[str]:
        return [*self._inner.digests(), self._recipe]

    def function(self, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> Traceable:
        return lambda host, arguments: self._build(self.decoded(), inputs, outputs)(host, arguments)

    def store_interface(self) -> None:
        self._inner.store_interface()
