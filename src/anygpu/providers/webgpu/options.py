"""The provider's options."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from anygpu.errors import InvalidArgument
from anygpu.providers.base import check_option_names
from anygpu.providers.webgpu import NAME
from anygpu.providers.webgpu.compiler.target import FAST_PATHS, Target

_CHOICES = {
    "preferredLayout": ("NHWC", "NCHW"),
    "powerPreference": ("high-performance", "low-power"),
    "binding": ("dawn", "wgpu"),
}
NAMES = (*_CHOICES, "adapter", "disableFastPaths")


@dataclass(frozen=True)
class Options:
    channels_last: bool
    low_power: bool
    binding: str | None
    adapter: str | None
    disabled: frozenset[str]

    @staticmethod
    def parse(given: Mapping[str, Any]) -> Options:
        check_option_names(NAME, given, NAMES)
        for name, choices in _CHOICES.items():
            if name in given and given[name] not in choices:
                raise InvalidArgument(f"{name} is {' or '.join(choices)}, not {given[name]!r}")
        paths = given.get("disableFastPaths", ())
        disabled = frozenset(paths.replace(",", " ").split() if isinstance(paths, str) else paths)
        check_option_names(NAME, sorted(disabled), FAST_PATHS, "fast path")
        return Options(
            channels_last=given.get("preferredLayout") != "NCHW",
            low_power=given.get("powerPreference") == "low-power",
            binding=given.get("binding"),
            adapter=str(given["adapter"]) if "adapter" in given else None,
            disabled=disabled,
        )

    def applied_to(self, target: Target) -> Target:
        return replace(target, channels_last=self.channels_last, disabled=self.disabled, offered={})
