"""A sum for each element of a packed triangle is taken for the whole square, and then gathered.

sum(x[row(p), k] * x[p - T(row(p)), k] for k)    ->    g[row(p), p - T(row(p))], for g = x @ x.T
"""

from typing import TYPE_CHECKING

from blasify.lift.calls.products import factors_of, has_reuse
from blasify.lift.effects.reductions import orient
from blasify.lift.symbolic import indices, terms, triangular, values
from blasify.lift.symbolic.indices import linear
from blasify.lift.symbolic.terms import Load, Place, Reduce, Term, variable

if TYPE_CHECKING:
    from blasify.lift.calls.scheduling import Schedule

_ROWS, _COLUMNS = Place(1 << 20), Place((1 << 20) + 1)  # after any axis of the assignment


def match(total: Reduce) -> bool:
    """Whether it is a matrix product, of which a packed triangle is wanted."""
    found = _unpacked(total)
    return found is not None and has_reuse(found[0], factors_of(found[0]))


def _unpacked(total: Reduce) -> tuple[Reduce, dict[Term, Term]] | None:
    """Gives it for each row and column, and what those two stand for."""
    found = terms.find([total], triangular.Row)
    if len(found) != 1 or not (row := found[0]).free <= total.free:
        return None
    r, c = variable("axis", row.high - row.low + 1, _ROWS), variable("axis", row.high + 1, _COLUMNS)
    square = values.substitute(total, triangular.unpacking(row, r, c) or {})
    if triangular.has_triangle(square) or not isinstance(square, Reduce):
        return None
    column = indices.minus(row.place, triangular.triangle(indices.of(row)))
    return square, {r: linear([(1, row)], -row.low), c: column}


def gathered(schedule: "Schedule", total: Reduce) -> Term | None:
    if (found := _unpacked(total)) is None:
        return None
    (square, meanings), strides = found, dict[Term, int]()
    for load in terms.find([square], Load):
        strides = indices.weights_of(load.address) | strides
    upright = values.substitution({v: orient(v, strides.get(v, 0)) for v in meanings})
    return values.substitute(upright(schedule.in_memory(upright(square))), meanings)
