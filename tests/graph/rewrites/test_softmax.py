import numpy as np
import pytest

from tests.support import check, ints, make_model, node, normal, open_session

_LAST_STEPS = {
    "softmax": [node("Div", ["powers", "total"], ["y"])],
    "log": [node("Log", ["total"], ["offset"]), node("Sub", ["shifted", "offset"], ["y"])],
}


def _spelled_out(x, kind, peak_axis, sum_axis):
    nodes = [
        node("ReduceMax", ["x", "peak_axis"], ["peak"]),
        node("Sub", ["x", "peak"], ["shifted"]),
        node("Exp", ["shifted"], ["powers"]),
        node("ReduceSum", ["powers", "sum_axis"], ["total"]),
        *_LAST_STEPS[kind],
    ]
    return make_model(nodes, {"x": x}, constants={"peak_axis": ints(peak_axis), "sum_axis": ints(sum_axis)})


@pytest.mark.parametrize("kind", _LAST_STEPS)
@pytest.mark.parametrize("sum_axis", [0, 1], ids=["a softmax", "only like one"])
def test_the_result_stays_the_same(provider, kind, sum_axis):
    x = normal(5, 5)
    check(provider, _spelled_out(x, kind, 0, sum_axis), {"x": x})


def test_a_spelled_out_log_softmax_keeps_a_tiny_logarithm(provider):
    x = np.float32([[0, -20]])
    (y,) = open_session(_spelled_out(x, "log", 1, 1), provider).run(None, {"x": x})
    np.testing.assert_allclose(y, [[-np.exp(-20), -20]], rtol=1e-5)
