"""anygpu under onnxruntime's name. Only `anygpu exec` and `install_as_onnxruntime` make this package importable."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Mapping, Sequence

import anygpu_standin

import anygpu
from anygpu import *  # noqa: F403
from anygpu.api.providers import CPU, WEBGPU, Options, ProviderChoice, get_all_providers, gpu_number
from anygpu.api.redirection import Redirection, has_gpu

__version__ = "1.32.0"  # the release whose API anygpu follows

# A spawned worker finds this package by its path alone.
anygpu_standin.install()
__path__[:] = anygpu_standin.folders(__name__)  # noqa: F405


class InferenceSession(anygpu.InferenceSession):  # type: ignore[no-redef]
    """It runs on the chosen provider, unless it asks for one of anygpu's GPU providers by name."""

    def _request(self, given: Mapping[str, Options]) -> Mapping[str, Options]:
        chosen, asked = Redirection.published(), super()._request(given)
        kept = {name: options for name, options in asked.items() if name in get_all_providers() and name != CPU}
        if chosen.provider is None:  # a program that spreads its sessions over GPUs still does
            return kept or {name: options for name, options in asked.items() if gpu_number(name, options)}
        if not kept or chosen.provider in kept:
            kept[chosen.provider] = {**kept.get(chosen.provider, {}), **chosen.options}
        return kept

    def _open(self, providers: Sequence[ProviderChoice] | None, provider_options: Sequence[Options] | None) -> None:
        chosen = Redirection.published()
        if not chosen.cpu_fallback:
            self._sess_options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        super()._open(providers, provider_options)
        if chosen.verbose:
            model = self._model_path or "a model in memory"
            print(f"anygpu: {model} runs on {self.compiled_model.provider.describe()}", file=sys.stderr)


def get_available_providers() -> list[str]:  # type: ignore[no-redef]
    """Libraries take the first, so a software adapter is among them only if its provider was chosen."""
    first = Redirection.published().provider or (WEBGPU if has_gpu() else CPU)
    return list(dict.fromkeys([first, CPU]))


def get_version_string() -> str:
    return __version__


# After the names above, which it imports. It replaces anygpu's `capi`, from which nothing can be imported.
capi = importlib.import_module(".capi", __name__)  # type: ignore[assignment]
anygpu_standin.share(__name__)
