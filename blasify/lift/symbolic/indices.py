"""Exact integers and conditions on them, simplified as they are built from variables' ranges."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter

from blasify.lift.symbolic import assumptions, sizes
from blasify.lift.symbolic.assumptions import GridAxis, example, proves
from blasify.lift.symbolic.parametric import largest
from blasify.lift.symbolic.sizes import Size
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
    Variable,
    extent,
    memoised,
    spend,
    variable,
    volume,
)
from blasify.lift.symbolic.terms import TRUE as TRUE
from blasify.problems.dtypes import BOOL

# Conditions share their parts, so a walk of a deeper one has to count its steps.
_SHALLOW = 12
_SERIAL = attrgetter("serial")


def affine(coefficients: Mapping[Term, Size], constant: Size = 0) -> Term:
    atoms, factors = [], []
    low: Size = 0
    high: Size = 0
    for atom in sorted(coefficients, key=_SERIAL):
        a, least, most = coefficients[atom], atom.low, atom.high
        if least == most:
            constant += a * least
        elif a:
            atoms.append(atom)
            factors.append(a)
            if type(a) is int:
                low, high = (
                    (low + a * least, high + a * most)
                    if a > 0
                    else (low + a * most, high + a * least)
                )
            else:
                low, high = low - largest(-a, least, most), high + largest(a, least, most)
    term = Affine(tuple(atoms), tuple(factors), constant)
    term.low, term.high = low + constant, high + constant
    return term


def number(value: Size) -> Term:
    return affine({}, value)


def of(atom: Term) -> Term:
    return affine({atom: 1})


def coefficients(term: Term) -> dict[Term, Size]:
    assert isinstance(term, Affine)
    return dict(zip(term.atoms, term.factors, strict=True))


def has_only_variables(term: Term) -> bool:
    """Whether an affine has no quotient or choice, so that as an address it is a strided view."""
    return all(isinstance(atom, Variable) for atom in term.args)


def weights_of(term: Term) -> dict[Term, int]:
    """Gives typical values of the coefficients, for choices that are right either way."""
    return {atom: assumptions.typical(a) for atom, a in coefficients(term).items()}


def offset(term: Term) -> Size:
    assert isinstance(term, Affine)
    return term.constant


def uniform(term: Term) -> Size | None:
    """Gives its value, if that is the same in every thread and pass."""
    return term.constant if isinstance(term, Affine) and not term.args else None


def known(term: Term) -> int | None:
    return value if isinstance(value := uniform(term), int) else None


def linear(parts: Iterable[tuple[Size, Term]], constant: Size = 0) -> Term:
    """The sum of multiples of affines or atoms."""
    total: dict[Term, Size] = {}
    for factor, term in parts:
        if isinstance(term, Affine):
            constant += factor * term.constant
            for atom, a in zip(term.atoms, term.factors, strict=True):
                total[atom] = total.get(atom, 0) + factor * a
        else:
            total[term] = total.get(term, 0) + factor
    return affine(total, constant)


def plus(a: Term, b: Term | Size, times: Size = 1) -> Term:
    return linear([(1, a), (times, b)]) if isinstance(b, Term) else linear([(1, a)], times * b)


def minus(a: Term, b: Term | Size) -> Term:
    return plus(a, b, -1)


def scaled(a: Term, factor: Size) -> Term:
    return linear([(factor, a)])


def _separate(term: Term, base: Size) -> tuple[Term, Term]:
    """Gives `whole` and `rest`, where term = base * whole + rest."""
    parts = coefficients(term)
    ratios = {atom: q for atom, a in parts.items() if (q := sizes.ratio(a, base)) is not None}
    whole, rest = sizes.divide(offset(term), base)
    return affine(ratios, whole), affine({x: a for x, a in parts.items() if x not in ratios}, rest)


def steady_quotient(low: Size, high: Size, base: Size) -> int | None:
    """Gives floor(x / base), if that is one number for all x from `low` to `high`."""
    q = example(low) // example(base)
    return q if proves(low - q * base) and proves((q + 1) * base - 1 - high) else None


def floor(term: Term, divisor: Size) -> Term:
    """floor(term / divisor), for a divisor that is at least 1."""
    whole, rest = _separate(term, divisor)
    if (steady := steady_quotient(rest.low, rest.high, divisor)) is not None:
        return plus(whole, steady)
    if not rest.args:
        return plus(whole, assumptions.quotient(offset(rest), divisor))
    parts = coefficients(rest)
    if isinstance(divisor, int) and any(isinstance(a, int) and a > divisor for a in parts.values()):
        most = affine({x: sizes.divide(a, divisor)[0] for x, a in parts.items()})
        left = plus(rest, most, -divisor)  # 17 * i / 16 is i, while i < 16
        if (steady := steady_quotient(left.low, left.high, divisor)) is not None:
            return linear([(1, whole), (1, most)], steady)
    # Digits that stay below a common factor of the others and the divisor never carry.
    bases: list[Size] = [sizes.content(a, divisor) for a in parts.values()]
    bases += [
        a
        for a in parts.values()
        if not isinstance(a, int) and sizes.ratio(divisor, a) and proves(a - 1)
    ]
    for base in sorted(dict.fromkeys(bases), key=example, reverse=True):
        upper, digits = _separate(rest, base)
        if base != 1 and (steady := steady_quotient(digits.low, digits.high, base)) is not None:
            return plus(whole, floor(plus(upper, steady), sizes.divide(divisor, base)[0]))
    inner = [atom for atom in parts if isinstance(atom, Floor)]
    for quotient in inner:  # nor does a remainder
        times = sizes.ratio(divisor, quotient.divisor)
        if times and parts[quotient] == -quotient.divisor:
            upper, digits = _separate(minus(rest, quotient.numerator), quotient.divisor)
            if known(digits) == 0:
                return plus(whole, floor(plus(upper, quotient), times))
    if len(inner) == 1 and parts[inner[0]] == 1:
        spread = plus(inner[0].numerator, minus(rest, inner[0]), inner[0].divisor)
        return plus(whole, floor(spread, divisor * inner[0].divisor))
    atom = Floor(rest, divisor)
    low, high = (assumptions.quotient_if_signed(x, divisor) for x in (rest.low, rest.high))
    atom.low = -sizes.positive_part(-rest.low) if low is None else low
    atom.high = sizes.positive_part(rest.high) if high is None else high
    return plus(whole, atom)


def remainder(term: Term, divisor: Size) -> Term:
    return plus(term, floor(term, divisor), -divisor)


def truncate(term: Term, divisor: Size, sign: Term) -> Term:
    """Divides as C does, toward zero. `sign` is whether `term` is at least 0."""
    if sign is TRUE:
        return floor(term, divisor)
    return choice(sign, floor(term, divisor), scaled(floor(scaled(term, -1), divisor), -1))


def settle(condition: Term) -> Term:
    """Decides each test that is on sizes alone, by a precondition."""
    if isinstance(condition, Nonneg) and (gap := uniform(condition.gap)) is not None:
        return TRUE if assumptions.decide(gap) else FALSE
    if not (isinstance(condition, And | Or) and condition.has_sizes):
        return condition
    spend(condition.depth > _SHALLOW)
    join, decisive = (both, FALSE) if isinstance(condition, And) else (either, TRUE)
    # A part that decides the whole needs no precondition on the others.
    for part in condition.args:
        gap = uniform(part.gap) if isinstance(part, Nonneg) else None
        if gap is not None and (example(gap) >= 0) == (decisive is TRUE):
            return settle(part)
    return join(*map(settle, condition.args))


def choice(condition: Term, then: Term, otherwise: Term) -> Term:
    """One of two affines, by a condition on indices."""
    if then is not otherwise:
        condition = settle(condition)
    if condition is TRUE or then is otherwise:
        return then
    if condition is FALSE:
        return otherwise
    atom = Select(INDEX, condition, then, otherwise)
    pick = extreme_of(atom)
    lows, highs = (then.low, otherwise.low), (then.high, otherwise.high)
    atom.low = max(lows, key=example) if pick is max else assumptions.lower_bound(*lows)
    atom.high = min(highs, key=_tightness) if pick is min else assumptions.upper_bound(*highs)
    return of(atom)


def _tightness(bound: Size) -> tuple[int, bool]:
    return example(bound), assumptions.depends_on(bound, GridAxis)


@memoised
def extreme_of(atom: Term) -> Callable[[int, int], int] | None:
    """min or max, if the select is one of them."""
    condition, then, otherwise = atom.args
    if isinstance(condition, Nonneg):
        for pick, gap in ((max, minus(then, otherwise)), (min, minus(otherwise, then))):
            if known(minus(gap, condition.gap)) in (0, 1):
                return pick
            for x in (x for x in gap.args if isinstance(x, Floor)):  # i < 3 ? 0 : (i - 1) / 2
                if condition.gap in (cleared(gap, x), cleared(minus(gap, 1), x)):
                    return pick
    return None


def cleared(gap: Term, atom: Floor) -> Term:
    """Gives an affine that is at least 0 where `gap` is, and lacks `atom` if that is there once."""
    a = coefficients(gap).get(atom)
    if a not in (1, -1):
        return gap
    rest = scaled(plus(gap, atom, -a), atom.divisor)
    return plus(plus(rest, atom.numerator, a), 0 if a == 1 else atom.divisor - 1)


def least(a: Term, b: Term) -> Term:
    return choice(at_least(b, a), a, b)


def greatest(a: Term, b: Term) -> Term:
    return choice(at_least(a, b), a, b)


def nonneg(term: Term) -> Term:
    if proves(term.low):
        return TRUE
    if proves(-term.high - 1):
        return FALSE
    for atom, a in coefficients(term).items():
        if isinstance(atom, Select):
            condition, *sides = atom.args
            first, second = (nonneg(linear([(1, term), (-a, atom), (a, x)])) for x in sides)
            if (pick := extreme_of(atom)) is None or not (proves(a) or proves(-a)):
                return either(both(condition, first), both(negation(condition), second))
            return (both if (pick is min) == proves(a) else either)(first, second)
    if (
        len(term.args) == 1
        and isinstance(only := term.args[0], Floor)
        and isinstance(a := coefficients(term)[only], int)
    ):
        numerator, divisor, bound = (
            only.numerator,
            only.divisor,
            assumptions.quotient(offset(term), abs(a)),
        )
        if a > 0:
            return nonneg(plus(numerator, bound * divisor))
        return nonneg(linear([(-1, numerator)], (bound + 1) * divisor - 1))
    return Nonneg(term)


def at_least(a: Term, b: Term | Size) -> Term:
    return nonneg(minus(a, b))


def below(a: Term, b: Term | Size) -> Term:
    return negation(at_least(a, b))


def same(a: Term, b: Term | Size) -> Term:
    gap = minus(a, b)
    for atom, factor in coefficients(gap).items():
        if isinstance(atom, Select) and isinstance(factor, int) and factor < -1:
            # C's remainder is 0 where any other is, so the sign of the dividend does not matter.
            dividend = plus(gap, atom, -factor)
            if of(atom) is truncate(dividend, -factor, atom.condition):
                return same(remainder(dividend, -factor), 0)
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


def _join(kind: type[And | Or], conditions: Iterable[Term], absorbing: Term) -> Term:
    parts: dict[object, Term] = {}
    for condition in conditions:
        if condition is absorbing:
            return absorbing
        for part in condition.args if isinstance(condition, kind) else (condition,):
            if not isinstance(part, Nonneg):
                parts[part] = part
                continue
            constant = sizes.constant_of(offset(part.gap))
            key = *coefficients(part.gap).items(), offset(part.gap) - constant
            rival = parts.setdefault(key, part)
            if (constant < sizes.constant_of(offset(rival.args[0]))) == (kind is And):
                parts[key] = part
    if any(part.op == "logical_not" and part.args[0] in parts for part in parts.values()):
        return absorbing
    kept = tuple(parts.values())
    return kept[0] if len(kept) == 1 else kind(kept)


def both(*conditions: Term) -> Term:
    return _join(And, conditions, FALSE)


def either(*conditions: Term) -> Term:
    return _join(Or, conditions, TRUE)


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


def count_of(variables: Iterable[Term]) -> int:
    """Gives their volume in the example."""
    return example(volume(variables))


def ranked(variables: Sequence[Term]) -> Term:
    """One number for each value of `variables`, the first of which runs fastest."""
    return linear((volume(variables[:axis]), v) for axis, v in enumerate(variables))


def copies(variables: Iterable[Term]) -> dict[Term, Term]:
    """A substitution that gives each variable a twin."""
    ordered = sorted(variables, key=lambda v: v.serial)
    return {v: of(variable("other", extent(v))) for v in ordered if v.high}


def twins(variables: Iterable[Term]) -> dict[Term, Term]:
    """As `copies`, but the same each time, so that proofs are shared. They are only for questions,
    and may be in no term that is kept."""
    return {v: _twin(v) for v in sorted(variables, key=lambda v: v.serial) if v.high}


@memoised
def _twin(v: Term) -> Term:
    return of(variable("other", extent(v)))
