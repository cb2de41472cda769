"""Rendering the kernels' WGSL templates.

Turning a template into Python takes Jinja longer than all its renderings, so the package's build does that ahead. It
runs this file on its own, which therefore imports nothing of anygpu.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, MutableMapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import jinja2

PRECOMPILED = Path(__file__).with_name("precompiled")

_OPTIONS: dict[str, Any] = {
    "undefined": jinja2.StrictUndefined,
    "trim_blocks": True,
    "lstrip_blocks": True,
    "auto_reload": False,
    "optimized": False,  # folding constants takes longer than rendering ever does
}


def render(template: str, /, check_loops: Callable[[], str] | None = None, **parameters: Any) -> str:
    """A template with loops ends `main` with `{{ check_loops() }}`, which is nothing on a driver that runs them all."""
    if check_loops is None:
        return _cached(template, check_loops=str, **parameters)
    return _rendered(template, check_loops=check_loops, **parameters)  # the call adds a binding to its kernel


def precompile(folder: Path = PRECOMPILED) -> None:
    sources = {path.name: path.read_text(encoding="utf-8") for path in Path(__file__).parent.glob("*.wgsl")}
    loader = jinja2.DictLoader({_key(name, source): source for name, source in sources.items()})
    jinja2.Environment(loader=loader, **_OPTIONS).compile_templates(folder, zip=None, ignore_errors=False)


def _key(name: str, source: str) -> str:
    """An edited template, or another release of Jinja, finds nothing precompiled."""
    text = repr((source.splitlines(), jinja2.__version__, _OPTIONS))
    return f"{name} {hashlib.sha256(text.encode()).hexdigest()[:16]}"


class _Loader(jinja2.PackageLoader):
    def load(
        self, environment: jinja2.Environment, name: str, globals: MutableMapping[str, Any] | None = None
    ) -> jinja2.Template:
        key = _key(name, self.get_source(environment, name)[0])
        if (PRECOMPILED / jinja2.ModuleLoader.get_module_filename(key)).is_file():
            return jinja2.ModuleLoader(PRECOMPILED).load(environment, key, globals)
        return super().load(environment, name, globals)


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(loader=_Loader("anygpu.providers.webgpu", "kernels"), **_OPTIONS)


def _rendered(template: str, /, **parameters: Any) -> str:
    return _templates().get_template(f"{template}.wgsl").render(parameters)


_cached = lru_cache(maxsize=1024)(_rendered)
