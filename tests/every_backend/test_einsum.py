"""Inputs that have broken other libraries, epilogues, and the company that einsum keeps."""

import numpy as np
import opt_einsum
import pytest
from numpy.lib.stride_tricks import as_strided

import blasify
from blasify import reference
from tests.support.places import assert_agrees, get, poisoned, random
from tests.support.plans import each_plan, naming

ROUTES = pytest.mark.parametrize("route", [None, "cublas", "fused"])


@ROUTES
def test_out_is_also_an_input(place, rng, route):
    side = 40 if place.name == "emulated" else 1000
    a = random(rng, (side, side))
    expected = reference.einsum("ij,jk->ik", a, a)
    placed = place.put(a)
    assert_agrees(blasify.einsum("ij,jk->ik", placed, placed, out=placed, route=route), expected)


@ROUTES
def test_an_empty_sum_gives_zeros_and_then_the_epilogue(place, route):
    a, b, out = map(
        place.put, (np.ones((3, 0), "f4"), np.ones((0, 4), "f4"), np.full((3, 4), 7, "f4"))
    )
    blasify.einsum("ik,kj->ij", a, b, out=out, route=route, epilogue=lambda s: np.exp(s) + out)
    assert (get(out) == 8).all()
    assert not get(blasify.einsum("ik,kj->ij", a, b, out=out, route=route)).any()


@ROUTES
@pytest.mark.parametrize("batch", [65_536, 70_001])
def test_many_batches_of_float16(place, rng, route, batch):
    if place.name == "emulated":
        pytest.skip("too slow to emulate")
    a, b = random(rng, (batch, 2, 3), "float16"), random(rng, (batch, 3, 2), "float16")
    result = blasify.einsum("bij,bjk->bik", place.put(a), place.put(b), route=route)
    assert_agrees(result, reference.einsum("bij,bjk->bik", a, b))


@ROUTES
@pytest.mark.parametrize("stride", [0, 4, 12, 4000])
def test_an_axis_of_extent_one_has_any_stride(place, rng, route, stride):
    a = as_strided(random(rng, 30), (1, 5, 1, 6), (stride, 24, stride, 4))
    b = as_strided(random(rng, 6), (6, 1), (4, stride))
    result = blasify.einsum("bick,kj->bicj", place.put(a), place.put(b), route=route)
    assert_agrees(result, reference.einsum("bick,kj->bicj", a, b))


def test_integers_are_exact(place):
    def dot(x, y, dtype):
        return get(
            blasify.einsum("i,i", place.put(np.array(x, dtype)), place.put(np.array(y, dtype)))
        )

    assert dot([51307], [327], np.uint16) == 173
    assert dot([51307, 65535], [327, 65535], np.uint16) == 174
    assert dot([2**53 + 1, 1], [3, 2], np.int64) == 3 * 2**53 + 5
    assert dot([True] * 256, [True] * 256, bool)


@ROUTES
def test_a_summed_axis_of_extent_one_broadcasts(place, rng, route):
    a, b = random(rng, (2, 1)), random(rng, (3, 2))
    assert_agrees(
        blasify.einsum("ij,jk", place.put(a), place.put(b), route=route), np.einsum("ij,jk", a, b)
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@ROUTES
def test_half_types_accumulate_in_float32(place, rng, dtype, route):
    ones = np.ones((8, 8192), random(rng, 1, dtype).dtype)
    assert (
        get(blasify.einsum("ik,jk", place.put(ones), place.put(ones), route=route)) == 8192
    ).all()


def test_a_long_sum_does_not_stall(place):
    if place.name == "emulated":
        pytest.skip("too slow to emulate")
    ones = np.broadcast_to(np.ones((1, 2), "f4"), (40_000_000, 2))
    assert_agrees(blasify.einsum("ij->j", place.put(ones)), np.full(2, 4e7, "f4"))


EPILOGUES = {
    "bias": lambda row, column, old: lambda s: s + row,
    "bias by column": lambda row, column, old: lambda s: column + s,
    "the old out": lambda row, column, old: lambda s: s + old,
    "blend": lambda row, column, old: lambda s: 0.5 * s - 2 * old,
    "relu": lambda row, column, old: lambda s: np.maximum(s * column + row, 0),
}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64", "complex64"])
@pytest.mark.parametrize("name", EPILOGUES)
def test_epilogues_with_operands(place, rng, name, dtype):
    if name == "relu" and dtype == "complex64":
        pytest.skip("complex numbers have no maximum")
    a, b, *extras = (
        random(rng, shape, dtype) for shape in [(24, 16), (16, 40), 40, (24, 1), (24, 40)]
    )
    a[3, 2] = np.nan
    expected = reference.einsum("ik,kj", a, b, epilogue=EPILOGUES[name](*extras)).astype(a.dtype)

    def call():
        placed = [place.put(extra.copy()) for extra in extras]
        epilogue = EPILOGUES[name](*placed)
        return blasify.einsum("ik,kj", place.put(a), place.put(b), epilogue=epilogue, out=placed[2])

    for result, plan in each_plan(call, 3 if place.name == "emulated" else 6):
        with naming(plan):
            assert_agrees(result, expected)


def test_a_strided_out_keeps_its_gaps(place, rng):
    a, b = random(rng, (3, 9, 8)), random(rng, (3, 8, 10))
    expected = poisoned((10, 4, 20), "f4")
    expected[:, :3, 1:19:2] = reference.einsum("bik,bkj->jbi", a, b)

    def call():
        memory = poisoned(expected.shape, "f4")
        blasify.einsum(
            "bik,bkj->jbi", place.put(a), place.put(b), out=place.put(memory[:, :3, 1:19:2])
        )
        return place.put(memory)

    for result, plan in each_plan(call, 6):
        with naming(plan):
            assert_agrees(result, expected)


def test_results_are_new_and_c_contiguous(place, rng):
    x = random(rng, (3, 4, 5))
    result = blasify.einsum("ijk->kij", place.put(x))
    assert blasify.arrays.spec_of(result).strides == (12, 4, 1)
    assert type(result) is type(place.put(x))


@pytest.mark.parametrize("subscripts", ["ij,jk,kl->li", "bij,bjk,kl->bl", "ii,j,kj->"])
def test_as_a_backend_of_opt_einsum(place, rng, subscripts):
    operands = [random(rng, (5,) * len(term)) for term in subscripts.split("->")[0].split(",")]
    result = opt_einsum.contract(subscripts, *map(place.put, operands), backend="blasify")
    assert_agrees(result, reference.einsum(subscripts, *operands))


@pytest.mark.parametrize("axes", [0, 1, ([0, 2], [2, 0]), (1, -2)])
def test_tensordot_and_transpose(place, rng, axes):
    a, b = random(rng, (3, 4, 5)), random(rng, (5, 4, 3))
    assert_agrees(blasify.tensordot(place.put(a), place.put(b), axes), np.tensordot(a, b, axes))
    assert_agrees(blasify.transpose(place.put(a), (1, -1, 0)), a.transpose(1, 2, 0))


@pytest.mark.parametrize("limit", [0, 3000, 10**6])
def test_tuning_changes_no_array_and_keeps_to_the_limit(place, rng, own_cache, limit):
    if place.name == "emulated":
        pytest.skip("it would build every kernel afresh")
    arrays = [random(rng, (6, 20, 7)), random(rng, (7, 6, 9)), random(rng, (9, 20))]
    a, b, out = (place.put(array.copy()) for array in arrays)
    options = {"out": out, "tune": True, "workspace_limit": limit, "epilogue": lambda s: s + out}
    planned = blasify.plan(blasify.einsum, "aib,baj->ji", a, b, **options)
    for placed, array in zip((a, b, out), arrays, strict=True):
        assert_agrees(placed, array, rtol=0)
    assert planned.workspace_bytes <= limit
    assert_agrees(planned(a, b, out=out), reference.einsum("aib,baj->ji", *arrays[:2]) + arrays[2])
