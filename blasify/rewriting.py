"""`rewrite`. What it needs is imported when it is first called."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from blasify.errors import ArgumentTypeError

if TYPE_CHECKING:
    from blasify.lift.kernel import RewrittenKernel


def rewrite(
    source: str | os.PathLike[str],
    name: str | None = None,
    fallback: bool | Sequence[str] = False,
    *,
    options: Sequence[str] = (),
) -> "RewrittenKernel":
    """The CUDA or C function `name` in `source`, as library calls. Call it as a cupy.RawKernel.

    `source` is text or a Path, and `options` are NVRTC's. They may also come third, as they do for
    RawKernel. What cannot be shown to be equal raises CannotRewrite. With `fallback`, the original
    runs instead, as it does on a GPU where it is measured to be the faster.
    """
    from blasify.lift.kernel import RewrittenKernel

    if isinstance(fallback, tuple | list) and not options:
        return RewrittenKernel(source, name, False, fallback)
    if isinstance(fallback, tuple | list) or (
        isinstance(fallback, str) and fallback.strip()[:1] == "-"
    ):
        raise ArgumentTypeError(
            f"fallback is {fallback!r}; pass True or False, and the compiler's options as one "
            "tuple, options=('-DN=4',)"
        )
    return RewrittenKernel(source, name, bool(fallback), options)
