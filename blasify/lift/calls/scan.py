"""A running sum, product, maximum or minimum, which becomes a scan.

y[i, t] = sum(x[i, k] for k <= t) / (t + 1)    ->    fused(lambda x, t: x.cumsum(-1) / (t + 1), ...)
"""

from typing import TYPE_CHECKING, NamedTuple

from blasify.lift.calls.builder import Destination, flipping
from blasify.lift.calls.formulas import Scan
from blasify.lift.symbolic import assumptions, indices, terms, values
from blasify.lift.symbolic.indices import both, coefficients, conjuncts, of
from blasify.lift.symbolic.terms import TRUE, Nonneg, Reduce, Term, extent, in_order, variable

if TYPE_CHECKING:
    from blasify.lift.calls.scheduling import Schedule

_LEAST_TERMS = 16


class Running(NamedTuple):
    """A step along `axis` takes in one more value of `counter`, or one less."""

    axis: Term
    counter: Term
    test: Nonneg


def match(schedule: "Schedule", total: Reduce) -> bool:
    return read(total) is not None


def read(total: Reduce) -> Running | None:
    tests = conjuncts(total.guard)
    for test in tests:
        weights = coefficients(test.gap) if isinstance(test, Nonneg) else {}
        axes, counters = ([v for v in weights if v in x] for x in (total.free, total.variables))
        if (
            len(axes) == len(counters) == 1
            and set(weights.values()) <= {1, -1}
            and len(weights) == 2
        ):
            rest = both(*(x for x in tests if x is not test))
            if (
                axes[0] not in rest.free | total.body.free
                and counters[0] in total.body.free
                and assumptions.is_worthwhile(extent(counters[0]) - _LEAST_TERMS)
            ):
                assert isinstance(test, Nonneg)
                return Running(axes[0], counters[0], test)
    return None


def store(schedule: "Schedule", total: Reduce, into: Destination) -> None:
    found = read(total)
    assert found is not None
    (t, k, test), operator, dtype = found, total.operator, total.dtype
    rest = both(*(x for x in conjuncts(total.guard) if x is not test))
    step = values.reduce(operator, [v for v in total.variables if v is not k], rest, total.body)
    if terms.find([step], Reduce):
        step = schedule.in_memory(step)

    # Now the sum is over k <= t + lead.
    weights = coefficients(test.gap)
    backwards = [v for v, sign in ((t, -1), (k, 1)) if weights[v] == sign]
    flip, into = flipping(backwards), into.flipped({t}.intersection(backwards))
    lead, step = indices.offset(flip(test.gap)), flip(step)
    newest = indices.plus(of(t), lead)
    exists = both(indices.nonneg(newest), indices.below(newest, extent(k)))
    nothing = values.identity(operator, dtype)
    body = values.select(exists, values.substitute(step, {k: newest}), nothing)
    result: Term = Scan(dtype, operator, body)
    if assumptions.decide(lead - 1):
        early = variable("sum", assumptions.least(lead, extent(k)), terms.place_of(k))
        head = values.reduce(operator, [early], TRUE, values.substitute(step, {k: of(early)}))
        result = values.combine(operator, (schedule.in_memory(head), result), dtype)
    root = values.replace(into.root, {into.total: result})
    schedule.builder.compute([(into.target, root)], [*in_order(total.free - {t}), t])
