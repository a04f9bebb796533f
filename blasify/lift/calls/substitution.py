"""Forward or back substitution, which becomes `solve_triangular`.

x[i, j] = Solved(System(a[row, column], b[row, j]), i)    ->    solve_triangular(a, b, out=x)
"""

from typing import TYPE_CHECKING

from blasify.errors import CannotRewrite
from blasify.lift.calls.model import Solve
from blasify.lift.calls.products import is_view
from blasify.lift.symbolic import indices, values
from blasify.lift.symbolic.indices import has_only_variables, of
from blasify.lift.symbolic.terms import Place, Solved, Term, extent, in_order, variable

if TYPE_CHECKING:
    from blasify.lift.calls.scheduling import Schedule


def is_whole(solved: Solved, target: Term) -> bool:
    """Whether `target` takes each element of the solution once."""
    rows = target.free - solved.system.free
    return any(
        solved.position is of(v) and extent(v) == extent(solved.system.variables[0])
        for v in rows
        if len(rows) == 1
    )


def stored(schedule: "Schedule", solved: Solved) -> Term:
    """Gives the element, of a temporary that holds the whole solution."""
    if not has_only_variables(solved.position):
        raise CannotRewrite("it reads a solution at places that no strided view describes")
    row = variable("row", extent(solved.system.variables[0]), Place(-1))
    whole = schedule.in_memory(Solved(solved.dtype, solved.system, of(row)))
    return values.substitute(whole, {row: solved.position})


def store(schedule: "Schedule", solved: Solved, target: Term) -> None:
    builder, system = schedule.builder, solved.system
    (row, column), (place,) = system.variables, solved.position.args
    own = in_order(system.matrix.free - {row, column})
    sides = in_order(system.free - set(own))
    batch, last = [*own, *sides[:-1]], sides[-1] if sides else None
    matrix = schedule.known(system.matrix)
    axes = [*batch, row, column]
    is_square = is_view(matrix) and matrix.free >= {row, column}
    if not is_square or builder.window(matrix, axes).is_padded:
        low, high = (column, row) if system.is_lower else (row, column)
        is_used = indices.at_least(of(high), indices.plus(of(low), int(system.is_unit)))
        zero = values.constant(0, system.dtype)
        matrix = schedule.in_memory(values.select(is_used, matrix, zero))
    right = schedule.in_memory(system.right)
    call = Solve(
        builder.window(matrix, axes, [target]),
        builder.window(
            values.substitute(right, {row: of(place)}), [*batch, place, last], [target], True
        ),
        builder.target(target, [*batch, place, last]),
        system.is_lower,
        system.is_unit,
    )
    builder.calls.append(call)
