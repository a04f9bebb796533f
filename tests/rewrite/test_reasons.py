"""A refusal for a race or a loop says what is true, and stores that agree are no race."""

import numpy as np
import pytest

from blasify.lift.analysis import attempts
from tests.rewrite.index_support import Case

LENGTHS = 4096, 64, 4096
BARRIER = "Put __syncthreads()"


@pytest.mark.parametrize(
    ("body", "grid", "block", "remedy"),
    [
        ("y[id] = x[id]; y[64 + id] = y[31 - id];", 1, 32, BARRIER),
        ("y[id] = x[id]; y[64 + id] = y[id ^ 1];", 2, 32, BARRIER),
        ("y[id] = x[id]; y[64 + id] = y[63 - id + 1];", 2, 32, "No barrier orders blocks"),
        ("for (int r = 0; r < 9; r++) { y[id] -= y[r]; __syncthreads(); }", 2, 32, "No barrier"),
        ("y[0] += x[id];", 1, 32, "atomicAdd"),
        ("y[id / 2] = x[id];", 1, 32, ". Give each element one owner"),
        ("y[id] = x[id]; if (id < 32) y[64 + id] = y[31 - id];", 1, 64, "Put __syncwarp()"),
        ("y[id] += x[id];", 2, (16, 4), "block (16, 1)"),
        ("y[id] = 0; for (int k = 0; k < 9; k++) y[id] += w[k];", 2, (8, 2, 2), "block (8, 1, 1)"),
        ("y[id] += x[id];", (2, 3), 32, "grid (2, 1)"),
        ("y[id / 2] += x[id];", 2, (16, 4), "atomicAdd"),
    ],
)
def test_the_remedy_would_cure_the_race(body, grid, block, remedy):
    reason = Case(body, LENGTHS, grid, block).refusal()
    assert "data race" in reason and remedy in reason
    assert (BARRIER in reason) == (remedy == BARRIER)


@pytest.mark.parametrize(
    "body",
    [
        "__shared__ int at; at = 32 * blockIdx.x; y[at + threadIdx.x] = x[at + threadIdx.x];",
        "__shared__ float s; s = w[blockIdx.x]; y[id] = s * x[id];",
        "__shared__ float s[8]; for (int k = 0; k < 8; k++) s[k] = w[k]; y[id] = s[id % 8];",
        "__shared__ float s[4]; s[id % 4] = w[id % 4]; y[id] = x[id] * s[id % 4];",
        "y[99] = w[0]; y[id] = x[id] * y[99];",
        "y[id] = 2 * x[id]; y[id + 1] = x[id + 1] * 2;",
        "y[id] = x[id] * x[63 - id]; y[63 - id] = x[id] * x[63 - id];",
    ],
)
def test_stores_of_one_value_are_no_race(body):
    case = Case(body, LENGTHS, 2)
    assert not np.array_equal(case.run(), case.y)
    assert "the same value" in case.kernel.explain(*case.call)


@pytest.mark.parametrize(
    "body",
    [
        "__shared__ float s; s = w[threadIdx.x]; y[id] = s;",
        "__shared__ float s; if (threadIdx.x < 31) s = w[0]; y[id] = s;",
        "__shared__ float s; if (x[id] > 0) s = w[0]; y[id] = s;",
        "__shared__ float s; s = w[0]; y[id] = s; s = w[1];",
        "__shared__ float s; for (int k = 0; k < 3; k++) { s = w[k]; y[64 * k + id] = s; }",
        "__shared__ float s[4]; s[id % 4] = w[id % 4]; y[id] = s[0];",
        "__shared__ float s[9]; for (int k = 0; k < 8; k++) { s[k] = w[k]; y[64 * k + id] = s[7]; }",
        "y[99] = w[blockIdx.x]; y[id] = y[99];",
        "y[id] = y[99]; y[99] = w[0];",
        "y[id] = x[id] - x[63 - id]; y[63 - id] = x[id] - x[63 - id];",
        "y[id] = x[id]; y[id + 1] = x[id];",
        "float s = 0; if (!threadIdx.x) for (int k = 0; k < 4; k++) { y[k] = s; s += x[id + k]; }",
    ],
)  # fmt: skip
def test_stores_that_may_differ_are_a_race(body):
    assert "data race" in Case(body, LENGTHS, 2).refusal()


HALO = """__shared__ float s[33];
s[threadIdx.x + 1] = y[id];
if (!threadIdx.x) s[0] = id ? y[id - 1] : 0;
__syncthreads();
y[id] = x[id] + s[threadIdx.x + {}];"""


def test_a_load_may_race_if_no_result_depends_on_it():
    case = Case(HALO.format(1), LENGTHS, 2)
    case.run()
    assert "races, but no result depends on it" in case.kernel.explain(*case.call)
    for index in ("0", "(id != 32)"):
        assert "data race" in Case(HALO.format(index), LENGTHS, 2).refusal()


CHAOS = "float v = x[id]; for (int k = 0; k < n; k++) v = sinf(v) * w[k % 64]; y[id] = v;"


def test_a_long_loop_is_called_long():
    assert "has 1,000 passes, and is too long to unroll" in Case(CHAOS, LENGTHS, n=1000).refusal()


def test_a_short_loop_is_not_called_long(monkeypatch):
    monkeypatch.setattr(attempts, "_MOST_STEPS", 300)
    reason = Case(CHAOS, LENGTHS, n=30).refusal()
    assert "too long" not in reason and "more steps" in reason


def test_an_unrolled_loop_may_set_the_steps_of_the_loop_around_it():
    body = """int at = id;
    for (int r = 0; r < 3; r++) {
        int step = 32;
        for (int k = 0; k < 2; k++) { y[at] = x[at]; at += step; step *= 2; }
    }"""
    Case(body, LENGTHS).run()
