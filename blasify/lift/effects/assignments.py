"""The kernel's effect: a few assignments to boxes, in terms of the buffers' first contents.

y[256 * block + thread] = x[256 * block + thread]  where  256 * block + thread < 1000
->  for i < 1000: y[i] = x[i]
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.analysis.attempts import execute
from blasify.lift.analysis.dataflow import Write
from blasify.lift.analysis.execution import Execution
from blasify.lift.analysis.hazards import overlap
from blasify.lift.effects import mirrors, packing, reductions, scatters
from blasify.lift.launch.shape import Launch
from blasify.lift.symbolic import (
    assumptions,
    bits,
    facts,
    frames,
    indices,
    rerolling,
    sizes,
    terms,
    values,
)
from blasify.lift.symbolic.assumptions import example, proves
from blasify.lift.symbolic.boxes import Boxes
from blasify.lift.symbolic.indices import (
    TRUE,
    both,
    coefficients,
    has_only_variables,
    number,
)
from blasify.lift.symbolic.regions import Region, is_one_to_one
from blasify.lift.symbolic.sizes import Size
from blasify.lift.symbolic.terms import (
    Current,
    Load,
    Memory,
    Place,
    Reduce,
    Select,
    Term,
    Unknown,
    extent,
    variable,
    volume,
)
from blasify.problems.layout import VECTOR_BYTES

_MOST_ROUNDS = 4
_MOST_FIELDS = 4
_LEAST_MIDDLE = 1 << 16  # elements that are worth a call of their own

IsWhole = Callable[[Reduce], bool]


class Assignment(NamedTuple):
    """For each value of `axes`, slowest first, `value` goes to `address`.

    A `Load` in it reads what was there before the launch. The only `Current` in it, if there is
    one, is at `address`.
    """

    memory: Memory
    axes: tuple[Term, ...]
    address: Term
    value: Term
    line: int

    @property
    def current(self) -> Current:
        return Current(self.value.dtype, self.memory, self.address)


class Effect(NamedTuple):
    assignments: list[Assignment]
    notes: dict[str, int]  # hazards that do not prevent a rewrite, and their lines
    blocks_are_independent: bool  # no element is updated by two of them
    is_coalesced: bool  # neighbouring threads touch neighbouring elements of every buffer
    work: Mapping[tuple[tuple[int, Size], ...], int]  # as `Execution.work`
    as_written: list[Term]  # the stored values, before any sum is given another form

    def steps(self, most_passes: float = math.inf) -> int:
        """The statements that one thread of the original runs, at most."""
        return sum(
            count * math.prod(int(min(example(passes), most_passes)) for _, passes in nest)
            for nest, count in self.work.items()
        )


def effect_of(kernel: ir.Kernel, launch: Launch, is_whole: IsWhole = lambda _: False) -> Effect:
    """No store is cut at the edges of a sum that `is_whole` accepts."""
    return execute(partial(Execution, kernel, launch), partial(_effect, kernel, is_whole))


def _effect(kernel: ir.Kernel, is_whole: IsWhole, execution: Execution) -> Effect:
    execution.run(kernel.body)
    entries = execution.log.entries
    writes = [x for x in entries if isinstance(x, Write) and x.memory.space == "global"]
    threads = (*execution.threads.within, *execution.threads.blocks)
    assignments: list[Assignment] = []
    for write in writes:
        execution.line = write.line
        assignments += _boxes_of(write, threads, is_whole)
    assignments = _drop_dead(_align_halves(assignments, execution.launch))
    assignments = [x._replace(value=mirrors.join_branches(x.value)) for x in assignments]
    assignments = _join(assignments, is_whole)
    for assignment in assignments:
        for doubt in terms.find([assignment.value], Unknown):
            raise doubt.error
        if any(x.op == bits.PACK for x in terms.subterms([assignment.value])):
            reason = "it computes with the bits of a result as another type; convert it with a cast"
            raise CannotRewrite(reason, assignment.line)
    steps = [indices.weights_of(x.address).get(threads[0], 0) for x in execution.races.in_buffers]
    is_coalesced = any(steps) and all(0 <= step <= VECTOR_BYTES for step in steps)
    is_independent = all(write.operator is None for write in writes)
    stored = [write.value for write in writes]
    return Effect(
        assignments, execution.notes, is_independent, is_coalesced, execution.work, stored
    )


def _boxes_of(write: Write, threads: Sequence[Term], is_whole: IsWhole) -> Iterator[Assignment]:
    if isinstance(write.value, Unknown):
        raise write.value.error
    value = mirrors.join_loads(write.value)
    region = Region((*threads, *write.counters), write.guard, (write.address, value))
    region = packing.unflatten(region)
    for part in [region] if write.operator is None else scatters.gathered(region, write.operator):
        part = part._replace(terms=(part.terms[0], rerolling.reroll_reductions(part.terms[1])))
        yield from _boxes(part, write.memory, write.line, is_whole, write.operator)


def _boxes(
    region: Region, memory: Memory, line: int, is_whole: IsWhole, operator: str | None = None
) -> Iterator[Assignment]:
    is_sum = operator is None and values.is_reduction(region.terms[1], "add")
    for piece in map(packing.flatten, Boxes(is_whole).of_store(region)):
        address, value = piece.terms
        if not has_only_variables(address):
            raise CannotRewrite("it stores in a pattern that no few strided views describe", line)
        idle = [v for v in piece.variables if v not in address.free]
        axes = [v for v in piece.variables if v in address.free]
        # Races have been ruled out, so threads that share an address store the same value.
        is_repeated = idle and (operator is not None or piece.guard.free.intersection(idle))
        if (
            is_repeated
            or not assumptions.assume(volume(idle) - 1)
            or not is_one_to_one(axes, address)
        ):
            raise CannotRewrite(
                "its stores overlap in a pattern that is not a sum over whole axes", line
            )
        value = values.substitute(value, {v: number(0) for v in idle})
        if is_sum and isinstance(value, Load | Select):
            # A sum of one term is no copy: it may flush a subnormal, and it turns -0 into +0.
            value = values.apply("add", value.dtype, values.identity("add", value.dtype), value)
        if not frames.is_strided(value) and (strided := frames.without_gathers(value)):
            value = facts.simplify(strided, piece.guard)
        assignment = Assignment(memory, tuple(axes), address, value, line)
        if operator is not None:
            value = values.combine(operator, (assignment.current, value), value.dtype)
        yield _canonical(
            assignment._replace(value=values.select(piece.guard, value, assignment.current))
        )


def _canonical(assignment: Assignment) -> Assignment:
    """With variables that are named by their places, so that like parts are the same terms."""
    weights = indices.weights_of(assignment.address)
    order = sorted(assignment.axes, key=lambda v: -abs(weights[v]))
    axes = tuple(variable("axis", extent(v), Place(place)) for place, v in enumerate(order))
    change = values.substitution(
        {v: reductions.orient(new, weights[v]) for v, new in zip(order, axes, strict=True)}
    )
    value = reductions.canonical(change(assignment.value))
    return assignment._replace(axes=axes, address=change(assignment.address), value=value)


@terms.memoised
def may_meet(a: Load | Current, b: Load | Current, may_assume: bool = True) -> bool:
    """Whether two boxes of elements share a byte."""
    first, second, a_size, b_size = a.address, b.address, a.dtype.itemsize, b.dtype.itemsize
    is_beyond = proves(second.low - first.high - a_size) or proves(first.low - second.high - b_size)
    if a.memory is not b.memory or is_beyond:
        return False
    twin = values.substitute(second, indices.twins(second.free))
    meet = overlap(first, a_size, twin, b_size)
    return not facts.exclude(meet) if may_assume else facts.possible(meet)


def collide(a: Assignment, b: Assignment) -> bool:
    first, second = sorted((a.current, b.current), key=lambda x: x.serial)
    return may_meet(first, second)


def _align_halves(assignments: list[Assignment], launch: Launch) -> list[Assignment]:
    """Gives one box to the triangles on either side of a diagonal, whose boxes are a step apart."""
    found = list(assignments)
    for place, (a, b) in enumerate(itertools.pairwise(assignments)):
        is_alike = a.axes == b.axes and coefficients(a.address) == coefficients(b.address)
        if not (is_alike and len(a.axes) > 1 and all(map(_is_masked_sum, (a, b)))):
            continue
        rows, columns = a.axes[-2:]
        gap = indices.offset(b.address) - indices.offset(a.address)
        step = coefficients(a.address)[rows] - coefficients(a.address)[columns]
        if a.memory is b.memory and gap in (step, -step) and found[place] is a:
            wide = [_widen(x, is_upper=(x is a) == (gap == step)) for x in (a, b)]
            if _is_inside(wide[0].current, launch) and is_one_to_one(*wide[0][1:3]):
                found[place : place + 2] = wide
    return found


def _is_masked_sum(assignment: Assignment) -> bool:
    value = assignment.value
    is_masked = isinstance(value, Select) and value.otherwise is assignment.current
    return is_masked and bool(terms.find([value], Reduce))


def _widen(half: Assignment, is_upper: bool) -> Assignment:
    """With the row and the column that the diagonal adds, in which nothing changes."""
    for place, first in ((-2, int(not is_upper)), (-1, int(is_upper))):
        axis = half.axes[place]
        half = _stretch(half, axis, -first, extent(axis) + 1)
        at = indices.plus(indices.of(half.axes[place]), -first)
        inside = both(indices.nonneg(at), indices.below(at, extent(axis)))
        half = half._replace(value=values.select(inside, half.value, half.current))
    return half


def _is_inside(box: Current, launch: Launch) -> bool:
    ends = (
        (box.address.low - x.start, x.start + launch.nbytes(n) - box.address.high - 1)
        for n, x in launch.buffers.items()
        if x.group == box.memory.group
    )
    return any(all(map(assumptions.assume, margins)) for margins in ends)


def _drop_dead(assignments: list[Assignment]) -> list[Assignment]:
    """Without those that a later one overwrites, and with "current" resolved where it can be."""
    kept: list[Assignment] = []
    for assignment in assignments:
        earlier = [other for other in kept if collide(other, assignment)]
        current: Term = assignment.current
        first: Term = Load(*current.fields)
        before = None
        if not earlier:
            before = first
        elif earlier[-1].current is current:
            before = earlier[-1].value
            kept.remove(earlier[-1])
        if before is not None:
            resolve = values.rewriting({current: before}.get)
            assignment = assignment._replace(value=resolve(assignment.value))
        value = assignment.value
        is_unchanged = value is first
        if value is not current and not (
            is_unchanged and not any(collide(o, assignment) for o in kept)
        ):
            if before is None and not terms.find([value], Current):
                kept = [x for x in kept if x not in earlier or not _covers(assignment, x)]
            kept.append(assignment)
    return kept


def _covers(later: Assignment, earlier: Assignment) -> bool:
    """Whether `later` fills a range of bytes with no gaps, and `earlier` lies within that."""
    size, address, other = later.value.dtype.itemsize, later.address, earlier.address
    margins = (
        volume(later.axes) * size - (address.high + size - address.low),
        other.low - address.low,
        address.high + size - other.high - earlier.value.dtype.itemsize,
    )
    return all(example(x) >= 0 for x in margins) and all(map(assumptions.assume, margins))


def _join(assignments: list[Assignment], is_whole: IsWhole) -> list[Assignment]:
    """With the copies of an unrolled store rolled up, and adjoining boxes made one."""
    tangled = {
        s for a, b in itertools.combinations(assignments, 2) if collide(a, b) for s in (a, b)
    }
    free = [assignment for assignment in assignments if assignment not in tangled]
    for _ in range(_MOST_ROUNDS):
        free, before = _abut(list(_reroll(free, is_whole))), free
        if free == before:
            break
    return free + [assignment for assignment in assignments if assignment in tangled]


def _reroll(assignments: list[Assignment], is_whole: IsWhole) -> Iterator[Assignment]:
    for run, counter, (target, value) in rerolling.reroll(
        [(s.current, s.value) for s in assignments]
    ):
        kept, first = [assignments[position] for position in run], assignments[run[0]]
        summed = rerolling.reroll_reductions(value)
        parts = []
        if counter or len(terms.find([summed], Reduce)) < len(terms.find([value], Reduce)):
            axes = (*first.axes, counter) if counter else first.axes
            region = Region(axes, TRUE, (target.args[0], summed))
            parts = list(_boxes(region, first.memory, first.line, is_whole))
        is_apart = counter and parts and len(parts[0].axes) > len(first.axes) > 0
        if is_apart and len(run) <= _MOST_FIELDS:
            # The fields of a struct are best stored by one call, with whatever else it stores.
            totals = terms.find([value], Reduce)
            weights = {v: abs(a) for v, a in indices.weights_of(target.args[0]).items()}
            is_field = min(weights, key=weights.__getitem__) is counter
            is_own = [counter in total.free for total in totals]
            if not all(is_own) or (is_field and not totals):
                parts = []
        yield from parts if 0 < len(parts) <= len(run) + 2 else kept


def _abut(assignments: list[Assignment]) -> list[Assignment]:
    for a, b in itertools.permutations(assignments, 2):
        if _reads(a) > _reads(b) or _would_mask(a, b):
            continue  # an edge's formula holds for the middle too, but is far slower
        for axis, weight in coefficients(a.address).items() if a.memory is b.memory else ():
            more, left = sizes.divide(volume(b.axes) * extent(axis), volume(a.axes))
            gap = indices.offset(b.address) - indices.offset(a.address)
            if left or gap not in (weight * extent(axis), -weight * more):
                continue
            first, start = (extent(axis), 0) if gap == weight * extent(axis) else (-more, -more)
            if _stretch(a, axis, first, more)[:4] == b[:4]:
                whole = _stretch(a, axis, start, extent(axis) + more)
                return _abut([whole if s is a else s for s in assignments if s is not b])
    return assignments


def _would_mask(edge: Assignment, middle: Assignment) -> bool:
    """Whether the sums of a large box would gain a test for each term."""
    masks = [any(x.guard.free for x in terms.find([s.value], Reduce)) for s in (edge, middle)]
    least = max(example(volume(edge.axes)) * 8, _LEAST_MIDDLE)
    return masks == [True, False] and example(volume(middle.axes)) >= least


@terms.memoised
def _reads(assignment: Assignment) -> tuple[bool, int]:
    """Gives whether it gathers, and then how many loads it has."""
    return not frames.is_strided(assignment.value), len(terms.find([assignment.value], Load))


def _stretch(assignment: Assignment, axis: Term, first: Size, count: Size) -> Assignment:
    """With `axis` running on from `first`, for `count` values."""
    new = variable("axis", count)
    change = values.substitution({axis: indices.linear([(1, new)], first)})
    axes = tuple(v for v in (*assignment.axes, new) if v is not axis and v.high)
    moved = assignment._replace(address=change(assignment.address), value=change(assignment.value))
    return _canonical(moved._replace(axes=axes))
