"""Primitives whose constants are first made into a table: forests and vocabularies."""

from __future__ import annotations

import numpy as np

from anygpu.graph.dtypes import Array
from anygpu.graph.primitives.forest import Forest, Walker
from anygpu.graph.primitives.text import FindText, Vocabulary
from anygpu.graph.tensor import Tensor
from anygpu.providers.cpu.kernel import Kernel, Resources, runs, weight_of
from anygpu.providers.cpu.threads import Block, blocks

_LEAST_WALKS = 1 << 16  # for a thread


@runs(Forest)
def forest(op: Forest, y: Tensor, resources: Resources) -> Kernel:
    branches, roots, leaves = (weight_of(x).load() for x in y.inputs[1:])
    walker, shape, trees = Walker(op.function, branches, roots, leaves), (len(roots), leaves.shape[1]), roots.size

    def run(_: Forest, x: Array) -> Array:
        result = np.empty((len(x), *shape), x.dtype)

        def fill(block: Block) -> None:
            result[block] = walker.totals(x[block])

        share = max(-(-len(x) // resources.team.size), _LEAST_WALKS // trees)
        resources.team.each(fill, [*blocks([len(x)], share)])
        return result

    return Kernel(run, y.inputs[:1])


@runs(FindText, when=lambda y: y.inputs[1].is_constant)
def find_text(_: FindText, y: Tensor, resources: Resources) -> Kernel:
    vocabulary = Vocabulary(weight_of(y.inputs[1]).load())
    return Kernel(lambda _, x: vocabulary.places(x), y.inputs[:1])
