"""Every kernel of the corpus is rewritten and right, or, where that is allowed, refused."""

import copy
import inspect
import json
import re
from pathlib import Path

import numpy as np
import pytest

import blasify
from tests.kernels.cases import CASES, SHARED, shared_cases
from tests.kernels.held_out import HELD_OUT
from tests.rewrite import other_sizes
from tests.rewrite.support import assert_buffers, launched

ALL = {**shared_cases(), **CASES, **HELD_OUT}
# "refused", or each kernel's calls and whether its kept module runs at other sizes.
# Change an entry only when the change is meant.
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
    assert OUTCOMES[name] != "refused", "it is understood now"
    assert_buffers(after, args, expected)
    if library == "numpy":
        call = grid, block, args, case.shared_bytes
        assert OUTCOMES[name] == kept_outcome(kernel, call, after, rng)


def kept_outcome(kernel, call, after, rng):
    """Asserts that its module does what the runner did, and at other sizes is right or raises."""
    text = kernel.to_python(*call)
    exec(text, module := {})
    function, kept = module[kernel.name.split("<")[0].split("::")[-1]], copy.deepcopy(call[2])
    with np.errstate(all="ignore"):
        function(*kept)
    for first, second in zip(after, kept, strict=True):
        np.testing.assert_array_equal(first, second)
    launch, served = kernel._first.read(*call).launch, []
    for other in other_sizes.launches(kernel, call, rng):
        wanted = dict(enumerate(other_sizes.by_interpreter(kernel, other)))
        options = zip(("grid_x", "grid_y", "grid_z"), other[0], strict=True)
        options = {x: size for x, size in options if x in inspect.signature(function).parameters}
        kept = copy.deepcopy(other[2])
        try:
            with np.errstate(all="ignore"):
                function(*kept, **options)
        except ValueError as error:
            assert "holds only" in str(error)
            wanted = {}
        served.append(bool(wanted))
        assert_buffers(kept, other[2], wanted)
    sizes = "other sizes" if any(served) else "one size" if served else "no other launch"
    sizes = sizes if other_sizes.integers_of(launch) else "no sizes"
    count = len(re.findall(r"\bout=", text))
    return f"{count} calls, {sizes}"


def test_most_kept_modules_serve_other_sizes():
    sized = [x for x in OUTCOMES.values() if x.endswith(("other sizes", "one size"))]
    assert sum(x.endswith("other sizes") for x in sized) >= 0.8 * len(sized) > 150
