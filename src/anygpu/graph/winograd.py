"""The matrices of Winograd's F(4x4, 3x3), which convolves a tile of 16 results with 36 products instead of 144."""

from __future__ import annotations

import numpy as np

from anygpu.graph.dtypes import Array

Matrix = tuple[tuple[float, ...], ...]

# Polynomials are evaluated here and at infinity. These points round about half as much as the usual 0, ±1, ±2.
_POINTS = np.array([0, 1, -1, 0.5, -2])


def _evaluation(coefficients: int) -> Array:
    return np.vstack([np.vander(_POINTS, coefficients, increasing=True), np.eye(coefficients)[-1]])


# Moving the Lagrange denominators to the filter's side leaves the input's transform with exact small numbers.
_DENOMINATORS = np.append(np.prod(_POINTS[:, None] - _POINTS + np.eye(5), axis=1), 1)[:, None]
# The first two apply along each axis of a tile, and the last to all nine taps at once.
OF_INPUT: Matrix = tuple(map(tuple, (np.linalg.inv(_evaluation(6)).T * _DENOMINATORS).round(6).tolist()))
OF_RESULT: Matrix = tuple(map(tuple, _evaluation(4).T.tolist()))
OF_FILTER: Matrix = tuple(map(tuple, np.kron(*[_evaluation(3) / _DENOMINATORS] * 2).tolist()))
