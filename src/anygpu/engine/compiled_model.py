"""CompiledModel: a model's Programs, its weights and its providers. Sessions, commands and exports are its clients."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from anygpu.engine.archive import Archive, Entrance
from anygpu.engine.definition import Definition
from anygpu.engine.interpreter import Data, Interpreter, Keep
from anygpu.engine.machine import Machine
from anygpu.engine.program import Axis, Part, Program, Source, clock
from anygpu.errors import InvalidArgument
from anygpu.logs import Log, Scope
from anygpu.providers.base import Compiler, Provider

if TYPE_CHECKING:
    from anygpu.engine.ranges import Signature

# For different choices of inputs and outputs. The one that was used longest ago makes room.
_MOST_PROGRAMS = 32


@dataclass(frozen=True)
class Settings:
    dimensions: Mapping[str, int] = field(default_factory=dict)  # fixed by the caller
    disabled_rewrites: frozenset[str] = frozenset()
    in_background: bool = False  # whether a slower plan or kernel may run while the better one is compiled
    cached: bool = True  # if the definition has a store
    log_scope: Scope = field(default_factory=Scope)
    seed: int | None = None  # of the random operators that have none


class CompiledModel:
    """`providers` are in order of preference. `host` does shape arithmetic, and the rest only if it is listed too."""

    def __init__(
        self, definition: Definition, providers: Sequence[Compiler], host: Compiler | None, settings: Settings
    ) -> None:
        self.definition = definition
        self.providers = providers
        self.host = host
        self.settings = settings
        self.interface = definition.interface.with_dimensions(settings.dimensions)
        self.required = self.interface.required
        self.output_names = dict.fromkeys(name for name, _ in self.interface.outputs)
        self.programs: dict[Entrance, Program] = {}
        self._archive: Archive | None = None
        for provider in providers:
            provider.remember_in(definition.store)

        def key() -> Any:
            profiles = [(provider.name, provider.profile()) for provider in providers]
            return profiles, (dict(settings.dimensions), sorted(settings.disabled_rewrites))

        self.log = Log(
            definition.contents.what if definition.contents.path else "a model in memory", settings.log_scope
        )
        self.machine = Machine(
            providers,
            host,
            settings.disabled_rewrites,
            in_background=settings.in_background,
            log=self.log,
            seed=settings.seed,
        )
        if definition.store is not None and settings.cached:
            self._archive = archive = Archive(definition.store, definition, key(), self.programs)
            self.machine.on_change = archive.changed
            self.machine.on_new_profile = lambda: archive.move(key())
            self._archive.read(self.machine.by_name)
        for entrance, program in self.programs.items():
            program.source = self._source(entrance)
            self.machine.segments.update((segment.key, segment) for segment in program.segments())
        if not self.programs:
            definition.decoded()  # so that a faulty model is refused now
        if definition.store is not None and providers[0].shares_memory:
            from anygpu.engine.spilling import spill_later

            spill_later(definition.contents, definition.store.folder)

    @property
    def provider(self) -> Provider:
        """The preferred one."""
        assert isinstance(self.providers[0], Provider)
        return self.providers[0]

    def program(
        self, fed: Collection[str], outputs: Sequence[str] | None = None, overwritable: Collection[str] = ()
    ) -> Program:
        """Its `names` are the inputs that it takes. A result may take the memory of an `overwritable` one."""
        declared, required = self.interface.inputs, self.required
        inputs = tuple(name for name in declared if name in fed or name in required)
        if unknown := [name for name in fed if name not in declared]:
            raise InvalidArgument(f"the model has no input {unknown[0]!r}; its inputs are {list(required)}")
        if missing := [name for name in inputs if name not in fed and declared[name].kind != "optional"]:
            raise InvalidArgument(f"the feed lacks the inputs {missing}")
        outputs = outputs or [name for name, _ in self.interface.outputs]
        entrance = Entrance(inputs, tuple(outputs), tuple(sorted(overwritable)))
        if (program := self.programs.get(entrance)) is None:
            if unknown := [name for name in outputs if name not in self.output_names]:
                raise InvalidArgument(f"the model has no output {unknown[0]!r}; it has {list(self.output_names)}")
            by_age = sorted(dict(self.programs).items(), key=lambda item: item[1].root.last_used)
            for stale, _ in by_age[: 1 - _MOST_PROGRAMS]:
                self.programs.pop(stale, None)
            program = self.programs.setdefault(entrance, Program("", source=self._source(entrance)))
        return program

    def run(self, program: Program, arguments: list[Data], keep: Keep = False) -> list[Data]:
        """A result with `keep` may stay on its device."""
        program.root.last_used = clock()
        return Interpreter(self.machine).run_model(program, arguments, keep)

    def prepare(
        self,
        signature: Signature,
        outputs: Sequence[str] | None = None,
        on_progress: Callable[[int, int], None] = lambda done, expected: None,
    ) -> list[str]:
        """Compile and load all that these sizes need. Returns what only a real run can compile."""
        from anygpu.engine.ahead import compile_ahead

        self.settle()  # an earlier run's plan may still be on stand-ins
        return compile_ahead(self.machine, self.program(self.required, outputs), signature, on_progress=on_progress)

    def load(self, program: Program) -> None:
        """Have the variants that the cache had for a Program's latest way ready, and their weights on the device."""
        for segment in program.segments()[:1]:
            for part in segment.parts:
                for variant in part.variants[:1]:
                    self.machine.load(part, variant)

    def settle(self) -> None:
        """Wait for the plans and shaders that are being compiled in the background."""
        self.machine.settle()

    def flush(self) -> bool:
        """Write to the cache now. Returns whether it has all that was compiled."""
        return self._archive is not None and self._archive.flush()

    def parts(self) -> list[Part]:
        segments = {segment: None for program in list(self.programs.values()) for segment in program.segments()}
        return [part for segment in segments for part in segment.parts]

    def _source(self, entrance: Entrance) -> Source:
        def axes(shape: Any) -> list[Axis]:
            return [size if isinstance(size, int) else "open" for size in shape or ()]

        inputs, outputs, overwritable = entrance
        declared = [axes(self.interface.inputs[name].shape) for name in inputs]
        return Source(self.definition.function(inputs, outputs), declared, "open", inputs, overwritable)
