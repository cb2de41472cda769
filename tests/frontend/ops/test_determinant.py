import numpy as np
import pytest

from tests.support import check, normal, single_node


@pytest.mark.parametrize(
    "x",
    [
        normal(1, 1),
        normal(2, 3, 3, 3),
        normal(0, 2, 2),
        normal(4, 7, 7),
        np.float32([[[0, 1, 0], [0, 0, 2], [3, 0, 0]], [[0, 1, 2], [0, 3, 4], [0, 5, 6]]]),
    ],
    ids=["one", "batch", "empty", "seven", "zero pivots"],
)
def test_det(provider, x):
    check(provider, *single_node("Det", [x], dynamic=True), [np.asarray(np.linalg.det(x))])
