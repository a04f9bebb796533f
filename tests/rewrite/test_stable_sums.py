"""Compensated sums, the online softmax and Welford's variance, which become plain reductions."""

import numpy as np
import pytest
import scipy.special

from tests.rewrite.rows import LENGTH, Rows, normal, unchecked
from tests.rewrite.support import launched

EACH = "for (int k = 0; k < n; k++)"
TILES = "for (int p = 0; p < n; p += 2) for (int k = p; k < p + 2; k++)"
KAHAN = "{ T v = x[k] - c, t = s + v; c = (t - s) - v; s = t; }"
NEUMAIER = "{ T t = s + x[k]; if (fabs(s) >= fabs(x[k])) c += (s - t) + x[k]; else c += (x[k] - t) + s; s = t; }"
COMPENSATED = [
    f"{EACH} {KAHAN} y[0] = s;",
    f"{TILES} {KAHAN} y[0] = s - c;",
    f"{EACH} {{ c += x[k]; T t = s + c; c += s - t; s = t; }} y[0] = s;",
    f"{EACH} {{ T v = fma(x[k], T(i >= 0), -c), t = s + v; c = (t - s) - v; s = t; }} y[0] = s;",
    f"{EACH} {NEUMAIER} y[0] = s + c;",
    f"{TILES} {NEUMAIER} y[0] = s + c;",
    f"{EACH} {{ T t = s + x[k], b = t - s; c += (s - (t - b)) + (x[k] - b); s = t; }} y[0] = s + c;",
    f"{EACH} if (x[k] != 0) {KAHAN} y[0] = s;",
    f"y[0] = 0; {EACH} {{ T v = x[k] - c, t = y[0] + v; c = (t - y[0]) - v; y[0] = t; }}",
]


@pytest.mark.parametrize(
    ("body", "dtype"), [*((x, np.float32) for x in COMPENSATED), (COMPENSATED[1], np.float64)]
)
def test_a_compensated_sum_loses_no_small_terms(body, dtype, rng):
    x = np.abs(normal(rng, dtype))
    x[:, 0] = 2**25
    rows = Rows(f"T s = 0, c = 0; {body}", x)
    np.testing.assert_allclose(
        rows.y[:, 0], x.sum(1, float), 6e-8 if dtype == np.float32 else 1e-14
    )
    assert "compensated sum" in rows.explain()


START = "T m = -INFINITY, s = 0, o = 0;"
KEEP = "y[0] = m + logf(s); y[1] = o / s;"
BLOCK = """for (int p = 0; p < n; p += 2) {
    T b = -INFINITY, t = 0, u = 0;
    for (int k = p; k < p + 2; k++) b = fmaxf(b, x[k]);
    T top = fmaxf(m, b);"""
SOFTMAXES = [
    f"{EACH} {{ T top = fmaxf(m, x[k]), r = expf(m - top), e = expf(x[k] - top);"
    f"s = s * r + e; o = fmaf(o, r, e * w[k]); m = top; }} {KEEP}",
    f"{EACH} if (x[k] > m) {{ T r = __expf(m - x[k]); s = 1 + r * s; o = o * r + w[k]; m = x[k]; }}"
    f"else {{ s += expf(x[k] - m); o += w[k] * expf(x[k] - m); }} {KEEP}",
    f"{TILES} {{ T old = m; if (x[k] > m) {{ m = x[k]; s *= expf(old - m); o *= expf(old - m); }}"
    f"s += expf(x[k] - m); o += w[k] * expf(x[k] - m); }} {KEEP}",
    f"{EACH} {{ const T g = 1.44269504f; T top = max(m, x[k]), r = exp2f(g * (m - top));"
    f"T e = exp2f(x[k] * g - top * g); s = s * r + e; o = o * r + e * w[k]; m = top; }} {KEEP}",
    "m = x[0]; s = 1; o = w[0]; for (int k = 1; k < n; k++) { T top = fmaxf(m, x[k]);"
    "s = s * expf(m - top) + expf(x[k] - top); o = o * expf(m - top) + expf(x[k] - top) * w[k];"
    f"m = top; }} {KEEP}",
    f"{BLOCK} s *= expf(m - top); o *= expf(m - top); m = top;"
    f"for (int k = p; k < p + 2; k++) {{ s += expf(x[k] - m); o += expf(x[k] - m) * w[k]; }} }} {KEEP}",
    f"{BLOCK} for (int k = p; k < p + 2; k++) {{ t += expf(x[k] - b); u += expf(x[k] - b) * w[k]; }}"
    "T l = expf(m - top) * s + expf(b - top) * t;"
    "o = (1 / l) * (s * expf(m - top) * o + expf(b - top) * u); s = l; m = top; }"
    "y[0] = m + logf(s); y[1] = o;",
    f"T a[3] = {{0}}; {EACH} {{ T top = fmaxf(m, x[k]), r = expf(m - top), e = expf(x[k] - top);"
    "for (int d = 0; d < 3; d++) a[d] *= r; for (int d = 0; d < 3; d++) a[d] += e * w[k] * d;"
    f"s = s * r + e; m = top; }} o = a[1]; {KEEP}",
]


@pytest.mark.parametrize("body", SOFTMAXES)
def test_an_online_softmax(body, rng):
    x, w = 30 * normal(rng) + 200, normal(rng)
    x[:, 5::9] = -np.inf
    rows = Rows(START + body, x, w)
    np.testing.assert_allclose(rows.y[:, 0], scipy.special.logsumexp(x, 1), 1e-6)
    np.testing.assert_allclose(rows.y[:, 1], (scipy.special.softmax(x, 1) * w).sum(1), atol=1e-4)
    assert "online softmax" in rows.explain()


STEP = "T d = x[k] - mean;"
WELFORDS = [
    f"{EACH} {{ {STEP} mean += d / (k + 1); m2 += d * (x[k] - mean); }} m2 /= n;",
    f"T c = 0; {EACH} {{ c += 1; {STEP} mean += d * (1 / c); m2 = fma(d, x[k] - mean, m2); }} m2 /= c;",
    f"int c = 0; {EACH} if (x[k] > 0) {{ {STEP} mean += d / ++c; m2 += d * d * (c - 1) / c; }} m2 /= c;",
    f"{EACH} {{ {STEP} mean = (mean * k + x[k]) / (k + 1.0f); m2 += (d * (x[k] - mean) - m2) / (k + 1); }}",
    "mean = x[0]; for (int k = 1; k < n; k++) { T next = mean + (x[k] - mean) / (k + 1);"
    "m2 += (x[k] - mean) * (x[k] - next); mean = next; } m2 /= n;",
]


@pytest.mark.parametrize(
    ("body", "dtype"), [*((x, np.float32) for x in WELFORDS), (WELFORDS[1], np.float64)]
)
def test_welfords_variance_bears_a_large_mean(body, dtype, rng):
    x = normal(rng, dtype) + 1000
    rows = Rows(f"T mean = 0, m2 = 0; {body} y[0] = mean; y[1] = m2;", x)
    np.testing.assert_allclose(rows.y[:, 0], x.mean(1, float), 1e-7)
    np.testing.assert_allclose(rows.y[:, 1], x.var(1, float), 1e-5)
    assert "Welford" in rows.explain()


def test_a_covariance_that_starts_from_earlier_samples(rng):
    body = f"""T a = y[0], b = y[1], c = y[2];
        {EACH} {{ T d = x[k] - a; a += d / (k + 6); b += (w[k] - b) / (k + 6); c += d * (w[k] - b); }}
        y[0] = a; y[1] = b; y[2] = c;"""
    Rows(body, normal(rng), normal(rng)).assert_as_original(1e-5)


TOP = "T top = fmaxf(m, x[k]);"
NEAR_MISSES = [
    f"{EACH} {{ T v = x[k] + c, t = s + v; c = (t - s) - v; s = t; }}",
    f"{EACH} {{ T v = x[k] - c, t = s + v; c = (t - s) - x[k]; s = t; }}",
    f"{EACH} {{ T v = x[k] - c, t = s + rintf(v); c = (t - s) - v; s = t; }}",
    f"{EACH} {{ {TOP} s = s * expf(m - top) + expf(x[k] - m); m = top; }}",
    f"{EACH} {{ {TOP} s = s * expf(2 * (m - top)) + expf(x[k] - top); m = top; }}",
    f"{EACH} {{ {TOP} s = s * expf(w[k] * (m - top)) + expf(w[k] * (x[k] - top)); m = top; }}",
    f"{EACH} {{ {TOP} if (k % 3) s = s * expf(m - top) + expf(x[k] - top); m = top; }}",
    f"{EACH} {{ {TOP} s = s * expf(m - top) + expf(x[k] - top); if (k % 3) m = top; }}",
    f"{EACH} {{ {TOP} s = s * expf(m - top) + expf(x[k] - top) * top; m = top; }}",
    f"{EACH} {{ {TOP} y[k] = s = s * expf(m - top) + expf(x[k] - top); m = top; }}",
    f"{EACH} {{ T d = x[k] - m; m += d / (k + 1); s += d * d; }}",
    f"{EACH} {{ T d = x[k] - m; m += d / (2 * k + 1); s += d * (x[k] - m); }}",
    f"{EACH} if (k % 2) {{ T d = x[k] - m; m += d / (k + 1); s += d * (x[k] - m); }}",
    f"{EACH} {{ c += 1; if (w[k] > 0) m += (x[k] - m) / c; }}",
    f"{EACH} y[k] = m += (x[k] - m) / (k + 1);",
]


@pytest.mark.parametrize("body", NEAR_MISSES)
def test_a_near_miss_is_right_or_refused(body, rng):
    body = f"T s = 0, c = 0, m = 0; {body} y[0] = s; y[1] = m;"
    Rows.assert_right_or_refused(body, normal(rng), normal(rng), 1e-4)


def test_a_softmax_that_skips_nans_is_not_given_them(rng):
    x = normal(rng)
    x[:, LENGTH // 2] = np.nan
    body = (
        f"{EACH} if (!isnan(x[k])) {{ {TOP} s = s * expf(m - top) + expf(x[k] - top); m = top; }}"
    )
    Rows.assert_right_or_refused(f"T s = 0, m = 0; {body} y[0] = s;", x, rtol=1e-5)


@pytest.mark.parametrize(
    "body",
    [
        f"T s = 0, c = 0; {COMPENSATED[0]}",
        START + SOFTMAXES[0],
        f"T mean = 0, m2 = 0; {WELFORDS[0]} y[1] = m2;",
    ],
)
def test_the_check_allows_for_what_the_notes_declare(body, rng, own_cache):
    assert "random data" in Rows(body, normal(rng), is_checked=True).explain()


@pytest.mark.parametrize(
    "body",
    [
        f"T mean = 5; {EACH} mean += (x[k] - mean) / (k + 1); *at = mean == 5;",
        f"T low = 5; {EACH} if (k == 0 || x[k] < low) low = x[k]; *at = low == 5;",
        f"int is_empty = 1; {EACH} is_empty = is_empty && 0; *at = is_empty;",
        f"T m = 0, s = 1, o = 5; {EACH} {{ {TOP} T old = s * expf(m - top), e = expf(x[k] - top);"
        "s = old + e; o = (o * old + e * w[k]) / s; m = top; } *at = o == 5;",
    ],
)
def test_a_loop_of_no_passes_changes_nothing(body, rng):
    rows = Rows(body, normal(rng))
    grid, block, args, _ = rows.call
    with unchecked():
        np.testing.assert_array_equal(launched(rows.kernel, grid, block, [*args[:-1], 0])[3], 1)
