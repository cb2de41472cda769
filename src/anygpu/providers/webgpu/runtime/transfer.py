"""Moving arrays between the host and a device."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import accumulate, takewhile
from typing import Any

import numpy as np

from anygpu.graph.dtypes import Array, DType
from anygpu.providers.webgpu.runtime.chain import Buffers, Chain, stretches
from anygpu.providers.webgpu.runtime.copying import as_bytes, copied_in_order, copy_bytes
from anygpu.providers.webgpu.runtime.device import COPY_DST, COPY_SRC, MAP_READ, MAP_WRITE, Buffer, Device
from anygpu.providers.webgpu.runtime.pinned import LEAST_BYTES, Block, pinned_of

# Below this, the queue's own write is quicker than a staging buffer and a command buffer.
_SMALL = 1 << 18
_MOST_STAGED = 32 << 20
_PAGE, _TOUCHED_AT_ONCE = 4096, 1 << 20

Delivery = tuple[Buffer, Block, int]  # so many bytes from the one to the other
Wanted = tuple[Buffers, tuple[int, ...], DType]


class Transfers:
    """Holds the staging buffers, which are slow to make."""

    def __init__(self, device: Device) -> None:
        self._device = device
        # One is filled while the device still reads the other. Each is mapped, or about to be.
        self._staging: list[Buffer | None] = [None, None]
        self._spent: Buffer | None = None  # still to be mapped again
        self._readback: Buffer | None = None
        # For downloads that are waited for later, each with the function that does so.
        self._mailboxes: dict[Buffer, weakref.ref[Callable[[], list[Array]]]] = {}

    def upload(self, buffer: Buffers, array: Array, start: int = 0) -> None:
        device, data = self._device, as_bytes(array)
        if isinstance(buffer, Chain):
            for link, offset, part in stretches(buffer, start, start + data.size):
                self.upload(link, data[part], offset)
            return
        if data.size < _SMALL and not start:
            if data.size:
                device.write(buffer, np.pad(data, (0, -data.size % 4)) if data.size % 4 else data)
            return
        for offset in range(0, data.size, _MOST_STAGED):
            piece = data[offset : offset + _MOST_STAGED]
            self.ready_staging()
            # It leaves the list meanwhile, so that an interrupted upload leaves none there unmapped.
            staging, self._staging = self._staging[0], [self._staging[1], None]
            if staging is None or staging.size < piece.size:
                staging = Buffer(device, 1 << (piece.size - 1).bit_length(), MAP_WRITE | COPY_SRC, mapped=True)
            copy_bytes(staging.mapped(staging.size, writable=True)[: piece.size], piece)
            staging.unmap()
            self.copy(staging, buffer, start + offset, words(piece.size))
            self._spent = staging

    def upload_for_a_wait(self, buffer: Buffers, array: Array, held: list[object]) -> list[Any]:
        """Through pinned memory, if the array is in some or some is free. The caller keeps `held` until its wait.

        Gives the commands that are still to be submitted, since a submission of their own would delay the run.
        """
        pinned, size = pinned_of(self._device), array.nbytes
        if size >= LEAST_BYTES and array.flags.c_contiguous and isinstance(buffer, Buffer):
            if found := pinned.holding(array):
                return [self._copying(found[0], buffer, 0, words(size), found[1])]
            if lent := pinned.lend(size):
                held.append(lent)
                for start, stop in copied_in_order(lent[1], as_bytes(array)):
                    commands = self._copying(lent[0], buffer, start, words(stop - start), start)
                    if stop == size:
                        return [commands]
                    self._device.submit(commands)
        self.upload(buffer, array)
        return []

    def delivery(self, copies: Iterable[Delivery], staging: Buffer, offset: int) -> Any:
        """Into pinned blocks, which cannot be waited for. So a word at `offset` in `staging` is written after them."""
        device, encoder = self._device, self._device.encoder()
        for source, block, size in copies:
            device.lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, source.handle, 0, block.handle, 0, words(size))
        device.lib.wgpuCommandEncoderClearBuffer(encoder, staging.handle, offset, 4)
        return device.finish(encoder)

    def ready_staging(self) -> None:
        """The bookkeeping between two uploads. A run calls this once the device has work, so that it costs no time."""
        spent, self._spent = self._spent, None
        if spent is not None:
            spent.start_mapping(MAP_WRITE, spent.size)
            self._staging[1] = spent
            if self._staging[0] is not None:
                self._staging[0].is_waiting()  # which takes note of a finished mapping

    def copy(self, source: Buffer, destination: Buffer, offset: int, size: int, start: int = 0) -> None:
        """From `start` in the source to `offset` in the destination."""
        self._device.submit(self._copying(source, destination, offset, size, start))

    def _copying(self, source: Buffer | Block, destination: Buffer, offset: int, size: int, start: int) -> Any:
        device, encoder = self._device, self._device.encoder()
        device.lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, source.handle, start, destination.handle, offset, size)
        return device.finish(encoder)

    def duplicate(self, source: Buffers, destination: Buffers, size: int) -> None:
        for link, _, whole in stretches(source, 0, size):
            for other, offset, part in stretches(destination, whole.start, whole.stop):
                self.copy(link, other, offset, part.stop - part.start, part.start)

    def readback(self, size: int) -> Buffer:
        """The buffer to copy results into. One that an interrupted run left mapped is replaced."""
        if self._readback is None or self._readback.is_mapped or self._readback.size < size:
            roomy = min(size + size // 4, self._device.profile.limits.buffer_bytes)
            self._readback = Buffer(self._device, max(size, roomy), MAP_READ | COPY_DST)
        return self._readback

    def receive(self, staging: Buffer, size: int, parts: Sequence[tuple[int, tuple[int, ...], DType]]) -> list[Array]:
        """Wait for a mapping of the readback buffer, and copy out the arrays at the given offsets."""
        arrays = [np.empty(shape, dtype) for _, shape, dtype in parts]
        # Fresh memory takes longer to fault in than to fill, so that is done while the device works.
        for large in (as_bytes(array) for array in arrays if array.nbytes >= _SMALL):
            for start in takewhile(lambda _: staging.is_waiting(), range(0, large.size, _TOUCHED_AT_ONCE)):
                large[start : start + _TOUCHED_AT_ONCE : _PAGE] = 0
        data = staging.mapped(size, writable=False)
        for array, (offset, _, _) in zip(arrays, parts):
            copy_bytes(as_bytes(array), data[offset : offset + array.nbytes])
        staging.unmap()
        return arrays

    def download(self, wanted: Sequence[Wanted]) -> list[Array]:
        """In one wait, if they fit in one buffer."""
        sizes = [math.prod(shape) * dtype.itemsize for _, shape, dtype in wanted]
        *offsets, total = accumulate(map(aligned, sizes), initial=0)
        if not total:
            return [np.empty(shape, dtype) for _, shape, dtype in wanted]
        single = [buffer for buffer, _, _ in wanted if isinstance(buffer, Buffer)]
        if len(wanted) > 1 and (total > self._device.profile.limits.buffer_bytes or len(single) < len(wanted)):
            return [array for each in wanted for array in self.download([each])]
        if not single:
            return [self._download_chain(*wanted[0])]
        staging = self.readback(total)
        self._submit_copies(self._device.encoder(), single, offsets, sizes, staging, total)
        return self.receive(staging, total, [(offset, *each[1:]) for offset, each in zip(offsets, wanted)])

    def start_download(self, wanted: Sequence[Wanted], encoder: Any) -> Callable[[], list[Array]]:
        """Submits the encoder with copies of a few small arrays at its end. Gives the function that waits for them."""
        sizes = [math.prod(shape) * dtype.itemsize for _, shape, dtype in wanted]
        *offsets, total = accumulate(map(aligned, sizes), initial=0)
        mailbox = self._free_mailbox(total)

        def finish() -> list[Array]:
            data = mailbox.mapped(total, writable=False).copy()
            mailbox.unmap()
            return [np.ndarray(shape, dtype, data, offset) for (_, shape, dtype), offset in zip(wanted, offsets)]

        self._mailboxes[mailbox] = weakref.ref(finish)
        self._submit_copies(encoder, [buffer for buffer, _, _ in wanted], offsets, sizes, mailbox, total)
        return finish

    def _free_mailbox(self, size: int) -> Buffer:
        """One that nobody has emptied is dropped, but only once the driver has reported on its mapping."""
        for mailbox, reader in list(self._mailboxes.items()):
            if reader() is None and not mailbox.is_waiting():
                if not mailbox.is_mapped and mailbox.size >= size:
                    return mailbox
                del self._mailboxes[mailbox]
        return Buffer(self._device, max(size, _PAGE), MAP_READ | COPY_DST)

    def _submit_copies(
        self, encoder: Any, buffers: Sequence[Any], offsets: list[int], sizes: list[int], staging: Buffer, total: int
    ) -> None:
        device = self._device
        for buffer, offset, size in zip(buffers, offsets, sizes):
            device.lib.wgpuCommandEncoderCopyBufferToBuffer(
                encoder, buffer.handle, 0, staging.handle, offset, words(size)
            )
        device.submit(device.finish(encoder))
        staging.start_mapping(MAP_READ, total)

    def _download_chain(self, chain: Buffers, shape: tuple[int, ...], dtype: DType) -> Array:
        data = as_bytes(array := np.empty(shape, dtype))
        for first in range(0, data.size, _MOST_STAGED):
            for link, start, part in stretches(chain, first, min(first + _MOST_STAGED, data.size)):
                piece = data[first:][part]
                staging = self.readback(size := aligned(piece.size))
                self.copy(link, staging, 0, words(piece.size), start)
                staging.start_mapping(MAP_READ, size)
                copy_bytes(piece, staging.mapped(size, writable=False)[: piece.size])
                staging.unmap()
        return array


def aligned(size: int) -> int:
    return -(-size // 16) * 16


def words(size: int) -> int:
    """Copies move whole 32-bit words."""
    return -(-size // 4) * 4


@cache
def transfers_of(device: Device) -> Transfers:
    return Transfers(device)
