"""The portable graph: dimensions, primitives and their NumPy meaning, tensors, and rewrites."""
