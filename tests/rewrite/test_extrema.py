"""What a loop carries along with a minimum or a maximum, and flags."""

import numpy as np
import pytest

from tests.rewrite.rows import LENGTH, Rows, normal, tied, with_nans

EACH = "for (int k = 0; k < n; k++)"
GRID = "for (int p = 0; p < n / 75; p++) for (int q = 0; q < 75; q++)"
LOW = "T low = 1e30f; int j = -1;"
KEEP = "y[0] = low; *at = j;"
SEARCHES = {
    "if": f"{LOW} {EACH} if (x[k] < low) {{ low = x[k]; j = k; }} {KEEP}",
    "last tie": f"{LOW} {EACH} if (low >= x[k]) {{ j = k; low = x[k]; }} {KEEP}",
    "ternaries": f"{LOW} {EACH} {{ j = x[k] < low ? k : j; low = x[k] < low ? x[k] : low; }} {KEEP}",
    "a test, then fmin": f"{LOW} {EACH} {{ if (x[k] < low) j = k; low = fminf(low, x[k]); }} {KEEP}",
    "fmin, then a test": f"{LOW} {EACH} {{ low = fminf(x[k], low); if (low == x[k]) j = k; }} {KEEP}",
    "continue": f"{LOW} {EACH} {{ if (!(x[k] < low)) continue; low = x[k]; j = k; }} {KEEP}",
    "from the first": "T low = x[0]; int j = 0;"
    f"for (int k = 1; k < n; k++) if (x[k] > low) {{ low = x[k]; j = k; }} {KEEP}",
    "first pass": f"T low; int j; {EACH} if (k == 0 || x[k] > low) {{ low = x[k]; j = k; }} {KEEP}",
    "no position yet": f"{LOW} {EACH} if (j < 0 || x[k] > low) {{ low = x[k]; j = k; }} {KEEP}",
    "a flag for the first": f"{LOW} bool first = true; {EACH} if (first || x[k] > low) "
    f"{{ low = x[k]; j = k; first = false; }} {KEEP}",
    "backwards": f"{LOW} for (int k = n - 1; k >= 0; k--) if (x[k] < low) {{ low = x[k]; j = k; }} {KEEP}",
    "a start that wins": f"T low = 1; int j = 99; {EACH} if (x[k] < low) {{ low = x[k]; j = k; }} {KEEP}",
    "masked": f"{LOW} {EACH} if (k != i && w[k] > 5 && x[k] < low) {{ low = x[k]; j = 3 * k + i; }} {KEEP}",
    "payloads": f"{LOW} T v = 4; bool b = false;"
    f"{EACH} if (x[k] < low) {{ low = x[k]; v = w[k]; j = k % 7; b = w[k] > 9; }} y[1] = v; y[2] = b; {KEEP}",
    "through its index": f"int j = 0; {EACH} if (x[k] > x[j]) j = k; *at = j; y[0] = x[j];",
    "in a local array": "T z[9]; int j = 0; for (int k = 0; k < 9; k++) z[k] = x[k] * w[k];"
    "for (int k = 1; k < 9; k++) j = z[k] <= z[j] ? k : j; *at = j;",
    "in memory": f"{EACH} if (x[k] > y[0]) {{ y[0] = x[k]; *at = k; }}",
    "half in memory": f"{LOW} {EACH} if (x[k] < low) {{ low = x[k]; *at = k; }}",
    "wider": f"double low = 1e300; int j = 0; {EACH} if (x[k] < low) {{ low = x[k]; j = k; }} {KEEP}",
    "nested": f"{LOW} {GRID} if (x[75 * p + q] < low) {{ low = x[75 * p + q]; j = 75 * p + q; }} {KEEP}",
    "nested, across": f"{LOW} int r = -1; {GRID} if (x[p + 2 * q] <= low) "
    f"{{ low = x[p + 2 * q]; j = q; r = p; }} y[1] = r; {KEEP}",
    "nested payload": f"{LOW} {GRID} if (x[75 * p + q] < low) {{ low = x[75 * p + q]; y[1] = w[q + p]; }}",
    "a NaN wins": f"T low = -INFINITY; int j = 0; {GRID} {{ T v = x[75 * p + q];"
    f"if (v > low || isnan(v)) {{ low = v; j = 75 * p + q; }} }} {KEEP}",
    "the first NaN wins": f"T low = x[0]; int j = 0; {EACH} "
    f"if (!isnan(low) && !(x[k] <= low)) {{ low = x[k]; j = k; }} {KEEP}",
    "no passes": f"{LOW} for (int k = 0; k < 20 * i - 100 && k < n; k++) if (x[k] <= low) {{ low = x[k]; j = k; }} {KEEP}",
}


@pytest.mark.parametrize("name", SEARCHES)
def test_a_search_keeps_its_ties_and_nans(name, rng):
    Rows(SEARCHES[name], with_nans(rng)).assert_as_original()


def test_a_search_that_a_nan_restarts_says_so(rng):
    body = f"T low = NAN; int j = -1; {EACH} if (!(x[k] >= low)) {{ low = x[k]; j = k; }} {KEEP}"
    rows = Rows(body, tied(rng))
    rows.assert_as_original()
    assert "skips NaNs" in " ".join(rows.explain().split())


def test_an_argmin_is_numpys(rng):
    x = tied(rng)[:-2]
    np.testing.assert_array_equal(Rows(SEARCHES["if"], x).at, x.argmin(1))
    last = LENGTH - 1 - x[:, ::-1].argmin(1)
    np.testing.assert_array_equal(Rows(SEARCHES["last tie"], x).at, last)


@pytest.mark.parametrize("dtype", [np.int32, np.uint8])
@pytest.mark.parametrize("test", ["x[k] < low", "x[k] <= low", "w[k] > 18 && x[k] <= low"])
def test_integers_may_equal_the_start(test, dtype, rng):
    start = f"T low = {np.iinfo(dtype).max}; int j = -1;"
    body = f"{start} {EACH} if ({test}) {{ low = x[k]; j = k; }} {KEEP}"
    Rows(body, tied(rng, dtype)).assert_as_original()


def test_the_nearest_centre(rng):
    body = f"""{LOW} for (int c = 0; c < n - 4; c++) {{
        T d = 0;
        for (int e = 0; e < 5; e++) d += (x[e] - ws[c + e]) * (x[e] - ws[c + e]);
        if (d < low) {{ low = d; j = c; }}
    }} {KEEP}"""
    x, w = normal(rng), normal(rng)
    centres = np.lib.stride_tricks.sliding_window_view(w[0], 5)
    distances = ((x[:, None, :5] - centres) ** 2).sum(-1)
    np.testing.assert_array_equal(Rows(body, x, w).at, distances.argmin(1))


FLAGS = [
    f"int f = 0; {EACH} if (k > i) if (x[k] > 18) if (w[k] > 17) f = 5; *at = f;",
    f"char f = 0; {GRID} if (q > i + p) if (x[75 * p + q] > 18 && w[q] > 17) f = 1; *at = f;",
    f"bool f = true; {GRID} f = f && x[75 * p + q] + w[q] < 37; *at = f;",
    f"unsigned char f = 4; {GRID} f |= x[75 * p + q] + w[q] > 37; *at = f;",
    f"int f = 3; {EACH} f &= x[k] + w[k] < 38; *at = f;",
    f"int f = 3; {EACH} f = f && x[k] + w[k] < 38; *at = f;",
    f"int f = 0; {EACH} f = f || x[k] + w[k] > 37; *at = f;",
    f"{EACH} if (x[k] + w[k] > 37) *at = 1;",
    f"bool f = false; {EACH} f |= x[k] + w[k] > 37; *at = f;",
    f"int f = 2; {EACH} if (x[k] > 9) f = !f; *at = f;",
    f"bool f = i > 3; {EACH} f ^= x[k] > 9; *at = f;",
    f"int f = -1; {EACH} if (x[k] + w[k] > 37) f = k; *at = f;",
    f"T v = -1; {EACH} if (k == 20 * i) v = x[k]; y[0] = v;",
]


@pytest.mark.parametrize("body", FLAGS)
def test_a_flag_or_the_last_match(body, rng):
    Rows(body, with_nans(rng)).assert_as_original()


NEAR_MISSES = [
    f"{LOW} {EACH} if (x[k] < low) {{ low = w[k]; j = k; }} {KEEP}",
    f"{LOW} {EACH} if (x[k] < low - 2) {{ low = x[k]; j = k; }} {KEEP}",
    f"{LOW} {EACH} if (x[k] < low) {{ low = x[k]; if (w[k] > 9) j = k; }} {KEEP}",
    f"{LOW} {EACH} {{ if (x[k] < low) j = k; if (k % 2) low = fminf(low, x[k]); }} {KEEP}",
    f"{LOW} {EACH} if (x[k] < low) {{ low = x[k]; j += k; }} {KEEP}",
    f"{LOW} {EACH} {{ if (x[k] < low) low = x[k]; else j = k; }} {KEEP}",
    f"{LOW} {EACH} if (x[k] < low) {{ y[1] = low; low = x[k]; }} {KEEP}",
    f"{LOW} {EACH} if (x[k] < low) {{ low = x[k]; j = k; }} else if (x[k] == low) j = -k; {KEEP}",
    f"T low = x[0]; int j = -1; {EACH} if (isnan(low) || x[k] < low) {{ low = x[k]; j = k; }} {KEEP}",
    f"int j = 0; {EACH} {{ if (x[k] > y[j]) j = k; y[k] = w[k]; }} *at = j;",
    f"int j = 0; {EACH} if (y[k] > y[j]) j = k; y[6] = -1; y[0] = y[j];",
    f"int j = 0; {EACH} if (x[k] > x[j]) j = k; x = w; y[0] = x[j];",
    f"T s = 0; {EACH} s = s * s / 99 + x[k]; if (s > 1) if (!(s > 9)) *at = 1;",
    f"{LOW} {EACH} if (j < 1 || x[k] > low) {{ low = x[k]; j = k; }} {KEEP}",
    f"{LOW} {EACH} if (w[k] > 9 && (j == -1 || x[k] > low)) {{ low = x[k]; j = k; }} {KEEP}",
    f"int low = 99, j = -1; {EACH} if (x[k] / 3 < low) {{ low = x[k] / 3; j = k; }} {KEEP}",
    f"int f = 2; {EACH} if (x[k] > 9) f = 3 - f * f; *at = f;",
]


@pytest.mark.parametrize("body", NEAR_MISSES)
def test_a_near_miss_is_right_or_refused(body, rng):
    Rows.assert_right_or_refused(body, with_nans(rng))
