"""Large arrays arrive whole, however they lie in memory."""

import gc
import os

import numpy as np
import pytest

from anygpu.providers.webgpu.runtime import copying, transfer
from anygpu.providers.webgpu.runtime.pinned import Pinned, pinned_of
from tests.support import WEBGPU, make_model, node, normal, open_session

X = normal(701, 1003)
LAYOUTS = {
    "plain": X,
    "transposed": X.T,
    "reversed": X.T[:, ::-1],
    "odd bytes": X.view(np.int8)[:, 1:],
    "channels last": normal(3, 500, 300).transpose(1, 2, 0),
}


@pytest.mark.parametrize("staged", [1 << 20, 32 << 20], ids=["in pieces", "at once"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_round_trip(monkeypatch, layout, staged):
    monkeypatch.setattr(transfer, "_MOST_STAGED", staged)
    monkeypatch.setattr(copying, "_STRETCH", staged // 2)
    x = LAYOUTS[layout]
    session = open_session(make_model([node("Neg", ["x"], ["y"])], {"x": x}, dynamic=True), WEBGPU)
    parts = [x[: len(x) // 4], x, x[1:], x[2:]]
    results = [session.run(None, {"x": part})[0] for part in parts]
    for part, result in zip(parts, results):
        np.testing.assert_array_equal(result, -part)


@pytest.fixture
def negation(monkeypatch):
    """A session whose device has all of its pinned memory to spare, and that memory."""
    session = open_session(make_model([node("Neg", ["x"], ["y"])], {"x": X}, dynamic=True), WEBGPU)
    device = session.compiled_model.provider.device
    if not device.binding.pins_memory(device.native):
        pytest.skip("this binding or driver pins no memory")
    pinned_of(device)._retire()
    monkeypatch.setattr(pinned_of(device), "_room", Pinned(device)._room)
    session.run(None, {"x": X})
    return session, pinned_of(device)


def test_results_that_are_kept_stay_as_they_are(negation):
    session, pinned = negation
    kept = [session.run(None, {"x": X + n})[0][5:] for n in range(7)]  # a view is enough to keep a block
    assert [pinned.holding(result) is not None for result in kept] == [True] * 3 + [False] * 4  # the input borrows one
    for n, result in enumerate(kept):
        np.testing.assert_array_equal(result, -(X + n)[5:])
    kept[0][:] = 0
    del kept[1], result
    gc.collect()
    (again,) = session.run(None, {"x": X})
    assert pinned.holding(again) is not None
    assert not kept[0].any()


def test_the_device_reads_pinned_inputs_where_they_lie(negation, monkeypatch):
    session, _ = negation
    x = session.create_ortvalue_from_shape_and_type(X.shape, np.float32, "cpu").numpy()
    assert not x.any()
    x[...] = X
    np.testing.assert_array_equal(session.run(None, {"x": x[::2]})[0], -X[::2])
    monkeypatch.setattr(transfer.Transfers, "upload", None)
    monkeypatch.setattr(transfer, "copied_in_order", None)
    (y,) = session.run(None, {"x": x[3:]})
    np.testing.assert_array_equal(y, -X[3:])
    np.testing.assert_array_equal(session.run(None, {"x": y})[0], X[3:])


def test_a_run_that_does_not_wait_copies_its_pinned_input(negation, monkeypatch):
    session, _ = negation
    x = session.create_ortvalue_from_shape_and_type(X.shape, np.float32, "cpu").numpy()
    x[...] = X
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", "webgpu")
    monkeypatch.setattr(transfer.Transfers, "upload_for_a_wait", None)
    session.run_with_iobinding(binding)
    x[...] = 0
    np.testing.assert_array_equal(binding.get_outputs()[0].numpy(), -X)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_keeps_its_results(negation):
    session, pinned = negation
    (y,) = session.run(None, {"x": X})
    assert pinned.holding(y) is not None
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        os.read(reading, 1)
        os._exit(not np.array_equal(y, -X))
    y[...] = 1
    del y
    np.testing.assert_array_equal(session.run(None, {"x": 2 * X})[0], -2 * X)
    os.write(writing, b".")
    assert os.waitpid(child, 0)[1] == 0
