"""What is proved with symbols holds, by enumeration, at all sizes that meet the preconditions."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from blasify.lift.calls import domains
from blasify.lift.calls.model import Domain
from blasify.lift.symbolic import assumptions, boxes, facts, indices, regions, sizes, terms

M, N = sizes.symbol(0), sizes.symbol(1)
SIZES = [1, 2, 3, 4, M, N, M + 1, N + 2, M * N, 2 * M, M + N]
size = st.sampled_from(SIZES)
tree = st.recursive(
    st.sampled_from("xy") | size | st.integers(-3, 3),
    lambda inner: (
        st.tuples(st.sampled_from(["+", "-", "min", "max"]), inner, inner)
        | st.tuples(st.sampled_from(["//", "%", "*"]), inner, size)
    ),
    max_leaves=5,
)
example = st.tuples(st.integers(1, 6), st.integers(1, 6))
PLAIN = {"+": int.__add__, "-": int.__sub__, "min": min, "max": max, "//": int.__floordiv__, "%": int.__mod__, "*": int.__mul__}  # fmt: skip
TERMS = {"+": indices.plus, "-": indices.minus, "min": indices.least, "max": indices.greatest, "//": indices.floor, "%": indices.remainder, "*": indices.scaled}  # fmt: skip


def plain(node, point, values):
    if not isinstance(node, tuple):
        return point[node] if isinstance(node, str) else sizes.evaluate(node, values)
    return PLAIN[node[0]](*(plain(x, point, values) for x in node[1:]))


def symbolic(node, variables):
    if not isinstance(node, tuple):
        return indices.of(variables[node]) if isinstance(node, str) else indices.number(node)
    op, a, b = node
    if op in ("//", "%"):
        assumptions.assume(b - 1)
    return TERMS[op](symbolic(a, variables), b if op in "//%*" else symbolic(b, variables))


def value_of(term, point, values):
    """A second reading of terms, which simplifies nothing."""
    args = [value_of(x, point, values) for x in term.args]
    match term:
        case terms.Variable():
            return point[term]
        case terms.Affine():
            parts = zip((term.constant, *term.factors), (1, *args), strict=True)
            return sum(sizes.evaluate(a, values) * x for a, x in parts)
        case terms.Floor():
            return args[0] // sizes.evaluate(term.divisor, values)
        case terms.Nonneg():
            return args[0] >= 0
        case terms.Select():
            return args[1] if args[0] else args[2]
    return (all if isinstance(term, terms.And) else any)(args)


def points(keys, extents, values):
    ranges = (range(sizes.evaluate(x, values)) for x in extents)
    return [dict(zip(keys, point, strict=True)) for point in itertools.product(*ranges)]


def fresh(example):
    known = assumptions.Assumptions()
    for number, value in enumerate(example):
        known.define(assumptions.Integer(number, 0), value, 0, 2**31 - 1)
    return known


def sizes_served(known):
    """All small sizes that meet the preconditions, as a rewrite would keep and test them."""
    symbols = tuple(known.symbols.values())
    kept = domains.necessary(symbols, [*map(domains.without_quotient, known.preconditions)])
    conditions = domains.conditions(Domain(symbols, (), tuple(kept)))
    for m, n in itertools.product(range(8), repeat=2):
        values = domains.complete(symbols, {0: m, 1: n})
        if all(sizes.evaluate(x, values) >= 0 for x in conditions):
            yield values


@settings(max_examples=150)
@given(tree, tree, size, size, example)
def test_boxes_and_bounds_keep_every_point(value, test, width, height, example):
    with terms.scope(), assumptions.using(known := fresh(example)):
        variables = {"x": terms.variable("x", width), "y": terms.variable("y", height)}
        try:
            term, guard = symbolic(value, variables), indices.nonneg(symbolic(test, variables))
            low, high = facts.bounds(term, guard)
            pieces = boxes.Boxes().of_store(regions.Region((*variables.values(),), guard, (term,)))
        except assumptions.Specialised:
            return
        served = list(sizes_served(known))
    assert any((x[0], x[1]) == example for x in served)
    for values in served:
        inside = [p for p in points("xy", (width, height), values) if plain(test, p, values) >= 0]
        expected = sorted(plain(value, p, values) for p in inside)
        assert all(
            sizes.evaluate(low, values) <= x <= sizes.evaluate(high, values) for x in expected
        )
        assert all(
            sizes.evaluate(terms.extent(v), values) >= 0 for x in pieces for v in x.variables
        )
        found = [
            value_of(piece.terms[0], point, values)
            for piece in pieces
            for point in points(piece.variables, terms.extents(piece.variables), values)
            if value_of(piece.guard, point, values)
        ]
        assert sorted(found) == expected, values


@settings(max_examples=200)
@given(tree, size, tree, size, size, example)
def test_addresses_that_are_proved_distinct_are(low, stride, test, width, height, example):
    address = ("+", ("*", "y", stride), ("+", "x", low))
    with terms.scope(), terms.allowance(20_000), assumptions.using(known := fresh(example)):
        variables = {"x": terms.variable("x", width), "y": terms.variable("y", height)}
        try:
            term, guard = symbolic(address, variables), indices.nonneg(symbolic(test, variables))
            if not regions.is_one_to_one([*variables.values()], term, guard):
                return
        except (assumptions.Specialised, terms.TooComplex):
            return
        served = list(sizes_served(known))
    for values in served:
        inside = [p for p in points("xy", (width, height), values) if plain(test, p, values) >= 0]
        assert len({plain(address, p, values) for p in inside}) == len(inside), values


def test_a_pitch_becomes_a_precondition():
    with terms.scope(), assumptions.using(known := fresh((3, 5))):
        x, y = terms.variable("x", M), terms.variable("y", 9)
        assert regions.is_one_to_one([x, y], indices.linear([(1, x), (N, y)]))
    assert known.preconditions == [N - M]


@given(size, size, size)
def test_division_of_polynomials(a, b, c):
    whole, rest = sizes.divide(a * b + c, b)
    assert whole * b + rest == a * b + c and sizes.ratio(a * b, b) == a


@given(st.lists(st.tuples(size, size, st.integers(-9, 9), size), max_size=6), example)
def test_sizes_that_are_evaluated_together(parts, example):
    wanted, evaluator = [a * b + c * d - a for a, b, c, d in parts], sizes.Evaluator(2)
    places = list(map(evaluator.place, wanted))
    numbers = evaluator(list(example))
    assert [numbers[x] for x in places] == [sizes.evaluate(x, list(example)) for x in wanted]
