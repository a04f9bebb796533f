"""Matrix products whose sizes keep changing, which run as a plain GEMM without being planned."""

import numpy as np
import pytest

import blasify
from blasify import arrays, reference
from blasify.errors import ArgumentError
from blasify.operations import prepared
from blasify.operations.prepared import DISJOINT
from blasify.operations.products import PLANNED_LAYOUTS
from tests.every_backend.test_prepared import run, workspaces  # noqa: F401
from tests.support.places import assert_agrees, get, poisoned, random

SCALED = (("value",), ("operand", 2), ("multiply", 0, 1), ("operand", 3), ("add", 2, 3))
PLAIN = ["ik,kj->ij", "ik,jk->ji", "ki,kj->ij", "bik,bkj->bij", "bik,kj->bij", "ikl,klj->ij"]
OTHERS = ["ik,k->i", "k,kj->j", "ik,ik->i", "ibk,kbj->jib", "ikk,kj->ij", "ikl,kj->ij", "k,k->"]


def request_for(subscripts, epilogue=None):
    return prepared.pose_einsum, None, subscripts, 2, epilogue, "highest"


def arrays_for(rng, subscripts, dtype="float32", is_rough=False):
    """All their extents have as many bits at each draw. Rough ones lie in any order, with gaps."""
    extents = {label: int(rng.integers(16, 32)) for label in "ijk"} | {"b": 3, "l": 2}
    found = []
    for term in subscripts.replace("->", ",").split(","):
        shape = [extents[label] for label in term]
        if not is_rough or not term:
            found.append(random(rng, shape, dtype))
            continue
        order = rng.permutation(len(term)) if rng.random() < 0.3 else np.arange(len(term))
        starts, steps = rng.integers(0, 3, len(term)), rng.choice([1] * 9 + [2], len(term))
        room = random(rng, (shape * steps + starts)[order], dtype).transpose(np.argsort(order))
        found.append(room[tuple(map(slice, starts, [None] * len(term), steps))])
    return found


@pytest.mark.parametrize("has_epilogue", [False, True])
@pytest.mark.parametrize("subscripts", PLAIN + OTHERS)
def test_any_layout_is_right(place, rng, subscripts, has_epilogue):
    if place.name == "emulated" and subscripts != PLAIN[0]:
        pytest.skip("the emulator has no GEMM of its own, and each planned layout compiles")
    dtype = "complex128" if subscripts == PLAIN[2] else "float32"
    for _ in range(14):
        a, b, c = arrays_for(rng, subscripts, dtype, is_rough=True)
        expected, out = reference.einsum(subscripts, a, b), place.put(c)
        operands, relations = [place.put(a), place.put(b)], [DISJOINT] * 2
        if has_epilogue:
            expected = expected * np.float32(2.5) + c
            operands, relations = [*operands, np.float32(2.5), out], [*relations, DISJOINT, 0]
        run(request_for(subscripts, SCALED * has_epilogue or None), operands, [out], relations)
        assert_agrees(out, expected)


@pytest.mark.parametrize("subscripts", PLAIN)
def test_only_the_first_layouts_of_a_class_are_planned(place, rng, subscripts, workspaces):  # noqa: F811
    cases, results = [arrays_for(rng, subscripts) for _ in range(12)], []
    for a, b, c in cases * 2:
        out = place.put(poisoned(c.shape, c.dtype))
        run(request_for(subscripts), [place.put(a), place.put(b)], [out], [DISJOINT] * 2)
        assert_agrees(out, reference.einsum(subscripts, a, b))
        results.append(get(out))
    assert len(workspaces) == 2 * PLANNED_LAYOUTS
    for first, again in zip(results[:12], results[12:], strict=True):
        np.testing.assert_array_equal(again, first)


def test_the_plan_that_is_described_is_the_one_that_runs(place, rng, workspaces):  # noqa: F811
    request, relations = request_for(PLAIN[0], SCALED), [DISJOINT] * 4
    for _ in range(PLANNED_LAYOUTS + 1):
        a, b, c = arrays_for(rng, PLAIN[0])
        operands = [*map(place.put, (a, b)), 2.0, place.put(c[0].copy())]
        workspaces.clear()
        run(request, operands, [out := place.put(c)], relations)
    specs = list(map(arrays.spec_of, operands))
    gemm, finish = prepared.plan_of(request, specs, [arrays.spec_of(out)], relations).steps
    assert (gemm.m, gemm.n, gemm.k) == (b.shape[1], *a.shape)
    assert f"{gemm.c.start}" == "work" and "work" in str(finish)
    assert len(workspaces) <= 1  # the epilogue's, as the first map of its class


def test_a_short_sum_with_a_large_result_is_always_planned_on_a_gpu(place, rng, workspaces):  # noqa: F811
    if place.name != "h100_plans":
        pytest.skip("only the plans matter")
    for rows in range(2048, 2056):
        a, b, c = (np.empty(shape, "f4") for shape in ((rows, 4), (4, 4096), (rows, 4096)))
        specs = list(map(arrays.spec_of, (a, b, 2.0, c)))
        prepared.prepare(request_for(PLAIN[0], SCALED), specs, specs[3:], [DISJOINT] * 3 + [0])
    assert len(workspaces) == 8


def test_an_epilogue_still_rounds_to_a_half_type_once(place, rng):
    squared = (("operand", 2), ("multiply", 0, 0), ("value",), ("add", 2, 1))
    for _ in range(PLANNED_LAYOUTS + 2):
        a, b, c = arrays_for(rng, PLAIN[0])
        operands = [*map(place.put, (a * 0, b, np.full(c.shape, 1 + 2**-10, "f2")))]
        run(request_for(PLAIN[0], squared), operands, [out := place.put(c)], [DISJOINT] * 3)
        assert (get(out) == (1 + 2**-10) ** 2).all()


def test_shapes_that_do_not_match_are_still_refused(place, rng):
    for _ in range(PLANNED_LAYOUTS + 1):
        a, b, c = map(place.put, arrays_for(rng, PLAIN[0]))
        run(request_for(PLAIN[0]), [a, b], [c], [DISJOINT] * 2)
    for shapes in ((20, 21), (22, 23), (20, 23)), ((20, 21), (21, 23), (20, 22)):
        a, b, c = (place.put(np.ones(shape, "f4")) for shape in shapes)
        with pytest.raises(ArgumentError, match=r"2[12]"):
            run(request_for(PLAIN[0]), [a, b], [c], [DISJOINT] * 2)
        assert (get(c) == 1).all()


def test_with_no_room_for_the_sums_it_is_planned_after_all(place, rng, monkeypatch):
    if place.name != "h100_plans":
        pytest.skip("it needs a plan with no workspace, and an allocator that can be made to fail")

    def failing():
        raise MemoryError

    request, relations = request_for(PLAIN[0], SCALED), [DISJOINT] * 3 + [0]
    for _ in range(PLANNED_LAYOUTS):
        a, b, c = arrays_for(rng, PLAIN[0])
        run(request, [a, b, 2.0, c], [c], relations)
    a, b, c = arrays_for(rng, PLAIN[0])
    expected = blasify.reference.einsum(PLAIN[0], a, b) * 2 + c
    monkeypatch.setattr(arrays.spec_of(a).kind, "allocator", lambda *_: failing)
    with pytest.warns(RuntimeWarning, match="no room"):
        run(request, [a, b, 2.0, c], [c], relations)
    assert_agrees(c, expected)
