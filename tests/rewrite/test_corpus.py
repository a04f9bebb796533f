"""Every kernel of the corpus is rewritten and right, or, where that is allowed, refused."""

import copy

import numpy as np
import pytest

import blasify
from tests.kernels.cases import CASES, SHARED, shared_cases
from tests.kernels.held_out import HELD_OUT
from tests.rewrite.support import assert_buffers, launched

ALL = {**shared_cases(), **CASES, **HELD_OUT}
# What docs/rewrite.md lists as not understood. They must be refused, and are never wrong.
BEYOND = {
    "dft_shared_twiddles",
    "gelu_backward_packed",
    "marching_star",
    "reduce_many_each",
    "sgemm_two_buffers",
    "transposeDiagonal",
}
HAZARDS = "data race", "out of bounds", "nothing has been stored"


def test_the_shared_kernels_are_among_them():
    if not SHARED.exists():
        pytest.skip("../shared/kernels is absent")
    assert sum(case.must_lift for case in shared_cases().values()) >= 30


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("library", ["numpy", "cupy"], indirect=True)
def test_kernel(name, library, rng):
    case = ALL[name]
    grid, block, args = case.make(rng)
    expected = case.expect(copy.deepcopy(args))
    try:
        kernel = blasify.rewrite(case.source, case.kernel)
        after = launched(kernel, grid, block, args, case.shared_bytes, library)
    except blasify.CannotRewrite as error:
        assert not case.must_lift or name in BEYOND, error
        assert error.line and error.text in case.source
        assert "on random data" not in error.reason, "the analysis should have refused it"
        assert expected is not None or any(hazard in error.reason for hazard in HAZARDS)
        return
    assert expected is not None, "it races or leaves its buffers"
    assert name not in BEYOND, "it is understood now"
    assert_buffers(after, args, expected)
    if library == "numpy":
        module = {}
        exec(kernel.to_python(grid, block, args, case.shared_bytes), module)
        kept = copy.deepcopy(args)
        with np.errstate(all="ignore"):
            module[case.kernel.split("<")[0].split("::")[-1]](*kept)
        for first, second in zip(after, kept, strict=True):
            np.testing.assert_array_equal(first, second)
