"""Finds the rewrite that serves the most sizes, and says whether a launch is among them.

The analysis runs with a symbol for each integer, length and axis of the grid. Where it gives up,
a symbol becomes the number that it is in this launch, and it runs again.
"""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from blasify.errors import CannotRewrite
from blasify.lift import ir
from blasify.lift.analysis.arithmetic import Nonlinear
from blasify.lift.calls.model import (
    Call,
    Calls,
    Correlate,
    Domain,
    Einsum,
    Fft,
    Filter,
    Iota,
    Operation,
    Pass,
    Take,
    Window,
    outs_of,
)
from blasify.lift.calls.scheduling import Rewrite, rewrite_for
from blasify.lift.launch.arguments import MOST_GRID
from blasify.lift.launch.shape import Buffer, Launch
from blasify.lift.symbolic import assumptions, sizes, terms
from blasify.lift.symbolic.assumptions import (
    Assumptions,
    GridAxis,
    Integer,
    Length,
    Quotient,
    SharedBytes,
    Source,
    Specialised,
    Symbol,
    example,
    size_for,
)
from blasify.lift.symbolic.sizes import Polynomial, Size

_MOST_RESTARTS, _MOST_FAILURES, _MOST_STEPS = 12, 3, 40_000
_MOST_BYTES = 1 << 56
_MOST_EXTRA, _LITTLE_WORK = 2, 1 << 16  # calls, and elements
_LITTLE_ARITHMETIC = 1 << 29  # about 20 us

Values = TypeVar("Values", dict[int, int], list[int])  # by the symbols' numbers


def _sources(kernel: ir.Kernel, launch: Launch) -> Iterator[tuple[Source, int, int]]:
    """Gives each number of a launch that may vary, and its least and greatest values."""
    for number, (parameter, given) in enumerate(
        zip(kernel.parameters, launch.arguments, strict=True)
    ):
        if given is not None and not isinstance(given, Buffer):
            for place, (field, value) in enumerate(zip(parameter.fields, given, strict=True)):
                if value is not None:
                    dtype = field.variable.dtype
                    yield (
                        Integer(number, place),
                        0,
                        int(np.iinfo(dtype).max) if dtype.kind in "iu" else 0,
                    )
    yield from ((Length(number), 0, _MOST_BYTES) for number in launch.buffers)
    yield from ((GridAxis(axis), 1, most) for axis, most in enumerate(MOST_GRID))
    yield SharedBytes(), 0, _MOST_BYTES


def _value(source: Source, launch: Launch) -> int:
    arguments: Any = launch.arguments
    match source:
        case Integer(parameter, field):
            return int(arguments[parameter][field])
        case Length(parameter):
            return int(arguments[parameter].nbytes // arguments[parameter].dtype.itemsize)
        case GridAxis(axis):
            return launch.grid[axis]
    return launch.shared_bytes


def _assumptions(kernel: ir.Kernel, launch: Launch) -> Assumptions:
    """A negative integer, a bool, and an axis of the grid that the kernel ignores stay numbers."""
    found = Assumptions()
    nodes = ir.every_node(kernel.body)
    axes = {
        x.axis for x in nodes if isinstance(x, ir.Builtin) and x.name in ("blockIdx", "gridDim")
    }
    for source, low, high in _sources(kernel, launch):
        found.define(source, value := _value(source, launch), low, high)
        if value < 0 or not high or (isinstance(source, GridAxis) and source.axis not in axes):
            found.replace(found.by_source[source], value)
    return found


def for_one_launch(rewrite: Rewrite) -> Calls:
    """Gives the calls of a concrete analysis their domain, which is that launch alone."""
    found = _assumptions(rewrite.kernel, rewrite.launch)
    domain = Domain(tuple(found.symbols.values()), tuple(found.examples.items()))
    return dataclasses.replace(rewrite.calls, domain=domain)


def generalise(concrete: Rewrite) -> Rewrite | None:
    """Gives calls for many sizes, in place of those for one, unless they would be slower."""
    found = _assumptions(concrete.kernel, concrete.launch)
    tied = _assumptions(concrete.kernel, concrete.launch)
    if not _tie_shapes(tied, concrete.kernel):
        return _generalise(concrete, found, _MOST_FAILURES)
    return _generalise(concrete, found, 1) or _generalise(concrete, tied, _MOST_FAILURES)


def _tie_shapes(found: Assumptions, kernel: ir.Kernel) -> bool:
    """Gives one symbol to the axes of arrays that are equally long, as `A.shape[0]` and
    `C.shape[0]` are meant to be. Says whether there were any."""
    first: dict[int, int] = {}
    before = len(found.replaced)
    for position, parameter in enumerate(kernel.parameters):
        number = found.by_source.get(Integer(position, 0))
        origin = parameter.origin
        if number is not None and isinstance(origin, ir.Extent) and origin.kind == "shape":
            other = first.setdefault(found.examples[number], number)
            if other != number:
                found.replace(number, sizes.symbol(other))
    return len(found.replaced) > before


@terms.allowance(_MOST_STEPS)
def _generalise(concrete: Rewrite, found: Assumptions, most_failures: int) -> Rewrite | None:
    failures = 0
    for _ in range(_MOST_RESTARTS):
        found.forget()
        with terms.scope(), assumptions.using(found):
            try:
                try:
                    general = rewrite_for(concrete.kernel, concrete.launch)
                    if _is_as_good(general, concrete):
                        calls = dataclasses.replace(
                            general.calls, domain=_domain(found, general.calls)
                        )
                        return concrete._replace(calls=calls, notes=concrete.notes | general.notes)
                    culprits: Sequence[Size] = ()
                except CannotRewrite as error:
                    if terms.is_spent():
                        return None
                    culprits = list(error.sizes) if isinstance(error, Nonlinear) else []
                failures += not culprits
                culprits = culprits or _smallest_integer(found)
                if not culprits or failures >= most_failures:
                    return None
                assumptions.pin(*culprits)
            except Specialised:
                continue
    return None


def _smallest_integer(found: Assumptions) -> Sequence[Size]:
    """It is the likeliest to be a radius or a count that only unrolling explains."""
    integers = [
        size_for(x.source, 0) for x in found.symbols.values() if isinstance(x.source, Integer)
    ]
    return sorted((x for x in integers if not isinstance(x, int)), key=example)[:1]


def _is_as_good(general: Rewrite, concrete: Rewrite) -> bool:
    """A tail that this launch lacks costs nothing, since an empty call is not made."""
    live = instantiate(general.calls, assumptions.current().examples).calls
    new, old = Counter(map(type, live)), Counter(map(type, concrete.calls.calls))
    keeps_routines = all(new[kind] >= bool(old[kind]) for kind in (Correlate, Fft, Filter))
    if concrete.work < _LITTLE_WORK and not concrete.calls.has(Einsum):
        return keeps_routines and new.total() <= old.total() + _MOST_EXTRA
    is_as_short = new.total() <= old.total() + _MOST_EXTRA and new[Take] <= old[Take]
    is_as_lean = _arithmetic(live) <= 1.25 * _arithmetic(concrete.calls.calls) + _LITTLE_ARITHMETIC
    is_as_quick = is_as_lean and general.work <= 1.03 * concrete.work + _LITTLE_WORK
    return keeps_routines and is_as_short and is_as_quick


def _arithmetic(calls: Sequence[Call]) -> int:
    """Counts the operations of the passes that reduce, where tests of indices take time."""
    total = 0
    for call in calls:
        if isinstance(call, Pass) and call.reduced:
            nodes = call.formula.nodes
            shapes = (map(example, x.shape) for x in nodes if isinstance(x, Window | Iota))
            count = math.prod(map(max, zip(*shapes, strict=True)))
            total += count * sum(isinstance(x, Operation) for x in nodes)
    return total


def sizes_in(part: object) -> Iterator[Polynomial]:
    """Gives the sizes that have symbols, in any part of `Calls`."""
    if isinstance(part, Polynomial):
        yield part
    elif isinstance(part, tuple) or dataclasses.is_dataclass(part):
        for inner in part if isinstance(part, tuple) else vars(part).values():
            yield from sizes_in(inner)


def instantiate(calls: Calls, values: Mapping[int, int]) -> Calls:
    """Gives the calls that are made when the symbols have these values, with plain numbers."""

    def plain(part: Any) -> Any:
        if isinstance(part, Polynomial):
            return sizes.evaluate(part, values)
        if isinstance(part, tuple):
            return tuple(map(plain, part))
        return (
            type(part)(*map(plain, vars(part).values()))
            if hasattr(part, "__dataclass_fields__")
            else part
        )

    live = [call for call in plain(calls.calls) if any(0 not in x.shape for x in outs_of(call))]
    return dataclasses.replace(calls, temporaries=plain(calls.temporaries), calls=tuple(live))


def _domain(found: Assumptions, calls: Calls) -> Domain:
    equalities, thresholds = tuple(found.replaced.items()), tuple(found.thresholds)
    plain = list(map(without_quotient, found.preconditions))
    preconditions = tuple(necessary(tuple(found.symbols.values()), plain))
    replaced = map(sizes.symbol, found.replaced)
    used = found.closure(*replaced, *sizes_in((calls, equalities, preconditions, thresholds)))
    symbols = (
        x for n, x in found.symbols.items() if n in used or not isinstance(x.source, Quotient)
    )
    return Domain(tuple(symbols), equalities, preconditions, thresholds)


def without_quotient(size: Size) -> Size:
    """Writes `g - (n + 15) // 16 >= 0` as `16 * g - n >= 0`."""
    known = assumptions.current()
    parts = {
        n: x for n in sizes.symbols_in(size) if isinstance(x := known.symbols[n].source, Quotient)
    }
    for number, source in parts.items() if len(parts) == 1 else ():
        a, rest = sizes.divide(size, sizes.symbol(number))
        if a in (1, -1) and isinstance(source.divisor, int):
            size = a * source.numerator + source.divisor * rest + (source.divisor - 1) * (a == -1)
            return without_quotient(size)
    return size


def necessary(symbols: tuple[Symbol, ...], preconditions: Sequence[Size]) -> list[Size]:
    """Drops those that follow from the others, but not from a quotient that they keep defined."""
    kept, others = list(dict.fromkeys(preconditions)), Assumptions(symbols)
    for size in kept[::-1]:
        others.forget()
        own = others.closure(size)
        for other in kept:
            if other != size and all(
                _is_total(others.symbols[n]) or n in own for n in others.closure(other)
            ):
                others.add(other)
        if isinstance(size, int) or others.proves(size):
            kept.remove(size)
    return kept


def _is_total(symbol: Symbol) -> bool:
    """Whether it means what it says whatever the preconditions are."""
    source = symbol.source
    if not isinstance(source, Quotient):
        return True
    return (
        isinstance(source.divisor, int)
        and sizes.positive_part(source.numerator) == source.numerator
    )


def complete(symbols: Sequence[Symbol], values: Values) -> Values:
    """Adds the values of the quotients among `symbols` to those of the others."""
    for symbol in symbols:
        if isinstance(source := symbol.source, Quotient):
            divisor = max(sizes.evaluate(source.divisor, values), 1)
            values[symbol.number] = sizes.evaluate(source.numerator, values) // divisor
    return values


def conditions(domain: Domain) -> list[Size]:
    """Gives all that must be at least 0 for the calls to be right."""
    fixed = dict(domain.equalities)
    found: list[Size] = []
    for number, value in domain.equalities:
        found += [sizes.symbol(number) - value, value - sizes.symbol(number)]
    for symbol in domain.symbols:
        if isinstance(symbol.source, Integer) and symbol.number not in fixed:
            found.append(sizes.symbol(symbol.number))
        elif isinstance(symbol.source, Quotient) and not _is_total(symbol):
            found += [symbol.source.divisor - 1, symbol.source.numerator]
    return [
        x
        for x in dict.fromkeys(map(sizes.lowest_terms, [*found, *domain.preconditions]))
        if not isinstance(x, int)
    ]


def values_for(domain: Domain, launch: Launch) -> dict[int, int]:
    own = (x for x in domain.symbols if not isinstance(x.source, Quotient))
    return complete(domain.symbols, {x.number: _value(x.source, launch) for x in own})
