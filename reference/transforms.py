"""`fft`, `ifft`, `rfft` and `irfft`."""

from typing import Any


def fft(x: Any) -> Any:
    raise NotImplementedError


def ifft(x: Any) -> Any:
    raise NotImplementedError


def irfft(x: Any) -> Any:
    raise NotImplementedError


def rfft(x: Any) -> Any:
    raise NotImplementedError
