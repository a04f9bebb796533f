"""Reshapes the indices of a store or a sum until its addresses are strided views.

Variables that occur only as digits of one number merge, as block and thread do. A variable under a
division splits into quotient and remainder.

    x[t / n] at t = 256 * block + thread, where t < m * n    ->    x[i] for i < m, j < n
"""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from blasify.lift.symbolic import assumptions, facts, indices, sizes, values
from blasify.lift.symbolic.assumptions import GridAxis, example, proves
from blasify.lift.symbolic.indices import (
    FALSE,
    TRUE,
    both,
    coefficients,
    conjuncts,
    has_only_variables,
    linear,
    of,
)
from blasify.lift.symbolic.sizes import Size
from blasify.lift.symbolic.terms import (
    INDEX,
    Affine,
    Floor,
    Nonneg,
    Select,
    Term,
    extent,
    find,
    memoised,
    spend,
    subterms,
    variable,
)

MOST_PHASES = 8  # of a polyphase filter
_MOST_SPLITS = 24
_DIGIT = "digit"


class Region(NamedTuple):
    """`terms`, at each value of `variables` for which `guard` holds."""

    variables: tuple[Term, ...]
    guard: Term
    terms: tuple[Term, ...]
    tracked: tuple[Term, ...] = ()  # they follow each change, and have no say in it

    def changed(self, changes: Mapping[Term, Term], new: Sequence[Term] = ()) -> "Region":
        change = values.substitution(changes)
        return Region(
            (*(v for v in self.variables if v not in changes), *(v for v in new if v.high)),
            change(self.guard),
            tuple(map(change, self.terms)),
            tuple(map(change, self.tracked)),
        )

    def narrow(self, old: Term, low: Size, high: Size) -> "Region":
        new = variable("part", high - low + 1)
        return self.changed({old: linear([(1, new)], low)}, [new])

    def flip(self, old: Term) -> "Region":
        return self.changed({old: linear([(-1, old)], old.high)}, [old])

    def shift(self, old: Term, skew: Term, span: Term) -> "Region":
        """With a variable for `old` + `skew`. `span` equals `skew`, and has the bounds to use."""
        assumptions.assume(span.high - span.low)
        new = variable("part", extent(old) + span.high - span.low)
        return self.replace(old, linear([(1, new), (-1, skew)], span.low), [new])

    def replace(self, old: Term, value: Term, new: Sequence[Term] = ()) -> "Region":
        """With `value` for `old`, and a guard that keeps it within the range of `old`."""
        moved = self.changed({old: value}, new)
        within = indices.nonneg(value), indices.below(value, extent(old))
        return moved._replace(guard=both(moved.guard, *within))

    @memoised
    def parts(self) -> list[Term]:
        """The terms that depend on its variables."""
        own = frozenset(self.variables)
        return subterms((self.guard, *self.terms), lambda term: term.free & own)

    def floors(self) -> list[Floor]:
        return [part for part in self.parts() if isinstance(part, Floor)]


def normalise(region: Region) -> Region | None:
    """The same points, in as plain variables as one box allows. None if there are none."""
    region = region._replace(variables=tuple(v for v in region.variables if v.high))
    splits = 0
    while region.guard is not FALSE:
        spend(5)
        step = (
            _merge(region)
            or _merge_divided(region)
            or _tighten(region)
            or _solve(region)
            or _prune(region)
            or _settle(region)
            or _solve_congruence(region)
            or _rotate(region)
            or _rotate_by_test(region)
            or _unshare(region)
        )
        if step is None and splits < _MOST_SPLITS:
            step, splits = _split(region), splits + 1
        if step is None:
            return region if facts.possible(region.guard) else None
        region = step
    return None


def tighten(region: Region) -> Region:
    """The same points in the smallest box, with no variable merged or split."""
    while (tighter := _tighten(region)) is not None:
        region = tighter
    return region


def _merge(region: Region) -> Region | None:
    uses: dict[Term, list[tuple[int, Size]]] = {v: [] for v in region.variables}
    for term in region.parts():
        if isinstance(term, Affine):
            for atom, a in coefficients(term).items():
                if atom in uses:
                    uses[atom].append((term.serial, a))
    by_use = {tuple(use): v for v, use in uses.items() if use}

    def above(digit: Term, sign: int) -> Term | None:
        return by_use.get(tuple([(form, sign * a * extent(digit)) for form, a in uses[digit]]))

    chains = []
    for first in by_use.values():
        chain = [first]
        while (upper := above(chain[-1], 1)) is not None:
            chain.append(upper)
        chains.append(chain)
    chain = max(chains, key=len, default=[])
    if len(chain) < 2:
        upside_down = next((up for v in by_use.values() if (up := above(v, -1))), None)
        return None if upside_down is None else region.flip(upside_down)
    weights: list[Size] = [1]
    for digit in chain:
        weights.append(weights[-1] * extent(digit))
    new = variable("whole", weights[-1])
    changes = {digit: indices.number(0) for digit in chain} | {chain[0]: of(new)}
    merged = region._replace(tracked=()).changed(changes, [new])
    if not region.tracked:
        return merged
    if not all(assumptions.assume(extent(digit) - 1) for digit in chain):
        return None
    digits = {
        digit: indices.remainder(indices.floor(of(new), weight), extent(digit))
        for digit, weight in zip(chain, weights, strict=False)
    }
    return merged._replace(tracked=tuple(map(values.substitution(digits), region.tracked)))


def _merge_divided(region: Region) -> Region | None:
    """Merges the digits of a flat index where a quotient has parted them, as in 128 * b + t / 2."""
    floors = region.floors()
    for atom in floors:
        weights = {v: a for v, a in coefficients(atom.numerator).items() if v in region.variables}
        for lower, upper in itertools.permutations(weights, 2):
            base = extent(lower)
            # What a split has made stays apart, or it would only be split again.
            is_made = _DIGIT in (getattr(v, "name", "") for v in (lower, upper))
            if weights[upper] != weights[lower] * base or is_made or not proves(base - 1):
                continue
            new = of(variable("whole", base * extent(upper)))
            digits = {lower: indices.remainder(new, base), upper: indices.floor(new, base)}
            merged = region.changed(digits, new.args)
            if len(merged.floors()) <= len(floors):
                return merged
    return None


def _tighten(region: Region) -> Region | None:
    """Upper bounds come first, since they replace what the launch gives an index by a size."""
    for v in region.variables:
        tests = [x for x in conjuncts(region.guard) if isinstance(x, Nonneg) and v in x.free]
        # Under a division it is better split than shifted.
        tests = [x for x in tests if [atom for atom in x.gap.args if v in atom.free] == [v]]
        for test in sorted(tests, key=lambda x: example(coefficients(x.gap)[v]) > 0):
            if (tighter := _bound_by(region, v, test)) is not None:
                return tighter
    return None


def _bound_by(region: Region, v: Term, test: Nonneg) -> Region | None:
    """A test of `v` alone always goes, by a precondition if need be. Any other test only gives a
    smaller box, which is worth one where it replaces an extent that has symbols."""
    a, is_alone = coefficients(test.gap)[v], len(test.free) == 1
    step = a if example(a) > 0 else -a
    if not (assumptions.assume if is_alone else proves)(step - 1):
        return None
    reach = assumptions.quotient_if_signed(test.gap.high, step)
    if reach is None or proves(reach - v.high):
        return None
    gain = v.high - reach
    if is_alone and example(gain) < 0:
        assumptions.assume(-gain)
        return region._replace(guard=both(*(x for x in conjuncts(region.guard) if x is not test)))
    covers = assumptions.depends_on(v.high, GridAxis) and not assumptions.depends_on(
        reach, GridAxis
    )
    is_gain = example(gain) >= (0 if covers else 1) and (
        proves(gain) or not isinstance(v.high, int)
    )
    if not (is_alone or is_gain):
        return None
    assumptions.assume(gain)
    if reach == -1 or not assumptions.decide(reach + 1):
        return region._replace(guard=FALSE)
    return region.narrow(v, gain, v.high) if step is a else region.narrow(v, 0, reach)


def _settle(region: Region) -> Region | None:
    guard = indices.settle(region.guard)
    return None if guard is region.guard else region._replace(guard=guard)


def _solve(region: Region) -> Region | None:
    """An equality in the guard gives one variable in terms of the others."""
    sides = [part.gap for part in conjuncts(region.guard) if isinstance(part, Nonneg)]
    for side in sides:
        if indices.scaled(side, -1) not in sides or not has_only_variables(side):
            continue
        for v, a in coefficients(side).items():
            if v in region.variables and a in (1, -1):
                return region.replace(v, linear([(1, v), (-a, side)]))
    return None


def _solve_congruence(region: Region) -> Region | None:
    """A sum over the k for which (i - k) % 2 == 0 is one over k = 2 * j + i % 2."""
    own, tests = set(region.variables), [x for x in conjuncts(region.guard) if type(x) is Nonneg]
    for atom in dict.fromkeys(x for test in tests for x in test.gap.args if isinstance(x, Floor)):
        divisor, left = atom.divisor, indices.plus(atom.numerator, atom, -atom.divisor)
        if atom.free <= own or _is_clamped(atom, own):
            continue
        lows = [indices.known(indices.minus(left, x.gap)) for x in tests]
        highs = [indices.known(indices.plus(left, x.gap)) for x in tests]
        fixed = next((x for x in highs if x is not None and x in (0, *lows)), None)
        for v, a in coefficients(atom.numerator).items() if fixed is not None else ():
            rest = indices.minus(indices.plus(atom.numerator, v, -a), fixed or 0)
            if v not in own or v in rest.free or (inverse := _inverse(a, divisor)) is None:
                continue
            new = variable("part", assumptions.quotient(v.high + divisor, divisor))
            first = indices.remainder(indices.scaled(rest, -inverse), divisor)
            moved = region.changed({v: (value := indices.plus(first, new, divisor))}, [new])
            return moved._replace(guard=both(moved.guard, indices.below(value, extent(v))))
    return None


def _is_clamped(atom: Floor, own: Iterable[Term]) -> bool:
    """Whether it has a sum's counter, with a start that `skews.straighten` is to absorb first."""
    return not atom.free.issubset(own) and any(isinstance(x, Select) for x in atom.numerator.args)


def _inverse(a: Size, modulus: Size) -> int | None:
    if not isinstance(a, int) or a in (1, -1):
        return a if isinstance(a, int) else None
    return pow(a, -1, modulus) if isinstance(modulus, int) and math.gcd(a, modulus) == 1 else None


def _rotate(region: Region) -> Region | None:
    """Where k < n appears only as (i + k) % n, that takes the same values as k does."""
    for atom in region.floors():
        for v, a in coefficients(atom.numerator).items():
            if v not in region.variables or a not in (1, -1) or extent(v) != atom.divisor:
                continue
            rest = indices.plus(atom.numerator, v, -a)
            if v in rest.free or rate_of(region, atom, v, True) != -a * atom.divisor:
                continue
            back = indices.remainder(linear([(a, v), (-a, rest)]), atom.divisor)
            turned = region.changed({v: back}, [v])
            if not any(v in x.free for x in turned.floors()):
                return turned
    return None


def _rotate_by_test(region: Region) -> Region | None:
    """As `_rotate`, where the remainder is spelled `i + k < n ? i + k : i + k - n`."""
    for atom in (x for x in region.parts() if isinstance(x, Select) and x.dtype == INDEX):
        period = indices.uniform(indices.minus(atom.then, atom.otherwise))
        for v in (v for v in region.variables if period in (extent(v), -extent(v))):
            left = indices.remainder(atom.then, extent(v))
            is_same = v in atom.free and facts.implies(region.guard, indices.same(of(atom), left))
            if is_same and (turned := _rotate(region.changed({atom: left, v: of(v)}, [v]))):
                return turned
    return None


def _unshare(region: Region) -> Region | None:
    """Thread t takes the jobs from n * t / m up to n * (t + 1) / m, so each job has one thread."""
    for start in (x for x in find([region.guard], Floor) if x in subterms(region.terms)):
        (worker, work), *others = coefficients(start.numerator).items()
        if others or worker not in region.variables or not proves(work - 1):
            continue
        end = values.substitute(of(start), {worker: indices.plus(of(worker), 1)})
        for k in (v for v in region.variables if v is not worker and v in region.guard.free):
            if not facts.implies(region.guard, indices.below(indices.plus(of(start), k), end)):
                continue
            moved = region.shift(k, of(start), of(start))
            if not any(worker in term.free for term in moved.terms):
                job = linear([(1, moved.variables[-1])], start.low + 1)
                last = linear([(start.divisor, job)], -1 - indices.offset(start.numerator))
                return moved.replace(worker, indices.floor(last, work))
    return None


def rate_of(region: Region, atom: Term, v: Term, in_guard: bool = False) -> Size | None:
    """Gives r, if `v` appears in the terms only as `v + r * atom`, outside `atom` itself."""
    roots = (*region.terms, region.guard) if in_guard else region.terms
    parts = subterms(roots, lambda x: v in x.free and x is not atom)
    forms = [coefficients(x) for x in parts if isinstance(x, Affine) and v in x.args]
    rates = {sizes.ratio(form.get(atom, 0), form[v]) for form in forms}
    return rates.pop() if len(rates) == 1 else None


def _prune(region: Region) -> Region | None:
    guard = facts.prune(region.guard)
    return (
        None
        if len(conjuncts(guard)) == len(conjuncts(region.guard))
        else region._replace(guard=guard)
    )


def _period(step: Size, divisor: Size) -> Size | None:
    """Gives the steps after which a quotient has grown by a whole number, as in 5 * i / 2."""
    if (whole := sizes.ratio(divisor, step)) or not isinstance(divisor, int):
        return whole
    period = divisor // sizes.content(step, divisor)
    return period if isinstance(step, int) and period <= MOST_PHASES else None


def _split(region: Region) -> Region | None:
    options = [
        (base, v, term)
        for term in region.floors()
        if not _is_clamped(term, region.variables)
        for v, a in coefficients(term.numerator).items()
        if v in region.variables
        and (base := _period(a if example(a) > 0 else -a, term.divisor))
        and proves(base - 1)
        and not proves(base - extent(v))
        and (
            example(v.high - 2 * base) >= 0
            or len(term.numerator.args) > 1
            or not indices.offset(term.numerator)
        )
    ]
    if not options:
        return None

    def rank(base: Size, v: Term, term: Floor) -> tuple[bool, int]:
        """A quotient of a digit waits until that digit is a variable."""
        return any(v in x.free and x is not v for x in term.numerator.args), example(base)

    base, old, _ = min(options, key=lambda option: rank(*option))
    if not isinstance(base, int):
        assumptions.make_divisible(extent(old), base)
    count = sizes.ratio(extent(old), base) or assumptions.quotient(extent(old) + base - 1, base)
    upper, lower = variable(_DIGIT, count), variable(_DIGIT, base)
    value = linear([(base, upper), (1, lower)])
    split = region.changed({old: value}, [upper, lower])
    return split._replace(guard=both(split.guard, indices.below(value, extent(old))))


def is_one_to_one(variables: Sequence[Term], address: Term, guard: Term = TRUE) -> bool:
    """Whether no two values of `variables` give one address."""
    copies = indices.twins(variables)
    other = values.substitution(copies)
    differ = indices.either(*(indices.below(of(v), copy) for v, copy in copies.items()))
    return facts.exclude(both(guard, other(guard), indices.same(address, other(address)), differ))
