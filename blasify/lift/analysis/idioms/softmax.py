"""The online softmax: a sum that is rescaled whenever its running maximum grows.

    top = max(m, x[k]);  s = s * exp(m - top) + exp(x[k] - top) * v[k];  m = top;
    ->    m = max(x[k] for k);  s = sum(exp(x[k] - m) * v[k] for k)

s * e^m is a plain sum. So is s * l * e^m, where each pass also divides s by such a sum l, as the
first flash attention does.
"""

from contextlib import suppress

from blasify.lift.analysis.dataflow import Carried
from blasify.lift.analysis.idioms import ordering
from blasify.lift.analysis.idioms.algebra import (
    Expansion,
    Exponential,
    Polynomial,
    TooLarge,
    constant_part,
    exponential,
    linear_part,
    number,
    symbol,
)
from blasify.lift.analysis.idioms.loop import Loop, Span, mentions
from blasify.lift.analysis.idioms.ordering import Extremum, Order
from blasify.lift.symbolic import facts, values
from blasify.lift.symbolic.indices import both
from blasify.lift.symbolic.terms import Reduce, Term, Unknown, data_in, find, subterms
from blasify.problems.dtypes import BOOL, FLOAT32, FLOAT64

NOTE = (
    "an online softmax is taken as a maximum and then a sum, so an infinity that made a NaN on the "
    "way, as -inf in the first place does, may not; one of +inf always gives NaN"
)
_ORDERS = Order.WORSE, Order.TIED, Order.BETTER


def closed_form(loop: Loop, carried: Carried, span: Span) -> Term | None:
    end = loop.cells[carried].end
    if span is not Span.ALL or carried.dtype not in (FLOAT32, FLOAT64):
        return None
    if carried.term not in data_in(end) or not any(x.op in ("exp", "exp2") for x in data_in(end)):
        return None
    others = [x for x in loop.partners(end) if x is not carried]
    for top in filter(None, (ordering.find(loop, x) for x in others if values.is_float(x.dtype))):
        for divisor in (None, *(x for x in others if x is not top.carried)):
            with suppress(TooLarge):
                if found := _Rescaled(loop, carried, top, divisor).total():
                    loop.note(NOTE)
                    return found
    return None


class _Rescaled:
    def __init__(
        self, loop: Loop, carried: Carried, top: Extremum, divisor: Carried | None
    ) -> None:
        self.loop, self.carried, self.top, self.divisor = loop, carried, top, divisor
        self.s, self.m, self.x = carried.term, top.carried.term, top.candidate
        self.cells = [cell for cell in (carried, top.carried, divisor) if cell]

    def _step(self, order: Order) -> Term | None:
        """Gives s after a pass in which the maximum is updated, times the new divisor."""
        loop, top, given = self.loop, self.top, self.loop.cells[self.carried].given
        when, value = loop.update(self.carried, top.under(order))
        allowed = both(top.when, loop.cells[top.carried].given)
        if not facts.implies(both(given, when), allowed):
            return None
        value = values.select(facts.prune(when, both(given, allowed)), value, self.s)
        if self.divisor is None:
            return value
        other, new = loop.update(self.divisor, top.under(order))
        if loop.shared_guard(self.carried, when, self.divisor, other) is None:
            return None
        expand = Expansion.over(new, self.s, self.m, self.divisor.term)
        if new not in data_in(value) or (expand(value) * symbol(new)).uses(new):
            return None
        return values.replace(value, {new: values.constant(1, new.dtype)})

    def total(self) -> Term | None:
        loop, s, m, x = self.loop, self.s, self.m, self.x
        worse, tied, better = map(self._step, _ORDERS)
        given, needed = (loop.cells[cell].given for cell in self.cells[:2])
        if not (worse and tied and better and facts.implies(given, needed)):
            return None
        if self._step(Order.NEW_NAN) not in (worse, better):
            return None
        symbols = {term: symbol(term) for term in (x, *(cell.term for cell in self.cells))}
        expand, at_top = Expansion(symbols), Expansion(symbols | {m: symbol(x)})
        held = symbol(s) * (symbol(self.divisor.term) if self.divisor else number(1))
        gain, gain_at_top = expand(worse) - held, at_top(worse) - held
        inverse = held.inverse()
        assert inverse is not None
        scale = (expand(better) - gain_at_top) * inverse
        if (weight := self._weight(scale)) is None or at_top(tied) != at_top(worse):
            return None
        if (gain * weight).uses(*(cell.term for cell in self.cells)):
            return None

        top = loop.value(self.top.carried, Span.ALL)
        step = constant_part(worse, s)
        if step is None or isinstance(top, Unknown):
            return None
        # A block's own maximum cancels, and without it the sum over the block joins this one.
        is_local = not gain.uses(x)
        step = _drop_ones(values.replace(step, {x: m}) if is_local else step, expand)
        if mentions(values.replace(step, {m: x}), *self.cells):
            return None
        total = loop.reduce("add", values.replace(step, {m: top}), self.top.when)
        return self._with_initial(total, better, top)

    def _weight(self, scale: Polynomial) -> Polynomial | None:
        """Gives e^(a * m), if `scale` is e^(a * (m - x)) and `a` is the same in all passes."""
        weight = whole = number(1)
        for factor, power in next(iter(scale.terms), ()):
            if not isinstance(factor, Exponential):
                return None
            rate, _ = Polynomial([(factor.exponent, power)]).split(self.m)
            parts = (part for monomial in rate.terms for part, _ in monomial)
            if not all(isinstance(x, Term) and self.loop.counter not in x.free for x in parts):
                return None
            weight *= exponential(factor.function, rate * symbol(self.m))
            whole *= exponential(factor.function, rate * (symbol(self.m) - symbol(self.x)))
        return weight if whole == scale and weight != number(1) else None

    def _with_initial(self, total: Term, better: Term, top: Term) -> Term | None:
        loop, dtype = self.loop, total.dtype
        initials = {cell.term: loop.cells[cell].initial for cell in self.cells}
        first = initials[self.s]
        if all(values.value_of(initials[x.term]) != 0 for x in self.cells if x.term is not self.m):
            if (kept := linear_part(better, self.s)) is None:
                return None
            scaled = values.replace(kept, initials | {self.x: top})
            if loop.counter in scaled.free:
                return None
            same = values.replace(
                _drop_ones(values.replace(kept, {self.x: self.m}), Expansion.over(self.m)), initials
            )
            is_same = values.apply("equal", BOOL, initials[self.m], top)
            total = values.apply("add", dtype, values.select(is_same, same, scaled), total)
        if self.divisor is None:
            return total
        divisor = values.cast(loop.value(self.divisor, Span.ALL), dtype)
        quotient = values.apply("divide", dtype, total, divisor)
        return values.select(loop.ever(self.top.when), quotient, first)


def _drop_ones(term: Term, expand: Expansion) -> Term:
    """Without its factors such as exp(m - m), and its divisions by 1."""

    def rule(part: Term) -> Term | None:
        if part.op == "divide" and values.value_of(part.args[1]) == 1:
            return change(part.args[0])
        is_one = part.op in ("exp", "exp2") and not expand(part.args[0])
        return values.constant(1, part.dtype) if is_one else None

    change = values.rewriting(rule)
    return change(term)


def telescoped(term: Term) -> Term:
    """Joins sum(exp(x - m)) * exp(m - top), as threads give that merge their sums, into one."""

    def rule(part: Term) -> Term | None:
        if part.op != "multiply":
            return None
        a, b = map(change, part.args)
        return _rebased(a, b) or _rebased(b, a) or values.apply(part.op, part.dtype, a, b)

    change = values.rewriting(rule)
    return change(term)


def _rebased(total: Term, factor: Term) -> Term | None:
    if factor.op not in ("exp", "exp2") or not find([total], Reduce):
        return None
    outside = subterms([factor], lambda x: bool(x.op))
    for old, new in (x.args for x in outside if x.op == "subtract"):
        if any(values.is_reduction(x, "fmax") for x in data_in(old)) and old in data_in(total):
            moved, expand = values.replace(total, {old: new}), Expansion.over(old, new)
            with suppress(TooLarge):
                if expand(moved) == expand(total) * expand(factor):
                    return moved
    return None
