"""Operators on text, maps and encoded images. Only their data tells their results' sizes, so the host calls them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from anygpu.errors import require
from anygpu.frontend.foreign import CONVERSIONS
from anygpu.frontend.host import Value
from anygpu.frontend.ops.common import require_one_of
from anygpu.frontend.ops.microsoft import MICROSOFT
from anygpu.frontend.ops.ml import ML
from anygpu.frontend.registry import op
from anygpu.frontend.text import CASES
from anygpu.graph.dtypes import STRING
from anygpu.graph.tensor import Tensor, broadcast_shapes

if TYPE_CHECKING:
    from anygpu.frontend.interpreter import Context


def _on_host(context: Context, function: str, inputs: Sequence[Tensor], **attributes: Any) -> list[Value]:
    return context.host.call(function, attributes, inputs, computes=True)


@op("ImageDecoder")
def image_decoder(encoded: Tensor, *, pixel_format: str = "RGB", context: Context) -> list[Value]:
    require_one_of("pixel_format", pixel_format, ("RGB", "BGR", "Grayscale"))
    return _on_host(context, "decode_image", [encoded], pixel_format=pixel_format)


@op("StringConcat")
def string_concat(first: Tensor, second: Tensor, *, context: Context) -> list[Value]:
    broadcast_shapes(first.shape, second.shape)  # for its error
    return _on_host(context, "join_text", [first, second])


@op("RegexFullMatch")
def regex_full_match(x: Tensor, *, pattern: str, context: Context) -> list[Value]:
    return _on_host(context, "match_text", [x], pattern=pattern)


@op("StringSplit")
def string_split(x: Tensor, *, delimiter: str = "", maxsplit: int = -1, context: Context) -> list[Value]:
    return _on_host(context, "split_text", [x], delimiter=delimiter, most=maxsplit)


@op("StringNormalizer")
def string_normalizer(
    x: Tensor,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
    context: Context,
) -> list[Value]:
    """Cases are Unicode's in every locale, so none has to be installed."""
    require_one_of("case_change_action", case_change_action, CASES)
    require(x.rank == 1 or (x.rank == 2 and x.shape[0] == 1), "expected the shape [C] or [1, C]")
    settings = {"stopwords": list(stopwords), "is_case_sensitive": bool(is_case_sensitive)}
    return _on_host(context, "normalize_text", [x], case=case_change_action, **settings)


@op("Tokenizer", domain=MICROSOFT)
def tokenizer(
    x: Tensor,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str = "",
    context: Context,
) -> list[Value]:
    require(x.dtype == STRING and x.rank in (1, 2), "expected strings of the shape [C] or [N, C]")
    require(separators or tokenexp, "it needs separators or a tokenexp")
    by_characters = list(separators) == [""] if separators else tokenexp == "."
    require(mincharnum == 1 or (mincharnum > 1 and not by_characters), f"mincharnum cannot be {mincharnum}")
    return _on_host(
        context,
        "tokenize",
        [x],
        pattern=None if separators or by_characters else tokenexp,
        separators=[] if by_characters else list(separators),
        shortest=mincharnum,
        marks=bool(mark),
        filler=pad_value,
    )


@op("ZipMap", domain=ML)
def zip_map(
    x: Tensor,
    *,
    classlabels_int64s: list[int] | None = None,
    classlabels_strings: list[str] | None = None,
    context: Context,
) -> list[Value]:
    labels = classlabels_int64s or classlabels_strings or []
    require(x.rank in (1, 2) and x.shape[-1] == len(labels), f"expected rows of {len(labels)} scores")
    return _on_host(context, "zip_map", [x.with_rank(2)], labels=labels)


@op("DictVectorizer", domain=ML)
def dict_vectorizer(
    x: Tensor,
    *,
    int64_vocabulary: list[int] | None = None,
    string_vocabulary: list[str] | None = None,
    context: Context,
) -> list[Value]:
    return _on_host(context, "vectorize_map", [x], keys=int64_vocabulary or string_vocabulary or [])


@op("CastMap", domain=ML)
def cast_map(
    x: Tensor, *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1, context: Context
) -> list[Value]:
    require_one_of("cast_to", cast_to, CONVERSIONS)
    require_one_of("map_form", map_form, ["DENSE", "SPARSE"])
    return _on_host(context, "cast_map", [x], cast_to=cast_to, length=None if map_form == "DENSE" else max_map)
