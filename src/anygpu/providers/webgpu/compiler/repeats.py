"""Equal layers get equal shaders, so each is written once.

A kernel sees its group's nodes, and of the stored tensors that they read only the shapes and types. Two groups that
agree in all that have the same launches, on other buffers.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from anygpu.graph import dims
from anygpu.graph.graph import reachable
from anygpu.graph.tensor import Tensor
from anygpu.providers.webgpu.compiler.fusion import Group, is_given
from anygpu.providers.webgpu.compiler.kernel import Assembly, Kernel, Launch
from anygpu.providers.webgpu.compiler.storage import Storage


class _Built(NamedTuple):
    launches: list[Launch]
    places: dict[Storage, int]  # of each one's tensor among the group's nodes
    choices: Mapping[str, Mapping[str, Any]]


class _Stored:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    def __contains__(self, tensor: Any) -> bool:
        return self._kernel.reads(tensor)


class Repeats:
    """For one plan."""

    def __init__(self, assembly: Assembly) -> None:
        self._assembly = assembly
        self._built: dict[Hashable, _Built] = {}

    def build(self, group: Group, write: Callable[[Kernel], None]) -> None:
        """`write` is called unless an equal group was built before."""
        assembly, kernel = self._assembly, Kernel(self._assembly, group)
        nodes = reachable(group.results, stop=_Stored(kernel))
        places = {tensor: place for place, tensor in enumerate(nodes)}
        key = (
            tuple(self._described(tensor, places, kernel) for tensor in nodes),
            tuple(map(places.get, group.results)),
            None if group.anchor is None else places[group.anchor],
            None if group.views is None else tuple(places.get(view) for view in group.views),
        )
        if (built := self._built.get(key)) is not None:
            self._repeat(built, group, nodes)
            return
        first = len(assembly.launches)
        write(kernel)
        launches = assembly.launches[first:]
        storages = [storage for launch in launches for storage in launch.storages]
        # A check names its node, a temporary buffer is a kernel's own, and an overwritten input has its slot.
        if all(storage.tensor in places and storage.overwrites is None for storage in storages):
            own = {storage: places[storage.tensor] for storage in storages if storage.tensor is not None}
            self._built[key] = _Built(launches, own, kernel.choices)

    def _described(self, tensor: Tensor, places: Mapping[Tensor, int], kernel: Kernel) -> Hashable:
        kind = tuple(map(dims.key, tensor.shape)), tensor.dtype, tensor in self._assembly.unrounded
        if not kernel.reads(tensor):
            return kind, tensor.op.key(), *map(places.__getitem__, tensor.inputs)
        storage = self._assembly.storages.get(tensor)
        is_number = tensor.is_constant and not is_given(tensor)  # which a kernel may write into its code
        return kind, storage is not None and storage.widened, is_number and tensor.op.key()

    def _repeat(self, built: _Built, group: Group, nodes: list[Tensor]) -> None:
        assembly = self._assembly
        own = {storage: assembly.storage(nodes[place]) for storage, place in built.places.items()}
        for storage, other in own.items():
            other.widened = storage.widened
        for launch in built.launches:
            assembly.launches.append(replace(launch, storages=[own[each] for each in launch.storages], group=group))
        for name, candidates in built.choices.items():  # so that tuning knows of these nodes too
            assembly.target.choose(name, candidates)
