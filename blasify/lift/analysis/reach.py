"""How far a launch's accesses go, whatever the sizes of its buffers."""

from functools import partial
from typing import NamedTuple

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.analysis.attempts import execute
from blasify.lift.analysis.execution import Execution
from blasify.lift.analysis.hazards import Access
from blasify.lift.launch.shape import Launch, Threads
from blasify.lift.symbolic import facts, indices
from blasify.lift.symbolic.assumptions import example
from blasify.problems.layout import round_up


class _Unchecked(Execution):
    """Lists the accesses, where an execution would hold them to their bounds and look for races."""

    def __init__(
        self, kernel: ir.Kernel, launch: Launch, unrolled: dict[int, CannotRewrite]
    ) -> None:
        super().__init__(kernel, launch, unrolled)
        self.accesses: dict[Access, None] = {}

    def check(self, access: Access, alignment: int) -> None:
        self.accesses[access._replace(value=None)] = None


class Trace(NamedTuple):
    accesses: list[Access]
    threads: Threads
    refusal: CannotRewrite | None  # what stopped it, if these are only the first accesses


def trace(kernel: ir.Kernel, launch: Launch) -> Trace:
    runs: list[_Unchecked] = []

    def run(execution: _Unchecked) -> None:
        runs.append(execution)
        execution.run(kernel.body)

    refusal = None
    try:
        execute(partial(_Unchecked, kernel, launch), run)
    except CannotRewrite as error:
        refusal = error
    return Trace(list(runs[-1].accesses), runs[-1].threads, refusal)


def span(access: Access) -> tuple[int, int]:
    """The half-open range of bytes that it may touch, from the start of its array or argument."""
    place = indices.minus(access.address, access.allocation.start)
    low = -facts.greatest(indices.scaled(place, -1), access.guard)
    return low, facts.greatest(place, access.guard) + access.size


def ends(kernel: ir.Kernel, accesses: list[Access]) -> dict[int, int]:
    """For each pointer parameter, the bytes that it needs, in whole elements."""
    numbers = {p.name: n for n, p in enumerate(kernel.parameters) if p.is_pointer}
    found = dict.fromkeys(numbers.values(), 0)
    for access in accesses:
        if access.allocation.memory.space == "global":
            number = numbers[access.allocation.name]
            end = round_up(span(access)[1], kernel.parameters[number].pointee_bytes)
            found[number] = max(found[number], end)
    return found


def overreads(kernel: ir.Kernel, launch: Launch) -> dict[int, tuple[int, int]] | None:
    """The bytes of each argument that are certain to be read, if some lie outside it. None if
    anything else is certain to be passed: by a store, or of a declared array."""
    numbers = {parameter.name: number for number, parameter in enumerate(kernel.parameters)}
    found: dict[int, tuple[int, int]] = {}
    for access in trace(kernel, launch).accesses:
        low, high = span(access) if access.is_certain else (0, 0)
        if low < 0 or high > example(access.allocation.nbytes):
            if access.kind != "reads" or access.allocation.memory.space != "global":
                return None
            before = found.get(number := numbers[access.allocation.name], (0, 0))
            found[number] = min(low, before[0]), max(high, before[1])
    return found or None
