"""Prefix sums and reductions that the threads of a block or a warp make together."""

from collections.abc import Iterator

from blasify.lift.advice.routine import Finding, Routine
from blasify.lift.advice.sketch import Sketch, Write, advance, changes_in, space_of
from blasify.lift.advice.values import (
    Loop,
    Polynomial,
    Read,
    Value,
    arguments_of,
    halved,
    parts,
    summands,
)
from blasify.problems.operators import EXTREMA

SCAN = Routine(
    "a scan (prefix sum)",
    "CUB's cub::BlockScan inside a kernel, or cub::DeviceScan::InclusiveSum or ExclusiveSum",
    "cupy.cumsum or torch.cumsum",
)
REDUCTION = Routine(
    "a reduction by a tree",
    "CUB's cub::BlockReduce inside a kernel, or cub::DeviceReduce",
    "blasify.fused, or blasify.einsum for a sum of products",
)


def find_unrolled_tree(sketch: Sketch) -> Iterator[Finding]:
    """`s[t] += s[t + 4]; s[t] += s[t + 2]; s[t] += s[t + 1]`, which often counts on a warp moving
    in step. A tree in a loop is rewritten, so it is not why a kernel is refused."""
    gaps_at: dict[Read, set[float | None]] = {}
    for write in (x for x in sketch.writes if space_of(x.target) == "shared"):
        own, found = write.target, gaps_at.setdefault(write.target, set())
        for x in arguments_of(write.value, "add", *EXTREMA):
            if isinstance(x, Read) and x.source is own.source:
                found.add((x.index - own.index).number)
        if found >= {1, 2, 4}:
            yield REDUCTION, write.line


def find(sketch: Sketch) -> Iterator[Finding]:
    rising: set[Value] = set()  # the arrays that a tree has been built in
    for loop in sketch.loops:
        doubling, halving = gaps(sketch, loop)
        for total in (x for x in sketch.sums if x.loops[-1:] == (loop,)):
            shuffles = (arguments_of(x, "shuffle_up") for _, x in total.terms)
            if any(x[:1] == (total.total,) and x[1] in doubling for x in shuffles):
                yield SCAN, total.line
        for write, pair in _pair_sums(sketch, loop):
            place, array = parts(write.target.index.atoms), write.target.source
            is_thinned = any(
                arguments_of(x, "equal", "not_equal") and changes_in(loop, x)
                for x in parts(write.guards)
            )
            if _reaches_back(pair, doubling) and not (is_thinned or {*place} & {*doubling}):
                yield SCAN, write.line  # Hillis and Steele's
            elif {*place} & {*doubling}:
                rising.add(array)
            elif {*place} & {*halving} and array in rising:
                yield SCAN, write.line  # Blelloch's, or Brent and Kung's


def gaps(sketch: Sketch, loop: Loop) -> tuple[list[Value], list[Value]]:
    """Gives the values that double in each pass, and those that halve."""
    two = Polynomial.of(2)
    doubling: list[Value] = [x for x in loop.carried if x.next.polynomial == x.polynomial * two]
    halving: list[Value] = [x for x in loop.carried if halved(x.next) is x]
    for power in sketch.lines:
        shifted = arguments_of(power, "left_shift")
        if shifted and shifted[0].polynomial.number:
            step = advance(shifted[1].polynomial, loop).number
            if step in (1, -1):
                (doubling if step == 1 else halving).append(power)
    return doubling, halving


def _pair_sums(sketch: Sketch, loop: Loop) -> list[tuple[Write, list[Read]]]:
    """Gives the stores of a sum of two elements. A butterfly also stores their difference."""
    writes = [x for x in sketch.writes if x.loops[-1:] == (loop,)]
    terms = [summands(x.value) for x in writes]
    if any(sign < 0 for each in terms for sign, _ in each):
        return []
    return [
        (write, reads)
        for write, each in zip(writes, terms, strict=True)
        for reads in [[x for _, x in each if isinstance(x, Read)]]
        if len(each) == len(reads) == 2 and reads[0].source is reads[1].source
    ]


def _reaches_back(pair: list[Read], distances: list[Value]) -> bool:
    """Whether one of the pair stays in its place, and the other is a gap before it."""
    for gap in distances:
        steps = [x.index.coefficient(gap).number for x in pair]
        if 0 in steps and any(step is not None and step < 0 for step in steps):
            return True
    return False
