"""The solver and the index algebra, against enumeration."""

import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from blasify.lift.symbolic import boxes, facts, indices, integers, regions, terms, values

small = st.integers(-9, 9)


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(st.lists(small, min_size=3, max_size=3), st.integers(-40, 40), st.booleans()),
        max_size=4,
    ),
    st.lists(st.tuples(small, st.integers(0, 9)), min_size=3, max_size=3),
)
def test_the_solver_agrees_with_enumeration(constraints, spans):
    ranges = {v: (low, low + size) for v, (low, size) in enumerate(spans)}
    rows = []
    for weights, constant, is_equality in constraints:
        form = {v: a for v, a in enumerate(weights) if a}
        rows += integers.equal(form, constant) if is_equality else [(form, constant)]
    points = itertools.product(*(range(low, high + 1) for low, high in ranges.values()))
    expected = any(
        all(sum(a * point[v] for v, a in form.items()) + constant >= 0 for form, constant in rows)
        for point in points
    )
    assert integers.solvable(rows, ranges) == integers.solvable(rows, ranges, (), False) == expected


def expressions():
    return st.recursive(
        st.sampled_from("xyz") | small,
        lambda inner: (
            st.tuples(st.sampled_from(["+", "min", "max"]), inner, inner)
            | st.tuples(st.sampled_from(["//", "%"]), inner, st.integers(1, 12))
            | st.tuples(st.just("*"), inner, small)
        ),
        max_leaves=7,
    )


def built(tree, leaves, operations):
    if not isinstance(tree, tuple):
        return leaves(tree)
    op, a, b = tree
    second = b if op in ("//", "%", "*") else built(b, leaves, operations)
    return operations[op](built(a, leaves, operations), second)


NUMPY = {
    "+": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "//": np.floor_divide,
    "%": np.mod,
    "*": np.multiply,
}
TERMS = {
    "+": indices.plus,
    "min": indices.least,
    "max": indices.greatest,
    "//": indices.floor,
    "%": indices.remainder,
    "*": indices.scaled,
}


def points_of(variables, guard, parts):
    for point in itertools.product(*(range(terms.extent(v)) for v in variables)):
        at = values.substitution(dict(zip(variables, map(indices.number, point), strict=True)))
        if at(guard) is indices.TRUE:
            yield tuple(indices.known(at(part)) for part in parts)


@settings(max_examples=150)
@given(expressions(), expressions(), st.tuples(*[st.integers(1, 7)] * 3))
@terms.scope()
def test_simplifying_and_cutting_into_boxes_keep_every_point(tree, test, extents):
    grids = dict(zip("xyz", np.indices(extents), strict=True))
    variables = [terms.variable(name, size) for name, size in zip("xyz", extents, strict=True)]
    names = dict(zip("xyz", map(indices.of, variables), strict=True))
    value, condition = (
        built(t, lambda x: grids.get(x, np.full(extents, x)), NUMPY) for t in (tree, test)
    )
    term, guard = (
        built(t, lambda x: names.get(x) or indices.number(x), TERMS) for t in (tree, test)
    )
    guard, expected = indices.nonneg(guard), value[condition >= 0].tolist()

    assert facts.possible(guard) == bool(expected)
    low, high = facts.bounds(term, guard)
    assert all(low <= x <= high for x in expected)
    simpler = facts.simplify(term, guard)
    assert [x for (x,) in points_of(variables, guard, [simpler])] == expected
    pieces = boxes.Boxes().of_store(regions.Region(tuple(variables), guard, (term,)))
    found = [x for piece in pieces for (x,) in points_of(*piece[:3])]
    assert sorted(found) == sorted(expected)
