"""Whether linear inequalities have a solution in bounded integers.

Variables are eliminated as in Pugh's Omega test. An equality between addresses is first taken apart
digit by digit, which decides most of them at once whatever the sizes.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

from blasify.lift.symbolic.terms import spend

Form: TypeAlias = dict[int, int]  # coefficients, by variable
Row: TypeAlias = tuple[Form, int]  # form + constant >= 0
Ranges: TypeAlias = dict[int, tuple[int, int]]


_MOST_ROWS = 80
_spare = itertools.count(-1, -1)


def solvable(
    rows: list[Row],
    ranges: Ranges,
    definitions: Iterable[Row] = (),
    unsure: bool = True,
    most_steps: int = 200,
) -> bool:
    """If the search gives up, the answer is `unsure`. `definitions` are equal to 0."""
    ranges, pending = dict(ranges), list(definitions)
    while pending:
        form, constant = pending.pop()
        unit = min((v for v, a in form.items() if abs(a) == 1), default=None)
        if unit is None:
            rows = [*rows, *equal(form, constant)]
        else:
            value = _solved(unit, form, constant)
            rows = _replaced([*rows, *_within(unit, ranges)], unit, value)
            pending = _replaced(pending, unit, value)
    return _Search(unsure, most_steps).solvable(rows, ranges)


def most(form: Form, rows: Iterable[Row], ranges: Mapping[int, tuple[int, int]]) -> int:
    """An upper bound of `form`, improved by each row that cancels some of its variables."""
    best, extra = _most(form, ranges), 0
    for other, constant in sorted(rows, key=lambda row: -len(row[0])):
        for variable, b in other.items():
            a = form.get(variable, 0)
            if a * b < 0 and a % b == 0:
                trial = _combined(1, form, -a // b, other)
                bound = _most(trial, ranges) + extra - a // b * constant
                if bound < best:
                    best, form, extra = bound, trial, extra - a // b * constant
                    break
    return best


def equal(form: Form, constant: int) -> list[Row]:
    return [(form, constant), (negated(form), -constant)]


def negated(form: Form) -> Form:
    return {variable: -a for variable, a in form.items()}


def _most(form: Form, ranges: Mapping[int, tuple[int, int]]) -> int:
    return sum([a * ranges[variable][a > 0] for variable, a in form.items()])


def _combined(p: int, first: Form, q: int, second: Form) -> Form:
    total = {variable: p * a for variable, a in first.items()}
    for variable, b in second.items():
        total[variable] = total.get(variable, 0) + q * b
    return {variable: a for variable, a in total.items() if a}


def _within(variable: int, ranges: Ranges) -> list[Row]:
    low, high = ranges[variable]
    return [({variable: 1}, -low), ({variable: -1}, high)]


def _solved(unit: int, form: Form, constant: int) -> Row:
    sign = -form[unit]
    return {v: sign * a for v, a in form.items() if v != unit}, sign * constant


def _replaced(rows: list[Row], variable: int, value: Row) -> list[Row]:
    change = {**value[0], variable: -1}
    return [
        (_combined(1, form, a, change), constant + a * value[1])
        if (a := form.get(variable))
        else (form, constant)
        for form, constant in rows
    ]


def _tightened(rows: list[Row], ranges: Ranges) -> tuple[list[Row], list[Row]] | None:
    """Inequalities and equalities that still bind, with `ranges` narrowed. None if they clash."""
    for attempt in itertools.count():
        kept: dict[tuple[tuple[int, int], ...], int] = {}
        narrowed = False
        for given, constant in rows:
            form = {}
            for variable, a in given.items():
                low, high = ranges[variable]
                if low == high:
                    constant += a * low
                else:
                    form[variable] = a
            slack = _most(form, ranges) + constant
            if slack < 0:
                return None
            spread = 0
            for variable, a in form.items():
                low, high = ranges[variable]
                reach = slack // abs(a)
                if reach < high - low and (attempt < 4 or len(form) == 1):
                    low, high = (high - reach, high) if a > 0 else (low, low + reach)
                    ranges[variable], narrowed = (low, high), True
                spread += abs(a) * (high - low)
            if spread > slack:
                g = math.gcd(*form.values())
                key = tuple(sorted([(variable, a // g) for variable, a in form.items()]))
                kept[key] = min(constant // g, kept.get(key, constant // g))
        rows = [(dict(key), constant) for key, constant in kept.items()]
        if not narrowed:
            break
    inequalities, equalities = [], []
    for key, constant in kept.items():
        opposite = kept.get(tuple([(variable, -a) for variable, a in key]))
        if opposite is None or opposite + constant > 0:
            inequalities.append((dict(key), constant))
        elif opposite + constant < 0:
            return None
        elif key[0][1] > 0:
            equalities.append((dict(key), constant))
    return inequalities, equalities


def _has_corner(rows: list[Row], ranges: Ranges) -> bool:
    """Looks for a solution greedily, fixing the variables with the largest steps first."""
    steps: dict[int, int] = {}
    for form, _ in rows:
        for variable, a in form.items():
            steps[variable] = max(steps.get(variable, 0), abs(a))
    slacks = [_most(form, ranges) + constant for form, constant in rows]
    for variable in sorted(steps, key=lambda variable: -steps[variable]):
        low, high = first, last = ranges[variable]
        column = [(at, row[0][variable]) for at, row in enumerate(rows) if variable in row[0]]
        for row, a in column:
            reach = slacks[row] // abs(a)
            low, high = (max(low, last - reach), high) if a > 0 else (low, min(high, first + reach))
        if low > high:
            return False
        for row, a in column:
            slacks[row] -= a * ((last if a > 0 else first) - (low + high) // 2)
    return True


def _low_digits(form: Form) -> Iterator[tuple[int, Form]]:
    """Gives bases, each with a part of `form` that leaves a multiple of it.

    Whole terms come first. Remainders suit a diagonal: 81 * p + k is 80 * p + (p + k).
    """
    sizes = sorted({abs(a) for a in form.values()}, reverse=True)
    bases = [x for x in dict.fromkeys([*itertools.accumulate(sizes, math.gcd), *sizes]) if x > 1]
    for base in bases:
        if whole := {v: a for v, a in form.items() if a % base}:
            yield base, whole
    for base in bases:
        if any(a % base for a in sizes if 2 * a > base):
            yield base, {v: a % (base if a > 0 else -base) for v, a in form.items() if a % base}
            yield base, {v: (a + base // 2) % base - base // 2 for v, a in form.items() if a % base}


class _Search:
    def __init__(self, unsure: bool, steps: int) -> None:
        self.steps, self.unsure = steps, unsure

    def solvable(self, rows: list[Row], ranges: Ranges) -> bool:
        self.steps -= 1
        spend(1 + len(rows) // 2)
        ranges = dict(ranges)
        found = _tightened(rows, ranges)
        if found is None:
            return False
        rows, equalities = found
        if not (rows or equalities):
            return True
        if self.steps < 0 or len(rows) > _MOST_ROWS:
            return self.unsure
        if equalities:
            return self.by_equality(rows, equalities, ranges)
        return _has_corner(rows, ranges) or self.by_shadow(rows, ranges)

    def by_equality(self, rows: list[Row], equalities: list[Row], ranges: Ranges) -> bool:
        def others(chosen: Form) -> list[Row]:
            return rows + [row for e in equalities if e[0] is not chosen for row in equal(*e)]

        for form, constant in equalities:
            for base, low in _low_digits(form):
                high = {v: q for v, a in form.items() if (q := (a - low.get(v, 0)) // base)}
                first = -((most(low, rows, ranges) + constant) // base)
                last = (most(negated(low), rows, ranges) - constant) // base
                if last - first < 2:
                    return any(
                        self.solvable(
                            others(form) + equal(high, -h) + equal(low, constant + base * h), ranges
                        )
                        for h in range(first, last + 1)
                    )
        form, constant = min(equalities, key=lambda e: min(map(abs, e[0].values())))
        least = min(form, key=lambda variable: abs(form[variable]))
        rows = others(form) + _within(least, ranges)
        if abs(form[least]) == 1:
            return self.solvable(_replaced(rows, least, _solved(least, form, constant)), ranges)
        # A step of Euclid's algorithm, as a change of variable.
        quotients = {v: a // form[least] for v, a in form.items() if a // form[least]}
        new = next(_spare)
        ranges[new] = -_most(negated(quotients), ranges), _most(quotients, ranges)
        value = _solved(least, {**quotients, new: -1}, 0)
        return self.solvable(_replaced(rows + equal(form, constant), least, value), ranges)

    def by_shadow(self, rows: list[Row], ranges: Ranges) -> bool:
        columns: dict[int, list[int]] = {}
        for form, _ in rows:
            for variable, a in form.items():
                columns.setdefault(variable, []).append(a)

        def cost(variable: int) -> tuple[bool, int]:
            column = columns[variable]
            lower = sum(a > 0 for a in column)
            return min(column) < -1 and max(column) > 1, lower * (len(column) - lower)

        chosen = min(columns, key=cost)
        bounded = rows + _within(chosen, ranges)
        real = [row for row in rows if chosen not in row[0]]
        dark = list(real)
        for lower, c in bounded:
            for upper, d in bounded if (a := lower.get(chosen, 0)) > 0 else ():
                if (b := -upper.get(chosen, 0)) > 0:
                    form = _combined(b, lower, a, upper)
                    real.append((form, b * c + a * d))
                    dark.append((form, b * c + a * d - (a - 1) * (b - 1)))
        if not self.solvable(real, ranges):
            return False
        if not cost(chosen)[0] or self.solvable(dark, ranges):
            return True
        narrow = min(columns, key=lambda variable: ranges[variable][1] - ranges[variable][0])
        low, high = ranges[narrow]
        halves = (low, (low + high) // 2), ((low + high) // 2 + 1, high)
        return any(self.solvable(rows, {**ranges, narrow: half}) for half in halves)
