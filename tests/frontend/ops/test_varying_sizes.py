"""One trace must serve an operator at every length of its input, with the right result at each."""

import numpy as np
import pytest
from onnx import TensorProto

from tests.support import assert_close, ints, make_model, node, normal, open_session, oracle_session

_CONSTANTS = {
    "pads": ints(0, 0, 1, 3, 0, 0, 2, 1),
    "repeats": ints(1, 1, 2, 3),
    "sizes": ints(1, 2, 6, 5),
    "shortest": ints(6, 6),
    "scales": np.float32([1, 1, 0.7, 1.3]),
    "pair": normal(2),
    "boxes": np.float32([[0.5, 1, 7, 30]]),
    "first": ints(0),
    "flat": ints(1, -1, 1),
    "step": np.int64(3),
    "window": normal(8),
}
_SCALES_FROM_THE_SHAPE = [
    node("Shape", ["x"], ["shape"]),
    node("Cast", ["shape"], ["own"], to=TensorProto.FLOAT),
    node("Cast", ["sizes"], ["wanted"], to=TensorProto.FLOAT),
    node("Div", ["wanted", "own"], ["ratios"]),
]


def _only(operator, *settings, **attributes):
    return [node(operator, ["x", *settings], ["y"], **attributes)]


_MODELS = {
    "reflect": _only("Pad", "pads", mode="reflect"),
    "tile": _only("Tile", "repeats"),
    "triangle": _only("Trilu"),
    "arg max": _only("ArgMax", axis=3, select_last_index=1),
    "instance norm": _only("InstanceNormalization", "pair", "pair"),
    "einsum": _only("Einsum", "x", equation="bcij,bckj->bik"),
    "average pool": _only("AveragePool", kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER"),
    "rounded-up pool": [node("MaxPool", ["x"], ["y", "z"], kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)],
    "nearest": _only("Resize", "", "", "sizes"),
    "by scales": _only("Resize", "", "scales", mode="cubic"),
    "antialias": _only("Resize", "", "", "sizes", mode="linear", antialias=1),
    "aspect ratio": _only("Resize", "", "", "shortest", axes=[2, 3], keep_aspect_ratio_policy="not_smaller"),
    "computed scales": [*_SCALES_FROM_THE_SHAPE, *_only("Resize", "", "ratios", mode="linear")],
    "roi align": _only("RoiAlign", "boxes", "first", output_height=2, output_width=2),
    "stft": [node("Reshape", ["x", "flat"], ["signal"]), node("STFT", ["signal", "step", "window"], ["y"])],
}


@pytest.mark.parametrize("name", _MODELS)
def test_one_trace_serves_all_sizes(provider, traces, name):
    used = {name for step in _MODELS[name] for name in step.input}
    constants = {name: value for name, value in _CONSTANTS.items() if name in used}
    images = [normal(1, 2, height, width) for height, width in [(9, 12), (10, 23), (17, 19), (11, 40)]]
    model = make_model(_MODELS[name], {"x": images[0]}, constants=constants, opset=21, dynamic={"x": [2, 3]})
    session, oracle = open_session(model, provider), oracle_session(model)
    for x in images:
        assert_close(session.run(None, {"x": x}), oracle.run(None, {"x": x}))
    assert len(traces) == 1
