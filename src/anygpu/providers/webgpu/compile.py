"""From a graph to a Plan: layout, lowering, fusion, kernels and memory, by `compiler/` and `kernels/`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from anygpu.graph.dims import FormulaWriter, same
from anygpu.graph.graph import Graph, reachable, respelled
from anygpu.graph.primitives.base import Constant, Input
from anygpu.graph.primitives.elementwise import Elementwise
from anygpu.graph.primitives.movement import Reshape
from anygpu.graph.rewrites.hidden_keys import skip_hidden_keys
from anygpu.graph.rewrites.layout import to_channels_last
from anygpu.graph.rewrites.merge_products import merge_products
from anygpu.graph.rewrites.quantized_products import without_dequantize
from anygpu.graph.rewrites.registry import apply_pass
from anygpu.graph.scope import Scope, building
from anygpu.graph.symbols import Assumptions
from anygpu.graph.tensor import Tensor, constant
from anygpu.graph.weights import Derivation, Weight
from anygpu.providers.base import size_class
from anygpu.providers.webgpu import kernels
from anygpu.providers.webgpu.compiler import generators, scalars  # noqa: F401  (importing registers them)
from anygpu.providers.webgpu.compiler.fusion import Group, fuse, is_given
from anygpu.providers.webgpu.compiler.kernel import Assembly
from anygpu.providers.webgpu.compiler.memory import assign_scratch
from anygpu.providers.webgpu.compiler.merging import merge
from anygpu.providers.webgpu.compiler.oversize import within_limits
from anygpu.providers.webgpu.compiler.precision import stored_unrounded
from anygpu.providers.webgpu.compiler.ranges import DoesNotFit
from anygpu.providers.webgpu.compiler.registry import CONDITIONS, GENERATORS, KERNELS, LOWERINGS
from anygpu.providers.webgpu.compiler.repeats import Repeats
from anygpu.providers.webgpu.compiler.storage import Storage
from anygpu.providers.webgpu.kernels.attention import append_while_decoding
from anygpu.providers.webgpu.kernels.map import build_map
from anygpu.providers.webgpu.kernels.paired_products import pair_products
from anygpu.providers.webgpu.kernels.templates import render
from anygpu.providers.webgpu.plan import Buffer, Dispatch, Output, Plan, Shader
from anygpu.providers.webgpu.target import Target

kernels.register_all()

_FEWEST_BINDINGS = 3  # an operand, the result and the status
# Attention takes as long as its last queries, which skip nothing, until each compute unit has several tiles to do.
_SCORES_OF_A_UNIT = 2**17


def refusal(tensor: Tensor) -> str | None:
    """Why a node cannot be compiled as it is."""
    op, primitive = tensor.op, type(tensor.op)
    for x in (tensor, *tensor.inputs):
        if scalars.kind(x.dtype) is None:
            return f"WebGPU does not compute in {'string' if x.dtype.kind == 'O' else x.dtype.name}"
    known = primitive in GENERATORS or primitive in LOWERINGS or primitive in KERNELS
    if isinstance(op, Elementwise):
        known = scalars.has_function(op.function, tensor.inputs[-1].dtype)
    if not known or (primitive in CONDITIONS and not CONDITIONS[primitive](tensor)):
        return f"WebGPU has no {op.name} for {', '.join(x.dtype.name for x in tensor.inputs)}"
    return None


def compile_graph(
    graph: Graph,
    target: Target,
    symbols: list[int],
    on_shader: Callable[[Shader, Set[str]], object] = lambda *_: None,
    on_weights: Callable[[list[Weight]], object] = lambda _: None,
    wants_stand_in: Callable[[Shader], bool] = lambda _: False,
) -> Plan:
    """The symbols' values only guide choices of speed, unless the plan's guards say otherwise.

    `on_shader` gets each shader as soon as it is written, and the fast paths so far, so that a driver can compile
    meanwhile. `on_weights` gets the weights before that, so that they can be uploaded meanwhile.
    `wants_stand_in` is asked of each shader that can have one.
    """
    assembly = partial(Assembly, target, render, on_shader, wants_stand_in)
    # Fusion counts one binding for each buffer. Where a dispatch turns out to take more, it must be given fewer.
    most = target.limits.storage_buffers
    for allowed in (most, most // 2 + 1):
        with suppress(DoesNotFit):
            return _compile(graph, assembly(), symbols, allowed, on_weights)
    return _compile(graph, assembly(), symbols, _FEWEST_BINDINGS, on_weights)


def _compile(
    graph: Graph, assembly: Assembly, symbols: list[int], bindings: int, on_weights: Callable[[list[Weight]], object]
) -> Plan:
    target = assembly.target.with_device(limits=replace(assembly.target.limits, storage_buffers=bindings))
    with graph.symbols.assuming(symbols) as assumptions:
        graph = lower(graph, target)
        groups = merge(graph, fuse(graph, target), target)
        assembly.unrounded = stored_unrounded(graph, {result for group in groups for result in group.results})
        on_weights([weight for tensor in graph.nodes if (weight := _stored_weight(tensor, assembly))])
        repeats = Repeats(assembly)
        for group in groups:
            _build(assembly, repeats, group)
        outputs = [_in_numpy_layout(assembly, repeats, tensor) for tensor in graph.outputs]
        return _link(assembly, outputs, assumptions, graph)


def rearranged(graph: Graph, target: Target) -> Graph:
    """After the rewrites that suit a GPU and leave primitives that every provider knows."""
    return _merged_and_laid_out(_without_dequantize(graph, target), target)


def _rearranged_for_kernels(graph: Graph, target: Target) -> Graph:
    """Also with paired products, which only these kernels know. They come first, since merging would take them."""
    graph = _without_dequantize(graph, target)
    if target.uses("fusion") and target.uses("merged_products"):
        graph = apply_pass(graph, target.disabled, pair_products, target.limits.binding_bytes)
    return _merged_and_laid_out(graph, target)


def _without_dequantize(graph: Graph, target: Target) -> Graph:
    return without_dequantize(graph, target.disabled, fusing=target.uses("qdq_fusion"))


def _merged_and_laid_out(graph: Graph, target: Target) -> Graph:
    graph = apply_pass(graph, target.disabled, merge_products, target.limits.binding_bytes)
    return apply_pass(graph, target.disabled, to_channels_last) if target.channels_last else graph


def lower(graph: Graph, target: Target) -> Graph:
    def spell(tensor: Tensor) -> Tensor | None:
        op = tensor.op
        if tensor.inputs and _is_empty(tensor):  # so that no kernel has to cope with it
            return constant(np.empty(0, tensor.dtype)).reshape(tensor.shape) if not isinstance(op, Reshape) else None
        if tensor.inputs and refusal(tensor) is not None:
            return op.expand(*tensor.inputs)
        if (smaller := within_limits(tensor, target)) is not None:
            return smaller
        return LOWERINGS[type(op)](op, tensor, target) if type(op) in LOWERINGS else None

    graph = _rearranged_for_kernels(graph, target)
    graph = apply_pass(graph, target.disabled, append_while_decoding, target)
    if target.uses("attention_kernels"):
        fewest_scores = _SCORES_OF_A_UNIT * target.device.compute_units
        most_inputs = target.limits.storage_buffers - 3  # less the parts, the result and the status
        graph = apply_pass(graph, target.disabled, skip_hidden_keys, fewest_scores, most_inputs)
    final: dict[Tensor, Tensor] = {}
    return graph.rewrite(lambda tensor, _: respelled(tensor, spell, final))


def _is_empty(tensor: Tensor) -> bool:
    return any(same(size, 0) for size in tensor.shape)


def _build(assembly: Assembly, repeats: Repeats, group: Group) -> None:
    if _is_empty(group.root) or is_given(group.root):
        assembly.storage(group.root)
    elif (anchor := group.anchor) is None:
        repeats.build(group, build_map)
    else:
        with building(Scope(origins=anchor.origins)):
            repeats.build(group, partial(KERNELS[type(anchor.op)].build, anchor.op, anchor))


def _in_numpy_layout(assembly: Assembly, repeats: Repeats, tensor: Tensor) -> Storage:
    """A buffer of the output's own, in which narrow elements are packed."""
    storage = assembly.storage(tensor)
    if storage.widened or storage.dtype != tensor.dtype or storage.is_output or isinstance(tensor.op, Input | Constant):
        copy = Tensor(Reshape(tensor.shape), (tensor,), tensor.origins)
        _build(assembly, repeats, Group(copy))
        storage = assembly.storage(copy)
    storage.is_output = True
    return storage


def _link(assembly: Assembly, outputs: list[Storage], assumptions: Assumptions, graph: Graph) -> Plan:
    writer = FormulaWriter(graph.symbols)
    launches = assembly.launches
    buffers: list[Buffer] = []
    numbers: dict[Storage, int] = {}
    weights: list[Weight] = []

    def add(storages: Iterable[Storage], buffer: Buffer) -> None:
        numbers.update(dict.fromkeys(storages, len(buffers)))
        buffers.append(buffer)

    for place, storage in enumerate(outputs):
        add([storage], Buffer("output", place, writer.add(storage.bytes)))
    for tensor, storage in assembly.storages.items():
        if isinstance(tensor.op, Input):
            add([storage], Buffer("input", tensor.op.slot, writer.add(storage.bytes)))
        elif weight := _stored_weight(tensor, assembly):
            add([storage], Buffer("weight", len(weights), writer.add(storage.bytes)))
            weights.append(weight)
    if assembly.status is not None:
        add([assembly.status], Buffer("status", 0, writer.add(4)))
    scratch, sizes = assign_scratch(launches, numbers)
    numbers |= {storage: len(buffers) + slot for storage, slot in scratch.items()}
    buffers += [Buffer("scratch", slot, writer.add(size)) for slot, size in enumerate(sizes)]

    shaders = {launch.shader.source: launch.shader for launch in launches}
    # One dispatch may be too long for the stand-in that another can take.
    shaders |= {launch.shader.source: launch.shader for launch in launches if launch.shader.stand_in is None}
    shader_numbers = {source: number for number, source in enumerate(shaders)}
    dispatches = [
        Dispatch(
            shader_numbers[launch.shader.source],
            [numbers[storage] for storage in launch.storages],
            [writer.add(value) for value in launch.uniforms],
            writer.add(launch.workgroups),
            launch.label,
            _nodes_of(launch.group.results, assembly),
            launch.offsets,
            writer.add(launch.capacity),
            launch.splits,
        )
        for launch in launches
    ]
    return Plan(
        writer.formulas,
        writer.conditions(assumptions.guards),
        [(symbol, *size_class(graph.symbols.values[symbol])) for symbol in sorted(assumptions.tuned_for)],
        weights,
        list(shaders.values()),
        buffers,
        dispatches,
        [
            Output(tensor.dtype.name, [writer.add(size) for size in tensor.shape], storage.overwrites)
            for tensor, storage in zip(graph.outputs, outputs)
        ],
        list(assembly.checks),
        sorted(assembly.fast_paths),
        frozenset(assembly.fast_paths - assembly.first_paths),
    )


def _stored_weight(tensor: Tensor, assembly: Assembly) -> Weight | None:
    if not isinstance(tensor.op, Constant) or tensor.op.weight.size <= 1:
        return None
    return _unshaped(tensor.op.carried if tensor in assembly.unrounded else tensor.op.weight)


def _unshaped(weight: Weight) -> Weight:
    """A buffer has only bytes, so plans that see a weight in different shapes share it."""
    while isinstance(recipe := weight.recipe, Derivation) and isinstance(recipe.op, Reshape):
        if recipe.sources[0].dtype != weight.dtype:
            break
        weight = recipe.sources[0]
    return weight


def _nodes_of(results: Sequence[Tensor], assembly: Assembly) -> list[str]:
    sources = (source for result in results for source in result.inputs)
    fused = [t for t in reachable(sources, stop=assembly.storages) if t.inputs and t not in assembly.storages]
    return [str(origin) for origin in dict.fromkeys(origin for t in (*fused, *results) for origin in t.origins)]
