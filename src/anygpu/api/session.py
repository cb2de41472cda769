"""InferenceSession."""

from __future__ import annotations

import os
import traceback
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import copy_context
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from anygpu.api.arguments import check_like, instance, items, suggestion, wrong
from anygpu.api.binding import IOBinding
from anygpu.api.environment import randomness
from anygpu.api.feeds import checked_feed, unboxed
from anygpu.api.options import (
    NO_CACHE_ENTRY,
    NO_CPU_FALLBACK_ENTRY,
    RunOptions,
    SessionOptions,
    config_entry,
    disabled_rewrites,
    is_switched_on,
    is_terminated,
    log_scope,
    own_options,
)
from anygpu.api.profiling import Profiler
from anygpu.api.providers import (
    CPU,
    Options,
    ProviderChoice,
    open_ahead,
    open_providers,
    requested_providers,
)
from anygpu.api.source import ModelSource, own_copy
from anygpu.api.values import OrtValue, data_for, snapshot
from anygpu.engine.compiled_model import CompiledModel, Settings
from anygpu.engine.definition import Definition, start_hashing_source
from anygpu.engine.program import Program
from anygpu.engine.values import map_leaves
from anygpu.errors import AnyGpuError, Fail, InvalidArgument
from anygpu.frontend.contents import DATA_FOLDER_ENTRY, MAP_DATA_ENTRY, Contents
from anygpu.frontend.model import ModelMetadata, ValueType
from anygpu.logs import INFO, run_scope
from anygpu.providers.activity import Activity, recording
from anygpu.store import Store
from anygpu.threads import Workers

if TYPE_CHECKING:  # a start imports only what a run needs
    from anygpu.api.explanation import Explanation
    from anygpu.api.preparation import Sizes

T = TypeVar("T")

# The last two are onnxruntime's, and have no effect.
KEYWORDS = (
    "sess_options",
    "providers",
    "provider_options",
    "disabled_optimizers",
    "enable_fallback",
    "read_config_from_model",
)


@dataclass(frozen=True)
class NodeArg:
    """An input or output. In `shape`, an open dimension is its name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


def _node_arg(name: str, declared: ValueType) -> NodeArg:
    return NodeArg(name, declared.text, list(declared.shape or ()))


def _mapping(feed: Any) -> Mapping[str, Any]:
    if not isinstance(feed, Mapping):
        raise InvalidArgument(f"the feed is a dict from input names to arrays, not a {type(feed).__name__}")
    return feed


def _output_names(given: Any) -> list[str] | None:
    if given is None:
        return None
    is_one_letter = isinstance(given, str) and len(given) < 2  # which is a sequence of that name
    names = list(given) if type(given) is list or is_one_letter else items("output_names", given, "a list of names")
    for name in names:
        if not isinstance(name, str):
            raise wrong("each of output_names", "a string", name)
    return names


class InferenceSession:
    """A model, ready to run. It is compiled by `prepare` or at the first `run`, unless the cache has it.

    A session is safe to share between threads, works in a `with` statement, and pickles.

    Args:
        path_or_bytes: The model: a path, its bytes or an `onnx.ModelProto`.
        sess_options: Its options, which are copied.
        providers: Names, or `(name, options)` pairs, the preferred one first. The default is the best GPU, or else
            the CPU with a warning. Another maker's GPU provider means that GPU too, and an unknown one is skipped.
        provider_options: A dict for each of `providers`, if those are names.
        disabled_optimizers: Rewrites to leave out, by name.
        **keywords: No effect. One that onnxruntime does not read either gets a warning.
    """

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: SessionOptions | None = None,
        providers: Sequence[ProviderChoice] | None = None,
        provider_options: Sequence[Options] | None = None,
        *,
        disabled_optimizers: Collection[str] | None = None,
        **keywords: Any,
    ) -> None:
        for name in keywords:
            if name not in KEYWORDS:
                warnings.warn(
                    f"InferenceSession ignores the keyword {name!r}{suggestion(name, KEYWORDS)}", stacklevel=2
                )
        source = own_copy(path_or_bytes)
        self._sess_options = options = own_options(sess_options)
        if options.optimized_model_filepath:
            warnings.warn("anygpu writes no optimized_model_filepath: it optimizes no ONNX graph", stacklevel=2)
        self._disabled_rewrites = disabled_rewrites(options, disabled_optimizers)
        self._profiler = Profiler(options.profile_file_prefix) if options.enable_profiling else None
        self._worker = Workers("anygpu", 1)
        self._compiled: CompiledModel | None = None
        # Libraries read these two, and pickling needs them.
        self._model_path = source if isinstance(source, str) else None
        self._model_bytes = None if isinstance(source, str) else source

        self._seed = randomness.seed
        requested = requested_providers(providers, provider_options)  # only once, since they may hold iterators
        open_ahead(self._request(requested), cached=not is_switched_on(options, NO_CACHE_ENTRY))
        self._definition = self._spanned("model_loading", defined, source, options)
        self._interface = self._definition.interface.with_dimensions(options.dimension_overrides)
        self._maps = {name for name, declared in self._interface.outputs if "map(" in declared.text}
        self._spanned("session_initialization", self._open, list(requested.items()), None)

    @property
    def compiled_model(self) -> CompiledModel:
        """The engine under this session, for anygpu's own commands. It may change in any release."""
        if self._compiled is None:
            raise Fail("the session is closed")
        if self._process != os.getpid() and self._providers != [CPU]:
            raise Fail(
                "the session was made before this process was forked, and a GPU does not survive a fork: start "
                'workers with multiprocessing.get_context("spawn"), and pass them the session or open one in each'
            )
        return self._compiled

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that have no initializer."""
        return [_node_arg(name, declared) for name, declared in self._interface.required.items()]

    def get_outputs(self) -> list[NodeArg]:
        """The outputs. A type or a size that the file leaves open is inferred, where ONNX's inference can."""
        described, sizes = self._definition.described(), self._sess_options.dimension_overrides
        described = described.with_dimensions(sizes) if sizes else described
        return [_node_arg(name, declared) for name, declared in described.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have an initializer, and that a feed may leave out."""
        return [_node_arg(name, self._interface.inputs[name]) for name in self._interface.overridable]

    def get_modelmeta(self) -> ModelMetadata:
        """What the model says about itself."""
        return deepcopy(self._interface.metadata)

    def get_session_options(self) -> SessionOptions:
        """A copy of the options."""
        return deepcopy(self._sess_options)

    def get_providers(self) -> list[str]:
        """The providers that it has opened, the preferred one first."""
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, Any]]:
        """The options that each of them was given."""
        return {name: deepcopy(dict(options)) for name, options in self._provider_options.items()}

    def set_providers(
        self, providers: Sequence[ProviderChoice] | None = None, provider_options: Sequence[Options] | None = None
    ) -> None:
        """Move the model to other providers, where it is compiled anew."""
        self._check_open()
        self._spanned("session_initialization", self._open, providers, provider_options)

    def disable_fallback(self) -> None:
        """No effect: anygpu never retries a failed run on another provider."""

    def enable_fallback(self) -> None:
        """No effect: anygpu never retries a failed run on another provider."""

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """No effect: every run is a replay, and none ties a binding down."""
        check_like(0, "graph_annotation_id", graph_annotation_id)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """Run the model.

        Args:
            output_names: The outputs to compute, or None for all.
            input_feed: By the inputs' names: arrays, nested lists or OrtValues. A sequence is a list, a map a dict.
            run_options: Options for this run.

        Returns:
            The outputs in that order, as arrays that belong to the caller.
        """
        output_names = _output_names(output_names)
        model = self.compiled_model
        results = self._execute(model, *self._arguments(model, output_names, input_feed), run_options)
        if self._maps:
            names = output_names or [name for name, _ in self._interface.outputs]
            return [unboxed(result) if name in self._maps else result for name, result in zip(names, results)]
        return results

    def prepare(
        self,
        dimensions: Mapping[str, Sizes] | None = None,
        *,
        shapes: Mapping[str, Sequence[Sizes]] | None = None,
        output_names: Sequence[str] | None = None,
    ) -> None:
        """Compile and load all that inputs of these sizes need, so that no run in range has to.

        `dimensions` is by the model's names for its open dimensions, and `shapes` gives whole inputs, axis by axis.
        A size is a number, `(MIN, MAX)` or `(MIN, MAX, STEP)`.
        """
        from anygpu.api.preparation import signature_of

        model = self.compiled_model
        signature = signature_of(model.required, dimensions, shapes)
        for gap in self._spanned("session_preparation", model.prepare, signature, _output_names(output_names)):
            warnings.warn(f"some runs will still compile: {gap}", RuntimeWarning, stacklevel=2)
        model.flush()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """`run`, with the outputs as OrtValues on the CPU."""
        return [OrtValue(array) for array in self.run(output_names, input_dict_ort_values, run_options)]

    def io_binding(self) -> IOBinding:
        """A new, empty binding for this session."""
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        """Run on the bound inputs, into the bound outputs. If those all stay on the GPU, this does not wait for it."""
        bindings = instance("iobinding", iobinding, IOBinding, "an IOBinding").bindings
        if bindings.session is not self:
            raise InvalidArgument("the IOBinding belongs to another session")
        bindings.run(self._execute, run_options)

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: Any, device_type: str, device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """Zeros, in memory that is taken now. On `"cpu"` the GPU reads a large one directly, where it can."""
        value = OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type, device_id, vendor_id)
        provider, plain = self.compiled_model.provider, value.contents
        if not value.on_device and (pinned := provider.host_zeros(plain.shape, plain.dtype)) is not None:
            return OrtValue(pinned, False)
        data_for(value, provider)
        return value

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Queue a run. Another thread then calls `callback(outputs, user_data, error)`; on success `error` is empty.

        The feed is copied, so the caller may go on to change it.
        """
        self._check_open()
        if not callable(callback):
            raise wrong("callback", "a function", callback)
        is_terminated(run_options)
        output_names, feed = _output_names(output_names), _mapping(input_feed)
        refused = None
        try:
            feed = self._snapshot(feed)
        except AnyGpuError as error:
            refused = error

        def work() -> None:
            try:
                if refused:
                    raise refused
                outputs, message = self.run(output_names, feed, run_options), ""
            except Exception as error:
                outputs, message = [], f"{type(error).__name__}: {error}"
            try:
                callback(outputs, user_data, message)
            except Exception:
                traceback.print_exc()  # nobody waits for this task

        self._worker.submit(work)

    def explain(self, input_feed: Mapping[str, Any]) -> Explanation:
        """Run the model on this feed, and report what ran where."""
        from anygpu.api.explanation import explanation

        model = self.compiled_model
        program, arguments = self._arguments(model, None, input_feed)
        copy_context().run(model.run, program, arguments)  # so that the recorded run is only a replay
        model.settle()

        def recorded() -> tuple[Activity, list[Any]]:
            with recording(timed=False) as activity:
                return activity, model.run(program, arguments)

        activity, results = copy_context().run(recorded)
        feed = {name: value.contents if isinstance(value, OrtValue) else value for name, value in input_feed.items()}
        inputs = zip(self.get_inputs(), map(feed.get, model.required))
        return explanation(model.provider, activity, inputs, zip(self.get_outputs(), results))

    def end_profiling(self) -> str:
        """Write the Chrome trace, and return its path: empty unless the session was profiling."""
        path = self._profiler.write() if self._profiler else ""
        self._profiler = None
        return path

    def get_profiling_start_time_ns(self) -> int:
        """When the profile began, or 0 without one."""
        return self._profiler.start_time_ns if self._profiler else 0

    def close(self) -> None:
        """Free the device's memory now, as dropping the session would. A run in progress finishes first."""
        self._compiled = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """What it takes to open the session again, and a subclass's public attributes."""
        self._check_open()
        source = self._model_bytes if self._model_path is None else str(self._definition.contents.path)
        return {
            "arguments": (source, self._sess_options, list(self._requested.items())),
            "digests": self._definition.digests(),
            "attributes": {name: value for name, value in vars(self).items() if not name.startswith("_")},
            "disabled_rewrites": self._disabled_rewrites,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        InferenceSession.__init__(self, *state["arguments"], disabled_optimizers=state.get("disabled_rewrites"))
        if "digests" in state and state["digests"] != self._definition.digests():
            raise Fail(f"{self._definition.contents.what} is not the model that the pickled session was made from")
        vars(self).update(state["attributes"])

    def _request(self, given: Mapping[str, Options]) -> Mapping[str, Options]:
        return given or self._sess_options.chosen_providers

    def _open(self, providers: Sequence[ProviderChoice] | None, provider_options: Sequence[Options] | None) -> None:
        requested = self._request(requested_providers(providers, provider_options))
        options = self._sess_options
        opened, host = open_providers(
            requested,
            cpu_fallback=not is_switched_on(options, NO_CPU_FALLBACK_ENTRY),
            disabled_rewrites=self._disabled_rewrites,
            threads=int(options.intra_op_num_threads or 0),
            cached=not is_switched_on(options, NO_CACHE_ENTRY),
        )
        settings = Settings(
            options.dimension_overrides,
            self._disabled_rewrites,
            in_background=not options.use_deterministic_compute,
            log_scope=log_scope(options),
            seed=self._seed,
        )
        compiled = CompiledModel(self._definition, opened, host, settings)
        source = "the cache has it compiled" if compiled.programs else "it is not compiled yet"
        compiled.log.write(INFO, f"anygpu runs {compiled.log.model} on {opened[0].describe()}; {source}")
        names = [provider.name for provider in opened]
        given = {name: requested.get(name, {}) for name in names}
        self._process = os.getpid()
        # No call comes between these, so a Ctrl-C leaves the old providers or the new.
        self._compiled, self._requested, self._providers, self._provider_options = compiled, requested, names, given

    def _check_open(self) -> CompiledModel:
        return self.compiled_model

    def _spanned(self, name: str, function: Callable[..., T], *arguments: Any) -> T:
        """In a context of its own, so that no context variable stays set after a Ctrl-C."""
        if self._profiler is None:
            return copy_context().run(function, *arguments)
        return copy_context().run(self._profiler.span(name)(function), *arguments)

    def _execute(
        self,
        model: CompiledModel,
        program: Program,
        arguments: list[Any],
        options: RunOptions | None,
        keep: bool | Sequence[bool] = False,
    ) -> list[Any]:
        if options is None:
            return self._spanned("model_run", model.run, program, arguments, keep)
        if is_terminated(options):
            raise Fail("the run was cancelled: its RunOptions have `terminate` set")

        def in_scope() -> list[Any]:
            run_scope.set(log_scope(options))
            return model.run(program, arguments, keep)

        return self._spanned("model_run", in_scope)

    def _snapshot(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """The feed as it is now, in memory that the caller cannot reach."""
        declared = self._interface.inputs

        def copied(name: str, value: Any) -> Any:
            if isinstance(value, OrtValue):
                return snapshot(value)
            if name not in declared or isinstance(value, Mapping):
                return dict(value) if name in declared else None
            return map_leaves(np.array, [checked_feed(name, value, declared[name])])[0]

        return {name: copied(name, value) for name, value in feed.items()}

    def _arguments(
        self, model: CompiledModel, output_names: Sequence[str] | None, feed: Mapping[str, Any]
    ) -> tuple[Program, list[Any]]:
        program, declared = model.program(_mapping(feed), output_names), model.interface.inputs
        data = {name: data_for(x, model.provider) if isinstance(x, OrtValue) else x for name, x in feed.items()}
        return program, [checked_feed(name, data.get(name), declared[name]) for name in program.names]


def defined(source: str | bytes, options: SessionOptions) -> Definition:
    store = None if is_switched_on(options, NO_CACHE_ENTRY) else Store.of_user()
    maps = None if config_entry(options, MAP_DATA_ENTRY) is None else is_switched_on(options, MAP_DATA_ENTRY)
    folder = config_entry(options, DATA_FOLDER_ENTRY)
    if store is not None and store.most_bytes:
        start_hashing_source()
    contents = Contents(Path(source) if isinstance(source, str) else source, folder, maps)
    contents.supply(*options.supplied)
    return Definition(contents, store if store and store.most_bytes else None)
