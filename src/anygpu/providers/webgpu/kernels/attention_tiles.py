"""The shapes that the flash attention kernel can take, and which to use."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from anygpu.providers.webgpu.device_profile import DeviceProfile, Limits, MatrixShape
from anygpu.providers.webgpu.families import H100

_MOST_HELD_QUADS = 36  # beyond it, no GPU has the registers


class Problem(NamedTuple):
    matrices: int  # batch times heads
    queries: int
    keys: int
    depth_quads: int
    value_quads: int


@dataclass(frozen=True)
class Tile:
    """See `attention_flash.wgsl`. A step takes four keys for each of a query's threads."""

    rows: int
    thread_rows: int
    query_threads: int
    unroll: int = 2

    def __str__(self) -> str:
        return f"{self.rows}x{self.keys} t{self.thread_rows} u{self.unroll}"

    @property
    def keys(self) -> int:
        return 4 * self.query_threads

    @property
    def threads(self) -> int:
        return self.rows // self.thread_rows * self.query_threads

    def result_quads(self, problem: Problem) -> int:
        """Of each query, in one thread."""
        return math.ceil(problem.value_quads / self.query_threads)

    def held_quads(self, problem: Problem) -> int:
        """A thread's sums, and the keys or values that it has fetched."""
        widest = max(problem.depth_quads | 1, self.result_quads(problem) * self.query_threads)
        return self.thread_rows * self.result_quads(problem) + self.keys * widest // self.threads

    def registers(self, problem: Problem) -> int:
        """A fit to what Mesa's compiler for an M1 takes, for 9 tiles with heads of 32, 64 and 128."""
        return 5 * self.held_quads(problem) + 16 * self.thread_rows + self.keys // 2 + 8

    def fits(self, problem: Problem, limits: Limits) -> bool:
        pitch, width = problem.depth_quads | 1, self.result_quads(problem) * self.query_threads
        weights = self.rows * (self.query_threads + (self.query_threads >= 8))
        exchange = self.threads * math.ceil(self.thread_rows / 4)
        quads = self.rows * pitch + self.keys * max(pitch, width) + weights + exchange + 2
        small = 16 * quads <= limits.workgroup_bytes and self.threads <= limits.invocations
        return small and self.held_quads(problem) <= _MOST_HELD_QUADS


@dataclass(frozen=True)
class UnitTile:
    """See `attention_units.wgsl`. The head sizes are padded to whole fragments."""

    rows: int
    keys: int
    depth: int
    width: int

    def __str__(self) -> str:
        return f"{self.rows}x{self.keys} units"

    @property
    def shared_bytes(self) -> int:
        narrow = max(self.rows, self.keys) * (max(self.depth, self.keys) + 8) + self.keys * (self.width + 8)
        return 2 * narrow + 4 * self.rows * (max(self.width, self.keys) + 4) + 32

    def registers(self, shape: MatrixShape) -> float:
        """A thread's share of its subgroup's queries, scores and sums, and of the fetched keys and values."""
        fetched = self.keys * (self.depth + self.width) / 2 / (self.rows // shape.rows)
        return (shape.rows * (self.depth / 2 + self.keys + self.width) + fetched) / shape.subgroup


def _budget(device: DeviceProfile) -> float:
    """The tiles and their order come from timings on an H100, so they stand wherever a thread has its registers."""
    own = device.unit.thread_registers
    return own if own < H100.unit.thread_registers else math.inf


def unit_tiles(problem: Problem, device: DeviceProfile) -> list[tuple[UnitTile, int]]:
    """The likeliest to be fast first, each with a number of parts."""
    shape, limits = device.matrix_shape, device.limits
    if shape is None or shape.subgroup % shape.rows or shape.columns % 8 or shape.depth % 8:
        return []
    unit = math.lcm(shape.columns, shape.depth, 8 * shape.subgroup // shape.rows)
    depth, width = (math.ceil(4 * quads / unit) * unit for quads in (problem.depth_quads, problem.value_quads))
    found = []
    for subgroups, fragments in ((4, 4), (4, 2), (2, 4), (2, 2)):
        tile = UnitTile(subgroups * shape.rows, math.lcm(fragments * shape.depth, unit), depth, width)
        threads = subgroups * shape.subgroup
        whole = threads % device.subgroup_sizes[1] == 0  # as Dawn wants, whichever size is demanded
        small = tile.shared_bytes <= limits.workgroup_bytes and threads <= limits.invocations
        if whole and small and device.unit.matrix_registers * tile.registers(shape) <= _budget(device):
            groups = problem.matrices * math.ceil(problem.queries / tile.rows)
            found.append((tile, max(min(4 * device.compute_units // groups, problem.keys // 512), 1)))
    return found


# A software adapter takes seconds to compile a large tile, and runs it no faster.
COMPACT = Tile(16, 2, 4, 1)
# The quickest on an H100, by how many workgroups there are. Microseconds there, for heads of 64:
FEW = Tile(16, 2, 16)  # 12 x 128 tokens: 8.1, against 11.8 for MANY
SOME = Tile(32, 4, 16)  # 12 x 197: 16.4, against 22.1 for FEW
MANY = Tile(32, 2, 8)  # 384 x 128: 89.5, against 97.6 for LONG. With eight rows a thread, too few warps fit: 134
LONG = Tile(32, 4, 8)  # 6 x 1,500 in five parts: 179, against 210 in two
TILES = (MANY, LONG, SOME, FEW, Tile(64, 4, 8), Tile(16, 2, 8), Tile(32, 4, 4), Tile(16, 1, 4), Tile(8, 1, 4))
# For GPUs with few registers: one query a thread, and many threads to share the fetching.
LEAN = (Tile(32, 1, 8), Tile(16, 1, 8))
_LEAST_PART = 300  # keys. 12 x 512 took a fifth longer in two parts than in one


def ranked(problem: Problem, device: DeviceProfile) -> list[tuple[Tile, int]]:
    """The likeliest to be fast first, each with a number of parts that the keys are divided into."""
    groups, compute_units = problem.matrices * math.ceil(problem.queries / 32), device.compute_units
    parts = max(min(12 * compute_units // groups, problem.keys // _LEAST_PART), 1)
    if groups * parts <= compute_units:
        best = FEW if 2 * groups * parts <= compute_units else SOME
    else:
        best = MANY if problem.keys <= _LEAST_PART else LONG
    tiles = [tile for tile in dict.fromkeys([best, *TILES]) if tile.fits(problem, device.limits)]

    def lacking(tile: Tile) -> float:
        return max(tile.registers(problem) - _budget(device), 0)

    if tiles and lacking(tiles[0]):
        tiles += [tile for tile in LEAN if tile.fits(problem, device.limits)]
        tiles.sort(key=lambda tile: (lacking(tile), tile.thread_rows == 1 and tile not in LEAN))
    return [(tile, count) for count in dict.fromkeys([parts, 1]) for tile in tiles]


@dataclass(frozen=True)
class DecodingTile:
    """See `attention_decode.wgsl`. Long caches are divided until each compute unit has `waves` workgroups."""

    slices: int
    slice_keys: int
    waves: int

    def __str__(self) -> str:
        return f"{self.slices}x{self.slice_keys} w{self.waves}"

    @property
    def keys(self) -> int:
        return self.slices * self.slice_keys

    def fits(self, depth_quads: int, value_quads: int, limits: Limits) -> bool:
        threads = self.slices * value_quads
        shared = 4 * self.keys * (value_quads + 2) + 16 * (threads + self.slices + 2 * depth_quads + value_quads + 4)
        return threads <= limits.invocations and shared <= limits.workgroup_bytes


def decoding_tiles(depth_quads: int, value_quads: int, device: DeviceProfile) -> list[DecodingTile]:
    """The likeliest to be fast first. On an H100, 128 threads gain 4 us on 8,192 keys, and lose 1 us on few."""
    lane_quads = math.ceil(depth_quads / value_quads) + 1
    tiles = [
        DecodingTile(max(min(threads // value_quads, 32), 1), max(min(held // lane_quads, value_quads), 1), waves)
        for threads in ((32,) if device.is_software else (256, 512, 128, 64))
        for held in ((8,) if device.is_software else (16, 8))
        for waves in (4, 8)
    ]
    return [tile for tile in dict.fromkeys(tiles) if tile.fits(depth_quads, value_quads, device.limits)]
