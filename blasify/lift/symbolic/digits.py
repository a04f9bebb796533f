"""Relates the quotients of one flat index, so that a solver sees that index's digits.

With t = 256 * block + thread, `t / 2` has been simplified to `128 * block + thread / 2`, and no
longer looks like a part of `t / 144`. It is found again:

    t = 2 * (128 * block + thread / 2) + a,    128 * block + thread / 2 = 72 * (t / 144) + b
"""

from collections.abc import Sequence
from typing import NamedTuple

from blasify.lift.symbolic import indices, sizes, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.indices import has_only_variables
from blasify.lift.symbolic.sizes import Size
from blasify.lift.symbolic.terms import (
    Floor,
    Term,
    extent,
    find,
    memoised,
    variable,
    volume,
)

_MOST_CHANGES = 16


class Digit(NamedTuple):
    """`value`, which is from 0 to `base` - 1, defines `atom`."""

    atom: Floor
    value: Term
    base: Size


def digits_of(floors: Sequence[Floor]) -> list[Digit]:
    """Gives a digit for each of `floors`, in their order."""
    found: dict[Term, Digit] = {}
    for leader in sorted(floors, key=lambda x: (-len(x.numerator.args), -example(x.divisor))):
        if leader in found:
            continue
        whole = leader.numerator
        family = {x: q for x in floors if x not in found and (q := _as_quotient(x, whole))}
        for atom, (divisor, quotient) in family.items():
            above, base = whole, divisor
            for other, parent in family.values():
                ratio = sizes.ratio(divisor, other)
                if ratio and ratio != 1 and sizes.ratio(base, ratio):
                    above, base = parent, ratio
            found[atom] = Digit(atom, indices.plus(above, quotient, -base), base)
    return [found[atom] for atom in floors]


@memoised
def _as_quotient(atom: Floor, whole: Term) -> tuple[Size, Term] | None:
    """Gives a divisor and the quotient of `whole` by it, if `atom` is what is left of that."""
    if atom.numerator is whole:
        return atom.divisor, indices.of(atom)
    weights, own = indices.coefficients(whole), indices.coefficients(atom.numerator)
    ratio, *others = {sizes.ratio(weights.get(x, 0), a) for x, a in own.items()}
    if others or not (isinstance(ratio, int) and ratio > 0 and isinstance(atom.divisor, int)):
        return None
    quotient = indices.floor(whole, divisor := atom.divisor * ratio)
    new = {x: a for x, a in indices.coefficients(quotient).items() if x not in weights}
    return (divisor, quotient) if new == {atom: 1} else None


def decode(condition: Term) -> Term:
    """Gives a condition that can hold just if this one can, in the digits of its flat indices."""
    for _ in range(_MOST_CHANGES):
        floors = [x for x in find([condition], Floor) if has_only_variables(x.numerator)]
        if digits := max(map(_radix, floors), key=len, default=None):
            whole = indices.of(variable("whole", volume(digits)))
            changes = {
                v: indices.remainder(indices.floor(whole, volume(digits[:place])), extent(v))
                for place, v in enumerate(digits)
            }
            condition = values.substitute(condition, changes)
        elif bases := [x for x in floors if _is_split_by(x)]:
            atom = min(bases, key=lambda x: example(x.divisor))
            (v,), base = atom.free, example(atom.divisor)
            upper, lower = variable("digit", example(v.high) // base + 1), variable("digit", base)
            value = indices.linear([(base, upper), (1, lower)])
            within = indices.below(value, extent(v))
            condition = indices.both(values.substitute(condition, {v: value}), within)
        else:
            break
    return condition


def _is_split_by(atom: Floor) -> bool:
    weights = list(indices.coefficients(atom.numerator).values())
    return weights in ([1], [-1]) and example(atom.numerator.args[0].high - atom.divisor) >= 0


def _radix(atom: Floor) -> list[Term]:
    """Gives the variables, fastest first, if there are several and they make up one number."""
    weights = indices.weights_of(atom.numerator)
    digits = sorted(weights, key=lambda v: abs(weights[v]))
    is_number = all(
        weights[v] == weights[digits[0]] * volume(digits[:place]) for place, v in enumerate(digits)
    )
    return digits if is_number and len(digits) > 1 else []
