"""What each statement of a sequence reads and assigns, and the slice that some variables need.

c = 2 * dt;  d = 3 * dt;  e = c + 1;    and    {e}    ->    c = 2 * dt;  e = c + 1;    and    {dt}

A local array counts as one variable, which no store assigns in full.
"""

from collections.abc import Collection, Iterable, Sequence, Set
from typing import Any, NamedTuple, TypeAlias

from blasify.lift import ir
from blasify.lift.frontends.pointees import Flow

Held: TypeAlias = ir.Variable | ir.Array


class Part(NamedTuple):
    """One statement, with all those inside it."""

    statement: ir.Statement
    exposed: frozenset[Held]  # what it may read before it has assigned it
    assigned: frozenset[Held]  # on some path
    killed: frozenset[Held]  # on every path
    loaded: frozenset[int]  # the numbers of the parameters
    stored: frozenset[int]
    leaves: bool  # whether it may leave a block that is around it


class Liveness:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.flow = Flow(kernel)
        numbered = enumerate(kernel.parameters)
        pointers = {p.fields[0].variable: n for n, p in numbered if p.is_pointer}
        anywhere: list[int | ir.Array] = [*pointers.values()]  # for a pointer from memory

        def marks(node: Any) -> Collection[int | ir.Array]:
            if isinstance(node, ir.Load) and node.dtype == ir.POINTER:
                return anywhere
            if isinstance(node, ir.Variable) and node in pointers:
                return [pointers[node]]
            return [node] if isinstance(node, ir.Array) else ()

        trace = self.flow.tracer(marks)
        stored = (x.value for x in self.flow.statements if isinstance(x, ir.Store))
        anywhere += {x for value in stored if value.dtype == ir.POINTER for x in trace(value)}
        self._targets = self.flow.tracer(marks)

    def part(self, statement: ir.Statement) -> Part:
        inside = list(ir.walk((statement,)))
        nodes = [node for x in inside for node in ir.nodes(x)]
        loaded = self._memory(x for x in nodes if isinstance(x, ir.Load | ir.Atomic))
        stored = self._memory(x for x in nodes if isinstance(x, ir.Store | ir.Atomic))
        exposed: set[Held] = {x for x in loaded if isinstance(x, ir.Array)}
        assigned: set[Held] = {x for x in stored if isinstance(x, ir.Array)}
        assigned.update(filter(None, map(_target, inside)))
        exits: dict[int, list[frozenset[Held]]] = {}
        killed = _follow((statement,), frozenset(), exposed, exits)
        numbers = (frozenset(x for x in each if isinstance(x, int)) for each in (loaded, stored))
        return Part(
            statement,
            frozenset(exposed),
            frozenset(assigned),
            killed or frozenset(),
            next(numbers),
            next(numbers),
            bool(exits),
        )

    def _memory(self, accesses: Iterable[Any]) -> set[int | ir.Array]:
        return {target for access in accesses for target in self._targets(access.pointer)}


def _target(statement: ir.Statement) -> ir.Variable | None:
    return statement.variable if isinstance(statement, ir.Assign) else vars(statement).get("result")


def _follow(
    body: ir.Body,
    known: frozenset[Held],
    exposed: set[Held],
    exits: dict[int, list[frozenset[Held]]],
) -> frozenset[Held] | None:
    """Gives what is certain to have been assigned at its end, or None if no path gets there."""
    for statement in body:
        read = [x for name, x in vars(statement).items() if name not in ("variable", "result")]
        nodes = (node for x in read if isinstance(x, ir.Expression) for node in ir.nodes(x))
        exposed |= {node for node in nodes if isinstance(node, ir.Variable)} - known
        ends: list[frozenset[Held] | None] = [known.union(filter(None, [_target(statement)]))]
        match statement:
            case ir.If(_, then, otherwise):
                ends = [_follow(side, known, exposed, exits) for side in (then, otherwise)]
            case ir.While():
                _follow(statement.body, known, exposed, exits)
            case ir.Block(label, inner):
                ends = [_follow(inner, known, exposed, exits), *exits.pop(label, [])]
            case ir.Exit(label):
                exits.setdefault(label, []).append(known)
                ends = []
        if not (reached := [x for x in ends if x is not None]):
            return None
        known = frozenset.intersection(*reached)
    return known


def live_before(parts: Sequence[Part], live: Set[Held]) -> Set[Held]:
    for part in reversed(parts):
        live = (live - part.killed) | part.exposed
    return live


def backward_slice(
    parts: Sequence[Part], live: Set[Held], with_stores: bool = False
) -> tuple[ir.Body, Set[Held]]:
    """Gives the statements that `live` depends on, or that may leave, and what those read."""
    kept: ir.Body = ()
    for part in reversed(parts):
        if part.assigned & live or part.leaves or (with_stores and part.stored):
            kept, live = (part.statement, *kept), live_before([part], live)
    return kept, live
