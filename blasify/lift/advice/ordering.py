"""Sorts, merges and searches."""

from collections.abc import Iterator
from itertools import combinations

from blasify.lift.advice.routine import Finding, Routine
from blasify.lift.advice.sketch import (
    Sketch,
    advance,
    changes_in,
    counters,
    space_of,
    step_of,
    varies,
)
from blasify.lift.advice.values import (
    Carried,
    Loop,
    Read,
    Value,
    alternatives,
    arguments_of,
    comparisons,
    halved,
    parts,
)
from blasify.problems.operators import EXTREMA

SORT = Routine(
    "a sort, or a step of one,",
    "CUB's cub::DeviceRadixSort, or cub::DeviceSegmentedSort for many rows",
    "cupy.sort or cupy.argsort",
)
MEDIAN = Routine(
    "a median, or another rank, of a few values",
    "NPP's nppiFilterMedian for the windows of an image",
    "cupyx.scipy.ndimage.median_filter or rank_filter for windows, and cupy.partition for rows",
)
MERGE = Routine(
    "a merge of sorted runs",
    "thrust::merge, or cub::DeviceMergeSort for a whole sort",
    "cupy.sort",
)
BINARY_SEARCH = Routine(
    "a binary search", "thrust::lower_bound or thrust::upper_bound", "cupy.searchsorted"
)
LINEAR_SEARCH = Routine(
    "a linear search",
    "thrust::find_if, or thrust::lower_bound if the array is sorted",
    "cupy.argmax of the test, or cupy.searchsorted",
)


def find(sketch: Sketch) -> Iterator[Finding]:
    for element, line in (*_exchanges(sketch), *_insertions(sketch)):
        if space_of(element) != "local":
            yield SORT, line
        elif _gives_one(sketch, element.source):
            yield MEDIAN, line
    yield from _ranks(sketch)
    for finder in (_merge, _bisection, _first_match):
        for loop in sketch.loops:
            yield from finder(sketch, loop)


def _gives_one(sketch: Sketch, array: Value) -> bool:
    """Whether the results have just the middle of a thread's own array, or one fixed element. To
    sort those few is no work for a library."""
    stored = parts(x.value for x in sketch.writes if space_of(x.target) == "global")
    used = [x.index for x in stored if isinstance(x, Read) and x.source is array]
    is_fixed = all(halved(x) is not None or not varies(x) for index in used for x in index.atoms)
    return len(used) == 1 and bool(used[0]) and is_fixed


def _exchanges(sketch: Sketch) -> Iterator[tuple[Read, int]]:
    """Two elements of an array are compared and put in order. A heap's places depend on data."""
    arrays = dict.fromkeys(x.target.source for x in sketch.writes)
    for array in arrays:
        for a, b in combinations(sketch.writes_to(array)[:32], 2):
            pair: set[Value] = {a.target, b.target}
            if len(pair) == 1 or a.loops != b.loops:
                continue
            extremes = [
                {x for x in alternatives(w.value) if set(arguments_of(x, *EXTREMA)) == pair}
                for w in (a, b)
            ]
            is_ordered = all(extremes) and len(extremes[0] | extremes[1]) == 2
            is_swap = b.target in alternatives(a.value) and a.target in alternatives(b.value)
            is_compared = pair in map(set, comparisons([*a.guards, a.value]))
            if sketch.is_indirect(a.target) or sketch.is_indirect(b.target):
                is_compared = _is_selected(a.target) or _is_selected(b.target)
            if is_ordered or (is_swap and is_compared):
                yield a.target, a.line


def _is_selected(element: Read) -> bool:
    """Whether a loop chose it as the least or greatest of its array, as in a selection sort."""
    return any(
        element in sides and all(isinstance(x, Read) and x.source is element.source for x in sides)
        for place in element.index.atoms
        if isinstance(place, Carried) and set(alternatives(place.next)) & {*counters(place.loop)}
        for sides in comparisons([place.next])
    )


def _compares_inside(array: Value, roots: list[Value]) -> bool:
    return any(
        all(isinstance(x, Read) and x.source is array for x in sides)
        for sides in comparisons(roots)
    )


def _ranks(sketch: Sketch) -> Iterator[Finding]:
    """An element is stored at the count of those that are less."""
    counts = [x.total for x in sketch.sums if isinstance(x.total, Carried)]
    for write in sketch.writes:
        for rank in (x for x in counts if x in write.target.index.atoms):
            if rank.loop not in write.loops and any(
                _compares_inside(x.source, [rank.next])
                for x in parts([rank.next])
                if isinstance(x, Read) and not changes_in(rank.loop, x)
            ):
                yield SORT, write.line


def _insertions(sketch: Sketch) -> Iterator[tuple[Read, int]]:
    """Elements move up by one while they are greater than another of the same array."""
    for write, loop in ((x, loop) for x in sketch.writes for loop in x.loops):
        moved, target = write.value, write.target
        if (
            isinstance(moved, Read)
            and moved.source is target.source
            and (step := advance(target.index, loop))
            and moved.index - target.index == step
            and _compares_inside(target.source, loop.tests)
        ):
            yield target, loop.line


def _merge(sketch: Sketch, loop: Loop) -> Iterator[Finding]:
    """Of two elements the lesser is stored, and its own index goes up by one."""
    heads = [
        x
        for x in loop.carried
        if {(y.polynomial - x.polynomial).number for y in alternatives(x.next)} == {0, 1}
    ]
    stored = {x for write in sketch.writes_in(loop) for x in alternatives(write.value)}
    for sides in comparisons(x.next for x in heads):
        moving = [{*heads} & {*x.index.atoms} for x in sides if isinstance(x, Read)]
        if len(moving) == 2 and all(moving) and moving[0] != moving[1] and {*sides} <= stored:
            yield MERGE, loop.line


def _bisection(sketch: Sketch, loop: Loop) -> Iterator[Finding]:
    """An element is tested to choose the next one, in a range that is halved."""
    if not all(sketch.is_data(*x.guards) for x in sketch.writes_in(loop)):
        return
    ends = [x for x in loop.carried if not x.is_float and step_of(x) is None]
    for sides in comparisons(x.next for x in ends):
        for probe, key in (sides, sides[::-1]):
            if not isinstance(probe, Read) or changes_in(loop, key):
                continue
            place = parts(probe.index.atoms)
            is_halved = any(changes_in(loop, x) for x in map(halved, place) if x is not None)
            is_moved = any(x.target.source is probe.source for x in sketch.writes_in(loop))
            if probe in place and is_halved and not is_moved:
                yield BINARY_SEARCH, loop.line


def _first_match(sketch: Sketch, loop: Loop) -> Iterator[Finding]:
    """A loop only counts until an element passes a test, and the count is used."""
    if loop.carried != counters(loop) or any(x.ticket for x in sketch.writes):
        return
    if not all({*x.guards} & {*loop.tests[1:]} for x in sketch.writes_in(loop)):
        return
    equalities = [sides for x in parts(loop.tests) if (sides := arguments_of(x, "equal"))]
    for sides in comparisons(loop.tests) + equalities:
        for probe, key in (sides, sides[::-1]):
            if (
                isinstance(probe, Read)
                and advance(probe.index, loop)
                and not sketch.writes_to(probe.source)
                and not changes_in(loop, key)
                and key.polynomial.number is None
                and any(changes_in(loop, x.value) for x in sketch.writes)
            ):
                yield LINEAR_SEARCH, loop.line
