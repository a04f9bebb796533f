"""Forward and back substitution, which become triangular systems."""

import copy

import numpy as np
import pytest

import blasify
from blasify.lift.effects.assignments import effect_of
from blasify.lift.symbolic import terms
from tests.rewrite.other_sizes import by_interpreter
from tests.rewrite.support import assert_buffers, kept, launched

N, SIDES = 70, 5  # too long to unroll
HEAD = "#define A(r, c) a[(r) * n + (c)]\n"
ARGUMENTS = "(const float *a, float *b, float *x, int n, int m)"
THREADS = (
    f"""{HEAD}__global__ void f{ARGUMENTS} {{
    if (threadIdx.x >= m) return;
    b += threadIdx.x * n; x += threadIdx.x * n; %s }}""",
    1,
    8,
)
BLOCKS = (
    f"""{HEAD}__global__ void f{ARGUMENTS} {{
    int t = threadIdx.x; b += blockIdx.x * n; %s }}""",
    SIDES,
    96,
)
PLAIN = f"{HEAD}void f{ARGUMENTS} {{ %s }}", 1, 1
UP, DOWN = "for (int r = 0; r < n; r++)", "for (int r = n - 1; r >= 0; r--)"
LEFT, RIGHT = "for (int c = 0; c < r; c++)", "for (int c = r + 1; c < n; c++)"
EACH = "for (int j = 0; j < m; j++)"
OVER = "x[r] = s / A(r, r);"
SOLVES = {
    "forward": (THREADS, f"{UP} {{ float s = b[r]; {LEFT} s -= A(r, c) * x[c]; {OVER} }}"),
    "back, in place": (
        THREADS,
        f"{DOWN} {{ float s = 0; {RIGHT} s += A(r, c) * b[c]; b[r] = (b[r] - s) / A(r, r); }}",
    ),
    "unit, from the second row": (
        THREADS,
        f"for (int r = 1; r < n; r++) {LEFT} b[r] -= b[c] * A(r, c);",
    ),
    "transposed and scaled": (
        THREADS,
        f"{UP} {{ x[r] = 2 * b[r]; {LEFT} x[r] = fmaf(-A(c, r), x[c], x[r]); x[r] *= 1 / A(r, r); }}",
    ),
    "summed backwards in double": (
        THREADS,
        f"{UP} {{ double s = b[r]; for (int c = r - 1; c >= 0; c--) s -= A(r, c) * x[c]; {OVER} }}",
    ),
    "over-relaxation": (
        THREADS,
        f"{UP} {{ float s = b[r]; for (int c = 0; c < n; c++) if (c != r) s -= A(r, c) * x[c];"
        "x[r] = 1.25f * s / A(r, r) - 0.25f * x[r]; }",
    ),
    "with a Cholesky factor": (
        THREADS,
        f"float y[{N}]; {UP} {{ float s = b[r]; {LEFT} s -= A(r, c) * y[c]; y[r] = s / A(r, r); }}"
        f"{DOWN} {{ float s = y[r]; {RIGHT} s -= A(c, r) * x[c]; {OVER} }}",
    ),
    "by columns": (THREADS, f"{DOWN} {{ x[r] = b[r] / A(r, r); {LEFT} b[c] -= x[r] * A(c, r); }}"),
    "unit, by columns": (
        THREADS,
        f"for (int r = 0; r < n - 1; r++) {RIGHT} b[c] -= A(c, r) * b[r];",
    ),
    "sides inside rows": (
        PLAIN,
        f"{UP} {{ {LEFT} {EACH} b[r * m + j] -= A(r, c) * b[c * m + j]; {EACH} b[r * m + j] /= A(r, r); }}",
    ),
    "sides inside columns": (
        PLAIN,
        f"{UP} {{ {EACH} b[r * m + j] /= A(r, r); {RIGHT} {EACH} b[c * m + j] -= A(c, r) * b[r * m + j]; }}",
    ),
    "a thread for each row": (
        BLOCKS,
        f"{UP} {{ if (t == r) b[r] /= A(r, r); __syncthreads();"
        "if (t > r && t < n) b[t] -= A(t, r) * b[r]; __syncthreads(); }",
    ),
}
NEAR_MISSES = [
    (THREADS, f"{UP} {{ float s = b[r]; {LEFT} s -= A(r, c) * x[c] * x[c]; {OVER} }}"),
    (THREADS, f"{UP} {{ float s = b[r]; {LEFT} s -= A(r, c) * (int)x[c]; {OVER} }}"),
    (THREADS, f"{UP} {{ float s = b[r]; {LEFT} if (c % 2) s -= A(r, c) * x[c]; {OVER} }}"),
    (THREADS, f"{UP} {{ float s = b[r]; {LEFT} s -= A(r, c) * x[c]; x[r] = fmaxf(s, 0); }}"),
    (THREADS, f"{UP} {{ float s = b[r]; {LEFT} s -= A(r, c) * x[c]; x[r] = A(r, r) / s; }}"),
    (THREADS, f"{UP} {{ float s = b[r]; {LEFT} s -= A(r, c) * x[c]; if (r != 9) {OVER} }}"),
    (THREADS, f"{UP} {{ {RIGHT} b[c] = 0.5f * b[c] - A(c, r) * b[r]; }}"),
    (THREADS, f"{UP} {{ {RIGHT} b[c] -= A(c, r) * b[r] + 1; }}"),
    (THREADS, f"{UP} for (int c = 0; c < n; c++) if (c != r) b[c] -= A(c, r) * b[r];"),
    (THREADS, f"{UP} {{ x[r] = b[n - 1]; {RIGHT} b[c] -= A(c, r) * b[r]; }}"),
    (PLAIN, f"{UP} {EACH} {LEFT} b[r * m + j] -= A(r, c) * b[c * m + m - 1 - j];"),
]


def posed(form, body, rng):
    source, grid, block = form
    a = rng.standard_normal((N, N), np.float32) / 12 + np.diag(rng.uniform(2, 3, N).astype("f"))
    args = [a.ravel(), *rng.standard_normal((2, N * SIDES), np.float32), N, SIDES]
    return blasify.rewrite(source % body), ((grid, 1, 1), (block, 1, 1), args, 0)


@pytest.mark.parametrize("name", SOLVES)
@terms.scope()
def test_a_substitution_is_a_triangular_system(name, rng):
    kernel, call = posed(*SOLVES[name], rng)
    effect = effect_of(kernel._first.kernel, kernel._first.read(*call).launch)
    systems = terms.find([x.value for x in effect.assignments], terms.System)
    assert len(systems) == 1 + ("Cholesky" in name)
    assert systems[-1].is_unit == ("unit" in name)
    assert systems[-1].is_lower == (DOWN not in SOLVES[name][1])


@pytest.mark.parametrize("name", SOLVES)
@pytest.mark.parametrize("library", ["numpy", "cupy"], indirect=True)
def test_it_runs_as_solve_triangular(name, library, rng):
    kernel, call = posed(*SOLVES[name], rng)
    after = launched(kernel, *call, library)
    assert_buffers(after, call[2], dict(enumerate(by_interpreter(kernel, call))))
    if library == "numpy":
        assert kernel.explain(*call).count("blasify.solve_triangular(") == 1 + ("Cholesky" in name)
        args = copy.deepcopy(call[2])
        kept(kernel, *call)(*args)
        np.testing.assert_equal(args, list(after))


@pytest.mark.parametrize(("form", "body"), NEAR_MISSES)
def test_a_near_miss_is_refused(form, body, rng):
    kernel, call = posed(form, body, rng)
    with pytest.raises(blasify.CannotRewrite, match="earlier pass"):
        kernel(*call)
