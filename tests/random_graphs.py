"""Random small graphs, each with feeds of several shapes and ONNX Runtime's results for them.

A graph grows node by node. Each candidate runs alone on ONNX Runtime for every feed, and is kept if that works.
Data are small whole numbers, so most values are exact in every type and must match exactly, whatever the order of
the sums. Only those go into operators that jump, such as comparisons and casts.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.support import OPSET, ints, node, oracle_session

RUNS = 4
FLOATS = [np.float32] * 4 + [np.float16]
TYPES = [*FLOATS, np.int64, np.int32, np.int8, np.uint8, np.int16, bool]
LARGEST_EXACT = 2048  # in float16


class Scale(NamedTuple):
    static_sizes: list
    open_sizes: list
    columns: list  # of products
    filters: list
    most_elements: int


SMALL = Scale(
    [1, 1, 2, 3, 4, 4, 5, 8, 12],
    [0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 13, 33],
    [1, 3, 4, 8, 33],
    [1, 3, 4, 8, 16],
    40_000,
)
# Enough for the large tiles, split sums and second rounds.
LARGE = Scale(
    [1, 2, 3, 16, 28, 32, 64, 129, 256, 768],
    [1, 2, 7, 17, 32, 56, 65, 100, 300, 2049],
    [1, 10, 64, 130, 512],
    [3, 24, 64, 128],
    4_000_000,
)


class Unfit(Exception):
    """The candidate does not suit the values that it drew."""


def need(condition):
    if not condition:
        raise Unfit


@dataclass
class Value:
    name: str
    arrays: list  # one for each run
    error_scale: float = 0  # what rounding errors are relative to; 0 if there are none
    constant: bool = False

    @property
    def dtype(self):
        return self.arrays[0].dtype

    @property
    def rank(self):
        return self.arrays[0].ndim

    @property
    def shapes(self):
        return [array.shape for array in self.arrays]

    @property
    def fixed(self):
        """The shape, with None for a size that differs between the runs."""
        return [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*self.shapes)]

    @property
    def largest(self):
        return max(np.abs(array.astype(np.float64)).max(initial=0) for array in self.arrays)


def model_of(nodes, inputs, outputs):
    declared = [
        helper.make_tensor_value_info(x.name, helper.np_dtype_to_tensor_dtype(x.dtype), x.fixed)
        for x in inputs
        if not x.constant
    ]
    constants = [numpy_helper.from_array(x.arrays[0], x.name) for x in inputs if x.constant]
    graph = helper.make_graph(
        nodes, "random", declared, [onnx.ValueInfoProto(name=name) for name in outputs], constants
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=10)


class RandomGraph:
    def __init__(self, seed, scale=SMALL, *, segments=False):
        """With `segments`, some nodes need values on the host, and so cut the graph."""
        self.scale, self.used = scale, set()
        self.random = np.random.default_rng(seed)
        self.nodes, self.given, self.made = [], [], []
        rank = self.pick([0, 1, 2, 2, 3, 3, 4, 4, 4, 5])
        while not self.given:
            self._first(rank)
        wanted = self.between(3, 16)
        while len(self.nodes) < wanted:
            try:
                self.pick(STEPS + SEGMENT_STEPS * segments)(self, self.recent())
            except Unfit:
                continue
        self.outputs = [value for value in self.made if value.name not in self.used or self.chance(0.1)]
        self.inputs = [value for value in self.given if value.name in self.used]
        self.model = model_of(self.nodes, self.inputs, [value.name for value in self.outputs])

    def feeds(self, run):
        return {value.name: value.arrays[run] for value in self.inputs if not value.constant}

    def pick(self, choices):
        need(choices)
        return choices[self.random.integers(len(choices))]

    def between(self, low, high):
        need(low <= high)
        return int(self.random.integers(low, high + 1))

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def axis(self, x):
        return self.between(0, x.rank - 1)

    def recent(self):
        values = [self.given[0], *self.made]
        return values[-1] if self.chance(0.6) else self.pick(values)

    def _first(self, rank):
        open_share = self.pick([0, 0.3, 0.6, 1])
        sizes = [
            self.random.choice(self.scale.open_sizes, RUNS).tolist()
            if self.chance(open_share)
            else [self.pick(self.scale.static_sizes)] * RUNS
            for _ in range(rank)
        ]
        shapes = [[size[run] for size in sizes] for run in range(RUNS)]
        if max(np.prod(shape) for shape in shapes) <= self.scale.most_elements // 8:
            self.fresh(shapes, self.pick(FLOATS if self.chance(0.7) else TYPES), constant=False)

    def fresh(self, shapes, dtype, *, constant=True):
        """A new input, or a constant if one is wanted and the shapes are all the same."""
        need(max(np.prod(shape) for shape in shapes) <= self.scale.most_elements)
        low = -3 if np.dtype(dtype).kind in "fi" else 0
        arrays = [
            self.random.integers(low, 2 if dtype == np.dtype(bool) else 4, shape).astype(dtype) for shape in shapes
        ]
        if constant and len({array.shape for array in arrays}) == 1:
            return self.constant(arrays[0])
        self.given.append(Value(f"x{len(self.given)}", [np.asarray(array) for array in arrays]))
        return self.given[-1]

    def constant(self, array):
        self.given.append(Value(f"c{len(self.given)}", [np.asarray(array)] * RUNS, constant=True))
        return self.given[-1]

    def partner(self, dtype, suits, shapes):
        """An earlier value whose shapes suit, or else a fresh one."""
        earlier = [x for x in (self.given[0], *self.made) if x.dtype == dtype and suits(x)]
        return self.pick(earlier) if earlier and self.chance(0.6) else self.fresh(shapes, dtype, constant=self.chance())

    def broadcasting(self, x, dtype):
        def suits(other):
            pairs = [zip(a[::-1], b[::-1]) for a, b in zip(x.shapes, other.shapes)]
            return all(a == b or 1 in (a, b) for sizes in pairs for a, b in sizes)

        kept, start = [self.chance(0.6) for _ in range(x.rank)], self.between(0, x.rank) * self.chance()
        shapes = [[size if keep else 1 for size, keep in zip(shape, kept)][start:] for shape in x.shapes]
        return self.partner(dtype, suits, shapes)

    def add(self, operator, *inputs, captures=(), outputs=1, rounds=False, jumps=False, **attributes):
        inputs = [x if isinstance(x, Value) else self.constant(x) for x in inputs]
        inherited = max(x.error_scale for x in (*inputs, *captures))
        need(not (jumps and inherited))
        names = [f"v{len(self.made) + place}" for place in range(outputs)]
        candidate = node(operator, [x.name for x in inputs], names, **attributes)
        distinct = list({x.name: x for x in (*inputs, *captures)}.values())
        try:
            session = oracle_session(model_of([candidate], distinct, names))
            runs = [
                session.run(None, {x.name: x.arrays[run] for x in distinct if not x.constant}) for run in range(RUNS)
            ]
        except Exception:  # ONNX Runtime's errors have no common base
            raise Unfit from None
        results = [Value(name, list(arrays)) for name, arrays in zip(names, zip(*runs))]
        for result in results:
            need(
                all(
                    array.size <= self.scale.most_elements and array.ndim == result.rank <= 6 for array in result.arrays
                )
            )
            need(result.largest <= LARGEST_EXACT)
            if rounds or inherited:
                need(result.dtype == np.float32)
                result.error_scale = max(inherited, result.largest, *(x.largest for x in inputs), 1)
        self.nodes.append(candidate)
        self.used.update(x.name for x in distinct)
        self.made += results
        return results[0]


def unary(g, x):
    if g.chance(0.3):
        g.add(g.pick(["Sigmoid", "Tanh", "Softsign", "Gelu", "HardSigmoid"]), x, rounds=True)
    else:
        g.add(g.pick(["Neg", "Abs", "Relu", "Sign", "Not", "Identity"]), x, jumps=True)


def binary(g, x):
    operands = [x, g.broadcasting(x, x.dtype)][:: g.pick([1, -1])]
    g.add(g.pick(["And", "Xor"] if x.dtype == bool else ["Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"]), *operands)


def select(g, x):
    other = g.broadcasting(x, x.dtype)
    condition = g.add(g.pick(["Less", "Equal", "GreaterOrEqual"]), x, other, jumps=True)
    g.add("Where", condition, g.pick([x, other]), g.broadcasting(condition, x.dtype))


def cast(g, x):
    dtype = np.dtype(g.pick(TYPES))
    # A float that the integer type cannot hold has no defined result.
    need(x.dtype.kind != "f" or dtype.kind not in "iu" or (dtype.kind == "i" and x.largest < 128))
    g.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype), jumps=True)


def transpose(g, x):
    need(x.rank > 1)
    g.add("Transpose", x, perm=g.random.permutation(x.rank).tolist())


def reshape(g, x):
    kind, axis = g.between(0, 4), g.between(0, x.rank)
    if kind == 0:
        g.add("Flatten", x, axis=axis)
    elif kind == 1:
        g.add("Unsqueeze", x, ints(axis))
    elif kind == 2:
        other = g.pick([y for y in g.made if [a.size for a in y.arrays] == [a.size for a in x.arrays]])
        g.add("Reshape", x, g.add("Shape", Value(other.name, other.arrays)), allowzero=1)
    else:
        need(all(array.size for array in x.arrays))
        g.add("Reshape", x, ints(*[0] * axis, *g.pick([(-1,), (2, -1), (-1, 2), (-1, 4), (3, -1)])))


def expand(g, x):
    g.add("Expand", x, ints(*[g.between(1, 4) if size == 1 else 1 for size in [1] * g.between(0, 1) + x.fixed]))


def tile(g, x):
    need(x.rank)
    g.add("Tile", x, ints(*[g.pick([1, 1, 2, 3]) for _ in range(x.rank)]))


def strided(g, x):
    step = g.pick([1, 1, 1, 2, 3, -1, -2])
    start, stop = g.pick([0, 0, 1, 2, 4, -2]), g.pick([2**62, 2**62, -1, 3, 8])
    start, stop = (start, stop) if step > 0 else (g.pick([-1, -1, 3]), g.pick([-(2**62), 0]))
    g.add("Slice", x, ints(start), ints(stop), ints(g.axis(x)), ints(step))


def split(g, x):
    parts = g.between(2, 3)
    g.add("Split", x, outputs=parts, axis=g.axis(x), num_outputs=parts)


def concat(g, x):
    axis = g.axis(x)

    def beside(shapes, size):
        return [(*shape[:axis], size, *shape[axis + 1 :]) for shape in shapes]

    def suits(other):
        return other.rank == x.rank and beside(other.shapes, 0) == beside(x.shapes, 0)

    others = [g.partner(x.dtype, suits, beside(x.shapes, g.between(1, 4))) for _ in range(g.pick([1, 1, 2, 8]))]
    others.insert(g.between(0, len(others)), x)
    g.add("Concat", *others, axis=axis)


def pad(g, x):
    mode = g.pick(["constant", "constant", "edge", "reflect"])
    need(x.rank and all(min(shape) > (mode == "reflect") for shape in x.shapes))
    widths = [g.pick([0, 0, 0, 1, 2, 4] if mode == "constant" else [0, 1]) for _ in range(2 * x.rank)]
    g.add("Pad", x, ints(*widths), np.array(g.between(0, 1), x.dtype), mode=mode)


def gather(g, x):
    axis = g.axis(x)
    size, shape = min(shape[axis] for shape in x.shapes), g.pick([(), (3,), (4,), (2, 2)])
    need(size)
    indices = g.fresh([shape] * RUNS, np.int64, constant=g.chance())
    indices.arrays = [np.asarray(np.clip(array, -size, size - 1)) for array in indices.arrays]
    g.add("Gather", x, indices, axis=axis)


def reduction(g, x):
    axes = g.random.permutation(x.rank)[: g.between(1, x.rank)].tolist()
    operator, keep = (
        g.pick(["ReduceSum", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceMean", "ArgMax"]),
        g.between(0, 1),
    )
    need(all(array.size for array in x.arrays) or (operator == "ReduceSum" and keep))
    if operator == "ArgMax":
        g.add(operator, x, axis=axes[0], keepdims=keep, jumps=True)
    else:
        g.add(operator, x, ints(*axes), keepdims=keep, rounds=operator == "ReduceMean")


def normalize(g, x):
    axis = g.axis(x)
    need(all(array.size for array in x.arrays))
    if g.chance():
        g.add(g.pick(["Softmax", "LogSoftmax"]), x, axis=axis, rounds=True)
    else:
        scale = g.fresh([shape[axis:] for shape in x.shapes], x.dtype)
        g.add("LayerNormalization", x, scale, axis=axis, epsilon=1.0, rounds=True)


def matmul(g, x):
    need(x.rank and x.dtype.kind == "f")
    side, batched, flipped = g.pick(g.scale.columns), g.chance(0.3), x.rank > 1 and g.chance(0.3)

    def suits(other):
        return other.rank > 1 and all(a[-1] == b[-2] for a, b in zip(x.shapes, other.shapes))

    if flipped:
        g.add("MatMul", g.fresh([(side, shape[-2]) for shape in x.shapes], x.dtype), x)
    else:
        g.add("MatMul", x, g.partner(x.dtype, suits, [(*shape[:-2] * batched, shape[-1], side) for shape in x.shapes]))


def _window(g, x):
    """Only windows that fit, since ONNX Runtime and the specification differ on the others."""
    need(3 <= x.rank <= 5 and x.dtype.kind == "f" and all(min(shape[1:]) for shape in x.shapes))
    smallest = np.min(x.shapes, 0)[2:].tolist()
    kernel = [g.between(1, 3) for _ in smallest]
    pads = [g.between(0, size - 1) for size in kernel * 2]
    need(all(size + pads[n] + pads[n + len(kernel)] >= kernel[n] for n, size in enumerate(smallest)))
    return {"kernel_shape": kernel, "pads": pads, "strides": [g.pick([1, 1, 2]) for _ in kernel]}


def conv(g, x):
    window, channels = _window(g, x), x.fixed[1]
    need(channels)
    groups = g.pick([1, 1, channels, 2])
    need(channels % groups == 0)
    filters = groups * g.pick([1, 2, 4] if groups > 2 else g.scale.filters)
    transposed = g.chance(0.2)
    shape = (channels, filters // groups) if transposed else (filters, channels // groups)
    w = g.fresh([(*shape, *window["kernel_shape"])] * RUNS, x.dtype, constant=g.chance(0.85))
    bias = [g.fresh([(filters,)] * RUNS, x.dtype)] * g.between(0, 1)
    # Winograd's transforms, which large float32 convolutions use, are not exact.
    rounds = g.scale is LARGE and x.dtype == np.float32 and window["kernel_shape"] == [3, 3]
    g.add("ConvTranspose" if transposed else "Conv", x, w, *bias, group=groups, rounds=rounds, **window)


def batch_norm(g, x):
    need(x.rank > 1 and x.fixed[1])
    scale, bias, mean = (g.fresh([(x.fixed[1],)] * RUNS, x.dtype) for _ in range(3))
    g.add(
        "BatchNormalization",
        x,
        scale,
        bias,
        mean,
        np.ones(x.fixed[1], x.dtype),
        epsilon=g.pick([1.0, 2.0]),
        rounds=True,
    )


def pool(g, x):
    window, operator = _window(g, x), g.pick(["MaxPool", "AveragePool", "GlobalAveragePool"])
    g.add(operator, x, rounds=operator != "MaxPool", **({} if operator.startswith("Global") else window))


def resize(g, x):
    need(x.rank == 4 and all(array.size for array in x.arrays))
    scales = np.array([1, 1, g.between(1, 2), 2], np.float32)
    mode = g.pick(["nearest", "linear"])
    g.add("Resize", x, np.empty(0, np.float32), scales, mode=mode, rounds=mode == "linear")


def _body(g, inputs, nodes, outputs):
    """`inputs` and `outputs` map names to types. Those names get the node's number, to be unique."""

    def own(name):
        return f"{name}{len(g.nodes)}" if name in inputs or name in outputs else name

    declared = [
        [
            helper.make_tensor_value_info(own(name), helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
            for name, (dtype, shape) in side.items()
        ]
        for side in (inputs, outputs)
    ]
    named = [node(operator, [*map(own, sources)], [own(result)]) for operator, sources, result in nodes]
    return helper.make_graph(named, "body", *declared)


def _data_dependent_number(g):
    """From 0 to 2, and a matter of chance for each run."""
    x = g.add("Cast", g.recent(), to=onnx.TensorProto.INT64, jumps=True)
    need(all(array.size for array in x.arrays))
    return g.add("Mod", g.add("ReduceSum", x, keepdims=0), np.array(3, np.int64))


def branch(g, x):
    other, chosen = g.broadcasting(x, x.dtype), g.add("Cast", _data_dependent_number(g), to=onnx.TensorProto.BOOL)
    then = _body(g, {}, [("Add", [x.name, other.name], "sum")], {"sum": (x.dtype, None)})
    otherwise = _body(g, {}, [("Neg", [x.name], "minus")], {"minus": (x.dtype, None)})
    g.add("If", chosen, captures=[x, other], then_branch=then, else_branch=otherwise)


def loop(g, x):
    other, flag, state = g.broadcasting(x, x.dtype), (bool, []), (x.dtype, None)
    nodes = [("Identity", ["go"], "on"), ("Sub", [other.name, "state"], "next")]
    body = _body(g, {"i": (np.int64, []), "go": flag, "state": state}, nodes, {"on": flag, "next": state})
    g.add("Loop", _data_dependent_number(g), np.array(True), x, captures=[other], body=body)


def trim(g, x):
    g.add("Slice", x, g.add("Reshape", _data_dependent_number(g), ints(1)), ints(2**62), ints(g.axis(x)))


def nonzero(g, x):
    need(x.rank)
    g.add("NonZero", x, jumps=True)


SEGMENT_STEPS = [branch, loop, trim, nonzero] * 2
STEPS = [
    *[unary, cast, transpose, reshape, strided, concat, reduction, matmul, pool] * 2,
    *[binary, conv] * 5,
    *[select, expand, tile, split, pad, gather, normalize, batch_norm, resize],
]
