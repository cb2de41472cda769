import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.calls import FILLED_SIZES, NUMBERS, Call


@given(st.data())
def test_matmul_of_any_ranks(provider, data):
    call = Call(data, provider)
    batch, (rows, inner, columns), dtype = call.shape(0, 2), call.shape(3, 3), call.draw(NUMBERS)
    a = call.tensor(call.choice([*call.broadcastable(batch), rows, inner], [inner]), dtype)
    b = call.tensor(call.choice([*call.broadcastable(batch), inner, columns], [inner]), dtype)
    # ONNX Runtime leaves its result unwritten for some empty operands.
    call.check("MatMul", [a, b], settings=[1], expected=[np.asarray(a.astype(np.float64) @ b).astype(dtype)])


@given(st.data())
def test_gemm(provider, data):
    call = Call(data, provider)
    (rows, inner, columns), flags = call.shape(3, 3, FILLED_SIZES), call.integers(2, 0, 1)
    a, b = call.tensor([rows, inner]), call.tensor([inner, columns])
    a, b = (x.T.copy() if flag else x for x, flag in zip((a, b), flags))
    c = call.choice(call.tensor(call.broadcastable([rows, columns])), None)
    alpha, beta = call.choice(1.0, 0.5), call.choice(1.0, -2.0, 0.0)
    call.check("Gemm", [a, b, c], settings=[1, 2], transA=flags[0], transB=flags[1], alpha=alpha, beta=beta)
