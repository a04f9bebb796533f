"""A rewrite does no work that its kernel did not: no copy, no second reading, no idle test."""

import numpy as np
import pytest

import blasify
from blasify import backends
from blasify.arrays.views import untouched
from blasify.backends.cuda.kernels import kernel_for
from blasify.lift.calls import domains
from blasify.lift.calls.runner import Binder, Runner
from blasify.lift.calls.scheduling import rewrite_for
from blasify.lift.symbolic import terms
from blasify.steps.stencils import Stencil
from blasify.steps.sweeps import Sweep
from tests.rewrite.other_sizes import by_interpreter
from tests.rewrite.support import assert_buffers, launched
from tests.support import emulator

HEAD = """__global__ void f(float *x, float *h, float *y, int n, int m) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    %s
}"""
BODIES = {
    "reversal": "if (i < n / 2) { float t = x[i]; x[i] = x[n - 1 - i]; x[n - 1 - i] = t; }",
    "halves": "if (i < n / 2) { float t = x[i]; x[i] = 2 * x[i + n / 2]; x[i + n / 2] = 2 * t; }",
    "quadrants": """int row = i / m, a = row * m + i % m, b = (row + n / m / 2) * m + (i + m / 2) % m;
        if (row < n / m / 2) { float t = x[a]; x[a] = x[b]; x[b] = t; }""",
    "moments": """if (i >= n) return;
        float s = 0, q = 0;
        for (int k = 0; k < m; k++) {
            float re = x[2 * (k * n + i)], im = x[2 * (k * n + i) + 1], p = re * re + im * im;
            s += p, q += p * p;
        }
        y[i] = s, h[i] = q / (s * s);""",
    "two_correlations": """if (i >= m) return;
        float s = 0;
        for (int k = 0; k + i < n; k++) s += x[k] * x[k + i] + x[k] * x[n + k + i];
        y[i] = s;""",
    "flat_edges": """if (i >= n) return;
        float s = 0;
        for (int a = 0; a < 3; a++) for (int b = 0; b < 3; b++) {
            int at = i + (a - 1) * m + 3 * (b - 1);
            if (at > 0 && at < n) s += x[at] * h[3 * a + b];
        }
        y[i] = s;""",
    "preloaded": """if (i >= n) return;
        float s = 0, first = x[i];
        for (int k = 0; k < m; k++) s += h[k] * (k == 0 ? first : x[i + k]);
        y[i] = s;""",
    "preloaded_another": """if (i >= n) return;
        float s = 0, first = x[i + 1];
        for (int k = 0; k < m; k++) s += h[k] * (k == 0 ? first : x[i + k]);
        y[i] = s;""",
    "used_by_block": """__shared__ float kept[64];
        float least = 1e30f;
        for (int c = 0; c < m; c++) {
            float s = 0;
            for (int k = 0; k < 12; k++) { float d = x[k * n + i] - h[k * m + c]; s += d * d; }
            least = fminf(least, s);
        }
        kept[threadIdx.x] = fabsf(y[i] - least), y[i] = least;
        __syncthreads();
        if (threadIdx.x) return;
        float s = 0;
        for (int t = 0; t < 64; t++) s += kept[t];
        y[n + blockIdx.x] = s;""",
    "phases": """if (i >= 2 * n) return;
        float s = 0;
        for (int k = 0; k < m; k++) s += x[i / 2 * 3 + k] * h[i % 2 * m + k];
        y[i] = s;""",
    "waves": """if (i >= n) return;
        float c = 0, s = 0, sine, cosine;
        for (int k = 0; k < m; k++) { sincosf(x[i] * h[k], &sine, &cosine); c += cosine, s += sine * h[k]; }
        y[i] = c * s;""",
}


def launch(name, n, m, make):
    threads = 2 * n if name == "phases" else n
    return (-(-threads // 64), 1, 1), (64, 1, 1), [*make((3, 2 * n * max(m, 12))), n, m], 0


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.parametrize("library", ["numpy", "cupy"], indirect=True)
def test_it_is_right(name, library, rng):
    kernel = blasify.rewrite(HEAD % BODIES[name])
    for n, m in (320, 20), (192, 12):
        call = launch(name, n, m, lambda shape: rng.standard_normal(shape, np.float32))
        after = launched(kernel, *call, library)
        assert_buffers(after, call[2], dict(enumerate(by_interpreter(kernel, call))))


@pytest.fixture
def steps(monkeypatch):
    """Gives an H100's steps for a large launch."""
    monkeypatch.setitem(backends._devices, backends.HOST, emulator.H100Plans())

    @terms.scope()
    def find(name, n=1 << 20, m=32):
        lowered = blasify.rewrite(HEAD % BODIES[name])._first
        given = lowered.read(*launch(name, n, m, lambda shape: untouched(shape, np.dtype("f4"))))
        rewrite = rewrite_for(lowered.kernel, given.launch)
        general = domains.generalise(rewrite)
        runner = Runner(general.calls if general else domains.for_one_launch(rewrite))
        plans = Binder(runner, given.launch, given.kind, given.device).plans()
        return [step for _, plan, _ in plans for step in plan.steps]

    return find


@pytest.mark.parametrize("name", ["reversal", "halves", "quadrants"])
def test_an_exchange_in_place_makes_no_copy(name, steps):
    assert all(isinstance(step, Sweep) for step in steps(name))
    assert sum(out.size for step in steps(name) for out in step.work.outs) == 1 << 20


def test_sums_of_the_parts_of_complex_numbers_read_them_once(steps):
    (step,) = steps("moments")
    assert isinstance(step, Sweep) and not step.threads_along_terms


def test_two_correlations_in_one_sum_are_transforms(steps):
    assert any(
        "Fft" in str(step) or "Filter" in str(step) for step in steps("two_correlations", m=512)
    )


def test_the_middle_of_a_flat_stencil_tests_no_index(steps):
    middle = max(steps("flat_edges"), key=lambda step: getattr(step, "work", step).out.size)
    assert "where" not in str(middle)


def test_a_register_that_was_loaded_before_the_loop_is_part_of_the_filter(steps):
    assert [type(step) for step in steps("preloaded")] == [Stencil]


def test_a_sum_that_a_block_uses_too_is_taken_once_and_in_vectors(steps):
    (distances,) = [step for step in steps("used_by_block") if " over [12]" in str(step)]
    assert distances.vector == 4 and distances.row_axis


def test_a_thread_takes_all_the_phases_of_a_filter(steps):
    (step,) = steps("phases")
    assert step.row_axis and step.rows == step.work.shape[0] == 2


def test_a_sine_and_a_cosine_of_one_angle_are_made_together(steps):
    source = kernel_for(steps("waves")[0]).source
    assert "op::cis(" in source and "op::sin(" not in source and "op::cos(" not in source
