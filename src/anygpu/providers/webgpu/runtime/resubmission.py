"""Submitting a run again as it was recorded, which is all that the host does for a language model's next token.

One command buffer copies the results that are fed back, dispatches, and copies out the result that the host watches.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from anygpu.errors import InvalidArgument
from anygpu.graph.dtypes import UINT32, Array
from anygpu.providers.base import Download, Repeater, TensorData
from anygpu.providers.webgpu.runtime.device import Buffer
from anygpu.providers.webgpu.runtime.memory import GpuArray, Memory
from anygpu.providers.webgpu.runtime.replay import Replay, encode_pass
from anygpu.providers.webgpu.runtime.transfer import Wanted, transfers_of, words


def resubmission(
    replay: Replay,
    memory: Memory,
    feedback: Sequence[tuple[TensorData, TensorData]],
    watched: TensorData,
    is_latest: Callable[[], bool],
) -> Repeater | None:
    """`is_latest` tells that no other run has had the scratch buffers or the uniforms since."""
    copied = [pair for pair in feedback if pair[0] is not pair[1]]
    for array in (watched, *(array for pair in copied for array in pair)):
        is_here = isinstance(array, GpuArray) and array.buffer.device is replay.device
        if not is_here or not isinstance(array.buffer, Buffer) or array.is_shared:  # type: ignore[union-attr]
            return None
    if any(result.shape != given.shape for result, given in copied):
        return None
    return _Resubmission(replay, memory, copied, watched, is_latest)


class _Resubmission(Repeater):
    def __init__(
        self, replay: Replay, memory: Memory, copied: list[Any], watched: Any, is_latest: Callable[[], bool]
    ) -> None:
        assert replay.recording is not None
        self._device = replay.device
        self._transfers = transfers_of(replay.device)
        self._checks = replay.plan.checks
        self._is_latest = is_latest
        self._bound, batches = replay.recording.bound, replay.recording.submissions
        # With runs queued ahead, a short first batch gains nothing, and each submission costs the host.
        self._batches = batches if replay.recording.is_heavy else [[piece for batch in batches for piece in batch]]
        self._held = replay, copied, (pool := memory.pool())
        self._copies = [
            (result.buffer.handle, 0, given.buffer.handle, 0, words(math.prod(given.shape) * given.dtype.itemsize))
            for result, given in copied
        ]
        self._wanted: list[Wanted] = [(watched.buffer, watched.shape, watched.dtype)]
        if self._checks:  # the word is not cleared, so a failure spoils all that follows from it
            self._wanted.append((pool["status", 0], (), UINT32))

    def repeat(self) -> Download | None:
        return self._device.exclusively(self._submit) if self._is_latest() else None

    def _submit(self) -> Download:
        device, encoder = self._device, self._device.encoder()
        for copy in self._copies:
            device.lib.wgpuCommandEncoderCopyBufferToBuffer(encoder, *copy)
        for batch in self._batches:
            if batch is not self._batches[0]:
                device.submit(device.finish(encoder))
                encoder = device.encoder()
            encode_pass(device, encoder, batch, self._bound, device.ffi.NULL)
        return partial(device.exclusively, self._received, self._transfers.start_download(self._wanted, encoder))

    def _received(self, download: Callable[[], list[Array]]) -> Array:
        array, *status = download()
        if status and (failed := int(status[0])):
            raise InvalidArgument(self._checks[failed - 1])
        return array
