"""Reads CUDA C++ or C with libclang, and lowers one function of it to the IR."""

from blasify.lift.frontends.cuda.source import Given, Source, parse

__all__ = ["Given", "Source", "parse"]
