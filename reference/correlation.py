"""`correlate`."""

from typing import Any


def correlate(x: Any) -> Any:
    raise NotImplementedError
