"""First-order linear recurrences, which become scans."""

import copy

import numpy as np
import pytest

import blasify
from tests.rewrite.other_sizes import by_interpreter
from tests.rewrite.support import assert_buffers, kept, launched

KERNEL = """#define AT(t) (%s)
#define I AT(t)
#define UP for (int t = 0; t < n; t++)
#define DOWN for (int t = n - 1; t >= 0; t--)
typedef %s real;
__global__ void f(const real *g, real *x, real *y, real *h, real a, int n, int m) {
    int c = blockIdx.x * blockDim.x + threadIdx.x;
    if (c >= m) return;
    real s = 0;
    %s
}"""
ROWS, COLUMNS = "c * n + (t)", "(t) * m + c"
# Each body, and the calls that it may take.
SCANS = {
    "one pole": ("UP { s = a * s + x[I]; y[I] = s; }", 1),
    "moving average": ("s = x[AT(0)]; UP y[I] = s += a * (x[I] - s);", 1),
    "in place": ("UP x[I] = s = fma(s, (real)0.75, x[I] / 4);", 1),
    "through memory": ("for (int t = 1; t < n; t++) y[I] = a * y[AT(t - 1)] + x[I];", 1),
    "through its input": ("for (int t = 1; t < n; t++) x[I] -= a * x[AT(t - 1)];", 1),
    "first pass apart": ("UP y[I] = t == 0 ? x[I] : (1 - a) * y[AT(t - 1)] + a * x[I];", 1),
    "first pass before": (
        "y[AT(0)] = s = x[AT(0)]; for (int t = 1; t < n; t++) y[I] = s = (s + x[I]) / 2;",
        2,
    ),
    "gated": ("s = h[c]; UP { s = g[I] * s + (1 - g[I]) * x[I]; y[I] = tanh(s); }", 1),
    "with its last state": ("s = h[c]; UP y[I] = s = g[I] * s + x[I]; h[c] = s;", 2),
    "gated, with its last state": (
        "s = h[c]; UP { s = g[I] * s + x[I]; y[I] = tanh(s); } h[c] = s;",
        1,
    ),
    "backwards, with its last state": (
        "s = h[c]; DOWN { s = a * s + x[I]; x[I] = s * g[I]; } h[c] = s * s;",
        1,
    ),
    "afresh, before the step": ("s = h[c]; UP { y[I] = s; s = t ? a * s + x[I] : g[I]; }", 2),
    "state in memory": ("UP { h[c] = exp(-g[I] * a) * h[c] + x[I]; y[I] = h[c] * g[I]; }", 2),
    "returns": ("s = a; DOWN y[I] = s = x[I] + 0.99f * g[I] * s;", 1),
    "returns through memory": (
        "for (int t = n - 2; t >= 0; t--) y[I] = x[I] + a * y[AT(t + 1)];",
        1,
    ),
    "advantages": (
        "for (int t = n - 2; t >= 0; t--) { s = x[I] + a * g[AT(t + 1)] - g[I] + a * 0.95f * s; y[I] = s + g[I]; }",
        1,
    ),
    "reset": ("DOWN { if (g[I] > 0.9f) s = 0; y[I] = s = x[I] + a * s; }", 1),
    "gaps": ("UP { if (x[I] > 0) s -= (s - x[I]) * a; y[I] = s; }", 1),
    "before the step": ("s = a; UP { y[I] = s; s = x[I] - s * a; }", 2),
    "both sides of the step": ("UP { real old = s; s = a * s + x[I]; y[I] = s * s - old; }", 2),
    "with a zero": ("real last = 0; UP { s = x[I] - last + a * s; last = x[I]; y[I] = s; }", 1),
    "double literals": ("UP y[I] = s = 0.9 * s + 0.1 * x[I];", 1),
    "a double state": ("double d = 1; UP y[I] = d = d * a + x[I];", 1),
    "no input": ("s = h[c]; UP y[I] = s *= -a;", 1),
    "falling rate": ("UP y[I] = s += (x[I] - s) * fmax(a / (t + 1), a / 16);", 1),
    "cascade": ("real z = 0; UP { s = a * s + x[I]; z += a * (s - z); y[I] = z; }", 1),
    "two outputs": (
        "real z = 1; UP { s = a * s + g[I]; z = 0.5f * z + g[I] * g[I]; x[I] = z; y[I] = s / sqrt(z); }",
        1,
    ),
    "there and back": ("UP y[I] = s = a * s + x[I]; DOWN y[I] = s = a * s + y[I];", 3),
    "Horner": ("UP s = s * g[c] + x[t]; h[c] = s;", 1),
    "Horner, downwards": (
        "s = x[n - 1]; for (int t = n - 2; t >= 0; t--) s = fma(s, g[c], x[t]); h[c] = 2 * s;",
        1,
    ),
    "the peak": ("real top = 0; UP { s = a * s + x[I]; top = fmax(top, fabs(s)); } h[c] = top;", 1),
    "after a warm-up": ("UP { s = a * s + x[I]; if (t >= 5) y[I] = s; }", 2),
    "decimated": ("UP { s = a * s + x[I]; if (t % 4 == 3) y[AT(t / 4)] = s; }", 2),
    "in chunks": (
        "for (int u = 0; u < n; u += 16) for (int t = u; t < u + 16; t++) if (t < n) y[I] = s = a * s + x[I];",
        1,
    ),
    "ragged": ("for (int t = 0; t < n - c; t++) y[I] = s = a * s + x[I];", 3),
    "pointers": (
        "real *p = x + AT(0), *q = y + AT(0); for (int t = n; t--; p += AT(1) - AT(0), q += AT(1) - AT(0)) *q = s = a * s + *p;",
        1,
    ),
    "of a sum": (
        "UP { real u = 0; for (int k = 0; k < m; k++) u += g[c * m + k] * x[t * m + k]; y[I] = s = a * s + u; }",
        2,
    ),
}
NEAR_MISSES = {
    "squared": "UP y[I] = s = a * s * s + x[I];",
    "through a function": "UP y[I] = s = tanh(a * s + x[I]);",
    "divided by the state": "s = 1; UP y[I] = s = 1 + g[I] / s;",
    "attack and release": "UP y[I] = s += (x[I] > s ? a : 0.125f) * (x[I] - s);",
    "second order": "real z = 0; UP { real next = a * s - 0.25f * z + x[I]; z = s; y[I] = s = next; }",
    "coupled": "real z = 1; UP { s = a * s + z * g[I]; z = a * z - s; y[I] = s; }",
    "two steps back": "for (int t = 2; t < n; t++) y[I] = a * y[AT(t - 2)] + x[I];",
    "rounded to an integer": "UP y[I] = s = (int)(a * s) + 8 * x[I];",
    "rounded to a float": "double d = 0; UP y[I] = d = a * (float)d + x[I];",
    "clamped": "UP y[I] = s = fmax(a * s + x[I], (real)0);",
}


def launch(rng, n=70, m=5, dtype=np.float32):
    g, x, y = rng.random(n * m), *rng.standard_normal((2, n * m))
    arrays = (array.astype(dtype) for array in (g, x, y, rng.standard_normal(m)))
    return (m + 3) // 4, 4, (*arrays, dtype(0.8), n, m)


def rewritten(body, layout=COLUMNS, real="float"):
    return blasify.rewrite(KERNEL % (layout, real, body))


def assert_as_original(kernel, call, library="numpy"):
    grid, block, args = call
    wanted = by_interpreter(kernel, (grid, block, args, 0))
    after = launched(kernel, *call, 0, library)
    assert_buffers(after, args, dict(enumerate(wanted)))
    return after


def calls_in(text):
    return sum(text.count(f"blasify.{name}(") for name in ("fused", "elementwise", "einsum"))


@pytest.mark.parametrize("name", SCANS)
@pytest.mark.parametrize("library", ["numpy", "cupy"], indirect=True)
def test_it_is_a_scan_at_any_size(name, library, rng):
    (body, count), number = SCANS[name], [*SCANS].index(name)
    real, dtype = ("double", np.float64) if number % 5 == 2 else ("float", np.float32)
    kernel, call = rewritten(body, (ROWS, COLUMNS)[number % 2], real), launch(rng, dtype=dtype)
    assert_as_original(kernel, call, library)
    if library == "numpy":
        text = kernel.to_python(*call)
        assert "blasify.recurrence(" in text and calls_in(text) <= count
        function = kept(kernel, *call)
        for n, m in (131, 3), (12, 9):
            grid, block, args = launch(rng, n, m, dtype)
            function(*(after := copy.deepcopy(args)))
            assert_buffers(
                after, args, dict(enumerate(by_interpreter(kernel, (grid, block, args, 0))))
            )


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_is_refused(name, rng):
    with pytest.raises(blasify.CannotRewrite, match=r"pass before|earlier pass"):
        rewritten(NEAR_MISSES[name])(*launch(rng))


def test_a_short_loop_is_unrolled_unless_it_stores_many_states(rng):
    for name, n, is_scan in ("Horner", 40, False), ("one pole", 6, False), ("one pole", 40, True):
        kernel, call = rewritten(SCANS[name][0]), launch(rng, n)
        assert_as_original(kernel, call)
        assert ("recurrence" in kernel.explain(*call)) == is_scan


def test_a_state_may_run_on_from_row_to_row(rng):
    body = "if (c) return; for (c = 0; c < m; c++) UP y[I] = s = g[I] * s + x[I];"
    for layout in ROWS, COLUMNS:
        kernel, call = rewritten(body, layout), launch(rng, 20, 70)
        assert_as_original(kernel, call)
        assert layout == COLUMNS or calls_in(kernel.to_python(*call)) == 1


def test_explain_says_what_may_differ(rng):
    plain, reset = (rewritten(SCANS[x][0]).explain(*launch(rng)) for x in ("one pole", "reset"))
    assert "y[5 * i + j] = recurrence(a, x[5 * k + j] for k < 70; from float32(0.0))[i]" in plain
    assert "may come back into range" in plain and "nothing to gain" not in plain
    assert "starts afresh" in reset and "starts afresh" not in plain


def test_what_the_first_pass_ignores_does_not_reach_the_states(rng):
    body = "s = h[c]; UP { s = t == 0 ? x[I] : g[I] * s + x[I]; y[I] = s; }"
    for kernel in rewritten(body), rewritten(SCANS["first pass apart"][0]):
        grid, block, (g, x, y, h, *rest) = call = launch(rng)
        g[:5] = y[:] = h[:] = np.nan
        assert np.isfinite(assert_as_original(kernel, call)[2]).all()
        assert "starts afresh" not in kernel.explain(grid, block, (g, x, y, h, *rest))


def test_special_values_go_where_the_loop_takes_them(rng):
    kernel, call = rewritten(SCANS["with its last state"][0], ROWS), launch(rng, 300)
    g, x, _, h = (array.reshape(5, -1) for array in call[2][:4])
    g[0], x[0, :-9], h[0] = 1e30, 0, 0
    g[0, -9:], h[1], g[2, 100], x[3, 7], g[3, 50], g[4, 20] = 2, -np.inf, np.nan, np.inf, 0, 0
    states = assert_as_original(kernel, call)[2].reshape(5, -1)
    assert np.isfinite(states).all(1).tolist() == [True, False, False, False, True]


def test_a_small_rate_is_not_lost_beside_one(rng):
    grid, block, (*arrays, _, n, m) = launch(rng, 4000, 1)
    rate, arrays[1][:] = np.float32(2e-8), 1
    after = launched(
        rewritten("UP y[I] = s += a * (x[I] - s);"), grid, block, (*arrays, rate, n, m)
    )
    np.testing.assert_allclose(after[2], -np.expm1(-np.arange(1, n + 1) * float(rate)), rtol=1e-6)


def test_gains_that_grow_on_random_data_pass_the_check(rng):
    for gain in "exp(g[I] * a)", "1 + g[I]", "3", "1 / g[I]":
        kernel, call = rewritten(f"UP y[I] = s = ({gain}) * s + x[I];"), launch(rng, 400)
        assert "recurrence" in kernel.explain(*call)


def test_states_that_are_only_summed_are_not_stored_in_bulk(rng):
    body = """real z[40] = {}; UP { real u = 0;
        for (int k = 0; k < 40; k++) { z[k] = g[k] * z[k] + x[I]; u += z[k]; } y[I] = u; }"""
    with pytest.raises(blasify.CannotRewrite, match="56,000 bytes of states"):
        rewritten(body)(*launch(rng))
