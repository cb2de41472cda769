"""Size expressions as a straight-line program: plain data that Python and JavaScript evaluate alike."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np


def _float32(function: Callable[..., Any]) -> Callable[[Any, Any], float]:
    def apply(x: Any, y: Any) -> float:
        with np.errstate(all="ignore"):
            return float(function(np.float32(x), np.float32(y)))

    return apply


# All total, because a formula is also evaluated for inputs that its guards then reject.
OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": lambda x, y: x // y if y else 0,
    "min": min,
    "max": max,
    "trunc": lambda x, _: int(x) if math.isfinite(x) else 0,
    "bits": lambda x, _: int(np.float32(x).view(np.uint32)),
    "fadd": _float32(operator.add),
    "fsub": _float32(operator.sub),
    "fmul": _float32(operator.mul),
    "fdiv": _float32(operator.truediv),
    "fsqrt": _float32(lambda x, _: np.sqrt(x)),
    "ffloor": _float32(lambda x, _: np.floor(x)),
    "fceil": _float32(lambda x, _: np.ceil(x)),
}
RELATIONS: dict[str, Callable[[Any, Any], bool]] = {"==": operator.eq, "!=": operator.ne, ">=": operator.ge}

Step = tuple[str, Any, Any]
Condition = tuple[int, str]  # a step, and its relation to zero


@dataclass
class Formulas:
    """Each step is `("const", value, 0)`, `("symbol", index, 0)`, or an operation on two earlier steps."""

    steps: list[Step] = field(default_factory=list)

    def evaluate(self, symbols: Sequence[int]) -> list[Any]:
        values: list[Any] = []
        for name, x, y in self.steps:
            if name == "const":
                values.append(x)
            elif name == "symbol":
                values.append(symbols[x])
            else:
                values.append(OPERATIONS[name](values[x], values[y]))
        return values


def holds(conditions: Sequence[Condition], values: Sequence[Any]) -> bool:
    return all(RELATIONS[relation](values[step], 0) for step, relation in conditions)
