"""NumPy's own einsum tests, from its wheel, with blasify.einsum in the place of numpy.einsum."""

import inspect
import itertools

import numpy as np
import pytest

import blasify

theirs = pytest.importorskip("numpy._core.tests.test_einsum")

SKIPPED = {
    "test_einsum_errors": "mostly order=, casting= and dtype=; see test_bad_input.py",
    "test_einsum_specific_errors": "calls NumPy's C function for its exact messages",
    "test_einsum_views": "NumPy returns views of its input, and blasify new arrays",
    "test_output_order": "there is no order=: results are C-contiguous",
    "test_einsum_object_errors": "object arrays are not supported",
    "test_object_loop": "object arrays are not supported",
    "test_einsum_sums_object": "object arrays are not supported",
    "test_einsum_sums_longdouble": "GPUs have no long double",
    "test_einsum_sums_clongdouble": "GPUs have no long double",
}


def adapted(*args, out=None, dtype=None, casting="safe", order="K", optimize=False):
    """Turns NumPy's dtype= and its casts into out, which blasify lacks, into explicit casts."""
    if dtype is not None or out is not None:
        positions = range(1, len(args)) if isinstance(args[0], str) else range(0, len(args) - 1, 2)
        arrays = {position: np.asarray(args[position]) for position in positions}
        common = np.result_type(*arrays.values(), out) if dtype is None else dtype
        args = [
            arrays[i].astype(common, copy=False) if i in arrays else a for i, a in enumerate(args)
        ]
        if out is not None and out.dtype != common:
            out[...] = blasify.einsum(*args)
            return out
    # Many of the tests compare two of NumPy's paths, which here would be blasify with itself.
    expected = np.einsum(*args) if optimize else None
    result = blasify.einsum(*args, out=out)
    if optimize and np.result_type(result) == np.float64:
        np.testing.assert_allclose(result, expected, rtol=1e-10, atol=1e-12)
    return result


def runs():
    methods = inspect.getmembers(theirs.TestEinsum(), inspect.ismethod)
    for name, test in methods + inspect.getmembers(theirs, inspect.isfunction):
        if not name.startswith("test_"):
            continue
        marks = [mark for mark in getattr(test, "pytestmark", []) if mark.name == "parametrize"]
        skip = [pytest.mark.skip(reason=SKIPPED[name])] if name in SKIPPED else []
        for number, values in enumerate(itertools.product(*(mark.args[1] for mark in marks))):
            options = {mark.args[0]: value for mark, value in zip(marks, values, strict=True)}
            has_type = options.get("dtype") in ("g", "G", "O", object)
            odd = [pytest.mark.skip(reason="long double and object are not supported")] * has_type
            yield pytest.param(test, options, id=f"{name}-{number}", marks=skip + odd)


@pytest.mark.parametrize(("test", "options"), list(runs()))
def test_numpy(test, options, monkeypatch):
    class Numpy:
        einsum = staticmethod(adapted)

        def __getattr__(self, name):
            return getattr(np, name)

    monkeypatch.setattr(theirs, "np", Numpy())
    test(**options)
