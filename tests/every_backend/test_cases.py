import numpy as np
import pytest

import blasify
from tests.support.cases import CASES
from tests.support.places import assert_agrees, get, poisoned
from tests.support.plans import each_plan, naming

MOST_PLANS = {"numpy": 12, "h100_plans": 40, "emulated": 8, "cupy": 6, "torch": 1}


@pytest.mark.parametrize("name", CASES)
def test_every_plan_gives_the_reference(name, place, rng):
    operation, arguments, options = CASES[name](rng)
    expected = getattr(blasify.reference, operation)(*arguments, **options)
    placed = [place.put(argument) for argument in arguments]
    inputs = [x for x in placed if blasify.arrays.is_array(x)]
    before = [get(x) for x in inputs]

    def call():
        out = place.put(poisoned(np.shape(expected), expected.dtype))
        assert getattr(blasify, operation)(*placed, out=out, **options) is out
        return out

    # A block FFT takes seconds to build.
    slow = place.is_gpu and operation in ("fft_filter", "pulse_compress")
    for result, plan in each_plan(call, min(MOST_PLANS[place.name], 3 if slow else 99)):
        with naming(plan):
            assert_agrees(result, expected)
    assert_agrees(getattr(blasify, operation)(*placed, **options), expected)
    for x, old in zip(inputs, before, strict=True):
        assert get(x).tobytes() == old.tobytes()
