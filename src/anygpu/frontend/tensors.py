"""From a TensorProto to a weight, without copying bytes that are already in memory or in a mapped file."""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto, numpy_helper

from anygpu.errors import InvalidArgument, InvalidGraph
from anygpu.frontend.contents import Contents, bytes_needed, from_bytes
from anygpu.frontend.decoding import dtype_of
from anygpu.frontend.limits import check_size
from anygpu.frontend.wire import taken_number
from anygpu.graph.dtypes import STRING, Array, DType, bits_of
from anygpu.graph.weights import SMALL, Span, Weight, digest


class TensorReader:
    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self.locations: dict[str, None] = {}  # of the external data met so far

    def __call__(self, tensor: TensorProto) -> Weight:
        what, shape = f"the tensor {tensor.name!r}", tuple(tensor.dims)
        check_size(what, shape)
        dtype = dtype_of(tensor.data_type)
        needed, span = bytes_needed(shape, dtype), None
        if (number := self._supplied_number(tensor.name, shape, dtype)) is not None and bits_of(dtype) < 8:
            return Weight.of(self._contents.taken[number].view(dtype).reshape(shape))
        if number is not None or (number := taken_number(tensor)) is not None:
            span, data = Span("", number), self._contents.taken[number]
        elif tensor.data_location == TensorProto.EXTERNAL:
            span, data = self._external(what, {entry.key: entry.value for entry in tensor.external_data}, needed)
        elif tensor.HasField("raw_data"):
            data = np.frombuffer(tensor.raw_data, np.uint8)
        else:
            return Weight.of(_from_typed_field(what, tensor))
        if dtype == STRING or len(data) != needed:
            raise InvalidGraph(f"{what} is {dtype.name}{list(shape)}, which does not fit its {len(data):,} bytes")
        if span is None or math.prod(shape) <= SMALL:
            return Weight.of(from_bytes(data.copy(), shape, dtype))
        key = digest(repr((span, shape, dtype.name)).encode())
        return Weight(key, shape, dtype, self._contents.loader(span, shape, dtype), span)

    def _supplied_number(self, name: str, shape: tuple[int, ...], dtype: DType) -> int | None:
        given, number = self._contents.supplied.get(name, (None, None))
        if given is not None and (given.dtype, given.shape) != (dtype.name, shape):
            raise InvalidArgument(
                f"the initializer {name!r} is {dtype.name}{list(shape)}, "
                f"but the session options give it as {given.dtype}{list(given.shape)}"
            )
        return number

    def _external(self, what: str, entries: dict[str, str], needed: int) -> tuple[Span, Array]:
        location, numbers = entries.get("location", ""), [entries.get(key, "0") for key in ("offset", "length")]
        if not location or "\0" in location or not all(number.isdecimal() for number in numbers):
            raise InvalidGraph(f"{what} has an invalid reference to external data: {entries}")
        file, (offset, length) = self._contents.data_file(location, what), map(int, numbers)
        file.check_unchanged()
        self.locations[location] = None
        length = length or needed
        if offset + length > len(file.contents):
            raise InvalidGraph(
                f"the external data {location!r} is too short: it has {len(file.contents):,} bytes, "
                f"but {what} ends at {offset + length:,}"
            )
        return Span(location, offset), file.contents[offset : offset + length]


def _from_typed_field(what: str, tensor: TensorProto) -> Array:
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidGraph(f"{what} has contents that do not fit its type and shape: {error}") from None
