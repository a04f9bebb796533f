"""What is rewritten at a small size is checked at a large one, in a part that is cheap."""

import dataclasses

import numpy as np
import pytest

import blasify
from blasify.arrays.views import untouched
from blasify.lift.calls.model import Pass
from blasify.lift.check import parts

STRIDING = """__global__ void k(const float *x, const float *w, float *y, int n) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x) {
        float sum = 0;
        for (int j = 0; j < 40; j++) sum += sinf(w[j] * x[i]);
        y[i] = sum;
    }
}"""
PLANES = """__global__ void k(const float *x, float *y, int n) {
    long i = blockIdx.x * 256 + threadIdx.x;
    if (i < n) y[i] = x[i] * x[i + n] - x[i + 2L * n] * x[i + 3L * n];
}"""
# With its loops cut short, the second would read what the first has not stored.
TABLE = """void k(const float *x, const float *w, float *y, int n, int m) {
    float table[4096];
    for (int i = 0; i < n; i++) table[i] = 2 * w[i];
    for (int r = 0; r < m; r++)
        for (int i = 0; i < n; i++) y[r * n + i] = table[n - 1 - i] * x[r];
}"""


def floats(*sizes):
    return [untouched((size,), np.dtype(np.float32)) for size in sizes]


LAUNCHES = {
    "same sizes with the grid cut to (3, 1, 1) and loops": (
        STRIDING,
        (32768, 512, (*floats(1 << 24, 40, 1 << 24), 1 << 24)),
    ),
    "smaller sizes with the grid cut to (3, 1, 1)": (
        PLANES,
        (1 << 21, 256, (*floats(1 << 31, 1 << 29), 1 << 29)),
    ),
    "smaller sizes with the grid cut to (1, 1, 1),": (
        TABLE,
        (1, 1, (*floats(3000, 4000, 12_000_000), 4000, 3000)),
    ),
}


@pytest.mark.parametrize("checked", LAUNCHES)
def test_a_smaller_launch_is_checked(checked):
    source, launch = LAUNCHES[checked]
    assert checked in blasify.rewrite(source).explain(*launch)


def test_loops_that_cannot_be_cut_run_whole(monkeypatch):
    monkeypatch.setattr(parts, "_WHOLE_SECONDS", 0)
    monkeypatch.setattr(parts, "PART_SECONDS", 1e-4)
    said = blasify.rewrite(TABLE).explain(1, 1, (*floats(20, 100, 2000), 100, 20))
    assert "the same sizes with the grid cut to (1, 1, 1)," in said


def test_a_difference_in_it_is_a_refusal(monkeypatch):
    def wrong(*given, rewrite_for=parts.rewrite_for):
        rewrite = rewrite_for(*given)
        (call,) = rewrite.calls.calls
        first = dataclasses.replace(call.formula, results=(call.formula.results[0] - 1,))
        calls = dataclasses.replace(rewrite.calls, calls=(Pass(first, call.outs),))
        return rewrite._replace(calls=calls)

    monkeypatch.setattr(parts, "rewrite_for", wrong)
    with pytest.raises(blasify.CannotRewrite, match="the rewrite differs"):
        blasify.rewrite(PLANES).explain(1 << 18, 256, (*floats(1 << 28, 1 << 26), 1 << 26))
