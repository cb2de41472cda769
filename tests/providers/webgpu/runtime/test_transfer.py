"""Large arrays arrive whole, however they lie in memory."""

import numpy as np
import pytest

from anygpu.providers.webgpu.runtime import transfer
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
    x = LAYOUTS[layout]
    session = open_session(make_model([node("Neg", ["x"], ["y"])], {"x": x}, dynamic=True), WEBGPU)
    parts = [x[: len(x) // 4], x, x[1:]]
    results = [session.run(None, {"x": part})[0] for part in parts]
    for part, result in zip(parts, results):
        np.testing.assert_array_equal(result, -part)
