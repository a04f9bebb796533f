"""Every kernel of the corpus is rewritten and right, or, where that is allowed, refused."""

import copy
import json
import re
from pathlib import Path

import numpy as np
import pytest

import blasify
from tests.kernels.cases import CASES, SHARED, shared_cases
from tests.kernels.held_out import HELD_OUT
from tests.rewrite.support import assert_buffers, launched

ALL = {**shared_cases(), **CASES, **HELD_OUT}
# Each kernel's number of calls, or "refused". Change an entry only when the change is meant.
OUTCOMES = json.loads(Path(__file__).with_name("outcomes.json").read_text())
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
        assert OUTCOMES[name] == "refused", error
        assert error.line and error.text in case.source
        assert "on random data" not in error.reason, "the analysis should have refused it"
        assert expected is not None or any(hazard in error.reason for hazard in HAZARDS)
        return
    assert expected is not None, "it races or leaves its buffers"
    text = kernel.to_python(grid, block, args, case.shared_bytes) if library == "numpy" else ""
    assert_buffers(after, args, expected)
    if library == "numpy":
        assert len(re.findall(r"\bout=|np.fft.fft", text)) == OUTCOMES[name]
        exec(text, module := {})
        kept = copy.deepcopy(args)
        with np.errstate(all="ignore"):
            module[case.kernel.split("<")[0].split("::")[-1]](*kept)
        for first, second in zip(after, kept, strict=True):
            np.testing.assert_array_equal(first, second)
