"""`fft`, `ifft`, `rfft` and `irfft`."""

from typing import Any

from blasify.operations.request import Posed


def pose_transform(*arguments: Any) -> Posed:
    raise NotImplementedError


def fft(x: Any) -> Any:
    raise NotImplementedError


def ifft(x: Any) -> Any:
    raise NotImplementedError


def irfft(x: Any) -> Any:
    raise NotImplementedError


def rfft(x: Any) -> Any:
    raise NotImplementedError
