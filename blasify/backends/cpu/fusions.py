"""Runs a Sweep with NumPy: a block of rows at a time, and a block of their terms at a time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blasify.backends.cpu import expressions, floats
from blasify.backends.cpu.memory import Memory
from blasify.problems import operators
from blasify.problems.expression import Node
from blasify.problems.fusion import Fusion, identity
from blasify.problems.layout import Block, Scalar, Shape, View, block_shape, blocks
from blasify.steps.sweeps import Sweep


def run_sweep(step: Sweep, memory: Memory) -> None:
    work = step.work
    if step.splits > 1:  # the first part takes every term, which comes to the same total
        for result, out in zip(work.results, work.outs, strict=True):
            if work.is_long(out):
                continue
            whole = (step.splits, *out.shape), (step.split_stride, *out.strides)
            parts = replace(out, shape=whole[0], strides=whole[1]).compact()
            memory.array(parts)[...] = identity(work.expression.nodes[result])
    arrays = {view: memory.array(view.compact()) for view in work.views if type(view) is View}
    block = block_shape(work.views, range(len(work.shape)), expressions.BLOCK_ELEMENTS)
    if work.scans:
        block = _in_c_order(work, block)
    for rows in blocks(work.shape[: work.kept_rank], block[: work.kept_rank]):
        _Rows(work, arrays, memory, rows, block).run()


def _in_c_order(work: Fusion, block: Shape) -> Shape:
    """A block that is no larger, and whose terms follow one another."""
    extents, room = list(block), math.prod(block[work.kept_rank :])
    for axis in reversed(work.reduced):
        extents[axis] = max(min(work.shape[axis], room), 1)
        room //= work.shape[axis]
    return tuple(extents)


class _Rows:
    def __init__(
        self,
        work: Fusion,
        arrays: dict[View, NDArray[Any]],
        memory: Memory,
        rows: Block,
        block: Shape,
    ) -> None:
        self.work, self.arrays, self.memory = work, arrays, memory
        self.rows, self.block = rows, block
        self.known: dict[int, Any] = {}  # the nodes that do not vary along the reduced axes

    def run(self) -> None:
        work = self.work
        whole = (*self.rows, *(range(1) for _ in work.reduced))
        for stage in range(work.passes + 1):
            self._reduce(work.totals(stage))
            for position, own in enumerate(work.stages):
                if own == stage and not work.varies[position] and position not in self.known:
                    self.known[position] = self._value(position, self.known, whole)
        pairs = list(zip(work.results, work.outs, strict=True))
        long = [(result, out) for result, out in pairs if work.is_long(out)]
        for part, values in self._pass([result for result, _ in long]):
            self._write(long, values, part)
        self._write([pair for pair in pairs if pair not in long], self.known, whole)

    def _pass(self, roots: Sequence[int]) -> Iterator[tuple[Block, dict[int, Any]]]:
        if not roots:
            return
        work, terms, carries = self.work, self.work.terms(roots), dict[int, Any]()
        for part in blocks(work.shape[work.kept_rank :], self.block[work.kept_rank :]):
            values = dict(self.known)
            for position in terms:
                if position in work.recurrences:
                    values[position] = self._recur(position, values, self.rows + part, carries)
                elif position in work.scans:
                    values[position] = self._scan(position, values, self.rows + part, carries)
                else:
                    values[position] = self._value(position, values, self.rows + part)
            yield self.rows + part, values

    def _terms(self, value: Any, part: Block) -> NDArray[Any]:
        terms = floats.flushed(value) if self.work.expression.ftz else value
        return np.broadcast_to(terms, tuple(map(len, part)))

    def _scan(
        self, position: int, values: dict[int, Any], part: Block, carries: dict[int, Any]
    ) -> NDArray[Any]:
        node = self.work.expression.nodes[position]
        ufunc = operators.ufunc_named(operators.SCANS[node.operator])
        wide = floats.SUMMED_AS.get(node.dtype, node.dtype)
        terms = self._terms(values[node.arguments[0]], part)
        lines = terms.astype(wide).reshape(*map(len, self.rows), -1)
        if position in carries:
            lines[..., 0] = ufunc(carries[position], lines[..., 0])
        ufunc.accumulate(lines, -1, wide, lines)
        carries[position] = lines[..., -1]
        return lines.reshape(terms.shape).astype(node.dtype, copy=False)

    def _recur(
        self, position: int, values: dict[int, Any], part: Block, carries: dict[int, Any]
    ) -> NDArray[Any]:
        node, rows = self.work.expression.nodes[position], math.prod(map(len, self.rows))
        gains, terms, initial = (
            self._terms(values[a], part).reshape(rows, -1) for a in node.arguments
        )
        states = _states(gains, terms, carries.get(position, initial[:, 0]))
        carries[position] = states[:, -1]
        return self._terms(states.astype(node.dtype).reshape(*map(len, part)), part)

    def _reduce(self, totals: list[int]) -> None:
        work, so_far, extremes = self.work, dict[int, Any](), dict[int, Any]()
        nodes = {position: work.expression.nodes[position] for position in totals}
        axes = tuple(work.reduced)
        for part, values in self._pass([a for node in nodes.values() for a in node.arguments]):
            for position, node in nodes.items():
                terms = self._terms(values[node.arguments[0]], part)
                if node.operator in operators.ARG_REDUCTIONS:
                    pair = _locate(node, terms, values[node.arguments[1]], axes)
                    if position in so_far:
                        both = zip((extremes[position], so_far[position]), pair, strict=True)
                        best, indices = (np.concatenate(each, -1) for each in both)
                        pair = _locate(node, best, indices, axes)
                    extremes[position], so_far[position] = pair
                    continue
                ufunc = operators.ufunc_named(operators.REDUCTIONS[node.operator])
                wide = floats.SUMMED_AS.get(node.dtype) if node.operator == "sum" else None
                total = ufunc.reduce(terms, axes, wide or node.dtype, keepdims=True)
                so_far[position] = ufunc(so_far[position], total) if position in so_far else total
        self.known |= {p: total.astype(nodes[p].dtype) for p, total in so_far.items()}

    def _piece(self, view: View, part: Block) -> NDArray[Any]:
        if type(view) is not View:
            return self.memory.array(view.cut(part).compact())
        cuts = zip(part, view.strides, strict=True)
        index: Any = (*(slice(c.start, c.stop) if s else slice(1) for c, s in cuts), ...)
        return np.asarray(self.arrays[view][index])

    def _value(self, position: int, values: dict[int, Any], part: Block) -> Any:
        node = self.work.expression.nodes[position]
        if isinstance(node.source, View):
            # A copy, since an out may be this very memory.
            return expressions.loaded(self._piece(node.source, part)).copy("K")
        if isinstance(node.source, Scalar):
            return np.array(self.memory.values[node.source.buffer], node.dtype)
        if node.operator == "constant":
            return np.array(node.source)
        arguments = [values[a] for a in node.arguments]
        return np.asarray(expressions.apply(node, arguments, self.work.expression.ftz))

    def _write(self, pairs: list[tuple[int, View]], values: dict[int, Any], part: Block) -> None:
        for result, out in pairs:
            self._piece(out, part)[...] = values[result]


def _states(gains: NDArray[Any], terms: NDArray[Any], initial: NDArray[Any]) -> NDArray[Any]:
    """Runs a recurrence along each row, one step after another, in the type of the gains."""
    rows, length = terms.shape
    states = np.empty((rows, length + 1), gains.dtype, "F" if rows >= length else "C")
    states[:, 0], states[:, 1:] = initial, terms
    if rows >= length:
        for step in range(length):
            states[:, step + 1] += gains[:, step] * states[:, step]
        return states[:, 1:]
    from scipy.linalg import get_blas_funcs

    # It is a bidiagonal system. Solved by dot products, no zero is skipped beside a NaN.
    solve, bands = get_blas_funcs("tbsv", (states,)), np.zeros((2, length + 1), gains.dtype, "F")
    for row in range(rows):
        bands[0, 1:] = -gains[row]
        states[row] = solve(1, bands, states[row], trans=1, diag=1)
    return states[:, 1:]


def _locate(node: Node, terms: NDArray[Any], indices: NDArray[Any], axes: Shape) -> tuple[Any, Any]:
    """The extreme of `terms`, and the least of the indices at which it lies."""
    extreme = getattr(terms, operators.ARG_REDUCTIONS[node.operator])(axes, keepdims=True)
    matches = (terms == extreme) | (terms != terms)
    return extreme, np.where(matches, indices, np.iinfo(node.dtype).max).min(axes, keepdims=True)
