"""`fused`: several results and reductions of one function, in one kernel.

The last result is the call's `out`. The others follow the operands among the call's values.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from blasify import arrays, frameworks
from blasify.arrays import READERS
from blasify.arrays.kind import NeedsCopy, RecordedError
from blasify.backends import current
from blasify.cache import Cache
from blasify.errors import ArgumentError, ArgumentTypeError
from blasify.operations import dispatch, shortage
from blasify.operations.call import Call, Solution
from blasify.operations.request import Operand, Posed, Request, broadcast_shape, result
from blasify.problems import overlap, shapes, tracing
from blasify.problems.formula import Formula, type_results
from blasify.problems.fusion import Fusion
from blasify.problems.layout import OUT, View, dense_strides

_MOST_ARRANGEMENTS = 256


def fused(function: Callable[..., Any], *operands: Any, out: Any = None) -> Any:
    """`function(*operands)` in one kernel.

    `function` is plain NumPy, as for `elementwise`. It may also return a tuple, for which `out` is
    a tuple of arrays, and use sum, prod, mean, max and min, all over the same axes.
    """
    return frameworks.outside_graph(_fused, function, operands, out)


def _fused(function: Callable[..., Any], operands: tuple[Any, ...], out: Any) -> Any:
    formula, results, is_tuple, traced = tracing.trace_results(function, operands)
    if isinstance(out, dispatch.Intercept):
        if is_tuple:
            raise ArgumentTypeError(
                "the function returns a tuple, and plan takes only one that returns an array; "
                "call blasify.fused itself, or give benchmark a lambda that does"
            )
        return (_pose, None, formula, results), traced  # which a plain Call can run
    request = (_pose, "fused", formula, results)
    if out is None:
        outs = _run(request, traced, ())
    else:
        outs = out if isinstance(out, tuple) else (out,)
        if len(outs) != len(results):
            raise ArgumentError(
                f"the function has {len(results)} results and out is a {type(out).__name__} that "
                f"takes {len(outs)}; pass a tuple with one array for each, or none"
            )
        _run(request, traced, outs)
    return outs if is_tuple else outs[0]


def prepared(
    function: Callable[..., Any], *operands: Any, out: Any
) -> tuple[Call, list[Any], list[Any]]:
    """The call that `fused` would make, its values, and the arrays and numbers that they are of."""
    formula, results, _, traced = tracing.trace_results(function, operands)
    given = dispatch.readable([*traced, *(out if isinstance(out, tuple) else (out,))])
    return (*_DISPATCHER.prepare((_pose, "fused", formula, results), given[:-1], given[-1]), given)


def _run(request: Request, operands: list[Any], outs: tuple[Any, ...]) -> tuple[Any, ...]:
    key: list[Any] = [request]
    values = []
    try:
        for operand in (*operands, *outs):
            signature, value = READERS[type(operand)](operand)
            key.append(signature)
            values.append(value)
        if not outs:
            key.append(None)
        call = _DISPATCHER.calls.get(tuple(key))
    except (NeedsCopy, RecordedError, TypeError):
        call = None
    if call is None:
        return _run_unplanned(request, operands, outs)
    return call.run_all(values, outs)  # type: ignore[attr-defined, no-any-return]


def _run_unplanned(request: Request, operands: list[Any], outs: tuple[Any, ...]) -> tuple[Any, ...]:
    if frameworks.adapter_for([*operands, *outs]):
        raise ArgumentTypeError(
            "fused takes NumPy and CuPy arrays, and PyTorch tensors that need no gradient; detach "
            "a tensor, convert another array with from_dlpack, or map fused over Dask's blocks"
        )
    for out in outs:
        if isinstance(out, np.ndarray) and not out.flags.writeable:
            raise ArgumentError("out is read-only; pass a writeable array, or none")
    plain = tuple(arrays.addressable(out) if isinstance(out, np.ndarray) else out for out in outs)
    for out in plain:
        dispatch.read_out(out)
    copies = dispatch.readable([*operands, *plain])[: len(operands)]
    call, values = _DISPATCHER.prepare(
        request, [*copies, *plain[:-1]], plain[-1] if plain else None
    )
    assert isinstance(call, FusedCall)
    for copy, operand in zip(copies, operands, strict=True):
        if frameworks.raw(copy) is not frameworks.raw(operand):
            call.keep_for_graph(copy)
    results = call.run_all(values, plain)
    for out, written in zip(outs, results, strict=False):
        if out is not written:
            out[...] = written
    return results


def _pose(
    operands: Sequence[Operand], out: View | None, formula: Formula, results: tuple[int, ...]
) -> Posed:
    count = sum(instruction[0] == "operand" for instruction in formula)
    given = [None] * len(results) if out is None else [*operands[count:], out]
    operands = operands[:count]
    shape = broadcast_shape(operands)
    placed = shapes.place(formula, operands, shape)
    expression, roots, bounds = type_results(formula, results, operands, placed.counts)
    kept = [axis for axis in range(len(shape)) if axis not in placed.reduced]

    def framed(view: View, own: Sequence[int | None]) -> View:
        places = [own.index(a) if a in own else -1 for a in kept + placed.reduced]
        extents, strides = (*view.shape, 1), (*view.strides, 0)
        return replace(
            view,
            shape=tuple(extents[place] for place in places),
            strides=tuple(strides[place] for place in places),
        )

    outs, own_shapes = [], []
    for number, (position, root, view) in enumerate(zip(results, roots, given, strict=True)):
        assert view is None or isinstance(view, View)
        own = placed.values[position]
        view = result(view, shapes.shape_of(own, shape), expression.nodes[root].dtype)
        view = replace(view, buffer=OUT if number == len(results) - 1 else count + number)
        own_shapes.append(view.shape)
        outs.append(framed(view, own))
    expression = expression.with_views(lambda v: framed(v, range(len(shape) - v.rank, len(shape))))
    problem = Fusion(expression, roots, tuple(outs), len(kept), tuple(own_shapes))
    return Posed(problem, f"fused {problem}", bounds, own_shapes[-1])


class FusedCall(Call):
    """A call with any number of outs, which it compares with the operands element by element."""

    problem: Fusion

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._allocators = [
            self.kind.allocator(self.device_index, out.dtype, shape, dense_strides(shape))
            for out, shape in zip(self.problem.outs[:-1], self.problem.shapes, strict=False)
        ]
        # Buffer numbers as `values` has them before the workspace is added.
        outs = [replace(o, buffer=-1) if o.buffer == OUT else o for o in self.problem.outs]
        pairs = [*itertools.product(outs, self.problem.inputs), *itertools.combinations(outs, 2)]
        # Two spans meet when the address of the second, less the first's, is strictly within these.
        self._pairs = [
            (a.buffer, b.buffer, a.span[0] - b.span[1], a.span[1] - b.span[0])
            for a, b in pairs
            if a.size and b.size
        ]
        self._overlaps = [(-1, -1, 1)]  # which always holds, so that `run` asks `solution_for`
        self._outs = outs
        self._by_gaps = Cache[tuple[tuple[int, int, int], ...], frozenset[int]](_MOST_ARRANGEMENTS)
        self._by_staged: dict[frozenset[int], Solution] = {frozenset(): self.solution}

    def _solve(self, problem: Any, overlapping: bool, values: list[Any]) -> Solution:
        self._spans |= {out.buffer: out.span for out in problem.outs}
        return super()._solve(problem, overlapping, values)

    def run_all(self, values: list[Any], outs: tuple[Any, ...]) -> tuple[Any, ...]:
        """`values` are those of the operands, and then of `outs`, which may be empty."""
        if outs:
            self.run(values, outs[-1])
            for out, spec in zip(outs[-2::-1], self.specs[::-1], strict=False):
                spec.kind.written(out)  # type: ignore[union-attr]
            return outs
        results = []
        with current(self.device):
            for allocate in self._allocators:
                try:
                    array, address = allocate()
                except self.kind.allocation_errors:
                    array, address = shortage.retried(self, allocate)
                results.append(array)
                values.append(address)
            last = self.run(values, None)
        return tuple(map(self.kind.as_result, (*results, last)))

    def solution_for(self, values: list[Any]) -> Solution:
        gaps = tuple(
            [
                (a, b, values[b] - values[a])
                for a, b, low, high in self._pairs
                if low < values[b] - values[a] < high
            ]
        )
        staged = self._by_gaps.get(gaps)
        if staged is None:
            staged = self._by_gaps.add(gaps, self._staged(gaps))
        if staged not in self._by_staged:
            problem = replace(self.problem, staged=staged)
            self._by_staged[staged] = self._solve(problem, False, values)
        return self._by_staged[staged]

    def _staged(self, gaps: Sequence[tuple[int, int, int]]) -> frozenset[int]:
        """The outs that have to wait in temporaries until all has been read."""
        numbers = {out.buffer: number for number, out in enumerate(self._outs)}
        views = {view.buffer: view for view in (*self._outs, *self.problem.inputs)}
        staged = set()
        for a, b, gap in gaps:
            is_same = overlap.coincide(views[a], views[b], gap)
            if is_same and b not in numbers and self.problem.may_overwrite(numbers[a]):
                continue
            shared = is_same or overlap.share_bytes(views[a], views[b], gap)
            if shared and b in numbers:
                raise ArgumentError(
                    f"out[{numbers[a]}] and out[{numbers[b]}] share memory; give each result "
                    "elements of its own"
                )
            if shared is not False:
                staged |= {numbers[buffer] for buffer in (a, b) if buffer in numbers}
        return frozenset(staged)


class _Dispatcher(dispatch.Dispatcher):
    def plan(
        self, request: Request, signatures: list[Any], out_signature: Any, values: list[Any]
    ) -> Call:
        return FusedCall(request, signatures, out_signature, values, self.options)


_DISPATCHER = _Dispatcher(dispatch.DEFAULT.options)
# One table, bound and `clear_caches` for all calls.
vars(_DISPATCHER).update(vars(dispatch.DEFAULT))
