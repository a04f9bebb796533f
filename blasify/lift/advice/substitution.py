"""Forward and back substitution, by rows or by columns."""

from collections.abc import Iterator
from itertools import permutations

from blasify.lift.advice.routine import Finding, Routine
from blasify.lift.advice.sketch import Sketch, Sum, changes_in, counters, varies
from blasify.lift.advice.values import (
    Read,
    Value,
    alternatives,
    arguments_of,
    comparisons,
    factors,
    parts,
)

TRIANGULAR = Routine(
    "a triangular solve",
    "cuBLAS's cublasStrsv, or cublasStrsm for many right-hand sides",
    "blasify.solve_triangular",
)


def find(sketch: Sketch) -> Iterator[Finding]:
    """Products of a matrix with earlier results are summed over a triangle, and the matrix divides.
    Gauss and Seidel's sweep has both triangles."""
    values = parts(x.value for x in sketch.writes)
    divisors = _elements([x for value in values for x in arguments_of(value, "divide")[1:]])
    sweeps: dict[Value, list[Sum]] = {}
    for total in sketch.sums:
        for _, term in total.terms:
            sides = [_elements([x]) for x in factors(term)[0] if varies(x)]
            for matrix, results in permutations(sides) if len(sides) == 2 and all(sides) else ():
                if _is_matrix(sketch, matrix[0]) and _has_results(sketch, results[0], total):
                    sweeps.setdefault(matrix[0].source, []).append(total)
    for array, totals in sweeps.items():
        is_one = len({x.loops for x in totals}) == 1 and _is_triangle(sketch, totals[0])
        if is_one and any(x.source is array and _is_matrix(sketch, x) for x in divisors):
            yield TRIANGULAR, totals[0].line


def _elements(values: list[Value]) -> list[Read]:
    return [x for value in values for x in alternatives(value) if isinstance(x, Read)]


def _is_matrix(sketch: Sketch, element: Read) -> bool:
    moving = [x for x in element.index.atoms if varies(x)]
    has_pitch = any(element.index.coefficient(x).number not in (1, -1) for x in moving)
    return has_pitch and not sketch.writes_to(element.source) and not sketch.is_indirect(element)


def _has_results(sketch: Sketch, element: Read, total: Sum) -> bool:
    stored = parts(sketch.stored_in(element.source))
    return total.total in stored and not sketch.is_indirect(element)


def _is_triangle(sketch: Sketch, total: Sum) -> bool:
    """Whether an inner loop, or else the threads, begin or end at the counter of an outer one."""
    guards = (x for write in sketch.writes if write.target is total.total for x in write.guards)
    sides = [x for pair in comparisons(guards) if all(map(varies, pair)) for x in pair]
    ends = [[*loop.tests, *(x.start for x in counters(loop))] for loop in total.loops]
    return any(
        changes_in(outer, *sides, *(x for each in ends[n + 1 :] for x in each))
        for n, outer in enumerate(total.loops)
    )
