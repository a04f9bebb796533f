"""Shifts a variable by what is added to it, so that addresses are plain and the guard says where.

sum(x[max(i - 1, 0) + k] for k < min(i + 2, 3))    ->    sum(x[i - 1 + k] for k < 3 if i + k >= 1)
y[i, i + k] for k < n - i                          ->    y[i, k] for k < n if k >= i
"""

from collections.abc import Iterator

from blasify.lift.symbolic import facts, indices, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.indices import both, coefficients, conjuncts, linear, of
from blasify.lift.symbolic.regions import Region, normalise, rate_of
from blasify.lift.symbolic.terms import (
    TRUE,
    Affine,
    Floor,
    Load,
    Nonneg,
    Select,
    Term,
    Variable,
    find,
    volume,
)
from blasify.lift.symbolic.triangular import has_triangle

_MOST_WIDENING = 2  # the values that a quotient may add to a variable that absorbs it


def straighten(region: Region) -> Region | None:
    """Absorbs a clamped start, or a quotient with few values, into the counter that has it."""
    for address in find(_addresses(region), Affine)[::-1]:
        for atom in (x for x in address.args if not isinstance(x, Variable)):
            for v in (v for v in address.args if v in region.variables and v not in atom.free):
                if (rate := rate_of(region, atom, v)) not in (1, -1):
                    continue
                options = [
                    normalise(_plainer(region.shift(v, skew, span), atom))
                    for skew, span in _skews(atom, rate)
                ]
                if found := [x for x in options if x is not None]:
                    best = min(found, key=lambda x: example(volume(x.variables)))
                    if example(volume(best.variables) - 2 * volume(region.variables)) <= 0:
                        return best
    return None


def _skews(atom: Term, rate: int) -> Iterator[tuple[Term, Term]]:
    """Gives amounts to shift by, each with a term that equals it and has tighter bounds."""
    if isinstance(atom, Floor) and example(atom.high - atom.low) <= _MOST_WIDENING:
        yield (indices.scaled(atom, rate),) * 2
    elif isinstance(atom, Select):
        for side in atom.args[1:]:
            gaps = (indices.minus(x, side) for x in atom.args[1:])
            span = indices.choice(atom.condition, *gaps)
            yield linear([(rate, atom), (-rate, side)]), indices.scaled(span, rate)


def _plainer(region: Region, atom: Term) -> Region:
    """With `atom` out of the guard too."""
    if not isinstance(atom, Floor):
        return region._replace(guard=facts.as_conjunction(region.guard, TRUE) or region.guard)
    tests = (
        indices.nonneg(indices.cleared(x.gap, atom)) if isinstance(x, Nonneg) else x
        for x in conjuncts(region.guard)
    )
    return region._replace(guard=both(*tests))


def unskew(region: Region) -> Region | None:
    """Counts a loop from i to n, where a box from 0 to n - i would overhang the arrays."""
    best, least = None, _spread(region)
    for v, skew in dict.fromkeys(_slopes(region)):
        shift = values.substitution({v: indices.minus(of(v), skew)})
        if sum(_width(shift(x)) for x in _addresses(region)) >= least:
            continue
        moved = normalise(region.shift(v, skew, skew))
        is_tight = moved and example(volume(moved.variables) - volume(region.variables)) <= 0
        if moved and is_tight and (spread := _spread(moved)) < least:
            best, least = moved, spread
    return best


def _slopes(region: Region) -> Iterator[tuple[Term, Term]]:
    """Gives each variable that a test bounds by others, with what one or all of those add to it."""
    if has_triangle(region.terms[0]):
        return  # a packed triangle has no overhang to lose
    for test in conjuncts(region.guard):
        weights = coefficients(test.gap) if isinstance(test, Nonneg) else {}
        for v, a in weights.items():
            others = [(a * b, x) for x, b in weights.items() if x is not v]
            if v in region.variables and a in (1, -1) and all(v not in x.free for _, x in others):
                for parts in (others, *([part] for part in others)) if others else ():
                    yield v, linear(parts)


def _addresses(region: Region) -> list[Term]:
    stored = [x for x in region.terms if isinstance(x, Affine)]
    return [*stored, *(load.address for load in find(region.terms, Load))]


def _width(address: Term) -> int:
    return example(address.high - address.low)


def _spread(region: Region) -> int:
    return sum(map(_width, _addresses(region)))
