"""Primitives that only make weights, on the host. No graph has them, but a weight's recipe may."""

from __future__ import annotations

import numpy as np

from anygpu.graph.dtypes import FLOAT32, STRING, Array
from anygpu.graph.immutable import immutable
from anygpu.graph.primitives.base import Primitive


@immutable
class Densify(Primitive):
    """From a sparse tensor's values, and a flat index or a row of coordinates for each."""

    shape: tuple[int, ...]

    def evaluate(self, *inputs: Array) -> Array:
        values, places = inputs
        dense = np.full(self.shape, "", STRING) if values.dtype == STRING else np.zeros(self.shape, values.dtype)
        flat = np.ravel_multi_index(tuple(places.T), self.shape) if places.ndim == 2 else places
        dense.reshape(-1)[flat] = values.reshape(-1)
        return dense


@immutable
class Words(Primitive):
    """Each four bytes along the last axis as a uint32."""

    def evaluate(self, *inputs: Array) -> Array:
        return np.ascontiguousarray(inputs[0]).view("<u4")


@immutable
class TransformTaps(Primitive):
    """From filters [F, C, H, W] to [P, C, F], where `matrix` [P, H * W] combines the taps."""

    matrix: tuple[tuple[float, ...], ...]

    def evaluate(self, *inputs: Array) -> Array:
        matrix, (filters, channels, *_) = np.array(self.matrix, FLOAT32), inputs[0].shape
        taps = np.ascontiguousarray(inputs[0].transpose(1, 2, 3, 0), FLOAT32).reshape(channels, -1, filters)
        transformed = np.empty((len(matrix), channels, filters), FLOAT32)
        # A product for each channel, so small that BLAS starts no threads, which would spin beside the compilers'.
        np.matmul(matrix, taps, out=transformed.transpose(1, 0, 2))
        return transformed
