"""Operators that prepare features: scalers, imputers and encoders."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from anygpu.errors import require
from anygpu.frontend.ops.common import require_one_of
from anygpu.frontend.ops.lookup import looked_up
from anygpu.frontend.ops.ml import ML
from anygpu.frontend.ops.ml.common import either
from anygpu.frontend.registry import op
from anygpu.graph.dims import minimum, product
from anygpu.graph.dtypes import FLOAT32, INT32, INT64, STRING, Array, DType, is_float
from anygpu.graph.tensor import Tensor, concat, constant
from anygpu.graph.weights import Weight


def _as_float(x: Tensor) -> Tensor:
    return x if is_float(x.dtype) else x.cast(FLOAT32)


def _has_features(x: Tensor, count: int) -> bool:
    return x.rank > 0 and x.shape[min(x.rank - 1, 1)] == count


def _in_rows(x: Tensor, length: int) -> Tensor:
    """With more than two axes, ONNX Runtime still goes through the features in the order of memory."""
    return x if x.rank <= 2 else x.reshape([x.size // length, length])


@op("Scaler", domain=ML)
def scaler(x: Tensor, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Tensor:
    count = max(len(offset), len(scale))
    fits = {len(offset), len(scale)} <= {1, count} and (count == 1 or _has_features(x, count))
    require(fits, f"offset and scale have {len(offset)} and {len(scale)} numbers, not 1 or one for each feature")
    rows = _in_rows(_as_float(x), count)
    return ((rows - constant(offset, rows.dtype)) * constant(scale, rows.dtype)).cast(FLOAT32).reshape(x.shape)


@op("Imputer", domain=ML)
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    values = imputed_value_floats if is_float(x.dtype) else imputed_value_int64s
    replaced = replaced_value_float if is_float(x.dtype) else replaced_value_int64
    require(values, f"it has no imputed values for {x.dtype.name}")
    values = values if len(values) > 1 and _has_features(x, len(values)) else values[:1]
    rows = _in_rows(x, len(values))
    missing = rows.apply("isnan") if math.isnan(replaced) else rows.apply("equal", replaced)
    return missing.where(constant(values, x.dtype), rows).reshape(x.shape)


@op("Binarizer", domain=ML)
def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    above = (_as_float(x) > threshold).cast(x.dtype)
    return above.checked(~x.apply("isnan"), "an element is NaN") if is_float(x.dtype) else above


@op("Normalizer", domain=ML)
def normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    require_one_of("norm", norm, ("MAX", "L1", "L2"))
    require(x.rank in (1, 2), f"expected one or two axes, not {x.rank}")
    x, axes = _as_float(x), [x.rank - 1]
    if norm == "MAX":  # the largest value, not the largest magnitude
        scale = x.apply("isnan").where(-math.inf, x).reduce("max", axes)
    else:
        scale = x.apply("abs").reduce("sum", axes) if norm == "L1" else (x * x).reduce("sum", axes).apply("sqrt")
    return (x / scale.apply("equal", 0).where(1, scale)).cast(FLOAT32)


@op("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    require(x.rank > 0, "it takes no scalar")
    x, indices = x.with_rank(max(x.rank, 2)), indices.reshape([indices.size])
    return x.take(x.rank - 1, indices.checked(indices >= 0, "an index is negative").checked_index(x.shape[-1]))


@op("FeatureVectorizer", domain=ML)
def feature_vectorizer(*inputs: Tensor, inputdimensions: Sequence[int]) -> Tensor:
    require(len(inputs) == len(inputdimensions), f"expected {len(inputdimensions)} inputs, as in inputdimensions")
    require(min(inputdimensions) >= 0, "inputdimensions has a negative size")
    parts = []
    for x, width in zip(inputs, inputdimensions):
        x = x.with_rank(max(x.rank, 2)).cast(FLOAT32)
        kept = minimum(product(x.shape[1:]), width)
        rows = x.reshape([x.shape[0], product(x.shape[1:])]).slice(1, 0, kept).pad([0, 0], [0, width - kept])
        parts.append(rows.reshape([x.shape[0], width]))
    return concat(parts, 1)


def _encoded(x: Tensor, keys: Array, values: Array, default: object) -> Tensor:
    require(keys.dtype == x.dtype, f"its keys are {_type_name(keys.dtype)}, but its input is {_type_name(x.dtype)}")
    require(len(keys) == len(values), f"it has {len(keys)} keys, but {len(values)} values")
    return looked_up(x, keys, values, default)


def _type_name(dtype: DType) -> str:
    return "string" if dtype == STRING else dtype.name


@op("OneHotEncoder", domain=ML)
def one_hot_encoder(
    x: Tensor, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> Tensor:
    categories = either("its categories", cats_int64s, cats_strings)
    whole = x if x.dtype == STRING else x.cast(INT64)
    # Backwards, because the last of equal categories counts.
    places = _encoded(whole, categories[::-1], np.arange(len(categories), dtype=INT32)[::-1], -1)
    if is_float(x.dtype):
        places = (x.apply("abs") < 2.0**63).where(places, -1)
    if not zeros:
        places = places.checked(places >= 0, "a category is unknown, and zeros is 0")
    return places.unsqueeze(x.rank).apply("equal", Tensor.iota(len(categories))).cast(FLOAT32)


@op("CategoryMapper", domain=ML)
def category_mapper(
    x: Tensor,
    *,
    cats_int64s: Sequence[int],
    cats_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Tensor:
    numbers, texts = np.array(cats_int64s[::-1], INT64), np.array(cats_strings[::-1], STRING)
    if x.dtype == STRING:
        return _encoded(x, texts, numbers, default_int64)
    return _encoded(x, numbers, texts, default_string)


@op("LabelEncoder", domain=ML)
def label_encoder(
    x: Tensor,
    *,
    classes_strings: Sequence[str] | None = None,
    keys_floats: Sequence[float] | None = None,
    keys_int64s: Sequence[int] | None = None,
    keys_strings: Sequence[str] | None = None,
    keys_tensor: Weight | None = None,
    values_floats: Sequence[float] | None = None,
    values_int64s: Sequence[int] | None = None,
    values_strings: Sequence[str] | None = None,
    values_tensor: Weight | None = None,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Weight | None = None,
    opset: int,
) -> Tensor:
    if classes_strings is not None:
        return category_mapper(
            x,
            cats_int64s=range(len(classes_strings)),
            cats_strings=classes_strings,
            default_int64=default_int64,
            default_string=default_string,
        )
    keys = _listed("keys", keys_floats, keys_int64s, keys_strings, keys_tensor)
    values = _listed("values", values_floats, values_int64s, values_strings, values_tensor)
    default = {"f": default_float, "i": default_int64, "O": default_string}[values.dtype.kind]
    if default_tensor is not None:
        require((default_tensor.size, default_tensor.dtype) == (1, values.dtype), "default_tensor is not one value")
        default = default_tensor.load().item()
    y = _encoded(x, keys, values, default)
    if opset >= 4 and is_float(keys.dtype) and len(for_nan := values[np.isnan(keys)]):
        y = x.apply("isnan").where(constant(for_nan[:1].reshape(())), y)
    return y


def _listed(
    name: str,
    floats: Sequence[float] | None,
    integers: Sequence[int] | None,
    strings: Sequence[str] | None,
    tensor: Weight | None,
) -> Array:
    lists = [(floats, FLOAT32), (integers, INT64), (strings, STRING)]
    given = [np.array(values, dtype) for values, dtype in lists if values is not None]
    given += [] if tensor is None else [tensor.load().reshape(-1)]
    require(len(given) == 1, f"exactly one attribute must give its {name}")
    return given[0]
