"""The first or the last pass in which a test holds, and a value as it is in that pass.

    2 * k + 1, at the first k with hits(k)    ->    2 * minimum(hits(k) ? k : INT_MAX for k) + 1

A value that is not arithmetic on the counter takes one more reduction, which picks it out.
"""

from collections.abc import Sequence

from blasify.lift.analysis.idioms.loop import COUNT
from blasify.lift.symbolic import assumptions, indices, values
from blasify.lift.symbolic.indices import both, coefficients, number, of
from blasify.lift.symbolic.sizes import Size
from blasify.lift.symbolic.terms import Index, Reduce, Select, Term, data_in, volume
from blasify.problems.dtypes import BOOL, INT64, DType


def can_pick(dtype: DType) -> bool:
    return dtype.kind in "biu" or values.is_float(dtype)


def _position(variables: Sequence[Term], guard: Term, hits: Term, is_last: bool) -> Term:
    """Counts the values of `variables`, the last of which runs fastest."""
    dtype = COUNT if assumptions.assume(2**31 - 1 - volume(variables)) else INT64
    operator = "maximum" if is_last else "minimum"
    rank = values.typed(indices.ranked(variables[::-1]), dtype)
    return values.reduce(
        operator, variables, guard, values.select(hits, rank, values.identity(operator, dtype))
    )


def hits_of(term: Term, is_last: bool) -> Term | None:
    """Gives the test, if `term` is such a position."""
    operator = "maximum" if is_last else "minimum"
    if not values.is_reduction(term, operator) or not isinstance(body := term.body, Select):
        return None
    rank = values.typed(indices.ranked(term.variables[::-1]), term.dtype)
    is_position = body.then is rank and body.otherwise is values.identity(operator, term.dtype)
    return body.condition if is_position else None


def pick(k: Term, guard: Term, hits: Term, value: Term, is_last: bool) -> Term:
    """It means nothing if there is no such pass."""
    return _at(k, guard, value, _position([k], guard, hits, is_last))


def pick_nested(k: Term, guard: Term, hits: Term, value: Term, inner: Reduce) -> Term:
    """As `pick`, with one search through this loop and the one that `inner` is a position in."""
    is_last = inner.operator == "maximum"
    rank = _position([k, *inner.variables], both(guard, inner.guard), hits, is_last)
    count = _size(volume(inner.variables), rank.dtype)
    outer, rest = (
        values.apply(op, rank.dtype, rank, count) for op in ("floor_divide", "remainder")
    )
    value = values.replace(value, {inner: values.cast(rest, inner.dtype)})
    return _join_digits(_at(k, guard, value, outer), outer, rest)


def _size(size: Size, dtype: DType) -> Term:
    return values.typed(number(size), dtype)


def _at(k: Term, guard: Term, value: Term, position: Term) -> Term:
    """Gives `value` where `k` is `position`."""

    def rule(term: Term) -> Term | None:
        if k not in term.free:
            return term
        if not isinstance(term, Index) or k not in term.exact.args:
            return None
        step, dtype = coefficients(term.exact)[k], term.dtype
        rest = values.typed(indices.plus(term.exact, k, -step), dtype)
        steps = values.apply("multiply", dtype, _size(step, dtype), values.cast(position, dtype))
        return values.combine("add", (steps, rest), dtype)

    if k not in (moved := values.rewriting(rule)(value)).free:
        return moved
    wide = COUNT if value.dtype == BOOL else value.dtype
    operator = "fmax" if values.is_float(wide) else "maximum"
    is_there = values.apply("equal", BOOL, values.typed(of(k), position.dtype), position)
    only = values.select(is_there, values.cast(value, wide), values.identity(operator, wide))
    return values.cast(values.reduce(operator, [k], guard, only), value.dtype)


def _join_digits(value: Term, outer: Term, rest: Term) -> Term:
    """Writes n * (rank / n) + rank % n as rank."""
    if outer.op != "floor_divide" or rest not in data_in(value):
        return value
    rank, count = outer.args
    upper, parts = (
        values.apply("multiply", rank.dtype, count, outer),
        values.operands_of(value, "add"),
    )
    if parts.count(upper) != 1 or parts.count(rest) != 1:
        return value
    return values.combine(
        "add", (rank if x is rest else x for x in parts if x is not upper), value.dtype
    )
