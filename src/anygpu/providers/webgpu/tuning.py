"""The choices of kernel that `anygpu tune` found fastest, kept on disk by adapter and driver.

Many decisions follow from the device's profile alone, so its guessed figures are choices too. Its rates are not: they
also keep a submission short enough for the driver's watchdog.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import platformdirs

from anygpu.graph.weights import digest
from anygpu.providers.webgpu.families import H100, UNKNOWN
from anygpu.providers.webgpu.runtime.adapters import Adapter
from anygpu.providers.webgpu.target import Target
from anygpu.store import when_free, write_whole

_FORMAT = 1
AS_PROFILED = "as profiled"
_COUNT, _SIZE = "compute units", "size of a compute unit"
_COUNTS = {str(count): count for count in (8, 32, 128)}
_SIZES = {"large": H100.unit, "small": UNKNOWN.unit}
_SIZE_FIELDS = ("thread_registers", "registers", "threads", "workgroup_bytes", "matrix_speed")
_NEAR = 1.4  # counts within this factor give much the same plans


def figure_candidates(target: Target) -> dict[str, list[str]]:
    """By the name of each of the profile's figures, what is worth trying for it."""
    device = target.device
    counts = [name for name, count in _COUNTS.items() if not 1 / _NEAR < count / device.compute_units < _NEAR]
    sizes = [name for name in _SIZES if applied(target, {_SIZE: name}).device != device]
    return {_COUNT: [AS_PROFILED, *counts], _SIZE: [AS_PROFILED, *sizes]}


def applied(target: Target, choices: Mapping[str, str]) -> Target:
    device = target.device
    size = _SIZES.get(choices.get(_SIZE, ""), device.unit)
    return replace(target, tuned=choices, offered={}).with_device(
        compute_units=_COUNTS.get(choices.get(_COUNT, ""), device.compute_units),
        unit=device.unit._replace(**{field: getattr(size, field) for field in _SIZE_FIELDS}),
    )


def path_for(adapter: Adapter) -> Path:
    """Another driver has another file, so stale choices are never read."""
    name = digest(repr(adapter.key).encode())
    return platformdirs.user_cache_path("anygpu", appauthor=False) / "tuning" / f"{name}.json"


def load(adapter: Adapter) -> dict[str, str]:
    """A choice only names one of the compiler's own candidates, so no file can make a result wrong."""
    try:
        stored = json.loads(when_free(path_for(adapter).read_bytes))
        choices = stored["choices"].items() if stored["format"] == _FORMAT else ()
        return {name: choice for name, choice in choices if isinstance(choice, str)}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}


def save(adapter: Adapter, choices: Mapping[str, str]) -> Path:
    path = path_for(adapter)
    path.parent.mkdir(parents=True, exist_ok=True)
    stored = {"format": _FORMAT, "adapter": str(adapter), "driver": adapter.driver, "choices": dict(choices)}
    write_whole(path, json.dumps(stored, indent=1).encode())
    return path
