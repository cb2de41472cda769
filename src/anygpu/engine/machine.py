"""A model's providers, and the variants that are loaded on them.

A run takes no lock to find its variant. Where only one for other sizes exists, that runs, and the better one is
compiled in the background.
"""

from __future__ import annotations

import math
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import count
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from anygpu.engine.fallbacks import Fallbacks
from anygpu.engine.program import Part, Segment, clock
from anygpu.errors import AnyGpuError, EPFail
from anygpu.graph.dtypes import FLOAT64, DType
from anygpu.graph.formulas import picker
from anygpu.logs import INFO, VERBOSE, Log
from anygpu.providers.activity import noted
from anygpu.providers.base import Compiler, Executable, OutOfMemory, Provider, TensorData, Variant, Withdrawn
from anygpu.threads import Task, Workers, locked, members, new_lock, yielding_often

T = TypeVar("T")

# A value that the host asks for, and that follows from host tensors no larger than this, is shape arithmetic.
SHAPE_ARITHMETIC_ELEMENTS = 64

_background = Workers("anygpu-retune", 1)


class _Loaded:
    """One part's executables. It does not hold the part, so both go when no step needs them."""

    def __init__(self, part: Part) -> None:
        self.key = picker(part.symbols)
        self.executables: dict[Variant, Executable] = {}
        self.latest: tuple[Hashable, Variant, Executable] | None = None
        self.retuning: Task[None] | None = None
        self.retunes = True


class Machine:
    """`providers` are in order of preference. Mere compilers among them cannot run, which serves an export.

    `host` does shape arithmetic, and the rest only if it is listed too.
    """

    def __init__(
        self,
        providers: Sequence[Compiler],
        host: Compiler | None,
        disabled_rewrites: frozenset[str],
        *,
        in_background: bool,
        log: Log | None = None,
        seed: int | None = None,
    ) -> None:
        self.providers = providers
        self.host = host
        self.disabled_rewrites = disabled_rewrites
        self.log = log or Log()
        self.fallbacks = Fallbacks(self.log, host.name if host and not providers[0].is_host else None)
        self.seed = seed  # of the random operators that have none
        self.on_change: Callable[[], None] = lambda: None  # told of each new variant or step
        self.on_new_profile: Callable[[], None] = lambda: None
        self.segments: WeakValueDictionary[str, Segment] = WeakValueDictionary()
        self.by_name = {provider.name: provider for provider in [*providers, host] if provider is not None}
        self._compiling = new_lock()
        self._in_background = in_background
        self._loaded: WeakKeyDictionary[Part, _Loaded] = WeakKeyDictionary()
        self._draws: defaultdict[float, count[int]] = defaultdict(lambda: count(1))

    def run(
        self, part: Part, symbols: list[int], inputs: Mapping[int, TensorData], keep: Sequence[bool]
    ) -> list[TensorData]:
        loaded = self._loaded.get(part) or self._loaded.setdefault(part, _Loaded(part))
        key, latest = loaded.key(symbols), loaded.latest
        if latest is None or latest[0] != key:
            tuned = part.variant_for(symbols)
            if tuned not in loaded.executables and (untuned := self._meanwhile(part, symbols, tuned)) is not None:
                try:
                    return untuned.run(symbols, inputs, keep)
                except OutOfMemory:  # such as for partial sums, which suit only small sizes
                    self._provider(part).release()
            loaded.latest = latest = (key, *self._ready(part, symbols, tuned, hurried=self._in_background))
        latest[1].last_used = clock()
        try:
            return latest[2].run(symbols, inputs, keep)
        except OutOfMemory as error:
            cause = str(error)
        self._provider(part).release()
        raise EPFail(f"{cause}; {self.compiling(_largest_tensor, part, symbols)}")

    def settled(self, part: Part, symbols: list[int]) -> Executable | None:
        """The one that is tuned for these symbols, if the last run used it and nothing is compiled meanwhile."""
        loaded = self._loaded.get(part)
        if loaded is None or loaded.latest is None or (loaded.retuning is not None and loaded.retuning.is_pending):
            return None
        return loaded.latest[2] if loaded.latest[0] == loaded.key(symbols) else None

    def variant(self, part: Part, symbols: list[int], *, hurried: bool = False) -> Variant:
        """The one that is right and tuned for these symbols, compiled if there is none."""
        return self.compiling(self._compile, part, symbols, hurried)

    def load(self, part: Part, variant: Variant) -> Executable | None:
        """None if its provider has withdrawn it, and the part no longer has it."""
        loaded = self._loaded.get(part) or self._loaded.setdefault(part, _Loaded(part))
        return loaded.executables.get(variant) or self.compiling(self._load, part, variant, loaded)

    def compiling(self, function: Callable[..., T], *arguments: Any) -> T:
        """One thread at a time traces, compiles or loads. A run that has all it needs never waits for that."""
        return locked(self._compiling, lambda: yielding_often(function, *arguments))

    def settle(self) -> None:
        """Wait for what is being compiled in the background."""
        for loaded in [self._loaded[part] for part in members(self._loaded)]:
            if loaded.retuning is not None and loaded.retuning.is_pending:
                loaded.retuning.wait()
            for executable in loaded.executables.values():
                executable.settle()

    def stays_on_host(self, size: int, dtype: DType) -> bool:
        """It may be shape arithmetic, or is of a type for the host."""
        return size <= SHAPE_ARITHMETIC_ELEMENTS or dtype == FLOAT64 or dtype.kind in "cO" or self.providers[0].is_host

    def uploaded(self, data: Any) -> Any:
        """On the preferred provider, for what a loop reads many times."""
        if not isinstance(data, np.ndarray) or self.stays_on_host(data.size, data.dtype):
            return data
        return self.providers[0].resident(data) if isinstance(self.providers[0], Provider) else data

    def next_draw(self, seed: float) -> int:
        return next(self._draws[seed])

    def _provider(self, part: Part) -> Provider:
        provider = self.by_name[part.provider]
        assert isinstance(provider, Provider)
        return provider

    def _compile(self, part: Part, symbols: list[int], hurried: bool) -> Variant:
        if (variant := part.variant_for(symbols)) is None:
            compiler, start = self.by_name[part.provider], time.perf_counter()
            if not compiler.is_host:
                self.log.write(INFO, f"anygpu is compiling a plan of {self.log.model} for {compiler.name}")
            with noted("compile", "plan"):
                variant = (compiler.compile_hurriedly if hurried else compiler.compile)(part.graph(), list(symbols))
            self._log_time("compiled", part, start)
            variant.last_used = clock()
            recent = sorted(part.variants, key=lambda other: other.last_used, reverse=True)
            part.variants = [variant, *recent[: compiler.most_variants - 1]]
            self.on_change()
        return variant

    def _load(self, part: Part, variant: Variant, loaded: _Loaded) -> Executable | None:
        if (executable := loaded.executables.get(variant)) is None:
            like, start = next(reversed(loaded.executables.values()), None), time.perf_counter()
            try:
                with noted("load", "plan"):
                    executable = self._provider(part).load(variant, part.graph, like)
            except OutOfMemory as error:
                self._provider(part).release()
                raise EPFail(f"{error}, for the model's weights") from None
            except Withdrawn:
                self.on_new_profile()
                part.variants = [other for other in part.variants if other is not variant]
                return None
            self._log_time("loaded", part, start)
            kept = {other: own for other, own in loaded.executables.items() if other in part.variants}
            loaded.executables = kept | {variant: executable}
        return executable

    def _log_time(self, done: str, part: Part, start: float) -> None:
        seconds = time.perf_counter() - start
        self.log.write(VERBOSE, f"anygpu has {done} a plan of {self.log.model} for {part.provider} in {seconds:.3f} s")

    def _ready(
        self, part: Part, symbols: list[int], variant: Variant | None, *, hurried: bool = False
    ) -> tuple[Variant, Executable]:
        variant = variant or self.variant(part, symbols, hurried=hurried)
        while (executable := self.load(part, variant)) is None:
            variant = self.variant(part, symbols)
        return variant, executable

    def _meanwhile(self, part: Part, symbols: list[int], tuned: Variant | None) -> Executable | None:
        """A variant that is right for these symbols though tuned for others, while the better one is made ready."""
        loaded = self._loaded[part]
        right = [v for v in part.variants if self._in_background and v.admits(symbols) and v.is_safe_for(symbols)]
        choices = [variant for variant in right if variant in loaded.executables] or ([] if tuned else right)
        if not choices:
            return None
        nearest = min(choices, key=lambda variant: _distance(variant, symbols))
        nearest.last_used = clock()
        executable = self.load(part, nearest)
        if executable and loaded.retunes and (loaded.retuning is None or not loaded.retuning.is_pending):
            loaded.retuning = _background.submit(self._retune, part, list(symbols))
        return executable

    def _retune(self, part: Part, symbols: list[int]) -> None:
        try:
            self._ready(part, symbols, None)
            self._provider(part).release()  # the other variant's buffers may be far larger than this one's
        except AnyGpuError as error:
            self._loaded[part].retunes = False
            warnings.warn(f"anygpu keeps a plan that is tuned for other sizes: {error}", RuntimeWarning, stacklevel=1)


def _largest_tensor(part: Part, symbols: list[int]) -> str:
    from anygpu.graph.dims import current

    graph = part.graph()
    with graph.symbols.assuming(list(symbols)):
        largest = max(graph.nodes, key=lambda x: current(x.size) * x.dtype.itemsize)
        nodes = largest.origins or next((user.origins for user in graph.users[largest] if user is not None), ())
        return f"the largest tensor is {largest}, at {', '.join(map(str, nodes))}"


def _distance(variant: Variant, symbols: list[int]) -> float:
    """How many times too large or too small the symbols are for it, as a logarithm."""
    sizes = [(max(symbols[symbol], 1), max(low, 1), high) for symbol, low, high in variant.tuned_for]
    return sum(math.log(max(low / size, size / high, 1)) for size, low, high in sizes)
