"""The shapes that the matmul kernel can take, and which to use for a product."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from anygpu.providers.webgpu.device_profile import ComputeUnit, DeviceProfile, Limits, MatrixShape
from anygpu.providers.webgpu.families import H100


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
        of_a_thread = f"{self.thread_rows}x{self.thread_columns}"
        return f"{self.rows}x{self.columns}x{self.depth} {of_a_thread} s{self.slices} p{self.pages}"

    @cached_property
    def threads(self) -> int:
        return self.rows // self.thread_rows * (self.columns // self.thread_columns) * self.slices

    @cached_property
    def is_large(self) -> bool:
        return self.thread_rows == 8 and self.slices == 1

    @cached_property
    def shared_quads(self) -> int:
        operands = self.rows * (self.depth // 4 | 1) + self.depth * self.columns // 4
        return max(operands * self.pages, self.slices * self.rows * self.columns // 4 if self.slices > 1 else 0)

    @cached_property
    def held(self) -> float:
        """The registers of a thread's sums, and of the operands that it has fetched for the next step."""
        fetched = (self.rows + self.columns) * self.depth / self.threads
        return self.thread_rows * self.thread_columns + fetched * (self.pages > 0)

    def fits(self, limits: Limits) -> bool:
        return self.threads <= limits.invocations and 16 * self.shared_quads <= limits.workgroup_bytes


class Panels(NamedTuple):
    number: int
    quads: int  # of each
    layers: int


Operands = Literal["f16", "f32", "split", "i8"]  # of "split" each f32 is two f16, and of "i8" each is a word of four


@dataclass(frozen=True)
class UnitTile:
    """See `matrix_units.wgsl`. A subgroup computes a block."""

    rows: int
    columns: int
    depth: int
    block_rows: int
    block_columns: int
    pages: int = 1
    operands: Operands = "f16"
    pack: int = 8  # the operands in 16 bytes of workgroup memory

    def __str__(self) -> str:
        kind = "split units" if self.split else "units"
        return f"{self.rows}x{self.columns}x{self.depth} {kind} {self.block_rows}x{self.block_columns} p{self.pages}"

    @cached_property
    def split(self) -> bool:
        return self.operands == "split"

    @cached_property
    def subgroups(self) -> int:
        return self.rows // self.block_rows * (self.columns // self.block_columns)

    @cached_property
    def panels(self) -> Panels:
        """The division of workgroup memory that wastes least. In the end each subgroup's results take a panel."""
        pitch, of_results = self.depth // self.pack + 1, 16 * (self.block_columns // 4 + 1)
        divisions = []
        for layers in (1,) if self.operands == "i8" else (1, 2):
            page = self.rows // self.block_rows + layers * self.columns // self.block_columns
            of_b = self.depth // layers * (self.block_columns // self.pack + 1)
            quads = max(self.block_rows * pitch, self.block_columns * pitch if self.operands == "i8" else of_b)
            number = max(page * (self.pages + self.split), self.subgroups)
            divisions.append(Panels(number, max(quads, of_results), layers))
        return min(divisions, key=lambda panels: panels.number * panels.quads)

    @cached_property
    def shared_quads(self) -> int:
        return self.panels.number * self.panels.quads + self.split * (self.rows + self.columns) // 2

    def shape_on(self, device: DeviceProfile) -> MatrixShape:
        shape = device.byte_shape if self.operands == "i8" else device.matrix_shape
        assert shape is not None
        return shape

    def held(self, subgroup: int) -> float:
        """As `Tile.held`."""
        fetched = (self.rows + self.columns) * self.depth / (subgroup * self.subgroups) * 4 / self.pack
        return (self.block_rows * self.block_columns / subgroup + fetched) * (1 + self.split) + 20 * self.split

    def fits(self, device: DeviceProfile) -> bool:
        limits, shape = device.limits, device.byte_shape if self.operands == "i8" else device.matrix_shape
        if shape is None or shape.operands != ("f16" if self.split else self.operands):
            return False
        if self.operands == "i8" and self.pack != min(shape.depth // 4, 4):
            return False
        threads = self.subgroups * shape.subgroup
        loads_divide = min(self.rows, self.columns) * self.depth // self.pack % threads == 0
        even = all(threads % size == 0 for size in (self.columns // self.pack, self.depth // self.pack))
        # Dawn wants a multiple of the greatest subgroup size, whichever is demanded.
        whole = threads % device.subgroup_sizes[1] == 0 and shape.rows * self.block_columns // 4 % shape.subgroup == 0
        small = threads <= limits.invocations and 16 * self.shared_quads <= limits.workgroup_bytes
        # The threads that share a row of A are in one subgroup, and a thread's results are in one quad of columns.
        in_subgroups = shape.subgroup % (self.depth // self.pack) == 0 == shape.subgroup % (self.block_columns // 4)
        return loads_divide and even and whole and small and (in_subgroups or not self.split)


UNIT_TILES = (
    UnitTile(128, 128, 64, 32, 64),
    UnitTile(128, 128, 32, 64, 64),
    UnitTile(128, 64, 64, 32, 64),
    UnitTile(128, 64, 64, 32, 32),
    UnitTile(64, 64, 64, 32, 32),
    UnitTile(64, 64, 32, 32, 32),
    UnitTile(32, 64, 64, 16, 32, 2),
    UnitTile(32, 32, 64, 16, 16, 2),
    UnitTile(32, 32, 32, 16, 16),
)
SPLIT_TILES = (
    UnitTile(128, 128, 32, 32, 32, operands="split"),
    UnitTile(128, 64, 32, 32, 32, operands="split"),
    UnitTile(64, 128, 32, 32, 32, operands="split"),
    UnitTile(64, 64, 32, 32, 32, operands="split"),
    UnitTile(32, 32, 32, 16, 16, operands="split"),
)
# The units truncate their sums. On an H100, 768 terms of one sign come out 4e-6 too small, and 4,608 terms 3e-5.
_LONGEST_SPLIT_SUM = 2048
F32_UNIT_TILES = (
    UnitTile(64, 64, 16, 32, 32, operands="f32", pack=4),
    UnitTile(32, 64, 32, 16, 32, operands="f32", pack=4),
    UnitTile(32, 32, 32, 16, 16, operands="f32", pack=4),
)
BYTE_TILES = (
    UnitTile(128, 128, 32, 32, 64, operands="i8", pack=4),
    UnitTile(128, 128, 16, 64, 64, operands="i8", pack=4),
    UnitTile(128, 64, 32, 32, 32, operands="i8", pack=4),
    UnitTile(64, 64, 32, 32, 32, operands="i8", pack=4),
    UnitTile(64, 64, 16, 32, 32, operands="i8", pack=4),
    UnitTile(32, 32, 32, 16, 16, 2, operands="i8", pack=4),
    UnitTile(32, 32, 8, 16, 16, operands="i8", pack=2),
)
PLAIN = Tile(4, 16, 4, 1, 4, pages=0)
# A software adapter takes seconds to compile a large tile, and runs it no faster.
COMPACT = Tile(16, 32, 4, 4, 4, pages=0)
# On an H100 these won 2 of 186 products, and were often far slower than `cost` says. They are for tuning other GPUs.
_SELDOM_BEST = (Tile(64, 64, 16, 8, 4, pages=2), Tile(64, 64, 16, 8, 8), Tile(64, 64, 32, 8, 8, 2))
TILES = (
    Tile(64, 128, 16, 8, 8),
    Tile(128, 64, 16, 8, 8),
    Tile(128, 32, 16, 8, 4),
    Tile(64, 64, 16, 8, 4),
    Tile(64, 32, 16, 4, 4),
    Tile(32, 64, 32, 4, 8, 2),
    Tile(32, 32, 32, 4, 4, 2),
    Tile(32, 32, 64, 4, 4, 4),
    Tile(16, 32, 32, 4, 4, 8, 0),
    Tile(8, 32, 64, 4, 4, 16, 0),
    Tile(1, 16, 256, 1, 4, 64, 0),
    Tile(1, 64, 128, 1, 4, 16, 0),
    Tile(1, 32, 32, 1, 4, 8, 0),
    PLAIN,
    *_SELDOM_BEST,
)


class Problem(NamedTuple):
    batch: int
    rows: int
    columns: int
    depth: int


AnyTile = Tile | UnitTile
_INDEX_REGISTERS = 16


def stand_in_for(tile: AnyTile, limits: Limits) -> Tile | None:
    """A small tile that divides this one. NVIDIA's driver compiles it 3 times as soon as a large one, and 9 times as
    soon as one on the matrix units."""
    if isinstance(tile, Tile):
        return Tile(64, 32, tile.depth, 4, 4) if tile.is_large else None
    small = Tile(32, 32, tile.depth, 4, 4, max(tile.depth // 16, 1))
    return small if small.fits(limits) else None


def cost(problem: Problem, tile: AnyTile, parts: int, device: DeviceProfile, *, unpacks: bool = False) -> float:
    """Microseconds, roughly: a compute unit is either busy, or waiting for loads with too few workgroups to hide it.

    The constants are fits to timings on an H100: for register tiles, of 13 candidates for each of 186 products and
    convolutions inside 15 models. A model's products then take on average 3% longer than with the fastest of each.
    Another device's times are those in proportion to its rates.
    `unpacks` says that each load of the second operand dequantises it; that term is an estimate from its arithmetic.
    """
    unit, edges = device.unit, 1 / tile.rows + 1 / tile.columns
    if isinstance(tile, UnitTile):
        subgroup = tile.shape_on(device).subgroup
        threads, registers = subgroup * tile.subgroups, tile.held(subgroup) + 48
        # Operands of f32 are taken to be fetched and multiplied as fast as in a register tile.
        slowness = H100.unit.matrix_speed / (1 if tile.operands == "f32" else unit.matrix_speed)
        per_product, per_result = 4e-7 * slowness + (2.89e-5 if tile.operands == "f32" else 6e-5) * edges, 1.9e-4
        step_latency, latency_per_product, start = 0.17, min(1.3e-4 * slowness, 9.4e-4), 1.3
        per_product += 6e-7 * (tile.operands != "f32" and tile.rows * tile.columns <= 4096)
        if tile.operands == "i8":
            per_product, latency_per_product = 2 * per_product, 2 * latency_per_product
        if tile.split:
            per_product, latency_per_product = 1e-6 * slowness + 8e-5 * edges, 3 * latency_per_product
            step_latency, start = 0.6, 6.0
    else:
        threads, registers = tile.threads, tile.held + 80
        reloads = (1 / tile.thread_rows + 1 / tile.thread_columns) * (2.83e-6 if tile.pages else 7.6e-7)
        unpacking = unpacks * 4e-5 / (tile.rows if tile.pages else tile.thread_rows)
        per_product, per_result = 4.94e-6 + reloads + 2.89e-5 * edges + unpacking, 5.56e-5 * tile.slices
        step_latency, latency_per_product, start = 0.2, 9.4e-4, 0.0
    by_registers = unit.registers // (min(registers, unit.thread_registers) * threads)
    by_memory = unit.workgroup_bytes // 16 // max(tile.shared_quads, 1)
    resident = max(1, min(by_registers, by_memory, unit.threads // threads))

    groups = parts * _workgroups(problem, tile)
    per_unit, steps = math.ceil(groups / device.compute_units), math.ceil(problem.depth / parts / tile.depth)
    results = tile.rows * tile.columns
    busy = per_unit * results * (steps * tile.depth * per_product + per_result)
    step = step_latency + results * tile.depth / threads * latency_per_product
    waiting = math.ceil(per_unit / resident) * (steps * step + start)
    pace = (H100.flops / H100.compute_units) / (device.flops / device.compute_units)
    per_sum = 1.5e-6 * (H100.bandwidth / device.bandwidth)
    second_pass = 2.4 * pace + per_sum * parts * problem.batch * problem.rows * problem.columns
    return math.hypot(busy, waiting) * pace + second_pass * (parts > 1)


def lacking(tile: AnyTile, device: DeviceProfile) -> float:
    """How many registers a thread would spill. Mesa's compiler for an M1 takes up to 15 more than are counted here."""
    if isinstance(tile, UnitTile):
        shape = tile.shape_on(device)
        in_a_register = {"f16": 2, "f32": 1, "i8": 4}[shape.operands]
        fragments = (tile.block_rows + shape.columns) * shape.depth / shape.subgroup / in_a_register
        needed = tile.held(shape.subgroup) + fragments
    else:
        needed = tile.held + 4 * tile.thread_rows + tile.thread_columns
    return max(needed + _INDEX_REGISTERS - device.unit.thread_registers, 0)


def _workgroups(problem: Problem, tile: AnyTile) -> int:
    return problem.batch * math.ceil(problem.rows / tile.rows) * math.ceil(problem.columns / tile.columns)


def _handicapped(problem: Problem, tile: AnyTile, parts: int, device: DeviceProfile, unpacks: bool) -> float:
    # Splitting such a product gains a few percent at best, and takes several times its result's memory.
    fills_device = _workgroups(problem, tile) >= 4 * device.compute_units
    unwanted = tile in _SELDOM_BEST or (parts > 1 and fills_device)
    # A tile that spills stays a candidate for tuning, and for a device on which they all do.
    spilling = 2 + spills / 8 if (spills := lacking(tile, device)) else 1
    handicap = 1.3 if unwanted else 1
    if isinstance(tile, UnitTile) and tile.split:
        # Inside models, a small tile lost to its rival wherever `cost` had it gain less than a third.
        handicap = 1.18 if tile.rows * tile.columns > 4096 else 1.5
        if device.unit.matrix_speed <= ComputeUnit().matrix_speed:  # a guess, by which three products could lose much
            handicap = 3
    elif isinstance(tile, UnitTile) and tile.operands == "f16" and tile.rows > tile.columns:
        handicap *= 1 if problem.columns % tile.rows else 1.15  # a square tile without waste beats what `cost` says
    return cost(problem, tile, parts, device, unpacks=unpacks) * handicap * spilling


@lru_cache(maxsize=4096)
def ranked(
    problem: Problem, device: DeviceProfile, *, on_units: Operands | None, may_split: bool, unpacks: bool
) -> list[tuple[AnyTile, int]]:
    """Tiles, each with a number of parts that the inner axis is split into, the likeliest to be fast first."""
    tiles: list[AnyTile] = [tile for tile in TILES if tile.fits(device.limits)]
    for_units = (*UNIT_TILES, *SPLIT_TILES, *F32_UNIT_TILES, *BYTE_TILES)
    tiles += [tile for tile in for_units if tile.operands == on_units and tile.fits(device)]
    splits = (2, 3, 4, 6, 8, 9, 12, 16) if may_split else ()
    scores = {}
    for tile in tiles:
        counts = [1, *(parts for parts in splits if problem.depth % (parts * tile.depth) == 0)]
        if isinstance(tile, UnitTile) and tile.split:
            counts = [parts for parts in counts if problem.depth <= parts * _LONGEST_SPLIT_SUM]
        costs = sorted((_handicapped(problem, tile, parts, device, unpacks), parts) for parts in counts)
        # A tile's further splits move back, so that tuning tries several tiles among its first few candidates.
        for place, (microseconds, parts) in enumerate(costs):
            scores[tile, parts] = microseconds * 1.1**place
    return sorted(scores, key=scores.__getitem__)
