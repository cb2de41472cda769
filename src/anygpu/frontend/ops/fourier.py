"""Fourier transforms as matrix products, and what prepares a signal for them.

A complex tensor has a last axis of 2. A short transform is one product with a table of sines and cosines; a long one
splits into shorter ones. The tables are made for one length, so each new length of a transform is traced anew.
"""

from __future__ import annotations

import math

import numpy as np

from anygpu.errors import require
from anygpu.frontend.decoding import dtype_of
from anygpu.frontend.ops.common import normalize_axis, widened
from anygpu.frontend.registry import Fixed, Size, op
from anygpu.graph.dims import Dim, maximum, product
from anygpu.graph.dtypes import FLOAT32, FLOAT64, Array
from anygpu.graph.primitives.movement import Windows
from anygpu.graph.tensor import Tensor, constant

# The longest transform done as one product. Its table has up to 4 * length ** 2 elements: 4 MiB of float32.
_LONGEST_DIRECT = 512


def _roots(steps: Array, length: int) -> Array:
    """exp(-2 pi i steps / length), with exact zeros at the quarter turns."""
    return np.asarray(np.exp(-2j * np.pi / length * (steps % length)).round(15))


def _times(x: Tensor, factors: Array) -> Tensor:
    """A complex tensor times complex constants."""
    straight = constant(np.stack([factors.real, factors.real], -1), x.dtype)
    crossed = constant(np.stack([-factors.imag, factors.imag], -1), x.dtype)
    return x * straight + x.flip([x.rank - 1]) * crossed


def _conjugate(x: Tensor) -> Tensor:
    return x * constant([1, -1][: int(x.shape[-1])], x.dtype)


def _resized(x: Tensor, axis: int, size: Dim) -> Tensor:
    """Cut, or continued with zeros."""
    return x.pad([0] * x.rank, [size - x.shape[axis] if place == axis else 0 for place in range(x.rank)])


def _transform(x: Tensor, bins: int) -> Tensor:
    """From [..., length, 1 or 2] to the first `bins` of its spectrum, [..., bins, 2]."""
    batch, length, parts = x.shape[:-2], int(x.shape[-2]), int(x.shape[-1])
    if length > _LONGEST_DIRECT:
        factor = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
        spectrum = _in_two_passes(x, factor, length // factor) if factor > 1 else _by_convolution(x, length)
        return spectrum.slice(x.rank - 2, 0, bins)
    roots = _roots(np.outer(np.arange(length), np.arange(bins)), length)
    table = np.stack([np.stack([roots.real, roots.imag], -1), np.stack([-roots.imag, roots.real], -1)][:parts], 1)
    rows = x.reshape([product(batch), length * parts])
    return (rows @ constant(table.reshape(length * parts, bins * 2), x.dtype)).reshape([*batch, bins, 2])


def _in_two_passes(x: Tensor, rows: int, columns: int) -> Tensor:
    """Cooley and Tukey: transform the columns of the signal laid out as a matrix, twiddle, transform the rows."""
    axis, batch = x.rank - 2, x.shape[:-2]
    y = _transform(x.reshape([*batch, rows, columns, x.shape[-1]]).move_axis(axis + 1, axis), rows)
    y = _times(y, _roots(np.outer(np.arange(columns), np.arange(rows)), rows * columns))
    y = _transform(y.move_axis(axis + 1, axis), columns)
    return y.move_axis(axis + 1, axis).reshape([*batch, rows * columns, 2])


def _by_convolution(x: Tensor, length: int) -> Tensor:
    """Bluestein: a transform of prime length is a convolution with a chirp, done by transforms of a power of two."""
    axis, padded = x.rank - 2, 1 << (2 * length - 2).bit_length()
    chirp = _roots(np.arange(length, dtype=np.int64) ** 2, 2 * length)
    response = np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj()
    spectrum = _transform(_resized(_times(_resized(x, axis + 1, 2), chirp), axis, padded), padded)
    return _times(_inverse(_times(spectrum, np.fft.fft(response))).slice(axis, 0, length), chirp)


def _inverse(x: Tensor) -> Tensor:
    length = int(x.shape[-2])
    return _conjugate(_transform(_conjugate(x), length)) / length


def _real_inverse(half: Tensor, length: int) -> Tensor:
    """The bins left out mirror those given, so each of these counts twice in the real part."""
    axis, bins = half.rank - 2, np.arange(length // 2 + 1)
    counts = np.where((bins == 0) | (2 * bins == length), 1, 2)[:, None]
    spectrum = _resized(_resized(half, axis, len(bins)) * constant(counts, half.dtype), axis, length)
    return _inverse(spectrum).slice(axis + 1, 0, 1)


def _check_signal(x: Tensor, *, must_be_real: bool) -> None:
    require(x.rank >= 2 and x.shape[-1] in (1, 2), "the last axis must have size 1 (real) or 2 (complex)")
    require(not must_be_real or x.shape[-1] == 1, "a one-sided transform needs a real signal")


@op("DFT")
def dft(
    x: Tensor,
    dft_length: Size | None = None,
    axis: Size | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    opset: int,
) -> Tensor:
    _check_signal(x, must_be_real=bool(onesided and not inverse))
    axis = normalize_axis((1 if opset < 20 else -2) if axis is None else axis, x.rank)
    require(axis < x.rank - 1, "the last axis holds the real and imaginary parts, and cannot be transformed")
    size, last = x.shape[axis], x.rank - 2
    length = int((2 * (size - 1) if onesided and inverse else size) if dft_length is None else dft_length)
    require(length >= 1, f"the length {length} is not positive")
    signal = widened(x).move_axis(axis, last)
    if inverse:
        y = _real_inverse(signal, length) if onesided else _inverse(_resized(signal, last, length))
    else:
        y = _transform(_resized(signal, last, length), length // 2 + 1 if onesided else length)
    return y.move_axis(last, axis).cast(x.dtype)


@op("STFT")
def stft(
    x: Tensor, frame_step: Size, window: Tensor | None = None, frame_length: Size | None = None, *, onesided: int = 1
) -> Tensor:
    x = x.unsqueeze(2) if x.rank == 2 else x  # as PyTorch exports it
    require(x.rank == 3, "the signal needs a rank of 3")
    _check_signal(x, must_be_real=bool(onesided))
    batch, samples, parts = x.shape
    step = int(frame_step)
    length = int((samples if window is None else window.size) if frame_length is None else frame_length)
    require(window is None or window.shape == (length,), f"the window needs the shape [{length}]")
    require(step >= 1 and length >= 1, f"the frame step {step} and length {length} must be positive")
    require(samples >= length, f"a frame of {length} does not fit in {samples} samples")
    count = (samples - length) // step + 1
    frames = widened(x).then(Windows((batch, count, 1), (1, length, int(parts)), (1, step, 1), (1, 1, 1)))
    frames = frames.reshape([batch, count, length, parts])
    if window is not None:
        frames = frames * widened(window).unsqueeze(1)
    return _transform(frames, length // 2 + 1 if onesided else length).cast(x.dtype)


def _cosine_window(size: Dim, periodic: int, datatype: int, coefficients: list[float]) -> Tensor:
    require(size >= 0, f"the size {size} is negative")
    dtype = dtype_of(datatype)
    places = Tensor.iota(size).cast(FLOAT64 if dtype == FLOAT64 else FLOAT32)
    angle = places * (2 * math.pi) / maximum(size if periodic else size - 1, 1)
    terms = [(angle * n).apply("cos") * coefficient for n, coefficient in enumerate(coefficients[1:], 1)]
    return (sum(terms[1:], terms[0]) + coefficients[0]).cast(dtype)


@op("HannWindow")
def hann_window(size: Size, *, output_datatype: int = 1, periodic: int = 1) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, [0.5, -0.5])


@op("HammingWindow")
def hamming_window(
    size: Size, *, alpha: float = 0.54, beta: float = 0.46, output_datatype: int = 1, periodic: int = 1, opset: int
) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, [alpha, -beta] if opset >= 29 else [25 / 46, -21 / 46])


@op("BlackmanWindow")
def blackman_window(size: Size, *, output_datatype: int = 1, periodic: int = 1) -> Tensor:
    return _cosine_window(size, periodic, output_datatype, [0.42, -0.5, 0.08])


@op("MelWeightMatrix")
def mel_weight_matrix(
    bands: Size, dft_length: Size, sample_rate: Size, lower: Fixed, upper: Fixed, *, output_datatype: int = 1
) -> Tensor:
    bands, length, rate = int(bands), int(dft_length), int(sample_rate)
    require(bands >= 0 and length >= 1 and rate >= 1, "the number of bands, the length and the rate must be positive")
    require(lower.size == upper.size == 1, "the edges must be scalars")
    hertz = np.array([lower.item(), upper.item()], np.float64)
    require(0 <= hertz[0] <= hertz[1] <= rate / 2, f"the edges {hertz.tolist()} do not rise within 0 to {rate / 2} Hz")
    low, high = 2595 * np.log10(1 + hertz / 700)
    mels = np.linspace(low, high, bands + 2, endpoint=False)
    edges = (length + 1) * 700 * (10 ** (mels / 2595) - 1) // rate
    bins, start, peak, stop = np.arange(length // 2 + 1)[:, None], edges[:-2], edges[1:-1], edges[2:]
    slope = np.where(
        bins < peak, (bins - peak) / np.maximum(peak - start, 1), (peak - bins) / np.maximum(stop - peak, 1)
    )
    return constant(np.maximum(1 + slope, 0), dtype_of(output_datatype))
