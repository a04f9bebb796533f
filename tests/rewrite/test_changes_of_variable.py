"""Each change of variable keeps every point of its region, as enumeration shows."""

import itertools
from collections import Counter

import numpy as np
import pytest

from blasify.lift.effects import scatters
from blasify.lift.symbolic import (
    assumptions,
    boxes,
    digits,
    facts,
    indices,
    regions,
    skews,
    terms,
    values,
    witnesses,
)
from blasify.lift.symbolic.indices import at_least, below, both, floor, linear, number, of, plus
from blasify.lift.symbolic.regions import Region
from tests.rewrite.test_algebra import points_of
from tests.rewrite.test_parametric import M, N, fresh, points, sizes_served, value_of

SEEDS = range(40)


@pytest.fixture(autouse=True)
def in_a_scope():
    with terms.scope():
        yield


def draw(seed, *ranges):
    rng = np.random.default_rng(seed)
    return [int(rng.integers(low, high + 1)) for low, high in ranges]


def variables(*extents):
    return [terms.variable("v", size) for size in extents]


def census(region, outer=()):
    if region is None:
        return Counter()
    parts = *map(of, outer), *region.terms
    return Counter(points_of((*outer, *region.variables), region.guard, parts))


def is_plain(region):
    return all(isinstance(atom, terms.Variable) for x in region.terms for atom in x.args)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_congruence(seed):
    n, taps, stride, step, left = draw(seed, (2, 7), (2, 8), (2, 4), (-3, 3), (0, 2))
    i, k = variables(n, taps)
    place = linear([(1, i), (step, k)], seed % 3)
    guard = indices.same(indices.remainder(place, stride), left)
    region = Region((k,), guard, (floor(place, stride), of(k)))
    assert census(regions.normalise(region), [i]) == census(region, [i])


@pytest.mark.parametrize("seed", SEEDS)
def test_a_rotation(seed):
    n, period, sign, extra = draw(seed, (2, 7), (2, 6), (0, 1), (-3, 1))
    i, k = variables(n, period + max(extra, 0))
    turned = indices.remainder(linear([(seed % 3 + 1, i), (2 * sign - 1, k)], seed % 5), period)
    region = Region((k,), indices.TRUE, (plus(turned, i, period),))
    found = regions.normalise(region)
    assert census(found, [i]) == census(region, [i])
    assert is_plain(found) or extra > 0


@pytest.mark.parametrize("seed", SEEDS)
def test_shares_of_work(seed):
    work, crew, start, overlap = draw(seed, (1, 23), (2, 8), (0, 3), (-3, 1))
    me, k = variables(crew, work // crew + 2)
    first, end = (floor(linear([(work, me)], work * x + start), crew) for x in (0, 1))
    job = plus(first, k)
    region = Region((me, k), below(job, plus(end, max(overlap, 0))), (job,))
    assert census(regions.normalise(region)) == census(region)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_clamped_start(seed):
    n, width, stride, margin = draw(seed, (3, 9), (2, 5), (1, 3), (1, 3))
    i, k = variables(n, width + 1)
    first = floor(plus(of(i), -margin), stride)
    start = (indices.greatest if seed % 4 else indices.least)(first, number(0))
    place = plus(start, k)
    region = found = Region((k,), below(place, plus(first, width)), (place,))
    while (straight := skews.straighten(found)) is not None:
        found = straight
    assert census(found, [i]) == census(region, [i])
    assert is_plain(found) or stride > 1


@pytest.mark.parametrize("seed", SEEDS)
def test_a_loop_that_starts_at_another_index(seed):
    n, gap, pitch = draw(seed, (3, 8), (0, 2), (0, 3))
    i, k = variables(n, n)
    column = plus(plus(of(i), k), gap)
    region = regions.normalise(Region((i, k), below(column, n), (plus(column, i, n + pitch),)))
    found = skews.unskew(region) or region
    assert census(found) == census(region)
    assert found.terms[0].high < n * (n + pitch)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_scatter_as_a_sum(seed):
    n, taps, stride, step, margin = draw(seed, (2, 6), (2, 4), (1, 3), (-2, 3), (0, 2))
    i, k = variables(n, taps)
    place = linear([(stride, i), (step, k)], -margin)
    label = values.typed(linear([(taps, i), (1, k)]), np.dtype(np.int64))
    region = Region((i, k), at_least(place, 0), (indices.scaled(place, 4), label))
    found = Counter()
    for part in scatters.gathered(region, "add"):
        address, total = part.terms
        assert regions.is_one_to_one(part.variables, address)
        for point in itertools.product(*(range(terms.extent(v)) for v in part.variables)):
            at = values.substitution(dict(zip(part.variables, map(number, point), strict=True)))
            if at(part.guard) is indices.TRUE:
                found[indices.known(at(address))] += add_up(at(total))
    expected = Counter()
    for address, value in points_of((i, k), region.guard, (region.terms[0], label.exact)):
        expected[address] += value
    assert +found == +expected


def add_up(total):
    if not isinstance(total, terms.Reduce):
        return values.value_of(total)
    body = total.body.exact if isinstance(total.body, terms.Index) else None
    body = body or number(values.value_of(total.body))
    return sum(x for (x,) in points_of(total.variables, total.guard, [body]))


@pytest.mark.parametrize("seed", SEEDS)
def test_digits_and_witnesses_agree_with_enumeration(seed):
    lanes, blocks, width, height, x, y = draw(seed, (2, 8), (2, 6), (2, 5), (2, 4), (0, 3), (0, 2))
    own = variables(lanes, blocks)
    flat = indices.ranked(own)
    column, row = indices.remainder(flat, width), indices.remainder(floor(flat, width), height)
    halves = floor(plus(column, 1), 2), floor(plus(row, 1), 2)
    condition = both(*map(indices.same, halves, (x, y)), at_least(flat, seed % 20))
    expected = any(True for _ in points_of(own, condition, []))
    plain = digits.decode(condition)
    assert any(True for _ in points_of(list(plain.free), plain, [])) == expected
    assert facts.possible(condition) == expected >= witnesses.has_witness(condition)


@pytest.mark.parametrize("divisor", range(2, 6))
def test_the_remainder_of_c_is_zero_where_any_is(divisor):
    (i,) = variables(25)
    top = plus(of(i), -12)
    left = plus(top, indices.truncate(top, divisor, indices.nonneg(top)), -divisor)
    for wanted in (0, 1):
        found = [x for (x,) in points_of([i], indices.same(left, wanted), [top])]
        assert found == [x for x in range(-12, 13) if np.fmod(x, divisor) == wanted]


def congruence(i, k):
    place = indices.minus(of(i), k)
    return (k,), indices.same(indices.remainder(place, 2), 0), floor(place, 2)


def rotation(i, k):
    return (k,), indices.TRUE, indices.remainder(plus(of(i), k), N)


def shares(i, k):
    first, end = (floor(linear([(N, i)], N * x), M) for x in (0, 1))
    return (i, k), below(plus(first, k), end), plus(first, k)


def clamped_start(i, k):
    place = plus(indices.greatest(plus(of(i), -1), number(0)), k)
    return (k,), below(place, plus(of(i), 2)), place


def triangle(i, k):
    return (i, k), below(plus(of(i), k), M), linear([(M + 1, i), (1, k)])


def stencil(i, k):
    ends = (indices.greatest(plus(of(i), -x), number(0)) for x in (1, 2))
    last = indices.least(plus(of(i), 1), number(M - 1))
    return (
        (i, k),
        indices.TRUE,
        linear([(N, i), (1, k)]),
        linear(zip((1, 9, 81), (*ends, last), strict=True)),
    )


@pytest.mark.parametrize("example", [(7, 7), (3, 5), (7, 2)])
@pytest.mark.parametrize("make", [congruence, rotation, shares, clamped_start, triangle, stencil])
def test_at_every_size_that_is_served(make, example):
    with assumptions.using(known := fresh(example)):
        i, k = variables(M, N)
        assumptions.assume(M - 1), assumptions.assume(N - 1)
        own, guard, *parts = make(i, k)
        outer, region = [i] * (i not in own), Region(own, guard, tuple(parts))
        if outer:
            found = regions.normalise(region)
            pieces = [skews.straighten(found) or found]
        else:
            pieces = boxes.Boxes().of_store(region)
        served = list(sizes_served(known))

    def count(region, at):
        each = *outer, *region.variables
        inside = [p for p in points(each, terms.extents(each), at) if value_of(region.guard, p, at)]
        return Counter(tuple(value_of(x, p, at) for x in (*outer, *region.terms)) for p in inside)

    assert served
    for at in served:
        assert sum((count(piece, at) for piece in pieces), Counter()) == count(region, at)
