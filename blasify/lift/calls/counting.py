"""A sum that only counts the places inside a window has a closed form.

sum(1 for k < 5 if 0 <= i + k - 2 < n)    ->    max(min(4, n + 1 - i) - max(0, 2 - i) + 1, 0)
"""

from blasify.lift.symbolic import assumptions, indices, values
from blasify.lift.symbolic.indices import coefficients, conjuncts, has_only_variables, number
from blasify.lift.symbolic.terms import Nonneg, Reduce, Term, volume
from blasify.problems.dtypes import HALVES, INT32

_MOST_TERMS = 1 << 24  # past this a float that counts stands still


def closed_form(total: Reduce) -> Term | None:
    if total.operator != "add" or values.value_of(total.body) != 1 or total.dtype in HALVES:
        return None
    ranges = {v: [number(0), number(v.high)] for v in total.variables}
    for test in conjuncts(total.guard):
        own = [v for v in ranges if v in test.free]
        if len(own) != 1 or not isinstance(test, Nonneg):
            return None
        (v,), weights = own, coefficients(test.gap)
        if weights.get(v) not in (1, -1) or not has_only_variables(test.gap):
            return None
        rest, (low, high) = indices.plus(test.gap, v, -weights[v]), ranges[v]
        if weights[v] == 1:
            ranges[v][0] = indices.greatest(low, indices.scaled(rest, -1))
        else:
            ranges[v][1] = indices.least(high, rest)
    if not assumptions.assume(_MOST_TERMS - volume(total.variables)):
        return None
    lengths = (indices.plus(indices.minus(high, low), 1) for low, high in ranges.values())
    counts = (values.typed(indices.greatest(x, number(0)), INT32) for x in lengths)
    return values.cast(values.combine("multiply", counts, INT32), total.dtype)
