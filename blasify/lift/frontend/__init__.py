"""Reads CUDA C++ or C with libclang, and lowers one function of it to the IR."""

from blasify.lift.frontend.source import Given, Source, parse

__all__ = ["Given", "Source", "parse"]
