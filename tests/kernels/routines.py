"""Kernels that are one library routine, in the spellings that hide it.

`ROUTINES` has each case, and the operations that its rewrite calls, in order.
"""

# ruff: noqa: E501

import numpy as np
import scipy.signal

from tests.kernels.build import case, cplx, f64, ints, real, slide, u8, windows

ROUTINES = {}


def add(operations, name, body, *rest, **options):
    source = f"#include <cuComplex.h>\n__global__ void {name}{body}"
    ROUTINES[name] = case(name, source, *rest, **options), operations.split()


def lags(x, taps, first):
    """y[..., i] = sum(x[..., i + first + k] * taps[..., k]), with zeros outside x."""
    count = taps.shape[-1]
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(count, count)])
    return np.einsum("...ik,...k->...i", windows(padded, count), taps)[..., count + first :][
        ..., : x.shape[-1]
    ]


def pairs(z):
    return np.stack([z.real, z.imag], -1)


def joined(x):
    return x[..., 0] + 1j * x[..., 1]


PLANE = "int i = blockIdx.y * blockDim.y + threadIdx.y, j = blockIdx.x * blockDim.x + threadIdx.x;"
LINE = "int i = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y;"
FIRST = {"t": 0, "i - n / 2": -10, "t - n / 2": -10, "i - 3": -3, "t - 5": -5}

# fmt: off
for name, step, formula in (
    ("plain", "re += p.x * q.x - p.y * q.y; im += p.x * q.y + p.y * q.x;", lambda a, b: a @ b),
    ("reordered", "im += q.x * p.y + p.x * q.y; re += -q.y * p.y + q.x * p.x;", lambda a, b: a @ b),
    ("by_steps", "re += p.x * q.x; re -= p.y * q.y; im += p.x * q.y; im += p.y * q.x;", lambda a, b: a @ b),
    ("by_fma", "re = fmaf(p.x, q.x, fmaf(-p.y, q.y, re)); im = fmaf(p.x, q.y, fmaf(p.y, q.x, im));", lambda a, b: a @ b),
    ("second_conjugated", "re += p.x * q.x + p.y * q.y; im += p.y * q.x - p.x * q.y;", lambda a, b: a @ b.conj()),
    ("first_conjugated", "re += q.x * p.x + q.y * p.y; im += p.x * q.y - p.y * q.x;", lambda a, b: a.conj() @ b),
    ("both_conjugated", "re += p.x * q.x - p.y * q.y; im -= p.x * q.y + p.y * q.x;", lambda a, b: (a @ b).conj()),
    ("by_header", "float2 s = cuCmulf(cuConjf(p), q); re += cuCrealf(s); im += cuCimagf(s);", lambda a, b: a.conj() @ b),
):
    add("einsum", f"complex_{name}", f"""(const float2 *a, const float2 *b, float2 *c, int m, int n, int depth) {{
    {PLANE}
    if (i >= m || j >= n) return;
    float re = 0, im = 0;
    for (int k = 0; k < depth; k++) {{ float2 p = a[i * depth + k], q = b[k * n + j]; {step} }}
    c[i * n + j] = make_float2(re, im);
}}""", (2, 2), (16, 16), [cplx(20, 23), cplx(23, 27), cplx(20, 27), 20, 27, 23],
        lambda a, b, *_, formula=formula: {2: formula(a, b)})

add("einsum", "covariance_added", f"""(const double *x, double *r, int n, int len) {{
    {PLANE}
    if (i >= n || j >= n) return;
    const double *p = x + 2 * len * i, *q = x + 2 * len * j;
    for (int t = 0; t < len; t++) {{
        r[2 * (i * n + j)] += p[2 * t] * q[2 * t] + p[2 * t + 1] * q[2 * t + 1];
        r[2 * (i * n + j) + 1] += p[2 * t + 1] * q[2 * t] - p[2 * t] * q[2 * t + 1];
    }}
}}""", (2, 2), (16, 16), [f64(19, 31, 2), f64(19, 19, 2), 19, 31],
    lambda x, r, *_: {1: r + pairs(joined(x) @ joined(x).conj().T)})

add("einsum", "beam_power", f"""(const float2 *w, const float2 *x, float *power, int beams, int n, int elements) {{
    {PLANE}
    if (i >= beams || j >= n) return;
    float re = 0, im = 0;
    for (int e = 0; e < elements; e++) {{
        float2 p = w[i * elements + e], q = x[e * n + j];
        re += p.x * q.x + p.y * q.y; im += p.x * q.y - p.y * q.x;
    }}
    power[i * n + j] = re * re + im * im;
}}""", (2, 1), (16, 16), [cplx(12, 17), cplx(17, 30), real(12, 30), 12, 30, 17],
    lambda w, x, *_: {2: abs(w.conj() @ x) ** 2})

add("einsum fused", "complex_scaled", f"""(const float2 *a, const float2 *b, float2 *c, float beta, int n) {{
    {PLANE}
    if (i >= n || j >= n) return;
    float re = 0, im = 0;
    for (int k = 0; k < n; k++) {{
        float2 p = a[i * n + k], q = b[k * n + j];
        re += p.x * q.x - p.y * q.y; im += p.x * q.y + p.y * q.x;
    }}
    c[i * n + j].x = re + beta * c[i * n + j].x; c[i * n + j].y = im + beta * c[i * n + j].y;
}}""", (2, 2), (16, 16), [cplx(21, 21), cplx(21, 21), cplx(21, 21), 0.5, 21],
    lambda a, b, c, *_: {2: a @ b + 0.5 * c})

add("fused fused einsum fused", "complex_planar", f"""(const float *ar, const float *ai, const float *br, const float *bi, float *cr, float *ci, int n) {{
    {PLANE}
    if (i >= n || j >= n) return;
    float re = 0, im = 0;
    for (int k = 0; k < n; k++) {{
        re += ar[i * n + k] * br[k * n + j] - ai[i * n + k] * bi[k * n + j];
        im += ar[i * n + k] * bi[k * n + j] + ai[i * n + k] * br[k * n + j];
    }}
    cr[i * n + j] = re; ci[i * n + j] = im;
}}""", (2, 2), (16, 16), [*(real(21, 21) for _ in range(6)), 21],
    lambda ar, ai, br, bi, *_: {4: ar @ br - ai @ bi, 5: ar @ bi + ai @ br})

add("fused einsum", "complex_off_alignment", f"""(const float *a, const float2 *b, float2 *c, int n) {{
    {PLANE}
    if (i >= n || j >= n) return;
    float re = 0, im = 0;
    for (int k = 0; k < n; k++) {{
        const float *p = a + 1 + 2 * (i * n + k); float2 q = b[k * n + j];
        re += p[0] * q.x - p[1] * q.y; im += p[0] * q.y + p[1] * q.x;
    }}
    c[i * n + j] = make_float2(re, im);
}}""", (2, 2), (16, 16), [real(2 * 21 * 21 + 1), cplx(21, 21), cplx(21, 21), 21],
    lambda a, b, *_: {2: joined(a[1:].reshape(21, 21, 2)) @ b})

for name, loop, place, sign, formula in (
    ("matched", "k < taps && i + k < n", "i + k", "-", lambda x, h: lags(x, h.conj(), 0)),
    ("causal", "k < taps && k <= i", "i - k", "+", lambda x, h: lags(x, h[::-1], -69)),
):
    add("pulse_compress", f"filter_{name}", f"""(const float2 *x, const float2 *h, float2 *y, int n, int taps) {{
    {LINE}
    if (i >= n) return;
    float2 s = {{0, 0}};
    for (int k = 0; {loop}; k++) {{
        float2 p = x[row * n + {place}], q = h[k];
        s.x += p.x * q.x - ({sign}q.y) * p.y; s.y += p.y * q.x + ({sign}q.y) * p.x;
    }}
    y[row * n + i] = make_float2(s.x / taps, s.y / taps);
}}""", (3, 4), 128, [cplx(4, 300), cplx(70), cplx(4, 300), 300, 70],
        lambda x, h, *_, formula=formula: {2: formula(x, h) / 70})

add("pulse_compress", "filter_conjugated_by_signs", f"""(const float2 *x, const float2 *h, float2 *y, int n, int taps) {{
    {LINE}
    if (i >= n) return;
    float2 s = {{0, 0}};
    for (int k = 0; k < taps && i + k < n; k++) {{
        float2 p = x[row * n + i + k], q = h[k];
        s.x += p.x * q.x + p.y * q.y; s.y += p.y * q.x - p.x * q.y;
    }}
    y[row * n + i] = s;
}}""", (3, 4), 128, [cplx(4, 300), cplx(70), cplx(4, 300), 300, 70], lambda x, h, *_: {2: lags(x, h.conj(), 0)})

add("elementwise pulse_compress", "filter_with_real_taps", f"""(const float2 *x, const float *h, float2 *y, int n, int taps) {{
    {LINE}
    if (i >= n) return;
    float2 s = {{0, 0}};
    for (int k = 0; k < taps; k++) if (k <= i) {{ s.x += h[k] * x[row * n + i - k].x; s.y += h[k] * x[row * n + i - k].y; }}
    y[row * n + i] = s;
}}""", (3, 4), 128, [cplx(4, 300), real(130), cplx(4, 300), 300, 130], lambda x, h, *_: {2: lags(x, h[::-1], -129)})

add("elementwise pulse_compress", "one_line_with_real_taps", f"""(const float2 *x, const float *h, float2 *y, int n, int taps) {{
    {LINE}
    if (i >= n) return;
    float2 s = {{0, 0}};
    for (int k = 0; k < taps; k++) {{ s.x += h[k] * x[i + k].x; s.y += h[k] * x[i + k].y; }}
    y[i] = s;
}}""", 2, 128, [cplx(329), real(130), cplx(200), 200, 130], lambda x, h, *_: {2: np.correlate(x, h)})

add("elementwise pulse_compress", "some_lags", f"""(const float *x, const float *h, float *y, int n, int most) {{
    {LINE}
    if (i > 2 * most) return;
    float s = 0;
    for (int k = 0; k < n; k++) if (k + i - most >= 0 && k + i - most < n) s += x[row * n + k + i - most] * h[row * n + k];
    y[row * (2 * most + 1) + i] = s;
}}""", (3, 2), 128, [real(2, 400), real(2, 400), real(2, 281), 400, 140], lambda x, h, *_: {2: lags(x, h, -140)[:, :281]})

add("einsum", "complex_gemv", f"""(const float2 *a, const float2 *x, float2 *y, int n) {{
    {LINE}
    if (i >= n) return;
    float2 s = {{0, 0}};
    for (int k = 0; k < n; k++) s = cuCfmaf(a[i * n + k], x[k], s);
    y[i] = s;
}}""", 1, 32, [cplx(21, 21), cplx(21), cplx(21), 21], lambda a, x, *_: {2: a @ x})

add("fused", "short_complex_filter", f"""(const float2 *x, const float2 *h, float2 *y, int n, int taps) {{
    {LINE}
    if (i >= n) return;
    float2 s = {{0, 0}};
    for (int k = 0; k < taps; k++) s = cuCaddf(s, cuCmulf(x[i + k], cuConjf(h[k])));
    y[i] = s;
}}""", 1, 64, [cplx(60), cplx(11), cplx(50), 50, 11], lambda x, h, *_: {2: np.correlate(x, h)})

add("pulse_compress", "filter_of_each_line", f"""(const float *x, const float *h, float *y, int n, int r) {{
    {LINE}
    if (i >= n) return;
    float s = 0;
    for (int k = -r; k <= r; k++) if (i + k >= 0 && i + k < n) s += x[row * n + i + k] * h[row * (2 * r + 1) + r + k];
    y[row * n + i] = s;
}}""", (3, 4), 128, [real(4, 300), real(4, 71), real(4, 300), 300, 35],
    lambda x, h, *_: {2: lags(x, h, -35)})

add("elementwise einsum", "filter_then_threshold", f"""(const float *x, const float *h, float *y, int n, int taps) {{
    {LINE}
    if (i >= n) return;
    float s = 0;
    for (int k = 0; k < taps; k++) if (i + k < n) s += x[row * n + i + k] * h[k];
    y[row * n + i] = s > 1 ? s : 0;
}}""", (3, 4), 128, [real(4, 300), real(70), real(4, 300), 300, 70],
    lambda x, h, *_: {2: lags(x, h, 0) * (lags(x, h, 0) > 1)})

for name, term, formula in (
    ("if", "if (y >= 0 && y < h && x >= 0 && x < w) s += image[y * w + x] * k[a * 5 + b];", lambda x, k: slide(x, k, 2)),
    ("ternary", "s += k[a * 5 + b] * (y < 0 || y >= h || x < 0 || x >= w ? 0.f : image[y * w + x]);", lambda x, k: slide(x, k, 2)),
    ("continue", "{ if (y < 0 || y >= h) continue; if (x < 0 || x >= w) continue; s += image[y * w + x] * k[24 - a * 5 - b]; }", lambda x, k: slide(x, k[::-1, ::-1], 2)),
):
    add("correlate", f"blur_by_{name}", f"""(const float *image, const float *k, float *out, int h, int w) {{
    {PLANE}
    if (i >= h || j >= w) return;
    float s = 0;
    for (int a = 0; a < 5; a++) for (int b = 0; b < 5; b++) {{ int y = i + a - 2, x = j + b - 2; {term} }}
    out[i * w + j] = fmaxf(s, 0.f);
}}""", (3, 2), (16, 16), [real(29, 41), real(5, 5), real(29, 41), 29, 41],
        lambda x, k, *_, formula=formula: {2: np.maximum(formula(x, k), 0)})

add("correlate", "convolve_bytes", f"""(const unsigned char *image, const float *k, float *out, int h, int w, int r) {{
    {PLANE}
    if (i >= h || j >= w) return;
    float s = 0;
    for (int a = -r; a <= r; a++) for (int b = -r; b <= r; b++)
        if (i - a >= 0 && i - a < h && j - b >= 0 && j - b < w)
            for (int c = 0; c < 1; c++) s += image[((i - a) * w + j - b) * 3 + blockIdx.z] * k[(a + r) * (2 * r + 1) + b + r];
    out[(i * w + j) * 3 + blockIdx.z] = s;
}}""", (3, 2, 3), (16, 16), [u8(29, 41, 3), real(7, 7), real(29, 41, 3), 29, 41, 3],
    lambda x, k, *_: {2: scipy.signal.convolve(x, k[..., None], "same")})

add("correlate", "even_taps", f"""(const float *x, const float *h, float *y, int n) {{
    {LINE}
    if (i >= n) return;
    float s = 0;
    for (int k = 0; k < 8; k++) if (i + k - 3 >= 0 && i + k - 3 < n) s += x[row * n + i + k - 3] * h[k];
    y[row * n + i] = s;
}}""", (1, 4), 128, [real(4, 100), real(8), real(4, 100), 100], lambda x, h, *_: {2: lags(x, h, -3)})

add("correlate", "whole_convolution", f"""(const int *x, const int *h, int *y, int n, int m) {{
    {LINE}
    if (i >= n + m - 1) return;
    int s = 0;
    for (int k = 0; k < m; k++) if (i - k >= 0 && i - k < n) s += x[i - k] * h[k];
    y[i] = s;
}}""", 1, 128, [ints(100), ints(9), ints(108), 100, 9], lambda x, h, *_: {2: np.convolve(x, h)})

add("elementwise correlate", "box_of_a_volume", f"""(const float *x, float *y, int n) {{
    {PLANE}
    int z = blockIdx.z;
    if (i >= n || j >= n) return;
    float s = 0;
    for (int c = z - 1; c <= z + 1; c++) for (int a = i - 1; a <= i + 1; a++) for (int b = j - 1; b <= j + 1; b++)
        if (c >= 0 && c < n && a >= 0 && a < n && b >= 0 && b < n) s += x[(c * n + a) * n + b];
    y[(z * n + i) * n + j] = s / 27;
}}""", (1, 1, 13), (16, 16), [real(13, 13, 13), real(13, 13, 13), 13],
    lambda x, *_: {1: slide(x, np.ones((3, 3, 3)), 1) / 27})

add("elementwise correlate", "mean_of_what_is_inside", f"""(const float *x, float *y, int h, int w) {{
    {PLANE}
    if (i >= h || j >= w) return;
    float s = 0; int count = 0;
    for (int a = i - 2; a <= i + 2; a++) for (int b = j - 2; b <= j + 2; b++)
        if (a >= 0 && a < h && b >= 0 && b < w) s += x[a * w + b], count++;
    y[i * w + j] = s / count;
}}""", (2, 2), (16, 16), [real(19, 27), real(19, 27), 19, 27],
    lambda x, *_: {1: slide(x, np.ones((5, 5)), 2) / slide(np.ones_like(x), np.ones((5, 5)), 2)})


def patches(x, stride, dilation, pad):
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    return windows(padded, *[2 * dilation + 1] * 2)[:, :, ::stride, ::stride, ::dilation, ::dilation]


for stride, dilation, pad in ((1, 1, 1), (2, 1, 1), (1, 2, 2), (2, 3, 3)):
    outs = (13 + 2 * pad - 2 * dilation - 1) // stride + 1
    add("elementwise einsum", f"layer_{stride}_{dilation}", f"""(const float *x, const float *w, const float *bias, float *y, int ins, int maps, int side, int outs, int stride, int dilation, int pad) {{
    {PLANE}
    int map = blockIdx.z % maps, n = blockIdx.z / maps;
    if (i >= outs || j >= outs) return;
    float s = bias[map];
    for (int c = 0; c < ins; c++) for (int a = 0; a < 3; a++) for (int b = 0; b < 3; b++) {{
        int u = i * stride + a * dilation - pad, v = j * stride + b * dilation - pad;
        if (u >= 0 && u < side && v >= 0 && v < side) s += x[((n * ins + c) * side + u) * side + v] * w[((map * ins + c) * 3 + a) * 3 + b];
    }}
    y[((n * maps + map) * outs + i) * outs + j] = s;
}}""", (1, 1, 18), (16, 16), [real(2, 4, 13, 13), real(9, 4, 3, 3), real(9), real(2, 9, outs, outs), 4, 9, 13, outs, stride, dilation, pad],
        lambda x, w, bias, y, *sizes: {3: np.einsum("ncijab,mcab->nmij", patches(x, *sizes[-3:]), w) + bias[:, None, None]})

add("elementwise einsum", "layer_weights_gradient", """(const float *x, const float *dy, float *dw, int batch, int ins, int maps, int side) {
    int b = threadIdx.x, a = threadIdx.y, c = blockIdx.x, map = blockIdx.y;
    float s = 0;
    for (int n = 0; n < batch; n++) for (int i = 0; i < side; i++) for (int j = 0; j < side; j++) {
        int u = i + a - 1, v = j + b - 1;
        if (u >= 0 && u < side && v >= 0 && v < side) s += x[((n * ins + c) * side + u) * side + v] * dy[((n * maps + map) * side + i) * side + j];
    }
    dw[((map * ins + c) * 3 + a) * 3 + b] = s;
}""", (4, 9), (3, 3), [real(2, 4, 11, 11), real(2, 9, 11, 11), real(9, 4, 3, 3), 2, 4, 9, 11],
    lambda x, dy, *_: {2: np.einsum("ncijab,nmij->mcab", patches(x, 1, 1, 1), dy)})

add("elementwise einsum", "layer_input_gradient", f"""(const float *dy, const float *w, float *dx, int ins, int maps, int side) {{
    {PLANE}
    int c = blockIdx.z % ins, n = blockIdx.z / ins;
    if (i >= side || j >= side) return;
    float s = 0;
    for (int map = 0; map < maps; map++) for (int a = 0; a < 3; a++) for (int b = 0; b < 3; b++) {{
        int u = i + 1 - a, v = j + 1 - b;
        if (u >= 0 && u < side && v >= 0 && v < side) s += dy[((n * maps + map) * side + u) * side + v] * w[((map * ins + c) * 3 + a) * 3 + b];
    }}
    dx[((n * ins + c) * side + i) * side + j] = s;
}}""", (1, 1, 18), (16, 16), [real(2, 4, 11, 11), real(4, 9, 3, 3), real(2, 9, 11, 11), 9, 4, 11],
    lambda dy, w, *_: {2: np.einsum("nmijab,mcab->ncij", patches(dy, 1, 1, 1), w[..., ::-1, ::-1])})

for name, loop, operations, formula in (
    ("causal", "for (int k = 0; k <= i; k++)", "elementwise", lambda a, b: np.tril(a) @ b),
    ("upper", "for (int k = i; k < n; k++)", "elementwise", lambda a, b: np.triu(a) @ b),
    ("right", "for (int k = 0; k < n; k++) if (k >= j)", "elementwise", lambda a, b: a @ np.tril(b)),
    ("both", "for (int k = 0; k <= min(i, j); k++)", "elementwise elementwise", lambda a, b: np.tril(a) @ np.triu(b)),
    ("band", "for (int k = 0; k < n; k++) if (k >= i - 20 && k <= i + 20)", "elementwise", lambda a, b: np.tril(np.triu(a, -20), 20) @ b),
):
    add(f"{operations} einsum", f"triangle_{name}", f"""(const float *a, const float *b, float *c, int n) {{
    {PLANE}
    if (i >= n || j >= n) return;
    float s = 0;
    {loop} s += a[i * n + k] * b[k * n + j];
    c[i * n + j] = s;
}}""", (2, 2), (16, 16), [real(30, 30), real(30, 30), real(30, 30), 30],
        lambda a, b, *_, formula=formula: {2: formula(a, b)})

add("einsum", "bytes_into_words", f"""(const signed char *a, const signed char *b, float *c, float scale, int n, int depth) {{
    {PLANE}
    if (i >= n || j >= n) return;
    int s = 0;
    for (int k = 0; k < depth; k++) s += a[i * depth + k] * b[j * depth + k];
    c[i * n + j] = s * scale;
}}""", (2, 2), (16, 16), [ints(20, 40, low=-128, high=128, dtype=np.int8), ints(20, 40, low=-128, high=128, dtype=np.int8), real(20, 20), 0.25, 20, 40],
    lambda a, b, *_: {2: a @ b.T / 4})

add("einsum", "bytes_into_floats", f"""(const signed char *a, const signed char *b, float *c, int n, int depth) {{
    {PLANE}
    if (i >= n || j >= n) return;
    float s = 0;
    for (int k = 0; k < depth; k++) s += a[i * depth + k] * b[j * depth + k];
    c[i * n + j] = s;
}}""", (2, 2), (16, 16), [ints(20, 40, low=-128, high=128, dtype=np.int8), ints(20, 40, low=-128, high=128, dtype=np.int8), real(20, 20), 20, 40],
    lambda a, b, *_: {2: a @ b.T})

add("einsum einsum einsum", "three_layers", """(const float *w, const float *x, float *h, float *g, float *y, int n) {
    for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) { float s = 0; for (int k = 0; k < n; k++) s += w[i * n + k] * x[k * n + j]; h[i * n + j] = fmaxf(s, 0.f); }
    for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) { float s = 0; for (int k = 0; k < n; k++) s += h[k * n + i] * w[j * n + k]; g[i * n + j] = s; }
    for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) { float s = 0; for (int k = 0; k < n; k++) s += g[i * n + k] * h[k * n + j]; y[i * n + j] = s; }
}""", 1, 1, [*(real(12, 12) for _ in range(5)), 12],
    lambda w, x, *_: {2: (h := np.maximum(w @ x, 0)), 3: h.T @ w.T, 4: h.T @ w.T @ h})

add("einsum einsum elementwise", "stored_then_overwritten", """(const float *w, const float *x, float *h, float *y, int n) {
    for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) { float s = 0; for (int k = 0; k < n; k++) s += w[i * n + k] * x[k * n + j]; h[i * n + j] = s; }
    for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) { float s = 0; for (int k = 0; k < n; k++) s += w[i * n + k] * h[k * n + j]; y[i * n + j] = s; }
    for (int i = 0; i < n * n; i++) h[i] = 1;
}""", 1, 1, [*(real(12, 12) for _ in range(4)), 12], lambda w, x, *_: {2: np.ones(144), 3: w @ w @ x})

add("einsum", "scaled_then_added", """(const float *a, const float *b, float *c, int n) {
    for (int i = 0; i < n; i++) {
        for (int j = 0; j < n; j++) c[i * n + j] *= 0.75f;
        for (int k = 0; k < n; k++) for (int j = 0; j < n; j++) c[i * n + j] += a[i * n + k] * b[k * n + j];
    }
}""", 1, 1, [*(real(12, 12) for _ in range(3)), 12], lambda a, b, c, n: {2: 0.75 * c + a @ b})

for name, sign, formula in (("forward", "-", np.fft.fft2), ("inverse", "", lambda x: np.fft.ifft2(x, norm="forward"))):
    add("ifft" if name == "inverse" else "fft", f"plane_{name}", f"""(const float2 *x, float2 *y, int h, int w) {{
    {PLANE}
    if (i >= h || j >= w) return;
    float re = 0, im = 0;
    for (int a = 0; a < h; a++) for (int b = 0; b < w; b++) {{
        float angle = {sign}6.28318530718f * ((float)(i * a) / h + (float)j * b / w), c = cosf(angle), s = sinf(angle);
        re += x[a * w + b].x * c - x[a * w + b].y * s; im += x[a * w + b].x * s + x[a * w + b].y * c;
    }}
    y[i * w + j] = make_float2(re / (h * w), im / (h * w));
}}""", (1, 1), (16, 16), [cplx(9, 12), cplx(9, 12), 9, 12], lambda x, *_, formula=formula: {1: formula(x) / 108})

add("fft", "volume_magnitude", f"""(const double *x, double *y, int n) {{
    {PLANE}
    if (i >= n || j >= n) return;
    double re = 0, im = 0;
    for (int c = 0; c < n; c++) for (int a = 0; a < n; a++) for (int b = 0; b < n; b++) {{
        double angle = 2 * M_PI * (int)blockIdx.z * c / n + 2 * M_PI * i * a / n + 2 * M_PI * j * b / n;
        re += x[(c * n + a) * n + b] * cos(angle); im -= x[(c * n + a) * n + b] * sin(angle);
    }}
    y[(blockIdx.z * n + i) * n + j] = sqrt(re * re + im * im);
}}""", (1, 1, 5), (8, 8), [f64(5, 5, 5), f64(5, 5, 5), 5], lambda x, *_: {1: abs(np.fft.fftn(x))})

add("fft", "plane_over_one_length", f"""(const float *x, float2 *y, int n) {{
    {PLANE}
    if (i >= n || j >= n) return;
    float re = 0, im = 0;
    for (int a = 0; a < n; a++) for (int b = 0; b < n; b++) {{
        float angle = 2 * 3.14159265f * (i * a + j * b) / n;
        re += x[a * n + b] * cosf(angle); im -= x[a * n + b] * sinf(angle);
    }}
    y[i * n + j] = make_float2(re, im);
}}""", (1, 1), (16, 16), [real(10, 10), cplx(10, 10), 10], lambda x, *_: {1: np.fft.fft2(x)})

for operations, bins in (("rfft", 13), ("fft", 24), ("fft elementwise", 9)):
    add(operations, f"first_{bins}_bins", f"""(const float *x, float2 *y, int n, int bins) {{
    {LINE}
    if (i >= bins) return;
    float re = 0, im = 0;
    for (int t = 0; t < n; t++) {{ float s, c; sincospif(2.0f * (i * t % n) / n, &s, &c); re += x[row * n + t] * c; im -= x[row * n + t] * s; }}
    y[row * bins + i] = make_float2(re, im);
}}""", (1, 3), 32, [real(3, 24), cplx(3, bins), 24, bins], lambda x, y, n, bins: {1: np.fft.fft(x)[:, :bins]})

for name, operations, frequency, time, sign in (
    ("centred_frequencies", "fft", "i - n / 2", "t", "-"),
    ("centred_inverse", "elementwise ifft elementwise", "i - n / 2", "t - n / 2", ""),
    ("other_origins", "elementwise fft elementwise", "i - 3", "t - 5", "-"),
):
    add(operations, name, f"""(const float2 *x, float2 *y, int n) {{
    {LINE}
    if (i >= n) return;
    float2 s = {{0, 0}};
    for (int t = 0; t < n; t++) {{
        float angle = {sign}6.2831853f * ({frequency}) * ({time}) / n;
        s = cuCaddf(s, cuCmulf(x[row * n + t], make_float2(cosf(angle), sinf(angle))));
    }}
    y[row * n + i] = s;
}}""", (1, 3), 32, [cplx(3, 21), cplx(3, 21), 21],
        lambda x, *_, f=FIRST[frequency], t=FIRST[time], turn=(-2j if sign else 2j) * np.pi / 21: {1: x @ np.exp(turn * np.outer(np.arange(21) + t, np.arange(21) + f))})

add("ifft", "real_part_of_inverse", f"""(const float2 *x, float *y, int n) {{
    {LINE}
    if (i >= n) return;
    float s = 0;
    for (int k = 0; k < n; k++) s += x[k].x * cosf(6.2831853f * k * i / n) - x[k].y * sinf(6.2831853f * k * i / n);
    y[i] = s / n;
}}""", 1, 32, [cplx(20), real(20), 20], lambda x, *_: {1: np.fft.ifft(x).real})

ROW = "int row = blockIdx.x * blockDim.x + threadIdx.x; if (row >= rows) return; const float *p = x + row * n; float *q = y + row * n;"
for name, operations, loop, formula in (
    ("inclusive", "fused", "float s = 0; for (int t = 0; t < n; t++) { s += p[t]; q[t] = s; }", lambda x: x.cumsum(1)),
    ("exclusive", "fused", "float s = 0; for (int t = 0; t < n; t++) { q[t] = s; s += p[t]; }", lambda x: x.cumsum(1) - x),
    ("backwards", "fused", "float s = 1; for (int t = n - 1; t >= 0; t--) q[t] = s += p[t];", lambda x: 1 + x[:, ::-1].cumsum(1)[:, ::-1]),
    ("mean_square", "fused", "float s = 0; for (int t = 0; t < n; t++) { s += p[t] * p[t]; q[t] = s / (t + 1); }", lambda x: (x * x).cumsum(1) / np.arange(1, 101)),
    ("maximum", "fused", "float s = -1e30f; for (int t = 0; t < n; t++) q[t] = s = fmaxf(s, p[t]);", lambda x: np.maximum.accumulate(x, 1)),
    ("anew", "fused", "for (int t = 0; t < n; t++) { float s = 0; for (int k = t; k < n; k++) s += p[k]; q[t] = s; }", lambda x: x[:, ::-1].cumsum(1)[:, ::-1]),
    ("ahead", "einsum fused", "for (int t = 0; t < n; t++) { float s = 0; for (int k = 0; k < n; k++) if (k <= t + 5) s += p[k]; q[t] = s; }", lambda x: x.cumsum(1)[:, np.minimum(np.arange(100) + 5, 99)]),
    ("window", "fused", "float s = 0; for (int t = 0; t < n; t++) { s += p[t]; if (t >= 7) s -= p[t - 7]; q[t] = s; }", lambda x: lags(x, np.ones(7), -6)),
):
    add(operations, f"running_{name}", f"(const float *x, float *y, int rows, int n) {{\n    {ROW}\n    {loop}\n}}",
        1, 8, [real(5, 100), real(5, 100), 5, 100], lambda x, *_, formula=formula: {1: formula(x)})

add("fused", "running_columns_in_place", """(int *x, int rows, int n) {
    int j = blockIdx.x * blockDim.x + threadIdx.x, s = 0;
    if (j < n) for (int i = 0; i < rows; i++) { int here = x[i * n + j]; x[i * n + j] = s; s += here; }
}""", 1, 32, [ints(90, 20), 90, 20], lambda x, *_: {0: x.cumsum(0) - x})

add("fused fused", "summed_areas", f"""(const unsigned char *x, int *y, int n) {{
    {PLANE}
    if (i >= n || j >= n) return;
    int s = 0;
    for (int a = 0; a <= i; a++) for (int b = 0; b <= j; b++) s += x[a * n + b];
    y[i * n + j] = s;
}}""", (2, 2), (16, 16), [u8(30, 30), ints(30, 30), 30], lambda x, *_: {1: x.cumsum(0).cumsum(1)})

add("einsum", "tree_of_bytes", """(const unsigned char *x, int *y, int n) {
    __shared__ unsigned char s[128];
    int t = threadIdx.x;
    s[t] = x[blockIdx.x * n + t];
    __syncthreads();
    for (int gap = 64; gap; gap /= 2) { if (t < gap) s[t] += s[t + gap]; __syncthreads(); }
    if (t == 0) y[blockIdx.x] = s[0];
}""", 3, 128, [u8(3, 130), ints(3), 130], lambda x, *_: {1: x[:, :128].sum(1) % 256})
# fmt: on
