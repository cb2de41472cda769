from hypothesis import given
from hypothesis import strategies as st

from tests.calls import FILLED_SIZES, FLAG, FLOATS, Call


@given(st.data())
def test_norms_over_channels(provider, data):
    call = Call(data, provider)
    groups, dtype = call.integer(1, 3), call.draw(FLOATS)
    channels = groups * call.integer(1, 3)
    x = call.tensor([call.integer(1, 2), channels, *call.shape(1, 3, FILLED_SIZES)], dtype)
    inputs = [x, call.tensor([channels], dtype), call.tensor([channels], dtype)]
    if call.draw(FLAG):
        call.check("GroupNormalization", inputs, settings=[1, 2], num_groups=groups, epsilon=0.01)
    else:
        call.check("InstanceNormalization", inputs, settings=[1, 2], epsilon=0.01)


@given(st.data())
def test_norms_over_trailing_axes(provider, data):
    call = Call(data, provider)
    x = call.tensor(call.shape(1, 4, FILLED_SIZES), call.draw(FLOATS))
    axis = call.axis(x.ndim)
    scale, bias = (call.tensor(x.shape[axis:], x.dtype) for _ in range(2))
    match call.choice("RMS", "Layer", "Lp"):
        case "RMS":
            call.check("RMSNormalization", [x, scale], settings=[1], axis=axis, opset=23)
        case "Layer":
            call.check("LayerNormalization", [x, scale, bias], settings=[1, 2], axis=axis, epsilon=0.01)
        case "Lp":
            call.check("LpNormalization", [x], axis=axis, p=call.integer(1, 2))


@given(st.data())
def test_local_response(provider, data):
    call = Call(data, provider)
    x = call.tensor(call.shape(4, 4, FILLED_SIZES), call.draw(FLOATS))
    call.check("LRN", [x], size=call.choice(3, 5, 1), alpha=0.5, beta=call.choice(0.75, 0.5), bias=2.0)
