"""The host's functions for operators with no tensor form. Each is made from attributes that are plain data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from io import BytesIO
from typing import Any

import numpy as np

from anygpu.errors import InvalidArgument
from anygpu.frontend import text
from anygpu.frontend.text import Function
from anygpu.graph.dtypes import FLOAT32, INT64, STRING, Array, DType

_IMAGE_FORMATS = ["BMP", "JPEG", "JPEG2000", "TIFF", "PNG", "WEBP", "PPM"]

# A map is a dict in an array of objects.
CONVERSIONS: dict[str, tuple[Callable[[Any], Any], Any, DType]] = {
    "TO_FLOAT": (float, 0, FLOAT32),
    "TO_INT64": (int, 0, INT64),
    "TO_STRING": (lambda value: value if isinstance(value, str) else f"{value:f}", "0.f", STRING),
}


def _decode_image(pixel_format: str) -> Function:
    from PIL import Image

    def decode(encoded: Array) -> list[Array]:
        try:
            with Image.open(BytesIO(encoded.tobytes()), formats=_IMAGE_FORMATS) as image:
                pixels = np.atleast_3d(np.asarray(image.convert("L" if pixel_format == "Grayscale" else "RGB")))
        except (OSError, Image.DecompressionBombError) as error:
            raise InvalidArgument(f"the bytes are not an image that can be decoded ({type(error).__name__})") from error
        return [np.array(pixels[..., ::-1] if pixel_format == "BGR" else pixels)]

    return decode


def _zip_map(labels: list[Any]) -> Function:
    return lambda rows: [np.array([dict(zip(labels, row)) for row in rows.tolist()], object)]


def _vectorize_map(keys: list[Any]) -> Function:
    def vectorize(boxed: Array) -> list[Array]:
        entries = boxed.item()
        absent = "" if entries.dtype == STRING else 0
        return [np.array([[entries.get(key, absent) for key in keys]], entries.dtype)]

    return vectorize


def _cast_map(cast_to: str, length: int | None) -> Function:
    convert, absent, dtype = CONVERSIONS[cast_to]

    def cast(boxed: Array) -> list[Array]:
        entries = boxed.item()
        keys = sorted(entries) if length is None else range(length)
        return [np.array([[convert(entries[key]) if key in entries else absent for key in keys]], dtype)]

    return cast


_MAKERS: dict[str, Callable[..., Function]] = {
    "decode_image": _decode_image,
    "join_text": text.join,
    "match_text": text.match,
    "split_text": text.split,
    "normalize_text": text.normalize,
    "tokenize": text.tokenize,
    "zip_map": _zip_map,
    "vectorize_map": _vectorize_map,
    "cast_map": _cast_map,
}


def bind_foreign(name: str, attributes: Mapping[str, Any]) -> Callable[[list[Any]], list[Any]]:
    function = _MAKERS[name](**attributes)

    def call(arguments: list[Any]) -> list[Any]:
        try:
            return list(function(*map(np.asarray, arguments)))
        except (ValueError, TypeError, LookupError, OverflowError) as error:
            raise InvalidArgument(str(error)) from error

    return call
