"""Pickled plans: those of a release load, and new ones name nothing private."""

import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest

import blasify
from tests.cpu.stored_plans import CALLS, A, plans


def check(planned, name):
    operation, args, options = CALLS[name]
    operands = args[isinstance(args[0], str) or callable(args[0]) :]
    expected = getattr(blasify, operation)(*args, **options)
    assert str(planned) == str(plans()[name])
    np.testing.assert_array_equal(planned(*operands), expected, strict=True)


@pytest.mark.parametrize("name", CALLS)
def test_a_released_pickle_loads_and_pickles_again(name):
    stored = Path(__file__).with_name("stored") / "plans-0.1.0.pickle"
    planned = pickle.loads(stored.read_bytes())[name]
    check(pickle.loads(pickle.dumps(planned)), name)
    check(planned, name)


def computed_operands():
    return blasify.iota(A.shape), blasify.view(A, A.shape, start=-3, padded=True)


def test_a_new_pickle_names_only_public_functions():
    flushing = blasify.plan(blasify.elementwise, blasify.ftz(np.add), *computed_operands())
    content = pickle.dumps([plans(), flushing], 2)
    names = {name for code, name, _ in pickletools.genops(content) if code.name == "GLOBAL"}
    ours = {name for name in names if name.startswith("blasify")}
    assert {"blasify plan", "blasify ftz"} < ours <= {f"blasify {name}" for name in blasify.__all__}


def test_a_plan_of_computed_operands_pickles():
    operands = computed_operands()
    planned = blasify.plan(blasify.elementwise, blasify.ftz(np.add), *operands)
    copy = pickle.loads(pickle.dumps(planned))
    np.testing.assert_array_equal(copy(*operands), np.add(*map(np.asarray, operands)))


def test_a_plan_of_tensors_pickles():
    x = pytest.importorskip("torch").arange(6.0)
    copy = pickle.loads(pickle.dumps(blasify.plan(blasify.elementwise, np.add, x, x)))
    assert copy(x, x).tolist() == [0, 2, 4, 6, 8, 10]


def test_a_recipe_of_a_later_format_is_refused():
    _, (recipe,) = plans()["named"].__reduce__()
    with pytest.raises(ValueError, match="format 2"):
        blasify.plan({**recipe, "format": 2})
