"""Runs `Calls`. Each call is traced once and planned once, and a launch only fills in addresses."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from blasify import arrays, backends
from blasify.arrays.computed import IotaSpec
from blasify.arrays.kind import Kind, Padding, Spec
from blasify.arrays.scalars import ScalarSpec
from blasify.errors import PARTLY_DONE
from blasify.lift.calls import domains, posing
from blasify.lift.calls.model import (
    Argument,
    Call,
    Calls,
    Iota,
    Number,
    Value,
    Window,
)
from blasify.lift.launch.shape import Launch
from blasify.lift.symbolic import sizes
from blasify.lift.symbolic.assumptions import GridAxis, Integer, Quotient, SharedBytes, Symbol
from blasify.lift.symbolic.sizes import Evaluator, Polynomial, Size, evaluate
from blasify.operations import prepared
from blasify.operations.request import Request
from blasify.problems import dtypes
from blasify.problems.layout import VECTOR_BYTES, reach, round_up
from blasify.steps import Plan

_ALIGNMENT_BYTES, _WHOLE = 256, (int, np.integer)

# It takes a list, which it may change, with an address or a number for each field of a parameter.
Run = Callable[[list[Any]], object]


Getter = Callable[[list[int]], tuple[int, ...]]
# For each array: the value that is its address, the bytes past that, its residue and its size.
_Arrays = dict[int, tuple[int, int, int, int]]
# A place among a call's values, the launch's value that goes there, and the bytes to add to it.
_Taken = tuple[int, int, int]


def _getter(evaluator: Evaluator, shape: Sequence[Size]) -> Getter:
    return _picker(list(map(evaluator.place, shape)))


def _picker(places: Sequence[int]) -> Getter:
    if len(places) == 1:
        return lambda numbers: (numbers[places[0]],)
    return itemgetter(*places) if places else lambda _: ()


class _Layout(NamedTuple):
    """Where an operand's sizes are among a binding's numbers."""

    leaf: Any
    shape: Getter
    strides: Getter
    start: int


class _Step(NamedTuple):
    call: Call
    request: Request | None
    layouts: list[_Layout]  # of the operands, and then of the outs
    relations: list[int]  # one for each operand
    spread: dict[int, list[int]] | None  # for a map, each array's strides along its out's axes


def _step(call: Call, evaluator: Evaluator) -> _Step:
    request, operands, outs = posing.pose(call)
    layouts = []
    for leaf in (*operands, *outs):
        shape, strides = (leaf.shape, leaf.strides) if isinstance(leaf, Window | Iota) else ((), ())
        value = leaf.value if isinstance(leaf, Number) and isinstance(leaf.value, Polynomial) else 0
        start = evaluator.place(leaf.start if isinstance(leaf, Window) else value)
        layouts.append(_Layout(leaf, _getter(evaluator, shape), _getter(evaluator, strides), start))
    is_map = request is not None and request[0] is prepared.pose_map
    spread = _spread([*operands, *outs], evaluator) if is_map else None
    return _Step(call, request, layouts, [posing.relation(x, outs) for x in operands], spread)


def _spread(leaves: list[Any], evaluator: Evaluator) -> dict[int, list[int]] | None:
    """Gives None unless the arrays broadcast to the last, and lie in memory, at every size."""
    shape, found = leaves[-1].shape, {}
    for number, leaf in enumerate(leaves):
        if isinstance(leaf, Window | Iota):
            missing = len(shape) - len(leaf.shape)
            axes = [(1, 0)] * missing + list(zip(leaf.shape, leaf.strides, strict=True))
            fits = len(axes) == len(shape) > 0 and not getattr(leaf, "is_padded", False)
            if not fits or any(n not in (1, own) for (n, _), own in zip(axes, shape, strict=True)):
                return None
            found[number] = [evaluator.place(0 if n == 1 else stride) for n, stride in axes]
    return found


class Runner:
    """It numbers every size that the calls need, so that a launch computes each only once."""

    def __init__(self, calls: Calls) -> None:
        self.calls, domain = calls, calls.domain
        counts = (len(p.fields) if isinstance(p, Value) else 1 for p in calls.parameters)
        self.slots = list(accumulate(counts, initial=0))  # where each parameter's values start
        self._symbols = 1 + max((x.number for x in domain.symbols), default=0)
        self._margins = Evaluator(self._symbols)
        self._conditions = _getter(self._margins, [0, *domains.conditions(domain)])
        self._thresholds = [_getter(self._margins, [0, *each]) for each in domain.thresholds]

    @cached_property
    def program(self) -> tuple[list[_Step], list[Getter], Evaluator]:
        """Gives the steps, the temporaries' shapes, and what computes the numbers of both."""
        evaluator = Evaluator(self._symbols)
        shapes = [_getter(evaluator, array.shape) for array in self.calls.temporaries]
        return [_step(call, evaluator) for call in self.calls.calls], shapes, evaluator

    @cached_property
    def first_in_place(self) -> int:
        """The number of the first call that overwrites a buffer which some call reads. Until it
        has run, the launch may be begun again."""
        parameters, steps = self.calls.parameters, self.program[0]

        def groups(layouts: Sequence[_Layout]) -> set[int]:
            arrays = [x.leaf.array for x in layouts if isinstance(x.leaf, Window)]
            return {getattr(parameters[n], "group", -1) for n in arrays if n < len(parameters)}

        read, stored = set[int](), list[set[int]]()
        for step in steps:
            read |= groups(step.layouts[: len(step.relations)])
            stored.append(groups(step.layouts[len(step.relations) :]))
        return next((n for n, each in enumerate(stored) if each & read), len(steps))

    def values_for(self, launch: Launch) -> list[int]:
        """Gives each symbol's value at its number."""
        values = domains.values_for(self.calls.domain, launch)
        return [values.get(number, 0) for number in range(self._symbols)]

    def serves(self, values: list[int]) -> bool:
        """Whether the calls are right for these values of the symbols, and suit them."""
        numbers = self._margins(values)
        for margins in self._thresholds:
            if min(margins(numbers)) >= 0:
                return False
        return min(self._conditions(numbers)) >= 0

    def least_bytes(self, launch: Launch) -> int:
        """Estimates the bytes of the arguments that it reads, and that it writes."""
        values, touched = self.values_for(launch), Counter[tuple[int, bool]]()
        for x, is_out in {
            (x.leaf, n >= len(step.relations))
            for step in self.program[0]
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
        self._runner, self._kind, self._device = runner, kind, device
        self._steps, self._temporaries, self._evaluate = runner.program
        self._resized: dict[int, _Resized] = {}  # by step
        self._values = runner.values_for(launch)
        self._arrays: _Arrays = {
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
            value = numbers[place]
            if type(value) is not int:
                if not isinstance(value, _WHOLE):
                    return None
                value = int(value)
            if not symbol.low <= value <= symbol.high and value != symbol.example:
                return None
            values[symbol.number] = value
        if self._quotients:
            domains.complete(self._quotients, values)
        return self._bind(values) if self._runner.serves(values) else None

    def plans(self) -> Iterator[tuple[int, Plan | None, list[Spec]]]:
        """Gives each call that is made: its number, its plan unless the arrays' own library makes
        it, and its outs. It touches no memory, whatever the sizes."""
        numbers = self._evaluate(self._values)
        known, _ = self._with_temporaries(numbers)
        for number, step in enumerate(self._steps):
            specs, count = self._resolve(step, numbers, known)[0], len(step.relations)
            operands, outs, request = specs[:count], specs[count:], step.request
            if any(0 not in out.shape for out in outs):
                plan = request and prepared.plan_of(request, operands, outs, step.relations)
                yield number, plan, outs

    def describe(self) -> Iterator[str]:
        for _, plan, _ in self.plans():
            if plan is not None:
                yield from (f"{plan.route}: {part}" for part in plan.steps)

    def _with_temporaries(self, numbers: list[int]) -> tuple[_Arrays, int]:
        """The temporaries lie in one block, whose bytes it gives too."""
        calls, known, block_bytes = self._runner.calls, self._arrays.copy(), 0
        for number, array in enumerate(calls.temporaries):
            nbytes = math.prod(self._temporaries[number](numbers)) * array.dtype.itemsize
            known[len(calls.parameters) + number] = -1, block_bytes, 0, nbytes
            block_bytes += round_up(nbytes + 1, _ALIGNMENT_BYTES)
        return known, block_bytes

    def _resolve(
        self, step: _Step, numbers: list[int], known: _Arrays
    ) -> tuple[list[Any], list[Any], list[_Taken]]:
        """Gives the call's specs, its values, and which of those a launch supplies."""
        specs, constants, taken = list[Any](), list[Any](), list[_Taken]()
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
                taken.append((len(specs), self._runner.slots[leaf.parameter] + leaf.field, 0))
            elif kind is Number:
                spec = ScalarSpec(leaf.dtype, None)
                value = numbers[start] if type(leaf.value) is Polynomial else leaf.value
            else:  # a number that one of `functions` has brought in
                signature, value = arrays.READERS[kind](leaf)
                spec = arrays.describe(signature)
            specs.append(spec)
            constants.append(value)
        return specs, constants, taken

    def _prepare(self, number: int, numbers: list[int], known: _Arrays) -> Run | None:
        """Gives None for a call that writes nothing."""
        step = self._steps[number]
        specs, constants, taken = self._resolve(step, numbers, known)
        operands, outs = specs[: len(step.relations)], specs[len(step.relations) :]
        if all(0 in out.shape for out in outs):
            return None
        if step.request is None:
            return _filling(partial(posing.take, specs), constants, taken)
        run = prepared.prepare(step.request, operands, outs, step.relations)
        if step.spread and (
            like := prepared.map_class(step.request, operands, outs, step.relations)
        ):
            self._resized[number] = _Resized(step, like, constants, taken)
        return _filling(run, constants, taken)

    def _bind(self, values: list[int]) -> Run:
        numbers, steps = self._evaluate(values), []
        known, nbytes = self._with_temporaries(numbers) if self._temporaries else (self._arrays, 0)
        for number in range(len(self._steps)):
            resized = self._resized.get(number)
            if step := (resized and resized(numbers, known)) or self._prepare(
                number, numbers, known
            ):
                steps.append((number, step))
        if len(steps) == 1 and not nbytes:
            return steps[0][1]
        kind, spoiled = self._kind, self._runner.first_in_place
        device, stream = backends.device(self._device), kind.stream_getter(self._device)
        allocate = kind.allocator(self._device, dtypes.UINT8, (nbytes,), (1,)) if nbytes else None

        def run(given: list[Any]) -> None:
            if allocate is not None:
                with backends.current(device):
                    memory, address = allocate()
                    capture = device.capture(stream())
                if capture is not None and not kind.knows_graphs:
                    capture.keep(memory)  # or each replay would write another array's memory
                given.append(address)
            try:
                for number, step in steps:  # noqa: B007
                    step(given)
            except Exception as error:
                if any(spoiled <= done < number for done, _ in steps):
                    error.add_note(PARTLY_DONE)
                raise

        return run


class _Resized:
    """Prepares a map at new sizes straight from the numbers, with no specs between."""

    def __init__(
        self, step: _Step, like: prepared.MapClass, constants: list[Any], taken: list[_Taken]
    ) -> None:
        assert step.spread is not None
        layouts, self._like, self._constants = step.layouts, like, constants
        used = [number % len(layouts) for number in like.used]
        self._shape = layouts[-1].shape
        self._columns = [_picker(x) for x in zip(*(step.spread[n] for n in used), strict=True)]
        self._residues = _picker(used)
        self._arguments = [x for x in taken if type(layouts[x[0]].leaf) is Argument]
        self._windows, self._sizes = [], []
        for place, (leaf, _, _, start) in enumerate(layouts):
            if type(leaf) is Window:
                self._windows.append((place, leaf.array, start, leaf.dtype.itemsize))
            elif type(leaf) is Number and type(leaf.value) is Polynomial:
                self._sizes.append((place, start))

    def __call__(self, numbers: list[int], known: _Arrays) -> Run | None:
        if 0 in (shape := self._shape(numbers)):
            return None
        constants, taken = self._constants.copy(), self._arguments.copy()
        residues = [0] * len(constants)
        for place, array, start, size in self._windows:
            slot, offset, residue, _ = known[array]
            start = numbers[start] * size
            residues[place] = (residue + start) % VECTOR_BYTES
            taken.append((place, slot, offset + start))
        for place, start in self._sizes:
            constants[place] = numbers[start]
        columns = [column(numbers) for column in self._columns]
        bound = self._like.bind(shape, columns, self._residues(residues), True)
        return bound and _filling(self._like.first.launcher(bound.run), constants, taken)


def _filling(run: Run, constants: list[Any], taken: list[_Taken]) -> Run:
    def launch(given: list[Any]) -> None:
        values = constants.copy()
        for place, slot, offset in taken:
            values[place] = given[slot] + offset if offset else given[slot]
        run(values)

    return launch
