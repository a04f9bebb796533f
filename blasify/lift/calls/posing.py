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
    Formula,
    Leaf,
    Operation,
    Pass,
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
    if node.is_reduction:
        wide = dtype if name in ("add", "multiply") and dtype.kind in "iu" else None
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
            elif role != "epilogue":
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


def pose(call: Call) -> Posed:
    match call:
        case Pass() if call.reduced or len(call.outs) > 1:
            traced, operands, results = _trace(call.formula, (), "fused", call.reduced)
            return Posed((prepared.pose_fused, None, traced, results), operands, call.outs)
        case Pass():
            traced, operands, _ = _trace(call.formula, (), "elementwise")
            return Posed((prepared.pose_map, None, traced), operands, call.outs)
        case Einsum():
            traced, operands = None, list(call.factors)
            if call.epilogue is not None:
                traced, operands, _ = _trace(call.epilogue, call.factors, "epilogue")
            settings = call.subscripts, len(call.factors), traced, "highest"
            return Posed((prepared.pose_einsum, None, *settings), operands, [call.out])
        case Correlate():
            real = tracing.trace(np.real, (), "epilogue")[0]
            request = prepared.pose_replica, None, -1, None, real, "valid", False, False
            return Posed(request, [call.signal, call.taps], [call.out])
        case Fft():
            return Posed(None, [call.signal], [call.out])
        case Take():
            return Posed(None, [call.source, call.positions], [call.out])


def by_own_library(call: Call, specs: Sequence[Spec], addresses: list[int]) -> None:
    with placement.current(specs[0].kind, specs[0].device), np.errstate(all="ignore"):
        source, *others, out = map(placement.borrow, specs, addresses)
        if isinstance(call, Fft):
            out[...] = np.fft.fft(source, out.shape[-1])
        else:
            np.take(source, *others, out=out)


def relation(operand: Any, outs: Sequence[Window]) -> int:
    if not isinstance(operand, Window) or operand.is_apart:
        return prepared.DISJOINT
    same = dataclasses.replace(operand, is_apart=True)
    return outs.index(same) if same in outs else prepared.UNKNOWN
