"""Products in which each row has its own expert's matrix. Only those are read, and the host never learns which.

A few rows each take their matrix alone. Many are first sorted into tiles, whose rows share an expert, and the tiles are
the batch of an ordinary product. Both read one layout of packed weights, in which each expert's columns lie in panels.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from anygpu.graph.dims import Dim, ceil_div, estimate, minimum, pin
from anygpu.graph.dtypes import FLOAT32, INT32
from anygpu.graph.immutable import immutable
from anygpu.graph.indexing import argsort, cumulate
from anygpu.graph.primitives.experts import ExpertMatMul
from anygpu.graph.tensor import Tensor
from anygpu.providers.webgpu.compiler import scalars
from anygpu.providers.webgpu.compiler.function import Function
from anygpu.providers.webgpu.compiler.indexing import Index
from anygpu.providers.webgpu.compiler.kernel import Kernel, Tiled
from anygpu.providers.webgpu.compiler.registry import builds, generates, lowers
from anygpu.providers.webgpu.kernels.packed_weights import PANEL, OfPanels, Panels, in_panels, unpacked_element
from anygpu.providers.webgpu.kernels.reduce import power_of_two
from anygpu.providers.webgpu.target import Target

_TILE_ROWS = (16, 32, 64, 128)
# Tiles read most experts, and some twice, however few rows each has.
_FEWEST_SORTED_PER_EXPERT = 4


@immutable
class ChosenMatrices(OfPanels):
    """[batch, depth, columns], for a first input that has an expert for each of the batch.

    Without `bits`, floats [experts, depth, columns] take the place of the panels.
    """


@immutable
class ExpertMatVec(OfPanels):
    """The first inputs are `ExpertMatMul`'s."""


class _Tiles(NamedTuple):
    experts: Tensor  # [tiles]
    rows: Tensor  # [tiles, height]. A place that is left over repeats some row
    places: Tensor  # of each row among those


def _tiles(experts: Tensor, count: int, height: int) -> _Tiles:
    """There are as many as the worst routing needs. Layers with the same routes share these nodes."""
    rows = experts.size
    tiles = (rows + minimum(count, rows) * (height - 1)) // height
    order = argsort(experts)
    sizes = Tensor.iota(count).unsqueeze(1).apply("equal", experts).cast(INT32).reduce("sum", [1], keep=False)
    room = (sizes + (height - 1)) / height * height
    ends = cumulate(room, "add", 0)
    gaps = cumulate(room - sizes, "add", 0) - (room - sizes)  # the places that are left over before each expert's rows
    starts = (Tensor.iota(tiles) * height).unsqueeze(1)
    last = experts.take(0, order.slice(0, rows - 1, rows))  # spare tiles read a matrix that is wanted anyway
    owners = (ends <= starts).cast(INT32).reduce("sum", [1], keep=False).apply("min", last)
    sorted_places = starts + Tensor.iota(height) - gaps.take(0, owners).unsqueeze(1)
    return _Tiles(owners, order.take(0, sorted_places.clip(0, rows - 1)), argsort(order) + gaps.take(0, experts))


def _tile_height(rows: Dim, count: int, target: Target) -> int:
    """One tile for an expert with its share of the rows."""
    fitting = max(power_of_two(estimate(rows) / count, _TILE_ROWS[-1]), _TILE_ROWS[0])
    heights = sorted(_TILE_ROWS, key=lambda height: max(height / fitting, fitting / height))
    return target.choose(f"{estimate(rows)} rows for {count} experts", {f"tiles of {n}": n for n in heights})


def _can_be_laid_out(y: Tensor) -> bool:
    return len(y.inputs) == 3 or all(part.is_constant for part in y.inputs[2:])


@lowers(ExpertMatMul, when=_can_be_laid_out)
def lower_expert_matmul(op: ExpertMatMul, y: Tensor, target: Target) -> Tensor:
    a, experts, *weights = y.inputs
    (rows, columns), depth, count = y.shape, a.shape[1], pin(weights[0].shape[0])
    if op.bits:
        codes, scales, zeros = weights
        weights = list(in_panels(codes, scales, zeros, op.levels))
    else:
        weights = [weights[0].transpose()]

    def matrices(chosen: Tensor) -> Tensor:
        return chosen.then(ChosenMatrices(op.bits, op.block, (chosen.size, depth, columns), a.dtype), *weights)

    if estimate(rows) > _FEWEST_SORTED_PER_EXPERT * count:
        tiles = _tiles(experts, count, _tile_height(rows, count, target))
        products = a.take(0, tiles.rows) @ matrices(tiles.experts)
        return products.reshape([tiles.rows.size, columns]).take(0, tiles.places)
    if op.bits and target.uses("expert_matvec"):
        return a.then(ExpertMatVec(op.bits, op.block, y.shape, a.dtype), experts, *weights)
    return (a.unsqueeze(1) @ matrices(experts)).reshape(y.shape)


@generates(ChosenMatrices, repeatable=True)
def chosen_matrices(op: ChosenMatrices, y: Tensor, f: Function, at: Sequence[Index]) -> str:
    experts, *weights = y.inputs
    expert = f.variable(f"u32({f.load(experts, at[:1])})", weights[0].shape[0])
    if not op.bits:
        return f.load(weights[0], [expert, *at[1:]])
    return unpacked_element(op, Panels(*weights), f, [expert, *at[1:]])


@builds(ExpertMatVec, multiplies=True)
def build_expert_matvec(op: ExpertMatVec, y: Tensor, kernel: Kernel) -> None:
    a, experts, words, scales, zeros, levels = y.inputs
    (rows, columns), depth, per_word, limits = y.shape, a.shape[1], 32 // op.bits, kernel.target.limits
    count, panels, length, _ = map(pin, words.shape)
    # Enough slices to fill the device, but several words for each where a column has that many.
    most = power_of_two(length / 4, min(limits.invocations // (PANEL // 4), limits.workgroup_bytes // (8 * PANEL), 64))
    slices = power_of_two(max(256 * kernel.target.device.compute_units / max(estimate(rows) * panels, 1), 16), most)
    unroll = min(pin(ceil_div(length, slices)), 4)

    kernel.reader("load_expert", experts, row=rows)
    kernel.reader("load_x", a, width=4, row=rows, depth=Tiled(depth, slices * unroll * per_word))
    for hook, part in (("load_words", words), ("load_scales", scales), ("load_zeros", zeros)):
        if part.rank:
            kernel.reader(hook, part, width=4, panel=count * panels, place=part.shape[2], column=PANEL)
    if levels.rank:
        kernel.reader("level", levels, code=levels.size)
    kernel.writer("store", width=4, row=rows, column=Tiled(columns, PANEL))
    kernel.launch(
        "expert_matvec",
        rows * panels,
        label=f"experts {rows}x{columns}x{depth} {op.bits} bits",
        operations=4 * PANEL * depth,
        fast_paths=["expert_matvec"],
        BITS=op.bits,
        PANEL=PANEL,
        PANELS=panels,
        SLICES=slices,
        UNROLL=unroll,
        WORDS=pin(ceil_div(depth, per_word)),
        WORDS_IN_BLOCK=op.block // per_word,
        zero=None if zeros.rank else scalars.literal(zeros.item, FLOAT32),
        listed=levels.rank > 0,
    )
