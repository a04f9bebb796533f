"""Shows that inequalities whose coefficients are sizes have no solution, whatever the sizes.

Delinearisation takes a row apart into one for each subscript:

    n * (i - i2) + (j - j2) == 0  and  0 <= j, j2 < m <= n    ->    i == i2  and  j == j2

The integer solver then sees the sizes as further variables. Where that is not enough, the other
variables are projected out, and what is left on the sizes may be denied by a precondition.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from blasify.lift.symbolic import assumptions, integers, sizes
from blasify.lift.symbolic.assumptions import GridAxis, Length, Quotient, example, proves
from blasify.lift.symbolic.sizes import Size, terms_of
from blasify.lift.symbolic.terms import spend

Form: TypeAlias = dict[int, Size]
Row: TypeAlias = tuple[Form, Size]  # form + constant >= 0
Ranges: TypeAlias = Mapping[int, tuple[Size, Size]]
Carries: TypeAlias = Callable[[Row, Size, Sequence[Row]], list[tuple[Size, Size]]]  # as `_carries`

_MOST_ROUNDS, _MOST_ROWS, _MOST_TERMS = 5, 70, 32
_HUGE = 1 << 24


def at_example(row: Row) -> integers.Row:
    return {v: x for v, a in row[0].items() if (x := example(a))}, example(row[1])


def _combine(p: Size, first: Row, q: Size, second: Row) -> Row:
    spend(1 + (len(first[0]) + len(second[0])) // 8)
    total = {variable: p * a for variable, a in first[0].items()}
    for variable, b in second[0].items():
        total[variable] = total.get(variable, 0) + q * b
    return {variable: a for variable, a in total.items() if a}, p * first[1] + q * second[1]


def negate(row: Row) -> Row:
    return {variable: -a for variable, a in row[0].items()}, -row[1]


def largest(a: Size, low: Size, high: Size) -> Size:
    """Gives a bound of a * x, for x from `low` to `high`."""
    if isinstance(a, int):
        return a * (high if a >= 0 else low)
    if proves(a):
        return a * high
    if proves(-a):
        return a * low
    positive = sizes.positive_part(a)
    return positive * high + (a - positive) * low


def most(row: Row, rows: Iterable[Row], ranges: Ranges, is_eager: bool = False) -> Size:
    """As `integers.most`. It takes a guard's bound where they tie in the example, or if it
    `is_eager` wherever the guard is on a size."""

    def bound_of(row: Row) -> Size:
        return sizes.total([row[1], *[largest(a, *ranges[v]) for v, a in row[0].items()]])

    best, done = bound_of(row), set[int]()
    for other in sorted(rows, key=lambda other: -len(other[0])):
        for variable, b in other[0].items():
            times = sizes.ratio(-row[0][variable], b) if variable in row[0] else None
            if times is None or not proves(times):
                continue
            bound = bound_of(trial := _combine(1, row, times, other))
            gain = example(best - bound)
            is_wanted = (
                is_eager
                and len(other[0]) > 1
                and not isinstance(other[1], int)
                and variable not in done
            )
            if gain > 0 or (
                (is_wanted or (gain == 0 and len(trial[0]) < len(row[0])))
                and not proves(bound - best)
            ):
                best, row = bound, trial
                done.update(other[0])
                break
    return best


def change_variables(rows: Sequence[Row], definitions: Sequence[Row], ranges: Ranges) -> list[Row]:
    """Uses each definition to replace one variable, and a remainder only if it must."""
    remainders, found = {max(form) for form, _ in definitions}, list(rows)
    pending = sorted(definitions, key=lambda row: -example(ranges[max(row[0])][1]))
    while pending:
        row = pending.pop()
        units = [v for v, a in row[0].items() if a in (1, -1)]
        if units:
            unit = min(
                units, key=lambda v: (1, -example(ranges[v][1])) if v in remainders else (0, v)
            )
            found, pending = _eliminate(found, unit, row), _eliminate(pending, unit, row)
        else:
            found += [row, negate(row)]
    return found


def refutes(
    rows: Sequence[Row], ranges: Ranges, definitions: Sequence[Row], may_assume: bool
) -> bool:
    """Whether no integers within `ranges` meet `rows`. `definitions` are equal to 0, and the last
    variable of each is a remainder."""
    bounded = [*rows]
    for variable, (low, high) in ranges.items():
        bounded += [({variable: 1}, -low), ({variable: -1}, high)]
    if _is_linearly_refuted([*bounded, *definitions, *map(negate, definitions)], ranges):
        return True
    bounded = change_variables(bounded, definitions, ranges)
    carries = _remembering_carries(ranges)

    def needs(allows: Callable[[Size], bool], may_deny: bool) -> list[Size] | None:
        """Gives the preconditions with which it is refuted, of those that are allowed."""
        used: dict[Size, None] = {}

        def use(size: Size) -> bool:
            used.update({size: None} if allows(size) else {})
            return size in used

        found = _delinearise(bounded, carries, use)
        if _is_linearly_refuted(found, ranges):
            return list(used)
        is_plain = all(_is_linear(x) and all(len(m) < 2 for m in _monomials(x[1])) for x in found)
        denials = [-x - 1 for x in _project(found)] if may_deny or not is_plain else []
        if any(map(proves, denials)):
            return list(used)
        return [*used, min(denials, key=_cost)] if denials and may_deny else None

    if needs(lambda _: False, False) is not None:
        return True
    if not may_assume:
        return False
    wanted = needs(lambda _: True, False) or []
    for size in sorted(wanted, key=_cost, reverse=True):
        if size in wanted and len(wanted) > 1:
            wanted = needs({*wanted}.difference([size]).__contains__, False) or wanted
    found = wanted or needs(lambda _: False, True) or needs(lambda _: True, True)
    return found is not None and all(map(assumptions.assume, found))


def _cost(precondition: Size) -> tuple[bool, bool, bool, bool, float]:
    """The best leaves a size free, holds for any launch, is short, and has the most to spare."""
    spare = example(precondition) / (
        sizes.content(precondition - sizes.constant_of(precondition)) or 1
    )
    is_launch = assumptions.depends_on(precondition, GridAxis)
    count = len(sizes.symbols_in(precondition))
    is_limit = count == 1 and 1 < abs(sizes.constant_of(precondition)) < _HUGE
    return proves(-precondition), is_launch, is_limit, count > 4, -spare


def _eliminate(rows: Iterable[Row], variable: int, equality: Row) -> list[Row]:
    sign = equality[0][variable]
    return [
        _combine(1, x, -sign * x[0][variable], equality) if variable in x[0] else x for x in rows
    ]


def _is_linear(row: Row) -> bool:
    return all(isinstance(a, int) for a in row[0].values())


def _tidy(rows: Iterable[Row]) -> dict[tuple[tuple[int, Size], ...], list[Size]]:
    """Gives the constants of each form, once that has been divided by its common factor."""
    found: dict[tuple[tuple[int, Size], ...], dict[Size, int]] = {}
    for form, size in rows:
        common = sizes.content(*form.values())
        if common > 1 and not assumptions.depends_on(
            sizes.divide(size, common)[1], Length, Quotient
        ):
            form = {variable: sizes.divide(a, common)[0] for variable, a in form.items()}
            size = assumptions.quotient(size, common)
        rivals, constant = (
            found.setdefault(tuple(sorted(form.items())), {}),
            sizes.constant_of(size),
        )
        rivals[size - constant] = min(constant, rivals.get(size - constant, constant))
    return {
        form: [x + constant for x, constant in rivals.items()] for form, rivals in found.items()
    }


def _delinearise(rows: list[Row], carries: Carries, allows: Callable[[Size], bool]) -> list[Row]:
    """Adds what follows for the subscripts of each row, and solves the equalities that appear."""
    for _ in range(_MOST_ROUNDS):
        forms = _tidy(rows)
        rows = [(dict(form), constant) for form, each in forms.items() for constant in each]
        spend(len(rows))
        cuts, equality = list[Row](), None
        for row in rows:
            opposite = forms.get(tuple(sorted(negate(row)[0].items())), [])
            is_equality = any(isinstance(x := row[1] + other, int) and x < 16 for other in opposite)
            if not _is_linear(row):
                cuts += _subscripts(row, rows, carries, allows if is_equality else None)
            elif -row[1] in opposite and not {1, -1}.isdisjoint(row[0].values()):
                equality = row
        cuts = [
            (dict(form), size)
            for form, each in _tidy(cuts).items()
            for size in each
            if not any(proves(size - known) for known in forms.get(form, ()))
        ]
        rows += cuts
        if equality is not None:
            rows = _eliminate(
                rows, max(v for v, a in equality[0].items() if a in (1, -1)), equality
            )
        if all(map(_is_linear, rows)) or not (cuts or equality):
            break
    return rows


def _subscripts(
    row: Row, rows: Sequence[Row], carries: Carries, allows: Callable[[Size], bool] | None
) -> Iterator[Row]:
    """If base * high + low >= 0 and low < (carry + 1) * base, then high + carry >= 0."""
    factors = [a for a in row[0].values() if not isinstance(a, int)]
    strides = [
        sizes.divide(a, sizes.content(a) * (1 if example(a) >= 0 else -1))[0] for a in factors
    ]
    monomials = [sizes.size_of({x: 1}) for a in factors for x, _ in terms_of(a) if x]
    for base in dict.fromkeys([*strides, *monomials]):
        if example(base) < 1 or not proves(base):
            continue
        parts = {variable: sizes.divide(a, base) for variable, a in row[0].items()}
        high = {variable: q for variable, (q, _) in parts.items() if q}
        low = {variable: r for variable, (_, r) in parts.items() if r}
        near = [x for x in rows if len(x[0]) <= len(low) + 1 and x[0].keys() & low.keys()]
        for carry, room in carries((low, row[1]), base, [x for x in near if x is not row]):
            is_digit = isinstance(carry, int) and abs(carry) <= 1
            if proves(room) or (allows is not None and is_digit and allows(room)):
                yield high, carry
                break


def _remembering_carries(ranges: Ranges) -> Carries:
    """Each round of delinearisation, and each choice of preconditions, asks much the same."""
    known: dict[object, list[tuple[Size, Size]]] = {}

    def carries(low: Row, base: Size, rows: Sequence[Row]) -> list[tuple[Size, Size]]:
        key = base, *[(constant, *form.items()) for form, constant in (low, *rows)]
        if (found := known.get(key)) is None:
            found = known[key] = _carries(low, base, rows, ranges)
        return found

    return carries


def _carries(low: Row, base: Size, rows: Sequence[Row], ranges: Ranges) -> list[tuple[Size, Size]]:
    """Gives bounds of floor(low / base), the best first, and what each needs to be at least 0."""
    found: dict[Size, Size] = {}
    for guards, is_eager in ((rows, False), (rows, True), ((), False)):
        whole, rest = sizes.divide(most(low, guards, ranges, is_eager), base)
        least = example(rest) // example(base)
        found |= {(x + 1) * base - 1 - rest: whole + x for x in (least, least + 1)}
        if len(found) == 2 and proves(room := next(iter(found))):
            return [(found[room], room)]
    options = [(carry, room) for room, carry in found.items()]
    return sorted(options, key=lambda x: (example(x[0]), not proves(x[1]), _cost(x[1])))


def _monomials(size: Size) -> set[sizes.Monomial]:
    return {monomial for monomial, _ in terms_of(size) if monomial}


def _is_linearly_refuted(rows: Sequence[Row], ranges: Ranges) -> bool:
    """Asks the integer solver, with a variable for each product of sizes."""
    linear, known = [row for row in rows if _is_linear(row)], assumptions.current()
    constants = [constant for _, constant in linear]
    has_huge = any(abs(sizes.constant_of(constant)) > _HUGE for constant in constants)
    facts = [x for x in known.facts(*constants) if has_huge or abs(sizes.constant_of(x)) < _HUGE]
    wanted = {x for constant in constants for x in _monomials(constant)}

    def is_linked(fact: Size) -> bool:
        shared = _monomials(fact) & wanted
        defines = any(
            len(x) == 1 and isinstance(known.symbols[x[0]].source, Quotient) for x in shared
        )
        return defines or len(shared) >= min(len(_monomials(fact)), 2)

    for _ in range(2):
        linked = list(filter(is_linked, facts))
        wanted = wanted.union(*map(_monomials, linked))
    numbers = {x: (1 << 61) + number for number, x in enumerate(sorted(wanted))}
    limits = {
        v: (-assumptions.bound_of(-low), assumptions.bound_of(high))
        for v, (low, high) in ranges.items()
    }
    for x, number in numbers.items():
        limits[number] = (
            sizes.evaluate(size := sizes.size_of({x: 1}), known.lows),
            assumptions.bound_of(size),
        )
    plain = [
        (
            at_example((form, 0))[0] | {numbers[x]: a for x, a in terms_of(size) if x},
            sizes.constant_of(size),
        )
        for form, size in [*linear, *(({}, fact) for fact in linked)]
    ]
    return any(low > high for low, high in limits.values()) or not integers.solvable(
        plain, limits, most_steps=24
    )


def _tightest(constants: list[Size]) -> list[Size]:
    ranked = sorted(constants, key=lambda x: (example(x), len(terms_of(x))))
    return list(
        dict.fromkeys(
            [*ranked[:2], *[x for x in ranked if not assumptions.depends_on(x, GridAxis)][:2]]
        )
    )


def _project(rows: list[Row]) -> list[Size]:
    """Gives sizes that are at least 0 if `rows` have a solution, and are not in the example.

    This is Fourier and Motzkin's method. Of like rows it keeps those that are tightest there.
    """
    found: list[Size] = []
    while True:
        forms = _tidy(rows)
        found += [size for size in forms.pop((), ()) if example(size) < 0]
        rows = [(dict(form), size) for form, each in forms.items() for size in _tightest(each)]
        sides: dict[int, tuple[list[Row], list[Row]]] = {}
        for row in rows:
            for variable, a in row[0].items():
                lower, upper = sides.setdefault(variable, ([], []))
                (lower if proves(a) else upper if proves(-a) else []).append(row)
        if not sides or len(rows) > _MOST_ROWS:
            return found
        v = min(sides, key=lambda v: len(sides[v][0]) * len(sides[v][1]) - sum(map(len, sides[v])))
        rows = [row for row in rows if v not in row[0]]
        for low, high in itertools.product(*sides[v]):
            a, b = low[0][v], -high[0][v]
            for common in (a, b):  # which keeps the degree down
                if (
                    (x := sizes.ratio(a, common))
                    and (y := sizes.ratio(b, common))
                    and proves(x)
                    and proves(y)
                ):
                    a, b = x, y
                    break
            form, constant = _combine(b, low, a, high)
            if sum(len(terms_of(x)) for x in (*form.values(), constant)) <= _MOST_TERMS:
                rows.append((form, constant))
