"""Scans and scatters. WebNN has only the running sum, and the scatter that replaces."""

from __future__ import annotations

from anygpu.graph.primitives.ordering import Cumulate, Scatter
from anygpu.graph.tensor import Tensor
from anygpu.providers.webnn.calls import Spellings, SpellingTable, Target, call


def _cumulate(op: Cumulate, tensor: Tensor, target: Target) -> Spellings:
    if op.function == "add" and len(tensor.inputs) == 1:
        yield call("cumulativeSum", tensor.shape, tensor.dtype, input=tensor.inputs[0], axis=1)


def _scatter(op: Scatter, tensor: Tensor, target: Target) -> Spellings:
    """Of two updates to one place, WebNN lets either win. So does ONNX."""
    x, rows, updates = tensor.inputs
    if op.function == "replace":
        yield call("scatterND", x.shape, x.dtype, input=x, indices=rows.unsqueeze(1), updates=updates)


SPELLINGS: SpellingTable = {Cumulate: _cumulate, Scatter: _scatter}
