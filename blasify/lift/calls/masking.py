"""A guarded sum of products, whose guard can go into the factors. It is then a matrix product.

sum(a[i, k] * b[k, j] for k <= i)    ->    sum(select(k <= i, a[i, k], 0) * b[k, j] for k < n)

This serves triangular and causal products, and the padding of a convolution layer.
"""

from typing import TYPE_CHECKING

from blasify.lift.calls.products import has_reuse, split
from blasify.lift.symbolic import assumptions, indices, values
from blasify.lift.symbolic.indices import both, coefficients, conjuncts, has_only_variables
from blasify.lift.symbolic.parametric import largest
from blasify.lift.symbolic.terms import TRUE, Nonneg, Reduce, Term

if TYPE_CHECKING:
    from blasify.lift.calls.scheduling import Schedule

MASK_NOTE = (
    "terms that the original skips are multiplied by zero, so an infinity or a NaN in one factor "
    "reaches results that it did not"
)


def match(total: Reduce) -> bool:
    factors = split(total.body)
    return (
        total.operator == "add"
        and total.guard is not TRUE
        and all(factor.free.issuperset(total.variables) for factor in factors)
        and all(any(test.free <= x.free for x in factors) for test in conjuncts(total.guard))
        and has_reuse(total, factors)
    )


def unguarded(schedule: "Schedule", total: Reduce) -> Term | None:
    if not match(total):
        return None
    if values.is_float(total.dtype):
        schedule.note(MASK_NOTE)
    factors = [_masked(factor, total.guard) for factor in split(total.body)]
    body = values.combine("multiply", factors, total.dtype)
    return values.reduce("add", total.variables, TRUE, body)


def _masked(factor: Term, guard: Term) -> Term:
    """Elements that no term uses become zeros too, since they may hold anything."""
    if factor.op in ("cast", "conjugate"):
        return values.rebuild(factor, [_masked(factor.args[0], guard)])
    is_used = both(*(_projected(test, factor.free) for test in conjuncts(guard)))
    return values.select(is_used, factor, values.constant(0, factor.dtype))


def _projected(test: Term, kept: frozenset[Term]) -> Term:
    """Gives a condition on `kept` alone, which holds wherever `test` can."""
    if test.free <= kept:
        return test
    if not isinstance(test, Nonneg) or not has_only_variables(test.gap):
        return TRUE
    weights = coefficients(test.gap)
    slack = sum(largest(a, 0, v.high) for v, a in weights.items() if v not in kept)
    own = {v: a for v, a in weights.items() if v in kept}
    projected = indices.affine(own, indices.offset(test.gap) + slack)
    return TRUE if not own or assumptions.assume(projected.low) else indices.nonneg(projected)
