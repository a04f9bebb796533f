"""Guesses integers and pointers that go round or lag behind, where most advance by a constant.

    buffer ^= 1;         ->    buffer = k % 2
    before = i++;        ->    before = k >= 1 ? k - 1 : before

As with any induction variable, the execution of the loop then proves the guess.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

from blasify.lift import ir
from blasify.lift.symbolic import assumptions, facts, indices, triangular, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.indices import minus, number, of, plus
from blasify.lift.symbolic.sizes import Size
from blasify.lift.symbolic.terms import INDEX, Floor, Nonneg, Pointer, Term, find

_LONGEST_CYCLE = 8  # that is found by stepping through it


class Uses(NamedTuple):
    """The variables whose first mention in the text is a read, in a loop and after it."""

    inside: frozenset[ir.Variable]
    after: frozenset[ir.Variable]


def uses_of(body: ir.Body) -> dict[int, Uses]:
    """Gives them for each loop, by its id."""
    statements, found = list(ir.walk(body)), {}
    mentions = [list(_mentions(statement)) for statement in statements]

    def read_first(start: int, stop: int | None) -> frozenset[ir.Variable]:
        first = dict(reversed([pair for each in mentions[start:stop] for pair in each]))
        return frozenset(v for v, is_read in first.items() if is_read)

    for place, loop in enumerate(statements):
        if isinstance(loop, ir.While):
            end = place + 1 + len(list(ir.walk(loop.body)))
            found[id(loop)] = Uses(read_first(place, end), read_first(end, None))
    return found


def _mentions(statement: ir.Statement) -> Iterator[tuple[ir.Variable, bool]]:
    is_assignment = isinstance(statement, ir.Assign)
    result = getattr(statement, "variable" if is_assignment else "result", None)
    for node in ir.nodes(statement.value if isinstance(statement, ir.Assign) else statement):
        if isinstance(node, ir.Variable) and (is_assignment or node is not result):
            yield node, True
    if result is not None:
        yield result, False


def address_of(term: Term) -> Term | None:
    return term if term.dtype == INDEX else term.offset if isinstance(term, Pointer) else None


def advance(term: Term, amount: Term, step: Size) -> Term:
    if isinstance(term, Pointer):
        return Pointer(term.allocation, plus(term.offset, amount, step))
    return plus(term, amount, step)


class Transition(NamedTuple):
    """Where a pass leaves a variable. Both `drift` and `change` count from its initial value."""

    initial: Term
    drift: Term  # at the start of the pass: one variable, less a constant
    change: Term | None  # at the end, in terms of all the drifts, if that is known and wanted


Amounts: TypeAlias = Mapping[ir.Variable, Term]


def guess(
    k: Term, transitions: Mapping[ir.Variable, Transition], forms: Amounts
) -> dict[ir.Variable, Term]:
    """Gives the value at the start of pass `k`, of variables that have none in `forms`."""
    pending = {v: x.change for v, x in transitions.items() if x.change and v not in forms}
    if not pending:
        return {}
    drifts = {x.drift.args[0] for x in transitions.values()}
    moved = {v: distance(transitions[v].initial, x) for v, x in forms.items() if v in transitions}
    amounts = {v: x for v, x in moved.items() if x}
    while True:
        known = values.substitution(_drifting(transitions, amounts))
        changes = {v: known(x) for v, x in pending.items() if v not in amounts}
        lagging = {v: _lag(k, x) for v, x in changes.items() if drifts.isdisjoint(x.free)}
        new = lagging or _growing(k, transitions, changes) or _cycles(k, transitions, changes)
        if not new:
            return {
                v: advance(transitions[v].initial, amounts[v], 1) for v in pending if v in amounts
            }
        amounts |= new


def distance(first: Term, second: Term) -> Term | None:
    """Gives how far on `second` is, if both are exact integers or point into one array."""
    start, end = address_of(first), address_of(second)
    is_same_array = Pointer not in (type(first), type(second)) or first.label == second.label
    return minus(end, start) if start and end and is_same_array else None


def _drifting(transitions: Mapping[ir.Variable, Transition], amounts: Amounts) -> dict[Term, Term]:
    drifts = {v: transitions[v].drift for v in amounts}
    return {x.args[0]: minus(amounts[v], indices.offset(x)) for v, x in drifts.items()}


def _lag(k: Term, change: Term) -> Term:
    last = values.substitute(change, {k: minus(of(k), 1)})
    if values.substitute(last, {k: number(0)}) is number(0):
        return last
    return indices.choice(indices.at_least(of(k), 1), last, number(0))


def _growing(k: Term, transitions: Mapping[ir.Variable, Transition], changes: Amounts) -> Amounts:
    """Gives those whose steps grow evenly, as the place in a packed triangle does."""
    found = {}
    for v, change in () if assumptions.has_symbols() else changes.items():
        step = minus(change, transitions[v].drift)
        if step.free == {k} and (step := _as_at_first(k, step)).args == (k,):
            before, rate = triangular.triangle(minus(of(k), 1)), indices.coefficients(step)[k]
            found[v] = indices.linear([(rate, before), (indices.offset(step), k)])
    return found


def _cycles(k: Term, transitions: Mapping[ir.Variable, Transition], changes: Amounts) -> Amounts:
    """Steps through the first passes of all the variables at once, since two may be swapped."""
    changes = {v: _as_at_first(k, x) for v, x in changes.items()}
    if rings := {v: x for v in changes if (x := _ring(k, transitions[v], changes[v]))}:
        return rings
    paths = {v: [number(0)] for v in changes}
    for _ in range(_LONGEST_CYCLE):
        at = values.substitution(_drifting(transitions, {v: x[-1] for v, x in paths.items()}))
        steps = {v: at(changes[v]) for v in paths}
        paths = {v: [*paths[v], x] for v, x in steps.items() if indices.uniform(x) is not None}
    return {v: x for v in paths if (x := _rotation(k, list(map(indices.offset, paths[v]))))}


def _as_at_first(k: Term, change: Term) -> Term:
    """Takes a test of the counter, such as that there is more to load, as in the first pass."""
    tests = [x for x in find([change], Nonneg) if x.gap.args == (k,)]
    sides = (x if example(indices.offset(x.gap)) >= 0 else indices.negation(x) for x in tests)
    return facts.simplify(change, indices.both(*sides)) if tests else change


def _rotation(k: Term, amounts: list[Size]) -> Term | None:
    """Gives the form of values that are evenly spaced, and are taken in turn."""
    period = next((n for n in range(2, len(amounts)) if amounts[n] == 0), None)
    if period is None or amounts[1] == 0:
        return None
    ordered = sorted(amounts[:period], key=example)
    first, second = map(ordered.index, amounts[:2])
    place = indices.remainder(indices.linear([(second - first, k)], first), period)
    return indices.scaled(minus(place, first), ordered[1] - ordered[0])


def _ring(k: Term, transition: Transition, change: Term) -> Term | None:
    """Gives the form of a count that starts again from 0 at a length that the pass names."""
    first, drift = indices.uniform(transition.initial), transition.drift.args[0]
    if first is None or change.free != {drift}:
        return None
    start = {drift: number(-first - indices.offset(transition.drift))}
    lengths = [x.divisor for x in find([change], Floor)]
    for test in find([change], Nonneg):
        gap = indices.uniform(values.substitute(test.gap, start))
        if gap is not None and (sign := indices.coefficients(test.gap).get(drift)) in (1, -1):
            lengths += [1 - sign * gap, 2 - sign * gap]
    for length in lengths:
        if example(length) > 2:
            places = ({drift: plus(start[drift], x)} for x in (0, length - 1))
            ends = [plus(values.substitute(change, x), first) for x in places]
            if ends == [number(1), number(0)] and assumptions.assume(length - 2):
                return minus(indices.remainder(plus(of(k), first), length), first)
    return None
