"""Prints `Calls` as one CUDA C++ file that needs only the toolkit. docs/cuda.md describes it."""
