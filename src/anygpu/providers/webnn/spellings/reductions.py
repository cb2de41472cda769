"""Reductions and normalisations."""

from __future__ import annotations

from anygpu.graph.dtypes import FLOAT16
from anygpu.graph.primitives.reductions import BatchNorm, Normalize, Reduce, Softmax
from anygpu.graph.tensor import Tensor
from anygpu.providers.webnn.calls import Spellings, SpellingTable, Target, call, unary
from anygpu.providers.webnn.spellings.movement import SAFE_RANK, around, restored

_METHODS = {"sum": "reduceSum", "mean": "reduceMean", "prod": "reduceProduct", "max": "reduceMax", "min": "reduceMin"}


def _reduce(op: Reduce, tensor: Tensor, target: Target) -> Spellings:
    (x,) = tensor.inputs
    if x.dtype != FLOAT16 or op.function in ("max", "min"):  # a back end may sum in the operand's type
        yield call(_METHODS[op.function], tensor.shape, x.dtype, {"axes": op.axes, "keepDimensions": True}, input=x)
        if x.rank > SAFE_RANK:
            for axis in op.axes:
                x = restored(around(x, axis).reduce(op.function, [1]), x, axis)
            yield x


def _softmax(op: Softmax, tensor: Tensor, target: Target) -> Spellings:
    (x,) = tensor.inputs
    if not op.log:
        y = call("softmax", x.shape, x.dtype, input=x, axis=op.axis)
        yield y.apply("isnan").where(0, y) if op.safe else y


def layer_norm(tensor: Tensor, scale: Tensor | None = None, bias: Tensor | None = None) -> Spellings:
    op, (x,) = tensor.op, tensor.inputs
    assert isinstance(op, Normalize)
    if op.center and x.dtype != FLOAT16:
        yield unary("layerNormalization", x, axes=op.axes, epsilon=op.epsilon, scale=scale, bias=bias)


def _normalize(op: Normalize, tensor: Tensor, target: Target) -> Spellings:
    return layer_norm(tensor)


def _batch_norm(op: BatchNorm, tensor: Tensor, target: Target) -> Spellings:
    x, scale, bias, mean, variance = tensor.inputs
    if x.dtype == scale.dtype:
        options = {"scale": scale, "bias": bias, "axis": op.axis, "epsilon": op.epsilon}
        yield call("batchNormalization", x.shape, x.dtype, options, input=x, mean=mean, variance=variance)


SPELLINGS: SpellingTable = {Reduce: _reduce, Softmax: _softmax, Normalize: _normalize, BatchNorm: _batch_norm}
