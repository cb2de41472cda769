"""Worker threads and locks that outlast a Ctrl-C and a fork.

Python raises KeyboardInterrupt between any two calls of the main thread. Executors, futures and conditions are written
in Python, so one that lands inside them leaves their lock taken, and the next use waits for ever. Here the caller
touches only what is atomic: a `SimpleQueue`, and a plain lock in a `with` statement.
"""

from __future__ import annotations

import _thread
import atexit
import gc
import importlib
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_locks: weakref.WeakSet[Any] = weakref.WeakSet()
_SHORT_INTERVAL = 2e-5
_RARE_COLLECTION = 20_011  # new objects. An odd number, which no program would set itself
_long_jobs: set[object] = set()
_usual_interval, _usual_threshold = [sys.getswitchinterval()], [gc.get_threshold()[0]]
_pools: weakref.WeakSet[Workers] = weakref.WeakSet()


def new_lock() -> threading.RLock:
    """A reentrant lock that is free in a forked child, where the thread that held it does not exist."""
    lock = threading.RLock()
    _locks.add(lock)
    return lock


def locked(lock: Any, function: Callable[..., T], *arguments: Any, wait: bool = True) -> T:
    """Call `function` under a reentrant lock. Unless it may `wait`, nothing happens while another thread has that.

    The lock is given back wherever an exception starts, even on the way out, as when a debugger quits.
    """
    if lock._is_owned():  # noqa: SLF001
        return function(*arguments)
    try:
        result: Any = function(*arguments) if lock.acquire(wait) else None
        if lock._is_owned():  # noqa: SLF001
            lock.release()
        return result  # type: ignore[no-any-return]
    finally:  # also if the exception came just before the release above
        if lock._is_owned():  # noqa: SLF001
            lock.release()


def leaving_free(locks: Iterable[Any], function: Callable[[], T]) -> T:
    """For code, such as `logging`, that takes reentrant locks just before its `try`, where a Ctrl-C leaves them taken.

    Those that this thread has already stay as they are, and so does whatever is no reentrant lock.
    """
    free = [lock for lock in locks if hasattr(lock, "_is_owned") and not lock._is_owned()]  # noqa: SLF001
    try:
        return function()
    except BaseException:
        for lock in free:
            while lock._is_owned():  # noqa: SLF001
                lock.release()
        raise


def members(collection: Iterable[T]) -> list[T]:
    """Iterating over a weak set or dictionary fails if another thread adds to it meanwhile."""
    while True:
        with suppress(RuntimeError):
            return list(collection)


def after_fork(function: Callable[[], None]) -> Callable[[], None]:
    """Have each forked child call `function`."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)
    return function


class Restoring(Generic[T]):
    """Gives `value` to a `with` statement, and calls `restore` at its end.

    Where a Ctrl-C skips the end, a generator's `finally` would run when it is collected: in the middle of later work.
    """

    def __init__(self, value: T, restore: Callable[[], object]) -> None:
        self._value = value
        self._restore = restore

    def __enter__(self) -> T:
        return self._value

    def __exit__(self, *exception: object) -> None:
        self._restore()


def yielding_often(function: Callable[..., T], *arguments: Any) -> T:
    """For long work in Python. Another thread's run calls the driver hundreds of times, and after each call it would
    wait 5 ms for its turn at the interpreter. And collecting garbage would take a tenth of the time."""
    mark = object()
    try:
        if (interval := sys.getswitchinterval()) > 2 * _SHORT_INTERVAL:
            _usual_interval[0] = interval
        _long_jobs.add(mark)
        sys.setswitchinterval(_SHORT_INTERVAL)
        if 0 < (threshold := gc.get_threshold()[0]) < _RARE_COLLECTION:
            _usual_threshold[0] = threshold
            gc.set_threshold(_RARE_COLLECTION)
        return function(*arguments)
    finally:
        _long_jobs.discard(mark)
        if not _long_jobs:
            _restore_interpreter()


def _restore_interpreter() -> None:
    sys.setswitchinterval(_usual_interval[0])
    if gc.get_threshold()[0] == _RARE_COLLECTION:
        gc.set_threshold(_usual_threshold[0])


class Task(Generic[T]):
    def __init__(self, function: Callable[..., T], arguments: tuple[Any, ...]) -> None:
        self.done = self.cancelled = False
        self._process = os.getpid()
        self._call: Any = function, arguments
        self._result: Any = None
        self._error: BaseException | None = None
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    @property
    def has_failed(self) -> bool:
        return self._error is not None

    @property
    def is_pending(self) -> bool:
        """One from before a fork will never finish."""
        return not self.done and self._process == os.getpid()

    def cancel(self) -> None:
        """Unless it is done, it may never run, and its result is not to be asked for."""
        self.cancelled = not self.done

    def wait(self) -> None:
        if not self.done:
            with self._unfinished:
                pass

    def result(self) -> T:
        self.wait()
        if self._error is not None:
            raise self._error
        return self._result  # type: ignore[no-any-return]

    def run(self) -> None:
        try:
            if not self.cancelled:
                self._result = self._call[0](*self._call[1])
        except BaseException as error:
            self._error = error
        self._call, self.done = None, True
        self._unfinished.release()


class Workers:
    """Up to `count` threads, which start on demand and end when this is dropped. Exit waits for tasks."""

    def __init__(self, name: str, count: int) -> None:
        self._name = name
        self._count = count
        self._lock = new_lock()
        self.start_afresh()
        _pools.add(self)

    def submit(self, function: Callable[..., T], *arguments: Any) -> Task[T]:
        task = Task(function, arguments)
        self.post(task.run)
        return task

    def post(self, job: Callable[[], object]) -> None:
        """For a job that raises nothing, and tells of its end itself."""
        if len(self._threads) < self._count:
            self._add_thread()
        if self._threads:
            self._tasks.put(job)
        else:
            with self._lock:
                job()

    def map(self, function: Callable[[Any], T], items: Any) -> list[T]:
        return [task.result() for task in [self.submit(function, item) for item in items]]

    def start_afresh(self) -> None:
        self._threads: list[threading.Thread] = []
        self._tasks: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        weakref.finalize(self, self._tasks.put, None).atexit = False

    def _add_thread(self) -> None:
        with self._lock:
            if len(self._threads) < self._count:
                thread = threading.Thread(target=_work, args=[self._tasks], name=self._name, daemon=True)
                try:
                    _thread.start_new_thread(_start, (thread,))
                except RuntimeError:  # Python is exiting, or has no threads: the caller does the work
                    return
                self._threads.append(thread)

    def drain(self) -> None:
        """Once all the threads meet, every earlier task is done."""
        if threads := list(self._threads):
            meeting = threading.Barrier(len(threads))
            self.map(lambda _: meeting.wait(), threads)


def _start(thread: threading.Thread) -> None:
    """`start` waits on a condition, so it is called where no Ctrl-C arrives."""
    try:
        thread.start()
    except RuntimeError:
        thread.run()


def _work(tasks: SimpleQueue[Callable[[], object] | None]) -> None:
    while (job := tasks.get()) is not None:
        job()
        del job
    tasks.put(None)  # for the next thread


weakref.finalize(Workers, int)  # The first registers all finalisers for exit, where they then follow the tasks.


@atexit.register
def _drain_all() -> None:
    for _ in range(2):  # a task may leave one for another pool: a plan that it has compiled is then stored
        for pool in members(_pools):
            pool.drain()


def _property_locks() -> list[Any]:
    """In Python 3.11 each `cached_property` has one lock for all instances."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("anygpu.")]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    members = (member for each in classes for member in vars(each).values())
    return [member.lock for member in members if isinstance(member, cached_property) and hasattr(member, "lock")]


def _finish_imports() -> None:
    """A module that another thread is importing at a fork would stay half made in the child, and locked."""

    def unfinished() -> set[str]:
        own = {name: module for name, module in list(sys.modules.items()) if name.startswith("anygpu.")}
        return {name for name, module in own.items() if getattr(module.__spec__, "_initializing", False)}

    awaited: set[str] = set()
    while names := unfinished() - awaited:
        awaited |= names
        for name in names:
            importlib.import_module(name)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_finish_imports)


@after_fork
def _forget_other_threads() -> None:
    if _long_jobs:
        _long_jobs.clear()
        _restore_interpreter()
    for pool in _pools:
        pool.start_afresh()
    for lock in [*_locks, *(_property_locks() if sys.version_info < (3, 12) else ())]:
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()  # noqa: SLF001
