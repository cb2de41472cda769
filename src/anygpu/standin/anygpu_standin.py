"""How the stand-in shares its name with an installed onnxruntime.

    onnxruntime.InferenceSession     anygpu's; but the installed one's to code in the installed package's folder
    onnxruntime.ModelCompiler        the installed one's, as is each name that anygpu lacks
    onnxruntime.quantization         the installed one's, as is each module that this folder lacks
    onnxruntime.__path__[0]          the installed one's folder, where libraries look for its native code

So onnxruntime's tools calibrate and optimise on onnxruntime itself. This module imports nothing of anygpu, because each
Python that `anygpu exec` starts loads it, whatever its environment has.
"""

from __future__ import annotations

import _thread
import importlib
import importlib.util
import os
import sys
from collections.abc import Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

_NAME = "onnxruntime"
_OWN = Path(__file__).with_name(_NAME)

_installed: dict[str, ModuleType] = {}  # by name
_loading = _thread.RLock()
_loaders: set[int] = set()  # the thread that is importing the installed one


@cache
def _installed_spec() -> ModuleSpec | None:
    others = [entry for entry in sys.path if not Path(entry, Path(__file__).name).exists()]
    spec = PathFinder.find_spec(_NAME, others)
    return spec if spec is not None and spec.origin and spec.submodule_search_locations else None


@cache
def installed_folder(name: str = _NAME) -> Path | None:
    """Of the installed package of this name."""
    if (spec := _installed_spec()) is None:
        return None
    return Path(str(spec.origin)).parent.joinpath(*name.split(".")[1:])


def _take_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == _NAME}


def _installed_module(name: str) -> ModuleType | None:
    """It imports itself by its name, so for that time it has the stand-in's place."""
    if (spec := _installed_spec()) is None:
        return None
    with _loading:
        if name not in _installed:
            own = _take_modules()
            try:
                _loaders.add(_thread.get_ident())
                sys.modules.update(_installed)
                if _NAME not in _installed and spec.loader is not None:
                    sys.modules[_NAME] = importlib.util.module_from_spec(spec)
                    spec.loader.exec_module(sys.modules[_NAME])
                importlib.import_module(name)
                _installed.update(_take_modules())
            finally:
                _take_modules()
                sys.modules.update(own)
                _loaders.clear()
        return _installed[name]


class _Shared(ModuleType):
    """A module of the stand-in, beside an installed one of its name."""

    def __getattribute__(self, name: str) -> object:
        if name == "__version__" or not name.startswith("__"):
            caller = sys._getframe().f_back  # noqa: SLF001
            if caller and str(caller.f_globals.get("__file__")).startswith(f"{installed_folder()}{os.sep}"):
                installed = _installed_module(self.__name__)
                if hasattr(installed, name):
                    return getattr(installed, name)
        return super().__getattribute__(name)

    def __getattr__(self, name: str) -> object:
        if not name.startswith("_") and not _is_submodule(self, name):
            try:
                return getattr(_installed_module(self.__name__), name)
            except ImportError as error:
                raise AttributeError(f"anygpu has no {name!r}, and the installed onnxruntime fails: {error}") from error
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


def _is_submodule(package: ModuleType, name: str) -> bool:
    """`from onnxruntime import quantization` asks for an attribute first."""
    return "__path__" in vars(package) and PathFinder.find_spec(name, package.__path__) is not None


def share(name: str) -> None:
    """Called by a module of the stand-in, as its last statement."""
    if installed_folder() is not None:
        sys.modules[name].__class__ = _Shared


class _Finder:
    """Finds the stand-in's modules first, though their packages' paths start with the installed folders."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != _NAME or _thread.get_ident() in _loaders or str(_OWN.parent) not in sys.path:
            return None
        own = _OWN.joinpath(*name.split(".")[1:])
        if (own / "__init__.py").is_file():
            return importlib.util.spec_from_file_location(
                name, own / "__init__.py", submodule_search_locations=folders(name)
            )
        file = own.with_suffix(".py")
        return importlib.util.spec_from_file_location(name, file) if file.is_file() else None


def folders(name: str) -> list[str]:
    """Of one of the stand-in's packages."""
    return [str(folder) for folder in (installed_folder(name), _OWN.joinpath(*name.split(".")[1:])) if folder]


def install() -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
