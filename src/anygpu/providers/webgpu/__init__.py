"""The WebGPU provider. Its parts are imported when first needed, so that `import anygpu` stays quick."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from anygpu.errors import EPFail
from anygpu.providers.base import Provider
from anygpu.threads import Task, Workers

if TYPE_CHECKING:
    from anygpu.providers.webgpu.runtime.adapters import Adapter
    from anygpu.providers.webgpu.runtime.device import Device

NAME = "WebGpuExecutionProvider"
_opener = Workers("anygpu-open", 1)


def list_adapters(binding: str | None = None, *, cached: bool = True) -> list[Adapter]:
    from anygpu.providers.webgpu.runtime import adapters

    return adapters.list_adapters(binding, cached=cached)


def open_ahead(given: Mapping[str, Any], *, hardware_only: bool, cached: bool) -> Task[None]:
    """Start the driver, which takes tenths of a second, on another thread. `open_provider` reports what goes wrong.

    Once the task is done, what remains hardly needs Python's lock.
    """
    importing = _opener.submit(_import_binding, given, cached)
    _opener.submit(_device, given, hardware_only, cached)
    return importing


def open_provider(given: Mapping[str, Any], *, hardware_only: bool = False, cached: bool = True) -> Provider:
    from anygpu.providers.webgpu import tuning
    from anygpu.providers.webgpu.options import Options
    from anygpu.providers.webgpu.provider import WebGpuProvider
    from anygpu.providers.webgpu.runtime.calibration import calibrated

    options, (device, refusal) = Options.parse(given), _opener.submit(_device, given, hardware_only).result()
    if refusal:
        warnings.warn(f"anygpu is using the binding wgpu, because {refusal}", RuntimeWarning, stacklevel=1)
    # Not ahead: reading a model holds Python's lock, and the waits for that would be timed too.
    profile = _opener.submit(partial(calibrated, device, options.profile_source, cached=cached)).result()
    target = options.applied_to(profile)
    if target.uses("tuning"):
        target = tuning.applied(target, tuning.load(device.adapter))
    return WebGpuProvider(device, target, options.forced_to_cpu)


def _import_binding(given: Mapping[str, Any], cached: bool) -> None:
    from anygpu.providers.webgpu.options import Options
    from anygpu.providers.webgpu.runtime import adapters, device  # noqa: F401

    adapters.import_binding(Options.parse(given).binding, cached=cached)


def _device(given: Mapping[str, Any], hardware_only: bool, cached: bool = True) -> tuple[Device, str]:
    """Dawn asks more of a driver than wgpu does. If wgpu has to stand in, Dawn's refusal comes with the device."""
    from anygpu.providers.webgpu.options import Options
    from anygpu.providers.webgpu.runtime.adapters import choose_adapter
    from anygpu.providers.webgpu.runtime.device import open_device

    options = Options.parse(given)
    adapters = list_adapters(options.binding, cached=cached)
    adapter = choose_adapter(adapters, options.adapter, low_power=options.low_power, hardware_only=hardware_only)
    try:
        return open_device(adapter), ""
    except EPFail as refusal:
        others = list_adapters("wgpu", cached=cached) if (options.binding, adapter.binding) == (None, "dawn") else []
        for other in others:
            if (other.name, other.backend) == (adapter.name, adapter.backend):
                return open_device(other), str(refusal)
        raise
