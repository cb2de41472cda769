import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

from tests.calls import FILLED_SIZES, FLAG, Call


@given(st.data())
def test_one_hot_and_eye(provider, data):
    call = Call(data, provider)
    if call.draw(FLAG):
        indices = call.tensor(call.shape(1, 3, FILLED_SIZES), np.int64)
        inputs = [indices, np.int64(call.integer(1, 8)), call.tensor([2], call.choice(np.float32, np.int64))]
        call.check("OneHot", inputs, settings=[1, 2], axis=call.axis(indices.ndim + 1))
    else:
        dtype = call.choice(TensorProto.FLOAT, TensorProto.INT64)
        call.check("EyeLike", [call.tensor(call.shape(2, 2))], k=call.integer(-4, 4), dtype=dtype)
