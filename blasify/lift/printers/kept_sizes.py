"""The preconditions of a kept function, which has sizes and arrays and no launch.

An axis of the grid that only has to cover the guards is taken to cover them, and drops out:

    256 * grid_x >= n  and  256 * grid_x <= 2**31    ->    n <= 2**31

One that sets an extent becomes an optional argument.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from blasify.lift.calls import domains
from blasify.lift.calls.model import Calls
from blasify.lift.printers.sizes import SizePrinter
from blasify.lift.symbolic import assumptions, sizes
from blasify.lift.symbolic.assumptions import (
    Assumptions,
    GridAxis,
    Integer,
    Length,
    Quotient,
    SharedBytes,
    Symbol,
    example,
)
from blasify.lift.symbolic.sizes import Polynomial, Size


class Default(NamedTuple):
    """An optional argument is `value // divisor`. With `is_exact` that must leave nothing over.
    With no `value` it is as in the example, if all other sizes are."""

    symbol: Symbol
    value: Size | None
    divisor: Size = 1
    is_exact: bool = False


class KeptSizes:
    """It is made inside `assumptions.using`, with the symbols of `calls`."""

    def __init__(self, calls: Calls, may_be_longer: Collection[int]) -> None:
        self._calls, self._known = calls, assumptions.current()
        self.conditions = domains.conditions(calls.domain)
        for condition in self.conditions:
            self._known.add(condition)
        fixed = dict(calls.domain.equalities)
        launch = [x for x in calls.domain.symbols if isinstance(x.source, GridAxis | SharedBytes)]
        used = self._known.closure(*domains.sizes_in((calls.calls, calls.temporaries)))
        self._replace({x.number: x.example for x in launch if x.number in fixed})
        self.options = [x for x in launch if x.number in used and x.number not in fixed]
        self.covering = [x for x in launch if x.number not in used and x.number not in fixed]
        self._cover(list(self.covering))
        self.defaults = list(self._defaults(list(self.options)))
        self.conditions += [sizes.symbol(x.number) - x.low for x in self.options]
        for symbol in calls.domain.symbols:
            self._hold(symbol, bool(used), may_be_longer)

    def _replace(self, changes: Mapping[int, Size]) -> None:
        changed = (
            domains.without_quotient(assumptions.substitute(x, changes)) for x in self.conditions
        )
        self.conditions = [sizes.lowest_terms(x) for x in changed if not isinstance(x, int)]

    def _linear(self, symbol: Symbol, others: Iterable[Symbol] = ()) -> Iterator[tuple[Size, Size]]:
        """Gives a and b for each condition `a * symbol + b >= 0` that has none of `others`."""
        numbers = {x.number for x in (symbol, *others)}
        for condition in self.conditions:
            a, b = sizes.divide(condition, sizes.symbol(symbol.number))
            if a and self._known.closure(a, b).isdisjoint(numbers):
                yield a, b

    def _least(self, symbol: Symbol, others: Iterable[Symbol]) -> Size | None:
        """Gives the least value that covers the guards, if they bound it."""
        bounds = [
            assumptions.quotient(a - 1 - b, a)
            for a, b in self._linear(symbol, others)
            if isinstance(a, int) and a > 0 and not assumptions.depends_on(b, Length)
            if isinstance(b, int) or isinstance(sizes.positive_part(-b), Polynomial)  # it grows
        ]
        return max(bounds, key=lambda x: (not isinstance(x, int), example(x)), default=None)

    def _is_divisor(self, symbol: Symbol) -> bool:
        """Whether it is, as in a grid-stride loop, which any grid covers."""
        sources = (self._known.symbols[n].source for n in self._known.closure(*self.conditions))
        return symbol.number in self._known.closure(
            *(x.divisor for x in sources if isinstance(x, Quotient))
        )

    def _cover(self, pending: list[Symbol]) -> None:
        while pending:
            least = {x: None if self._is_divisor(x) else self._least(x, pending) for x in pending}
            symbol = next((x for x in pending if least[x] is not None), pending[-1])
            value = least[symbol]
            self._replace({symbol.number: symbol.example if value is None else value})
            pending.remove(symbol)

    def _defaults(self, pending: list[Symbol]) -> Iterator[Default]:
        while pending:
            found = [self._default(symbol, pending) for symbol in pending]
            default = next((x for x in found if x.value is not None), found[0])
            pending.remove(default.symbol)
            yield default

    def _default(self, symbol: Symbol, others: Sequence[Symbol]) -> Default:
        """It follows from the other sizes as it did in the example: by covering a guard, or by
        filling a row or an array."""
        least = self._least(symbol, others)
        if isinstance(least, Polynomial) and example(least) == symbol.example:
            return Default(symbol, least)
        fills = [
            Default(symbol, b, -a, True)
            for a, b in self._linear(symbol, others)
            if isinstance(b, Polynomial) and 0 < example(b) == -example(a) * symbol.example
        ]

        def remoteness(default: Default) -> list[bool]:
            sources = [
                self._known.symbols[n].source for n in self._known.closure(default.value or 0)
            ]
            return sorted(
                x.parameter not in self._calls.written for x in sources if isinstance(x, Length)
            )

        return min(fills, key=remoteness, default=Default(symbol, None))

    def _hold(self, symbol: Symbol, has_sizes: bool, may_be_longer: Collection[int]) -> None:
        """A size that the block, or a constant, stands in for must stay as it is. Otherwise a
        larger problem would be done only in part, with no word of it."""
        source, at_most = symbol.source, symbol.example - sizes.symbol(symbol.number)
        if isinstance(source, Length) and source.parameter in may_be_longer:
            self.conditions = [x for x in self.conditions if x != at_most]
        elif isinstance(source, Length):
            if source.parameter in self._calls.written and not has_sizes:
                self.conditions += [-at_most, at_most]
        elif isinstance(source, Integer) and -at_most in self.conditions:
            self.conditions += [at_most] * (
                symbol.example > 1 and symbol.example in self._calls.block
            )


def comparisons(
    known: Assumptions, size: SizePrinter, conditions: Sequence[Size]
) -> list[tuple[str, str, str]]:
    """Gives the sides and the relation of each test that is needed. Divisors are tested
    first, so that no later test divides by zero."""
    compare, every = size.comparison, [*dict.fromkeys(conditions)]
    sources = (known.symbols[n].source for n in sorted(known.closure(*every)))
    first = [
        x.divisor - 1 for x in sources if isinstance(x, Quotient) and not isinstance(x.divisor, int)
    ]
    unequal = [x for x in every if -x not in every]
    rest = [x for x in domains.necessary(tuple(known.symbols.values()), every) if x in unequal]
    for symbol in known.symbols.values():  # every proof takes these for granted
        least = sizes.symbol(symbol.number) - symbol.low
        if least in unequal and (symbol.low or known.is_argument(symbol.number)):
            first += [least] * (not any(isinstance(x - least, int) for x in first + rest))
    tests = [compare(x) for x in dict.fromkeys(first)]
    tests += [compare(x, "==") for place, x in enumerate(every) if -x in every[place + 1 :]]
    return tests + sorted((compare(x) for x in rest if x not in first), key=lambda test: test[1])
