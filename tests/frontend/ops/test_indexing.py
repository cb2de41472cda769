import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from anygpu.errors import InvalidArgument
from tests.support import check, ints, normal, open_session, single_node

shapes = st.lists(st.sampled_from([1, 2, 3, 5]), min_size=1, max_size=4)


@given(shape=shapes, dynamic=st.booleans(), data=st.data())
def test_gather_elements(provider, shape, dynamic, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    wanted = [data.draw(st.integers(1, size)) for size in shape]
    wanted[axis] = data.draw(st.sampled_from([0, 1, 7]))
    indices = np.random.default_rng(0).integers(-shape[axis], shape[axis], wanted)
    check(provider, *single_node("GatherElements", [normal(*shape), indices], axis=axis, dynamic=dynamic))


@given(shape=shapes, tuples=st.sampled_from([(), (0,), (3,), (2, 1)]), dynamic=st.booleans(), data=st.data())
def test_gather_nd(provider, shape, tuples, dynamic, data):
    batch = data.draw(st.integers(0, len(shape) - 1))
    sizes = np.array(shape[batch : data.draw(st.integers(batch + 1, len(shape)))])
    indices = np.random.default_rng(0).integers(-sizes, sizes, (*shape[:batch], *tuples, len(sizes)))
    check(provider, *single_node("GatherND", [normal(*shape), indices], batch_dims=batch, dynamic=dynamic))


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.float16, np.int64])
def test_gathers_keep_any_type(provider, dtype):
    x = (np.arange(15).reshape(3, 5) % 4 * (2**33 + 1 if dtype == np.int64 else 1)).astype(dtype)
    check(provider, *single_node("GatherElements", [x, np.array([[4, 0, -2]], np.int32)], axis=1))
    check(provider, *single_node("GatherND", [x, ints([2], [0], [-2])]))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("shape", "time_axis"), [((4, 3), 0), ((3, 5, 2), 1), ((4, 3, 1, 3), 0)])
def test_reverse_sequence(provider, shape, time_axis, dynamic):
    inputs = [normal(*shape), ints(4, 1, 3)]
    axes = {"time_axis": time_axis, "batch_axis": 1 - time_axis}
    check(provider, *single_node("ReverseSequence", inputs, dynamic=dynamic, **axes))


@pytest.mark.parametrize(
    ("operator", "indices"),
    [
        ("GatherElements", ints([0, 2])),
        ("GatherElements", ints([2**32, 0])),
        ("GatherND", ints([0, 3])),  # in range once flattened
        ("GatherND", ints([-3, 0])),
        ("ReverseSequence", ints(1, 3, 1)),
        ("ReverseSequence", ints(1, -1, 1)),
    ],
)
def test_an_index_out_of_range_names_the_node(provider, operator, indices):
    model, feeds = single_node(operator, [normal(2, 3), indices])
    with pytest.raises(InvalidArgument, match=f"{operator} node 'tested'.*out of range"):
        open_session(model, provider).run(None, feeds)
