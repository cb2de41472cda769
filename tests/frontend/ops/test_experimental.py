import pytest

from tests.support import check, ints, normal, single_node


@pytest.mark.parametrize(
    ("operator", "settings", "attributes"),
    [
        ("Affine", [], {"alpha": 2.0, "beta": -1.0}),
        ("Scale", [], {"scale": 0.3}),
        ("ScaledTanh", [], {"alpha": 2.0, "beta": 0.5}),
        ("ParametricSoftplus", [], {"alpha": 2.0, "beta": 0.5}),
        ("ImageScaler", [], {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("Crop", [], {"border": [1, 2, 0, 1]}),
        ("Crop", [], {"border": [1, 2, 0, 0], "scale": [2, 3]}),
        ("DynamicSlice", [ints(1), ints(-1), ints(2)], {}),
    ],
)
def test_against_the_oracle(provider, operator, settings, attributes):
    check(provider, *single_node(operator, [normal(2, 3, 5, 6), *settings], opset=8, **attributes))
