"""What a caller may choose for one reply."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypedDict

import numpy as np

from anygpu.api.arguments import check_like, instance, items, size, text, wrong
from anygpu.errors import require
from anygpu.providers.base import check_option_names

# Below this, float32 cannot tell sampling from greedy choice.
_COLDEST = 1e-30
_RANGES = {
    "temperature": (0, 1e30, "a number that is not negative"),
    "top_p": (0, 1, "a number from 0 to 1"),
    "min_p": (0, 1, "a number from 0 to 1"),
    "repetition_penalty": (1e-6, 1e6, "a positive number"),
}


class Options(TypedDict, total=False):
    """None stands for the default, which for sampling is the folder's."""

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    seed: int | None
    stop: str | Sequence[str] | None
    json_schema: Mapping[str, Any] | None
    ignore_eos: bool | None
    raw: bool | None
    template_arguments: Mapping[str, Any] | None


@dataclass(frozen=True)
class Choices:
    """Checked options. Those of sampling are neutral by default."""

    max_tokens: float = math.inf
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    seed: int | None = None
    stop: Sequence[str] = ()
    json_schema: Mapping[str, Any] | None = None
    ignore_eos: bool = False
    raw: bool = False
    template_arguments: Mapping[str, Any] | None = None

    @property
    def is_greedy(self) -> bool:
        return self.temperature < _COLDEST or self.top_k == 1 or self.top_p < _COLDEST


def choices_of(options: Mapping[str, Any], defaults: Mapping[str, Any]) -> Choices:
    check_option_names("generation", options, Options.__annotations__)
    given = {name: value for name, value in options.items() if value is not None}
    implied = {"temperature": 1.0} if given.keys() & {"top_k", "top_p", "min_p"} else {}
    return Choices(**{name: _checked(name, value) for name, value in {**implied, **defaults, **given}.items()})


def _checked(name: str, value: Any) -> Any:
    if name in _RANGES:
        low, high, expected = _RANGES[name]
        if not isinstance(value, Real | np.floating) or not low <= float(value) <= high:
            raise wrong(name, expected, value)
        return float(value)
    if name in ("max_tokens", "top_k", "seed"):
        return size(name, value)
    if name == "stop":
        strings = [value] if isinstance(value, str) else items(name, value, "a string or a list of them")
        require(all(text("each of stop", string) for string in strings), "a stop string is empty")
        return strings
    if name in ("json_schema", "template_arguments"):
        return instance(name, value, Mapping, "a dict")  # type: ignore[type-abstract]
    check_like(True, name, value)
    return bool(value)
