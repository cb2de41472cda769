"""onnxruntime, which `check` and `bench` compare with where it is installed."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from anygpu.errors import Fail


def is_installed() -> bool:
    return find_spec("onnxruntime") is not None


@contextmanager
def onnxruntime() -> Iterator[Any]:
    """The module. Whatever is raised while it is in use counts as its failure."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        module = importlib.import_module("onnxruntime")
        module.set_default_logger_severity(4)
        yield module
    except Exception as error:  # its errors have no common base
        raise Fail(f"onnxruntime cannot run this model: {error}") from None
