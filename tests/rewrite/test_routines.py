"""Each kernel of `tests/kernels/routines.py` reaches its routine, and is right at other sizes."""

import copy
import re

import numpy as np
import pytest

import blasify
from blasify import backends
from blasify.lift.calls import correlation, domains
from blasify.lift.calls.runner import Binder, Runner
from blasify.lift.calls.scheduling import rewrite_for
from blasify.lift.symbolic import terms
from tests.kernels.routines import ROUTINES
from tests.rewrite.support import assert_buffers, launched
from tests.rewrite.test_corpus import kept_outcome
from tests.support import emulator

# Their sizes are tied to each other or to the grid, in ways that no drawn launch keeps.
ONE_SIZE = (
    "box_of_a_volume",
    "layer_1_1",
    "volume_magnitude",
    "first_13_bins",
)
CALL = re.compile(r"^  (?:blasify|np)\.(?!view|empty|ftz)(\w+)\(", re.MULTILINE)


@pytest.fixture(autouse=True)
def transforms_at_small_sizes(monkeypatch):
    monkeypatch.setattr(correlation, "_LEAST_WORK", 0)


@pytest.mark.parametrize("name", ROUTINES)
@pytest.mark.parametrize("library", ["numpy", "cupy"], indirect=True)
def test_it_reaches_the_routine(name, library, rng):
    case, operations = ROUTINES[name]
    grid, block, args = case.make(rng)
    kernel = blasify.rewrite(case.source, case.kernel)
    after = launched(kernel, grid, block, args, 0, library)
    assert_buffers(after, args, case.expect(copy.deepcopy(args)))
    if library == "numpy":
        text = kernel.explain(grid, block, args)
        assert CALL.findall(text) == operations, text
        outcome = kept_outcome(kernel, (grid, block, args, 0), after, rng)
        assert outcome.endswith("other sizes") == (name not in ONE_SIZE)


def test_a_long_filter_before_a_threshold_is_summed_directly_on_a_gpu(monkeypatch):
    monkeypatch.setitem(backends._devices, backends.HOST, emulator.H100Plans())
    source = """__global__ void f(const float *x, const float *h, float *y, int n, int m) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        float s = 0;
        for (int k = 0; k < m; k++) if (i + k >= m / 2 && i + k - m / 2 < n) s += x[i + k - m / 2] * h[k];
        y[i] = %s;
    }"""
    args = *np.zeros((3, 1 << 20), np.float32), 1 << 20, 5001

    @terms.scope()
    def steps(result):
        lowered = blasify.rewrite(source % result)._first
        given = lowered.read(4096, 256, args, 0)
        runner = Runner(domains.for_one_launch(rewrite_for(lowered.kernel, given.launch)))
        return " ".join(Binder(runner, given.launch, given.kind, given.device).describe())

    smooth, sharp = steps("s"), steps("s > 0")
    assert "cuFFT" in smooth and "cuFFT" not in sharp and "Stencil" in sharp


def test_the_search_for_routines_among_many_sums_counts_towards_the_limit():
    sums = "".join(f"y[0] *= total(x + {3 * n * n}, {70 + n});" for n in range(140))
    source = f"""__device__ float total(const float *x, int n) {{
        float s = 0; for (int k = 0; k < n; k++) s += x[k]; return s;
    }}
    __global__ void f(const float *x, float *y) {{ {sums} }}"""
    with pytest.raises(blasify.CannotRewrite, match="more steps"):
        blasify.rewrite(source)(1, 1, (np.zeros(60_000, np.float32), np.zeros(1, np.float32)))
