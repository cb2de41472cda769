import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.calls import FILLED_SIZES, FLAG, FLOATS, SIZES, Call
from tests.support import check, ints, normal, single_node


@given(st.data())
def test_grid_sample(provider, data):
    call = Call(data, provider)
    mode, count = call.choice(("linear", 2), ("nearest", 2), ("cubic", 2), ("linear", 3), ("nearest", 3))
    x = call.tensor(call.shape(count + 2, count + 2, st.sampled_from([3, 2, 5])), call.draw(FLOATS))
    grid = call.tensor([x.shape[0], *call.shape(count, count), count], x.dtype)
    padding = call.choice("zeros", "border", "reflection")
    call.check("GridSample", [x, grid], mode=mode, padding_mode=padding, align_corners=call.draw(FLAG))


def test_grid_sample_stays_inside_the_image_for_any_grid(provider):
    x, grid = normal(1, 1, 2, 2), np.float32([[[[1e30, 0], [-1e30, 1e10], [np.inf, 0]]]])
    check(provider, *single_node("GridSample", [x, grid]), [np.zeros((1, 1, 1, 3), np.float32)])


@given(st.data())
def test_affine_grid(provider, data):
    call = Call(data, provider)
    count, batch = call.choice(2, 3), call.integer(1, 3)
    inputs = [call.tensor([batch, count, count + 1]), ints(batch, 3, *call.integers(count, 2, 6))]
    call.check("AffineGrid", inputs, settings=[1], align_corners=call.draw(FLAG))


def _boxes(call, count):
    corners = call.random.uniform(-2, 9, (count, 2))
    return np.hstack([corners, corners + call.random.uniform(0, 9, (count, 2))]).astype(np.float32)


@given(st.data())
def test_roi_align(provider, data):
    call = Call(data, provider)
    x, count = call.tensor([2, 3, 7, 9]), call.draw(SIZES)
    call.check(
        "RoiAlign",
        [x, _boxes(call, count), call.random.integers(0, 2, count)],
        mode=call.choice("avg", "max"),
        output_height=call.integer(1, 3),
        output_width=call.integer(1, 3),
        sampling_ratio=call.integer(0, 2),
        spatial_scale=call.choice(1.0, 0.5),
        coordinate_transformation_mode=call.choice("half_pixel", "output_half_pixel"),
        opset=21,
    )


@given(st.data())
def test_max_roi_pool(provider, data):
    call = Call(data, provider)
    count = call.draw(FILLED_SIZES)
    rois = np.hstack([call.random.integers(0, 2, (count, 1)), _boxes(call, count)]).astype(np.float32)
    shape, scale = [call.choice(2, 4, 1), call.choice(2, 4, 1)], call.choice(1.0, 0.5)
    call.check("MaxRoiPool", [call.tensor([2, 3, 7, 9]), rois], pooled_shape=shape, spatial_scale=scale, opset=21)


@given(st.data())
def test_deform_conv(provider, data):
    call = Call(data, provider)
    batch, group, offset_group = call.integers(3, 1, 2)
    kernel, strides, dilations, pads = *(call.integers(2, 1, 2) for _ in range(3)), call.integers(4, 0, 1)
    x = call.tensor([batch, 4, 5, 6])
    spans = (np.array(kernel) - 1) * dilations + 1
    sizes, taps = (np.add(pads[:2], pads[2:]) + x.shape[2:] - spans) // strides + 1, offset_group * np.prod(kernel)
    w, offset = call.tensor([2 * group, 4 // group, *kernel]), call.tensor([batch, 2 * taps, *sizes])
    bias, mask = (call.choice(call.tensor(shape), None) for shape in ([2 * group], [batch, taps, *sizes]))
    attributes = {"strides": strides, "dilations": dilations, "pads": pads, "group": group}
    call.check("DeformConv", [x, w, offset, bias, mask], settings=[1, 3], offset_group=offset_group, **attributes)
