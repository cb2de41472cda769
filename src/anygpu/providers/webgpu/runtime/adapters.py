"""Finding the adapter to run on."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass, field
from typing import Any

from anygpu.errors import EPFail
from anygpu.providers.webgpu.device_profile import DeviceProfile, Limits
from anygpu.providers.webgpu.families import Identity, profile_of
from anygpu.providers.webgpu.runtime import binding as bindings
from anygpu.threads import new_lock

_KINDS = {"DiscreteGPU": "discrete", "IntegratedGPU": "integrated", "CPU": "software"}
# By PCI number, since the bindings may give a driver's name for the vendor's. Qualcomm has another on Windows.
_VENDORS = {
    0x10DE: "nvidia",
    0x1002: "amd",
    0x106B: "apple",
    0x8086: "intel",
    0x5143: "qualcomm",
    0x4D4F4351: "qualcomm",
}
_COMPILERS = {"D3D12": "fxc", "Metal": "metal", "Vulkan": "vulkan"}  # neither binding ships DXC
_listing = new_lock()
_listed: dict[str, list[Adapter]] = {}  # by binding

INSTALL_ADVICE = {
    "linux": "install your GPU's Vulkan driver and the Vulkan loader "
    "(on Debian and Ubuntu: libvulkan1, with mesa-vulkan-drivers or NVIDIA's driver)",
    "darwin": "WebGPU needs a Mac that supports Metal",
}.get(sys.platform, "install your GPU maker's current driver, with Direct3D 12 or Vulkan")


@dataclass(frozen=True, eq=False)
class Adapter:
    name: str
    kind: str  # discrete, integrated, software or unknown
    backend: str
    driver: str
    binding: str
    handle: Any = field(repr=False)

    @property
    def key(self) -> tuple[str, ...]:
        """For what is stored about it. Tuning files are named by this, so it must not change."""
        return self.name, self.driver, self.backend, self.binding

    @property
    def identity(self) -> Identity:
        info = self.handle.info
        return Identity(_VENDORS.get(info["vendor_id"], ""), info["architecture"], self.kind, self.name)

    @property
    def pci_numbers(self) -> tuple[int, int]:
        """The vendor's and the device's."""
        return self.handle.info["vendor_id"], self.handle.info["device_id"]

    def __str__(self) -> str:
        return f"{self.name} ({self.kind}, {self.backend}, {self.binding})"


def _adapters_of(binding: str, *, cached: bool = True) -> list[Adapter]:
    bindings.check_process()
    found = []
    for handle in bindings.load(binding, cached=cached).adapters():
        info = handle.info
        kind = _KINDS.get(info["adapter_type"], "unknown")
        found.append(Adapter(info["device"], kind, info["backend_type"], info["description"], binding, handle))
    return found


def profile_for(adapter: Adapter, device: Any) -> DeviceProfile:
    """From what the binding's `device` reports, and the table of families."""
    binding, limits = bindings.load(adapter.binding), device.limits
    reported = DeviceProfile(
        Limits(
            storage_buffers=min(limits["max-storage-buffers-per-shader-stage"], 16),
            binding_bytes=min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"]) // 256 * 256,
            buffer_bytes=limits["max-buffer-size"] // 16 * 16,
            workgroup_bytes=limits["max-compute-workgroup-storage-size"],
            invocations=min(limits["max-compute-invocations-per-workgroup"], limits["max-compute-workgroup-size-x"]),
            workgroups_per_dimension=limits["max-compute-workgroups-per-dimension"],
        ),
        frozenset(name for own, name in binding.features.items() if own in device.features),
        binding.subgroup_sizes(adapter.handle) or DeviceProfile.subgroup_sizes,
        shader_compiler=_COMPILERS.get(adapter.backend, DeviceProfile.shader_compiler),
        ends_long_loops=_is_old_lavapipe(adapter),
    )
    return profile_of(adapter.identity, reported, binding.matrices(adapter.handle))


def _is_old_lavapipe(adapter: Adapter) -> bool:
    """Mesa 22 is known to end long loops, and Mesa 26 not to."""
    version = re.search(r"Mesa (\d+)", adapter.driver)
    return "llvmpipe" in adapter.name and (version is None or int(version[1]) < 26)


def renewed(adapter: Adapter) -> Adapter:
    """An adapter gives only one device, so after that is lost it has to be found again."""
    place = _listed[adapter.binding].index(adapter)
    found = _adapters_of(adapter.binding)[place : place + 1]
    if not found or found[0].name != adapter.name:
        raise EPFail(f"the device {adapter.name} was lost, and its adapter has not come back")
    return found[0]


def import_binding(binding: str | None, *, cached: bool) -> None:
    """The first that `list_adapters` asks."""
    with _listing:
        bindings.load(binding or bindings.installed()[0], cached=cached)


def list_adapters(binding: str | None = None, *, cached: bool = True) -> list[Adapter]:
    """Those of the named binding, or else of the preferred one among those that find a GPU, or anything at all."""
    first: list[Adapter] = []
    for name in [binding] if binding else bindings.installed():
        with _listing:
            if name not in _listed:
                if _listed and not binding and bindings.is_forked():  # the parent's list still answers the question
                    continue
                _listed[name] = _adapters_of(name, cached=cached)
        found = _listed[name]
        if any(adapter.kind != "software" for adapter in found):
            return found
        first = first or found
    return first


def best_first(adapters: list[Adapter], *, low_power: bool = False) -> list[Adapter]:
    order = ["integrated", "discrete"] if low_power else ["discrete", "integrated"]
    return sorted(adapters, key=lambda adapter: [*order, "unknown", "software"].index(adapter.kind))


def place_of_gpu(adapters: list[Adapter], number: int) -> int:
    """Numbered from the best. A GPU that several back ends list counts once."""
    ranked = [adapter for adapter in best_first(adapters) if adapter.kind != "software"]
    gpus = [adapter for adapter in ranked if adapter.backend == ranked[0].backend]
    if number >= len(gpus):
        raise EPFail(f"its device_id is {number}, and WebGPU has {len(gpus)} GPUs, numbered from 0")
    return adapters.index(gpus[number])


def choose_adapter(adapters: list[Adapter], wanted: str | None, *, low_power: bool, hardware_only: bool) -> Adapter:
    """`wanted` is a place in the list of adapters, or a part of a name."""
    if not adapters:
        raise EPFail(f"no WebGPU adapter was found; {INSTALL_ADVICE}")
    if wanted is not None:
        listed = ", ".join(f"{place}: {adapter}" for place, adapter in enumerate(adapters))
        adapters = [
            adapter
            for place, adapter in enumerate(adapters)
            if (place == int(wanted) if wanted.isdecimal() else wanted.lower() in adapter.name.lower())
        ]
        if not adapters:
            raise EPFail(f"no WebGPU adapter matches {wanted!r}; there are {listed}")
    best = best_first(adapters, low_power=low_power)[0]
    if hardware_only and best.kind == "software":
        raise EPFail(f"the only WebGPU adapter, {best.name}, is software and slower than NumPy; {INSTALL_ADVICE}")
    return best
