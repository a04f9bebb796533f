"""Exact integers and conditions as tables, with an entry for each value of a few variables."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np

from blasify.lift.symbolic import indices
from blasify.lift.symbolic.assumptions import example
from blasify.lift.symbolic.terms import Affine, And, Floor, Nonneg, Or, Term, extent


class Points:
    """All values of `variables`, the first of which runs fastest. No extent has symbols."""

    def __init__(self, variables: Iterable[Term]) -> None:
        self.variables = [v for v in variables if v.high]
        shape = [example(extent(v)) for v in reversed(self.variables)]
        self.count = indices.count_of(self.variables)
        grids = np.indices(shape).reshape(len(shape), self.count)
        self._tables: dict[Term, Any] = dict(zip(reversed(self.variables), grids, strict=True))

    def decide(self, term: Term) -> bool:
        """Whether these variables alone give the value of `term`."""
        return term.is_index and not term.has_sizes and term.free.issubset(self.variables)

    def table(self, term: Term) -> Any:
        if term not in self._tables:
            self._tables[term] = np.broadcast_to(self._evaluate(term), self.count)
        return self._tables[term]

    def _evaluate(self, term: Term) -> Any:
        args = [self.table(argument) for argument in term.args]
        match term:
            case Affine():
                return sum((a * x for a, x in zip(term.factors, args, strict=True)), term.constant)
            case Floor():
                return args[0] // term.divisor
            case Nonneg():
                return args[0] >= 0
            case And():
                return reduce(np.logical_and, args, True)
            case Or():
                return reduce(np.logical_or, args, False)
        return np.where(*args)

    def allow(self, condition: Term) -> Any:
        """Gives where it may hold."""
        return self.table(indices.both(*filter(self.decide, indices.conjuncts(condition))))

    def fit(self, wanted: Any, where: Any, atoms: list[Term]) -> Term | None:
        """Gives an affine in `atoms` that has the values `wanted` at all the points `where`."""
        columns, kept = [np.ones(self.count)[where]], list[Term]()
        for atom in atoms:
            more = [*columns, self.table(atom)[where]]
            if np.linalg.matrix_rank(np.stack(more, 1)) == len(more):
                columns, kept = more, [*kept, atom]
        weights = np.linalg.lstsq(np.stack(columns, 1), wanted[where], rcond=None)[0]
        constant, *factors = map(round, weights.tolist())
        found = indices.linear(zip(factors, kept, strict=True), constant)
        return found if (self.table(found) == wanted)[where].all() else None
