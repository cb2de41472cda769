"""One function per operator, a file per family. `registry.py` says how they are called."""

import importlib
import pkgutil


def register_all() -> None:
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(module.name)
