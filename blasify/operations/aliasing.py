"""What a call has to solve when its outs lie over its inputs, or its inputs are one array."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from blasify.errors import ArgumentError
from blasify.problems import overlap
from blasify.problems.fusion import Fusion
from blasify.problems.layout import OUT, View
from blasify.problems.problem import Contraction, Problem, in_place
from blasify.routes.roles import mirrored_axes

# An out's buffer, another buffer, and the address of the second less that of the first. The last
# out is -1 here, as it is among a call's values until the workspace is added.
Gap: TypeAlias = tuple[int, int, int]
# Two such buffers, whose spans meet when their gap is strictly between the two numbers.
Pair: TypeAlias = tuple[int, int, int, int]

# What a caller has proved of an input, beside the number of the out that it is identical to.
DISJOINT, UNKNOWN = -1, -2
_EMPTY = 0, 0
_LEAST_TWIN_FLOPS = 1 << 24  # a smaller product takes no longer than its launch


class Task(NamedTuple):
    problem: Problem
    overlapping: bool = False  # whether `out` waits in a temporary until all has been read


def outs_of(problem: Problem) -> tuple[View, ...]:
    return problem.outs if isinstance(problem, Fusion) else (problem.out,)


def pairs_to_test(
    outs: Sequence[int],
    inputs: Sequence[int],
    spans: Mapping[int, tuple[int, int]],
    relations: Sequence[int] | None,
) -> list[Pair]:
    """Lists the buffers that may meet. With `relations`, the outs are known to be apart."""
    unknown = [b for b in inputs if relations is None or relations[b] == UNKNOWN]
    pairs = [*itertools.product(outs, unknown)]
    pairs += itertools.combinations(outs, 2) if relations is None else ()
    return [
        (_place(a), _place(b), spans[a][0] - spans[b][1], spans[a][1] - spans[b][0])
        for a, b in pairs
        if spans[a] != _EMPTY != spans[b]
    ]


def proved_gaps(problem: Problem, relations: Sequence[int]) -> list[Gap]:
    outs, read = outs_of(problem), {view.buffer for view in problem.inputs if view.size}
    same = [(outs[n], b) for b, n in enumerate(relations) if n >= 0 and b in read]
    return [(_place(out.buffer), b, 0) for out, b in same if out.size]


def _place(buffer: int) -> int:
    return -1 if buffer == OUT else buffer


def twins(problem: Problem) -> tuple[int, int] | None:
    """Gives two buffers that, at one address, make a large product that of an operand by itself."""
    if not isinstance(problem, Contraction) or problem.flops < _LEAST_TWIN_FLOPS:
        return None
    buffers = [factor.buffer for factor in problem.factors]
    return (buffers[0], buffers[1]) if mirrored_axes(problem) else None


def as_twins(task: Task) -> Task:
    assert isinstance(task.problem, Contraction)
    a, b = task.problem.factors
    return task._replace(problem=replace(task.problem, factors=(a, replace(b, buffer=a.buffer))))


def task_for(problem: Problem, gaps: Sequence[Gap]) -> Task:
    """An out is written directly if each input is apart from it, or is read just before it is."""
    if not gaps:
        return Task(problem)
    outs = {_place(out.buffer): (number, out) for number, out in enumerate(outs_of(problem))}
    same, staged = set(), set()
    for a, b, gap in gaps:
        number, out = outs[a]
        views = [outs[b][1]] if b in outs else [v for v in problem.inputs if v.buffer == b]
        coincide = all(overlap.coincide(out, view, gap) for view in views)
        if coincide and b not in outs and _may_overwrite(problem, number, b):
            same.add(b)
            continue
        verdicts = {coincide or overlap.share_bytes(out, view, gap) for view in views}
        if True in verdicts and b in outs:
            raise ArgumentError(
                f"out[{number}] and out[{outs[b][0]}] share memory; give each result elements of "
                "its own"
            )
        if verdicts != {False}:
            staged |= {outs[buffer][0] for buffer in (a, b) if buffer in outs}
    if isinstance(problem, Fusion):
        return Task(replace(problem, staged=frozenset(staged)))
    shared = None if staged else in_place(problem, frozenset(same))
    return Task(shared or problem, shared is None)


def _may_overwrite(problem: Problem, number: int, buffer: int) -> bool:
    if isinstance(problem, Fusion):
        return problem.may_overwrite(number)
    return in_place(problem, frozenset([buffer])) is not None
