import numpy as np
import pytest
from onnx import numpy_helper

import anygpu
from tests.classical import ml_node
from tests.support import check, ints, normal, open_session

NAN = float("nan")
HOLES = np.float32([[1, NAN, -2], [-1, -2, -3], [0, 0, 0]])
WORDS = np.array([["b", "é"], ["", "z"]], object)
KEYS = np.random.default_rng(0).permutation(300)[:100] * 2**33


def tensor(values, dtype):
    return numpy_helper.from_array(np.array(values, dtype))


NUMERIC = [
    ("Scaler", [normal(4, 3)], {"offset": [1.0, 2.0, 3.0], "scale": [0.5, -1.0, 2.0]}),
    ("Scaler", [ints(7, 5, 4)], {"offset": [1.0], "scale": [0.5]}),
    ("Scaler", [normal(2, 2, 3)], {"offset": [1.0, 2.0], "scale": [0.5, -1.0]}),
    ("Imputer", [HOLES], {"imputed_value_floats": [7.0, 8.0, 9.0], "replaced_value_float": NAN}),
    ("Imputer", [HOLES], {"imputed_value_floats": [7.0]}),
    ("Imputer", [np.int64([[1, -1], [-1, 2]])], {"imputed_value_int64s": [2**40, 5], "replaced_value_int64": -1}),
    ("Binarizer", [normal(3, 4)], {"threshold": 0.3}),
    *(("Normalizer", [x], {"norm": norm}) for norm in ("MAX", "L1", "L2") for x in (HOLES, normal(5), ints(3, -4))),
    ("ArrayFeatureExtractor", [normal(2, 3, 4), np.int64([[3], [0]])], {}),
    ("ArrayFeatureExtractor", [ints(5, 6, 7), ints(2, 2, 0)], {}),
    ("FeatureVectorizer", [normal(2, 2, 3), normal(2, 3)], {"inputdimensions": [7, 2]}),
    ("FeatureVectorizer", [ints(1, 2, 3)], {"inputdimensions": [3]}),
    ("OneHotEncoder", [np.int64([[[3, 8], [5, 4]]])], {"cats_int64s": [8, 3, 5]}),
    ("OneHotEncoder", [np.float32([1.5, NAN, -0.5, 2, np.inf])], {"cats_int64s": [0, 1, 2, 2]}),
    ("OneHotEncoder", [ints(3, 8)], {"cats_int64s": [8, 3], "zeros": 0}),
    (
        "LabelEncoder",
        [np.arange(-1, 301) * 2**33],
        {"keys_int64s": KEYS.tolist(), "values_floats": normal(100).tolist()},
    ),
    ("LabelEncoder", [ints(1, 2)], {"keys_int64s": [1, 1], "values_int64s": [3, 4], "default_int64": 9}),
    *(
        ("LabelEncoder", [HOLES], {"keys_floats": [1.0, NAN, -0.0], "values_int64s": [10, 20, 30], "version": version})
        for version in (2, 4)
    ),
]
FOR_THE_HOST = [
    ("Scaler", [normal(4, 2, dtype=np.float64) + 1e9], {"offset": [1e9], "scale": [0.5]}),
    ("ArrayFeatureExtractor", [WORDS, ints(1)], {}),
    ("OneHotEncoder", [WORDS], {"cats_strings": ["é", "b", ""]}),
    ("CategoryMapper", [ints(1, 2)], {"cats_int64s": [1, 1], "cats_strings": ["a", "b"]}),
    ("LabelEncoder", [WORDS], {"classes_strings": ["z", "b"], "version": 1}),
    ("LabelEncoder", [ints(1, 0, 5)], {"classes_strings": ["z", "b"], "version": 1}),
    ("LabelEncoder", [WORDS], {"keys_strings": ["z", "é"], "values_strings": ["y", "e"], "version": 4}),
    ("LabelEncoder", [HOLES], {"keys_floats": [NAN, 1.0], "values_strings": ["none", "one"], "version": 4}),
    (
        "LabelEncoder",
        [WORDS],
        {
            "keys_tensor": tensor(["z", "é"], object),
            "values_tensor": tensor([1, 2], np.int16),
            "default_tensor": tensor([7], np.int16),
            "version": 4,
        },
    ),
]


@pytest.mark.parametrize(("operator", "inputs", "attributes"), NUMERIC)
def test_numbers_need_no_fallback(provider, operator, inputs, attributes):
    check(provider, *ml_node(operator, *inputs, **attributes))


@pytest.mark.parametrize(("operator", "inputs", "attributes"), FOR_THE_HOST)
def test_text_and_float64(provider, operator, inputs, attributes):
    check(provider, *ml_node(operator, *inputs, **attributes), fallback=True)


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "complaint"),
    [
        ("OneHotEncoder", [ints(3, 4)], {"cats_int64s": [3], "zeros": 0}, "category is unknown"),
        ("OneHotEncoder", [ints(3)], {"cats_strings": ["3"]}, "keys are string, but its input is int64"),
        ("Binarizer", [HOLES], {}, "NaN"),
        ("ArrayFeatureExtractor", [HOLES, ints(-1)], {}, "negative"),
        ("ArrayFeatureExtractor", [HOLES, ints(3)], {}, "out of range"),
        ("Scaler", [HOLES], {"offset": [1.0, 2.0], "scale": [1.0, 2.0]}, "one for each feature"),
        ("LabelEncoder", [ints(1)], {"keys_int64s": [1, 2], "values_int64s": [3]}, "2 keys, but 1 values"),
    ],
)
def test_errors(provider, operator, inputs, attributes, complaint):
    model, feeds = ml_node(operator, *inputs, **attributes)
    with pytest.raises(anygpu.InvalidArgument, match=complaint):
        open_session(model, provider).run(None, feeds)
