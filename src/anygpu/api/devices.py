"""Providers as a list of devices, which is onnxruntime's newer way to choose."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum

from anygpu.api.providers import CPU, WEBGPU
from anygpu.providers import webgpu


class OrtHardwareDeviceType(IntEnum):
    """The kind of a device. A software adapter is a `CPU`."""

    CPU = 0
    GPU = 1
    NPU = 2


class OrtExecutionProviderDevicePolicy(IntEnum):
    """`PREFER_CPU` means the CPU provider. Each other one means the best GPU, or else the CPU."""

    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


@dataclass
class OrtHardwareDevice:
    """An adapter, with its PCI numbers, or the CPU. An adapter's `metadata` has its name as `Description`."""

    type: OrtHardwareDeviceType
    vendor: str = ""
    vendor_id: int = 0
    device_id: int = 0
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass
class OrtEpDevice:
    """A provider on a device. `ep_options` are the provider options that choose that device."""

    ep_name: str
    device: OrtHardwareDevice
    ep_options: dict[str, str] = field(default_factory=dict)
    ep_metadata: dict[str, str] = field(default_factory=dict)
    ep_vendor: str = "anygpu"


def get_ep_devices() -> list[OrtEpDevice]:
    """Each WebGPU adapter, the best first, and then the CPU. `SessionOptions.add_provider_for_devices` takes them."""
    from anygpu.providers.webgpu.runtime.adapters import best_first

    adapters, devices = webgpu.list_adapters(), []
    for adapter in best_first(adapters):
        kind = OrtHardwareDeviceType.CPU if adapter.kind == "software" else OrtHardwareDeviceType.GPU
        metadata = {"Description": adapter.name, "kind": adapter.kind, "backend": adapter.backend}
        hardware = OrtHardwareDevice(kind, adapter.identity.vendor, *adapter.pci_numbers, metadata)
        devices.append(
            OrtEpDevice(WEBGPU, hardware, {"adapter": str(adapters.index(adapter)), "binding": adapter.binding})
        )
    return [*devices, OrtEpDevice(CPU, OrtHardwareDevice(OrtHardwareDeviceType.CPU))]
