"""Making `import onnxruntime` give anygpu.

The folder `standin` holds a package of that name, and goes first on the import path. The chosen provider travels in
an environment variable, so worker processes inherit it.
"""

from __future__ import annotations

import importlib
import json
import os
import sys
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any

from anygpu.api.arguments import text, wrong
from anygpu.api.providers import Options, get_all_providers, own_provider_options
from anygpu.errors import Fail, require
from anygpu.providers import webgpu
from anygpu.providers.base import check_option_names

STANDIN_FOLDER = str(Path(__file__).parents[1] / "standin")
LEFT_IN_PLACE = (
    "anygpu has found no GPU, so it leaves the installed onnxruntime in place, which is faster on a CPU. "
    "Name a provider to use anygpu all the same; `anygpu devices` says what a GPU needs"
)
_VARIABLE = "ANYGPU_REDIRECTION"
_NO_GPU = 86  # an exit status that no failure has


@dataclass
class Redirection:
    provider: str | None = None  # None is the default choice
    options: dict[str, Any] = field(default_factory=dict)
    cpu_fallback: bool = True
    verbose: bool = False

    def __post_init__(self) -> None:
        require(self.provider or not self.options, "provider options need a provider")
        check_option_names("anygpu", [self.provider] if self.provider else [], get_all_providers(), "provider")

    def is_pointless(self, has_gpu: Callable[[], bool]) -> bool:
        """Whether it would only put NumPy in the place of an installed onnxruntime."""
        from importlib.util import find_spec

        is_left_open = self.provider is None and self.cpu_fallback and STANDIN_FOLDER not in sys.path
        return is_left_open and find_spec("onnxruntime") is not None and not has_gpu()

    def publish(self) -> None:
        os.environ[_VARIABLE] = json.dumps(asdict(self), default=_plain)

    @staticmethod
    def published() -> Redirection:
        return Redirection(**json.loads(os.environ.get(_VARIABLE, "{}")))


def has_gpu() -> bool:
    return any(adapter.kind != "software" for adapter in webgpu.list_adapters())


def _has_gpu_in_a_child() -> bool:
    """A driver that this process had started would be lost to the workers that it may yet fork."""
    import subprocess

    if not hasattr(os, "fork") or getattr(sys, "frozen", False) or not sys.executable:
        return has_gpu()
    code = (
        f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import has_gpu; sys.exit({_NO_GPU} * (not has_gpu()))"
    )
    command = [sys.executable, "-c", code, *map(str, sys.path)]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode != _NO_GPU


def _plain(value: Any) -> Any:
    if not isinstance(value, os.PathLike | Integral):
        raise wrong("each value in provider_options", "a string, a number or a list of them", value)
    return os.fsdecode(value) if isinstance(value, os.PathLike) else int(value)


def install_as_onnxruntime(provider: str | None = None, provider_options: Options | None = None) -> None:
    """From now on `import onnxruntime` gives anygpu, and its sessions run on `provider` whichever they ask for.

    With no GPU and no `provider`, it warns and leaves an installed onnxruntime in place.

    Args:
        provider: One of `get_all_providers()`. The default is the best GPU.
        provider_options: That provider's options.
    """
    provider = None if provider is None else text("provider", provider)
    redirection = Redirection(provider, own_provider_options(provider or "install_as_onnxruntime", provider_options))
    imported = sys.modules.get("onnxruntime")
    if imported is not None and not str(imported.__file__).startswith(STANDIN_FOLDER):
        raise Fail("onnxruntime is already imported: call install_as_onnxruntime() before whatever imports it")
    if redirection.is_pointless(_has_gpu_in_a_child):
        warnings.warn(LEFT_IN_PLACE, RuntimeWarning, stacklevel=2)
        return
    redirection.publish()
    if STANDIN_FOLDER not in sys.path:
        sys.path.insert(0, STANDIN_FOLDER)
    importlib.import_module("anygpu_standin").install()
