"""Shaped kernels: each `.wgsl` template stands beside the Python that lowers to it and picks its sizes."""

import importlib
import pkgutil


def register_all() -> None:
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)
