"""The WebGPU provider. Its parts are imported when first needed, since the bindings are slow to load."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from anygpu.errors import EPFail
from anygpu.providers.base import Provider

NAME = "WebGpuExecutionProvider"


def list_adapters() -> list[Any]:
    return []


def open_provider(options: Mapping[str, Any], *, hardware_only: bool = False) -> Provider:
    raise EPFail("no WebGPU adapter was found")
