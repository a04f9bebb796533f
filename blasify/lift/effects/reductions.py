"""One form for each reduction, so that equal ones are one term and the parts of a sum are whole."""

import itertools

from blasify.lift.symbolic import indices, sizes, terms, values
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.boxes import Boxes
from blasify.lift.symbolic.indices import TRUE, coefficients, number, of
from blasify.lift.symbolic.sizes import Size
from blasify.lift.symbolic.terms import Load, Place, Reduce, Term, extent, variable, volume

_SHORT_INSIDE = 8  # as `values.SHORT`, inside another reduction
_MOST_PARTS = 12


def orient(v: Term, weight: int) -> Term:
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
            if len(parts) <= _MOST_PARTS and (fewer := self._abut(term.op, parts)):
                return change(values.combine(term.op, fewer, term.dtype))
        if not isinstance(term, Reduce):
            return None
        if isinstance(count := volume(term.variables), int) and count <= (
            _SHORT_INSIDE if is_inner else values.SHORT
        ):
            return change(_write_out(term))
        return self._name(term)

    def _name(self, term: Reduce) -> Term:
        """With variables named by their depth and their strides."""
        guard, body, *variables = term.args
        body = self.inner(body)
        if body.op == term.operator and values.identity(term.operator, term.dtype) in body.args:
            body = values.combine(term.operator, body.args, term.dtype)
        weights: dict[Term, int] = {}
        for load in terms.find([body], Load):
            weights = indices.weights_of(load.address) | weights
        height = 1 + max(
            (terms.place_of(x.variables[0]).height for x in terms.find([body], Reduce)), default=0
        )
        variables.sort(key=lambda v: -abs(weights.get(v, 0)))
        new = [
            variable("sum", extent(v), Place(place, height)) for place, v in enumerate(variables)
        ]
        change = values.substitution(
            {v: orient(n, weights.get(v, 0)) for v, n in zip(variables, new, strict=True)}
        )
        return Reduce(term.dtype, term.operator, change(guard), change(body), tuple(new))

    def _abut(self, operator: str, parts: list[Term]) -> list[Term] | None:
        """With one part joined to a reduction that it continues, as a first pass or a tail does."""
        for (place, total), (other, part) in itertools.permutations(enumerate(parts), 2):
            if not values.is_reduction(total, operator) or total.guard is not TRUE:
                continue
            size = volume(part.variables) if values.is_reduction(part, operator) else 1
            for v in total.variables if part.free == total.free else ():
                more, left = sizes.divide(size * extent(v), volume(total.variables))
                for first, start in () if left else ((extent(v), 0), (-more, -more)):
                    if not _may_continue(total, v, first, more, part):
                        continue
                    if self.outer(_stretch(total, v, first, more)) is self.outer(part):
                        whole = Boxes().within(_stretch(total, v, start, extent(v) + more))
                        return [
                            whole if at == place else x for at, x in enumerate(parts) if at != other
                        ]
        return None


def _may_continue(total: Term, v: Term, first: Size, count: Size, part: Term) -> bool:
    """A quick test: one of the loads of `total`, run on, starts where one of `part` does."""
    for load in terms.find([total], Load):
        if step := coefficients(load.address).get(v):
            low = load.address.low + step * (
                first if example(step) > 0 else first + count - 1 - v.high
            )
            return any(other.address.low == low for other in terms.find([part], Load))
    return False


def _stretch(total: Reduce, v: Term, first: Size, count: Size) -> Term:
    new = variable("sum", count)
    body = values.substitute(total.body, {v: indices.linear([(1, new)], first)})
    return values.reduce(
        total.operator, [new if x is v else x for x in total.variables], TRUE, body
    )


def _write_out(term: Reduce) -> Term:
    guard, body, *variables = term.args
    each = values.select(guard, body, values.identity(term.operator, term.dtype))
    parts = (
        values.substitute(each, dict(zip(variables, map(number, point), strict=True)))
        for point in itertools.product(*(range(example(extent(v))) for v in variables))
    )
    return values.combine(term.operator, parts, term.dtype)
