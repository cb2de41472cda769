import itertools

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

from tests.calls import FILLED_SIZES, FLAG, FLOATS, Call
from tests.support import assert_close, check, ints, normal, open_session, oracle_session, single_node

_COORDINATES = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")


def _image_and_target(call, count):
    x = call.tensor(
        [call.integer(1, 2), call.integer(1, 3), *call.shape(count, count, FILLED_SIZES)], call.draw(FLOATS)
    )
    if call.draw(FLAG):
        return [x, None, None, ints(*x.shape[:2], *call.integers(count, 1, 12))]
    scales = [call.choice(2, 1.5, 3, 1.7, 1, *[0.5, 0.6] * (size > 1)) for size in x.shape[2:]]
    # ONNX Runtime skips a resize that keeps the shape, whatever the scales.
    assume(any(int(size * scale) != size for size, scale in zip(x.shape[2:], scales)))
    return [x, None, np.float32([1, 1, *scales])]


@given(st.data())
def test_nearest(provider, data):
    call = Call(data, provider)
    call.check(
        "Resize",
        _image_and_target(call, call.choice(2, 1, 3)),
        settings=[2, 3],
        coordinate_transformation_mode=call.choice(*_COORDINATES),
        nearest_mode=call.choice("round_prefer_floor", "floor", "round_prefer_ceil", "ceil"),
    )


@pytest.mark.parametrize("coordinates", ["asymmetric", "half_pixel"])
@pytest.mark.parametrize("rounding", ["floor", "round_prefer_floor", "round_prefer_ceil"])
def test_nearest_breaks_every_tie_as_the_oracle_does(provider, coordinates, rounding):
    attributes = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    model, _ = single_node("Resize", [normal(1), None, None, ints(1)], dynamic={"x0": [0]}, **attributes)
    session, oracle = open_session(model, provider), oracle_session(model)
    for size, resized in itertools.product((14, 21, 26, 50), range(10, 60, 2)):
        feeds = {"x0": normal(size), "x3": ints(resized)}
        assert_close(session.run(None, feeds), oracle.run(None, feeds))


@given(st.data())
def test_linear_and_cubic(provider, data):
    call = Call(data, provider)
    mode, count = call.choice(("linear", 2), ("cubic", 2), ("linear", 3))
    cubic = {"cubic_coeff_a": call.choice(-0.75, -0.5), "exclude_outside": call.draw(FLAG)} if mode == "cubic" else {}
    coordinates = call.choice(*_COORDINATES, "half_pixel_symmetric")
    inputs = _image_and_target(call, count)
    call.check("Resize", inputs, settings=[2, 3], mode=mode, coordinate_transformation_mode=coordinates, **cubic)


@given(st.data())
def test_antialias(provider, data):
    call = Call(data, provider)
    x, sizes = call.tensor([1, 2, *call.integers(2, 4, 13)]), ints(1, 2, *call.integers(2, 2, 9))
    mode = call.choice("linear", "cubic")
    call.check("Resize", [x, None, None, sizes], settings=[3], mode=mode, antialias=1, exclude_outside=call.draw(FLAG))


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_integers_round_and_saturate(provider, mode):
    """As ONNX's reference does. ONNX Runtime truncates."""
    x = np.uint8([[[[0, 255, 255, 0, 0, 7, 100]]]])
    model, feeds = single_node("Resize", [x, None, np.float32([1, 1, 1, 2])], constant=[2], mode=mode)
    check(provider, model, feeds, ReferenceEvaluator(model).run(None, feeds))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("operator", "opset", "scale"), [("Upsample", 9, 2.5), ("Resize", 10, 0.6)])
def test_old_opsets(provider, operator, opset, scale, mode):
    check(provider, *single_node(operator, [normal(1, 2, 4, 7), np.float32([1, 1, 2, scale])], opset=opset, mode=mode))


def test_resizing_to_nothing(provider):
    model, feeds = single_node("Resize", [normal(1, 1, 3, 3), None, None, ints(1, 1, 0, 2)], mode="linear", antialias=1)
    check(provider, model, feeds, [normal(1, 1, 0, 2)])
