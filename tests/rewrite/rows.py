"""A kernel with a thread for each row of `x` and `w`, for tests of what its loop carries."""

from contextlib import contextmanager, nullcontext, suppress
from unittest import mock

import numpy as np

import blasify
from blasify.lift.calls import domains
from blasify.lift.check import checking
from tests.rewrite.other_sizes import by_interpreter
from tests.rewrite.support import launched

ROWS, LENGTH = 12, 150  # too long to unroll
SOURCE = """
#include <float.h>
#include <limits.h>
typedef {type} T;
__global__ void f(const T *xs, const T *ws, T *ys, int *ats, int rows, int n) {{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= rows) return;
    const T *x = xs + i * n, *w = ws + i * n;
    T *y = ys + i * n;
    int *at = ats + i;
    {body}
}}
"""
TYPES = {"float32": "float", "float64": "double", "int32": "int", "uint8": "unsigned char"}


def unchecked():
    """Leaves out blasify's own check, which is slow, and would hide a wrong analysis."""
    return mock.patch.multiple(checking, check=lambda *_: "", check_other_sizes=lambda *_: "")


@contextmanager
def right_or_refused():
    """For a near miss, which is analysed at its one size."""
    with suppress(blasify.CannotRewrite), mock.patch.object(domains, "generalise", lambda _: None):
        yield


class Rows:
    """Runs the rewrite of `body`, which may write the row `y` and the integer `*at`."""

    def __init__(self, body, x, w=None, is_checked=False):
        self.kernel = blasify.rewrite(SOURCE.format(type=TYPES[x.dtype.name], body=body))
        w = x[::-1] if w is None else w
        self.first = (np.arange(x.size) % 7).astype(x.dtype).reshape(x.shape)
        args = [x.flatten(), w.flatten(), self.first.flatten(), np.full(len(x), -7, np.int32)]
        self.call = (2, 1, 1), (8, 1, 1), [*args, *x.shape], 0
        with np.errstate(all="ignore"), nullcontext() if is_checked else unchecked():
            after = launched(self.kernel, *self.call)
        self.y, self.at = after[2].reshape(x.shape), after[3]

    def explain(self):
        return self.kernel.explain(*self.call)

    @classmethod
    def assert_right_or_refused(cls, body, x, w=None, rtol=0.0):
        with right_or_refused():
            cls(body, x, w).assert_as_original(rtol)

    def assert_as_original(self, rtol=0.0):
        after = by_interpreter(self.kernel, self.call)
        atol = rtol * np.abs(after[2][np.isfinite(after[2])]).mean()
        np.testing.assert_allclose(self.y.ravel(), after[2], rtol, atol)
        np.testing.assert_array_equal(self.at, after[3])


def normal(rng, dtype=np.float32):
    return rng.standard_normal((ROWS, LENGTH)).astype(dtype)


def tied(rng, dtype=np.float32):
    """Each value occurs many times in its row, and the last rows hold the ends of the range."""
    x = rng.integers(1, 20, (ROWS, LENGTH)).astype(dtype)
    is_float = x.dtype.kind == "f"
    x[-2], x[-1] = (np.inf, -np.inf) if is_float else (np.iinfo(dtype).max, np.iinfo(dtype).min)
    return x


def with_nans(rng):
    x = tied(rng)
    x[0] = x[1, 0] = x[2, -1] = x[3, ::3] = x[4, 1:] = x[5, 70] = np.nan
    return x
