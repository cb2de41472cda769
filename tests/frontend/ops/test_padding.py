import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.calls import ALL_TYPES, FILLED_SIZES, FLAG, NUMBERS, Call
from tests.support import check, ints, normal, single_node


@given(st.data())
def test_pad_with_a_constant(provider, data):
    call = Call(data, provider)
    x = call.tensor(call.shape(1), call.draw(ALL_TYPES))
    axes = call.axes(x.ndim, 1)
    pads = [call.integer(-(x.shape[axis] // 3), 3) for axis in axes * 2]
    call.check("Pad", [x, ints(*pads), call.choice(None, call.tensor([], x.dtype)), ints(*axes)], settings=[1, 2, 3])


@given(st.data())
def test_pad_with_the_tensors_own_elements(provider, data):
    """Against NumPy, which also reflects more than once."""
    call = Call(data, provider)
    x, mode = call.tensor(call.shape(1, 3, FILLED_SIZES), call.draw(ALL_TYPES)), call.choice("reflect", "edge", "wrap")
    widths = np.array([call.integers(2, -(size // 3), 9) for size in x.shape])
    cropped = x[tuple(slice(-front, size + back) for size, (front, back) in zip(x.shape, widths.clip(max=0)))]
    expected = np.pad(cropped, widths.clip(0), mode)
    call.check("Pad", [x, ints(*widths.T.flat)], settings=[1], mode=mode, expected=[expected])


@given(st.data())
def test_triangles_and_centred_crops(provider, data):
    call = Call(data, provider)
    if call.draw(FLAG):
        k = call.choice(None, *map(np.int64, (-3, -1, 1, 2, 2**40)))
        call.check("Trilu", [call.tensor(call.shape(2), call.draw(NUMBERS)), k], settings=[1], upper=call.draw(FLAG))
    else:
        x = call.tensor(call.shape(1, sizes=FILLED_SIZES), call.draw(NUMBERS))
        axes = call.axes(x.ndim, 1)
        call.check("CenterCropPad", [x, ints(*call.integers(len(axes), 1, 8))], settings=[1], axes=axes)


def test_pad_takes_attributes_in_old_opsets(provider):
    check(provider, *single_node("Pad", [normal(2, 3)], opset=7, pads=[1, 0, 0, 2], value=1.5))
