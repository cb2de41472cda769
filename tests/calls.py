"""Random calls of one operator, for property tests against ONNX Runtime's CPU provider."""

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

from tests.support import check, oracle, single_node

# Hypothesis tries a list's first entry most, so the trivial choices come last.
SIZES = st.sampled_from([3, 2, 5, 4, 7, 1, 0])
FILLED_SIZES = st.sampled_from([3, 2, 5, 4, 7, 1])
FLAG = st.integers(0, 1)
FLOATS = st.sampled_from([np.float32, np.float32, np.float16])
NUMBERS = st.sampled_from([np.float32, np.float16, np.int32, np.int64])
ALL_TYPES = st.sampled_from([np.float32, np.float16, np.int32, np.int64, np.uint8, np.int8, np.bool_])


class Call:
    """Draws the parts of a call from Hypothesis's `data`, and then checks it."""

    def __init__(self, data, provider):
        self.draw = data.draw
        self._provider = provider
        self.random = np.random.default_rng(self.integer(0, 2**16))

    def integer(self, low, high):
        return self.draw(st.integers(low, high))

    def integers(self, count, low, high):
        return [self.integer(low, high) for _ in range(count)]

    def choice(self, *choices):
        return self.draw(st.sampled_from(choices))

    def shape(self, fewest=0, most=4, sizes=SIZES):
        return [self.draw(sizes) for _ in range(self.choice(*range(most, fewest - 1, -1)))]

    def broadcastable(self, shape):
        return [self.choice(size, 1) for size in shape[self.integer(0, len(shape)) :]]

    def axis(self, rank):
        return self.integer(-rank, rank - 1)

    def axes(self, rank, fewest=0):
        chosen = self.draw(st.permutations(range(rank)))[: self.integer(fewest, rank)]
        return [axis - rank * self.draw(FLAG) for axis in chosen]

    def tensor(self, shape, dtype=np.float32):
        """Floats are standard normal, and integers small enough to tie."""
        if np.dtype(dtype).kind == "f":
            return np.asarray(self.random.standard_normal(shape), dtype)
        low, high = {"b": (0, 2), "u": (0, 10), "i": (-9, 10)}[np.dtype(dtype).kind]
        return np.asarray(self.random.integers(low, high, shape), dtype)

    def check(self, operator, inputs, *, settings=(), expected=None, **options):
        """`settings` are the places of inputs that may be initializers. Shapes are static or open, at random."""
        constant = settings if self.draw(FLAG) else ()
        model, feeds = single_node(operator, inputs, constant=constant, dynamic=bool(self.draw(FLAG)), **options)
        check(self._provider, model, feeds, expected or _expected(operator, inputs, options))


def _expected(operator, inputs, options):
    """Narrow floats go to the oracle as float32: it lacks many such kernels, and sums in float16 in others."""
    narrow = [x.dtype for x in inputs if x is not None and x.dtype in (np.float16, ml_dtypes.bfloat16)]
    wide = [x.astype(np.float32) if x is not None and x.dtype in narrow else x for x in inputs]
    results = oracle(*single_node(operator, wide, **options))
    return [y.astype(narrow[0]) if narrow and y.dtype == np.float32 else y for y in results]
