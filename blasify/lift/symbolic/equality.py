"""Proves that two values are the same but for the sign of a zero, though written differently.

where i == q and j == p:    sum(x[i, k] * x[j, k] for k)    is    sum(x[p, l] * x[q, l] for l)
"""

from blasify.lift.symbolic import facts, indices, values
from blasify.lift.symbolic.indices import both, negation, of
from blasify.lift.symbolic.terms import (
    INDEX,
    Reduce,
    Select,
    Term,
    extent,
    extents,
    memoised,
    spend,
    variable,
)

_COMMUTING = "add", "multiply", "fma"  # in their first two operands


@memoised
def equal_where(a: Term, b: Term, given: Term) -> bool:
    """Whether `a` equals `b` wherever `given` holds. It may add preconditions."""
    if a is b or a.dtype != b.dtype:
        return a is b
    spend(1)
    if a.dtype == INDEX:
        return facts.require(given, indices.same(a, b))
    if a.is_index and b.is_index:
        return facts.require(both(given, a), b) and facts.require(both(given, b), a)
    for choice, other in ((a, b), (b, a)):
        if isinstance(choice, Select) and choice.condition.is_index:
            test = choice.condition
            sides = (
                (both(given, test), choice.then),
                (both(given, negation(test)), choice.otherwise),
            )
            return all(facts.exclude(case) or equal_where(x, other, case) for case, x in sides)
    for first, second in ((a, b), (b, a)):
        if first.op == "negative" != second.op and (opposite := _opposite(first.args[0])):
            return equal_where(opposite, second, given)
    if a.label != b.label or len(a.args) != len(b.args):
        return False
    one, another = _even_in(a), _even_in(b)  # (x - y) ** 2 is (y - x) ** 2
    if one and another and equal_where(one, another.with_args(another.args[::-1]), given):
        return True
    if isinstance(a, Reduce) and isinstance(b, Reduce):
        return _equal_reductions(a, b, given)
    orders = [b.args, *([(b.args[1], b.args[0], *b.args[2:])] if a.op in _COMMUTING else [])]
    return any(
        all(equal_where(x, y, given) for x, y in zip(a.args, order, strict=True))
        for order in orders
    )


def _opposite(term: Term) -> Term | None:
    """Gives -term with no negation, as for the imaginary part of a Hermitian product."""
    if term.op == "subtract":
        return term.with_args(term.args[::-1])
    place = 1 if values.is_reduction(term, "add") else 0
    if not (place or term.op in ("multiply", "divide")) or not values.is_float(term.dtype):
        return None
    args = term.args
    inner = _opposite(args[place])
    return inner and term.with_args([*args[:place], inner, *args[place + 1 :]])


def _even_in(term: Term) -> Term | None:
    """Gives the difference that it is the square or the magnitude of."""
    is_even = term.op == "fabs" or (term.op == "multiply" and term.args[0] is term.args[1])
    return term.args[0] if is_even and term.args[0].op == "subtract" else None


def _equal_reductions(a: Reduce, b: Reduce, given: Term) -> bool:
    if extents(a.variables) != extents(b.variables):
        return False
    shared = [of(variable("sum", extent(v))) for v in a.variables]
    first, second = (
        values.substitution(dict(zip(x.variables, shared, strict=True))) for x in (a, b)
    )
    guard = first(a.guard)
    return equal_where(guard, second(b.guard), given) and equal_where(
        first(a.body), second(b.body), both(given, indices.on_indices(guard))
    )
