"""Elements whose addresses come from data: gathers, scatters, histograms and compaction."""

from collections.abc import Iterator

from blasify.lift.advice.routine import Finding, Routine
from blasify.lift.advice.sketch import Sketch, Write, added_to, space_of, step_of, varies
from blasify.lift.advice.values import (
    Carried,
    Number,
    Read,
    Value,
    alternatives,
    arguments_of,
    parts,
)

GATHER = Routine("a gather", "thrust::gather", "cupy.take or torch.index_select")
SCATTER = Routine("a scatter", "thrust::scatter", "cupy.put or torch.Tensor.index_copy_")
SCATTER_ADD = Routine(
    "a scatter-add",
    "cub::DeviceRadixSort::SortPairs and then cub::DeviceReduce::ReduceByKey, if atomics are slow",
    "cupy.add.at or torch.Tensor.index_add_",
)
HISTOGRAM = Routine(
    "a histogram",
    "CUB's cub::DeviceHistogram::HistogramEven or HistogramRange",
    "cupy.bincount or cupy.histogram",
)
COMPACTION = Routine(
    "a stream compaction",
    "CUB's cub::DeviceSelect::If, or thrust::copy_if",
    "cupy.extract or torch.masked_select",
)


def find_compaction(sketch: Sketch) -> Iterator[Finding]:
    """`if (test of data) out[count++] = ...`, where the count may be an atomic's."""
    if sketch.ragged:
        return
    read_at = parts(atom for x in sketch.reads for atom in x.index.atoms)
    for write in sketch.writes:
        tests = [x for x in write.guards if sketch.is_data(x)]
        for count in write.target.index.atoms if space_of(write.target) != "local" else ():
            if count not in read_at and _counts(sketch, count, tests):
                yield COMPACTION, write.line


def _counts(sketch: Sketch, count: Value, tests: list[Value]) -> bool:
    """Whether it goes up by one where one of `tests` passes."""
    if isinstance(count, Carried) and step_of(count) is None:
        steps = {(x.polynomial - count.polynomial).number for x in alternatives(count.next)}
        return (
            len(steps) == 2
            and 0 in steps
            and None not in steps
            and bool(set(tests) & set(parts([count.next])))
        )
    return any(
        x.ticket is count
        and _adds_one(x)
        and not sketch.is_indirect(x.target)
        and set(tests) & set(x.guards)
        for x in sketch.writes
    )


def _added(write: Write) -> list[Value]:
    return [x for _, x in added_to(write.target, write.value)]


def _adds_one(write: Write) -> bool:
    terms = added_to(write.target, write.value)
    return [sign * x.number if isinstance(x, Number) else x for sign, x in terms] == [1]


def find_updates(sketch: Sketch) -> Iterator[Finding]:
    """`out[data] += ...`, if those are all the stores at such addresses."""
    writes = [x for x in sketch.writes if _is_looked_up(sketch, x.target)]
    updated = {x.target.source for x in writes}
    addressing = parts(atom for x in writes for atom in x.target.index.atoms)
    if (
        not writes
        or not all(_added(x) and x.ticket is None for x in writes)
        or any(x.source in updated for x in addressing if isinstance(x, Read))
        or any(
            isinstance(x, Read) and x.source in updated
            for write in writes
            for x in parts([*_added(write), *write.guards], addresses=True)
            if not _adds_one(write) or x is not write.target  # a count may stop at its limit
        )
    ):
        return
    weighted = [x for x in writes if not _adds_one(x)]
    if not weighted:
        yield HISTOGRAM, writes[0].line
    elif all(space_of(x.target) != "local" for x in weighted):
        yield SCATTER_ADD, weighted[0].line


def _is_looked_up(sketch: Sketch, element: Read) -> bool:
    """Whether its address comes from data, other than as a count from where a segment starts."""
    atoms = element.index.atoms
    walks = [x for x in atoms if isinstance(x, Carried) and step_of(x) is not None]
    return sketch.is_data(*(x for x in atoms if x not in walks))


def find_moves(sketch: Sketch) -> Iterator[Finding]:
    """`... = table[pick[i]]` or `out[place[i]] = ...`, in a kernel that is otherwise regular."""
    if sketch.ragged:
        return
    reads = [x for x in sketch.reads if sketch.is_indirect(x)]
    writes = [x for x in sketch.writes if sketch.is_indirect(x.target)]
    if not all(_is_listed(sketch, x) for x in [*reads, *(x.target for x in writes)]):
        return
    if writes:
        targets = {x.target.source for x in writes}
        is_plain = all(x.target not in parts([x.value]) for x in writes)
        if is_plain and not any(x.source in targets for x in sketch.reads):
            yield SCATTER, writes[0].line
    elif not any(space_of(x) == "global" and sketch.writes_to(x.source) for x in reads):
        stored = sketch.origins(*(x.value for x in sketch.writes))
        yield from ((GATHER, sketch.lines[x]) for x in reads if x in stored)


def _is_listed(sketch: Sketch, element: Read) -> bool:
    """Whether the data in its index is an entry of a list, and not a position that is computed,
    as an interpolation's or a search's is."""
    moving = [x for x in element.index.atoms if sketch.is_data(x)]
    found = sketch.origins(*moving)
    computed = (
        x
        for x in found
        if (isinstance(x, Carried) and sketch.is_data(x))
        or (x.is_float and not isinstance(x, Read))
        or any(x is write.ticket for write in sketch.writes)
    )
    entries = [x for x in found if isinstance(x, Read) and varies(*x.index.atoms)]
    floats = [x for x in found if arguments_of(x, "truncate")]
    return bool(entries) and not any(computed) and len(floats) <= 1
