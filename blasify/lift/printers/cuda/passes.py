"""Prints a pass as a kernel, with any copies that make that safe or quick."""

from dataclasses import replace

from blasify.lift.calls.model import Operation, Pass, Window
from blasify.lift.printers.cuda import tiling, windows
from blasify.lift.printers.cuda.expressions import Block
from blasify.lift.printers.cuda.host import Host
from blasify.lift.printers.cuda.kernels import Kernel, Loops
from blasify.lift.printers.cuda.totals import Totals
from blasify.lift.symbolic.assumptions import example
from blasify.problems import dtypes

_LEAST_REUSE, _LEAST_WORK = 64, 1 << 24  # for a copy in another order to pay


def add(host: Host, call: Pass) -> None:
    for part in _without_hazard(host, call):
        scans = [x for x in part.formula.nodes if isinstance(x, Operation) and x.is_scan]
        kernel = Kernel(host, part, part.reduced or bool(scans))
        totals = Totals(kernel)
        if scans:
            kernel.finish(totals.sweep() if scans[1:] or part.reduced else totals.scan())
        elif not part.reduced:
            kernel.finish(_map(kernel))
        elif not totals.is_serial():
            kernel.finish(totals.rows())
        else:
            kernel = Kernel(host, _coalesced(host, part, kernel), part.reduced)
            kernel.finish(Totals(kernel).serial())


def _map(kernel: Kernel) -> Loops:
    nest, axes = kernel.nest, range(len(kernel.nest.shape))
    stores = kernel.stores(Block(kernel.context), range(len(nest.outs)), axes)
    body = kernel.function(axes, stores, f"{kernel.loops}.each(")
    return Loops(*tiling.for_map(nest, len(kernel.formula.nodes)), [kernel.shape(axes)], body)


def _coalesced(host: Host, call: Pass, kernel: Kernel) -> Pass:
    """Copies each small operand that neighbouring threads would read far apart, again and again."""
    nest, nodes, last = kernel.nest, list(call.formula.nodes), kernel.nest.kept - 1
    work = windows.volume(nest.shape)
    for position, leaf in nest.leaves.items():
        window, step = nodes[position], windows.steps_of(leaf)[last]
        if (
            type(window) is Window
            and abs(example(step)) >= 8
            and any(windows.steps_of(leaf)[nest.kept :])
            and work >= max(_LEAST_WORK, _LEAST_REUSE * windows.volume(window.shape))
        ):
            steps = windows.steps_of(window)
            axes = sorted(
                range(len(steps)), key=lambda a: (steps[a] == step, -abs(example(steps[a])))
            )
            nodes[position] = copy = _temporary(host, "turned", window, axes)
            add(host, windows.copy_of(window, copy))
    return replace(call, formula=replace(call.formula, nodes=tuple(nodes)))


def _temporary(host: Host, wish: str, like: Window, axes: list[int]) -> Window:
    """Gives one with that shape, whose axes lie in this order, the slowest first."""
    name, dtype = f"{wish}_{host.arrays[like.array]}", dtypes.unconjugated(like.dtype)
    array = host.temporary(name, dtype, tuple(like.shape[axis] for axis in axes))
    return windows.rearranged(array, [axes.index(axis) for axis in range(len(axes))])


def _without_hazard(host: Host, call: Pass) -> list[Pass]:
    """Threads run in any order, so a pass may overwrite only the elements that each has itself
    read. Any other goes through temporaries."""
    inputs = windows.windows_in(call.formula)
    rank = max(len(x.shape) for x in (*inputs, *call.outs))
    outs = [windows.with_rank(x, rank) for x in call.outs]
    every = [windows.with_rank(x, rank) for x in (*inputs, *call.outs)]
    spans = [any(x.shape[axis] != 1 for x in every) for axis in range(rank)]
    stores_terms = any(n != 1 for x in outs for n in x.shape[rank - call.reduced :])
    checked = range(rank if stores_terms else rank - call.reduced)
    owned = [x for x in outs if all(x.shape[axis] != 1 or not spans[axis] for axis in checked)]
    if all(
        x.is_apart or any(windows.is_same(x, out) for out in owned) for x in every[: len(inputs)]
    ):
        return [call]
    staged = []
    for out in call.outs:  # each lies in the order of its out
        axes = sorted(range(len(out.shape)), key=lambda a: -windows.pace(out, a))
        staged.append(_temporary(host, "new", out, axes))
    copies = (windows.pass_of(new, None, out) for new, out in zip(staged, call.outs, strict=True))
    return [replace(call, outs=tuple(staged)), *copies]
