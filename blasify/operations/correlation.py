"""`correlate`."""

from typing import Any

from blasify.operations.request import Posed


def pose_correlation(*arguments: Any) -> Posed:
    raise NotImplementedError


def correlate(x: Any) -> Any:
    raise NotImplementedError
