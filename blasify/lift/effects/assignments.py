"""The kernel's effect: a few assignments to boxes, in terms of the buffers' first contents."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.analysis.dataflow import Write
from blasify.lift.analysis.execution import Execution, executed
from blasify.lift.analysis.hazards import overlap
from blasify.lift.effects import reductions, rerolling
from blasify.lift.launch.shape import Launch, Memory, copies, ranked
from blasify.lift.symbolic import facts, indices, terms, values
from blasify.lift.symbolic.indices import TRUE, both, coefficients, conjuncts, number
from blasify.lift.symbolic.regions import Boxes, Region, is_one_to_one, settled
from blasify.lift.symbolic.terms import Term, extent, make, variable, volume
from blasify.problems.layout import VECTOR_BYTES

_MOST_ROUNDS = 4
_MOST_FIELDS = 4


class Statement(NamedTuple):
    """For each value of `axes`, slowest first, `value` goes to `address`.

    A "load" in it reads what was there before the launch. The one "current" term, if there is
    one, is what the statements before this have left at `address`.
    """

    memory: Memory
    axes: tuple[Term, ...]
    address: Term
    value: Term
    line: int

    @property
    def current(self) -> Term:
        return make("current", self.value.dtype, (self.address,), self.memory)


class Effect(NamedTuple):
    statements: list[Statement]
    notes: dict[str, int]  # hazards that do not prevent a rewrite, and their lines
    blocks_are_independent: bool  # no element is updated by two of them
    is_coalesced: bool  # neighbouring threads touch neighbouring elements of every buffer
    work: Mapping[tuple[tuple[int, int], ...], int]  # as `Execution.work`
    as_written: list[Term]  # the stored values, before any sum is given another form


def effect_of(kernel: ir.Kernel, launch: Launch) -> Effect:
    return executed(partial(Execution, kernel, launch), partial(_effect, kernel))


def _effect(kernel: ir.Kernel, execution: Execution) -> Effect:
    execution.run(kernel.body)
    entries = execution.log.entries
    writes = [x for x in entries if isinstance(x, Write) and x.memory.space == "global"]
    threads = (*execution.threads.within, *execution.threads.blocks)
    statements: list[Statement] = []
    for write in writes:
        execution.line = write.line
        statements += _boxes_of(write, threads)
    statements = _joined(_alive(statements))
    for statement in statements:
        for doubt in terms.find([statement.value], "unknown"):
            raise doubt.data
    steps = [coefficients(x.address).get(threads[0], 0) for x in execution.races.in_buffers]
    is_coalesced = any(steps) and all(0 <= step <= VECTOR_BYTES for step in steps)
    is_independent = all(write.operator is None for write in writes)
    stored = [write.value for write in writes]
    return Effect(statements, execution.notes, is_independent, is_coalesced, execution.work, stored)


def _boxes_of(write: Write, threads: Sequence[Term]) -> Iterable[Statement]:
    if write.value.op == "unknown":
        raise write.value.data
    region = Region((*threads, *write.counters), write.guard, (write.address, write.value))
    if write.operator is not None:
        found = settled(region)
        if found is None:
            return []
        address, value = found.terms
        summed = [v for v in found.variables if v not in address.free]
        inner = [part for part in conjuncts(found.guard) if part.free.intersection(summed)]
        outer = both(*(part for part in conjuncts(found.guard) if part not in inner))
        total = values.reduce(write.operator, summed, both(*inner), value)
        region = Region(
            tuple(v for v in found.variables if v not in summed), outer, (address, total)
        )
    region = region._replace(terms=(region.terms[0], rerolling.rolled_sums(region.terms[1])))
    return _boxes(region, write.memory, write.line, write.operator)


def _boxes(
    region: Region, memory: Memory, line: int, operator: str | None = None
) -> Iterator[Statement]:
    for piece in Boxes().of_store(region):
        address, value = piece.terms
        if any(atom.op != "variable" for atom in address.args):
            raise CannotRewrite("it stores in a pattern that no few strided views describe", line)
        idle = [v for v in piece.variables if v not in address.free]
        axes = [v for v in piece.variables if v in address.free]
        # Races have been ruled out, so threads that share an address store the same value.
        is_repeated = idle and (operator is not None or piece.guard.free.intersection(idle))
        if is_repeated or not is_one_to_one(axes, address):
            raise CannotRewrite(
                "its stores overlap in a pattern that is not a sum over whole axes", line
            )
        value = values.substituted(value, {v: number(0) for v in idle})
        statement = Statement(memory, tuple(axes), address, value, line)
        if operator is not None:
            value = values.combine(operator, (statement.current, value), value.dtype)
        yield _canonical(
            statement._replace(value=values.select(piece.guard, value, statement.current))
        )


def _canonical(statement: Statement) -> Statement:
    """With variables that are named by their places, so that like parts are the same terms."""
    weights = coefficients(statement.address)
    order = sorted(statement.axes, key=lambda v: -abs(weights[v]))
    axes = tuple(variable("axis", extent(v), place) for place, v in enumerate(order))
    change = values.substitution(
        {v: reductions.oriented(new, weights[v]) for v, new in zip(order, axes, strict=True)}
    )
    value = reductions.canonical(change(statement.value))
    return statement._replace(axes=axes, address=change(statement.address), value=value)


def may_meet(a: Term, a_size: int, b: Term, b_size: int) -> bool:
    """Whether two boxes of addresses in one memory share a byte."""
    if a.high + a_size <= b.low or b.high + b_size <= a.low:
        return False
    return facts.possible(overlap(a, a_size, values.substituted(b, copies(b.free)), b_size))


def collide(a: Statement, b: Statement) -> bool:
    sizes = a.value.dtype.itemsize, b.value.dtype.itemsize
    return a.memory is b.memory and may_meet(a.address, sizes[0], b.address, sizes[1])


def _alive(statements: list[Statement]) -> list[Statement]:
    """Without those that a later one overwrites, and with "current" resolved where it can be."""
    kept: list[Statement] = []
    for statement in statements:
        earlier = [other for other in kept if collide(other, statement)]
        current, before = statement.current, None
        if not earlier:
            before = make("load", current.dtype, current.args, current.data)
        elif earlier[-1].current is current:
            before = earlier[-1].value
            kept.remove(earlier[-1])
        if before is not None:
            resolve = values.rewriting({current: before}.get)
            statement = statement._replace(value=resolve(statement.value))
        value = statement.value
        is_unchanged = (value.op, value.args, value.data) == ("load", current.args, current.data)
        if value is not current and not (
            is_unchanged and not any(collide(o, statement) for o in kept)
        ):
            kept.append(statement)
    return kept


def _joined(statements: list[Statement]) -> list[Statement]:
    """With the copies of an unrolled store rolled up, and adjoining boxes made one."""
    tangled = {s for a, b in itertools.combinations(statements, 2) if collide(a, b) for s in (a, b)}
    free = [statement for statement in statements if statement not in tangled]
    for _ in range(_MOST_ROUNDS):
        free, before = _abutted(list(_rolled(free))), free
        if free == before:
            break
    return free + [statement for statement in statements if statement in tangled]


def _rolled(statements: list[Statement]) -> Iterator[Statement]:
    for run, counter, (target, value) in rerolling.rolled(
        [(s.current, s.value) for s in statements]
    ):
        kept, first = [statements[position] for position in run], statements[run[0]]
        summed = rerolling.rolled_sums(value)
        parts = []
        if counter or len(terms.find([summed], "reduce")) < len(terms.find([value], "reduce")):
            axes = (*first.axes, counter) if counter else first.axes
            region = Region(axes, TRUE, (target.args[0], summed))
            parts = list(_boxes(region, first.memory, first.line))
        is_apart = counter and parts and len(parts[0].axes) > len(first.axes) > 0
        if is_apart and len(run) <= _MOST_FIELDS:
            # The fields of a struct are best stored by one call, with whatever else it stores.
            totals = terms.find([value], "reduce")
            weights = {v: abs(a) for v, a in coefficients(target.args[0]).items()}
            is_field = min(weights, key=weights.__getitem__) is counter
            is_own = [counter in total.free for total in totals]
            if not all(is_own) or (is_field and not totals):
                parts = []
        yield from parts if 0 < len(parts) <= len(run) + 2 else kept


def _abutted(statements: list[Statement]) -> list[Statement]:
    for a, b in itertools.permutations(statements, 2):
        for axis, weight in coefficients(a.address).items() if a.memory is b.memory else ():
            more, left = divmod(volume(b.axes) * extent(axis), volume(a.axes))
            gap = indices.offset(b.address) - indices.offset(a.address)
            if left or gap not in (weight * extent(axis), -weight * more):
                continue
            first = extent(axis) if gap > 0 else -more
            if stretched(a, axis, first, [more])[:4] == b[:4]:
                whole = stretched(a, axis, min(first, 0), [extent(axis) + more])
                return _abutted([whole if s is a else s for s in statements if s is not b])
    return statements


def stretched(statement: Statement, axis: Term, first: int, counts: Sequence[int]) -> Statement:
    """With `axis` running on from `first`, as the digits of a number that have these extents."""
    digits = [variable("axis", count) for count in counts]
    change = values.substitution({axis: indices.plus(ranked(digits[::-1]), first)})
    axes = tuple(v for v in (*statement.axes, *digits) if v is not axis and v.high)
    moved = statement._replace(address=change(statement.address), value=change(statement.value))
    return _canonical(moved._replace(axes=axes))
