"""Attention: the flash kernel for many queries, and the decode kernel for few, which can also append to the cache."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any, cast

from anygpu.graph.dims import Dim, Shape, ceil_div, divisible, estimate, is_static, maximum, minimum, pin, product, same
from anygpu.graph.dtypes import FLOAT32, DType
from anygpu.graph.graph import Graph
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.attention import Append, Attention
from anygpu.graph.primitives.base import Primitive
from anygpu.graph.primitives.movement import Broadcast, Slice
from anygpu.graph.rewrites.registry import rewrite
from anygpu.graph.tensor import Tensor, node
from anygpu.providers.webgpu.compiler import scalars
from anygpu.providers.webgpu.compiler.kernel import Kernel, Tiled
from anygpu.providers.webgpu.compiler.registry import builds, lowers
from anygpu.providers.webgpu.kernels.append import Reserved, has_whole_quads, slot_of
from anygpu.providers.webgpu.kernels.attention_tiles import (
    COMPACT,
    DecodingTile,
    Problem,
    Tile,
    UnitTile,
    decoding_tiles,
    ranked,
    unit_tiles,
)
from anygpu.providers.webgpu.kernels.fragments import fragment_parameters
from anygpu.providers.webgpu.target import Target

_MOST_DECODED_QUERIES = 8
_MOST_DECODED_QUADS = 64  # of a head
# A workgroup decodes this many keys in about the time that the dispatch which merges parts would take.
_UNDIVIDED_KEYS = 512
_MERGE_THREADS = 64


@immutable
class Planned(Primitive):
    """`Attention`, its inputs by name, with its keys in `parts` of `part_keys`. The input `partial` is for merging."""

    attention: Attention
    names: tuple[str, ...]
    keys: Dim
    parts: Dim
    part_keys: Dim

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return self.attention.infer(*inputs)

    def key(self) -> Hashable:
        return tuple(part.key() if part is self.attention else part for part in cast(tuple[Any, ...], super().key()))


@immutable
class Flash(Planned):
    tile: Tile | UnitTile


@immutable
class Decode(Planned):
    """With the inputs `start`, `new_k`, `new_v`, `present_k` and `present_v` it appends, and k and v are pasts."""

    tile: DecodingTile
    in_place: bool = False


def _quads(size: Dim) -> int:
    return math.ceil(pin(size) / 4)


def _has_kernel(y: Tensor, target: Target, more_inputs: int = 0) -> bool:
    # Beside the inputs come the parts, the result and the status.
    bindable = len(y.inputs) + more_inputs + 3 <= target.limits.storage_buffers
    return target.uses("attention_kernels") and bindable and not any(same(x.size, 0) for x in y.inputs)


def _decodes(y: Tensor, target: Target) -> bool:
    quads = max(_quads(x.shape[3]) for x in y.inputs[:3])
    fits = quads <= min(_MOST_DECODED_QUADS, target.limits.invocations) and target.limits.workgroup_bytes >= 12288
    return fits and estimate(y.shape[1]) <= _MOST_DECODED_QUERIES


def _with_partial(y: Tensor, inputs: dict[str, Tensor], parts: Dim) -> dict[str, Tensor]:
    if same(parts, 1):
        return inputs
    return inputs | {"partial": node(Reserved((*y.shape[:3], parts, _quads(y.shape[3]) + 1, 4), FLOAT32))}


def _decode(op: Attention, y: Tensor, inputs: dict[str, Tensor], target: Target, *, in_place: bool = False) -> Tensor:
    keys, (depth, width) = y.inputs[1].shape[2], (_quads(x.shape[3]) for x in y.inputs[1:3])
    tile = target.choose(f"decoding {depth}x{width}", {str(t): t for t in decoding_tiles(depth, width, target.device)})
    # The parts follow from the length at run time, so that a growing cache never needs another plan.
    filling = math.ceil(tile.waves * target.device.compute_units / estimate(product(y.shape[:3])))
    wanted = ceil_div(keys, tile.keys) * minimum(ceil_div(keys, _UNDIVIDED_KEYS) - 1, 1)
    parts = maximum(minimum(wanted, filling), 1)
    inputs = _with_partial(y, inputs, parts)
    return node(Decode(op, tuple(inputs), keys, parts, keys, tile, in_place), *inputs.values())


@lowers(Attention)
def lower_attention(op: Attention, y: Tensor, target: Target) -> Tensor:
    q, k, v = y.inputs[:3]
    if not _has_kernel(y, target):
        return op.expand(*y.inputs)
    if _decodes(y, target):
        return _decode(op, y, op.named(y.inputs), target)
    keys = k.shape[2]
    problem = Problem(
        *map(estimate, (q.shape[0] * q.shape[1], q.shape[2], keys)), *(_quads(x.shape[3]) for x in (k, v))
    )
    options: list[tuple[Tile | UnitTile, int]] = [*ranked(problem, target.device)]
    if target.device.is_software and COMPACT.fits(problem, target.limits):
        options = [(COMPACT, 1), *options]
    if target.half_units_for(y.dtype) is not None:
        options = [*unit_tiles(problem, target.device), *options]
    if not options:
        return op.expand(*y.inputs)
    name = "attention {}x{}x{}x{}x{} {}".format(*problem, y.dtype.name)
    tile, parts = target.choose(name, {f"{tile} k{parts}": (tile, parts) for tile, parts in options})
    if target.loop_budget and ceil_div(keys, tile.keys) * (problem.depth_quads + tile.keys) > target.loop_budget:
        return op.expand(*y.inputs)
    inputs = _with_partial(y, op.named(y.inputs), parts)
    part_keys = ceil_div(keys, parts * tile.keys) * tile.keys
    return node(Flash(op, tuple(inputs), keys, parts, part_keys, tile), *inputs.values())


@rewrite("append_while_decoding")
def append_while_decoding(graph: Graph, target: Target) -> Graph:
    """Have the decode kernel do the two appends before it, where only the caller needs their results as well.

    There is one query and one new row. The two caches differ, are written at the same places, both or neither in
    place, and attention reads each only once, as its keys or its values.
    """

    def can_append(y: Tensor) -> bool:
        k, v = y.inputs[1:3]
        if not isinstance(k.op, Append) or not isinstance(v.op, Append) or k is v or k.op.in_place != v.op.in_place:
            return False
        private = all(set(graph.users[cache]) <= {y, None} and y.inputs.count(cache) == 1 for cache in (k, v))
        if not private or k.inputs[2] is not v.inputs[2] or not has_whole_quads(k) or not has_whole_quads(v):
            return False
        fits = _has_kernel(y, target, more_inputs=5) and _decodes(y, target)
        return fits and y.shape[1] == 1 and k.inputs[1].shape[2] == 1 and v.inputs[1].shape[2] == 1

    chosen = {y for y in graph.nodes if isinstance(y.op, Attention) and target.uses("fusion") and can_append(y)}
    caches = {cache for y in chosen for cache in y.inputs[1:3]}
    appends: dict[Tensor, Tensor] = {}

    def rule(tensor: Tensor, old: Tensor) -> Tensor | None:
        if old in caches:
            present = node(Reserved(tensor.shape, tensor.dtype, len(appends) + 1))
            appends[present] = tensor
            return present
        if old not in chosen or not isinstance(tensor.op, Attention):
            return None
        inputs = tensor.op.named(tensor.inputs)
        for name in ("k", "v"):
            present, append = inputs[name], appends[inputs[name]]
            past, rows, inputs["start"] = append.inputs
            grown = past.pad([0] * 4, [0, 0, present.shape[2] - past.shape[2], 0])
            inputs |= {name: grown, f"new_{name}": rows, f"present_{name}": present}
        in_place = isinstance(append.op, Append) and append.op.in_place
        return _decode(tensor.op, tensor, inputs, target, in_place=in_place)

    return graph.rewrite(rule) if chosen else graph


def _score_reader(kernel: Kernel, name: str, x: Tensor, width: int, **axes: Dim | Tiled) -> None:
    """A reader of x as it broadcasts to the axes of the scores that are given. The others have size 1."""
    sizes = [axes.get(axis, 1) for axis in ("batch", "head", "query", "key")]
    shape = tuple(size.size if isinstance(size, Tiled) else size for size in sizes)
    kernel.reader(f"load_{name}", Tensor(Broadcast(shape), (x,), ()), width=width, **axes)  # type: ignore[arg-type]


def _common(op: Planned, y: Tensor, kernel: Kernel, key: Tiled, width: int, depth: int = 4) -> dict[str, Any]:
    """Declare the hooks that `attention.wgsl` uses, and give its parameters. `width` keys are scored at once."""
    given, attention = dict(zip(op.names, y.inputs)), op.attention
    batch, queries, heads, _ = y.shape
    q = given["q"]
    kernel.reader("load_q", q, width=4, batch=batch, head=heads, query=queries, quad=Tiled(q.shape[3], depth))
    for name in attention.extras:
        if name in ("keep", "bias"):
            _score_reader(kernel, name, given[name], width, batch=batch, head=heads, query=queries, key=key)
        elif name == "sink":
            _score_reader(kernel, name, given[name], 1, head=heads)
        else:
            _score_reader(kernel, name, given[name], 1, batch=batch, query=queries)
    partial = kernel.array("partial", given["partial"], "vec4<f32>", writable=True) if "partial" in given else None
    stores = same(op.parts, 1) or not is_static([op.parts])
    if stores:
        _writer(y, kernel)
    return _result_parameters(op, y, kernel) | {
        "SHARED_HEADS": given["k"].shape[1],
        "DEPTH_QUADS": _quads(q.shape[3]),
        "part_keys": kernel.size(op.part_keys),
        "extras": attention.extras,
        "scale": scalars.literal(attention.scale, FLOAT32),
        "softcap": attention.softcap and scalars.literal(attention.softcap, FLOAT32),
        "fill": scalars.literal(attention.fill, FLOAT32),
        "partial": partial,
        "stores": stores,
    }


def _writer(y: Tensor, kernel: Kernel) -> None:
    kernel.writer("store", width=4, batch=y.shape[0], query=y.shape[1], head=y.shape[2], quad=y.shape[3])


def _result_parameters(op: Planned, y: Tensor, kernel: Kernel) -> dict[str, Any]:
    sizes = {"queries": kernel.size(y.shape[1]), "keys": kernel.size(op.keys), "parts": kernel.size(op.parts)}
    zeros = {"safe": op.attention.safe, "guarded": op.attention.guarded}
    return sizes | zeros | {"HEADS": y.shape[2], "VALUE_QUADS": _quads(y.shape[3])}


def _merge(op: Planned, y: Tensor, kernel: Kernel) -> None:
    if "partial" not in op.names:
        return
    partial = kernel.array("partial", y.inputs[op.names.index("partial")], "vec4<f32>")
    _writer(y, kernel)
    count, threads = product(y.shape[:3]) * _quads(y.shape[3]), min(_MERGE_THREADS, kernel.target.limits.invocations)
    workgroups = ceil_div(count, threads) * minimum(op.parts - 1, 1)  # a single part has stored its result itself
    parameters: dict[str, Any] = _result_parameters(op, y, kernel) | {"partial": partial}
    kernel.launch("attention_merge", workgroups, THREADS=threads, count=kernel.uniform(count), **parameters)


def _cache_reader(kernel: Kernel, name: str, x: Tensor, tile: int = 4) -> None:
    batch, groups, keys, size = x.shape
    kernel.reader(f"load_{name}", x, width=4, batch=batch, shared_head=groups, key=keys, quad=Tiled(size, tile))


@builds(Flash, multiplies=True)
def build_flash(op: Flash, y: Tensor, kernel: Kernel) -> None:
    (_, k, v, *_), (batch, queries, heads, _), tile = y.inputs, y.shape, op.tile
    depth, width = (tile.depth, tile.width) if isinstance(tile, UnitTile) else (4, 4 * tile.query_threads)
    _cache_reader(kernel, "k", k, depth)
    _cache_reader(kernel, "v", v, width)
    row_tiles = ceil_div(queries, tile.rows)
    parameters = _common(op, y, kernel, Tiled(op.keys, tile.keys), 4, depth)
    parameters |= {"ROWS": tile.rows, "KEYS": tile.keys, "row_tiles": kernel.size(row_tiles)}
    parameters["operations"] = 2 * tile.rows * op.part_keys * (k.shape[3] + v.shape[3])
    parameters["ragged"] = "stop" in op.names or not divisible(op.keys, tile.keys)
    if isinstance(tile, UnitTile):
        template = "attention_units"
        parameters |= {"DEPTH": depth, "WIDTH": width, **fragment_parameters(kernel.target)}
    else:
        template = "attention_flash"
        unroll = 1 if kernel.target.wants_short_code else tile.unroll
        parameters |= {"THREAD_ROWS": tile.thread_rows, "KEY_UNROLL": unroll}
        parameters["DEPTH_UNROLL"] = math.gcd(unroll, parameters["DEPTH_QUADS"])
    parameters["fast_paths"] = ["attention_kernels", *["matrix_units"] * isinstance(tile, UnitTile)]
    label = f"attention {batch * heads}x{queries}x{op.keys} ({tile})"
    kernel.launch(template, batch * heads * row_tiles * op.parts, label=label, **parameters)
    _merge(op, y, kernel.another())


@builds(Decode, operands="computed", multiplies=True)
def build_decode(op: Decode, y: Tensor, kernel: Kernel) -> None:
    given = dict(zip(op.names, y.inputs))
    appends = "start" in given
    for name in ("k", "v"):
        if not op.in_place:
            _cache_reader(kernel, name, given[name])
        if appends:
            batch, groups, _, size = (present := given[f"present_{name}"]).shape
            rows = given[f"new_{name}"]
            first = Tensor(Slice((0,) * 4, (1,) * 4, (batch, groups, 1, size)), (rows,), ())
            kernel.reader(f"load_new_{name}", first, width=4, batch=batch, shared_head=groups, quad=size)
            kernel.side_result(f"present_{name}", present, overwrites=slot_of(given[name]) if op.in_place else None)
    if appends:
        kernel.reader("load_start", given["start"], batch=y.shape[0])
    parameters = _common(op, y, kernel, Tiled(op.keys, 1), 1)
    kernel.launch(
        "attention_decode",
        product(y.shape[:3]) * op.parts,
        label="attention (decode and append)" if appends else "attention (decode)",
        operations=8 * ceil_div(op.keys, op.parts) * (parameters["DEPTH_QUADS"] + parameters["VALUE_QUADS"]),
        fast_paths=["attention_kernels"],
        SLICES=op.tile.slices,
        SLICE_KEYS=op.tile.slice_keys,
        appends=appends,
        in_place=op.in_place,
        **parameters,
    )
    _merge(op, y, kernel.another())
