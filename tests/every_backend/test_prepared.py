"""Calls that are planned from layouts and run on addresses, and outs that lie among inputs."""

import numpy as np
import pytest

import blasify
from blasify import arrays, reference
from blasify.operations import prepared
from blasify.operations.prepared import DISJOINT, UNKNOWN
from blasify.planning import planner
from tests.support.places import assert_agrees, get, random

LOADS = tuple(("operand", number) for number in range(4))
ELIMINATION = (*LOADS, ("multiply", 1, 2), ("divide", 4, 3), ("subtract", 0, 5))


def run(request, operands, outs, relations):
    specs = [[arrays.spec_of(x) for x in each] for each in (operands, outs)]
    launch = prepared.prepare(request, *specs, relations)
    launch([arrays.READERS[type(x)](x)[1] for x in (*operands, *outs)])


@pytest.fixture
def workspaces(monkeypatch):
    """The workspace of the best plan of each problem that is planned."""
    found, plans_for = [], planner.plans_for

    def recording(*arguments):
        plans = plans_for(*arguments)
        found.append(plans[0].workspace_bytes)
        return plans

    blasify.clear_caches()
    monkeypatch.setattr(planner, "plans_for", recording)
    return found


def parts(a, k):
    return a[k + 1 :, k + 1 :], a[k + 1 :, k : k + 1], a[k : k + 1, k + 1 :], a[k, k, ...]


@pytest.mark.parametrize("relation", [DISJOINT, UNKNOWN, None])
def test_elimination_in_place_takes_no_temporary(place, rng, workspaces, relation):
    host = random(rng, (136, 136)) + 99 * np.eye(136, dtype="f4")
    expected = host.copy()
    for k in [*range(12), *range(130, 136)]:
        rest, column, row, pivot = parts(expected, k)
        rest -= column * row / pivot
        operands = list(map(place.put, parts(host, k)))
        if relation is None:
            blasify.elementwise(lambda a, c, r, p: a - c * r / p, *operands, out=operands[0])
        else:
            request = (prepared.pose_map, None, ELIMINATION)
            run(request, operands, operands[:1], [0, *[relation] * 3])
    np.testing.assert_array_equal(get(place.put(host)), expected)
    assert workspaces and not any(workspaces)


@pytest.mark.parametrize("step", [1, 2])
def test_maps_of_new_sizes_are_right_and_are_not_planned(place, rng, workspaces, step):
    x, y = random(rng, (2, 140, 300))
    for n in range(122, 140):
        a, b = x[:n, : n * step : step], y[:n, :n]
        np.testing.assert_array_equal(get(blasify.add(place.put(a), place.put(b))), a + b)
        a, b = x.reshape(-1)[: n * n], y.reshape(-1)[1 : n * n + 1]
        np.testing.assert_array_equal(get(blasify.multiply(place.put(a), place.put(b))), a * b)
    assert len(workspaces) == 2


def test_a_map_of_a_new_size_still_reads_what_it_overwrites_first(place):
    for n in (50_000, 50_004, 50_008):
        x = np.arange(n, dtype="f4")
        expected = x[:-4] + x[4:]
        blasify.add(place.put(x[:-4]), place.put(x[4:]), out=place.put(x[4:]))
        np.testing.assert_array_equal(get(place.put(x[4:])), expected)


def test_an_unknown_operand_that_overlaps_is_read_first(place):
    x = np.arange(100_000, dtype="f4")
    expected = -x[:-1]
    request = (prepared.pose_map, None, (("operand", 0), ("negative", 0)))
    run(request, [place.put(x[:-1])], [place.put(x[1:])], [UNKNOWN])
    np.testing.assert_array_equal(get(place.put(x[1:])), expected)


def test_a_product_may_replace_its_factor_and_its_addend(place, rng):
    a, b = random(rng, (40, 40)), random(rng, (40, 40))
    expected = reference.einsum("ij,jk->ik", a, b, epilogue=lambda s: s * 2.5 + a)
    epilogue = (("value",), ("operand", 2), ("multiply", 0, 1), ("operand", 0), ("add", 2, 3))
    request = (prepared.pose_einsum, None, "ij,jk->ik", 2, epilogue, "highest")
    a, b = place.put(a), place.put(b)
    run(request, [a, b, np.float32(2.5)], [a], [0, DISJOINT, DISJOINT])
    assert_agrees(a, expected)


def test_several_outs_and_an_operand_that_is_not_used(place, rng):
    x = random(rng, (9, 33))
    expected = x - x.max(1, keepdims=True), x.max(1, keepdims=True)
    formula = (("operand", 1), ("reduce", 0, "max", 1, True, None), ("subtract", 0, 1))
    outs = [place.put(x), place.put(np.zeros((9, 1), "f4"))]
    run((prepared.pose_fused, None, formula, (2, 1)), [1, outs[0]], outs, [DISJOINT, 0])
    for actual, wanted in zip(outs, expected, strict=True):
        assert_agrees(actual, wanted)


def test_a_function_that_is_typed_once_divides_by_each_new_count(place, rng):
    for length in (7, 2, 1, 12):
        x = random(rng, (5, length))
        actual = blasify.fused(lambda v: v * 2.0 - v.mean(1, keepdims=True), place.put(x))
        assert_agrees(actual, x * 2 - x.mean(1, keepdims=True))


def test_a_correlation(place, rng):
    x, taps = random(rng, (3, 90), "complex64"), random(rng, (7,), "complex64")
    out = place.put(np.zeros((3, 84), "c8"))
    request = (prepared.pose_replica, None, -1, None, None, "valid", False, False)
    run(request, [place.put(x), place.put(taps)], [out], [DISJOINT] * 2)
    assert_agrees(out, reference.pulse_compress(x, taps, mode="valid"))


@pytest.mark.parametrize("route", ["cublas", "fused"])
def test_blocks_of_one_matrix_that_share_no_element(place, rng, route):
    x = random(rng, (64, 192))
    a, c, b = x[:, :64], x[:, 64:128], x[:, 128:]
    expected = np.hstack([a, reference.einsum("ij,jk->ik", a, b), b])
    a, b, c = map(place.put, (a, b, c))
    blasify.einsum("ij,jk->ik", a, b, out=c, route=route)
    assert_agrees(place.put(x), expected)


def test_a_host_number_goes_to_the_device_of_out(place):
    out = place.put(np.zeros((), "f8"))
    assert get(blasify.add(np.array(1.5), 2, out=out)) == 3.5
