"""Back ends take few types for each operator, but can cast between most."""

from __future__ import annotations

from anygpu.graph.dtypes import BOOL, FLOAT16, FLOAT32, INT8, INT32, INT64, UINT8, UINT32
from anygpu.graph.primitives.elementwise import Bitcast, Cast, Elementwise
from anygpu.graph.tensor import Tensor, node
from anygpu.providers.webnn.calls import Spellings

_WIDER = {FLOAT16: FLOAT32, BOOL: INT32, INT8: INT32, UINT8: INT32, UINT32: INT64}
_LOGICAL = ("not", "and", "or", "xor")


def in_wider_type(tensor: Tensor) -> Spellings:
    """Casting back rounds floats and wraps integers, so the result is the same."""
    op = tensor.op
    if not tensor.inputs or isinstance(op, Cast | Bitcast):
        return
    function = op.function if isinstance(op, Elementwise) else None
    conditions = int(function == "where")
    narrow = tensor.inputs[conditions].dtype
    if narrow in _WIDER and not (narrow == BOOL and function in _LOGICAL):
        values = [x.cast(_WIDER[narrow]) if x.dtype == narrow else x for x in tensor.inputs[conditions:]]
        yield node(op, *tensor.inputs[:conditions], *values).cast(tensor.dtype)
