"""Matrix products. Convolutions come here too, as products with an im2col view."""

from __future__ import annotations

from typing import Any, cast

from anygpu.graph import dims
from anygpu.graph.dims import Shape, ceil_div, estimate, product, same
from anygpu.graph.dtypes import FLOAT16, DType, accumulator, is_float
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Primitive
from anygpu.graph.primitives.movement import Reshape
from anygpu.graph.primitives.products import MatMul
from anygpu.graph.rewrites.registry import rewrite
from anygpu.graph.tensor import Tensor
from anygpu.providers.webgpu.compiler.kernel import Kernel, StandIn, Tiled
from anygpu.providers.webgpu.compiler.registry import REPEATABLE, builds, lowers
from anygpu.providers.webgpu.kernels.fragments import fragment_parameters
from anygpu.providers.webgpu.kernels.matmul_tiles import (
    COMPACT,
    PLAIN,
    AnyTile,
    Operands,
    Problem,
    Tile,
    UnitTile,
    ranked,
    stand_in_for,
)
from anygpu.providers.webgpu.kernels.packed_weights import packed_loader
from anygpu.providers.webgpu.target import Target

# Characters of library code, such as GELU or rounding to f16. On an H100 a loop over such an epilogue compiles a
# fifth sooner and runs as fast. With a short one it was up to 8% slower.
_LONG_EPILOGUE = 400


@immutable
class TiledMatMul(Primitive):
    """[batch, rows, depth] times [batch, depth, columns], summed in f32.

    Operands of int32 are words of four int8 each, whose products are summed in int32. For the matrix units, the
    second is then [batch, columns, depth].
    """

    tile: AnyTile
    dtype: DType

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        a, b = inputs
        return (*a.shape[:2], b.shape[1 if _takes_columns(self.tile) else 2]), self.dtype


@lowers(MatMul, when=lambda y: is_float(y.dtype))
def lower_matmul(op: MatMul, y: Tensor, target: Target) -> Tensor:
    return product_of(y.inputs[0], y.inputs[1], y.shape, target)


def product_of(a: Tensor, b: Tensor, shape: Shape, target: Target) -> Tensor:
    depth, columns = b.shape[-2:]
    if all(same(size, 1) for size in b.shape[:-2]):
        a, b = a.reshape([1, product(a.shape[:-1]), depth]), b.reshape([1, depth, columns])
    else:
        batch = shape[:-2]
        a, b = (x.broadcast((*batch, 1, 1)).reshape([product(batch), *x.shape[-2:]]) for x in (a, b))
    return batched_product(a, b, target).reshape(shape)


def batched_product(a: Tensor, b: Tensor, target: Target) -> Tensor:
    (batch, rows, depth), columns = a.shape, b.shape[2]
    tile: AnyTile = PLAIN
    parts = 1
    if target.uses("tiled_matmul"):
        problem = Problem(*map(estimate, (batch, rows, columns, depth)))
        may_split = target.uses("split_k") and dims.is_static([depth]) and not same(depth, 0)
        unpacks = type((b.inputs[0] if isinstance(b.op, Reshape) else b).op) in REPEATABLE
        on_units = _operands_on_units(a, target)
        options = ranked(problem, target.device, on_units=on_units, may_split=may_split, unpacks=unpacks)
        if target.device.is_software:
            options = [(COMPACT, 1), *options]
        name = "matmul {}x{}x{}x{} {}".format(*problem, a.dtype.name)
        tile, parts = target.choose(name, {f"{tile} k{parts}": (tile, parts) for tile, parts in options})
    if _takes_halves(tile) and b.is_constant:
        b = b.cast(FLOAT16)  # it would be rounded at every load
    if parts == 1:
        return _tiled(a, b, tile, a.dtype)
    return _in_parts(a, b, tile, parts)


def _operands_on_units(a: Tensor, target: Target) -> Operands | None:
    if (shape := target.matrix_units_for(a.dtype)) is not None:
        return cast(Operands, shape.operands)
    return "split" if target.splits_operands(a.dtype) and dims.is_static(a.shape[2:]) else None


def _tiled(a: Tensor, b: Tensor, tile: AnyTile, dtype: DType) -> Tensor:
    return a.then(TiledMatMul(tile, dtype), b.transpose() if _takes_columns(tile) else b)


def _takes_columns(tile: AnyTile) -> bool:
    return isinstance(tile, UnitTile) and tile.operands == "i8"


def _takes_halves(tile: AnyTile) -> bool:
    return isinstance(tile, UnitTile) and tile.operands == "f16"


@rewrite("split_k")
def _in_parts(a: Tensor, b: Tensor, tile: AnyTile, parts: int) -> Tensor:
    """The parts are further batches. Adding them up is generated code, so it fuses into whatever comes next.

    The depth is fixed and `parts` divides it. The partial sums are kept in the type that a whole sum is computed in.
    """
    (batch, rows, depth), columns = a.shape, b.shape[2]
    span = depth // parts
    a_parts = a.reshape([batch, rows, parts, span]).permute([0, 2, 1, 3]).reshape([batch * parts, rows, span])
    partial = _tiled(a_parts, b.reshape([batch * parts, span, columns]), tile, accumulator(a.dtype))
    return partial.reshape([batch, parts, rows, columns]).reduce("sum", [1], keep=False).cast(a.dtype)


@builds(TiledMatMul, multiplies=True, takes_unrounded=lambda op: not _takes_halves(op.tile))
def build_matmul(op: TiledMatMul, y: Tensor, kernel: Kernel) -> None:
    (a, b), tile = y.inputs, op.tile
    batch, rows, columns = y.shape
    row, column = Tiled(rows, tile.rows), Tiled(columns, tile.columns)
    steps = ceil_div(a.shape[2], tile.depth)
    depth = Tiled(a.shape[2], tile.depth)
    rounded = a.dtype == FLOAT16 and not any(map(kernel.reads_unrounded, (a, b)))
    halves = _takes_halves(tile) if isinstance(tile, UnitTile) else rounded and tile.pages > 0
    kernel.reader("load_a", a, width=4, halves=halves, batch=batch, row=row._replace(filled=False), depth=depth)
    packed = packed_loader(b, tile, kernel) if isinstance(tile, UnitTile) and halves else None
    across = column._replace(filled=False)
    if _takes_columns(tile):
        kernel.reader("load_b", b, width=4, batch=batch, column=across, depth=depth)
    elif packed is None:
        kernel.reader("load_b", b, width=4, halves=halves, batch=batch, depth=depth, column=across)
    row_tiles, column_tiles = ceil_div(rows, tile.rows), ceil_div(columns, tile.columns)
    workgroups, label = batch * row_tiles * column_tiles, f"matmul {batch}x{rows}x{columns}x{a.shape[2]} ({tile})"
    common: dict[str, Any] = {
        "operations": 2 * tile.rows * tile.columns * tile.depth * steps,
        "row_tiles": kernel.size(row_tiles),
        "column_tiles": kernel.size(column_tiles),
    }
    if isinstance(tile, UnitTile):
        kernel.split_writer("finish", "store_finished", width=4, batch=batch, row=row, column=column)
        loader = "packed" if packed else {"split": "split", "i8": "bytes"}.get(tile.operands, "plain")
        kernel.launch(
            "matrix_units",
            workgroups,
            label=label,
            fast_paths=[*["split_operands"] * tile.split, "matrix_units", "tiled_matmul"],
            LOADER=loader,
            checked_as="" if loader == "plain" else f"units_{loader}",
            ROWS=tile.rows,
            COLUMNS=tile.columns,
            DEPTH=tile.depth,
            PAGES=tile.pages,
            BLOCK_ROWS=tile.block_rows,
            BLOCK_COLUMNS=tile.block_columns,
            PANELS=tile.panels.number,
            PACK=tile.pack,
            PANEL_PACKS=tile.panels.quads,
            LAYERS=tile.panels.layers,
            # Given a constant, NVIDIA's driver takes twice as long to compile this, and it runs no faster.
            steps=kernel.uniform(steps),
            **fragment_parameters(kernel.target, tile.shape_on(kernel.target.device)),
            **(packed or {}),
            opaque_zero=kernel.uniform(0) if tile.split else None,
            stand_in=None if packed else _stand_in(tile, kernel.target, a.dtype, halves),
            **common,
        )
    else:
        kernel.writer("store", width=4, batch=batch, row=row, column=column)
        loops = tile.is_large and kernel.epilogue_size() > _LONG_EPILOGUE
        kernel.launch(
            "matmul",
            workgroups,
            label=label,
            fast_paths=["tiled_matmul"] if is_float(a.dtype) else ["packed_dot", "tiled_matmul"],
            checked_as="large_tiles" if tile.is_large and is_float(a.dtype) else "",
            steps=kernel.size(steps),
            looped_rows=kernel.uniform(tile.thread_rows) if loops else None,
            stand_in=_stand_in(tile, kernel.target, a.dtype, halves),
            **_in_registers(tile, kernel.target, a.dtype, halves),
            **common,
        )


def _in_registers(tile: Tile, target: Target, dtype: DType, halves: bool) -> dict[str, Any]:
    return {
        "ROWS": tile.rows,
        "COLUMNS": tile.columns,
        "DEPTH": tile.depth,
        "PAGES": tile.pages,
        "THREAD_ROWS": tile.thread_rows,
        "THREAD_COLUMNS": tile.thread_columns,
        "SLICES": tile.slices,
        "SHARED_QUADS": tile.shared_quads,
        "scalar": "f32" if is_float(dtype) else "i32",
        "halves": halves,
        "rolled": target.wants_short_code,
    }


def _stand_in(tile: AnyTile, target: Target, dtype: DType, halves: bool) -> StandIn | None:
    if not is_float(dtype) or (small := stand_in_for(tile, target.limits)) is None:
        return None
    own = {
        "covers": (tile.rows // small.rows, tile.columns // small.columns),
        "stores_finished": isinstance(tile, UnitTile),
        "looped_rows": None,
    }
    return StandIn("matmul", ["tiled_matmul"], _in_registers(small, target, dtype, halves) | own)
