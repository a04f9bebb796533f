"""`correlate`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .results import doubled, finish


def correlate(
    x: Any,
    weights: Any,
    mode: str = "full",
    *,
    out: Any = None,
    epilogue: Callable[[Any], Any] | None = None,
    route: str | None = None,
) -> Any:
    x, weights = np.asarray(x), np.asarray(weights)
    dtype = (np.ones(1, x.dtype) * np.ones(1, weights.dtype)).dtype
    x, weights = doubled(x, dtype), doubled(weights, dtype)
    weights = weights.conj() if dtype.kind == "c" else weights
    lengths, taps = x.shape[x.ndim - weights.ndim :], weights.shape
    pairs = list(zip(lengths, taps, strict=True))
    shape = (*x.shape[: -len(taps)], *(n + k - 1 if n else 0 for n, k in pairs))
    full: Any = np.zeros(shape, x.dtype)
    # Each weight adds its multiple of x, and the last weight comes first.
    for place, weight in np.ndenumerate(np.flip(weights)):
        with np.errstate(all="ignore"):
            full[..., *(slice(m, m + n) for m, n in zip(place, lengths, strict=True))] += x * weight
    kept = {
        "full": [slice(None)] * len(taps),
        "same": [slice((k - 1) // 2, (k - 1) // 2 + n) for n, k in pairs],
        "valid": [slice(min(n, k) - 1, max(n, k)) for n, k in pairs],
    }[mode]
    return finish(full[..., *kept], dtype, epilogue, out)
