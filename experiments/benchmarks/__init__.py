"""Whole studies timed beside the same work in NumPy, plain JAX and Numba."""
