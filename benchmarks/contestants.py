"""Runners in processes of their own, so that one that fails, crashes or hangs takes no other with it."""

import multiprocessing
import time
from contextlib import suppress

from benchmarks import floors
from benchmarks.runners import (
    BINDINGS,
    CUDA_SETTINGS,
    GRAPH_SETTINGS,
    anygpu_session,
    first_output_of,
    gpu_bytes,
    peer_runner,
    relative_error,
)
from benchmarks.workloads import load

_RUNS_TO_CAPTURE = 3  # CUDA's provider runs a model twice before it captures its graph
_SETTLING_RUNS = 3
_SETTLED_SECONDS = 0.03


def timed_turn(run, feeds, seconds):
    """The seconds of each run. The first few do not count, unless they are too long for settling to matter."""

    def timed():
        start = time.perf_counter()
        run(feeds)
        return time.perf_counter() - start

    first = timed()
    samples = [first] if first > _SETTLED_SECONDS else []
    for _ in range(0 if samples else _SETTLING_RUNS - 1):
        run(feeds)
    while sum(samples) < seconds:
        samples.append(timed())
    return samples


class _Runners:
    """What a contestant's process holds, and can be asked to do."""

    def __init__(self, folder, name):
        self.path, self.feeds, self.expected = load(folder, name)
        self.runs, self.session, self.work = {}, None, None

    def open(self, setting):
        if setting in BINDINGS:
            with floors.noting_work() as self.work:
                self.session = anygpu_session(self.path, binding=setting)
                run = first_output_of(self.session)
                run(self.feeds)
        else:
            run = peer_runner(self.path, setting)
            for _ in range(_RUNS_TO_CAPTURE if setting in GRAPH_SETTINGS else 1):
                run(self.feeds)
        self.runs[setting] = run
        return True

    def turn(self, setting, seconds):
        return timed_turn(self.runs[setting], self.feeds, seconds)

    def error(self, setting):
        return relative_error(self.runs[setting](self.feeds), self.expected)

    def facts(self, setting):
        provider = self.session.compiled_model.provider
        return {"adapter": provider.describe(), "gpu_bytes": gpu_bytes(self.session)}

    def kernels(self, setting):
        return floors.timed_kernels(self.session, self.feeds, self.work)


def _serve(connection, folder, name):
    runners = _Runners(folder, name)
    with suppress(EOFError):
        while True:
            method, *arguments = connection.recv()
            try:
                connection.send((getattr(runners, method)(*arguments), None))
            except Exception as error:
                connection.send((None, f"{type(error).__name__}: {error}"[:1000]))


def _context_for(settings):
    """CUDA's runners need PyTorch, which takes seconds to import. A fork server does that once for all."""
    if settings[0] not in CUDA_SETTINGS | GRAPH_SETTINGS or "forkserver" not in multiprocessing.get_all_start_methods():
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch"])
    return context


class Contestant:
    """Some settings of one runtime, on one workload. They start compiling at once."""

    def __init__(self, folder, name, settings):
        context = _context_for(settings)
        self.settings, self.failures = settings, {}
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, folder, name), daemon=True)
        self._process.start()
        theirs.close()
        for setting in settings:
            self._send("open", setting)

    def wait_until_open(self, deadline):
        for setting in self.settings:
            self._answer("open", setting, deadline)

    def ask(self, method, setting, *arguments, patience):
        """Nothing if it fails, or has failed before. `failures` then has the reason."""
        if setting in self.failures:
            return None
        self._send(method, setting, *arguments)
        return self._answer(method, setting, time.monotonic() + patience)

    def _send(self, *request):
        with suppress(OSError):  # the missing answer tells
            self._connection.send(request)

    def _answer(self, method, setting, deadline):
        try:
            if not self._connection.poll(max(deadline - time.monotonic(), 0)):
                raise TimeoutError
            result, failure = self._connection.recv()
        except (EOFError, OSError) as error:
            self.end()
            self.wait_until_ended()
            result, failure = None, "no answer in time" if isinstance(error, TimeoutError) else "its process ended"
        if failure:
            self.failures.setdefault(setting, f"{method}: {failure}")
        return result

    def end(self):
        self._process.kill()
        self._connection.close()

    def wait_until_ended(self):
        self._process.join(30)
