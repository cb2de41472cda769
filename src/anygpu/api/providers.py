"""From the `providers` argument to the providers of a session."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

from anygpu.api.arguments import items, suggestion, text, wrong
from anygpu.errors import AnyGpuError, EPFail, Fail, InvalidArgument
from anygpu.providers import webgpu, webnn
from anygpu.providers.base import Provider
from anygpu.providers.cpu import CpuProvider
from anygpu.threads import Task

Options: TypeAlias = Mapping[str, Any]
ProviderChoice: TypeAlias = str | tuple[str, Options]

CPU = CpuProvider.name
WEBGPU = webgpu.NAME
_SUFFIX = "ExecutionProvider"
# onnxruntime's providers for a GPU or another accelerator.
_OTHER_GPUS = {
    name + _SUFFIX
    for name in (
        *("CUDA", "Tensorrt", "NvTensorRTRTX", "ROCM", "MIGraphX", "VitisAI", "Dml", "CoreML", "OpenVINO"),
        *("QNN", "SNPE", "Nnapi", "CANN", "Rknpu", "VSINPU", "Js"),
    )
}


_OPENERS: dict[str, Callable[[Options], Provider]] = {
    WEBGPU: webgpu.open_provider,
    webnn.NAME: webnn.open_provider,
    CPU: CpuProvider,
}


def get_available_providers() -> list[str]:
    """The providers that work on this machine, the preferred one first."""
    return [WEBGPU, CPU] if webgpu.list_adapters() else [CPU]


def get_all_providers() -> list[str]:
    """The providers that anygpu has, whether or not they work on this machine."""
    return list(_OPENERS)


def requested_providers(
    providers: Sequence[ProviderChoice] | None, provider_options: Sequence[Options] | None
) -> dict[str, Options]:
    if isinstance(providers, str):
        raise InvalidArgument(f"providers is a list: write [{providers!r}]")
    providers = [] if providers is None else providers
    if isinstance(providers, Mapping) and any(providers.values()):  # a list of it would lack the options
        raise wrong("providers", "a list of names or (name, options) pairs", providers)
    providers = items("providers", providers, "a list of names or (name, options) pairs")
    if isinstance(provider_options, Mapping) and (provider_options or providers):
        raise InvalidArgument("provider_options is a list with a dict for each provider, not one dict")
    if provider_options is not None:
        provider_options = items("provider_options", provider_options, "a list with a dict for each provider")
    if provider_options is not None and len(provider_options) != len(providers):
        raise InvalidArgument("providers and provider_options differ in length")
    requested: dict[str, Options] = {}
    for place, choice in enumerate(providers):
        if isinstance(choice, str):
            name, options = choice, provider_options[place] if provider_options else {}
        elif provider_options is None and isinstance(choice, tuple | list) and len(choice) == 2:
            name, options = choice
        else:
            raise InvalidArgument(
                f"in providers, a provider is a name, or without provider_options a (name, options) pair: {choice!r}"
            )
        requested.setdefault(text("a name in providers", name), own_provider_options(name, options))
    return requested


def own_provider_options(provider: str | None, given: Any) -> dict[str, Any]:
    """A copy, which the caller's later edits do not reach."""
    if given is None or (isinstance(given, list | tuple) and not given):
        return {}
    if not isinstance(given, Mapping):
        raise wrong(f"the provider_options of {provider}", "a dict", given)

    def copied(name: str, value: Any) -> Any:
        is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes | tuple)
        return items(name, value, "a value or a list") if is_list else value

    return {text(f"a name in the provider_options of {provider}", name): copied(name, x) for name, x in given.items()}


def full_name(name: str) -> str:
    """`SessionOptions.add_provider` also takes names such as "WebGPU" and "DML"."""
    by_short_name = {full.removesuffix(_SUFFIX).lower(): full for full in (*_OPENERS, *_OTHER_GPUS)}
    return by_short_name.get(name.removesuffix(_SUFFIX).lower(), name)


def gpu_number(name: str, options: Options) -> int:
    """The `device_id` of another maker's GPU provider."""
    number = str(options.get("device_id") or 0) if name in _OTHER_GPUS else "0"
    return int(number) if number.isdecimal() and len(number) < 10 else 0  # OpenVINO's may be a name


def _own(requested: Mapping[str, Options]) -> dict[str, Options]:
    """WebGPU is also in the place of another maker's GPU provider, and is the choice where there is none."""
    names = [WEBGPU if name in _OTHER_GPUS else name for name in requested]
    return {name: requested.get(name, {}) for name in names if name in _OPENERS} or {WEBGPU: {}}


def open_ahead(requested: Mapping[str, Options], *, cached: bool) -> Task[None] | None:
    """Let a GPU's driver start while the model is read. Opening the providers then reports any fault."""
    if (options := _own(requested).get(WEBGPU)) is not None and not any(map(gpu_number, requested, requested.values())):
        with suppress(AnyGpuError):
            return webgpu.open_ahead(options, hardware_only=WEBGPU not in requested, cached=cached)
    return None


def open_providers(
    requested: Mapping[str, Options],
    *,
    cpu_fallback: bool,
    disabled_rewrites: frozenset[str],
    cached: bool,
    threads: int = 0,
) -> tuple[list[Provider], Provider]:
    """In order of preference, and the host, which may be among them. Any departure from the request is one warning."""
    if CPU in requested and not cpu_fallback:
        raise InvalidArgument(f"{CPU} is among the providers, but session.disable_cpu_ep_fallback is set")
    openers: dict[str, Callable[[Options], Provider]] = _OPENERS | {
        WEBGPU: partial(webgpu.open_provider, cached=cached),
        CPU: partial(CpuProvider, threads=threads),
    }
    others = " or ".join(name for name in requested if name in _OTHER_GPUS)
    providers, remarks, own = [], [], _own(requested)
    for name, options in own.items():
        if name in requested:
            providers.append(openers[name](options))
            continue
        try:
            providers.append(_open_any_gpu(requested, cached))
        except EPFail as error:
            cause = f"it has no {others}, and {error}" if others else str(error)
            is_only_gpu = own.keys() <= {WEBGPU, CPU}
            if is_only_gpu and not cpu_fallback:
                raise Fail(f"session.disable_cpu_ep_fallback is set, but {cause}") from None
            remarks.append(f"anygpu is running on the CPU: {cause}" if is_only_gpu else f"anygpu skips WebGPU: {cause}")
    if others and not remarks:
        gpu = next(provider for provider in providers if provider.name == WEBGPU)
        remarks.append(f"anygpu has no {others}, and uses {WEBGPU} on {gpu.describe()} instead")
    for name in requested:
        if name not in _OPENERS and name not in _OTHER_GPUS:
            remarks.append(f"anygpu skips the provider {name!r}, which it does not have{suggestion(name, _OPENERS)}")
    if remarks:
        warnings.warn("; ".join(remarks), RuntimeWarning, stacklevel=5)
    host = next((provider for provider in providers if isinstance(provider, CpuProvider)), CpuProvider(threads=threads))
    if cpu_fallback and host not in providers:
        providers.append(host)
    for provider in providers:
        provider.disable_rewrites(disabled_rewrites)
    return providers, host


def _open_any_gpu(requested: Mapping[str, Options], cached: bool) -> Provider:
    options = {}
    if number := next(filter(None, map(gpu_number, requested, requested.values())), 0):
        from anygpu.providers.webgpu.runtime.adapters import place_of_gpu

        options["adapter"] = place_of_gpu(webgpu.list_adapters(cached=cached), number)
    return webgpu.open_provider(options, hardware_only=True, cached=cached)
