"""The shapes that the matmul kernel can take, and which to use for a product."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from anygpu.providers.webgpu.compiler.target import Limits, MatrixShape


@dataclass(frozen=True)
class Tile:
    """See `matmul.wgsl`. `pages` of workgroup memory hold operands: with two, a step needs one barrier less."""

    rows: int
    columns: int
    depth: int
    thread_rows: int
    thread_columns: int
    slices: int = 1
    pages: int = 1

    def __str__(self) -> str:
        return "{}x{}x{} {}x{} s{} p{}".format(*vars(self).values())

    @property
    def threads(self) -> int:
        return self.rows // self.thread_rows * (self.columns // self.thread_columns) * self.slices

    @property
    def shared_quads(self) -> int:
        operands = self.rows * (self.depth // 4 | 1) + self.depth * self.columns // 4
        return max(operands * self.pages, self.slices * self.rows * self.columns // 4 if self.slices > 1 else 0)

    def fits(self, limits: Limits) -> bool:
        return self.threads <= limits.invocations and 16 * self.shared_quads <= limits.workgroup_bytes


@dataclass(frozen=True)
class UnitTile:
    """See `matrix_units.wgsl`. A subgroup computes a block."""

    rows: int
    columns: int
    depth: int
    block_rows: int
    block_columns: int
    pages: int = 1

    def __str__(self) -> str:
        return "{}x{}x{} units {}x{} p{}".format(*vars(self).values())

    @property
    def subgroups(self) -> int:
        return self.rows // self.block_rows * (self.columns // self.block_columns)

    @property
    def shared_quads(self) -> int:
        operands = self.rows * (self.depth // 8 + 1) + self.depth * (self.columns // 8 + 1)
        return max(operands * self.pages, self.subgroups * 16 * (self.block_columns // 4 + 1))

    def fits(self, limits: Limits, shape: MatrixShape) -> bool:
        threads = self.subgroups * shape.subgroup
        loads_divide = min(self.rows, self.columns) * self.depth // 8 % threads == 0
        even = loads_divide and threads % (self.columns // 8) == 0 and threads % (self.depth // 8) == 0
        return even and threads <= limits.invocations and 16 * self.shared_quads <= limits.workgroup_bytes


UNIT_TILES = (
    UnitTile(128, 128, 32, 64, 64, 2),
    UnitTile(128, 64, 32, 64, 32, 2),
    UnitTile(64, 64, 32, 32, 32, 2),
    UnitTile(32, 32, 32, 16, 16, 1),
)
PLAIN = Tile(4, 32, 4, 1, 4, pages=0)
# A software adapter takes seconds to compile a large tile, and runs it no faster.
COMPACT = Tile(16, 32, 4, 4, 4, pages=0)
TILES = (
    Tile(128, 128, 16, 8, 8),
    Tile(128, 64, 16, 8, 8),
    Tile(64, 64, 16, 4, 4),
    Tile(128, 32, 16, 4, 4),
    Tile(32, 32, 32, 4, 4, 2),
    Tile(32, 32, 64, 4, 4, 4),
    Tile(16, 32, 64, 4, 4, 8, 0),
    Tile(1, 32, 256, 1, 4, 32, 0),
    PLAIN,
)


class Problem(NamedTuple):
    batch: int
    rows: int
    columns: int
    depth: int


AnyTile = Tile | UnitTile


def cost(problem: Problem, tile: AnyTile, parts: int, compute_units: int) -> float:
    groups = problem.batch * parts * math.ceil(problem.rows / tile.rows) * math.ceil(problem.columns / tile.columns)
    steps = math.ceil(problem.depth / parts / tile.depth)
    if isinstance(tile, UnitTile):
        work = tile.rows * tile.columns * tile.depth / 1024 * (1 + 64 / tile.rows + 64 / tile.columns)
    else:
        reuse = 1 / tile.thread_rows + 1 / tile.thread_columns
        work = tile.rows * tile.columns * tile.depth / 128 * (1 + reuse * (2 if tile.pages else 4))
    per_unit = math.ceil(groups / compute_units)
    second_pass = 4000 + parts * problem.batch * problem.rows * problem.columns / 200
    return steps * max(work * per_unit, 500 + work) + second_pass * (parts > 1)


@lru_cache(maxsize=4096)
def ranked(
    problem: Problem, limits: Limits, compute_units: int, shape: MatrixShape | None, may_split: bool
) -> list[tuple[AnyTile, int]]:
    """Tiles, each with a number of parts that the inner axis is split into, the likeliest to be fast first."""
    tiles: list[AnyTile] = [tile for tile in TILES if tile.fits(limits)]
    tiles += [tile for tile in UNIT_TILES if shape is not None and tile.fits(limits, shape)]
    splits = (2, 3, 4, 6, 8, 9, 12, 16) if may_split else ()
    options = [
        (tile, parts)
        for tile in tiles
        for parts in (1, *(parts for parts in splits if problem.depth % (parts * tile.depth) == 0))
    ]
    return sorted(options, key=lambda option: cost(problem, option[0], option[1], compute_units))
