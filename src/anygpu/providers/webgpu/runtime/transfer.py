"""Moving arrays between the host and a device."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from anygpu.graph.dtypes import Array, DType
from anygpu.providers.webgpu.runtime.device import COPY_DST, COPY_SRC, MAP_READ, MAP_WRITE, Buffer, Device

# Below this, the queue's own write is quicker than a staging buffer and a command buffer.
_SMALL = 1 << 18
_CHUNK = 2 << 20
_MOST_CHUNKS = 32
# One thread copies 3 to 10 GB/s, far less than the bus takes. Handing work to a thread costs about 80 µs.
_WORTH_A_THREAD = 1 << 20
_COPY_THREADS = min(12, os.cpu_count() or 1)


@cache
def workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_COPY_THREADS, "anygpu-copy")


def as_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def copy_bytes(destination: Array, source: Array) -> None:
    parts = min(_COPY_THREADS, source.size // _WORTH_A_THREAD)
    if parts < 2:
        destination[:] = source
        return
    pairs = list(zip(np.array_split(destination, parts), np.array_split(source, parts)))
    others = [workers().submit(np.copyto, *pair) for pair in pairs[1:]]
    try:
        np.copyto(*pairs[0])
    finally:  # the memory may be a mapping, which must outlive the copies
        for other in others:
            other.result()


class Transfers:
    """Holds the staging buffers, which are slow to make."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._chunks: deque[Buffer] = deque()  # mapped, or about to be; the oldest first
        self._readback: Buffer | None = None

    def upload(self, buffer: Buffer, array: Array) -> None:
        data = as_bytes(array)
        if data.size < _SMALL:
            if data.size:
                self._device.write(buffer, np.pad(data, (0, -data.size % 4)) if data.size % 4 else data)
            return
        # The device takes each chunk while later ones are still being filled.
        for start in range(0, data.size, _CHUNK * _MOST_CHUNKS):
            offsets = range(start, min(start + _CHUNK * _MOST_CHUNKS, data.size), _CHUNK)
            pieces = [data[offset : offset + _CHUNK] for offset in offsets]
            chunks = [self._chunk() for _ in pieces]
            views = [chunk.mapped(_CHUNK, writable=True)[: piece.size] for chunk, piece in zip(chunks, pieces)]
            copies = [workers().submit(np.copyto, *pair) for pair in zip(views[1:], pieces[1:])]
            try:
                views[0][:] = pieces[0]
                self._send(chunks[0], buffer, start, pieces[0].size)
                for chunk, copy, offset, piece in zip(chunks[1:], copies, offsets[1:], pieces[1:]):
                    copy.result()
                    self._send(chunk, buffer, offset, piece.size)
            finally:
                for copy in copies:
                    copy.result()

    def _chunk(self) -> Buffer:
        if self._chunks:
            return self._chunks.popleft()
        return Buffer(self._device, _CHUNK, MAP_WRITE | COPY_SRC, mapped=True)

    def _send(self, chunk: Buffer, buffer: Buffer, offset: int, size: int) -> None:
        device = self._device
        chunk.unmap()
        encoder = device.encoder()
        device.lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, chunk.handle, 0, buffer.handle, offset, words(size))
        device.submit(device.finish(encoder))
        chunk.start_mapping(MAP_WRITE, _CHUNK)
        self._chunks.append(chunk)

    def readback(self, size: int) -> Buffer:
        """The buffer to copy results into. One that an interrupted run left mapped is replaced."""
        if self._readback is None or self._readback.is_mapped or self._readback.size < size:
            roomy = min(size + size // 4, self._device.target.limits.buffer_bytes)
            self._readback = Buffer(self._device, max(size, roomy), MAP_READ | COPY_DST)
        return self._readback

    def receive(self, staging: Buffer, size: int, parts: Sequence[tuple[int, tuple[int, ...], DType]]) -> list[Array]:
        """Wait for a mapping of the readback buffer, and copy out the arrays at the given offsets."""
        data = staging.mapped(size, writable=False)
        arrays = [np.empty(shape, dtype) for _, shape, dtype in parts]
        for array, (offset, _, _) in zip(arrays, parts):
            copy_bytes(as_bytes(array), data[offset : offset + array.nbytes])
        staging.unmap()
        return arrays

    def download(self, buffer: Buffer, shape: tuple[int, ...], dtype: DType) -> Array:
        device, size = self._device, words(int(np.prod(shape)) * dtype.itemsize)
        if not size:
            return np.empty(shape, dtype)
        staging, encoder = self.readback(size), device.encoder()
        device.lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, buffer.handle, 0, staging.handle, 0, size)
        device.submit(device.finish(encoder))
        staging.start_mapping(MAP_READ, size)
        return self.receive(staging, size, [(0, shape, dtype)])[0]


def words(size: int) -> int:
    """Copies move whole 32-bit words."""
    return -(-size // 4) * 4


@cache
def transfers_of(device: Device) -> Transfers:
    return Transfers(device)
