"""Reads the body of a sum as products, for the routines that are sums of products."""

from blasify.lift.symbolic import assumptions, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.sizes import Size
from blasify.lift.symbolic.terms import TRUE, Load, Reduce, Stored, Term, Variable, volume

MOST_PRODUCTS = 8
_LEAST_REUSE = 8  # of each factor's elements, for it to be worth computing and storing them


def products(term: Term, room: int = MOST_PRODUCTS) -> list[tuple[int, list[Term]]]:
    """`term` as a sum of signed products of one or two factors, which keep their own grouping.
    Conversions between floating types are looked through. Past `room` products it stops early."""
    is_rounding = term.op == "cast" and all(values.is_float(x.dtype) for x in (term, *term.args))
    if is_rounding and term.args[0].op in ("add", "subtract", "multiply", "negative"):
        return products(term.args[0], room)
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


def is_view(term: Term) -> bool:
    if isinstance(term, Stored):
        return True
    return isinstance(term, Load) and all(isinstance(atom, Variable) for atom in term.address.args)


def has_reuse(total: Reduce, factors: list[Term]) -> bool:
    """Whether it is like a matrix product, in which each element meets many others."""
    return len(factors) > 1 and assumptions.is_worthwhile(*(_margin(total, x) for x in factors))


def _margin(total: Reduce, factor: Term) -> Size:
    return volume({*total.free, *total.variables} - factor.free) - _LEAST_REUSE


def footprint(term: Term) -> int:
    """How many distinct values it has in the example, at most."""
    if not isinstance(term, Load):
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
