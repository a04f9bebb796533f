"""Kernels that were pickled by commit 40abe2d name their class here."""

from blasify.lift.kernel import RewrittenKernel

__all__ = ["RewrittenKernel"]
