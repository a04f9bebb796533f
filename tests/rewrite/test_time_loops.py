"""A plain function's time loop stays a loop, round passes that are each rewritten."""

import copy
import pickle

import numpy as np
import pytest

import blasify
from blasify.commands import main
from tests.rewrite.support import kept, launched

SMOOTH = (
    "for (int i = 1; i < n - 1; i++) {0}[i] = 0.25f * ({1}[i - 1] + {1}[i + 1]) + 0.5f * {1}[i];"
)
A_TO_B, B_TO_A = SMOOTH.format("b", "a"), SMOOTH.format("a", "b")
SWAP = "float *held = a; a = b; b = held;"
# The bodies of f(a, b, c, n, steps), where `a` and `b` have 2 * n elements, and `c` has n * steps.
LOOPS = {
    "two passes": f"for (int t = 0; t < steps; t++) {{ {A_TO_B} {B_TO_A} }}",
    "counting down": f"if (n < 3) return; while (steps--) {{ {A_TO_B} {B_TO_A} }}",
    "two at a time": "for (long t = 1; t <= steps; t += 2) {{ smooth(b, a, n); smooth(a, b, n); }}",
    "copied back": f"for (int t = 0; t < steps; t++) {{ {A_TO_B} memcpy(a, b, n * sizeof *a); }}",
    "swapped": f"""for (int t = 0; t < steps; t++) {{ {A_TO_B} {SWAP} }}
        for (int i = 0; i < n; i++) c[i] = a[i];""",
    "a clock, in an if": f"""float now = 0;
        if (n > 2) for (int t = 0; t < steps; t++, now += 0.125f) {{ a[0] = sinf(now); {A_TO_B} {SWAP} }}""",
    "rows swapped": """int m = n / 3;
        float (*u)[m] = (float (*)[m])a;
        float (*v)[m] = (float (*)[m])b;
        for (int t = 0; t < steps; t++) {
            for (int i = 1; i < 5; i++) for (int j = 1; j < m; j++) v[i][j] = 0.5f * (u[i - 1][j] + u[i][j - 1]);
            float (*held)[m] = u; u = v; v = held;
        }""",
    "three levels": """for (int t = 0; t < steps; t++) {
            for (int i = 1; i < n - 1; i++) c[i] = 0.5f * (b[i - 1] + b[i + 1]) - 0.5f * a[i];
            float *oldest = a; a = b; b = c; c = oldest;
        }""",
    "halves of one array": f"""for (int t = 0; t < steps; t++) {{
            float *from = a + t % 2 * n, *to = a + (t + 1) % 2 * n;
            {SMOOTH.format("to", "from")}
        }}""",
    "a flag": f"""int side = 0;
        for (int t = 0; t < steps; t++, side = 1 - side) if (side) {{ {B_TO_A} }} else {{ {A_TO_B} }}""",
    "a source and a probe": f"""int i, t;
        const float gain = 1.0f / n;
        for (i = 0; i < n; i++) b[i] = 0;
        for (t = 0; t < steps; t++) {{
            a[0] = gain * c[t] + sinf(0.1f * t);
            {A_TO_B} {B_TO_A}
            c[steps + t] = a[n / 2];
        }}""",
    "every level kept": """for (int t = 1; t < steps; t++)
            for (int i = 1; i < n; i++) c[t * n + i] = 0.5f * (c[t * n - n + i] + c[t * n - n + i - 1]);""",
    "normalised": """float weights[2] = {0.75f, c[0]};
        for (int t = 0; t < steps; t++) {
            float sum = 0;
            for (int i = 1; i < n; i++) b[i] = weights[0] * a[i] + weights[1] * a[i - 1];
            for (int i = 1; i < n; i++) sum += b[i] * b[i];
            for (int i = 1; i < n; i++) a[i] = b[i] / sqrtf(sum);
        }""",
    "local scratch": f"""float next[n];
        for (int t = 0; t < steps; t++) {{
            {SMOOTH.format("next", "a")}
            for (int i = 1; i < n - 1; i++) a[i] = next[i];
            b[0] += a[1];
        }}""",
}
SCALED = "for (int i = 1; i < n; i++) a[i] = w * b[i - 1];"
# Something other than the buffers carries data from step to step, or the steps differ.
NEAR_MISSES = {
    "carried data": f"float w = 1; for (int t = 0; t < steps; t++) {{ {A_TO_B} {SCALED} w = b[3]; }}",
    "read before": f"float w = a[5]; for (int t = 0; t < steps; t++) {{ {A_TO_B} {SCALED} }}",
    "decay": f"float w = 1; for (int t = 0; t < steps; t++) {{ {A_TO_B} {SCALED} w = w * w - 0.3f; }}",
    "local state": f"""float state[2] = {{0.5f, 1}}, first = state[0];
        for (int t = 0; t < steps; t++) {{
            float w = first * state[1]; {A_TO_B} {SCALED} state[1] = b[2];
        }}""",
    "convergence": f"for (int t = 0; t < steps; t++) {{ {A_TO_B} if (b[4] > 0.5f) break; {B_TO_A} }}",
    "once": f"for (int t = 0; t < steps; t++) {{ {A_TO_B} if (t != 70) {{ {B_TO_A} }} }}",
    "index kept": f"""int i = 0;
        for (int t = 0; t < steps; t++) {{ c[i] += 1; for (i = 1; i < n; i++) b[i] = a[i - 1]; {B_TO_A} }}""",
}


def rewritten(body):
    return blasify.rewrite(
        f"""static void smooth(float *b, const float *a, int n) {{ {A_TO_B} }}
        void f(float *a, float *b, float *c, int n, int steps) {{ {body} }}""",
        "f",
    )


def arguments(n, steps):
    rng = np.random.default_rng(n)
    return [*(rng.random(x, np.float32) for x in (2 * n, 2 * n, n * max(steps, 2))), n, steps]


def interpreted(kernel, args):
    lowered, flat = kernel.specialise(args := copy.deepcopy(args))
    lowered.run_original(lowered.read(1, 1, flat, 0), flat)
    return args


def assert_same(got, wanted):
    for x, y in zip(got, wanted, strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", LOOPS)
def test_any_number_of_steps(name, library):
    kernel, first = rewritten(LOOPS[name]), arguments(70, 81)
    function = kept(kernel, 1, 1, first)
    for args in (first, arguments(9, 100), arguments(12, 2)):
        wanted = interpreted(kernel, args)
        assert_same(launched(kernel, 1, 1, args, library=library), wanted)
        function(*args)
        assert_same(args, wanted)


@pytest.mark.parametrize("steps", [0, 1, 12])
def test_few_steps_are_not_unrolled(steps):
    kernel, args = rewritten(LOOPS["swapped"]), arguments(70, steps)
    assert_same(launched(kernel, 1, 1, args), interpreted(kernel, args))
    assert kernel.to_python(1, 1, args).count("blasify.elementwise") == 4


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_are_refused_or_right(name):
    kernel, args = rewritten(NEAR_MISSES[name]), arguments(8, 80)
    wanted = interpreted(kernel, args)
    try:
        kernel(1, 1, args)
    except blasify.CannotRewrite:
        wanted = arguments(8, 80)
    assert_same(args, wanted)


def test_a_weight_that_a_pass_overwrites_is_read_once():
    kernel = rewritten(f"float w = c[1]; for (int t = 0; t < steps; t++) {{ {A_TO_B} {SCALED} }}")
    args = arguments(8, 80)
    assert_same(launched(kernel, 1, 1, args), interpreted(kernel, args))
    with pytest.raises(blasify.CannotRewrite):
        kernel(1, 1, (args[0], args[1], args[0], 8, 80))


def test_nothing_is_written_if_the_last_step_would_pass_a_buffer():
    kernel, args = rewritten(LOOPS["a source and a probe"]), arguments(70, 81)
    function, args[2] = kept(kernel, 1, 1, args), args[2][:161]
    before = copy.deepcopy(args)
    with pytest.raises(blasify.CannotRewrite, match="out of bounds"):
        kernel(1, 1, args)
    with pytest.raises(ValueError, match="holds only"):
        function(*args)
    assert_same(args, before)


def test_a_loop_that_is_a_sum_is_still_one_product():
    source = """void f(const float *x, float *sum, float *squares, int rows, int n) {
        for (int r = 0; r < rows; r++) {
            for (int i = 0; i < n; i++) sum[i] += x[r * n + i];
            for (int i = 0; i < n; i++) squares[i] += x[r * n + i] * x[r * n + i];
        }
    }"""
    args = *(np.ones(size, np.float32) for size in (90 * 70, 70, 70)), 90, 70
    assert "for step" not in blasify.rewrite(source).to_python(1, 1, args)


def test_a_grid_with_a_result():
    source = """double f(int range, int step, double u[range][range], double v[range][range]) {
        if (range < 3) return -1;
        for (int t = 0; t < step; t++) {
            for (int i = 1; i < range - 1; i++) for (int j = 1; j < range - 1; j++)
                v[i][j] = 0.25 * (u[i - 1][j] + u[i + 1][j] + u[i][j - 1] + u[i][j + 1]);
            for (int i = 1; i < range - 1; i++) for (int j = 1; j < range - 1; j++) u[i][j] = v[i][j];
        }
        double heat = 0;
        for (int i = 0; i < range; i++) heat += u[1][i];
        return heat;
    }"""
    kernel = pickle.loads(pickle.dumps(blasify.rewrite(source)))
    first, wanted = (np.random.default_rng(0).random((2, 70, 70)) for _ in range(2))
    for u in [wanted[0]] * 300:
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    text = kernel.explain(1, 1, (70, 300, *first))
    assert "of 300 steps" in text and "Pass 3, after the loop" in text
    for call in (kernel[1, 1], kept(kernel, 1, 1, (70, 300, *first))):
        got = first.copy()
        assert call(70, 300, *got) == pytest.approx(wanted[0, 1].sum())
        np.testing.assert_allclose(got[0], wanted[0])


def test_the_command_works_out_the_lengths(tmp_path, capsys):
    body = LOOPS["swapped"]
    (path := tmp_path / "f.c").write_text(
        f"void f(float *a, float *b, float *c, int n, int steps) {{ {body} }}"
    )
    assert main(["rewrite", str(path), "n=80", "steps=1000", "--device", "cpu"]) == 0
    printed = capsys.readouterr()
    assert "a=80 b=80 c=80" in printed.err and "for step in range(steps):" in printed.out
