"""Options of a session and of a run. Those that tune onnxruntime's own machinery are kept, and have no effect."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, fields
from enum import IntEnum
from pathlib import Path
from typing import Any

from anygpu.api import arguments
from anygpu.api.arguments import text, wrong
from anygpu.api.conversion import in_native_order
from anygpu.api.devices import OrtEpDevice, OrtExecutionProviderDevicePolicy
from anygpu.api.providers import CPU, Options, full_name, own_provider_options
from anygpu.api.values import OrtValue, tensor_in
from anygpu.errors import InvalidArgument, Unsupported, require
from anygpu.frontend.contents import DATA_FOLDER_ENTRY, Supplied
from anygpu.logs import Scope
from anygpu.providers.base import check_option_names

NO_CPU_FALLBACK_ENTRY = "session.disable_cpu_ep_fallback"
NO_CACHE_ENTRY = "anygpu.disable_cache"


class GraphOptimizationLevel(IntEnum):
    """`ORT_DISABLE_ALL` turns the rewrites off. The other levels all mean the same."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    """No effect: the compiler orders the work."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    """No effect: the compiler orders the work."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _NoSuchOption(InvalidArgument, AttributeError):
    pass


class _Checked:
    """An attribute takes None, or a value of its default's kind."""

    __slots__ = ()

    def __setattr__(self, name: str, value: Any) -> None:
        defaults: dict[str, Any] = {each.name: each.default for each in fields(self) if each.init}  # type: ignore[arg-type]
        if name in defaults:
            arguments.check_like(defaults[name], f"{type(self).__name__}.{name}", value)
        elif not hasattr(self, "__dict__") and not (name.startswith("_") and name in self.__slots__):
            try:
                check_option_names(type(self).__name__, [name], defaults)
            except InvalidArgument as error:
                raise _NoSuchOption(*error.args) from None
        object.__setattr__(self, name, value)


def _entry(key: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike | int | float):
        raise wrong(f"the value of {key!r}", "a string", value)
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)


def _rows(**columns: Any) -> list[tuple[Any, ...]]:
    """Lists of one length, the first of which holds names."""
    lists = [arguments.items(name, column, "a list") for name, column in columns.items()]
    require(len(set(map(len, lists))) == 1, f"{' and '.join(columns)} differ in length")
    return [(text("each of names", name), *rest) for name, *rest in zip(*lists)]


def _supplied(name: str, what: str, value: OrtValue, *, must_exist: bool) -> Supplied:
    """As bytes, which every copy of the options and every session can share."""
    tensor_in(arguments.instance(what, value, OrtValue, "an OrtValue"))
    array = in_native_order(value.numpy())
    require(array.dtype.kind not in "OSUT", f"{what} holds strings, which cannot replace the initializer {name!r}")
    return Supplied(array.tobytes(), array.dtype.name, array.shape, must_exist)


def _bytes_of(buffer: Any, length: int) -> bytes:
    try:
        data = buffer if type(buffer) is bytes else memoryview(buffer).tobytes()
    except (TypeError, ValueError):
        raise wrong("each of buffers", "bytes, or another object with a buffer", buffer) from None
    require(length <= len(data), f"lengths has {length:,}, for a buffer of {len(data):,} bytes")
    return data[:length]


@dataclass(slots=True, kw_only=True, eq=False)
class SessionOptions(_Checked):
    """A session takes a copy of its options. The attributes that are not listed here have no effect.

    Attributes:
        enable_profiling: Record a trace, which `InferenceSession.end_profiling` writes.
        profile_file_prefix: The start of that file's path.
        graph_optimization_level: `ORT_DISABLE_ALL` turns the rewrites off.
        use_deterministic_compute: Each run waits for the final kernels of its sizes, so equal inputs give equal bits.
        intra_op_num_threads: The CPU provider's threads.
        log_severity_level: The least that is logged: 0 verbose, 1 info, 2 warning, 3 error, 4 fatal, -1 the default.
        logid: Goes in front of the session's messages.
    """

    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"

    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _dimensions: dict[str, int] = field(default_factory=dict, init=False)
    _initializers: dict[str, Supplied] = field(default_factory=dict, init=False)
    _files: dict[str, bytes] = field(default_factory=dict, init=False)
    _providers: dict[str, Options] = field(default_factory=dict, init=False)
    _policy: int | None = field(default=None, init=False)

    def __setstate__(self, state: tuple[dict[str, Any] | None, dict[str, Any]]) -> None:
        SessionOptions.__init__(self)  # for what an earlier release's pickle lacks
        for name, value in {**(state[0] or {}), **state[1]}.items():
            object.__setattr__(self, name, value)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Set an entry. Only these have an effect:

        | Key | Value |
        |---|---|
        | `session.disable_cpu_ep_fallback` | `1` makes a run fail rather than compute on the CPU |
        | `session.model_external_initializers_file_folder_path` | The external data's folder, for a model in memory |
        | `anygpu.map_external_data` | `1` maps external data, and `0` reads it |
        | `anygpu.disable_cache` | `1` neither reads nor writes compiled models |
        """
        self._entries[key] = _entry(text("key", key), value)

    def get_session_config_entry(self, key: str) -> str:
        """An entry that was set."""
        require(text("key", key) in self._entries, f"the session options have no config entry {key!r}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fix every input dimension that the model calls `name`."""
        self._dimensions[name] = arguments.size(f"the size of the dimension {text('name', name)!r}", size)

    @property
    def dimension_overrides(self) -> dict[str, int]:
        """For the session. It may change in any release."""
        return dict(self._dimensions)

    def add_initializer(self, name: str, ortvalue: OrtValue) -> None:
        """Use the value's present contents for the initializer of this name, in any model that has one."""
        self._initializers[name] = _supplied(text("name", name), "ortvalue", ortvalue, must_exist=False)

    def add_external_initializers(self, names: Sequence[str], ortvalues: Sequence[OrtValue]) -> None:
        """Give the values of initializers that the model must have. Their files need not exist."""
        rows = _rows(names=names, ortvalues=ortvalues)
        self._initializers |= {name: _supplied(name, "ortvalues", value, must_exist=True) for name, value in rows}

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Give the contents of files of external data, by the names that the model has for them."""
        rows = _rows(names=names, buffers=buffers, lengths=lengths)
        self._files |= {name: _bytes_of(buffer, arguments.size("each of lengths", n)) for name, buffer, n in rows}

    @property
    def supplied(self) -> tuple[dict[str, Supplied], dict[str, bytes]]:
        """The initializers and the files, for the session. It may change in any release."""
        return dict(self._initializers), dict(self._files)

    def add_provider(self, provider_name: str, provider_options: Options | None = None) -> None:
        """Add a provider, for a session that is given no `providers`."""
        name = full_name(text("provider_name", provider_name))
        self._providers.setdefault(name, own_provider_options(name, provider_options))

    def add_provider_for_devices(
        self, ep_devices: Sequence[OrtEpDevice], provider_options: Options | None = None
    ) -> None:
        """Add the provider of these devices from `get_ep_devices`. A session runs on the first of them."""
        devices = arguments.items("ep_devices", ep_devices, "a list of devices from get_ep_devices()")
        names = {
            arguments.instance("each of ep_devices", each, OrtEpDevice, "an OrtEpDevice").ep_name for each in devices
        }
        require(len(names) == 1, "ep_devices must have at least one device, and all of one provider")
        name = devices[0].ep_name
        self.add_provider(name, devices[0].ep_options | own_provider_options(name, provider_options))

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy) -> None:
        """Choose by a policy, for a session that is given no provider in any other way."""
        arguments.check_like(OrtExecutionProviderDevicePolicy.DEFAULT, "policy", policy)
        self._policy = getattr(policy, "value", policy)

    def has_providers(self) -> bool:
        """Whether a provider or a policy was given."""
        return bool(self._providers) or self._policy is not None

    @property
    def chosen_providers(self) -> Mapping[str, Options]:
        """For the session. It may change in any release."""
        return self._providers or ({CPU: {}} if self._policy == OrtExecutionProviderDevicePolicy.PREFER_CPU else {})

    def register_custom_ops_library(self, path: str) -> None:
        """Raises `Unsupported`: such a library is compiled for onnxruntime."""
        raise Unsupported(f"{path} holds operators compiled for onnxruntime, which anygpu cannot load")


@dataclass(slots=True, kw_only=True, eq=False)
class RunOptions(_Checked):
    """Options of one run. The attributes that are not listed here have no effect.

    Attributes:
        terminate: While it is set, a run that has not started fails.
        log_severity_level: As in `SessionOptions`, which -1 leaves it to.
        logid: Goes in front of the run's messages.
    """

    terminate: bool = False

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Set an entry. None has an effect."""
        self._entries[key] = _entry(text("key", key), value)

    def get_run_config_entry(self, key: str) -> str:
        """An entry that was set."""
        require(text("key", key) in self._entries, f"the run options have no config entry {key!r}")
        return self._entries[key]


def disabled_rewrites(options: SessionOptions, optimizers: Collection[str] | None) -> frozenset[str]:
    """Names that are not anygpu's are taken for onnxruntime's optimizers, and have no effect."""
    given = [] if optimizers is None else arguments.items("disabled_optimizers", optimizers, "a list of names")
    names = [text("each of disabled_optimizers", name) for name in given]
    disables_all = options.graph_optimization_level == GraphOptimizationLevel.ORT_DISABLE_ALL
    if not (disables_all or names):
        return frozenset()
    from anygpu.graph.rewrites.registry import REWRITES  # with it comes the compiler

    return REWRITES if disables_all else REWRITES.intersection(names)


def own_options(given: Any) -> SessionOptions:
    """A copy, which neither the caller's later edits nor a change of the working folder can reach."""
    if given is None or (isinstance(given, dict | list | tuple) and not given):
        return SessionOptions()
    options = deepcopy(arguments.instance("sess_options", given, SessionOptions, "anygpu's SessionOptions"))
    if folder := config_entry(options, DATA_FOLDER_ENTRY):
        require("\0" not in str(folder), f"{DATA_FOLDER_ENTRY} is not a path: {folder!r}")
        options.add_session_config_entry(DATA_FOLDER_ENTRY, str(Path(folder).absolute()))
    return options


def log_scope(options: SessionOptions | RunOptions) -> Scope:
    level, logid = getattr(options, "log_severity_level", None), getattr(options, "logid", None)
    return Scope(None if level is None or level < 0 else int(level), str(logid or ""))


def is_terminated(options: RunOptions | None) -> bool:
    if options is not None and (isinstance(options, type) or not hasattr(options, "terminate")):
        raise wrong("run_options", "a RunOptions", options)
    return options is not None and bool(options.terminate)


def config_entry(options: SessionOptions, key: str) -> str | None:
    try:
        return options.get_session_config_entry(key)
    except InvalidArgument:
        return None


def is_switched_on(options: SessionOptions, key: str) -> bool:
    value = config_entry(options, key)
    if value not in (None, "0", "1"):
        raise InvalidArgument(f'{key} is "0" or "1", not {value!r}')
    return value == "1"
