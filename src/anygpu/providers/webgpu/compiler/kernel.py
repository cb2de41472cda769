"""Building one dispatch: a template from `kernels/`, with generated functions that load its operands and store
its result. Views, im2col, bias, activations and residuals all fuse in through those hooks."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from anygpu.graph import dims
from anygpu.graph.dims import Dim, ceil_div, divisible, product
from anygpu.graph.dtypes import FLOAT16, FLOAT32, DType
from anygpu.graph.primitives.movement import Permute
from anygpu.graph.tensor import Tensor
from anygpu.providers.webgpu.compiler import library, scalars
from anygpu.providers.webgpu.compiler.function import Function
from anygpu.providers.webgpu.compiler.fusion import Group, is_given
from anygpu.providers.webgpu.compiler.indexing import Index, flatten
from anygpu.providers.webgpu.compiler.ranges import Array, DoesNotFit, range_count
from anygpu.providers.webgpu.compiler.storage import Binding, Storage
from anygpu.providers.webgpu.compiler.work import Estimator, Work
from anygpu.providers.webgpu.plan import SPECIAL_VALUES, Access, Shader
from anygpu.providers.webgpu.target import Target

T = TypeVar("T")
Lane = tuple[list[Index], str | None]  # a tensor's coordinates, and the condition that they are in range

_SLOWNESS = 8  # of a stand-in at most. A submission must hold it too


class Tiled(NamedTuple):
    """An axis that the kernel walks in whole tiles, so that it may ask for places past the end."""

    size: Dim
    tile: int
    filled: bool = True  # otherwise a reader may give anything there, which saves it a branch


class StandIn(NamedTuple):
    """A slower kernel with the same hooks and grid, which a driver compiles sooner."""

    template: str
    fast_paths: Sequence[str]
    changes: dict[str, Any]  # to the parameters


@dataclass
class Launch:
    shader: Shader
    storages: list[Storage]
    uniforms: list[Dim]
    workgroups: Dim
    label: str
    group: Group
    offsets: list[int]
    capacity: Dim
    splits: bool


@dataclass
class Assembly:
    """What the kernels of one plan share."""

    target: Target
    render: Callable[..., str]  # from a template's name and its parameters
    on_shader: Callable[[Shader, Set[str]], object]
    wants_stand_in: Callable[[Shader], bool]
    storages: dict[Tensor, Storage] = field(default_factory=dict)
    unrounded: set[Tensor] = field(default_factory=set)  # 16-bit floats that are stored as float32
    launches: list[Launch] = field(default_factory=list)
    checks: dict[str, int] = field(default_factory=dict)  # each message's number, from 1
    status: Storage | None = None
    range_counts: dict[Hashable, int] = field(default_factory=dict)  # by size

    def __post_init__(self) -> None:
        self.estimator = Estimator(self.target.device)
        self.fast_paths = {SPECIAL_VALUES}  # as `Plan` has them
        self.first_paths = {SPECIAL_VALUES}
        self.rest_on(["fusion", "vectorized_loads"], "map")

    def rest_on(self, fast_paths: Sequence[str], template: str, *, at_first: bool = True) -> None:
        names = [f"{path} {template}" for path in fast_paths if self.target.uses(path)]
        self.fast_paths.update(names)
        self.first_paths.update(names if at_first else ())

    def array(self, name: str, storage: Storage) -> Array:
        size, most = storage.bytes, self.target.limits.binding_bytes
        if (key := dims.key(size)) not in self.range_counts:
            self.range_counts[key] = range_count(size, most)
        return Array(name, self.range_counts[key], most)

    def stored_type(self, tensor: Tensor) -> DType:
        return FLOAT32 if tensor in self.unrounded else tensor.dtype

    def storage(self, tensor: Tensor) -> Storage:
        if tensor not in self.storages:
            self.storages[tensor] = Storage(self.stored_type(tensor), tensor.size, tensor)
        return self.storages[tensor]


class Kernel:
    def __init__(self, assembly: Assembly, group: Group) -> None:
        self.target = assembly.target
        self._assembly = assembly
        self._group = group
        self._bindings: dict[Storage, Binding] = {}
        self._uniforms: dict[Hashable, tuple[str, Dim]] = {}
        self._functions: list[str] = []
        self.results = group.results
        self._computed = set(group.results)
        self.choices: dict[str, Mapping[str, Any]] = {}

    def choose(self, name: str, candidates: Mapping[str, T]) -> T:
        """`Target.choose`, also for the equal groups that will not be built again."""
        self.choices[name] = candidates
        return self.target.choose(name, candidates)

    def stored_type(self, tensor: Tensor) -> DType:
        return self._assembly.stored_type(tensor)

    def another(self) -> Kernel:
        """For a further dispatch of the same node."""
        return Kernel(self._assembly, self._group)

    def uniform(self, value: Dim) -> str:
        """A u32 that is not part of the source, so that shaders that differ only in it are one."""
        return "sizes." + self._uniforms.setdefault(dims.key(value), (f"s{len(self._uniforms)}", value))[0]

    def size(self, value: Dim) -> str:
        """A size as a u32. A static one is a literal, since dividing by a constant is many times cheaper."""
        value = dims.simplify(value)
        return f"{value % 2**32}u" if isinstance(value, int) else self.uniform(value)

    def reads(self, tensor: Tensor) -> bool:
        """Whether the tensor comes from a buffer."""
        return is_given(tensor) or (tensor in self._assembly.storages and tensor not in self._computed)

    def reads_unrounded(self, tensor: Tensor) -> bool:
        """Whether the first input, followed back to a buffer, is a 16-bit float that is stored as float32."""
        while tensor.inputs and not self.reads(tensor):
            tensor = tensor.inputs[0]
        return tensor in self._assembly.unrounded

    def _bind(self, name: str, storage: Storage, **access: Any) -> Binding:
        """The first binding of a storage is the one that stays."""
        if storage not in self._bindings:
            array, exact = self._assembly.array(name, storage), self.target.device.packs_exactly
            self._bindings[storage] = Binding(array, storage, packs_exactly=exact, **access)
        return self._bindings[storage]

    def binding(self, tensor: Tensor) -> Binding:
        return self._bind(f"in{len(self._bindings)}", self._assembly.storage(tensor))

    def array(self, name: str, data: Tensor | Storage, element: str, *, writable: bool = False) -> Array:
        """Bind a buffer as `array<element>`: a stored operand, the node's result, or a temporary `Storage`.

        The template takes the result as a parameter, and reaches the buffer only through it.
        """
        storage = self._assembly.storage(data) if isinstance(data, Tensor) else data
        assert storage not in self._bindings
        return self._bind(name, storage, writable=writable, element=element).array

    def fail_if(self, f: Function, condition: str, tensor: Tensor, message: str) -> None:
        """Have the run end with an error about `tensor`'s node if the condition ever holds."""
        assembly = self._assembly
        assembly.status = assembly.status or Storage(tensor.dtype, 4)
        status = self._bind("status", assembly.status, writable=True, element="atomic<u32>").array
        message = f"{', '.join(map(str, tensor.origins))}: {message}"
        number = self.uniform(assembly.checks.setdefault(message, len(assembly.checks) + 1))
        f.lines.append(f"if {f.all_of([condition, *f.conditions])} {{ {status.atomic('atomicMax', '0', number)}; }}")

    def define(self, signature: str, f: Function) -> None:
        self._functions.append("".join([f"fn {signature} {{\n", *(f"  {line}\n" for line in f.lines), "}\n"]))

    def reader(
        self,
        name: str,
        tensor: Tensor,
        *,
        width: int = 1,
        fill: float = 0,
        halves: bool = False,
        keeps: bool = False,
        **axes: Dim | Tiled,
    ) -> None:
        """Define `name(*axes)`: an element of `tensor` reshaped to the axes, or `fill` past the end of a tiled one.

        With a width of 4 it gives a vec4 along the last axis, whose parameter then counts in fours.
        With `halves` too, it gives them as four f16 in a `vec2<u32>`. If it `keeps`, it stores what the group has
        beside its root.
        """
        f = Function(self)
        outside = f.let(scalars.literal(fill, tensor.dtype))
        lanes = [f.load_if(inside, tensor, at, outside) for at, inside in _lanes(f, tensor, axes, width)]
        kind = "vec2<u32>" if halves else _value_type(tensor, width)
        loaded = f.as_one_load(lanes)
        # A thread stalls at the first use of a loaded value, so a prefetch should not even convert or select it.
        if loaded and halves and loaded.binding.storage.itemsize == 2 and tensor.dtype == FLOAT16:
            value = loaded.binding.array[loaded.quad]
        elif loaded and not halves:
            value = f"{loaded.binding.name}_get4({loaded.quad})"
        else:
            loaded, value = None, lanes[0] if width == 1 else f"vec4({', '.join(lanes)})"
            value = f"pack_halves({value})" if halves else value
        if loaded and loaded.conditions:
            f.lines += [f"var value = {kind}();", f"if {' & '.join(loaded.conditions)} {{ value = {value}; }}"]
            value = "value"
        if self._group.beside and keeps:
            (kept,) = self._group.beside
            places = _lanes(f, kept, axes, width)
            zero = f.let(scalars.literal(0, kept.dtype))
            self._store(f, places, [f.load_if(inside, kept, at, zero) for at, inside in places], kept)
        f.lines.append(f"return {value};")
        self.define(f"{name}({_parameters(axes)}) -> {kind}", f)

    def writer(self, name: str, *, width: int = 1, **axes: Dim | Tiled) -> None:
        """Define `name(*axes, value)`, which runs the epilogue and stores. Places past the end are ignored."""
        f, root = Function(self), self._group.root
        if self._group.views is None:
            places: list[Lane] = [([Index((), n) for n in at], None) for at in np.ndindex(*map(dims.pin, root.shape))]
            with f.given(self._group.subject, "value"):
                self._store(f, places, [f.load(root, at) for at, _ in places], root)
        else:
            places = self._places(f, axes, width)
            self._store(f, places, self._finished(f, places), root)
        self.define(f"{name}({_parameters(axes)}, value: {_value_type(self._group.subject, width)})", f)

    def epilogue_size(self) -> int:
        """Right after `writer`: the characters of library code that each call of it brings, and a driver compiles."""
        result = self._bindings[self._assembly.storage(self._group.root)]
        return len(library.used_by(result.declaration(0) + self._functions[-1]))

    def split_writer(self, finish: str, store: str, *, width: int, **axes: Dim | Tiled) -> None:
        """`writer` in two functions: `finish(*axes, value)` runs the epilogue, and `store(*axes, its result)`."""
        done = f"array<{scalars.type_name(self._group.root.dtype)}, {width}>"
        f = Function(self)
        f.lines.append(f"return array({', '.join(self._finished(f, self._places(f, axes, width)))});")
        self.define(f"{finish}({_parameters(axes)}, value: {_value_type(self._group.subject, width)}) -> {done}", f)
        f = Function(self)
        self._store(f, self._places(f, axes, width), [f"done[{lane}]" for lane in range(width)], self._group.root)
        self.define(f"{store}({_parameters(axes)}, done: {done})", f)

    def _places(self, f: Function, axes: dict[str, Dim | Tiled], width: int) -> list[Lane]:
        """Where the lanes of the kernel's value end up in the group's result."""
        assert self._group.anchor is not None and self._group.views is not None
        places = []
        for at, inside in _lanes(f, self._group.anchor, axes, width):
            for view in self._group.views:
                op = view.op
                moved = [at[axis] for axis in op.axes] if isinstance(op, Permute) else None
                at = moved or f.unflatten(flatten(at, view.inputs[0].shape), view.shape)
            places.append((at, inside))
        return places

    def _finished(self, f: Function, places: Sequence[Lane]) -> list[str]:
        values = []
        for lane, (at, inside) in enumerate(places):
            with f.given(self._group.subject, "value" if len(places) == 1 else f"value[{lane}]"):
                f.conditions = [] if inside is None else [inside]
                values.append(f.load(self._group.root, at))
        return values

    def result(self, tensor: Tensor | None = None, *, quads: bool) -> Binding:
        """The root's buffer or another result's, for `NAME_set4(quad, value)` or `NAME_set(index, value)`."""
        tensor = self._group.root if tensor is None else tensor
        storage = self._assembly.storage(tensor)
        storage.widened = storage.dtype.itemsize < 4 and not quads
        return self._bind(self.name_of(tensor), storage, writable=True, singles=not quads, quads=quads)

    def name_of(self, result: Tensor) -> str:
        return next((f"beside{n}" for n, other in enumerate(self._group.beside) if other is result), "result")

    def side_result(self, name: str, tensor: Tensor, overwrites: int | None) -> None:
        """Bind a buffer for `name_set4`. If it `overwrites` the input at a slot, `name_get4` reads that too."""
        storage = self._assembly.storage(tensor)
        storage.overwrites = overwrites
        assert storage not in self._bindings
        self._bind(name, storage, writable=True, quads=True, reads_back=overwrites is not None)

    def _store(self, f: Function, places: Sequence[Lane], finished: Sequence[str], tensor: Tensor) -> None:
        stores = [(flatten(at, tensor.shape), value, inside) for (at, inside), value in zip(places, finished)]
        first, _, inside = stores[0]
        aligned = first.quad_and_lane() if len(stores) == 4 and tensor.dtype.itemsize <= 4 else None
        in_a_row = all(
            index.key == (first + lane).key and where == inside for lane, (index, _, where) in enumerate(stores)
        )
        if aligned is not None and aligned[1] == 0 and in_a_row:
            name = self.result(tensor, quads=True).name
            values = ", ".join(value for _, value, _ in stores)
            statements = [(f"{name}_set4({f.text(aligned[0])}, vec4({values}));", inside)]
        else:
            name = self.result(tensor, quads=False).name
            statements = [(f"{name}_set({f.text(index)}, {value});", where) for index, value, where in stores]
        f.lines += [line if where is None else f"if {where} {{ {line} }}" for line, where in statements]

    def launch(
        self,
        template: str,
        workgroups: Dim,
        *,
        label: str = "",
        enable: Sequence[str] = (),
        operations: Dim = 0,
        fast_paths: Sequence[str] = (),
        checked_as: str = "",
        stand_in: StandIn | None = None,
        **parameters: Any,
    ) -> None:
        """Render `kernels/<template>.wgsl`. Its parameters must be hashable; pass sizes through `size`.

        `operations` is the arithmetic of one workgroup, for a template that does much of it for each element it reads.
        `fast_paths` are those that lead to this kernel, which `selfcheck/probes.py` must cover: under the
        template's name, or `checked_as` for a variant with much code of its own.
        """
        capacity, splits = self._assembly.estimator.capacity(self._work(workgroups, operations))
        fits = dims.is_static([workgroups]) and workgroups <= self.target.limits.workgroups_per_dimension
        if splits:
            fits, parameters["splits"] = False, True
        parameters["workgroups"] = None if fits else self.size(workgroups)
        if self.target.device.ends_long_loops:
            parameters["check_loops"] = self._check_that_loops_still_run
        body = "".join(self._functions) + self._assembly.render(template, **parameters)
        self._check_that_bindings_fit()
        zero = self.uniform(0) if self.target.device.relaxes_math else None
        accesses: list[Access] = ["uniform"] if self._uniforms else []
        head = "".join(f"enable {extension};\n" for extension in enable)
        if "chromium_experimental_subgroup_matrix" in enable:  # offsets are uniform in a subgroup, which it cannot see
            head += "diagnostic(off, chromium.subgroup_matrix_uniformity);\n"
        if self._uniforms:
            fields = ", ".join(f"{name}: u32" for name, _ in self._uniforms.values())
            head += f"struct Sizes {{ {fields} }}\n@group(0) @binding(0) var<uniform> sizes: Sizes;\n"
        for binding in self._bindings.values():
            head += binding.declaration(len(accesses))
            accesses.extend(["write" if binding.writable else "read"] * binding.array.ranges)
        shader = Shader(head + library.used_by(head + body, zero) + body, accesses)
        has_time = _SLOWNESS * dims.current(workgroups) <= dims.current(capacity)
        if stand_in and has_time and self._assembly.wants_stand_in(shader):
            self._assembly.rest_on(fast_paths, checked_as or template, at_first=False)
            self._assembly.rest_on(stand_in.fast_paths, stand_in.template)
            body = "".join(self._functions) + self._assembly.render(stand_in.template, **parameters | stand_in.changes)
            shader.stand_in = Shader(head + library.used_by(head + body, zero) + body, accesses)
        else:
            self._assembly.rest_on(fast_paths, checked_as or template)
        ranges = [(storage, n) for storage, binding in self._bindings.items() for n in range(binding.array.ranges)]
        storages = [storage for storage, _ in ranges]
        offsets = [n * self.target.limits.binding_bytes for _, n in ranges]
        uniforms = [value for _, value in self._uniforms.values()]
        label, offsets = label or template, offsets * any(offsets)
        launch = Launch(shader, storages, uniforms, workgroups, label, self._group, offsets, capacity, splits)
        self._assembly.launches.append(launch)
        self._assembly.on_shader(shader, self._assembly.first_paths)

    def _work(self, workgroups: Dim, operations: Dim) -> Work:
        group = self._group
        sizes = [x.size for x in (group.anchor.inputs if group.anchor is not None else ())]
        lines = sum(function.count("\n") for function in self._functions)
        itemsizes = sum(storage.itemsize for storage in self._bindings)
        return Work(workgroups, [sum(x.size for x in group.results), *sizes], lines, itemsizes, operations)

    def _check_that_bindings_fit(self) -> None:
        limits = self.target.limits
        if (needed := sum(binding.array.ranges for binding in self._bindings.values())) > limits.storage_buffers:
            raise DoesNotFit(
                f"{', '.join(map(str, self._group.subject.origins))}: its tensors take {needed} bindings of up to "
                f"{limits.binding_bytes:,} bytes, and the device has {limits.storage_buffers}; "
                "use smaller inputs, or name the node in forceCpuNodeNames"
            )

    def _check_that_loops_still_run(self) -> str:
        """For the end of `main`: once the driver's allowance is spent, every loop stops after its first turn."""
        f, turns = Function(self), self.uniform(3)
        f.lines += ["var turns_made = 0u;", f"for (; turns_made < {turns}; turns_made++) {{}}"]
        message = "a loop is longer than this version of lavapipe runs; use Mesa 26 or later, or the CPU provider"
        self.fail_if(f, f"turns_made < {turns}", self._group.subject, message)
        return "".join(f"  {line}\n" for line in ["{", *f.lines, "}"])


def _parameters(axes: dict[str, Dim | Tiled]) -> str:
    return ", ".join(f"{name}: u32" for name in axes)


def _value_type(tensor: Tensor, width: int) -> str:
    return scalars.type_name(tensor.dtype) if width == 1 else f"vec4<{scalars.type_name(tensor.dtype)}>"


def _lanes(f: Function, tensor: Tensor, axes: dict[str, Dim | Tiled], width: int) -> list[Lane]:
    tiled = [axis if isinstance(axis, Tiled) else Tiled(axis, 1) for axis in axes.values()]
    shape = [axis.size for axis in tiled]
    assert dims.same(product(shape), tensor.size)
    lanes = []
    for lane in range(width):
        at, conditions = [], []
        for number, (name, (size, tile, filled)) in enumerate(zip(axes, tiled), 1):
            span = width if number == len(tiled) else 1
            tile = max(tile, span)
            whole = divisible(size, tile)
            index = Index.variable(name, (size if whole else ceil_div(size, tile) * tile) // span) * span + lane % span
            index, inside = (index, None) if whole else f.window(index, 0, size)
            at.append(index)
            conditions.append(inside if filled else None)
        if not dims.same_shape(shape, tensor.shape):
            at = f.unflatten(flatten(at, shape), tensor.shape)
        lanes.append((at, f.all_of(conditions)))
    return lanes
