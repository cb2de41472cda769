import numpy as np

from tests.support import assert_close, make_model, node, normal, open_session, oracle


def test_a_segment_is_right_for_sizes_that_a_later_guard_rules_out(provider):
    """After the read-back, the first trace learns that x has 100 elements. The sum before it must not rely on that."""
    nodes = [
        node("ReduceSum", ["x"], ["total"], keepdims=0),
        node("Cast", ["total"], ["count"], to=7),
        node("Range", ["zero", "count", "one"], ["steps"]),
        node("Shape", ["steps"], ["shape"]),
        node("Reshape", ["hundred", "shape"], ["late"]),
        node("Add", ["x", "late"], ["y"]),
    ]
    constants = {"zero": np.int64(0), "one": np.int64(1), "hundred": normal(100)}
    model = make_model(nodes, {"x": normal(3)}, constants=constants, dynamic=True)
    session = open_session(model, provider)
    for size in (100, 1):
        feeds = {"x": np.full(size, 100 / size, np.float32)}
        assert_close(session.run(None, feeds), oracle(model, feeds))
