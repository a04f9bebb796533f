"""Runs a Stencil with NumPy: a block of outputs at a time, and a block of their taps at a time."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from blasify.backends.cpu import expressions, floats
from blasify.backends.cpu.memory import Memory
from blasify.problems import dtypes, operators
from blasify.problems.layout import Block, Scalar, View, block_shape, blocks
from blasify.steps.stencils import ELEMENT, WEIGHT, Stencil

_BLOCK_OUTPUTS = 1 << 16
_BLOCK_TERMS = 1 << 20
# NumPy adds along the taps one term after another, so only this many are added in their own type.
_BLOCK_TAPS = 256


def run(step: Stencil, memory: Memory) -> None:
    block = block_shape([step.out], range(step.out.rank), _BLOCK_OUTPUTS)
    for part in blocks(step.out.shape, block):
        values = _evaluated(step, list(step.results), _totals(step, part, memory), part, memory)
        # Copies, since an out may be the very memory that another result reads.
        results = [np.array(values[result]) for result in step.results]
        for result, out in zip(results, step.outs, strict=True):
            memory.array(out.cut(part))[...] = expressions.cast(result, out.dtype)


def _totals(step: Stencil, part: Block, memory: Memory) -> dict[int, Any]:
    """The terms have three axes of taps, and then those of `part`."""
    nodes, shape = step.expression.nodes, tuple(map(len, part))
    batch, outputs = part[:-3], part[-3:]
    box = [
        range(start + own.start, start + own.stop + taps - 1)
        for start, own, taps in zip(step.starts, outputs, step.taps, strict=True)
    ]
    staged, last = {}, (-3, -2, -1)
    for role, cut in (ELEMENT, box), (WEIGHT, map(range, step.taps)):
        positions, place = step.staged(role), (*batch, *cut)
        values = _evaluated(step, positions, {}, place, memory)
        for position in positions:
            array = np.broadcast_to(values[position], tuple(map(len, place)))
            array = sliding_window_view(array, step.taps, last)
            staged[position] = np.moveaxis(array, last, (0, 1, 2))

    most = min(max(_BLOCK_TERMS // math.prod(shape), 1), _BLOCK_TAPS)
    block = block_shape([View(0, dtypes.BOOL, step.taps, (1, 1, 1))], range(3), most)
    totals: dict[int, Any] = {}
    for taps in blocks(step.taps, block):
        index = tuple(slice(cut.start, cut.stop) for cut in taps)
        known = {position: array[index] for position, array in staged.items()}
        values = _evaluated(step, [nodes[t].arguments[0] for t in step.totals], known, (), memory)
        for position in step.totals:
            node = nodes[position]
            ufunc = operators.ufunc_named(operators.REDUCTIONS[node.operator])
            terms = values[node.arguments[0]]
            terms = floats.flushed(terms) if step.expression.ftz else terms
            total = ufunc.reduce(terms, (0, 1, 2), node.dtype)
            wide = floats.SUMMED_AS.get(node.dtype) if node.operator == "sum" else None
            is_first = position not in totals
            totals[position] = total if is_first else ufunc(totals[position], total, dtype=wide)
    return {position: total.astype(nodes[position].dtype) for position, total in totals.items()}


def _evaluated(
    step: Stencil, roots: list[int], known: dict[int, Any], part: Block, memory: Memory
) -> dict[int, Any]:
    values = dict(known)
    for position in step.needed(roots, list(known)):
        node = step.expression.nodes[position]
        if isinstance(node.source, View):
            values[position] = _padded(node.source, part, memory)
        elif isinstance(node.source, Scalar):
            values[position] = np.array(memory.values[node.source.buffer], node.dtype)
        elif node.operator == "constant":
            values[position] = np.array(node.source)
        else:
            arguments = [values[a] for a in node.arguments]
            values[position] = np.asarray(expressions.apply(node, arguments, step.expression.ftz))
    return values


def _padded(view: View, part: Block, memory: Memory) -> NDArray[Any]:
    """The elements of `view` in `part`, and zeros where that passes its edges."""
    inside = tuple(
        range(max(cut.start, 0), min(cut.stop, n)) for cut, n in zip(part, view.shape, strict=True)
    )
    values = expressions.loaded(memory.array(view.cut(inside)))
    if inside == part:
        return values
    padded = np.zeros(tuple(map(len, part)), values.dtype)
    starts = (own.start - cut.start for own, cut in zip(inside, part, strict=True))
    padded[tuple(slice(s, s + n) for s, n in zip(starts, values.shape, strict=True))] = values
    return padded
