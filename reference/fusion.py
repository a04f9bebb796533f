"""`fused`: the function itself, on NumPy arrays whose sums are made in double precision."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .results import deliver, doubled, is_inexact


class _Precise(np.ndarray[Any, Any]):
    """An array that NumPy treats as any other, except that its sums are rounded only once."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        plain = [np.asarray(x) if isinstance(x, _Precise) else x for x in inputs]
        options.pop("out", None)
        if method in ("reduce", "accumulate") and ufunc in (np.add, np.multiply, np.logaddexp):
            dtype = plain[0].dtype if options.get("dtype") is None else np.dtype(options["dtype"])
            if is_inexact(dtype):
                terms = doubled(plain[0].astype(dtype), dtype)
                options["dtype"] = None
                return _precise(getattr(ufunc, method)(terms, **options).astype(dtype))
        return _precise(getattr(ufunc, method)(*plain, **options))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _precise(super().__array_function__(function, types, args, kwargs))

    def mean(self, axis: Any = None, dtype: Any = None, out: None = None, **options: Any) -> Any:  # type: ignore[override]
        own = self.dtype if is_inexact(self.dtype) else np.dtype(np.float64)
        dtype = own if dtype is None else np.dtype(dtype)
        terms = doubled(np.asarray(self).astype(dtype), dtype)
        count = np.broadcast_to(1, terms.shape).sum(axis, **options)
        return _precise((terms.sum(axis, **options) / count).astype(dtype))

    def var(self, axis: Any = None, dtype: Any = None, *rest: Any, **options: Any) -> Any:
        return self._spread(np.var, axis, dtype, rest, options)

    def std(self, axis: Any = None, dtype: Any = None, *rest: Any, **options: Any) -> Any:
        return self._spread(np.std, axis, dtype, rest, options)

    def _spread(self, function: Any, axis: Any, dtype: Any, rest: Any, options: Any) -> Any:
        own = self.dtype if is_inexact(self.dtype) else np.dtype(np.float64)
        exact = function(doubled(self, own), axis, None, *rest, **options)
        return _precise(exact.astype(np.zeros((), own).real.dtype if dtype is None else dtype))


def _precise(value: Any) -> Any:
    return np.asarray(value).view(_Precise)


def fused(function: Callable[..., Any], *operands: Any, out: Any = None) -> Any:
    values = [x if type(x) in (bool, int, float, complex) else _precise(x) for x in operands]
    with np.errstate(all="ignore"):
        returned = function(*values)
    if not isinstance(returned, tuple):
        return deliver(np.array(returned), out)
    results = [np.array(result) for result in returned]
    outs = [None] * len(results) if out is None else out
    return tuple(deliver(result, each) for result, each in zip(results, outs, strict=True))


def recurrence(a: Any, b: Any, initial: Any = 0, axis: int = -1, *, out: Any = None) -> Any:
    """One step after another, in double precision."""
    given = [x if type(x) in (bool, int, float) else np.asarray(x) for x in (a, b, initial)]
    every, own = np.result_type(*given), np.result_type(*given[1:])
    is_typed = any(isinstance(x, np.ndarray) for x in given[1:]) and is_inexact(own)
    held = np.result_type(every, np.float32)
    wide = np.broadcast_arrays(*(np.asarray(x).astype(held).astype(np.float64) for x in given))
    gains, terms, starts = (np.moveaxis(x, axis, 0) for x in wide)
    states = np.empty_like(terms)
    with np.errstate(all="ignore"):
        for t in range(len(terms)):
            states[t] = gains[t] * (states[t - 1] if t else starts[0]) + terms[t]
        return deliver(np.moveaxis(states, 0, axis).astype(own if is_typed else every, "C"), out)
