"""Which integer parameters a rewrite need not be specialised on."""

from typing import Any

from blasify.lift import ir
from blasify.lift.symbolic import values


def only_converted(kernel: ir.Kernel) -> frozenset[ir.Variable]:
    """The variables that only become floating data, and steer nothing: an optimiser's step.
    Parameters that are not used at all are among them."""
    converted, used = {f.variable for p in kernel.parameters for f in p.fields}, set[ir.Variable]()
    sources: dict[ir.Variable, list[ir.Expression]] = {}
    steering: list[Any] = []
    for statement in ir.walk(kernel.body):
        if isinstance(statement, ir.Assign):
            sources.setdefault(statement.variable, []).append(statement.value)
        steering += [statement.condition] if isinstance(statement, ir.If | ir.While) else []
        for node in ir.nodes(statement):
            is_cast = isinstance(node, ir.Apply) and node.operator == "cast"
            users = converted if is_cast and values.is_float(node.dtype) else used
            users.update(part for part in ir.parts(node) if isinstance(part, ir.Variable))
            if isinstance(node, ir.Choose):
                steering.append(node.condition)
            elif is_cast and not values.is_float(node.dtype):
                steering.append(node)
    while steering:
        for node in ir.nodes(steering.pop()):
            if isinstance(node, ir.Variable):
                used.add(node)
                steering += sources.pop(node, [])
    return frozenset(converted - used)
