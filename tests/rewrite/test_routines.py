"""Each kernel of `tests/kernels/routines.py` reaches its routine, and is right at other sizes."""

import copy
import re

import pytest

import blasify
from blasify.lift.calls import correlation
from tests.kernels.routines import ROUTINES
from tests.rewrite.support import assert_buffers, launched
from tests.rewrite.test_corpus import kept_outcome

# Their sizes are tied to each other or to the grid, in ways that no drawn launch keeps.
ONE_SIZE = (
    "box_of_a_volume",
    "layer_1_1",
    "layer_input_gradient",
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
