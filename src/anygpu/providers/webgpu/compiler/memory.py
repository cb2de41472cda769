"""Giving each storage a buffer. Scratch buffers are whole and reused by liveness, because WebGPU forbids one
buffer as both read-only and writable in a dispatch, even at different offsets."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from anygpu.graph import dims
from anygpu.graph.dims import Dim
from anygpu.providers.webgpu.compiler.kernel import Launch
from anygpu.providers.webgpu.compiler.storage import Storage


def assign_scratch(launches: Sequence[Launch], fixed: Collection[Storage]) -> tuple[dict[Storage, int], list[Dim]]:
    """Each other storage's scratch buffer, and each such buffer's size in bytes."""
    last_use = {storage: number for number, launch in enumerate(launches) for storage in launch.storages}
    assigned: dict[Storage, int] = {}
    sizes: list[Dim] = []
    present: list[int] = []  # the sizes at the current symbols, which guide the choice
    free: list[int] = []
    for number, launch in enumerate(launches):
        for storage in launch.storages:
            if storage in fixed or storage in assigned:
                continue
            needed = dims.current(storage.bytes)
            if not free:
                free.append(len(sizes))
                sizes.append(0)
                present.append(0)
            # The smallest that is large enough, or else the largest.
            _, _, chosen = min((present[slot] < needed, abs(present[slot] - needed), slot) for slot in free)
            free.remove(chosen)
            assigned[storage] = chosen
            sizes[chosen], present[chosen] = dims.maximum(sizes[chosen], storage.bytes), max(present[chosen], needed)
        free += [
            assigned[storage]
            for storage in dict.fromkeys(launch.storages)
            if storage in assigned and last_use[storage] == number
        ]
    return assigned, sizes
