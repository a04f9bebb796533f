"""Reads CUDA C++ or C with libclang, and lowers one function of it to the IR."""

from blasify.lift.frontend.source import Source, kernels_in, parse

__all__ = ["Source", "kernels_in", "parse"]
