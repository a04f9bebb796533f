"""Sparse products, and reductions over segments whose ends are in an array."""

from collections.abc import Iterator

from blasify.lift.advice.routine import Finding, Routine
from blasify.lift.advice.sketch import (
    Sketch,
    Sum,
    advance,
    changes_in,
    first_index,
    step_of,
    varies,
)
from blasify.lift.advice.values import (
    Input,
    Loop,
    Monomial,
    Read,
    Value,
    alternatives,
    arguments_of,
    comparisons,
    factors,
    parts,
    reads_in,
)
from blasify.problems.operators import EXTREMA


def _product(layout: str, create: str, matrix: str) -> Routine:
    return Routine(
        f"a sparse product in {layout} form",
        f"cuSPARSE's cusparseSpMV or cusparseSpMM, after {create}",
        f"cupyx.scipy.sparse.{matrix} and its @",
    )


CSR = _product("CSR", "cusparseCreateCsr", "csr_matrix")
CSC = _product("CSC (transposed CSR)", "cusparseCreateCsc", "csc_matrix")
COO = _product("COO", "cusparseCreateCoo", "coo_matrix")
ELL = Routine(
    "a sparse product in ELL form",
    "cuSPARSE's cusparseSpMV, after cusparseCreateSlicedEll or a conversion to CSR",
    "cupyx.scipy.sparse.csr_matrix and its @, after a conversion",
)
OTHER = ELL._replace(
    kind="a sparse product", in_cxx="cuSPARSE's cusparseSpMV, after a conversion to CSR"
)
SEGMENTED_SUM = Routine(
    "a segmented sum",
    "CUB's cub::DeviceSegmentedReduce::Sum",
    "cupy.add.reduceat or torch.segment_reduce",
)
SEGMENTED_EXTREME = Routine(
    "a segmented maximum or minimum",
    "CUB's cub::DeviceSegmentedReduce::Max or Min",
    "torch.segment_reduce",
)


def find(sketch: Sketch) -> Iterator[Finding]:
    for total in sketch.sums:
        for _, term in total.terms:
            if routine := _layout(sketch, total, term):
                yield routine, total.line
    if not any(sketch.is_indirect(x.target) for x in sketch.writes):
        for loop in sketch.ragged:
            yield from _reductions(sketch, loop)


def _is_segment(sketch: Sketch, loop: Loop, element: Read) -> bool:
    """Whether the loop takes it through a range whose ends are integers from an array."""
    start = first_index(element, loop).atoms
    return (
        loop in sketch.ragged
        and bool(advance(element.index, loop))
        and sketch.is_data(*start)
        and not changes_in(loop, *start)
        and not any(
            x.is_float or (isinstance(x, Read) and changes_in(loop, x))
            for x in parts([*start, *loop.tests])
        )
    )


def _has_entry(element: Read, beside: Read, loops: tuple[Loop, ...]) -> bool:
    """Whether `element`'s index has an integer that is read at the same place as `beside`."""

    def place(x: Read) -> list[set[Monomial]]:
        moves = [advance(x.index, loop) for loop in loops[-1:]]
        start = first_index(x, loops[-1]) if loops else x.index
        return [{*start.terms} - {()}, *({*move.terms} for move in moves)]

    entries = (x for x in reads_in(*element.index.atoms) if not x.is_float)
    return any(place(x) == place(beside) for x in entries)


def _layout(sketch: Sketch, total: Sum, term: Value) -> Routine | None:
    """`value[e] * x[column[e]]` is summed, or `value[e] * x[r]` is added to `y[row[e]]`."""
    above, below = factors(term)
    pair = [x for x in above if varies(x)]
    reads = [x for x in pair if isinstance(x, Read) and not sketch.writes_to(x.source)]
    if varies(*below) or not len(pair) == len(reads) == 2:
        return None
    for value, dense in (reads, reads[::-1]):
        walks = tuple(x for x in total.loops if changes_in(x, value))
        is_compressed = bool(walks) and _is_segment(sketch, walks[-1], value)
        has_row = isinstance(total.total, Read) and _has_entry(total.total, value, walks)
        if not _has_entry(dense, value, walks):
            if has_row and is_compressed and not changes_in(walks[-1], dense):
                return CSC
        elif has_row:
            return COO
        elif is_compressed:
            return CSR
        elif walks and sketch.is_indirect(value):
            return OTHER
        elif walks and _has_rows(value, walks[-1]):
            return ELL
    return None


def _has_rows(value: Read, loop: Loop) -> bool:
    """Whether each row has entries of its own, unlike the taps of a filter or one long dot."""
    step = advance(value.index, loop)
    is_grid_stride = any(isinstance(x, Input) and x.kind == "grid" for x in step.atoms)
    return bool(step) and not is_grid_stride and varies(*first_index(value, loop).atoms)


def _reductions(sketch: Sketch, loop: Loop) -> Iterator[Finding]:
    def is_of_inputs(term: Value) -> bool:
        reads = [x for x in parts([term], addresses=True) if isinstance(x, Read)]
        is_carried = any(x in loop.carried and step_of(x) is None for x in parts([term]))
        return (
            any(_is_segment(sketch, loop, x) for x in reads)
            and not is_carried
            and not any(sketch.writes_to(x.source) for x in reads)
        )

    sums = [x for x in sketch.sums if x.loops[-1:] == (loop,)]
    totals = [
        x.total for x in sums if not isinstance(x.total, Read) or not changes_in(loop, x.total)
    ]
    if any(x.target not in totals for x in sketch.writes_in(loop)):
        return
    for total in sums:
        if all(is_of_inputs(term) for _, term in total.terms):
            yield SEGMENTED_SUM, total.line
    for best in loop.carried:
        sides = arguments_of(best.next, *EXTREMA)
        if not sides and set(either := alternatives(best.next)) in map(
            set, comparisons([best.next])
        ):
            sides = tuple(either)
        if best in sides and all(x is best or is_of_inputs(x) for x in sides):
            yield SEGMENTED_EXTREME, sketch.lines[best.next]
