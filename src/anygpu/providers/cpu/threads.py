"""A session's share of the cores. Matrix products run on the threads of NumPy's BLAS, and other large work on ours."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, TypeAlias, TypeVar

import numpy as np

from anygpu.threads import Workers, after_fork, locked, new_lock

T = TypeVar("T")
Block: TypeAlias = tuple[slice, ...]

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_workers = Workers("anygpu-cpu", max(_CORES - 1, 1))
_lock = new_lock()
_limits: dict[object, int] = {}  # one for each call that is under way
_usual: list[int] = []  # the BLAS libraries' own counts, while there is a limit


@cache
def _libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _apply_limits() -> None:
    """BLAS has one count for the process, so the lowest limit holds."""
    if not _usual:
        _usual[:] = [library.num_threads for library in _libraries()]
    lowest = min(list(_limits.values()), default=None)
    for library, usual in zip(_libraries(), _usual):
        library.set_num_threads(lowest or usual)
    if lowest is None:
        _usual.clear()


@after_fork
def _lift_limits() -> None:
    _limits.clear()
    if _usual:
        _apply_limits()


def with_blas_threads(count: int, function: Callable[..., T], *arguments: Any) -> T:
    mark = object()
    try:
        _limits[mark] = count
        locked(_lock, _apply_limits)
        return function(*arguments)
    finally:
        _limits.pop(mark, None)
        locked(_lock, _apply_limits)


def blocks(shape: Sequence[int], most: int) -> Iterator[Block]:
    """Slices of the leading axes that cover `shape` in order, with up to `most` elements each, about equally many."""
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= max(most, 1))
    step = max(most // max(math.prod(shape[axis + 1 :]), 1), 1)
    count = -(-shape[axis] // step)
    for outer in np.ndindex(*shape[:axis]):
        for part in range(count):
            own = slice(shape[axis] * part // count, shape[axis] * (part + 1) // count)
            yield (*(slice(place, place + 1) for place in outer), own)


class Team:
    """`limit` is the session's `intra_op_num_threads`, where 0 means all cores."""

    def __init__(self, limit: int) -> None:
        self.limit = min(max(limit, 0), _CORES)
        self.size = self.limit or _CORES

    def each(self, function: Callable[[T], object], parts: Sequence[T], *, least: int = 1, blas: bool = False) -> None:
        """Call the function on each part. A thread is worth waking for `least` parts.

        Parts that use `blas` go to our threads only if there are enough for all. Otherwise BLAS divides each.
        """
        count = min(self.size, len(parts) // least)
        if count < (max(self.size, 2) if blas else 2):
            for part in parts:
                function(part)
        elif blas:
            with_blas_threads(1, _share, function, parts, count)
        else:
            _share(function, parts, count)


def _share(function: Callable[[T], object], parts: Sequence[T], count: int) -> None:
    left = list(reversed(parts))

    def work() -> None:
        with np.errstate(all="ignore"):
            while True:
                try:
                    part = left.pop()
                except IndexError:
                    return
                function(part)

    try:
        tasks = [_workers.submit(work) for _ in range(count - 1)]
        work()
    finally:
        left.clear()
    for task in tasks:
        task.result()
