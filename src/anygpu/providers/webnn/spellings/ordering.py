"""Scans, scatters and sorts. WebNN has only the running sum, and the scatter that replaces."""

from __future__ import annotations

from anygpu.graph.dims import at_most
from anygpu.graph.dtypes import INT32, is_float
from anygpu.graph.primitives.ordering import ArgSort, Cumulate, Scatter
from anygpu.graph.tensor import Tensor
from anygpu.providers.webnn.calls import Spellings, SpellingTable, Target, call

# Enough for a router's experts. The work grows with its square.
_LONGEST_SORTED = 256


def _cumulate(op: Cumulate, tensor: Tensor, target: Target) -> Spellings:
    if op.function == "add" and len(tensor.inputs) == 1:
        yield call("cumulativeSum", tensor.shape, tensor.dtype, input=tensor.inputs[0], axis=1)


def _scatter(op: Scatter, tensor: Tensor, target: Target) -> Spellings:
    """Of two updates to one place, WebNN lets either win. So does ONNX."""
    x, rows, updates = tensor.inputs
    if op.function == "replace":
        yield call("scatterND", x.shape, x.dtype, input=x, indices=rows.unsqueeze(1), updates=updates)


def _sort(op: ArgSort, tensor: Tensor, target: Target) -> Spellings:
    """An element's place is the number of those that go before it."""
    (x,) = tensor.inputs
    if at_most(x.shape[1], _LONGEST_SORTED):
        own, other, places = x.unsqueeze(2), x.unsqueeze(1), Tensor.iota(x.shape[1])

        def less(a: Tensor, b: Tensor) -> Tensor:
            return (a < b) | (~a.apply("isnan") & b.apply("isnan")) if is_float(x.dtype) else a < b

        ahead, behind = less(other, own), less(own, other)
        ahead, behind = (behind, ahead) if op.descending else (ahead, behind)
        ranks = (ahead | (~behind & (places < places.unsqueeze(1)))).cast(INT32).reduce("sum", [2])
        yield ranks.apply("equal", Tensor.iota(op.count)).where(places.unsqueeze(1), 0).reduce("sum", [1], keep=False)


SPELLINGS: SpellingTable = {ArgSort: _sort, Cumulate: _cumulate, Scatter: _scatter}
