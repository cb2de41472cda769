"""Distances to support vectors, and the coupling of pairwise probabilities."""

from __future__ import annotations

from anygpu.graph.dims import ceil_div, pin
from anygpu.graph.dtypes import FLOAT32
from anygpu.graph.primitives.support_vectors import Couple, SquaredDistances
from anygpu.graph.tensor import Tensor
from anygpu.providers.webgpu.compiler import scalars
from anygpu.providers.webgpu.compiler.kernel import Kernel
from anygpu.providers.webgpu.compiler.registry import CONDITIONS, builds

_THREADS = 64
_MOST_CLASSES = 512  # two arrays of them must fit in a thread's own memory
_USUAL_ROUNDS = 8

CONDITIONS[Couple] = lambda y: y.shape[1] <= _MOST_CLASSES


@builds(SquaredDistances)
def build_distances(op: SquaredDistances, y: Tensor, kernel: Kernel) -> None:
    (rows, vectors), features = y.shape, y.inputs[0].shape[1]
    blocks = ceil_div(vectors, _THREADS)
    kernel.reader("load_row", y.inputs[0], row=rows, feature=features)
    kernel.reader("load_vector", y.inputs[1], feature=features, other=vectors)
    kernel.writer("store", row=rows, other=vectors)
    kernel.launch(
        "distances",
        rows * blocks,
        operations=_THREADS * features * 20,  # two loads for each product
        THREADS=_THREADS,
        blocks=kernel.size(blocks),
        vectors=kernel.size(vectors),
        features=kernel.size(features),
    )


@builds(Couple)
def build_couple(op: Couple, y: Tensor, kernel: Kernel) -> None:
    rows, classes = y.shape[0], pin(y.shape[1])
    kernel.reader("load", y.inputs[0], row=rows, first=classes, second=classes)
    kernel.writer("store", row=rows, place=classes)
    kernel.launch(
        "couple",
        ceil_div(rows, _THREADS),
        operations=_THREADS * _USUAL_ROUNDS * 10 * classes**2,
        THREADS=_THREADS,
        CLASSES=classes,
        ROUNDS=op.most_rounds,
        TOLERANCE=scalars.literal(op.tolerance, FLOAT32),
        rows=kernel.uniform(rows),
    )
