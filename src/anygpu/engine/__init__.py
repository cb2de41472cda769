"""Traces a model for given inputs, cuts it into segments, places them, and caches and runs them."""
