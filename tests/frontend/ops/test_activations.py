import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.calls import FLOATS, Call
from tests.support import check, single_node


@given(st.data())
def test_activations(provider, data):
    call = Call(data, provider)
    operator, names = call.choice(
        *[(name, ["alpha"]) for name in ("Elu", "Celu", "LeakyRelu", "ThresholdedRelu")],
        *[(name, []) for name in ("Mish", "Softsign", "HardSwish", "Gelu")],
        ("Selu", ["alpha", "gamma"]),
        ("HardSigmoid", ["alpha", "beta"]),
        ("Shrink", ["bias", "lambd"]),
    )
    x = call.tensor(call.shape(), call.draw(FLOATS))
    call.check(operator, [x], **{name: call.choice(0.3, 1.5) for name in names})


@given(st.data())
def test_softmax_and_its_kin(provider, data):
    call = Call(data, provider)
    x = call.tensor(call.shape(1), call.draw(FLOATS))
    call.check(call.choice("Softmax", "LogSoftmax", "Hardmax"), [x], axis=call.axis(x.ndim), opset=call.choice(13, 11))


@pytest.mark.parametrize("operator", ["Tanh", "Sigmoid", "Softplus", "Gelu", "Mish", "Elu", "Selu", "Softsign"])
def test_large_arguments_give_no_nan(provider, operator):
    check(provider, *single_node(operator, [np.float32([-1000, -100, -20, 0, 20, 100, 1000])]))
