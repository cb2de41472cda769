import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper

from anygpu.errors import InvalidArgument
from tests.calls import Call
from tests.support import normal, open_session, oracle, single_node

_TYPES = ["float32", "float16", "int64", "uint64", "int32", "uint32", "int16", "uint16", "int8", "uint8", "bool"]


@given(st.data())
def test_casts_between_the_common_types(provider, data):
    call = Call(data, provider)
    source, target = np.dtype(call.choice(*_TYPES)), np.dtype(call.choice(*_TYPES))
    if source.kind in "iu":  # of every magnitude: integers wrap, and floats round
        x = call.random.integers(np.iinfo(source).min, np.iinfo(source).max, 67, source, endpoint=True)
        x = x >> call.random.integers(0, 8 * source.itemsize, 67, source)
    else:  # a float outside an integer type's range has no defined cast
        x = call.random.uniform(0 if target.kind == "u" else -127, 127, 67).astype(source)
    model, feeds = single_node("Cast", [x], to=helper.np_dtype_to_tensor_dtype(target))
    (actual,) = open_session(model, provider).run(None, feeds)
    np.testing.assert_array_equal(actual, oracle(model, feeds)[0], strict=True)


def test_a_bit_cast_needs_equal_widths(provider):
    model, feeds = single_node("BitCast", [normal(2)], to=TensorProto.INT64, opset=26)
    with pytest.raises(InvalidArgument, match="float32 and int64 differ in width"):
        open_session(model, provider).run(None, feeds)
