"""Runs `Calls`. Each call is traced once and planned once, and a launch only fills in addresses."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from blasify import arrays, backends
from blasify.arrays.computed import IotaSpec
from blasify.arrays.kind import Kind, Padding, Spec
from blasify.arrays.scalars import ScalarSpec
from blasify.errors import ArgumentError
from blasify.lift.calls import domains, functions
from blasify.lift.calls.model import (
    Argument,
    Call,
    Calls,
    Correlate,
    Einsum,
    Fft,
    Formula,
    Iota,
    Leaf,
    Number,
    Operation,
    Pass,
    Shape,
    Take,
    Total,
    Value,
    Window,
)
from blasify.lift.launch import placement
from blasify.lift.launch.shape import Launch
from blasify.lift.symbolic import sizes
from blasify.lift.symbolic.sizes import evaluate
from blasify.operations import prepared
from blasify.operations.request import Request
from blasify.planning import planner
from blasify.problems import dtypes, operators, tracing
from blasify.problems.layout import VECTOR_BYTES, reach, round_up

_ALIGNMENT_BYTES = 256

# It takes a list, which it may change, with an address or a number for each field of a parameter.
Run = Callable[[list[Any]], object]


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


class _Posed(NamedTuple):
    request: Request | None  # None for a call that the arrays' own library makes
    operands: Sequence[Any]  # leaves, and the numbers that `functions` bring in
    outs: Sequence[Window]


def _pose(call: Call) -> _Posed:
    match call:
        case Pass() if call.reduced or len(call.outs) > 1:
            traced, operands, results = _trace(call.formula, (), "fused", call.reduced)
            return _Posed((prepared.pose_fused, None, traced, results), operands, call.outs)
        case Pass():
            traced, operands, _ = _trace(call.formula, (), "elementwise")
            return _Posed((prepared.pose_map, None, traced), operands, call.outs)
        case Einsum():
            traced, operands = None, list(call.factors)
            if call.epilogue is not None:
                traced, operands, _ = _trace(call.epilogue, call.factors, "epilogue")
            settings = call.subscripts, len(call.factors), traced, "highest"
            return _Posed((prepared.pose_einsum, None, *settings), operands, [call.out])
        case Correlate():
            real = tracing.trace(np.real, (), "epilogue")[0]
            request = prepared.pose_replica, None, -1, None, real, "valid", False, False
            return _Posed(request, [call.signal, call.taps], [call.out])
        case Fft():
            return _Posed(None, [call.signal], [call.out])
        case Take():
            return _Posed(None, [call.source, call.positions], [call.out])


def _by_own_library(call: Call, specs: Sequence[Spec], addresses: list[int]) -> None:
    with placement.current(specs[0].kind, specs[0].device), np.errstate(all="ignore"):
        source, *others, out = map(placement.borrow, specs, addresses)
        if isinstance(call, Fft):
            out[...] = np.fft.fft(source, out.shape[-1])
        else:
            np.take(source, *others, out=out)


def _relation(operand: Any, outs: Sequence[Window]) -> int:
    if not isinstance(operand, Window) or operand.is_apart:
        return prepared.DISJOINT
    same = dataclasses.replace(operand, is_apart=True)
    return outs.index(same) if same in outs else prepared.UNKNOWN


class Runner:
    def __init__(self, calls: Calls) -> None:
        self.calls = calls
        counts = (len(p.fields) if isinstance(p, Value) else 1 for p in calls.parameters)
        self.slots = list(accumulate(counts, initial=0))  # where each parameter's values start
        self._conditions = domains.conditions(calls.domain)

    @cached_property
    def posed(self) -> list[tuple[_Posed, list[int]]]:
        each = map(_pose, self.calls.calls)
        return [(posed, [_relation(x, posed.outs) for x in posed.operands]) for posed in each]

    def serves(self, launch: Launch) -> dict[int, int] | None:
        """Gives the values of its symbols, if the calls are right for `launch` and suit it."""
        values = domains.values_for(self.calls.domain, launch)
        for size in self._conditions:
            if evaluate(size, values) < 0:
                return None
        for margins in self.calls.domain.thresholds:
            if all(evaluate(margin, values) >= 0 for margin in margins):
                return None
        return values

    def bind(self, launch: Launch, kind: Kind, device: int) -> Run:
        """Plans every call, so that nothing is written if one of them cannot run."""
        return _Binding(self, launch, kind, device).whole()

    def least_bytes(self, launch: Launch) -> int:
        """Estimates the bytes of the arguments that it reads, and that it writes."""
        values, total = domains.values_for(self.calls.domain, launch), 0
        for side in ("operands", "outs"):
            touched = dict.fromkeys(launch.buffers, 0)
            for window in {
                x for posed, _ in self.posed for x in getattr(posed, side) if isinstance(x, Window)
            }:
                if window.array in touched:
                    touched[window.array] += (
                        evaluate(sizes.product(window.shape), values) * window.dtype.itemsize
                    )
            total += sum(min(touched[number], x.nbytes) for number, x in launch.buffers.items())
        return total

    def steps(self, launch: Launch, kind: Kind, device: int) -> Iterator[str]:
        """Says what the calls are planned as. It touches no memory, whatever the sizes."""
        binding, target = _Binding(self, launch, kind, device), backends.device(device).target
        for call, (request, operands, outs), _ in binding.live():
            specs: list[Any] = [binding.operand(x)[0] for x in (*operands, *outs)]
            if request is not None:
                problem = prepared.problem_of(request, specs[: -len(outs)], specs[-len(outs) :])
                plan = planner.plans_for(problem, target)[0]
                yield from (f"{plan.route}: {step}" for step in plan.steps)
            elif isinstance(call, Fft):
                yield f"cufft: Fft {call.out.dtype}{list(specs[-1].shape)}"


class _Binding:
    """The calls for one launch. Its last value is the address of all the temporaries."""

    def __init__(self, runner: Runner, launch: Launch, kind: Kind, device: int) -> None:
        self._runner, self._kind, self._device = runner, kind, device
        self._values = domains.values_for(runner.calls.domain, launch)
        # For each array: the value that is its address, the bytes past that, its residue and size.
        self._arrays = {
            number: (runner.slots[number], 0, buffer.start, buffer.nbytes)
            for number, buffer in launch.buffers.items()
        }
        self._temporary_bytes = 0
        for number, array in enumerate(runner.calls.temporaries, len(launch.arguments)):
            nbytes = math.prod(self._shape(array.shape)) * array.dtype.itemsize
            self._arrays[number] = -1, self._temporary_bytes, 0, nbytes
            self._temporary_bytes += round_up(nbytes + 1, _ALIGNMENT_BYTES)

    def _shape(self, sizes: Shape) -> tuple[int, ...]:
        return tuple([x if type(x) is int else evaluate(x, self._values) for x in sizes])

    def operand(self, leaf: Any) -> tuple[Any, int | None, Any]:
        """Gives its spec, the launch's value that it is taken from, and what is added to that."""
        if isinstance(leaf, Window):
            slot, offset, residue, nbytes = self._arrays[leaf.array]
            size, start, padding = leaf.dtype.itemsize, evaluate(leaf.start, self._values), None
            shape, strides = self._shape(leaf.shape), self._shape(leaf.strides)
            if leaf.is_padded:
                low, high = reach(shape, strides)
                if start + low < 0 or (start + high) * size > nbytes:
                    start, padding = 0, Padding(start, nbytes // size)
            layout = leaf.dtype, shape, strides, (residue + start * size) % VECTOR_BYTES
            return (
                Spec(self._kind, self._device, *layout, True, padding),
                slot,
                offset + start * size,
            )
        if isinstance(leaf, Iota):
            return IotaSpec(leaf.dtype, self._shape(leaf.shape), self._shape(leaf.strides)), None, 0
        if isinstance(leaf, Argument):
            return (
                ScalarSpec(leaf.dtype, None),
                self._runner.slots[leaf.parameter] + leaf.field,
                None,
            )
        if isinstance(leaf, Number):
            value = (
                leaf.value if isinstance(leaf.value, float) else evaluate(leaf.value, self._values)
            )
            return ScalarSpec(leaf.dtype, None), None, value
        signature, value = arrays.READERS[type(leaf)](leaf)
        return arrays.describe(signature), None, value

    def live(self) -> Iterator[tuple[Call, _Posed, list[int]]]:
        """Gives the calls that write something at these sizes."""
        for call, (posed, relations) in zip(
            self._runner.calls.calls, self._runner.posed, strict=True
        ):
            if any(0 not in self._shape(out.shape) for out in posed.outs):
                yield call, posed, relations

    def _step(self, call: Call, posed: _Posed, relations: list[int]) -> Run:
        request, operands, outs = posed
        specs, slots, constants = zip(*map(self.operand, (*operands, *outs)), strict=True)
        if request is None:
            run: Run = partial(_by_own_library, call, specs)
        else:
            run = prepared.prepare(request, specs[: -len(outs)], specs[-len(outs) :], relations)
        taken = [x for x in zip(itertools.count(), slots, constants) if x[1] is not None]

        def step(given: list[Any]) -> None:
            values = list(constants)
            for place, slot, offset in taken:
                values[place] = given[slot] + offset if offset else given[slot]
            run(values)

        return step

    def whole(self) -> Run:
        calls, kind = self._runner.calls, self._kind
        steps = [self._step(*each) for each in self.live()]
        if len(steps) == 1 and not self._temporary_bytes:
            return steps[0]
        device, stream = backends.device(self._device), kind.stream_getter(self._device)
        nbytes, has_fft = self._temporary_bytes, calls.has(Fft)
        allocate = kind.allocator(self._device, dtypes.UINT8, (nbytes,), (1,))

        def run(given: list[Any]) -> None:
            if nbytes:
                with backends.current(device):
                    memory, address = allocate()
                    capture = device.capture(stream())
                if capture is not None and has_fft:
                    raise ArgumentError(
                        f"{calls.name} uses an FFT plan from CuPy's cache, which a CUDA graph "
                        "could outlive; call it outside the capture"
                    )
                if capture is not None and not kind.knows_graphs:
                    capture.keep(memory)  # or each replay would write another array's memory
                given.append(address)
            for step in steps:
                step(given)

        return run
