"""The lines at the top of a kept function, which raise unless its calls are right.

The function has no launch. An axis of the grid that only has to cover the guards is taken to cover
them. One that sets an extent is an optional argument.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from blasify.lift.calls import domains
from blasify.lift.calls.model import Calls, Value
from blasify.lift.launch.shape import Launch
from blasify.lift.printers.formulas import dtype_name
from blasify.lift.printers.python import Module
from blasify.lift.symbolic import assumptions, sizes, terms
from blasify.lift.symbolic.assumptions import (
    GridAxis,
    Integer,
    Length,
    Quotient,
    SharedBytes,
    Symbol,
    example,
)
from blasify.lift.symbolic.sizes import Polynomial, Size
from blasify.problems import dtypes
from blasify.problems.dtypes import DType

_WIDTH = 88


def module(
    calls: Calls, launch: Launch, given: Sequence[Any], may_be_longer: Collection[int]
) -> str:
    """Gives the whole module. `launch` is the one that was analysed, and `given` its arguments."""
    pitched = {n for n, x in launch.buffers.items() if given[n].nbytes != x.nbytes}
    printed = Module(calls, pitched)
    with terms.scope(), assumptions.using(printed.known):
        guards = _Guards(printed, launch, may_be_longer)
    grid = [size_name or "any" for size_name in guards.grid]
    idle = "" if calls.calls else " It writes nothing."
    if "any" in grid:
        heading = f"under a launch of blocks {launch.block} that covers its guards"
    else:
        heading = f"as launched with grid ({', '.join(grid)}) and block {launch.block}"
    return printed.text(f"{printed.function}, {heading}.{idle}", guards.options, guards.lines)


class _Guards:
    def __init__(self, printed: Module, launch: Launch, may_be_longer: Collection[int]) -> None:
        self._printed, self._launch, self._known = printed, launch, printed.known
        calls, known = printed.calls, printed.known
        fixed = dict(calls.domain.equalities)
        of_launch = [
            x for x in calls.domain.symbols if isinstance(x.source, GridAxis | SharedBytes)
        ]
        self._conditions = domains.conditions(calls.domain)
        for condition in self._conditions:
            known.add(condition)
        used = known.closure(*domains.sizes_in((calls.calls, calls.temporaries))) - fixed.keys()
        self._replace({x.number: x.example for x in of_launch if x.number in fixed})
        self._cover([x for x in of_launch if x.number not in used and x.number not in fixed])
        extents = [x for x in of_launch if x.number in used]
        self.options = [printed.symbol_name(x.source) for x in extents]
        self.grid = [
            str(x.example) if x.number in fixed else printed.symbol_name(x.source) * (x in extents)
            for x in of_launch[:3]
        ]
        defaults = list(self._defaults(extents))
        self._conditions += [sizes.symbol(x.number) - x.low for x in extents]
        self._tighten(may_be_longer)
        tests = [*self._types(), *self._sizes(), *self._aliasing()]
        self.lines = [*printed.integers(), *defaults]
        if tests:
            rows = [tests[0]]
            for test in tests[1:]:
                if len(rows[-1]) + len(test) + 9 > _WIDTH:
                    rows.append(f"and {test}")
                else:
                    rows[-1] += f" and {test}"
            self.lines += ["if not (", *(f"    {row}" for row in rows), "):"]
            self.lines.append(
                f'    raise ValueError("{printed.function} holds only for the sizes and arrays above")'
            )

    def _replace(self, changes: Mapping[int, Size]) -> None:
        changed = (assumptions.substitute(x, changes) for x in self._conditions)
        self._conditions = [
            sizes.lowest_terms(domains.without_quotient(x))
            for x in changed
            if not isinstance(x, int)
        ]

    def _linear(self, number: int, others: Collection[int]) -> Iterator[tuple[Size, Size]]:
        """Gives a and b for each condition `a * symbol + b >= 0` that has none of `others`."""
        for condition in self._conditions:
            a, b = sizes.divide(condition, sizes.symbol(number))
            if a and self._known.closure(a, b).isdisjoint({number, *others}):
                yield a, b

    def _least(self, symbol: Symbol, others: Collection[int]) -> Size | None:
        """Gives the least value that covers the guards, if they bound it."""
        bounds = [
            assumptions.quotient(a - 1 - b, a)
            for a, b in self._linear(symbol.number, others)
            if isinstance(a, int) and a > 0 and not assumptions.depends_on(b, Length)
        ]
        return max(bounds, key=lambda x: (not isinstance(x, int), example(x)), default=None)

    def _cover(self, symbols: list[Symbol]) -> None:
        while symbols:
            numbers = [x.number for x in symbols]
            least = {x: self._least(x, numbers) for x in symbols}
            symbol = next((x for x in symbols if least[x] is not None), symbols[-1])
            value = least[symbol]
            is_divisor = any(
                isinstance(source := self._known.symbols[n].source, Quotient)
                and symbol.number in self._known.closure(source.divisor)
                for n in self._known.closure(*self._conditions)
            )
            self._replace({symbol.number: symbol.example if value is None or is_divisor else value})
            symbols.remove(symbol)

    def _defaults(self, pending: list[Symbol]) -> Iterator[str]:
        """An extent that is not given follows from the other sizes as it did in the example."""
        size, pending = self._printed.size, list(pending)
        while pending:
            rules = ((x, self._rule(x, [y.number for y in pending])) for x in pending)
            symbol, rule = next((x for x in rules if x[1]), (pending[0], None))
            name = size(sizes.symbol(symbol.number))
            pending.remove(symbol)
            if rule is None:
                given = [
                    x
                    for x in self._known.symbols.values()
                    if isinstance(x.source, Integer | Length)
                ]
                now = size.shape([sizes.symbol(x.number) for x in given])
                rule = str(symbol.example), f"{now} != {size.shape([x.example for x in given])}"
            yield from (f"if {name} is None:", f"    {name} = {rule[0]}")
            if rule[1]:
                yield f"    if {rule[1]}:"
                yield f'        raise ValueError("{name} does not follow from these sizes; give it")'

    def _rule(self, symbol: Symbol, others: Collection[int]) -> tuple[str, str] | None:
        """Gives its default, and the test for sizes that leave it in doubt."""
        size, least = self._printed.size, self._least(symbol, others)
        if isinstance(least, Polynomial) and example(least) == symbol.example:
            return f"max({size(least)}, 1)", ""
        written = {Length(number) for number in self._printed.calls.written}
        fits = [
            (-a, b)
            for a, b in self._linear(symbol.number, others)
            if example(a) < 0
            and example(b) == -example(a) * symbol.example
            and not isinstance(b, int)
        ]
        for step, room in sorted(
            fits,
            key=lambda x: (
                assumptions.depends_on(x[1], Length),
                written.isdisjoint(
                    self._known.symbols[n].source for n in self._known.closure(x[1])
                ),
            ),
        ):
            if step == 1:
                return size(room), ""
            divisor = size(step) if isinstance(step, int) else f"max({size(step)}, 1)"
            return (
                f"{size(room, 7)} // {divisor}",
                f"{size(room)} != {size(step * sizes.symbol(symbol.number))}",
            )
        return None

    def _tighten(self, may_be_longer: Collection[int]) -> None:
        """A size that the block, or a constant, stands in for must stay as it is. Otherwise a
        larger problem would be done only in part, with no word of it."""
        written, least = self._printed.calls.written, dict[int, list[Size]]()
        for symbol in self._printed.calls.domain.symbols:
            size, source = sizes.symbol(symbol.number), symbol.source
            least[symbol.number] = [b for a, b in self._linear(symbol.number, ()) if a == 1]
            if isinstance(source, Length) and source.parameter in may_be_longer:
                self._conditions = [x for x in self._conditions if x != symbol.example - size]
            elif isinstance(source, Length):
                if (
                    source.parameter in written
                    and all(isinstance(b, int) for b in least[symbol.number])
                    and not self._has_integers()
                ):
                    self._conditions += [size - symbol.example, symbol.example - size]
            elif (
                isinstance(source, Integer)
                and symbol.example > 1
                and symbol.example in self._launch.block
                and -symbol.example in least[symbol.number]
            ):
                self._conditions.append(symbol.example - size)

    def _has_integers(self) -> bool:
        calls = self._printed.calls
        return any(domains.sizes_in((calls.calls, calls.temporaries)))

    def _sizes(self) -> Iterator[str]:
        known, size = self._known, self._printed.size
        symbols, every = tuple(known.symbols.values()), list(dict.fromkeys(self._conditions))
        equal = [x for place, x in enumerate(every) if -x in every[place + 1 :]]
        signs = [
            x
            for x in every
            if isinstance(x, Polynomial)
            and x == sizes.symbol(min(sizes.symbols_in(x)))
            and x not in equal
            and -x not in equal
        ]
        divisors = [
            x.divisor - 1
            for n in sorted(known.closure(*every))
            if isinstance(x := known.symbols[n].source, Quotient) and not isinstance(x.divisor, int)
        ]
        rest = [
            x
            for x in domains.necessary(symbols, every)
            if x not in equal and -x not in equal and x not in signs
        ]
        signs = [
            x
            for x in signs
            if known.is_argument(min(sizes.symbols_in(x)))
            and not any(isinstance(y - x, int) for y in (*rest, *divisors))
        ]
        tests = [size.comparison(x) for x in dict.fromkeys([*divisors, *signs])]
        tests += [size.comparison(x, "==") for x in equal]
        tests += sorted((size.comparison(x) for x in rest if x not in divisors), key=lambda x: x[1])
        sides: dict[tuple[str, str, str], list[str]] = {}
        for left, relation, right in tests:
            is_shared = (
                relation != "==" and right[0].isdigit() and "//" not in left and "%" not in left
            )
            sides.setdefault((relation, right, "" if is_shared else left), []).append(left)
        for (relation, right, _), lefts in sides.items():
            pick = "min" if relation == ">=" else "max"
            left = lefts[0] if len(lefts) == 1 else f"{pick}({', '.join(lefts)})"
            yield f"{left} {relation} {right}"

    def _types(self) -> Iterator[str]:
        by_dtype: dict[DType, list[str]] = {}
        for name, parameter in zip(
            self._printed.arrays, self._printed.calls.parameters, strict=False
        ):
            if isinstance(parameter, Value):
                yield from [f"np.asarray({name}).nbytes == {parameter.nbytes}"] * (
                    len(parameter.fields) > 1
                )
            elif parameter.dtype is None:
                yield f"{name} is None"
            else:
                yield from [f"{name} is not None"] * parameter.is_optional
                by_dtype.setdefault(parameter.dtype, []).append(name)
        for dtype, names in by_dtype.items():
            if dtype.name in dtypes.SUPPORTED:
                yield " == ".join([*(f"{name}.dtype" for name in names), dtype_name(dtype)])
            else:
                yield from (
                    f"{x}.itemsize == {dtype.itemsize} and {x}.dtype.isnative" for x in names
                )

    def _aliasing(self) -> Iterator[str]:
        names, buffers = self._printed.arrays, self._launch.buffers
        written = {buffers[number].group for number in self._printed.calls.written}
        for first, second in itertools.combinations(
            sorted(
                buffers,
                key=lambda n: (
                    buffers[n].start
                    if len({x.group for x in buffers.values()}) < len(buffers)
                    else 0
                ),
            ),
            2,
        ):
            a, b = buffers[first], buffers[second]
            if a.group != b.group and written & {a.group, b.group}:
                yield f"not np.may_share_memory({names[first]}, {names[second]})"
            elif a.group == b.group and (gap := b.start - a.start) < a.nbytes and b.nbytes:
                places = (names[first], gap), (names[second], 0)
                ends = (f"blasify.view({x}, (), start={at}, dtype=np.uint8)" for x, at in places)
                yield f"np.may_share_memory({', '.join(ends)})"
