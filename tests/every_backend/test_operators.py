"""Every operator on every pair of awkward values, against NumPy."""

import numpy as np
import pytest

import blasify
from blasify.problems import dtypes, operators
from tests.support.places import get

REALS = [
    0.0,
    -0.0,
    0.5,
    -0.5,
    1,
    -1,
    1.5,
    2,
    -2.5,
    3,
    0.1,
    -7.3,
    1e-6,
    100.25,
    6e4,
    np.inf,
    -np.inf,
    np.nan,
]
PARTS = [0.0, 1, -1, 0.3, -2, 2, 7.5]
# These round correctly in IEEE arithmetic, or do not round at all.
EXACT_NAMES = """add subtract multiply divide negative positive absolute fabs conjugate square sqrt
    reciprocal ceil floor trunc rint sign copysign fmod remainder maximum minimum fmax fmin"""
EXACT = set(EXACT_NAMES.split())


def awkward(dtype):
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [0, 1, 2, 3, 7, 31, 64, 100, -1, -2, -7, low, high, high - 1]
        return np.array([value for value in values if low <= value <= high], dtype)
    if dtype.kind == "c":
        return np.array([complex(a, b) for a in PARTS for b in PARTS[:4]], dtype)
    return np.array([False, True] if dtype.kind == "b" else REALS).astype(dtype)


def applicable(dtype):
    for name, kinds in operators.KINDS.items():
        ufunc = operators.ufunc_named(name)
        try:
            loop = dtypes.resolve(ufunc, [dtype] * ufunc.nin)
        except TypeError:
            continue
        if dtypes.kind(dtype) in kinds and dtypes.kind(loop[0]) in kinds:
            yield name, ufunc, loop[-1]


@pytest.mark.parametrize(
    "dtype",
    [
        "bool",
        "int8",
        "uint16",
        "int32",
        "int64",
        "uint64",
        "float16",
        "bfloat16",
        "float32",
        "float64",
        "complex64",
        "complex128",
    ],
)
def test_every_operator_gives_what_numpy_gives(dtype, place):
    dtype = dtypes.SUPPORTED[dtype]
    x, y = (array.copy() for array in np.meshgrid(awkward(dtype), awkward(dtype)))
    table = list(applicable(dtype))
    for result_dtype in {result for *_, result in table}:
        group = [(name, ufunc) for name, ufunc, result in table if result == result_dtype]

        # One kernel for the whole group: row i of the result is operator i.
        def selected(choice, a, b, group=group):
            result = False
            for number, (_, ufunc) in enumerate(group):
                result = np.where(choice == number, ufunc(*(a, b)[: ufunc.nin]), result)
            return result

        choices = np.arange(len(group)).reshape(-1, 1, 1)
        results = get(blasify.elementwise(selected, *map(place.put, (choices, x, y))))
        assert results.dtype == result_dtype
        for (name, ufunc), actual in zip(group, results, strict=True):
            check(name, ufunc, x, y, actual)


def check(name, ufunc, x, y, actual):
    defined = np.ones(x.shape, bool)
    if name == "power" and x.dtype.kind in "ic":
        defined = (y >= 0) if x.dtype.kind == "i" else (x != 0)  # NumPy raises, or gives NaNs
    elif name == "power" and dtypes.kind(x.dtype) == "f":
        defined = (y != 0.5) | (x != 0)  # NumPy's own loops differ on the sign of this zero
    arguments = [a[defined].astype(dtypes.widened(a.dtype)) for a in (x, y)[: ufunc.nin]]
    if name in operators.SPECIAL:  # SciPy has no half-precision loops
        arguments = [argument.astype(actual.dtype) for argument in arguments]
    with np.errstate(all="ignore"):
        expected = ufunc(*arguments).astype(actual.dtype)
    actual, is_real = actual[defined], dtypes.kind(actual.dtype) == "f"
    if dtypes.kind(actual.dtype) in "biu":
        np.testing.assert_array_equal(actual, expected, err_msg=name)
        return
    rtol = {1: 8e-3, 2: 1e-3, 4: 3e-6, 8: 1e-14}[
        1 if actual.dtype == dtypes.BFLOAT16 else dtypes.real_part(actual.dtype).itemsize
    ]
    rtol = 0 if name in EXACT and x.dtype.kind != "c" else rtol
    actual, expected = (
        a.astype(np.float64 if is_real else np.complex128) for a in (actual, expected)
    )
    if not is_real:
        actual, expected = (np.where(np.isfinite(a), a, np.inf) for a in (actual, expected))
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=1e-38 * (rtol > 0), err_msg=name)
    if is_real and name in EXACT - {"maximum", "minimum", "fmax", "fmin"}:
        zeros = expected == 0
        np.testing.assert_array_equal(
            np.signbit(actual[zeros]), np.signbit(expected[zeros]), err_msg=name
        )


def test_casts_between_all_types(place):
    values = np.array([0, 1, 2, 3, 100, 127])
    for source in dtypes.SUPPORTED.values():
        x = values.astype(source)

        def through_each(v):
            total = 0
            for dtype in dtypes.SUPPORTED.values():
                total = total + v.astype(dtype).astype(np.complex128)
            return total

        expected = 14 * x.astype(complex) + (x != 0)
        np.testing.assert_array_equal(
            get(blasify.elementwise(through_each, place.put(x))), expected
        )


def test_integers_of_different_types_compare_exactly(place):
    big = np.array([2**63, 2**63 + 1, 1], np.uint64)
    signed = np.array([2**63 - 1, -1, 1], np.int64)
    small = np.array([0, 200, 255], np.uint8)
    for function, operands in [
        (lambda a, b: a > b, (big, signed)),
        (lambda a, b: b == a, (big, signed)),
        (lambda a: (a < 1000) & (a > -1), (small,)),
        (lambda a: a < 2**63 + 1, (big,)),
        (lambda a: a < 2**70, (signed,)),
    ]:
        actual = blasify.elementwise(function, *map(place.put, operands))
        np.testing.assert_array_equal(get(actual), function(*operands))
