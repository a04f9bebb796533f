"""LU, Cholesky and QR. Each takes products of its own results away from a matrix.

| Kind     | Takes away        | And                                                    |
| LU       | a[i, k] * a[k, j] | divides by an element of the diagonal                  |
| Cholesky | a[i, k] * a[j, k] | takes the root of what is left on the diagonal         |
| QR       | q[i] * r[j]       | r[j] is a dot product with column j, and norms are taken |
"""

from collections.abc import Iterator
from itertools import permutations

from blasify.lift.advice.routine import Finding, Routine
from blasify.lift.advice.sketch import Sketch, Sum, changes_in, counters, varies
from blasify.lift.advice.values import (
    Carried,
    Loop,
    Polynomial,
    Read,
    Value,
    arguments_of,
    factors,
    parts,
    reads_in,
    summands,
)

LU = Routine(
    "an LU factorisation (Gaussian elimination)",
    "cuSOLVER's cusolverDnXgetrf, or cublasSgetrfBatched for many small matrices",
    "cupyx.scipy.linalg.lu_factor or cupy.linalg.solve",
)
CHOLESKY = Routine(
    "a Cholesky factorisation",
    "cuSOLVER's cusolverDnXpotrf, or cusolverDnSpotrfBatched for many small matrices",
    "cupy.linalg.cholesky",
)
QR = Routine(
    "a QR factorisation",
    "cuSOLVER's cusolverDnXgeqrf, or cublasSgeqrfBatched for many small matrices",
    "cupy.linalg.qr",
)


def find(sketch: Sketch) -> Iterator[Finding]:
    values = parts(x.value for x in sketch.writes)
    roots = [x for value in values for x in arguments_of(value, "sqrt")]
    divisors = [x for value in values for x in arguments_of(value, "divide")[1:]]
    computed = {x.target.source for x in sketch.writes if not isinstance(x.value, Read)}
    taken = {x for value in values for sign, x in summands(value) if sign < 0}
    for total in sketch.sums:
        for sign, term in total.terms:
            if not term.is_float or not (sign < 0 or total.total in taken):
                continue
            if _is_projection(sketch, total, term, roots):
                yield QR, total.line
            pair = [x for x in factors(term)[0] if isinstance(x, Read) and x.source in computed]
            for a, b in permutations(pair, 2) if len(pair) == 2 else ():
                for k in a.index.atoms:
                    across, down = a.index.coefficient(k), b.index.coefficient(k)
                    if across == down and a.source is b.source:
                        if _is_rooted(sketch, a, b, across, roots):
                            yield CHOLESKY, total.line
                    elif _is_eliminated(a, b, across, down, divisors, computed):
                        yield LU, total.line


def _is_diagonal(element: Read, step: Polynomial) -> bool:
    return any(element.index.coefficient(x) == step for x in element.index.atoms)


def _is_eliminated(
    a: Read, b: Read, across: Polynomial, down: Polynomial, by: list[Value], computed: set[Value]
) -> bool:
    """`a` is row i and `b` column j, so each moves with i or j as the other does with k."""
    pitches = [[x.index.coefficient(atom) for atom in x.index.atoms] for x in (a, b)]
    return (
        bool(across and down)
        and across != down
        and down in pitches[0]
        and across in pitches[1]
        and any(
            isinstance(x, Read) and x.source in computed and _is_diagonal(x, across + down)
            for x in by
        )
    )


def _is_rooted(sketch: Sketch, a: Read, b: Read, step: Polynomial, roots: list[Value]) -> bool:
    """`a` and `b` are in two rows, and a root is stored on their matrix's diagonal, or is taken of
    an element there."""
    apart = a.index - b.index
    for pitch in (a.index.coefficient(x) for x in apart.atoms if x in a.index.atoms):
        for root in roots if pitch != step else ():
            start = root.start if isinstance(root, Carried) else root
            terms = [x for sign, x in summands(start) if sign > 0 and isinstance(x, Read)]
            stored = (x.target for x in sketch.writes_to(a.source) if root in parts([x.value]))
            elements = [*terms, *stored]
            is_norm = not any(isinstance(x, Read) for _, x in summands(start))
            if not is_norm and (
                any(_is_diagonal(x, step + pitch) for x in elements)
                or any(_is_tested_for_diagonal(sketch, root, x) for x in terms)
            ):
                return True
    return False


def _is_tested_for_diagonal(sketch: Sketch, root: Value, element: Read) -> bool:
    """As in `i == j ? sqrt(a[i][j] - s) : ...`."""
    places = {*element.index.atoms}
    return any(
        (sides := arguments_of(x, "equal", "not_equal")) and {*sides} <= places
        for write in sketch.writes
        if root in parts([write.value])
        for x in parts([*write.guards, write.value])
    )


def _is_projection(sketch: Sketch, update: Sum, term: Value, roots: list[Value]) -> bool:
    """`a[i, j] -= q[i] * r`, where r is made of the sum of `q[i] * a[i, j]`, for the columns on one
    side of another, whose norm is taken."""
    target = update.total
    if not isinstance(target, Read) or not _has_triangle(sketch, update):
        return False
    vectors = {x.source for x in factors(term)[0] if isinstance(x, Read)}
    behind = parts([term, *(v for x in reads_in(term) for v in sketch.stored_in(x.source))])
    dots = [
        (total, reads)
        for total in sketch.sums
        for _, product in total.terms
        if len(reads := [x for x in factors(product)[0] if isinstance(x, Read)]) == 2
    ]
    under = sketch.origins(*roots)
    has_norm = any(total.total in under and a is b for total, (a, b) in dots)
    has_dot = any(
        total.total in sketch.origins(*behind) and b.source is target.source and a.source in vectors
        for total, reads in dots
        for a, b in permutations(reads)
        if a is not b
    )
    return has_norm and has_dot and sum(map(varies, target.index.atoms)) >= 2


def _has_triangle(sketch: Sketch, update: Sum) -> bool:
    """Whether its range depends on the counter of a loop around it."""

    def ends(loop: Loop) -> list[Value]:
        return [*(x.start for x in counters(loop)), *loop.tests]

    guards = [x for write in sketch.writes if write.target is update.total for x in write.guards]
    return any(
        changes_in(outer, *guards, *(x for loop in update.loops[n + 1 :] for x in ends(loop)))
        for n, outer in enumerate(update.loops)
    )
