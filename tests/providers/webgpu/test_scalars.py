"""The accuracy of each scalar function, over all magnitudes and at the special values, against float64."""

import math

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

from tests.support import open_session, single_node

_SPECIAL = np.float32([0, 0.5, 1, 1.5, 2, 2.5, 3, 88.5, 100, 2**24, 3e38, np.inf, np.nan])
_SMALLEST = np.finfo(np.float32).tiny  # a GPU may flush what is below this to zero


def _floats(seed=0, count=4096):
    random = np.random.default_rng(seed)
    magnitudes = [2.0 ** random.uniform(-limit, limit, count) for limit in (120, 20, 5)]
    near_one = 1 + random.uniform(-1, 1, count) ** 5
    x = np.concatenate([*magnitudes, near_one, np.arange(count) * (np.pi / 2)])
    return (random.permutation(x) * random.choice([-1, 1], x.size)).astype(np.float32)


def _pairs(first, second, special):
    a, b = np.meshgrid(special, special)
    return np.concatenate([first, a.ravel()]), np.concatenate([second, b.ravel()])


def _run(provider, operator, *inputs, **attributes):
    model, feeds = single_node(operator, inputs, opset=29, **attributes)
    return open_session(model, provider).run(None, feeds)[0]


def _assert_within(ulps, actual, function, *inputs):
    with np.errstate(all="ignore"):
        expected = function(*(x.astype(np.float64) for x in inputs)).astype(np.float32)
        error = np.abs(actual.astype(np.float64) - expected)
        close = (error <= ulps * np.spacing(np.abs(expected))) | ((error <= _SMALLEST) & (abs(expected) <= _SMALLEST))
    wrong = ~(close | (actual == expected) | (np.isnan(actual) & np.isnan(expected)))
    assert not wrong.any(), np.stack([*inputs, actual, expected], 1)[wrong].tolist()


def _exponential(x):
    """WGSL allows `exp` an error that grows with the argument, as rounding the argument itself would cause."""
    return 4 + 2 * np.abs(np.nan_to_num(x)).clip(max=100)


@pytest.mark.parametrize(
    ("operator", "function", "ulps"),
    [
        ("Floor", np.floor, 0),
        ("Ceil", np.ceil, 0),
        ("Round", np.rint, 0),
        ("Sign", np.sign, 0),
        ("Reciprocal", np.reciprocal, 0),
        ("Sqrt", np.sqrt, 2),
        ("Exp", np.exp, _exponential),
        ("Expm1", np.expm1, lambda x: _exponential(x) + 8),
        ("Sinh", np.sinh, lambda x: _exponential(x) + 8),
        ("Cosh", np.cosh, _exponential),
        ("Sigmoid", lambda x: 1 / (1 + np.exp(-x)), _exponential),
        ("Softplus", lambda x: np.logaddexp(x, 0), lambda x: _exponential(x) + 8),
        ("Tanh", np.tanh, 16),
        ("Erf", np.vectorize(math.erf), 32),
        ("Log", np.log, 16),
        ("Log1p", np.log1p, 16),
        ("Asinh", np.arcsinh, 16),
        ("Acosh", np.arccosh, 16),
        ("Atanh", np.arctanh, 16),
        ("Sin", np.sin, 4),
        ("Cos", np.cos, 4),
        ("Tan", np.tan, 8),
        ("Asin", np.arcsin, 8),
        ("Acos", np.arccos, 8),
        ("Atan", np.arctan, 8),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_functions_of_one_float(provider, operator, function, ulps):
    x = np.concatenate([_floats(), _SPECIAL, -_SPECIAL])
    _assert_within(ulps(x) if callable(ulps) else ulps, _run(provider, operator, x), function, x)


@pytest.mark.parametrize(
    ("operator", "attributes", "function"),
    [
        ("Div", {}, np.divide),
        ("Mod", {"fmod": 1}, np.fmod),
        ("Mod", {"fmod": 0}, np.mod),
        ("Min", {}, np.minimum),
        ("Max", {}, np.maximum),
        ("Equal", {}, np.equal),
        ("Less", {}, np.less),
        ("GreaterOrEqual", {}, np.greater_equal),
    ],
)
def test_exact_functions_of_two_floats(provider, operator, attributes, function):
    a, b = _pairs(_floats(1), _floats(2), np.concatenate([_SPECIAL, -_SPECIAL]))
    _assert_within(0, _run(provider, operator, a, b, **attributes), function, a, b)


def test_nan_passes_constant_bounds(provider):
    x = np.float32([np.nan, -7, 7, 1])
    model, feeds = single_node("Clip", [x, np.float32(0), np.float32(6)], constant=[1, 2])
    np.testing.assert_array_equal(open_session(model, provider).run(None, feeds)[0], x.clip(0, 6))


def test_powers(provider):
    exponents = np.concatenate([_floats(2), np.resize(np.arange(-70, 70, 0.5, np.float32), _floats().size)])
    x, y = _pairs(np.tile(_floats(1), 2), exponents, np.concatenate([_SPECIAL, -_SPECIAL]))
    with np.errstate(all="ignore"):
        ulps = 16 * _exponential(y * np.log(np.abs(x)))
    _assert_within(ulps, _run(provider, "Pow", x, y), np.power, x, y)


def _integers(dtype, seed):
    random, limits = np.random.default_rng(seed), np.iinfo(dtype)
    x = random.integers(limits.min, limits.max, 2048, dtype, endpoint=True)
    return x >> random.integers(0, limits.bits, x.size, dtype)


def _wrapped(values, dtype):
    return np.array([value % 2**64 for value in values], np.uint64).astype(dtype)


def _truncated(a, b):
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.int32, np.int8])
@pytest.mark.parametrize(
    ("operator", "attributes", "function"),
    [
        ("Sub", {}, lambda a, b: a - b),
        ("Mul", {}, lambda a, b: a * b),
        ("Div", {}, _truncated),
        ("Mod", {}, lambda a, b: a % b),
        ("Mod", {"fmod": 1}, lambda a, b: a - _truncated(a, b) * b),
        ("Max", {}, max),
        ("BitShift", {"direction": "LEFT"}, lambda a, b: a << b if 0 <= b < 64 else 0),
        ("BitShift", {"direction": "RIGHT"}, lambda a, b: a >> (b if 0 <= b < 64 else 64)),
    ],
    ids=["sub", "mul", "div", "mod", "fmod", "max", "left", "right"],
)
def test_integers_are_exact(provider, dtype, operator, attributes, function):
    limits = np.iinfo(dtype)
    a, b = _pairs(_integers(dtype, 1), _integers(dtype, 2), _wrapped([limits.min, limits.max, -1, 0, 1, 2], dtype))
    b[b == 0] = 3
    expected = _wrapped(map(function, a.tolist(), b.tolist()), dtype)
    np.testing.assert_array_equal(_run(provider, operator, a, b, **attributes), expected, strict=True)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_round_to_even_and_widen_exactly(provider, dtype):
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        halfway = wide[:-1] + np.diff(wide) / 2
        x = np.concatenate([wide, halfway, np.nextafter(halfway, 0), _floats()])
        expected = x.astype(dtype).astype(np.float32)
    narrowed = _run(provider, "Cast", x, to=helper.np_dtype_to_tensor_dtype(every.dtype))
    _assert_within(0, narrowed.astype(np.float32), np.positive, expected)
    _assert_within(0, _run(provider, "Cast", every, to=helper.np_dtype_to_tensor_dtype(wide.dtype)), np.positive, wide)


def test_floats_truncate_to_64_bit_integers(provider):
    x = _floats()[np.abs(_floats()) < 2**63]
    actual = _run(provider, "Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(np.int64)))
    np.testing.assert_array_equal(actual, x.astype(np.int64))
