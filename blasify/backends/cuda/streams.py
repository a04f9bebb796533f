"""CuPy's current stream, and which stream a handle's number stands for."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# The handle of every thread's own default stream.
PER_THREAD = 2


def identity(stream: int) -> int:
    """A number that differs between any two streams. It is `stream`, unless that is ambiguous."""
    return -threading.get_ident() if stream == PER_THREAD else stream


@contextmanager
def using(stream: Any) -> Iterator[None]:
    """Makes a CuPy stream current. Its own `with` would forget a caller's `Stream.use()`."""
    import cupy

    before = cupy.cuda.get_current_stream()
    stream.use()
    try:
        yield
    finally:
        before.use()
