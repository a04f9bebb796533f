"""Trees that carry something beside a maximum: its position, or a softmax's sum.

    if (top[t + d] > top[t]) { top[t] = top[t + d];  at[t] = at[t + d]; }

Each pass of such a loop merges two records. What it does in each order of their keys says which
merge it is, and that is a reduction over a variable of extent 2, as in `shuffles`.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

from blasify.errors import CannotRewrite
from blasify.lift.analysis.dataflow import Write
from blasify.lift.analysis.idioms import softmax
from blasify.lift.analysis.idioms.algebra import Expansion, TooLarge, linear_part, symbol
from blasify.lift.analysis.idioms.ordering import Order, deciding
from blasify.lift.analysis.idioms.reduction import NAN_NOTE, extremum
from blasify.lift.analysis.shuffles import ABSENT_LANE, Step
from blasify.lift.symbolic import facts, indices, values
from blasify.lift.symbolic.indices import TRUE, both, number, on_indices
from blasify.lift.symbolic.terms import (
    Apply,
    Index,
    Reduce,
    Scalar,
    Select,
    Term,
    Unknown,
    data_in,
    variable,
)
from blasify.problems.dtypes import BOOL, INT64, SUPPORTED

if TYPE_CHECKING:
    from blasify.lift.analysis.execution import Execution

_MOST_READINGS = 16
_ORDERS = Order.BETTER, Order.TIED, Order.WORSE
_BITS = 32  # of a position, above which are the sides that break a tie


class _Field(NamedTuple):
    """`own` and `other` stand for the two values of `step`."""

    own: Term
    other: Term
    step: Step


class _Search(NamedTuple):
    """Where `present` holds for all `sides`, the best `position` of those whose `key` is best."""

    sides: tuple[Term, ...]
    present: Term
    key: Term
    position: Term


class Merges:
    def __init__(self, execution: "Execution") -> None:
        self._execution, self._trees = execution, execution.trees
        self._distances: dict[Term, int] = {}  # of the sides of each search
        self._fields: list[_Field] = []

    @contextmanager
    def in_pass(self) -> Iterator[None]:
        """Gives closed forms to what the code inside merges."""
        execution, readings = self._execution, dict(self._trees.readings)
        variables, entries = dict(execution.variables), set(execution.log.entries)
        yield
        new = [x for x, reading in self._trees.readings.items() if readings.get(x) is not reading]
        steps = filter(None, map(self._trees.step, new)) if 2 <= len(new) <= _MOST_READINGS else ()
        self._fields = [
            _Field(Scalar(x.own.dtype, -1 - n, 0), Scalar(x.own.dtype, -1 - n, 1), x)
            for n, x in enumerate(steps)
        ]
        if len(self._fields) < 2:
            return
        for v, value in execution.variables.items():
            if value is not variables.get(v):
                execution.variables[v] = self._simplify(value, on_indices(execution.path))
        for place, write in enumerate(execution.log.entries):
            if isinstance(write, Write) and write not in entries:
                value = self._simplify(write.value, write.guard)
                execution.log.entries[place] = write._replace(value=value)

    def finish(self, value: Term, given: Term) -> Term:
        """Gives a result in which the threads' softmaxes are one."""
        if softmax.NOTE not in self._execution.notes or not self._trees.readings:
            return value
        return softmax.telescoped(facts.simplify(value, given))

    def _abstract(self, value: Term) -> Term:
        names = {x: y for f in self._fields for x, y in zip(f.step[:2], f[:2], strict=True)}

        def rule(term: Term) -> Term | None:
            if term in names or term not in self._trees.results:
                return names.get(term)
            operator, (own, other, *_) = self._trees.results[term]
            is_new = own in names and other in names
            return values.apply(operator, term.dtype, names[own], names[other]) if is_new else term

        return values.rewriting(rule)(value)

    def _simplify(self, value: Term, given: Term) -> Term:
        if value in self._trees.results or value in self._trees.readings:
            return value
        if isinstance(value, Select) and value.condition.is_index:
            then = self._simplify(value.then, both(given, value.condition))
            return (
                value
                if then is value.then
                else values.select(value.condition, then, value.otherwise)
            )
        form = self._abstract(value)
        parts = set(data_in(form))
        used = [x for x in self._fields if x.own in parts and x.other in parts]
        if len(used) > 2 or len({x.step.reading.own_side for x in used}) != 1:
            return value
        if not all(facts.implies(given, x.step.reading.given) for x in used):
            return value
        for key in (x for x in used if values.is_float(x.own.dtype)):
            for operator in ("fmax", "fmin"):
                cases = [deciding(key.other, key.own, operator == "fmax", x)(form) for x in _ORDERS]
                for field in used:
                    if found := self._merged(operator, key, field, *cases):
                        return found
        return value

    def _merged(
        self, operator: str, key: _Field, field: _Field, better: Term, tied: Term, worse: Term
    ) -> Term | None:
        found = None
        if better is field.other and worse is field.own:
            if field is not key:
                found = self._position(key, field, self._trees.reduce(operator, key.step), tied)
            elif values.replace(tied, {key.other: key.own}) is key.own:
                found = self._trees.reduce(operator, key.step)
            if found:
                self._execution.note(NAN_NOTE)
        elif operator == "fmax" and (scaled := _rescaling(key, field, better, tied, worse)):
            side, best = variable("step", 2), self._trees.reduce(operator, key.step)
            sides = {field.own: field.step.at(side), key.own: key.step.at(side), key.other: best}
            found = values.reduce("add", [side], TRUE, values.replace(scaled, sides))
            self._execution.note(softmax.NOTE)
        return found

    def _position(self, key: _Field, field: _Field, best: Term, tied: Term) -> Term | None:
        """A tie goes to the lesser position, to the greater, or to one of the sides."""
        side, dtype, distance = variable("step", 2), field.own.dtype, abs(field.step.distance)
        operator = tied.op or (isinstance(tied, Select) and extremum(*tied.args))
        by_side = tied in field[:2] and dtype.itemsize * 8 == _BITS
        by_position = operator in ("minimum", "maximum") and {*tied.args[-2:]} == {*field[:2]}
        if dtype.kind not in "iu" or not (by_side or by_position):
            return None
        operator, self._distances[side] = str(operator) if by_position else "minimum", distance
        (has_key, top), (has_position, position) = (_present(x.step.at(side)) for x in (key, field))
        inner = self._search_in(_low_bits_of(position) if by_side else position, operator, top)
        if by_side:
            inner = self._ranked(inner, top, position, side, field, tied is field.own)
        sides, present, top, position = inner or _Search((), TRUE, top, position)
        nothing = values.identity(operator, position.dtype)
        hit = values.select(values.apply("equal", BOOL, top, best), position, nothing)
        missing = Unknown(hit.dtype, CannotRewrite(ABSENT_LANE, self._execution.line))
        body = values.select(both(present, has_key, has_position), hit, missing)
        found = values.reduce(operator, [side, *sides], TRUE, body)
        return (
            values.cast(_integer("bitwise_and", found, 2**_BITS - 1), dtype) if by_side else found
        )

    def _search_in(self, term: Term | None, operator: str, best: Term) -> _Search | None:
        """Takes apart the search of the step before, which this one can then go on with."""
        if not isinstance(term, Reduce) or (term.operator, term.guard) != (operator, TRUE):
            return None
        present, hit = _present(term.body)
        if not isinstance(hit, Select) or not self._distances.keys() >= set(term.variables):
            return None
        if hit.condition.op != "equal" or hit.condition.args[1] is not best:
            return None
        return _Search(term.variables, present, hit.condition.args[0], hit.then)

    def _ranked(
        self,
        inner: _Search | None,
        top: Term,
        position: Term,
        side: Term,
        field: _Field,
        keeps: bool,
    ) -> _Search:
        """Puts one more bit above the position, which is 0 on the side that wins a tie. All the
        bits are read from one number, so that the sides can merge into one variable."""
        sides = (side, *inner.sides) if inner else (side,)
        distances = [self._distances[v] for v in sides]
        if len(set(distances)) < len(sides) or any(x.bit_count() != 1 for x in distances):
            inner, sides, distances, self._distances[side] = None, (side,), [1], 1
        lane, old = (
            Index(INT64, indices.linear(zip(distances[n:], sides[n:], strict=True))) for n in (0, 1)
        )
        own = field.step.reading.own_side or number(0)
        winner = values.typed(own if keeps else indices.minus(number(1), own), INT64)
        bit = _integer("bitwise_and", _integer("floor_divide", lane, distances[0]), 1)
        bit = values.apply("bitwise_xor", INT64, bit, winner)
        rank = _integer("multiply", bit, 1 << _BITS + len(sides) - 1)
        if inner is None:
            low = values.cast(values.cast(position, SUPPORTED["uint32"]), INT64)
            return _Search((), TRUE, top, Apply(INT64, "add", (rank, low)))
        earlier, low = inner.position.args
        rank = values.apply("add", INT64, rank, values.replace(earlier, {old: lane}))
        return inner._replace(position=Apply(INT64, "add", (rank, low)))


def _integer(op: str, term: Term, value: int) -> Term:
    return values.apply(op, INT64, term, values.constant(value, INT64))


def _low_bits_of(term: Term) -> Term | None:
    inner = term.args[0] if term.op == "cast" else term
    is_cut = inner.op == "bitwise_and" and values.value_of(inner.args[1]) == 2**_BITS - 1
    return inner.args[0] if is_cut and inner.dtype == INT64 else None


def _present(term: Term) -> tuple[Term, Term]:
    """Gives where a lane is there to be read, and what it holds."""
    if isinstance(term, Select) and term.condition.is_index and isinstance(term.otherwise, Unknown):
        return term.condition, term.then
    return TRUE, term


def _rescaling(key: _Field, field: _Field, better: Term, tied: Term, worse: Term) -> Term | None:
    """Gives the own sum at the other's maximum, if the merge adds the two at the greater."""
    scaled = None if field is key else linear_part(better, field.own)
    if scaled is None or not any(x.op in ("exp", "exp2") for x in data_in(scaled)):
        return None
    if any(
        isinstance(x, Scalar) and x.parameter < 0 and x not in (*key[:2], field.own)
        for x in data_in(scaled)
    ):
        return None
    own, other = symbol(field.own), symbol(field.other)
    swapped = values.replace(
        scaled, {field.own: field.other, key.own: key.other, key.other: key.own}
    )
    expand = Expansion.over(*key[:2], *field[:2])
    level = Expansion({x: symbol(x) for x in field[:2]} | dict.fromkeys(key[:2], symbol(key.own)))
    with suppress(TooLarge):
        is_sum = expand(better) == expand(scaled) + other and expand(worse) == own + expand(swapped)
        return scaled if is_sum and level(scaled) == own and level(tied) == own + other else None
    return None
