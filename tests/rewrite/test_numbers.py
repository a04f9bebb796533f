"""Only the order of a sum's terms may change, and the check would notice if more did."""

import numpy as np
import pytest

import blasify
from blasify.lift.calls import correlation, functions, noise
from blasify.lift.effects import reductions
from blasify.lift.symbolic import terms, values
from tests.rewrite.support import assert_buffers, launched
from tests.rewrite.test_rewrite import floats, line_kernel

f32 = np.float32
SUM = "float s = 0; for (int j = 0; j < n; j++) {{ {} }} y[0] = s;"
THREE = "const float *x, const float *w, const float *z, float *y, float g, int n"
# A step of a sum, the values of x, w, z and g, and the sum of 100 such terms.
GROUPINGS = [
    ("s += g * x[j] * w[j];", (2e30, 1e12, 0, 1e-10), 2e34),
    ("float t = x[j] * g; s += t * t;", (1e-24, 0, 0, 1e18), 1e-10),
    ("s += x[j] * (w[j] * z[j]);", (1e-25, 1e-25, 1e25, 0), 1e-23),
    ("s += x[j] * w[j] * z[j];", (1e25, 1e-25, 1e-25, 0), 1e-23),
    ("s += g * x[j];", (1e37, 0, 0, 1e-10), 1e29),
    ("s += x[j] * w[0];", (1e37, 1e-10, 0, 0), 1e29),
    ("s -= x[j] * 0.001f;", (1e37, 0, 0, 0), -1e36),
    ("s += x[j] * w[j] * g;", (1e30, 1e30, 0, 1e-30), np.inf),
]


@pytest.mark.parametrize(("step", "given", "expected"), GROUPINGS)
def test_a_product_keeps_its_grouping(step, given, expected, library):
    args = [*(np.full(100, v, f32) for v in given[:3]), np.zeros(1, f32), given[3], 100]
    after = launched(line_kernel(SUM.format(step), THREE), 1, 1, args, 0, library)
    np.testing.assert_allclose(after[3], expected, 1e-5)


PRODUCT = "float s = 0; for (int k = 0; k < n; k++) s += {}; y[i] = s;"
A, B = "x[i / n * n + k]", "w[k * n + i % n]"


@pytest.mark.parametrize(
    ("term", "sizes", "is_gemm"),
    [
        (f"g * {A} * {B}", (1e25, 1e25, 1e-25), True),
        (f"{A} * ({B} * g)", (1e-25, 1e-25, 1e25), True),
        (f"-({A} * z[k]) * -{B}", (1e25, 1e25, 1e-25), True),
        (f"{A} * {B} * g", (1e25, 1e-25, 1e25), False),
    ],
)
def test_a_gemm_scales_the_operand_that_the_source_does(term, sizes, is_gemm, rng, library):
    kernel, (x, w) = line_kernel(PRODUCT.format(term), THREE), floats(rng, 1024, 1024)
    args = [
        x * f32(sizes[0]),
        w * f32(sizes[1]),
        np.full(32, sizes[2], f32),
        np.zeros(1024, f32),
        sizes[2],
        32,
    ]
    expected = (x.reshape(32, 32) @ w.reshape(32, 32)).ravel().astype(float) * np.prod(sizes)
    assert_buffers(launched(kernel, 4, 256, args, 0, library), args, {3: expected})
    text = kernel.explain(4, 256, args)
    assert ("blasify.einsum" in text) == is_gemm != ("as its factors are grouped" in text)


@pytest.mark.parametrize("count", [1, 2, 3, 100])
@pytest.mark.parametrize(
    "step", ["s += g * x[j];", "s -= x[j] * w[j];", "s = fmaf(x[j], -w[j], s);"]
)
def test_a_sum_of_zeros_is_plus_zero(step, count, library):
    args = [np.zeros(count, f32), *(np.ones(count, f32) for _ in range(3)), -1.0, count]
    assert not np.signbit(
        launched(line_kernel(SUM.format(step), THREE), 1, 1, args, 0, library)[3][0]
    )


def test_a_sum_by_fma_is_still_a_gemm(rng):
    kernel = line_kernel(
        f"float s = 0; for (int k = 0; k < n; k++) s = fmaf({A}, {B}, s); y[i] = s;", THREE
    )
    assert '"ik,kj->ij"' in kernel.to_python(4, 256, [*floats(rng, 1024, 1024, 1, 1024), 1.0, 32])


@pytest.mark.parametrize("count", [40, 4000])
def test_a_running_product_stays_in_range_where_the_loop_does(count, library):
    x = np.tile(f32([2.0**100, -(2.0**-100)]), count // 2)
    x[0] *= 3
    kernel = line_kernel("float s = 1; for (int k = 0; k < n; k++) s *= x[k]; y[0] = s;")
    assert launched(kernel, 1, 1, [x, np.zeros(1, f32), count], 0, library)[1][0] == 3


FILTER = "float s = 0; for (int j = 0; j < 128; j++) s += x[i + j] * w[j]; y[i] = {};"
COUNT = 1 << 17


def counts():
    x = (np.random.default_rng(0).random(COUNT + 128) < 0.002).astype(f32)
    return [x, np.ones(128, f32), np.zeros(COUNT, f32)], np.correlate(x, np.ones(128))[:COUNT]


@pytest.mark.parametrize(
    ("result", "function"),
    [
        ("s > 0", lambda s: s > 0), ("sqrtf(s)", np.sqrt), ("(int)s", np.trunc), ("ceilf(s)", np.ceil),
        ("1 / s", np.reciprocal), ("logf(s * s)", lambda s: np.log(s * s)), ("s == 1 ? 5 : s", lambda s: np.where(s == 1, 5, s)),
    ],
)  # fmt: skip
def test_an_fft_is_not_used_where_its_noise_would_show(result, function):
    args, exact = counts()
    kernel = line_kernel(FILTER.format(result), "float *x, float *w, float *y")
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(launched(kernel, 512, 256, args)[2], function(exact), 1e-6)
    assert "are not done by FFT" in kernel.explain(512, 256, args)


@pytest.mark.parametrize("result", ["2 * s + x[i]", "fmaxf(s, 0)", "sqrtf(s * s + 1)"])
def test_it_is_used_where_noise_stays_noise(result):
    kernel = line_kernel(FILTER.format(result), "float *x, float *w, float *y")
    assert "blasify.correlate" in kernel.to_python(512, 256, counts()[0])


@pytest.mark.parametrize(
    ("result", "is_transform"),
    [("sqrtf(re * re + im * im)", True), ("10 * log10f(re * re + im * im)", True), ("re > 0", False), ("atan2f(im, re)", False)],
)  # fmt: skip
def test_the_same_holds_for_a_dft(result, is_transform, rng):
    body = "float re = 0, im = 0, c, s; for (int t = 0; t < n; t++) { sincospif(2.f * i * t / n, &s, &c); re += x[t] * c; im -= x[t] * s; }"
    text = line_kernel(f"{body} y[i] = {result};").to_python(1, 32, [*floats(rng, 32, 32), 32])
    assert ("blasify.fft" in text) == is_transform


def refused_by_check(kind):
    return pytest.raises(blasify.CannotRewrite, match=rf"on random data \({kind}\)")


@pytest.mark.parametrize(
    "step",
    [
        *(step for step, _, _ in GROUPINGS[:3]),
        "float d = x[j] - x[0], r = rsqrtf(d * d + 1e18f); s += g * w[j] * d * (r * r * r);",
    ],
)
def test_the_check_would_catch_regrouped_factors(step, rng, monkeypatch):
    def regrouped(total):
        if not isinstance(total, terms.Reduce):
            return None
        guard, body, *variables = total.args
        factors = values.operands_of(body, "multiply")
        inside = values.combine("multiply", (x for x in factors if x.free), total.dtype)
        inner = terms.Reduce(total.dtype, "add", guard, inside, tuple(variables))
        return values.combine("multiply", [*(x for x in factors if not x.free), inner], total.dtype)

    canonical = reductions.canonical
    monkeypatch.setattr(
        reductions, "canonical", lambda term: values.rewriting(regrouped)(canonical(term))
    )
    with refused_by_check("wide"):
        line_kernel(SUM.format(step), THREE)(1, 1, [*floats(rng, 100, 100, 100, 1), 1.0, 100])


@pytest.mark.parametrize("result", ["s > 0", "sqrtf(s)"])
def test_the_check_would_catch_an_fft_s_noise(result, monkeypatch):
    monkeypatch.setattr(noise, "sensitivity", lambda roots: noise.Sensitivity.SMOOTH)
    monkeypatch.setattr(correlation, "_LEAST_WORK", 1)
    with refused_by_check("(signed|sparse)"):
        line_kernel(FILTER.format(result), "float *x, float *w, float *y")(4, 256, counts()[0])


@pytest.mark.parametrize(
    ("expression", "helper", "naive"),
    [
        ("powf(x[i], 0.5f)", "c_pow", lambda x, y: np.sqrt(x)),
        (
            "(long long)x[i]",
            "truncate",
            lambda x, dtype, nan: np.where(x == x, x, 0).astype(dtype),
        ),
    ],
)
def test_the_check_would_catch_a_wrong_edge(expression, helper, naive, rng, monkeypatch):
    monkeypatch.setitem(functions.OWN, helper, naive)
    with refused_by_check("special"):
        line_kernel(f"y[i] = {expression};")(1, 256, [*floats(rng, 256, 256), 256])


@pytest.mark.parametrize(
    "body",
    [
        "atomicAdd(y + i % 32, 1.0f);",
        "float s = y[i]; for (int j = 0; j < n; j++) s += 1; y[i] = s;",
        "float s = y[i]; for (int j = 0; j < n; j++) s += j % 2 ? x[i] : -x[i]; y[i] = s / x[0];",
        "float s = y[i]; for (int j = 0; j < 4; j++) s += x[i + j] - x[i + 3 - j]; y[i] = s / x[0];",
    ],
)
def test_the_check_allows_for_what_a_running_sum_rounds_away(body, rng):
    text = line_kernel(body).explain(32, 256, [*floats(rng, 8200, 8192), 600])
    assert "special" in text and "they " in text


@pytest.mark.parametrize(
    "body",
    [
        "y[i] += x[i] * x[i + 1] + x[i + 2] * x[i + 3];",
        "y[i] = (x[i] * x[i + 1] - x[i + 2] * x[i + 3]) * 0.3f;",
        "y[i] = x[i] * x[i + 1] + (1 - x[i]) * x[i + 2];",
        "y[i] = 0.2f * x[i] - 0.3f * x[i + 1] + 0.4f * x[i + 2] - 0.1f * x[i + 3];",
        "y[i] = (int)(x[i] * x[i + 1] - x[i + 2] * x[i + 3]);",
        "float k = i % 97 + 1, r = 1 / (k * k + 0.01f); y[i] = x[i] - r * (k * x[i]) * k;",
    ],
)
def test_the_check_allows_for_a_multiply_that_is_fused_with_an_add(body, rng, library):
    n = 1 << 18
    launch = line_kernel(body), n // 256, 256, [*floats(rng, n + 3, n), n], 0
    got, on_host = (launched(*launch, each)[1] for each in (library, "numpy"))
    np.testing.assert_allclose(got, on_host, atol=1 if "(int)" in body else 1e-5)


def test_the_check_is_not_blinded_by_a_mask(rng, monkeypatch):
    monkeypatch.setitem(functions.OWN, "cospi", lambda x: np.cos(3 * x))
    with refused_by_check("signed"):
        line_kernel("y[i] = x[i] < 1 ? -1e9f : cospif(x[i]);")(
            1, 256, [*floats(rng, 256, 256), 256]
        )


def test_bytes_that_are_swapped_are_never_misread():
    kernel = line_kernel("y[i] = x[i].x + c.y;", "const float2 *x, float *y, float2 c")
    x, y, c = np.arange(4).astype("c8"), np.zeros(4, f32), np.array(2j, ">c8")
    with pytest.raises(TypeError, match="the array is >c8"):
        kernel(1, 4, (x.astype(">c8"), y, c))
    exec(kernel.to_python(1, 4, (x, y, c)), module := {})
    with pytest.raises(ValueError, match="only for"):
        module["f"](x.astype(">c8"), y, c[()])
    with pytest.raises(TypeError, match="bytes are swapped"):
        blasify.view(x.astype(">c8"), (8,), dtype=f32)
    assert not y.any() and launched(kernel, 1, 4, (x, y, c))[1].tolist() == [2, 3, 4, 5]


@pytest.mark.parametrize(
    ("step", "passes", "expected"),
    [
        ("v = v * v;", 24, 1), ("float w = u + v; u = v; v = w;", 33, 9227465), ("v = v + v;", 60, 2.0**60),
        ("v = v > u ? v * v : v + v - 1;", 40, 1), ("v = fmaxf(v, v * u) * fminf(v, u);", 40, 1),
    ],
)  # fmt: skip
def test_values_that_double_at_each_pass_take_no_time(step, passes, expected):
    kernel = line_kernel(
        f"float u = x[0], v = x[0]; for (int j = 0; j < n; j++) {{ {step} }} y[0] = v;"
    )
    assert launched(kernel, 1, 1, [np.ones(1, f32), np.zeros(1, f32), passes])[1][0] == expected


@pytest.mark.parametrize(
    ("start", "step", "use"),
    [
        ("float v = x[k];", "v = v + v;", "s += v;"), ("float v = x[k];", "v = v * v;", "s += v * x[k];"),
        ("float v = k;", "v = v * v;", "s += x[k] * cosf(v);"), ("float v = s;", "v = x[k] > 0 ? v + 1 : v - 1;", "s = v;"),
        ("bool v = x[k] > 0;", "v = (v && x[0] > 1) || (!v && x[1] > 1);", "s += v;"),
        ("int v = k;", "v = v % 7 + v / 3;", "s += x[v % 100];"),
    ],
)  # fmt: skip
def test_inside_a_sum_they_are_right_or_refused_within_the_limit(start, step, use):
    kernel = line_kernel(
        f"float s = 0; for (int k = 0; k < n; k++) {{ {start} {step * 40} {use} }} y[0] = s;",
        fallback=True,
    )
    text = kernel.explain(1, 1, [np.ones(100, f32), np.zeros(1, f32), 100])
    assert "is rewritten" in text or "on random data" not in text
