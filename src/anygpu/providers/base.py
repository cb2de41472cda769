"""What the engine needs of a provider."""

from __future__ import annotations

import difflib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from anygpu.errors import EPFail, InvalidArgument
from anygpu.graph.dtypes import Array, DType
from anygpu.graph.formulas import Condition, Formulas, holds
from anygpu.graph.weights import Weight

if TYPE_CHECKING:
    from anygpu.graph.graph import Graph
    from anygpu.graph.tensor import Tensor
    from anygpu.store import Store


class OutOfMemory(EPFail):
    """The device has refused a buffer, and is otherwise well."""


class DeviceLost(EPFail):
    """With all that was on it. Its provider opens it again when it is next needed."""


class Withdrawn(Exception):
    """The variant must not run here. The provider's profile has changed, and it now compiles one that may."""


class Doubt:
    """The checks of a run on a device that nobody has waited for, and the doubts about that run's inputs."""

    sources: Collection[Doubt]

    @abstractmethod
    def check(self) -> None:
        """Raise if one has failed, waiting for that if need be."""


Download: TypeAlias = Callable[[], Array]  # waits for an array that is on its way to the host


class DeviceArray:  # no ABC, which would make each `isinstance` several times slower
    """A tensor's data on a device. `np.asarray` fetches it, and dropping it frees the memory."""

    shape: tuple[int, ...]
    dtype: DType
    device: object
    is_shared = False  # by several owners, so that no run may write to it
    verdict: Doubt | None = None

    @abstractmethod
    def fetch(self, arrays: Sequence[Any]) -> list[Array]:
        """These arrays of this one's kind, in as few waits as can be. Raises if a check behind one has failed."""

    def start_download(self) -> Download:
        """Its contents as they are now. The wait for them is not for runs that are submitted later."""
        return self.numpy().copy

    @abstractmethod
    def check(self) -> None:
        """Raise if a check has failed in a run that this comes from, waiting for that if need be."""

    def numpy(self) -> Array:
        return self.fetch([self])[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.numpy() if dtype is None else self.numpy().astype(dtype)


TensorData: TypeAlias = Array | DeviceArray


class Executable(ABC):
    @abstractmethod
    def run(self, symbols: list[int], inputs: Mapping[int, TensorData], keep: Sequence[bool]) -> list[TensorData]:
        """An output with `keep` may stay on the device; the others are arrays of the caller's.

        `inputs` has, by slot, every tensor that the run still needs, here or later. One that is there twice is never
        overwritten.
        """

    def repeater(self, feedback: Sequence[tuple[TensorData, TensorData]], watched: TensorData) -> Repeater | None:
        """For the run that has just returned, which kept all its outputs. None if it can only be made anew.

        `feedback` has pairs of one of its results and the input that takes this result's contents before each repeat.
        """
        return None

    def settle(self) -> None:  # noqa: B027
        """Wait until it has its full speed."""


class Repeater(ABC):
    """Does a run again on the same memory, so that its results get new contents."""

    @abstractmethod
    def repeat(self) -> Download | None:
        """The watched result. None, with nothing done, once its provider has run anything else."""


@dataclass(eq=False)
class Variant:
    """A graph as one provider has compiled it, in plain data. Its fields that are called steps index the formulas.

    It is right for all symbols that meet its `guards` and its trace's. `tuned_for` only says where it is fastest.
    """

    formulas: Formulas
    guards: list[Condition]
    tuned_for: list[tuple[int, int, int]]  # a symbol, and its least and greatest value
    weights: list[Weight]

    def __post_init__(self) -> None:
        self.last_used = 0

    def admits(self, symbols: Sequence[int]) -> bool:
        return not self.guards or holds(self.guards, self.formulas.evaluate(symbols))

    def is_tuned_for(self, symbols: Sequence[int]) -> bool:
        return all(low <= symbols[symbol] <= high for symbol, low, high in self.tuned_for)

    def is_safe_for(self, symbols: Sequence[int]) -> bool:
        """At sizes that it is not tuned for: whether no step of it would hold the device for too long."""
        return True

    def details(self, text: Callable[[str], int]) -> dict[str, Any]:
        """A subclass's fields as JSON's values. `text` gives the number of a string that may recur."""
        return {}

    @staticmethod
    def fields_from(details: dict[str, Any], texts: Sequence[str]) -> Sequence[Any]:
        return ()


def size_class(value: int) -> tuple[int, int]:
    """Powers of 8, so that lengths from 1 to 512 take four plans: more would cost more to compile than they gain."""
    high = 1
    while high < value:
        high *= 8
    return (high // 8 + 1, high) if high > 1 else (-(2**53), 1)


class Compiler(ABC):
    """The part of a provider that needs no device, only its profile."""

    name: str
    is_host = False
    shares_memory = False  # with the host, though it keeps copies of the weights
    variant_type: type[Variant] = Variant
    most_variants = 64  # of one graph

    @abstractmethod
    def profile(self) -> Any:
        """As JSON's values, all that its variants depend on besides the model."""

    @abstractmethod
    def refusal(self, tensor: Tensor) -> str | None:
        """Why this node cannot run here as it is, or None if it can. The engine then tries the node's expansion."""

    @abstractmethod
    def compile(self, graph: Graph, symbols: list[int]) -> Variant:
        """The graph has only nodes that were not refused. The variant admits these symbols, and is tuned for them."""

    def compile_hurriedly(self, graph: Graph, symbols: list[int]) -> Variant:
        """For a run that waits. The variant may be slower at first, while its provider finishes it."""
        return self.compile(graph, symbols)

    def disable_rewrites(self, names: Set[str]) -> None:  # noqa: B027
        """Leave out those of the named rewrites that this provider applies itself. Called before it compiles."""

    def remember_in(self, store: Store | None) -> None:  # noqa: B027
        """Where it keeps what it finds out about its device. Called before `profile`."""


class Provider(Compiler):
    """One per session, so what it holds (weights, scratch memory) is shared by all of that session's variants."""

    device: object = None  # that of its `DeviceArray`s
    flops = 0.0  # a second in a large product, if it knows

    @abstractmethod
    def load(self, variant: Any, graph: Callable[[], Graph], like: Executable | None) -> Executable:
        """Ready to run, or `Withdrawn`. `like` is another variant of the same graph, whose weights it may share."""

    @abstractmethod
    def describe(self) -> str:
        """The hardware, for people."""

    def release(self) -> None:
        """Give up the memory that a run can take again."""

    def resident(self, data: TensorData) -> TensorData:
        """`data` where runs can read it without a transfer: itself, if it is there already."""
        return np.asarray(data)

    def host_zeros(self, shape: tuple[int, ...], dtype: DType) -> Array | None:
        """In host memory that the device reads directly, if it has such memory to spare."""
        return None

    def zeros(self, shape: tuple[int, ...], dtype: DType) -> TensorData:
        """Where runs can read them without a transfer."""
        return self.resident(np.zeros(shape, dtype))

    def memory_use(self) -> dict[str, int]:
        """The bytes that this session holds on a device, by what they are for."""
        return {}


def check_option_names(provider: str, given: Collection[str], known: Collection[str], what: str = "option") -> None:
    for name in given:
        if name not in known:
            by_lowercase = {other.lower(): other for other in known}
            nearest = difflib.get_close_matches(str(name).lower(), by_lowercase, n=1, cutoff=0.5)
            hint = (
                f"Did you mean {by_lowercase[nearest[0]]!r}?" if nearest else f"It has: {', '.join(known) or 'none'}."
            )
            raise InvalidArgument(f"{provider} has no {what} {name!r}. {hint}")
