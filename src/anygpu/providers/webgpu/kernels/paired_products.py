"""A gated layer, such as silu(x @ gate) * (x @ up) with packed weights, as one product whose columns come in pairs.

The matrix-vector kernels then gate each pair as they store it, and the next product finds its input ready.
"""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from anygpu.graph.dims import Shape, pin, same_shape
from anygpu.graph.dtypes import FLOAT32, DType, is_float
from anygpu.graph.graph import Graph, reachable
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Primitive
from anygpu.graph.primitives.elementwise import Elementwise
from anygpu.graph.primitives.movement import Slice
from anygpu.graph.primitives.quantized import PackedMatMul
from anygpu.graph.rewrites.patterns import REACH, is_function, keeps_values
from anygpu.graph.rewrites.registry import rewrite
from anygpu.graph.scope import active_scope, folding_everything
from anygpu.graph.tensor import Tensor, concat, elementwise
from anygpu.providers.webgpu.compiler import scalars
from anygpu.providers.webgpu.compiler.algebra import invites_algebra
from anygpu.providers.webgpu.kernels.packed_weights import PANEL

_HALF = PANEL // 2

# Each is a function and its operands: numbers, or names of values. v0 and v1 are the pair, and each step adds one.
Steps: TypeAlias = tuple[tuple[str, tuple[str | float, ...]], ...]


@immutable
class PairedMatMul(Primitive):
    """As `PackedMatMul`. In each panel of columns, the `steps` combine the first half with the second."""

    bits: int
    block: int
    levels: tuple[float, ...]
    steps: Steps

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        a, codes = inputs[:2]
        return (*a.shape[:-1], codes.shape[0] // 2), a.dtype

    def folds(self, *inputs: Tensor) -> bool:
        return False


def from_columns(y: Tensor, steps: Steps) -> Tensor:
    """The result, from the plain product [rows, columns]."""
    rows, columns = y.shape
    pairs = y.reshape([rows, columns // PANEL, 2, _HALF]).cast(FLOAT32)
    values = {"v0": (last := pairs.pick(2, 0)), "v1": pairs.pick(2, 1)}
    for function, operands in steps:
        last = elementwise(function, *(values[x] if isinstance(x, str) else x for x in operands))
        values[f"v{len(values)}"] = last
    return last.cast(y.dtype).reshape([rows, columns // 2])


def as_wgsl(steps: Steps) -> str:
    """A function's body, in `v0` and `v1`."""
    lines = []
    for number, (function, operands) in enumerate(steps, 2):
        given = [x if isinstance(x, str) else scalars.literal(x, FLOAT32) for x in operands]
        lines.append(f"let v{number} = {scalars.call(function, FLOAT32, *given)};")
    return " ".join([*lines, f"return v{len(steps) + 1};"])


class _Columns(NamedTuple):
    product: Tensor
    start: int


def _columns_of(x: Tensor) -> _Columns | None:
    product, start = x, 0
    if isinstance(x.op, Slice) and set(x.op.steps) == {1} and same_shape(x.shape[:-1], x.inputs[0].shape[:-1]):
        product, start = x.inputs[0], x.op.starts[-1]  # type: ignore[assignment]
    is_packed = isinstance(product.op, PackedMatMul) and all(w.is_constant and w.size for w in product.inputs[1:])
    return _Columns(product, start) if is_packed and isinstance(start, int) and isinstance(x.shape[-1], int) else None


def _are_siblings(a: Tensor, b: Tensor) -> bool:
    alike = all((x.dtype == y.dtype and x.rank == y.rank > 0) or x is y for x, y in zip(a.inputs[1:], b.inputs[1:]))
    return a.op.key() == b.op.key() and a.inputs[0] is b.inputs[0] and alike


def _is_plain_arithmetic(x: Tensor) -> bool:
    on_floats = isinstance(x.op, Elementwise) and all(is_float(t.dtype) for t in (x, *x.inputs))
    return on_floats and not any(invites_algebra(x, place) for place in range(len(x.inputs)))


def _gate(y: Tensor, graph: Graph) -> tuple[list[Tensor], list[Tensor]] | None:
    """The pair that `y` is a function of, and the nodes of that function in order."""
    pair: dict[Tensor, _Columns] = {}
    inner, pending = {y}, list(y.inputs)
    while pending:
        if (x := pending.pop()) in inner or x in pair or (x.item is not None and x.rank <= y.rank):
            continue
        if not same_shape(x.shape, y.shape) or len(inner) > REACH:
            return None
        if (columns := _columns_of(x)) is not None:
            pair[x] = columns
        elif keeps_values(x) or _is_plain_arithmetic(x):
            inner.add(x)
            pending += x.inputs
        else:
            return None
    products = [columns.product for columns in pair.values()]
    if len(pair) != 2 or not _are_siblings(*products) or pin(y.shape[-1]) % _HALF:
        return None
    whole = {*inner, *pair, *products}
    if not all(whole.issuperset(graph.users[x]) for x in whole - {y}):
        return None
    return list(pair), [x for x in reachable([y], stop=pair) if x in inner]


def _steps(pair: list[Tensor], inner: list[Tensor]) -> Steps:
    names, steps = {x: f"v{number}" for number, x in enumerate(pair)}, []
    for x in inner:
        if isinstance(x.op, Elementwise):
            steps.append((x.op.function, tuple(names.get(t) or float(t.item) for t in x.inputs)))
        names[x] = f"v{len(steps) + 1}" if isinstance(x.op, Elementwise) else names[x.inputs[0]]
    return tuple(steps)


def _interleaved(sides: list[_Columns], operand: int, count: int) -> Tensor:
    if not (first := sides[0].product.inputs[operand]).rank:
        return first
    with folding_everything():
        halves = [product.inputs[operand].slice(0, start, start + count) for product, start in sides]
        return concat([half.reshape([count // _HALF, _HALF * first.shape[1]]) for half in halves], 1).reshape(
            [2 * count, first.shape[1]]
        )


@rewrite("paired_products")
def pair_products(graph: Graph, most_bytes: int) -> Graph:
    """A product of elementwise functions of two packed products of one input, or of two ranges of one's columns.

    The functions take and give floats, their other operands are numbers, and nothing else reads a step on the way.
    The columns are a multiple of 8, and the codes take `most_bytes` at most.
    """
    if not any(isinstance(x.op, PackedMatMul) for x in graph.nodes):
        return graph
    gates = {
        y: gate for y in graph.nodes if is_function(y, "mul") and _is_plain_arithmetic(y) and (gate := _gate(y, graph))
    }
    new: dict[Tensor, Tensor] = {}

    def rule(tensor: Tensor, old: Tensor) -> Tensor:
        if old in gates:
            pair, inner = gates[old]
            sides, count = [columns for x in pair if (columns := _columns_of(x))], pin(old.shape[-1])
            op, (a, codes, *_) = sides[0].product.op, sides[0].product.inputs
            assert isinstance(op, PackedMatMul)
            if 2 * count * codes.shape[1] <= most_bytes:
                nodes = [*(side.product for side in sides), *inner]
                active_scope().origins = tuple(dict.fromkeys(origin for x in nodes for origin in x.origins))
                weights = [_interleaved(sides, operand, count) for operand in (1, 2, 3)]
                paired = PairedMatMul(op.bits, op.block, op.levels, _steps(pair, inner))
                tensor = new[a].then(paired, *weights).cast(old.dtype)
        new[old] = tensor
        return tensor

    return graph.rewrite(rule) if gates else graph
