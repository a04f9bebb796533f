"""Reads the body of a sum as products, for the routines that are sums of products."""

from collections.abc import Sequence

from blasify.lift.symbolic import assumptions, indices, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.indices import has_only_variables
from blasify.lift.symbolic.sizes import Size
from blasify.lift.symbolic.terms import (
    TRUE,
    Apply,
    Current,
    Load,
    Reduce,
    Stored,
    Term,
    data_in,
    volume,
)
from blasify.problems import dtypes

MOST_PRODUCTS = 8
_WIDE = dtypes.FLOAT32, dtypes.FLOAT64
_LEAST_REUSE = 8  # of each factor's elements, for it to be worth computing and storing them


def products(term: Term, room: int = MOST_PRODUCTS) -> list[tuple[int, list[Term]]]:
    """`term` as a sum of signed products of one or two factors, which keep their own grouping.
    Conversions between floating types are looked through. Past `room` products it stops early."""
    is_rounding = term.op == "cast" and all(values.is_float(x.dtype) for x in (term, *term.args))
    if is_rounding and term.args[0].op in ("add", "subtract", "multiply", "negative"):
        return products(term.args[0], room)
    if term.op == "cast" and term.dtype in _WIDE and _is_small_product(term.args[0]):
        return [(1, [values.cast(x.args[0], term.dtype) for x in term.args[0].args])]
    if term.op == "negative":
        return [(-sign, factors) for sign, factors in products(term.args[0], room)]
    if term.op in ("add", "subtract") and room > 0:
        sign, first = 1 if term.op == "add" else -1, products(term.args[0], room - 1)
        return first + [(sign * s, f) for s, f in products(term.args[1], room - len(first))]
    if term.op != "multiply":
        return [(1, [term])]
    negated = [factor.op == "negative" for factor in term.args]
    factors = [x.args[0] if flip else x for x, flip in zip(term.args, negated, strict=True)]
    return [((-1) ** sum(negated), factors)]


def _is_small_product(term: Term) -> bool:
    """A product of two bytes is exact in an int, and in a float too."""
    return (
        term.op == "multiply"
        and term.dtype == dtypes.INT32
        and all(
            x.op == "cast" and x.args[0].dtype in (dtypes.INT8, dtypes.UINT8) for x in term.args
        )
    )


def is_view(term: Term) -> bool:
    term = unconjugated(term)
    if isinstance(term, Load | Current):
        return has_only_variables(term.address)
    return isinstance(term, Stored)


def unconjugated(term: Term) -> Term:
    return term.args[0] if term.op == "conjugate" else term


def conjugate(term: Term) -> Term:
    if term.dtype.kind != "c":
        return term
    return term.args[0] if term.op == "conjugate" else Apply(term.dtype, "conjugate", (term,))


def by_stride(view: Term) -> list[Term]:
    """Gives the variables of a view, the slowest first."""
    weights = indices.weights_of(unconjugated(view).args[0])
    return sorted(weights, key=lambda v: -abs(weights[v]))


def signed(term: Term) -> tuple[int, Term]:
    """Takes negations off, as in `0 - s`. The sign of a zero may change."""
    is_from_zero = term.op in ("add", "subtract") and values.value_of(term.args[0]) == 0
    if term.op != "negative" and not is_from_zero:
        return 1, term
    sign, inner = signed(term.args[-1])
    return sign if term.op == "add" else -sign, inner


def with_sign(sign: int, term: Term) -> Term:
    """It is taken from 0, as a loop starts, so that a sum of zeros is +0."""
    zero = values.constant(0, term.dtype)
    return term if sign > 0 else values.apply("subtract", term.dtype, zero, term)


def has_reuse(total: Reduce, factors: list[Term]) -> bool:
    """Whether it is like a matrix product, in which each element meets many others."""
    return len(factors) > 1 and assumptions.is_worthwhile(*(_margin(total, x) for x in factors))


def _margin(total: Reduce, factor: Term) -> Size:
    return volume({*total.free, *total.variables} - factor.free) - _LEAST_REUSE


def footprint(term: Term) -> int:
    """How many distinct values it has in the example, at most."""
    term = unconjugated(term)
    if not isinstance(term, Load | Current):
        return example(volume(term.free))
    address = term.address
    return min(
        example(volume(term.free)), example(address.high - address.low) // term.dtype.itemsize + 1
    )


def split(body: Term) -> list[Term]:
    return list(body.args) if body.op == "multiply" else [body]


def factors_of(total: Reduce) -> list[Term]:
    """The one or two that each term of a plain sum is the product of. There are none if one of
    them lacks a summed index, since `einsum` would then move it out of the sum."""
    guard, body, *variables = total.args
    is_plain = total.operator == "add" and guard is TRUE
    factors = split(body) if is_plain else []
    return factors if all(factor.free.issuperset(variables) for factor in factors) else []


def needs_regrouping(total: Reduce) -> bool:
    """Whether only the grouping of its factors keeps it from being a matrix product."""
    factors = values.operands_of(total.body, "multiply")
    is_plain = total.operator == "add" and total.guard is TRUE and len(factors) > 2
    varying = [factor for factor in factors if factor.free.intersection(total.variables)]
    return is_plain and has_reuse(total, varying) and not has_reuse(total, factors_of(total))


def sums_in(roots: Sequence[Term]) -> list[Reduce]:
    """The reductions in `roots`, inner ones first."""
    return [x for x in data_in(*roots) if isinstance(x, Reduce)]
