"""What a `Host` step can call. A Program holds only the function's name and its attributes."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from anygpu.frontend.host_arithmetic import EDITS, edited, range_steps
from anygpu.graph.dtypes import INT64, UINT32, Array

RANDOM_KEY = "random_key"
RANGE_STEPS = "range_steps"
NO_GPU_FORM = "it has no GPU form for these inputs"


def fresh_key() -> Array:
    return np.frombuffer(os.urandom(8), UINT32)


def seeded_key(seed: float, draw: int) -> Array:
    """With a seed, each session gives the same series of keys."""
    bits = seed if isinstance(seed, int) else int(np.float32(seed).view(UINT32))
    return np.array([(bits ^ bits >> 32) % 2**32, draw % 2**32], UINT32)


def bind(name: str, attributes: Mapping[str, Any]) -> Callable[[list[Any]], list[Any]]:
    if name in EDITS:
        return lambda arguments: [edited(name, arguments[0], np.asarray(arguments[1]).item())]
    if name == RANGE_STEPS:
        return lambda arguments: [np.array(range_steps(np.asarray(arguments[0])), INT64)]
    from anygpu.frontend.foreign import bind_foreign  # few models need it

    return bind_foreign(name, attributes)
