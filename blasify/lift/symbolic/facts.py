"""What follows from a condition: proofs, bounds, and simpler terms."""

from collections.abc import Callable, Iterable
from typing import Any

from blasify.lift.symbolic import assumptions, indices, integers, parametric, values
from blasify.lift.symbolic.assumptions import GridAxis, example, proves
from blasify.lift.symbolic.digits import decode, digits_of
from blasify.lift.symbolic.indices import (
    FALSE,
    TRUE,
    both,
    coefficients,
    conjuncts,
    either,
    negation,
)
from blasify.lift.symbolic.parametric import Row
from blasify.lift.symbolic.sizes import Size
from blasify.lift.symbolic.terms import (
    INDEX,
    Affine,
    And,
    Constant,
    FirstOrder,
    Floor,
    Nonneg,
    Or,
    Reduce,
    Select,
    Term,
    Unknown,
    Variable,
    find,
    memoised,
    spend,
    subterms,
)
from blasify.lift.symbolic.triangular import has_triangle, with_lemmas
from blasify.lift.symbolic.witnesses import has_counterexample, has_witness
from blasify.problems.dtypes import BOOL

_MOST_CASES = 200
_MOST_LEAVES = 40
_MOST_FLOORS = 3


def _row(term: Term) -> Row:
    return {x.serial: a for x, a in coefficients(term).items()}, indices.offset(term)


def _atoms(terms: Iterable[Term]) -> list[Term]:
    found = subterms(terms, lambda term: term.is_index or term.dtype == BOOL)
    return [term for term in found if term.dtype == INDEX and not isinstance(term, Affine)]


def possible(condition: Term, unsure: bool = True) -> bool:
    """Whether it can hold, or `unsure` if that is too hard. Tests of data may go either way."""
    if has_witness(condition):
        return True
    if _search(condition, unsure) == unsure and (plain := _decoded(condition)) is not condition:
        return _search(plain, unsure)
    if _search(condition, unsure):
        return True
    return unsure and condition.has_sizes and _search(condition, True, False, assumptions.version())


@memoised
def _decoded(condition: Term) -> Term:
    """Quotients of quotients are too hard for the solver, until the digits are variables."""
    is_hard = not condition.has_sizes and len(find([condition], Floor)) > _MOST_FLOORS
    return decode(condition) if is_hard else condition


def exclude(condition: Term) -> bool:
    """Makes sure that it cannot hold, by preconditions if need be, or else returns false."""
    if not possible(condition):
        return True
    return is_only_unproved(condition) and not _search(condition, True, True, assumptions.version())


def is_only_unproved(condition: Term) -> bool:
    """Whether it has symbols, and cannot hold in the example. It may at other sizes."""
    return condition.has_sizes and not _search(condition, True)


@memoised
def _search(
    condition: Term, unsure: bool, may_assume: bool = False, version: int | None = None
) -> bool:
    """Looks for a solution in the example, or, given the preconditions' `version`, at any size."""
    if has_witness(condition):
        return True
    if has_triangle(condition):
        linear = both(*(x for x in conjuncts(condition) if not has_triangle(x)))
        condition = with_lemmas(condition, lambda x: span(x, linear))
    atoms = _atoms([condition])
    if not (unsure or all(isinstance(x, Variable | Floor | Select) for x in atoms)):
        return False  # the solver allows such an atom values that it may never have
    ranges = {atom.serial: (atom.low, atom.high) for atom in atoms}
    floors = [atom for atom in atoms if isinstance(atom, Floor)]
    definitions, pending = _definitions(floors, ranges), [condition]
    for atom in atoms:
        if isinstance(atom, Select):
            test, then, otherwise = atom.args
            pending.append(
                either(both(test, _is(atom, then)), both(negation(test), _is(atom, otherwise)))
            )
    cases = 0
    limits = {v: (example(low), example(high)) for v, (low, high) in ranges.items()}
    is_empty = any(low > high for low, high in limits.values())
    equalities = list(map(parametric.at_example, definitions))

    def is_solvable(rows: list[Row], is_leaf: bool) -> bool:
        plain: Any = list(map(parametric.at_example, rows)) if condition.has_sizes else rows
        if not is_empty and (not rows or integers.solvable(plain, limits, equalities, unsure)):
            return True
        return version is not None and not parametric.refutes(
            rows, ranges, definitions, may_assume and is_leaf
        )

    def search(pending: list[Term], rows: list[Row], given: set[Term]) -> bool:
        nonlocal cases
        choices = []
        while pending:
            part = pending.pop()
            if isinstance(part, Nonneg):
                rows.append(_row(part.gap))
            elif isinstance(part, And):
                pending += part.args
            elif isinstance(part, Or):
                choices.append(part)
            elif negation(part) in given:
                return False
            else:
                given.add(part)
        cases += 1
        if not is_solvable(rows, not choices):
            return False
        if not choices or cases > _MOST_CASES:
            return not choices or unsure
        first, *rest = sorted(choices, key=lambda choice: len(choice.args))
        return any(search([*rest, side], list(rows), set(given)) for side in first.args)

    return search(pending, [], set())


def _definitions(floors: list[Floor], ranges: dict[int, tuple[Size, Size]]) -> list[Row]:
    """Gives an equality for each, between a digit and a new variable, which it adds to `ranges`."""
    found = []
    for atom, value, base in digits_of(floors):
        form, constant = _row(value)
        ranges[left := atom.serial + (1 << 60)] = 0, base - 1
        found.append(({**form, left: -1}, constant))
    return found


def _is(atom: Term, value: Term) -> Term:
    """An equality that keeps `atom` whole, where `indices.same` would take it apart."""
    gap = indices.minus(atom, value)
    return both(*(Nonneg(side) for side in (gap, indices.scaled(gap, -1))))


def bounds(term: Term, facts: Term) -> tuple[Size, Size]:
    """Quick bounds of an affine. They are right, and may be loose."""
    known = [p.gap for p in conjuncts(facts) if isinstance(p, Nonneg) and p.free & term.free]
    rows = [_row(part) for part in known]
    atoms = [atom for part in (term, *known) for atom in part.args]
    floors = [atom for atom in dict.fromkeys(atoms) if isinstance(atom, Floor)]
    if any(atom.has_sizes for atom in floors):
        return _bounds_by_digits(term, known, floors)
    for atom in term.args:
        if isinstance(atom, Floor):
            left = indices.plus(atom.numerator, atom, -atom.divisor)
            rows += [_row(left), _row(indices.linear([(-1, left)], atom.divisor - 1))]
            atoms += left.args
    ranges = {atom.serial: (atom.low, atom.high) for atom in atoms}
    return -parametric.most(parametric.negate(_row(term)), rows, ranges), parametric.most(
        _row(term), rows, ranges
    )


def _bounds_by_digits(term: Term, known: list[Term], floors: list[Floor]) -> tuple[Size, Size]:
    """Changes variables to quotients and remainders, in which a decoded flat index is linear."""
    atoms = (atom for part in (term, *known, *(x.numerator for x in floors)) for atom in part.args)
    ranges = {atom.serial: (atom.low, atom.high) for atom in atoms}
    for atom in floors:
        rows = [_row(part) for part in known if atom not in part.args]
        high = assumptions.quotient_if_signed(
            parametric.most(_row(atom.numerator), rows, ranges), atom.divisor
        )
        ranges[atom.serial] = atom.low, atom.high if high is None else high
    definitions = _definitions(floors, ranges)
    own, *rows = parametric.change_variables([_row(x) for x in (term, *known)], definitions, ranges)
    forms = (own, rows), (_row(term), [_row(part) for part in known])  # on a tie, the first
    low = min((parametric.most(parametric.negate(x), y, ranges) for x, y in forms), key=example)
    return -low, min((parametric.most(x, y, ranges) for x, y in forms), key=example)


def greatest(term: Term, facts: Term) -> int:
    """The largest value of an affine in the example where `facts` hold, or a bound of it."""
    low, high = map(example, bounds(term, facts))
    probe = high
    while low < high:
        if _search(both(facts, indices.at_least(term, probe)), True):
            low = probe
        else:
            high = probe - 1
        probe = (low + high + 1) // 2
    return high


@memoised
def span(term: Term, facts: Term) -> tuple[int, int]:
    """Gives the least and the greatest value in the example, as `greatest` does."""
    return -greatest(indices.scaled(term, -1), facts), greatest(term, facts)


def implies(facts: Term, claim: Term) -> bool:
    given = conjuncts(facts)
    if has_counterexample(facts, claim):
        return False
    for part in conjuncts(claim):
        if part in given or (isinstance(part, Nonneg) and proves(bounds(part.gap, facts)[0])):
            continue
        if possible(both(_bearing_on(part, facts), negation(part))):
            return False
    return True


def require(facts: Term, claim: Term) -> bool:
    """As `implies`, but it may add preconditions."""
    if not (facts.has_sizes or claim.has_sizes):
        return implies(facts, claim)
    for part in conjuncts(claim):
        if part in conjuncts(facts):
            continue
        if isinstance(part, Nonneg) and _require_bound(facts, part.gap):
            continue
        if not exclude(both(_bearing_on(part, facts), negation(part))):
            return False
    return True


def _require_bound(facts: Term, gap: Term) -> bool:
    """Takes the quick bound as the precondition, where no other is likely to allow more."""
    low = bounds(gap, facts)[0]
    if proves(low):
        return True
    guarded = frozenset().union(*(part.free for part in conjuncts(facts) if part.has_sizes))
    is_launch = any(assumptions.depends_on(v.high, GridAxis) for v in guarded & gap.free)
    if example(low) < 0 or (is_launch and assumptions.depends_on(low, GridAxis)):
        return False
    is_tight = not any(x.has_sizes for x in gap.args if isinstance(x, Select))
    return (
        is_tight or example(low) == -greatest(indices.scaled(gap, -1), facts)
    ) and assumptions.assume(low)


def _bearing_on(claim: Term, facts: Term) -> Term:
    """Without the facts that no chain of shared variables links to `claim`."""
    reached, left = claim.free, list(conjuncts(facts))
    kept = [x for x in left if (not x.free if x.is_index else not claim.is_index)]
    while linked := [part for part in left if part.free & reached]:
        kept += linked
        left = [part for part in left if part not in linked]
        reached = reached.union(*(part.free for part in linked))
    return both(*kept)


def prune(condition: Term, facts: Term = TRUE) -> Term:
    """Without the conjuncts that follow from the others."""
    kept = list(conjuncts(condition))
    for part in sorted(kept, key=lambda part: (isinstance(part, Nonneg), len(part.free))):
        others = [other for other in kept if other is not part]
        if implies(both(facts, *others), part):
            kept = others
    return both(*kept)


def as_conjunction(condition: Term, facts: Term) -> Term | None:
    """The same condition with no "or", if its own comparisons can spell that."""
    if not find([condition], Or):
        return condition
    tests = [t for t in subterms([condition], lambda t: t.dtype == BOOL) if isinstance(t, Nonneg)]
    sides = dict.fromkeys(side for test in tests for side in (test, negation(test)))
    cases = condition.args if isinstance(condition, Or) else (condition,)
    hull = both(*(s for s in sides if all(implies(both(facts, case), s) for case in cases)))
    return prune(hull, facts) if implies(both(facts, hull), condition) else None


def simplify(term: Term, facts: Term) -> Term:
    """A term that equals `term` wherever `facts` hold."""
    return simplifier(facts)(term)


def simplifier(facts: Term) -> Callable[[Term], Term]:
    shared = _simplifier_at(assumptions.has_symbols() and assumptions.version())
    return lambda term: shared.term(term, facts)


@memoised
def _simplifier_at(version: int) -> "_Simplifier":
    """What has been simplified stays so, until there are more preconditions."""
    return _Simplifier()


class _Simplifier:
    def __init__(self) -> None:
        self.done: dict[tuple[Term, Term], Term] = {}

    def term(self, term: Term, facts: Term) -> Term:
        if not term.has_choice:
            return term
        key = term, facts
        if key not in self.done:
            spend(1)
            self.done[key] = self.fresh(term, facts)
        return self.done[key]

    def fresh(self, term: Term, facts: Term) -> Term:
        if isinstance(term, Select):
            return self.select(term, facts)
        if isinstance(term, FirstOrder):
            outer = both(*(x for x in conjuncts(facts) if x.free.isdisjoint(term.variables)))
            return term.with_args([self.term(argument, outer) for argument in term.args])
        if isinstance(term, Reduce):
            variables = term.variables
            outer = both(*(part for part in conjuncts(facts) if part.free.isdisjoint(variables)))
            guard = self.term(term.guard, outer)
            body = self.term(term.body, both(outer, guard))
            return values.reduce(term.operator, variables, guard, body)
        if isinstance(term, And):
            parts: list[Term] = []
            for part in term.args:
                parts.append(self.term(part, both(facts, *(p for p in parts if p.is_index))))
            return both(*parts)
        new = values.rebuild(term, [self.term(argument, facts) for argument in term.args])
        if isinstance(term, Floor) and facts is not TRUE:
            return indices.linear(
                (
                    (a, _floor(x, facts) if isinstance(x, Floor) else x)
                    for x, a in coefficients(new).items()
                ),
                indices.offset(new),
            )
        return indices.settle(decide(new, facts)) if isinstance(term, Nonneg) else new

    def select(self, term: Select, facts: Term) -> Term:
        condition = self.term(term.condition, facts)
        if not condition.is_index:
            return self.chain(term, facts, TRUE)
        if isinstance(condition, And | Or):
            condition = decide(condition, facts)
        if (
            condition.has_sizes
            and isinstance(term.otherwise, Unknown)
            and require(facts, condition)
        ):
            condition = TRUE  # as where a block has a thread for each element that it shares
        if condition is TRUE or condition is FALSE:
            return self.term(term.then if condition is TRUE else term.otherwise, facts)
        then = self.term(term.then, both(facts, condition))
        otherwise = self.term(term.otherwise, both(facts, negation(condition)))
        for case, value in ((condition, otherwise), (negation(condition), then)):
            if term.dtype == INDEX and implies(both(facts, case), indices.same(then, otherwise)):
                return value
        return _gather(values.select(condition, then, otherwise), facts)

    def chain(self, term: Term, facts: Term, given: Term) -> Term:
        """Selects on data, within one another: the branches of an if and its elses."""
        if not isinstance(term, Select) or term.condition.is_index:
            return self.term(term, facts)
        condition = decide(self.term(term.condition, facts), both(facts, given))
        if isinstance(condition, And):
            condition = prune(condition, given)
        if condition is TRUE or condition is FALSE:
            return self.chain(term.then if condition is TRUE else term.otherwise, facts, given)
        narrower = both(facts, indices.on_indices(condition))
        return values.select(
            condition,
            self.chain(term.then, narrower, both(given, condition)),
            self.chain(term.otherwise, facts, both(given, negation(condition))),
        )


def decide(condition: Term, facts: Term) -> Term:
    if implies(facts, condition):
        return TRUE
    return FALSE if implies(facts, negation(condition)) else condition


def as_extreme(choice: Term, given: Term) -> Term:
    """Gives `i < 3 ? 0 : (i - 1) / 2` as the maximum that it is, which has simpler comparisons."""
    atom = choice.args[0] if isinstance(choice, Affine) and len(choice.args) == 1 else None
    if not isinstance(atom, Select) or choice is not indices.of(atom) or indices.extreme_of(atom):
        return choice
    test, *sides = atom.args
    if not (isinstance(test, Nonneg) and find(sides, Floor)):
        return choice
    for pick, (a, b) in ((indices.greatest, sides), (indices.least, sides[::-1])):
        claim = either(
            both(test, indices.at_least(a, b)), both(negation(test), indices.at_least(b, a))
        )
        if implies(given, claim):
            return pick(*sides)
    return choice


def _floor(atom: Floor, facts: Term) -> Term:
    numerator, divisor = atom.numerator, atom.divisor
    low, high = bounds(numerator, facts)
    first = example(low) // example(divisor)
    if proves(low - first * divisor) and proves((first + 2) * divisor - 1 - high):
        test = decide(indices.at_least(numerator, (first + 1) * divisor), facts)
        if test is TRUE or test is FALSE:
            return indices.number(first + (test is TRUE))
    return atom


def _gather(term: Term, facts: Term) -> Term:
    """Nested selects that reach one value by several ways, as a tile and its halo do, made one."""
    ways: dict[Term, list[Term]] = {}
    pending, count = [(term, TRUE)], 0
    while pending and count <= _MOST_LEAVES:
        part, path = pending.pop()
        if isinstance(part, Select) and part.condition.is_index:
            pending.append((part.otherwise, both(path, negation(part.condition))))
            pending.append((part.then, both(path, part.condition)))
        else:
            ways.setdefault(part, []).append(path)
            count += 1
    if pending or count == len(ways):
        return term
    simple = {value: as_conjunction(either(*paths), facts) for value, paths in ways.items()}
    *others, last = sorted(
        ways, key=lambda v: (simple[v] is None, isinstance(v, Constant | Unknown))
    )
    for value in others:
        if (condition := simple[value]) is None:
            return term
        last = values.select(condition, value, last)
    return last
