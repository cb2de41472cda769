"""If. Only the branch that is taken is traced, under a guard on the condition."""

from __future__ import annotations

from typing import TYPE_CHECKING

from anygpu.errors import require
from anygpu.frontend.host import Value
from anygpu.frontend.model import Body
from anygpu.frontend.registry import op
from anygpu.graph.tensor import Tensor

if TYPE_CHECKING:
    from anygpu.frontend.interpreter import Context


@op("If")
def if_then_else(condition: Tensor, *, then_branch: Body, else_branch: Body, context: Context) -> list[Value]:
    require(condition.size == 1, "the condition must have one element")
    return context.run(then_branch if context.host.value_of(condition).item() else else_branch, {})
