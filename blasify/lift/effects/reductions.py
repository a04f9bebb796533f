"""One form for each reduction, so that equal ones are one term and the parts of a sum are whole."""

import itertools

from blasify.lift.symbolic import indices, terms, values
from blasify.lift.symbolic.indices import TRUE, coefficients, number, of
from blasify.lift.symbolic.regions import Boxes
from blasify.lift.symbolic.terms import Term, extent, make, variable, volume

# Reductions this short are written out: at the top of a value, and inside another reduction.
SHORT, _SHORT_INSIDE = 2, 8
_MOST_PARTS = 12


def oriented(v: Term, weight: int) -> Term:
    return of(v) if weight >= 0 else indices.linear([(-1, v)], v.high)


def canonical(value: Term) -> Term:
    return _Sums().outer(value)


class _Sums:
    def __init__(self) -> None:
        self.outer = values.rewriting(lambda term: self._rule(term, False))
        self.inner = values.rewriting(lambda term: self._rule(term, True))

    def _rule(self, term: Term, is_inner: bool) -> Term | None:
        change = self.inner if is_inner else self.outer
        if term.op in values.REDUCERS:
            parts = values.operands_of(term, term.op)
            if len(parts) <= _MOST_PARTS and (fewer := self._abutted(term.op, parts)):
                return change(values.combine(term.op, fewer, term.dtype))
        if term.op != "reduce":
            return None
        if volume(term.args[2:]) <= (_SHORT_INSIDE if is_inner else SHORT):
            return change(_written_out(term))
        return self._named(term)

    def _named(self, term: Term) -> Term:
        """With variables named by their depth and their strides."""
        guard, body, *variables = term.args
        body = self.inner(body)
        if body.op == term.data and values.identity(term.data, term.dtype) in body.args:
            body = values.combine(term.data, body.args, term.dtype)
        weights: dict[Term, int] = {}
        for load in terms.find([body], "load"):
            weights = coefficients(load.args[0]) | weights
        height = 1 + max((x.args[2].data[2][0] for x in terms.find([body], "reduce")), default=0)
        variables.sort(key=lambda v: -abs(weights.get(v, 0)))
        new = [variable("sum", extent(v), (height, place)) for place, v in enumerate(variables)]
        change = values.substitution(
            {v: oriented(n, weights.get(v, 0)) for v, n in zip(variables, new, strict=True)}
        )
        return make("reduce", term.dtype, (change(guard), change(body), *new), term.data)

    def _abutted(self, operator: str, parts: list[Term]) -> list[Term] | None:
        """With one part joined to a reduction that it continues, as a first pass or a tail does."""
        for (place, total), (other, part) in itertools.permutations(enumerate(parts), 2):
            if (total.op, total.data) != ("reduce", operator) or total.args[0] is not TRUE:
                continue
            size = volume(part.args[2:]) if (part.op, part.data) == ("reduce", operator) else 1
            for v in total.args[2:] if part.free == total.free else ():
                more, left = divmod(size * extent(v), volume(total.args[2:]))
                for first in () if left else (extent(v), -more):
                    if not _may_continue(total, v, first, more, part):
                        continue
                    if self.outer(_stretched(total, v, first, more)) is self.outer(part):
                        whole = Boxes().within(
                            _stretched(total, v, min(first, 0), extent(v) + more)
                        )
                        return [
                            whole if at == place else x for at, x in enumerate(parts) if at != other
                        ]
        return None


def _may_continue(total: Term, v: Term, first: int, count: int, part: Term) -> bool:
    """A quick test: one of the loads of `total`, run on, starts where one of `part` does."""
    for load in terms.find([total], "load"):
        if step := coefficients(load.args[0]).get(v):
            low = load.args[0].low - min(step * v.high, 0)
            low += step * (first if step > 0 else first + count - 1)
            return any(other.args[0].low == low for other in terms.find([part], "load"))
    return False


def _stretched(total: Term, v: Term, first: int, count: int) -> Term:
    new = variable("sum", count)
    body = values.substituted(total.args[1], {v: indices.linear([(1, new)], first)})
    return values.reduce(total.data, [new if x is v else x for x in total.args[2:]], TRUE, body)


def _written_out(term: Term) -> Term:
    guard, body, *variables = term.args
    each = values.select(guard, body, values.identity(term.data, term.dtype))
    parts = (
        values.substituted(each, dict(zip(variables, map(number, point), strict=True)))
        for point in itertools.product(*(range(extent(v)) for v in variables))
    )
    return values.combine(term.data, parts, term.dtype)
