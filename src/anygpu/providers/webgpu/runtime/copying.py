"""Copying large arrays on several threads. One copies 3 to 10 GB/s, far less than the bus takes."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import partial
from queue import SimpleQueue

import numpy as np

from anygpu.graph.dtypes import Array
from anygpu.threads import Workers

THREADS = min(8, os.cpu_count() or 1)
_LEAST_BYTES_OF_A_COPIER = 640 << 10
_STRETCH = 8 << 20
_CACHE_LINE = 64
_TURNED_AT_ONCE = 128

_copiers = Workers("anygpu-copy", THREADS)


def _copy(destination: Array, source: Array, reports: SimpleQueue[Exception | None]) -> None:
    try:
        destination[...] = source
    except Exception as error:
        reports.put(error)
    else:
        reports.put(None)


def _copy_all(pairs: list[tuple[Array, Array]]) -> None:
    """After a Ctrl-C the other threads may still be at work, so the arrays must keep their own memory alive.

    With a task and its lock for each piece, a run with a few megabytes of results took 0.1 ms longer.
    """
    reports: SimpleQueue[Exception | None] = SimpleQueue()
    for destination, source in pairs[1:]:
        _copiers.post(partial(_copy, destination, source, reports))
    pairs[0][0][...] = pairs[0][1]
    _await(reports, len(pairs) - 1)


def _await(reports: SimpleQueue[Exception | None], count: int) -> None:
    for _ in range(count):
        if (error := reports.get()) is not None:
            raise error


def copy_bytes(destination: Array, source: Array) -> None:
    parts = min(THREADS, source.size // _LEAST_BYTES_OF_A_COPIER)
    if parts < 2:
        destination[:] = source
        return
    step = -(-source.size // (parts * _CACHE_LINE)) * _CACHE_LINE
    _copy_all([(destination[at : at + step], source[at : at + step]) for at in range(0, source.size, step)])


def copied_in_order(destination: Array, source: Array) -> Iterator[tuple[int, int]]:
    """Yields the start and the stop of each stretch once it is copied, so that the device can take it meanwhile."""
    if source.size < 2 * _STRETCH:
        copy_bytes(destination, source)
        yield 0, source.size
        return
    stretches, step = [], _STRETCH // THREADS // _CACHE_LINE * _CACHE_LINE
    for start in range(0, source.size, _STRETCH):
        stop = min(start + _STRETCH, source.size)
        reports: SimpleQueue[Exception | None] = SimpleQueue()
        pieces = [slice(at, min(at + step, stop)) for at in range(start, stop, step)]
        for piece in pieces:
            _copiers.post(partial(_copy, destination[piece], source[piece], reports))
        stretches.append((start, stop, len(pieces), reports))
    for start, stop, count, reports in stretches:
        _await(reports, count)
        yield start, stop


def as_bytes(array: Array) -> Array:
    if array.nbytes >= 2 * _LEAST_BYTES_OF_A_COPIER and array.ndim > 1 and abs(array.strides[-1]) > _CACHE_LINE:
        # A transposed matrix. In narrow strips, each cache line is used up before it is evicted.
        whole, array = array, np.empty(array.shape, array.dtype)
        strips = [np.s_[..., at : at + _TURNED_AT_ONCE] for at in range(0, array.shape[-1], _TURNED_AT_ONCE)]
        _copy_all([(array[strip], whole[strip]) for strip in strips])
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
