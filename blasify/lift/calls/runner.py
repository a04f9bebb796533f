"""Runs `Calls`. Each call is traced once and planned once, and a launch only fills in addresses."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from blasify import arrays, backends, locks
from blasify.arrays.computed import IotaSpec
from blasify.arrays.kind import Kind, Padding, Spec
from blasify.arrays.scalars import ScalarSpec
from blasify.errors import ArgumentError
from blasify.lift.calls import domains, posing
from blasify.lift.calls.model import (
    Argument,
    Call,
    Calls,
    Fft,
    Iota,
    Number,
    Shape,
    Value,
    Window,
)
from blasify.lift.launch.shape import Launch
from blasify.lift.symbolic import sizes
from blasify.lift.symbolic.assumptions import GridAxis, Integer, Quotient, SharedBytes, Symbol
from blasify.lift.symbolic.sizes import Polynomial, Size, evaluate
from blasify.operations import prepared
from blasify.operations.request import Request
from blasify.planning import planner
from blasify.problems import dtypes
from blasify.problems.layout import VECTOR_BYTES, reach, round_up

_ALIGNMENT_BYTES, _WHOLE = 256, (int, np.integer)
_NUMBERING = locks.fork_safe()

# It takes a list, which it may change, with an address or a number for each field of a parameter.
Run = Callable[[list[Any]], object]


class _Layout(NamedTuple):
    """Where an operand's sizes are among a binding's numbers."""

    leaf: Any
    shape: Callable[[list[int]], tuple[int, ...]]
    strides: Callable[[list[int]], tuple[int, ...]]
    start: int


class _Step(NamedTuple):
    call: Call
    request: Request | None
    layouts: list[_Layout]  # of the operands, and then of the outs
    relations: list[int]  # one for each operand


class Runner:
    """It numbers every size that the calls need, so that a launch computes each only once."""

    def __init__(self, calls: Calls) -> None:
        self.calls, self.sizes = calls, dict[Size, int]()
        counts = (len(p.fields) if isinstance(p, Value) else 1 for p in calls.parameters)
        self.slots = list(accumulate(counts, initial=0))  # where each parameter's values start
        self._conditions = domains.conditions(calls.domain)

    def place(self, size: Size) -> int:
        return self.sizes.setdefault(size, len(self.sizes))

    def _getter(self, shape: Shape) -> Callable[[list[int]], tuple[int, ...]]:
        places = list(map(self.place, shape))
        return itemgetter(*places) if len(places) > 1 else lambda x: tuple([x[n] for n in places])

    def _layout(self, leaf: Any) -> _Layout:
        shape, strides = (leaf.shape, leaf.strides) if isinstance(leaf, Window | Iota) else ((), ())
        value = leaf.value if isinstance(leaf, Number) and isinstance(leaf.value, Polynomial) else 0
        start = self.place(leaf.start if isinstance(leaf, Window) else value)
        return _Layout(leaf, self._getter(shape), self._getter(strides), start)

    @cached_property
    def steps(self) -> list[_Step]:
        found = []
        with _NUMBERING:
            for call in self.calls.calls:
                request, operands, outs = posing.pose(call)
                layouts = list(map(self._layout, (*operands, *outs)))
                found.append(
                    _Step(call, request, layouts, [posing.relation(x, outs) for x in operands])
                )
        return found

    def serves(self, values: Mapping[int, int]) -> bool:
        """Whether the calls are right for these values of the symbols, and suit them."""
        for size in self._conditions:
            if evaluate(size, values) < 0:
                return False
        for margins in self.calls.domain.thresholds:
            for margin in margins:
                if evaluate(margin, values) < 0:
                    break
            else:
                return False
        return True

    def least_bytes(self, launch: Launch) -> int:
        """Estimates the bytes of the arguments that it reads, and that it writes."""
        values, touched = domains.values_for(self.calls.domain, launch), Counter[tuple[int, bool]]()
        for x, is_out in {
            (x.leaf, n >= len(step.relations))
            for step in self.steps
            for n, x in enumerate(step.layouts)
        }:
            if isinstance(x, Window):
                touched[x.array, is_out] += (
                    evaluate(sizes.product(x.shape), values) * x.dtype.itemsize
                )
        return sum(
            min(touched[n, side], x.nbytes)
            for n, x in launch.buffers.items()
            for side in (False, True)
        )


class Binder:
    """Plans the calls for arrays that lie as those of `launch` do, at any sizes they serve."""

    def __init__(self, runner: Runner, launch: Launch, kind: Kind, device: int) -> None:
        self._runner, self._kind, self._device, self._steps = runner, kind, device, runner.steps
        self._values = domains.values_for(runner.calls.domain, launch)
        # For each array: the value that is its address, the bytes past that, its residue and size.
        self._arrays = {
            n: (runner.slots[n], 0, x.start, x.nbytes) for n, x in launch.buffers.items()
        }
        self._varying: list[tuple[Symbol, int]] = []  # and where each is among a launch's numbers
        for symbol in runner.calls.domain.symbols:
            match symbol.source:
                case Integer(parameter, field):
                    self._varying.append((symbol, 4 + runner.slots[parameter] + field))
                case GridAxis(axis):
                    self._varying.append((symbol, axis))
                case SharedBytes():
                    self._varying.append((symbol, 3))
        self._quotients = [x for x in runner.calls.domain.symbols if isinstance(x.source, Quotient)]

    def bind(self) -> Run:
        """Plans every call, so that nothing is written if one of them cannot run."""
        return self._bind(self._values)

    def rebind(self, grid: Any, shared_bytes: Any, given: list[Any]) -> Run | None:
        """The same for another grid and other integers. None if they need a closer look."""
        if type(grid) is not tuple or not 1 <= len(grid) <= 3:
            return None
        numbers, values = [*(*grid, 1, 1)[:3], shared_bytes, *given], self._values.copy()
        for symbol, place in self._varying:
            if not isinstance(value := numbers[place], _WHOLE):
                return None
            value = values[symbol.number] = int(value)
            if value != symbol.example and not symbol.low <= value <= symbol.high:
                return None
        domains.complete(self._quotients, values)
        return self._bind(values) if self._runner.serves(values) else None

    def describe(self) -> Iterator[str]:
        """Says what the calls are planned as. It touches no memory, whatever the sizes."""
        target = backends.device(self._device).target
        for step, specs, _, _ in self._resolve(self._values)[0]:
            count = len(step.relations)
            if step.request is not None:
                problem = prepared.problem_of(step.request, specs[:count], specs[count:])
                plan = planner.plans_for(problem, target)[0]
                yield from (f"{plan.route}: {part}" for part in plan.steps)
            elif isinstance(step.call, Fft):
                yield f"cufft: Fft {step.call.out.dtype}{list(specs[-1].shape)}"

    def _resolve(self, values: Mapping[int, int]) -> tuple[list[Any], int]:
        """For each call that writes anything, gives its specs, its values, and which of those a
        launch supplies. The temporaries lie in one block, whose bytes it gives too."""
        runner, known, found, block_bytes = self._runner, self._arrays, [], 0
        numbers = [x if type(x) is int else evaluate(x, values) for x in runner.sizes]
        for number, array in enumerate(runner.calls.temporaries, len(runner.calls.parameters)):
            nbytes = math.prod([evaluate(x, values) for x in array.shape]) * array.dtype.itemsize
            known = {**known, number: (-1, block_bytes, 0, nbytes)}
            block_bytes += round_up(nbytes + 1, _ALIGNMENT_BYTES)
        for step in self._steps:
            specs, constants, taken = list[Any](), list[Any](), list[tuple[int, int, int]]()
            for leaf, shape_in, strides_in, start in step.layouts:
                kind, value = type(leaf), 0
                if kind is Window:
                    slot, offset, residue, nbytes = known[leaf.array]
                    shape, strides, start = shape_in(numbers), strides_in(numbers), numbers[start]
                    size, padding = leaf.dtype.itemsize, None
                    if leaf.is_padded:
                        low, high = reach(shape, strides)
                        if start + low < 0 or (start + high) * size > nbytes:
                            start, padding = 0, Padding(start, nbytes // size)
                    residue = (residue + start * size) % VECTOR_BYTES
                    spec: Any = Spec(
                        self._kind, self._device, leaf.dtype, shape, strides, residue, True, padding
                    )
                    taken.append((len(specs), slot, offset + start * size))
                elif kind is Iota:
                    spec = IotaSpec(leaf.dtype, shape_in(numbers), strides_in(numbers))
                elif kind is Argument:
                    spec = ScalarSpec(leaf.dtype, None)
                    taken.append((len(specs), runner.slots[leaf.parameter] + leaf.field, 0))
                elif kind is Number:
                    spec = ScalarSpec(leaf.dtype, None)
                    value = numbers[start] if type(leaf.value) is Polynomial else leaf.value
                else:  # a number that one of `functions` has brought in
                    signature, value = arrays.READERS[kind](leaf)
                    spec = arrays.describe(signature)
                specs.append(spec)
                constants.append(value)
            for out in specs[len(step.relations) :]:
                if 0 not in out.shape:
                    found.append((step, specs, constants, taken))
                    break
        return found, block_bytes

    def _bind(self, values: Mapping[int, int]) -> Run:
        resolved, nbytes = self._resolve(values)
        steps = [_prepare(*each) for each in resolved]
        if len(steps) == 1 and not nbytes:
            return steps[0]
        calls, kind = self._runner.calls, self._kind
        device, stream = backends.device(self._device), kind.stream_getter(self._device)
        allocate = kind.allocator(self._device, dtypes.UINT8, (nbytes,), (1,)) if nbytes else None

        def run(given: list[Any]) -> None:
            if allocate is not None:
                with backends.current(device):
                    memory, address = allocate()
                    capture = device.capture(stream())
                if capture is not None and calls.has(Fft):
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


def _prepare(
    step: _Step, specs: list[Any], constants: list[Any], taken: list[tuple[int, int, int]]
) -> Run:
    count = len(step.relations)
    if step.request is None:
        run: Run = partial(posing.by_own_library, step.call, specs)
    else:
        run = prepared.prepare(step.request, specs[:count], specs[count:], step.relations)

    def launch(given: list[Any]) -> None:
        values = constants.copy()
        for place, slot, offset in taken:
            values[place] = given[slot] + offset if offset else given[slot]
        run(values)

    return launch
