"""Host memory that the GPU reads and writes directly, so that a large array needs no second copy through staging.

A block is our own memory, which the driver pins. So an array in one outlives a lost device like any other. A block
serves again once the last array on it is dropped.
"""

from __future__ import annotations

import mmap
import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from anygpu.graph.dtypes import Array
from anygpu.providers.base import DeviceLost
from anygpu.providers.webgpu.runtime.adapters import Adapter
from anygpu.providers.webgpu.runtime.device import COPY_DST, COPY_SRC, Device

LEAST_BYTES = 1 << 17
_MOST_BYTES = 256 << 20  # in all
# A caller who keeps its results would otherwise pay for a new block at each run.
_MOST_OF_A_SIZE = 4


_refusing: set[Adapter] = set()  # as listed, which a device that is opened again shares with the lost one


class LostByPinning(DeviceLost):
    """Dawn takes a driver's refusal for a lost device. Nothing of the run has happened, so it can be made again."""


class _Lease:
    """The base of the arrays on a block."""

    def __init__(self, block: Block, size: int) -> None:
        self._pages = block.pages
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (block.address, False)}


@dataclass(eq=False)
class Block:
    pages: Array
    address: int
    owner: Any  # the binding's buffer
    handle: Any
    lease: Callable[[], _Lease | None] = lambda: None

    def lent(self, size: int) -> Array:
        self.lease = weakref.ref(lease := _Lease(self, size))
        return np.asarray(lease)


class Pinned:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._blocks: list[Block] = []
        self._retired: list[Block] = []  # commands in flight may still name them
        self._room = _MOST_BYTES * (device.listed not in _refusing and device.binding.pins_memory(device.native))
        if self._room:
            os.register_at_fork(before=self._retire)

    def _retire(self) -> None:
        """After a fork, some kernels give the page that we write to the child, and with it the GPU's view."""
        self._retired, self._blocks = self._retired + self._blocks, []

    def lend(self, size: int) -> tuple[Block, Array] | None:
        """A block and that many of its bytes, if one can be had."""
        capacity = 1 << (size - 1).bit_length()
        alike = [block for block in self._blocks if block.pages.size == capacity]
        block = next((block for block in alike if block.lease() is None), None)
        if block is None and len(alike) < _MOST_OF_A_SIZE:
            block = self._new(capacity)
        return None if block is None else (block, block.lent(size))

    def zeros(self, size: int) -> Array | None:
        """For the caller to fill. The device may still be writing to a free block, if a run was interrupted."""
        capacity = 1 << (size - 1).bit_length()
        block = self._new(capacity) if size >= LEAST_BYTES else None
        return None if block is None else block.lent(size)

    def holding(self, data: Array) -> tuple[Block, int] | None:
        """The block that these bytes lie in, and where, if the device can copy them from there."""
        if self._blocks:
            address = data.__array_interface__["data"][0]
            for block in self._blocks:
                if 0 <= (start := address - block.address) < block.pages.size and start % 4 == 0:
                    return block, start
        return None

    def _new(self, capacity: int) -> Block | None:
        if capacity > self._room:
            return None
        device, self._room = self._device, self._room - capacity
        try:
            pages = np.frombuffer(mmap.mmap(-1, capacity, access=mmap.ACCESS_COPY), np.uint8)
            owner = device.binding.extras.create_buffer_from_host_memory(
                device.native, pages, usage=COPY_SRC | COPY_DST
            )
        except (OSError, ValueError, device.binding.module.GPUError):  # staging does the same, only later
            self._room = 0
            _refusing.add(device.listed)
            if device.is_lost():
                raise LostByPinning(f"the device {device.adapter.name} was lost as it pinned memory") from None
            return None
        self._blocks.append(Block(pages, pages.__array_interface__["data"][0], owner, owner._internal))  # noqa: SLF001
        return self._blocks[-1]


@cache
def pinned_of(device: Device) -> Pinned:
    return Pinned(device)
