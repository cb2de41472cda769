"""The primitives: each states its result's type, and its meaning in NumPy or in smaller primitives."""
