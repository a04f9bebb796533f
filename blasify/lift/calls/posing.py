"""Turns one of the calls into a request of the operations. A formula is traced here, once."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from blasify.arrays.kind import Spec
from blasify.lift.calls import functions
from blasify.lift.calls.model import (
    Call,
    Correlate,
    Einsum,
    Fft,
    Filter,
    Formula,
    Leaf,
    Operation,
    Pass,
    Solve,
    Take,
    Total,
    Window,
)
from blasify.lift.launch import placement
from blasify.operations import prepared
from blasify.operations.request import Request
from blasify.problems import operators, tracing


def _apply(node: Operation, args: list[Any], formula: Formula, reduced: int = 0) -> Any:
    name, dtype = node.operator, node.dtype
    wide = dtype if name in ("add", "multiply") and dtype.kind in "iu" else None
    if name == operators.RECURRENCE:
        return tracing.recurrence(args[0], args[1], args[2], -1)
    if node.is_scan:
        return operators.ufunc_named(name).accumulate(args[0], axis=-1, dtype=wide)
    if node.is_reduction:
        axes = tuple(range(-reduced, 0))
        return operators.ufunc_named(name).reduce(args[0], axis=axes, keepdims=True, dtype=wide)
    if name == "astype":
        return args[0].astype(dtype)
    if name == "truncate":
        args += [
            dtype.type,
            functions.integer_of_nan(formula.nodes[node.arguments[0]].dtype, dtype),
        ]
    return functions.OWN[name](*args) if name in functions.OWN else args[0].tape.apply(name, *args)


def _trace(
    formula: Formula, first: Sequence[Window], role: Any, reduced: int = 0
) -> tuple[Any, list[Leaf], tuple[int, ...]]:
    """Gives the operations' own form of it, its operands after `first`, and its results."""
    leaves = [x for x in formula.nodes if not isinstance(x, Operation | Total)]

    def function(*given: Any) -> Any:
        found, numbers = list[Any](), itertools.count(len(first))
        for node in formula.nodes:
            if isinstance(node, Operation):
                found.append(_apply(node, [found[x] for x in node.arguments], formula, reduced))
            elif role not in ("epilogue", "spectrum"):
                found.append(given[next(numbers)])
            else:
                is_total = isinstance(node, Total)
                found.append(given[0] if is_total else given[0].tape.operand(next(numbers)))
        results = [found[x] for x in formula.results]
        results = [x.tape.apply("ftz", x) if formula.flushes else x for x in results]
        return tuple(results) if role == "fused" else results[0]

    traced, operands, results, _ = tracing.trace(function, [*first, *leaves], role)
    return traced, operands, results


class Posed(NamedTuple):
    request: Request | None  # None for a call that the arrays' own library makes
    operands: Sequence[Any]  # leaves, and the numbers that `functions` bring in
    outs: Sequence[Window]


def _with_epilogue(
    epilogue: Formula | None, *first: Window, role: str = "epilogue"
) -> tuple[Any, Sequence[Leaf]]:
    return (None, first) if epilogue is None else _trace(epilogue, first, role)[:2]


def _pose_fft(operands: Any, out: Any, traced: Any, name: str, rank: int, shift: bool) -> Any:
    """The lengths vary with a launch's sizes, so they are read from `out`."""
    lengths = (None,) * rank if name == "rfft" else out.shape[-rank:]
    norm, axes = "forward" if name == "ifft" else "backward", tuple(range(-rank, 0))
    return prepared.pose_transform(operands, out, axes, None, traced, name, lengths, norm, shift, 0)


def pose(call: Call) -> Posed:
    request: Request
    match call:
        case Pass(operation="fused"):
            traced, leaves, results = _trace(call.formula, (), "fused", call.reduced)
            return Posed((prepared.pose_fused, None, traced, results), leaves, call.outs)
        case Pass():
            traced, leaves, _ = _trace(call.formula, (), "elementwise")
            return Posed((prepared.pose_map, None, traced), leaves, call.outs)
        case Einsum():
            traced, operands = _with_epilogue(call.epilogue, *call.factors)
            settings = [call.subscripts, len(call.factors), traced, "highest"]
            settings += [] if call.dtype is None else [call.dtype.name, "auto"]
            request = prepared.pose_einsum, None, *settings
        case Filter():
            traced, operands = _with_epilogue(call.epilogue, call.signal, call.taps)
            request = prepared.pose_replica, None, -1, None, traced, call.mode, False, False
        case Correlate():
            traced, operands = _with_epilogue(call.epilogue, call.signal, call.taps)
            route = "fused" if call.is_direct else None
            request = prepared.pose_correlation, route, call.mode, None, traced
        case Fft():
            traced, operands = _with_epilogue(call.epilogue, call.signal, role="spectrum")
            request = _pose_fft, None, traced, call.operation, call.rank, call.shift
        case Solve():
            operands = call.matrix, call.right
            request = prepared.pose_triangular, None, "N", call.lower, call.unit_diagonal
        case Take():
            return Posed(None, [call.source, call.positions], [call.out])
    return Posed(request, operands, [call.out])


def take(specs: Sequence[Spec], addresses: list[int]) -> None:
    """The arrays' own library makes this call."""
    with placement.current(specs[0].kind, specs[0].device):
        source, positions, out = map(placement.borrow, specs, addresses)
        np.take(source, positions, out=out)


def relation(operand: Any, outs: Sequence[Window]) -> int:
    if not isinstance(operand, Window) or operand.is_apart:
        return prepared.DISJOINT
    same = dataclasses.replace(operand, is_apart=True)
    return outs.index(same) if same in outs else prepared.UNKNOWN
