"""How each primitive is said in WebNN.

A spelling never asks what the context supports. It offers what is right, and the first offer that fits is taken.
"""

from __future__ import annotations

from anygpu.graph.tensor import Tensor
from anygpu.providers.webnn.calls import Spellings, SpellingTable, Target
from anygpu.providers.webnn.spellings import elementwise, movement, ordering, products, reductions, spatial
from anygpu.providers.webnn.spellings.retyping import in_wider_type

_BY_PRIMITIVE: SpellingTable = {
    **elementwise.SPELLINGS,
    **movement.SPELLINGS,
    **ordering.SPELLINGS,
    **products.SPELLINGS,
    **reductions.SPELLINGS,
    **spatial.SPELLINGS,
}


def spellings(tensor: Tensor, target: Target) -> Spellings:
    if (spell := _BY_PRIMITIVE.get(type(tensor.op))) is not None:
        yield from spell(tensor.op, tensor, target)
        yield from in_wider_type(tensor)
    if (expansion := tensor.op.expand(*tensor.inputs)) is not None:
        yield expansion
