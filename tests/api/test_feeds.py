"""What may be fed, what may not, and whose the outputs are."""

import numpy as np
import pytest

import anygpu
from tests.support import CPU, assert_close, ints, make_model, node, normal, open_session

X, N = normal(4, 3), np.arange(3, dtype=np.uint8)


@pytest.fixture(scope="module")
def session(provider):
    nodes = [node("Neg", ["x"], ["y"]), node("Add", ["n", "n"], ["twice"])]
    return open_session(make_model(nodes, {"x": X, "n": N}, ["y", "twice"], dynamic={"x": [0]}), provider)


FORMS = {
    "Fortran order": np.asfortranarray,
    "strided": lambda array: np.repeat(array, 2, -1)[..., ::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "read-only": lambda array: np.broadcast_to(array, array.shape),
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
    "unaligned": lambda array: np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape),
    "subclass": np.ma.masked_array,
    "lists": np.ndarray.tolist,
    "buffer": memoryview,
}


@pytest.mark.parametrize("form", FORMS)
def test_an_odd_array_gives_the_same_as_a_clean_one(session, form):
    assert_close(session.run(None, {"x": FORMS[form](X), "n": FORMS[form](N)}), [-X, N + N])


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"x": X}, r"lacks the inputs \['n'\]"),
        ({"x": X, "n": N, "z": X}, "no input 'z'"),
        ([X, N], "the feed is a dict"),
        ({"x": X.astype(np.float64), "n": N}, "'x' is float64, but the model takes float32"),
        ({"x": X.T, "n": N}, r"'x' has the shape \[3, 4\], but the model takes \[None, 3\]"),
        ({"x": X[0], "n": N}, r"'x' has the shape \[3\]"),
        ({"x": [[1, 2, 3], [4]], "n": N}, "'x' is not an array"),
        ({"x": [[1j, 2, 3]], "n": N}, "'x' is complex128"),
        ({"x": None, "n": N}, "'x' is object"),
        ({"x": [["a", "b", "c"]], "n": N}, "'x' is str"),
        ({"x": X, "n": [1, 2, 300]}, "'n' has values that uint8 cannot hold"),
        ({"x": X, "n": [1, 2.5, np.nan]}, "'n' has values that uint8 cannot hold"),
    ],
)
def test_a_bad_feed_is_named_and_the_session_goes_on(session, feed, message):
    with pytest.raises(anygpu.InvalidArgument, match=message):
        session.run(None, feed)
    assert_close(session.run(None, {"x": X, "n": N}), [-X, N + N])


def test_strings_of_every_kind():
    words = np.array(["a", "é"], object)
    session = open_session(make_model([node("Identity", ["x"], ["y"])], {"x": words}), CPU)
    for feed in (words, words.astype(str), words.astype("T"), ["a", "é"], np.array([b"a", "é".encode()])):
        assert_close(session.run(None, {"x": feed}), [words])
    with pytest.raises(anygpu.InvalidArgument, match="holds a NoneType, not a string"):
        session.run(None, {"x": ["a", None]})


def test_outputs_share_memory_with_nothing(provider):
    nodes = [node("Neg", ["x"], ["y"]), node("Identity", ["y"], ["same"]), node("Transpose", ["x"], ["view"])]
    weight, x = normal(300), X.copy()
    session = open_session(make_model(nodes, {"x": X}, ["y", "same", "view", "x", "w"], {"w": weight}), provider)
    expected = [-X, -X, X.T, X, weight]
    first = session.run(None, {"x": x})
    x += 1
    for place, result in enumerate(second := session.run(None, {"x": X})):
        assert_close(second[place:], expected[place:])
        result[...] = 0
    assert_close(session.run(None, {"x": X}), expected)
    session.run(None, {"x": x})
    assert_close(first, expected)


@pytest.mark.parametrize("traced_before", [False, True])
@pytest.mark.parametrize("size", [10**6, 2**40])
def test_a_shape_too_large_to_allocate(provider, traced_before, size):
    nodes = [node("Expand", ["x", "shape"], ["y"])]
    feeds = {"x": normal(1), "shape": ints(2, 3)}
    session = open_session(make_model(nodes, feeds), provider)
    if traced_before:
        session.run(None, feeds)
    with pytest.raises(anygpu.Unsupported, match=r"Expand node 'y'.*the limit is 2,147,483,647 elements"):
        session.run(None, {**feeds, "shape": ints(size, size)})
    assert session.run(None, feeds)[0].shape == (2, 3)
