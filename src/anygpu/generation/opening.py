"""Opening a folder's ONNX files with a session's arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

from anygpu.api.options import (
    NO_CACHE_ENTRY,
    NO_CPU_FALLBACK_ENTRY,
    SessionOptions,
    disabled_rewrites,
    is_switched_on,
    log_scope,
    own_options,
)
from anygpu.api.providers import Options, ProviderChoice, open_ahead, open_providers, requested_providers
from anygpu.api.session import defined
from anygpu.engine.compiled_model import CompiledModel, Settings
from anygpu.engine.definition import Definition
from anygpu.engine.interpreter import Data
from anygpu.errors import AnyGpuError, located
from anygpu.generation.files import Files
from anygpu.providers.base import Provider

T = TypeVar("T")


class Opener:
    def __init__(
        self,
        providers: Sequence[ProviderChoice] | None,
        provider_options: Sequence[Options] | None,
        sess_options: SessionOptions | None,
    ) -> None:
        self._options = options = own_options(sess_options)
        self._requested = requested_providers(providers, provider_options) or options.chosen_providers
        self._disabled = disabled_rewrites(options, None)
        self._cached = not is_switched_on(options, NO_CACHE_ENTRY)
        self._is_first = True
        self._importing = open_ahead(self._requested, cached=self._cached)

    def beside_driver(self, function: Callable[..., T], *arguments: Any) -> T:
        """For a long call that holds Python's lock, which would keep the driver from starting if it came first."""
        if self._importing is not None:
            self._importing.wait()
        return function(*arguments)

    def is_on_gpu(self) -> bool:
        return not self._first[0][0].is_host

    def read(self, files: Files, name: str) -> Definition:
        path = files.model(name)
        try:
            definition = defined(str(path), self._options)
            if definition.store is not None:
                definition.digests()  # while the driver starts
        except AnyGpuError as error:
            raise error if str(path) in str(error) else located(error, files.shown(name)) from None
        return definition

    def compiled(self, definition: Definition) -> CompiledModel:
        """With providers of its own, since a weight's name holds only within its model."""
        (providers, host), self._is_first = self._first if self._is_first else self._providers(), False
        in_background = not self._options.use_deterministic_compute
        settings = Settings({}, self._disabled, in_background, log_scope=log_scope(self._options))
        return CompiledModel(definition, providers, host, settings)

    @cached_property
    def _first(self) -> tuple[list[Provider], Provider]:
        return self._providers()

    def _providers(self) -> tuple[list[Provider], Provider]:
        fallback = not is_switched_on(self._options, NO_CPU_FALLBACK_ENTRY)
        return open_providers(
            self._requested,
            cpu_fallback=fallback,
            disabled_rewrites=self._disabled,
            cached=self._cached,
            threads=int(self._options.intra_op_num_threads or 0),
        )


def run(
    model: CompiledModel, feed: Mapping[str, Data], outputs: Sequence[str], overwritable: Sequence[str] = ()
) -> dict[str, Data]:
    """It waits for nothing, and the outputs stay on the device."""
    program = model.program(feed, outputs, overwritable)
    return dict(zip(outputs, model.run(program, [feed[name] for name in program.names], keep=True)))
