"""Runs the same steps as the GPU does, with NumPy and SciPy."""
