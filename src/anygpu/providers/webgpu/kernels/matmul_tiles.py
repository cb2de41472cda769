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
    UnitTile(128, 128, 64, 32, 64),
    UnitTile(128, 128, 32, 64, 64),
    UnitTile(64, 64, 64, 32, 32),
    UnitTile(64, 64, 32, 32, 32),
    UnitTile(32, 64, 64, 16, 32, 2),
    UnitTile(32, 32, 64, 16, 16, 2),
    UnitTile(32, 32, 32, 16, 16),
)
PLAIN = Tile(4, 16, 4, 1, 4, pages=0)
# A software adapter takes seconds to compile a large tile, and runs it no faster.
COMPACT = Tile(16, 32, 4, 4, 4, pages=0)
TILES = (
    Tile(64, 128, 16, 8, 8),
    Tile(128, 64, 16, 8, 8),
    Tile(128, 32, 16, 8, 4),
    Tile(64, 64, 16, 8, 4, pages=2),
    Tile(64, 64, 16, 8, 8),
    Tile(64, 64, 32, 8, 8, 2),
    Tile(32, 32, 32, 4, 4, 2),
    Tile(32, 32, 64, 4, 4, 4),
    Tile(16, 32, 32, 4, 4, 8, 0),
    Tile(8, 32, 64, 4, 4, 16, 0),
    Tile(1, 16, 256, 1, 4, 64, 0),
    Tile(1, 64, 128, 1, 4, 16, 0),
    Tile(1, 32, 32, 1, 4, 8, 0),
    PLAIN,
)


class Problem(NamedTuple):
    batch: int
    rows: int
    columns: int
    depth: int


AnyTile = Tile | UnitTile


def cost(problem: Problem, tile: AnyTile, parts: int, compute_units: int) -> float:
    """Microseconds, roughly: a compute unit is either busy, or waiting for loads with too few workgroups to hide it.

    The constants are a fit to timings of about 40 tiles on 45 products and convolutions on an H100, where the tile
    that comes first is on average within 5% of the fastest.
    """
    edges = 1 / tile.rows + 1 / tile.columns
    if isinstance(tile, UnitTile):
        threads, held = 32 * tile.subgroups, tile.block_rows * tile.block_columns / 32
        fetched = (tile.rows + tile.columns) * tile.depth / threads / 2
        per_product, per_result = 4e-7 + 6e-5 * edges, 1.9e-4
        step_latency, latency_per_product, start = 0.17, 1.3e-4, 1.3
    else:
        threads, held = tile.threads, tile.thread_rows * tile.thread_columns
        fetched = (tile.rows + tile.columns) * tile.depth / threads * (tile.pages > 0)
        reloads = (1 / tile.thread_rows + 1 / tile.thread_columns) * (3.6e-6 if tile.pages else 5.2e-6)
        per_product, per_result = 4.8e-6 + reloads + 3.9e-5 * edges, 5e-5 * tile.slices
        step_latency, latency_per_product, start = 0.22, 2.5e-4, 0.0
    by_registers = 65536 // ((held + fetched + 48) * threads)
    resident = max(1, min(by_registers, 6400 // max(tile.shared_quads, 1), 2048 // threads))

    groups = problem.batch * parts * math.ceil(problem.rows / tile.rows) * math.ceil(problem.columns / tile.columns)
    per_unit, steps = math.ceil(groups / compute_units), math.ceil(problem.depth / parts / tile.depth)
    results = tile.rows * tile.columns
    busy = per_unit * results * (steps * tile.depth * per_product + per_result)
    step = step_latency + results * tile.depth / threads * latency_per_product
    waiting = math.ceil(per_unit / resident) * (steps * step + start)
    second_pass = 2.4 + 1.5e-6 * parts * problem.batch * problem.rows * problem.columns
    return math.hypot(busy, waiting) + second_pass * (parts > 1)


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
