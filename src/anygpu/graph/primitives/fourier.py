"""The discrete Fourier transform, and its expansion into matrix products.

A complex tensor has a last axis of 2. A short transform is one product with a table of sines and cosines; a long one
splits into shorter ones. For a fixed length the tables are constants. For one that varies they are computed in the
graph, so that one expansion holds for all short lengths, or for all that pad to the same power of four.
"""

from __future__ import annotations

import math

import numpy as np

from anygpu.graph.dims import Dim, Shape, pin, product, simplify
from anygpu.graph.dtypes import FLOAT64, INT64, Array, DType
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Primitive
from anygpu.graph.tensor import Tensor, concat, constant

# The longest transform done as one product. Its table has up to 4 * length ** 2 elements: 4 MiB of float32.
_LONGEST_DIRECT = 512


@immutable
class Fourier(Primitive):
    """From [..., length, 1 or 2] to the first `bins` of its spectrum, [..., bins, 2], in at least 32 bits."""

    bins: Dim

    def infer(self, *inputs: Tensor) -> tuple[Shape, DType]:
        return (*inputs[0].shape[:-2], self.bins, 2), inputs[0].dtype

    def evaluate(self, *inputs: Array) -> Array:
        x = inputs[0].astype(FLOAT64, order="C")
        is_real = x.shape[-1] == 1
        signal = (x if is_real else x.view(np.complex128))[..., 0]
        transform = np.fft.rfft if is_real and self.bins <= x.shape[-2] // 2 + 1 else np.fft.fft
        return _as_pairs(transform(signal)[..., : self.bins])

    def expand(self, *inputs: Tensor) -> Tensor:
        return _transform(inputs[0], self.bins)


def conjugate(x: Tensor) -> Tensor:
    return x * constant([1, -1][: pin(x.shape[-1])], x.dtype)


def resized(x: Tensor, axis: int, size: Dim) -> Tensor:
    """Cut, or continued with zeros."""
    return x.pad([0] * x.rank, [size - x.shape[axis] if place == axis else 0 for place in range(x.rank)])


def _as_pairs(numbers: Array) -> Array:
    return np.stack([numbers.real, numbers.imag], -1)


def _turned(x: Tensor) -> Tensor:
    """Times i."""
    return x.flip([x.rank - 1]) * constant([-1, 1], x.dtype)


def _times(x: Tensor, factors: Tensor) -> Tensor:
    last = factors.rank - 1
    return x * factors.slice(last, 0, 1) + _turned(x) * factors.slice(last, 1, 2)


def _fixed_roots(steps: Array, length: int) -> Array:
    """exp(-2 pi i steps / length), with exact zeros at the quarter turns."""
    return np.asarray(np.exp(-2j * np.pi / length * (steps % length)).round(15))


def _varying_roots(steps: Tensor, length: Dim, dtype: DType) -> Tensor:
    """The same in the graph. Whole quarter turns are taken off as integers, so the angle loses nothing."""
    quarters = steps.apply("mod", length).unsqueeze(steps.rank) * 4 + Tensor.table([0, length], steps.dtype)
    whole = (quarters + length // 2) / length
    angle = (quarters - whole * length).cast(dtype) / length * (math.pi / 2)
    cosine = whole.apply("and", 1).apply("equal", 0).where(angle.apply("cos"), -angle.apply("sin"))
    return whole.apply("and", 2).apply("equal", 0).where(cosine, -cosine)


def _transform(x: Tensor, bins: Dim) -> Tensor:
    batch, length, parts, bins = x.shape[:-2], simplify(x.shape[-2]), pin(x.shape[-1]), simplify(bins)
    if length > _LONGEST_DIRECT:
        factor = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0) if isinstance(length, int) else 1
        spectrum = _in_two_passes(x, factor, pin(length) // factor) if factor > 1 else _by_convolution(x, length)
        return spectrum.slice(x.rank - 2, 0, bins)
    if isinstance(length, int) and isinstance(bins, int):
        roots = _fixed_roots(np.outer(np.arange(length), np.arange(bins)), length)
        table = constant(np.stack([_as_pairs(roots), _as_pairs(roots * 1j)][:parts], 1), x.dtype)
    else:
        table = _varying_roots(Tensor.iota(length).along(0, 3) * Tensor.iota(bins).along(2, 3), length, x.dtype)
        table = concat([table, _turned(table)][:parts], 1)
    rows = x.reshape([product(batch), length * parts])
    return (rows @ table.reshape([length * parts, bins * 2])).reshape([*batch, bins, 2])


def _in_two_passes(x: Tensor, rows: int, columns: int) -> Tensor:
    """Cooley and Tukey: transform the columns of the signal laid out as a matrix, twiddle, transform the rows."""
    axis, batch = x.rank - 2, x.shape[:-2]
    y = _transform(x.reshape([*batch, rows, columns, x.shape[-1]]).move_axis(axis + 1, axis), rows)
    twiddles = _fixed_roots(np.outer(np.arange(columns), np.arange(rows)), rows * columns)
    y = _transform(_times(y, constant(_as_pairs(twiddles), x.dtype)).move_axis(axis + 1, axis), columns)
    return y.move_axis(axis + 1, axis).reshape([*batch, rows * columns, 2])


def _by_convolution(x: Tensor, length: Dim) -> Tensor:
    """Bluestein: a transform of any length is a convolution with a chirp, done by transforms of a power of two."""
    axis, padded = x.rank - 2, 1024
    while padded < 2 * length - 1:
        padded *= 2 if isinstance(length, int) else 4
    chirp, response = _chirp_and_response(length, padded, x.dtype)
    spectrum = _transform(resized(_times(resized(x, axis + 1, 2), chirp), axis, padded), padded)
    convolved = conjugate(_transform(conjugate(_times(spectrum, response)), padded)) / padded
    return _times(convolved.slice(axis, 0, length), chirp)


def _chirp_and_response(length: Dim, padded: int, dtype: DType) -> tuple[Tensor, Tensor]:
    """The response is the spectrum of the chirp's conjugate, continued to negative places."""
    if isinstance(length, int):
        fixed = _fixed_roots(np.arange(length, dtype=np.int64) ** 2, 2 * length)
        response = np.fft.fft(np.concatenate([fixed, np.zeros(padded - 2 * length + 1), fixed[:0:-1]]).conj())
        return constant(_as_pairs(fixed), dtype), constant(_as_pairs(response), dtype)
    places = Tensor.iota(length).cast(INT64)
    chirp = _varying_roots(places * places, 2 * length, dtype)
    around = Tensor.iota(padded)
    both_ways = resized(conjugate(chirp), 0, padded).take(0, around.apply("min", padded - around))
    return chirp, _transform(both_ways, padded)
