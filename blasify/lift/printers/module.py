"""Prints a module to keep: a function that tests its preconditions, and then makes its calls."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from blasify.lift import ir
from blasify.lift.calls.model import Calls, Value
from blasify.lift.launch.shape import Launch
from blasify.lift.printers.formulas import dtype_name
from blasify.lift.printers.kept_sizes import Default, KeptSizes, comparisons
from blasify.lift.printers.prologue import Prologue
from blasify.lift.printers.python import Function
from blasify.lift.symbolic import assumptions, sizes, terms
from blasify.lift.symbolic.assumptions import GridAxis, Integer, Length
from blasify.lift.symbolic.sizes import Size
from blasify.problems import dtypes
from blasify.problems.dtypes import DType

_WIDTH = 92  # of a line of tests


def text(
    calls: Calls,
    parameters: Sequence[ir.Parameter],
    launch: Launch,
    given: Sequence[Any],
    may_be_longer: Collection[int],
) -> str:
    """`launch` is the one that was analysed, and `given` has its arguments."""
    function = Function(calls, pitched(parameters, launch, given))
    prologue = Prologue(function, parameters, given)
    with terms.scope(), assumptions.using(function.known):
        kept = KeptSizes(calls, may_be_longer)
        tests = tests_of(function, prologue, launch, kept.conditions)
    function.body += prologue.ending()
    options = [f"{function.symbol_name(x.source)}=None" for x in kept.options]
    defaults = [line for default in kept.defaults for line in _default(function, default)]
    guards = [*guard(function.name, list(prologue.tests())), *prologue.lines()]
    guards += [*function.integers(prologue.integers), *defaults, *guard(function.name, tests)]
    idle = "" if calls.calls else " It writes nothing."
    heading = f"{function.name}, {_launch(kept, launch)}.{idle}"
    return function.module(heading, [*prologue.declared, *options], guards, prologue.helpers)


def pitched(parameters: Sequence[ir.Parameter], launch: Launch, given: Sequence[Any]) -> set[int]:
    """Gives the numbers of the plain pointers whose arrays have gaps."""
    flat = {n: x for n, x in launch.buffers.items() if parameters[n].layout is None}
    return {n for n, x in flat.items() if given[n].nbytes != x.nbytes}


def tests_of(
    function: Function, prologue: Prologue, launch: Launch, conditions: Sequence[Size]
) -> list[str]:
    """It is called inside `assumptions.using`. The function makes the room for its own result."""
    own = {
        x.number
        for x in function.calls.domain.symbols
        if isinstance(x.source, Length) and x.source.parameter == prologue.result
    }
    return [
        *_types(function, prologue.structs, prologue.result),
        *size_tests(function, [x for x in conditions if own.isdisjoint(function.known.closure(x))]),
        *_aliasing(function, launch, prologue.result),
    ]


def _launch(kept: KeptSizes, launch: Launch) -> str:
    if any(isinstance(x.source, GridAxis) for x in kept.covering):
        return f"as launched with block {launch.block} and a grid that covers its guards"
    own = {x.source.axis for x in kept.options if isinstance(x.source, GridAxis)}
    grid = (f"grid_{'xyz'[n]}" if n in own else str(size) for n, size in enumerate(launch.grid))
    return f"as launched with grid ({', '.join(grid)}) and block {launch.block}"


def guard(name: str, tests: Sequence[str]) -> list[str]:
    if not tests:
        return []
    rows = [tests[0]]
    for test in tests[1:]:
        if len(joined := f"{rows[-1]} and {test}") <= _WIDTH:
            rows[-1] = joined
        else:
            rows.append(f"and {test}")
    error = f'    raise ValueError("{name} holds only for the sizes and arrays above")'
    return ["if not (", *(f"    {row}" for row in rows), "):", error]


def _default(function: Function, default: Default) -> Iterator[str]:
    size, (symbol, value, divisor, is_exact) = function.size, default
    name, doubt = function.symbol_name(symbol.source), ""
    greater = function.names.outer("max")
    if value is None:
        others = [
            x for x in function.known.symbols.values() if isinstance(x.source, Integer | Length)
        ]
        now = size.shape([sizes.symbol(x.number) for x in others])
        chosen, doubt = str(symbol.example), f"{now} != {size.shape([x.example for x in others])}"
    elif divisor == 1:
        chosen = size(value) if is_exact else f"{greater}({size(value)}, 1)"
    else:
        step = size(divisor) if isinstance(divisor, int) else f"{greater}({size(divisor)}, 1)"
        chosen = f"{size.factor(value)} // {step}"
        doubt = f"{size(value)} != {size(divisor * sizes.symbol(symbol.number))}"
    yield from (f"if {name} is None:", f"    {name} = {chosen}")
    if doubt:
        yield f"    if {doubt}:"
        yield f'        raise ValueError("{name} does not follow from these sizes; give it")'


def size_tests(function: Function, conditions: Sequence[Size]) -> Iterator[str]:
    tests = comparisons(function.known, function.size, conditions)
    alike: dict[tuple[str, str, str], list[str]] = {}
    for left, relation, right in tests:
        is_shared = (
            relation != "=="
            and right[0].isdigit()
            and "/" not in left + right
            and "%" not in left + right
        )
        alike.setdefault((relation, right, "" if is_shared else left), []).append(left)
    for (relation, right, _), lefts in alike.items():
        several = (
            f"{function.names.outer('min' if relation == '>=' else 'max')}({', '.join(lefts)})"
        )
        yield f"{several if lefts[1:] else lefts[0]} {relation} {right}"


def _types(function: Function, structs: Collection[int], result: int | None) -> Iterator[str]:
    by_dtype: dict[DType, list[str]] = {}
    for number, parameter in enumerate(function.calls.parameters):
        name = function.arrays[number]
        if isinstance(parameter, Value):
            if len(parameter.fields) > 1:
                yield f"np.asarray({name}).nbytes == {parameter.nbytes}"
        elif parameter.dtype is None:
            yield from [f"{name} is None"] * (number not in structs)
        elif number != result:
            yield from [f"{name} is not None"] * parameter.is_optional
            by_dtype.setdefault(parameter.dtype, []).append(name)
    for dtype, names in by_dtype.items():
        if dtype.name in dtypes.SUPPORTED:
            yield " == ".join([*(f"{name}.dtype" for name in names), dtype_name(dtype)])
        else:
            yield from (f"{x}.itemsize == {dtype.itemsize} and {x}.dtype.isnative" for x in names)


def _aliasing(function: Function, launch: Launch, result: int | None) -> Iterator[str]:
    names, buffers = function.arrays, launch.buffers
    written = {buffers[number].group for number in function.calls.written}
    for pair in itertools.combinations((n for n in buffers if n != result), 2):
        first, second = sorted(pair, key=lambda number: buffers[number].start)
        a, b = buffers[first], buffers[second]
        if a.group != b.group and written & {a.group, b.group}:
            yield f"not np.may_share_memory({names[pair[0]]}, {names[pair[1]]})"
        elif a.group == b.group and (gap := b.start - a.start) < a.nbytes and b.nbytes:
            places = (names[first], gap), (names[second], 0)
            ends = (f"blasify.view({x}, (), start={at}, dtype=np.uint8)" for x, at in places)
            yield f"np.may_share_memory({', '.join(ends)})"
