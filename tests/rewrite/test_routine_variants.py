"""Filters, transforms, scans and masked products with drawn offsets, signs, strides and edges.

Many are near misses of a routine. Each must be right at its own size and at others, by the analysis
alone: a rewrite that only the check stops is a failure here.
"""

import numpy as np
import pytest

import blasify
from blasify.lift.calls import correlation
from blasify.lift.check import checking
from tests.rewrite.other_sizes import by_interpreter
from tests.rewrite.support import assert_buffers, launched

SOURCE = """__global__ void f(const float *x, const float *h, float *y, int n, int m) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y;
    if (i >= %s) return;
    float re = 0, im = 0;
    %s
    %s
}"""
SEEDS = range(6)


def pick(rng, *options):
    return options[rng.integers(len(options))]


def product(rng, a, b):
    """A real product, or a complex one whose signs and parts may be any."""
    if rng.random() < 0.4:
        return f"re += {a % 0} * {b % 0};"
    if rng.random() < 0.25:
        return f"re += {a % 0} * {b % 0}; im += {a % 1} * {b % 0};"
    s = pick(rng, "+-++", "++-+", "+++-", "+---", "-+--", "++++", "+-+-")
    return (
        f"re += {s[0]}{a % 0} * {b % 0} {s[1]} {a % 1} * {b % 1};"
        f"im += {s[2]}{a % 0} * {b % 1} {s[3]} {a % 1} * {b % 0};"
    )


def store(rng, count):
    at = f"2 * (row * ({count}) + {pick(rng, 'i', 'i', f'{count} - 1 - i')})"
    return pick(
        rng,
        f"y[{at}] = re; y[{at} + 1] = im;",
        f"y[{at}] = re / n; y[{at} + 1] = im / n;",
        f"y[{at}] += re; y[{at} + 1] -= im;",
        f"y[{at}] = im; y[{at} + 1] = re;",
        f"y[{at}] = re * re + im * im;",
    )


def filters(rng):
    count = pick(rng, "n", "n", "n + m - 1", "n - m + 1", "n - 3")
    start = pick(rng, "0", "m / 2", "(m - 1) / 2", "m - 1", "2")
    place = pick(rng, f"i + k - ({start})", f"i - k + ({start})")
    tap = pick(rng, "k", "m - 1 - k", "row * m + k")
    inside = pick(rng, "t >= 0 && t < n", "t >= 0 && t < n", "t > 0 && t < n - 1")
    term = product(rng, "x[2 * (row * n + t) + %d]", f"h[2 * ({tap}) + %d]")
    loop = f"for (int k = 0; k < m; k++) {{ int t = {place}; if ({inside}) {{ {term} }} }}"
    return count, loop, pick(rng, (270, 65), (270, 66), (40, 9), (41, 8))


def transforms(rng):
    count = pick(rng, "n", "n", "n / 2 + 1", "m")
    frequency, time = pick(rng, "i", "i", "i - n / 2", "i + 1"), pick(rng, "k", "k", "k - m / 2")
    angle = f"{pick(rng, '', '-')}6.2831853f * ({frequency}) * ({time}) / n"
    waves = f"float w[2] = {{cosf({angle}), {pick(rng, '', '-')}sinf({angle})}};"
    term = product(rng, "w[%d]", f"x[2 * (row * n + {pick(rng, 'k', 'n - 1 - k')}) + %d]")
    loop = f"for (int k = 0; k < {pick(rng, 'n', 'm')}; k++) {{ {waves} {term} }}"
    return count, loop, pick(rng, (16, 11), (15, 10))


def scans(rng):
    test = (
        f"{pick(rng, 'k', 'n - 1 - k')} {pick(rng, '<', '<=', '>', '>=')} i + {rng.integers(-3, 4)}"
    )
    load = f"x[row * n + {pick(rng, 'k', 'n - 1 - k')}]"
    step = pick(rng, f"re += {load};", f"re = fmaxf(re, {load});", f"re += {load} * h[k];")
    loop = f"for (int k = {rng.integers(2)}; k < n; k++) if ({test}) {step}"
    return pick(rng, "n", "m", "n + 5"), loop, (70, 66)


def masked_products(rng):
    tests = "k <= i", "k > i - 5", "k >= row", "2 * k < i + 9", "k + row < 20", "k != i", "i > row"
    test = " && ".join(rng.choice(tests, rng.integers(1, 3), replace=False))
    term = product(rng, "x[2 * (i * m + k) + %d]", "h[2 * (row * m + k) + %d]")
    return "n", f"for (int k = 0; k < m; k++) if ({test}) {{ {term} }}", (19, 17)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", [filters, transforms, scans, masked_products])
def test_a_variant_is_right(family, seed, monkeypatch):
    def other_sizes(*args, real=checking.check_other_sizes):
        said = real(*args)
        assert said is not None, source
        return said

    monkeypatch.setattr(correlation, "_LEAST_WORK", 0)
    monkeypatch.setattr(checking, "check_other_sizes", other_sizes)
    rng = np.random.default_rng(seed)
    count, loop, (n, m) = family(rng)
    source, rows = SOURCE % (count, loop, store(rng, count)), 12 if family is masked_products else 2
    args = [*rng.standard_normal((3, 2 * 19 * (n + m)), np.float32), n, m]
    kernel, call = blasify.rewrite(source), (((n + m) // 32 + 1, rows, 1), (32, 1, 1), args, 0)
    after = launched(kernel, *call, "numpy")
    assert_buffers(after, args, dict(enumerate(by_interpreter(kernel, call))))
