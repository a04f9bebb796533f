"""Exact integers and conditions on them, simplified as they are built from variables' ranges."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from blasify.lift.symbolic.terms import FALSE as FALSE
from blasify.lift.symbolic.terms import (
    INDEX,
    Affine,
    And,
    Apply,
    Floor,
    Nonneg,
    Or,
    Select,
    Term,
    extent,
    spend,
    variable,
    volume,
)
from blasify.lift.symbolic.terms import TRUE as TRUE
from blasify.problems.dtypes import BOOL

# Conditions share their parts, so a walk of a deeper one has to count its steps.
_SHALLOW = 12


def affine(coefficients: Mapping[Term, int], constant: int = 0) -> Term:
    atoms, factors = [], []
    low = high = 0
    for atom in sorted(coefficients, key=lambda atom: atom.serial):
        a = coefficients[atom]
        if atom.low == atom.high:
            constant += a * atom.low
        elif a:
            atoms.append(atom)
            factors.append(a)
            low += a * (atom.low if a > 0 else atom.high)
            high += a * (atom.high if a > 0 else atom.low)
    term = Affine(tuple(atoms), tuple(factors), constant)
    term.low, term.high = low + constant, high + constant
    return term


def number(value: int) -> Term:
    return affine({}, value)


def of(atom: Term) -> Term:
    return affine({atom: 1})


def coefficients(term: Term) -> dict[Term, int]:
    assert isinstance(term, Affine)
    return dict(zip(term.atoms, term.factors, strict=True))


def offset(term: Term) -> int:
    assert isinstance(term, Affine)
    return term.constant


def known(term: Term) -> int | None:
    return offset(term) if isinstance(term, Affine) and not term.args else None


def linear(parts: Iterable[tuple[int, Term]], constant: int = 0) -> Term:
    """The sum of multiples of affines or atoms."""
    total: dict[Term, int] = {}
    for factor, term in parts:
        if isinstance(term, Affine):
            constant += factor * term.constant
            for atom, a in zip(term.atoms, term.factors, strict=True):
                total[atom] = total.get(atom, 0) + factor * a
        else:
            total[term] = total.get(term, 0) + factor
    return affine(total, constant)


def plus(a: Term, b: Term | int, times: int = 1) -> Term:
    return linear([(1, a)], times * b) if isinstance(b, int) else linear([(1, a), (times, b)])


def minus(a: Term, b: Term | int) -> Term:
    return plus(a, b, -1)


def scaled(a: Term, factor: int) -> Term:
    return linear([(factor, a)])


def floor(term: Term, divisor: int) -> Term:
    """floor(term / divisor), for a positive divisor."""
    parts = coefficients(term)
    whole = affine(
        {x: a // divisor for x, a in parts.items() if not a % divisor}, offset(term) // divisor
    )
    parts = {atom: a for atom, a in parts.items() if a % divisor}
    rest = affine(parts, offset(term) % divisor)
    if rest.low // divisor == rest.high // divisor:
        return plus(whole, rest.low // divisor)
    # Digits that stay below a common factor of the others and the divisor never carry.
    for base in sorted({math.gcd(a, divisor) for a in parts.values()} - {1}, reverse=True):
        digits = affine({atom: a for atom, a in parts.items() if a % base}, offset(rest))
        if digits.low // base == digits.high // base:
            upper = {atom: a // base for atom, a in parts.items() if not a % base}
            return plus(whole, floor(affine(upper, digits.low // base), divisor // base))
    inner = [atom for atom in parts if isinstance(atom, Floor)]
    if len(inner) == 1 and parts[inner[0]] == 1:
        spread = plus(inner[0].numerator, minus(rest, inner[0]), inner[0].divisor)
        return plus(whole, floor(spread, divisor * inner[0].divisor))
    atom = Floor(rest, divisor)
    atom.low, atom.high = rest.low // divisor, rest.high // divisor
    return plus(whole, atom)


def remainder(term: Term, divisor: int) -> Term:
    return plus(term, floor(term, divisor), -divisor)


def choice(condition: Term, then: Term, otherwise: Term) -> Term:
    """One of two affines, by a condition on indices."""
    if condition is TRUE or then is otherwise:
        return then
    if condition is FALSE:
        return otherwise
    atom = Select(INDEX, condition, then, otherwise)
    atom.low, atom.high = min(then.low, otherwise.low), max(then.high, otherwise.high)
    if (pick := _extreme(atom)) is not None:
        atom.low, atom.high = pick(then.low, otherwise.low), pick(then.high, otherwise.high)
    return of(atom)


def _extreme(atom: Term) -> Callable[[int, int], int] | None:
    """min or max, if the select is one of them."""
    condition, then, otherwise = atom.args
    if isinstance(condition, Nonneg):
        for pick, gap in ((max, minus(then, otherwise)), (min, minus(otherwise, then))):
            if known(minus(gap, condition.gap)) in (0, 1):
                return pick
    return None


def least(a: Term, b: Term) -> Term:
    return choice(at_least(b, a), a, b)


def greatest(a: Term, b: Term) -> Term:
    return choice(at_least(a, b), a, b)


def nonneg(term: Term) -> Term:
    if term.low >= 0 or term.high < 0:
        return TRUE if term.low >= 0 else FALSE
    for atom, a in coefficients(term).items():
        if isinstance(atom, Select):
            condition, *sides = atom.args
            first, second = (nonneg(linear([(1, term), (-a, atom), (a, x)])) for x in sides)
            if (pick := _extreme(atom)) is None:
                return either(both(condition, first), both(negation(condition), second))
            return (both if (pick is min) == (a > 0) else either)(first, second)
    if len(term.args) == 1 and isinstance(only := term.args[0], Floor):
        numerator, divisor, a = only.numerator, only.divisor, coefficients(term)[only]
        bound = offset(term) // abs(a)
        if a > 0:
            return nonneg(plus(numerator, bound * divisor))
        return nonneg(linear([(-1, numerator)], (bound + 1) * divisor - 1))
    return Nonneg(term)


def at_least(a: Term, b: Term | int) -> Term:
    return nonneg(minus(a, b))


def below(a: Term, b: Term | int) -> Term:
    return negation(at_least(a, b))


def same(a: Term, b: Term | int) -> Term:
    gap = minus(a, b)
    return both(nonneg(gap), nonneg(scaled(gap, -1)))


def negation(condition: Term) -> Term:
    match condition:
        case Nonneg(gap=gap):
            return nonneg(linear([(-1, gap)], -1))
        case And() | Or():
            spend(condition.depth > _SHALLOW)
            return (either if isinstance(condition, And) else both)(*map(negation, condition.args))
        case Apply(op="logical_not", operands=(operand,)):
            return operand
    return Apply(BOOL, "logical_not", (condition,))


def _joined(kind: type[And | Or], conditions: Iterable[Term], absorbing: Term) -> Term:
    parts: dict[object, Term] = {}
    for condition in conditions:
        if condition is absorbing:
            return absorbing
        for part in condition.args if isinstance(condition, kind) else (condition,):
            if not isinstance(part, Nonneg):
                parts[part] = part
                continue
            key = tuple(coefficients(part.gap).items())
            rival = parts.setdefault(key, part)
            if (offset(part.gap) < offset(rival.args[0])) == (kind is And):
                parts[key] = part
    if any(part.op == "logical_not" and part.args[0] in parts for part in parts.values()):
        return absorbing
    kept = tuple(parts.values())
    return kept[0] if len(kept) == 1 else kind(kept)


def both(*conditions: Term) -> Term:
    return _joined(And, conditions, FALSE)


def either(*conditions: Term) -> Term:
    return _joined(Or, conditions, TRUE)


def conjuncts(condition: Term) -> tuple[Term, ...]:
    return condition.args if isinstance(condition, And) else (condition,)


def common(conditions: Sequence[Term]) -> Term:
    """The conjuncts that all of them have."""
    first, *others = map(conjuncts, conditions)
    return both(*(part for part in first if all(part in other for other in others)))


def on_indices(condition: Term) -> Term:
    """What `condition` says of the indices, whatever the data."""
    if isinstance(condition, And | Or) and not condition.is_index:
        spend(condition.depth > _SHALLOW)
        return (both if isinstance(condition, And) else either)(*map(on_indices, condition.args))
    return condition if condition.is_index else TRUE


def on_data(condition: Term) -> Term:
    return both(*(part for part in conjuncts(condition) if not part.is_index))


def ranked(variables: Sequence[Term]) -> Term:
    """One number for each value of `variables`, the first of which runs fastest."""
    return linear((volume(variables[:axis]), v) for axis, v in enumerate(variables))


def copies(variables: Iterable[Term]) -> dict[Term, Term]:
    """A substitution that gives each variable a twin."""
    ordered = sorted(variables, key=lambda v: v.serial)
    return {v: of(variable("other", extent(v))) for v in ordered if v.high}
