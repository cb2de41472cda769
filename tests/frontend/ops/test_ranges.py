import numpy as np
import pytest

from anygpu.errors import InvalidArgument
from tests.support import assert_close, check, make_model, node, open_session, oracle, single_node


@pytest.mark.parametrize("constant", [(), (0, 1, 2)], ids=["fed", "constant"])
@pytest.mark.parametrize(
    ("dtype", "bounds"),
    [
        (np.int64, (3, 10, 3)),
        (np.int64, (2**40, 2**40 - 7, -2)),
        (np.int32, (5, 5, 1)),
        (np.int32, (5, 1, 1)),
        (np.int16, (-4, 9, 5)),
        (np.float32, (0, 1, 0.1)),
        (np.float32, (0, 0.3, 0.1)),
        (np.float32, (2, -1, -0.75)),
    ],
)
def test_range(provider, dtype, bounds, constant):
    check(provider, *single_node("Range", list(np.array(bounds, dtype)), constant=constant))


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_a_step_of_zero_is_an_error(provider, dtype):
    model, feeds = single_node("Range", list(np.array([0, 4, 0], dtype)))
    with pytest.raises(InvalidArgument):
        open_session(model, provider).run(None, feeds)


@pytest.mark.parametrize(("dtype", "code"), [(np.int64, 7), (np.float32, 1)])
def test_a_range_over_a_size(provider, dtype, code):
    nodes = [node("Size", ["x"], ["n"]), node("Cast", ["n"], ["m"], to=code), node("Range", ["a", "m", "d"], ["y"])]
    model = make_model(nodes, {"x": np.zeros(1, np.float32)}, constants={"a": dtype(1), "d": dtype(2)}, dynamic=True)
    session = open_session(model, provider)
    for length in (6, 9, 1, 0):
        feeds = {"x": np.zeros(length, np.float32)}
        assert_close(session.run(None, feeds), oracle(model, feeds))
