"""`rewrite`. What it needs is imported when it is first called."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from blasify.lift.rewritten import RewrittenKernel


def rewrite(source: str, name: str, fallback: bool = False) -> "RewrittenKernel":
    """The CUDA or C function `name` in `source`, as library calls. Call it as a cupy.RawKernel.

    What cannot be shown to be equal raises CannotRewrite. With `fallback`, the original runs
    instead, as it does on a GPU where it is measured to be the faster.
    """
    from blasify.lift.rewritten import RewrittenKernel

    return RewrittenKernel(source, name, bool(fallback))
