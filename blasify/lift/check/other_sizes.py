"""Finds a few small, odd launches that meet a rewrite's preconditions, to check it at."""

import bisect
import random
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from blasify.lift.calls import domains
from blasify.lift.calls.model import Domain
from blasify.lift.launch.shape import Launch
from blasify.lift.symbolic import sizes
from blasify.lift.symbolic.assumptions import (
    Assumptions,
    GridAxis,
    Integer,
    Length,
    Quotient,
    SharedBytes,
)
from blasify.lift.symbolic.sizes import Size

_ATTEMPTS, _MOST_REPAIRS = 24, 40
_LIMITS = 7, 19, 43, 71
_MOST_VALUE = 1 << 20
_SPARE = 3  # elements past the end of each array, so that a write there shows
_YIELDING = {Length: 0, SharedBytes: 0, GridAxis: 1}  # which is raised first, before any integer


def launch_at(launch: Launch, domain: Domain, values: Mapping[int, int]) -> Launch:
    """Gives the launch in which the symbols have these values."""
    grid, shared_bytes, given = list(launch.grid), launch.shared_bytes, list[Any](launch.arguments)
    for symbol in domain.symbols:
        value = values[symbol.number]
        match symbol.source:
            case Integer(number, field):
                given[number] = (*given[number][:field], value, *given[number][field + 1 :])
            case Length(number):
                given[number] = given[number]._replace(nbytes=value * given[number].dtype.itemsize)
            case GridAxis(axis):
                grid[axis] = value
            case SharedBytes():
                shared_bytes = value
    return Launch((grid[0], grid[1], grid[2]), launch.block, shared_bytes, tuple(given))


def draw(domain: Domain) -> Iterator[dict[int, int]]:
    """Gives values of the symbols for which the calls claim to be right."""
    search = _Search(domain)
    return filter(None, (search.attempt(_LIMITS[n % len(_LIMITS)]) for n in range(_ATTEMPTS)))


class _Search:
    """Draws the integers at random, and raises whatever a precondition then finds too small."""

    def __init__(self, domain: Domain) -> None:
        self._symbols, self._rng = domain.symbols, random.Random(0)
        self._known = known = Assumptions(domain.symbols)
        known.replaced = dict(domain.equalities)
        unbound = (x for x in domain.symbols if x.number not in known.replaced)
        self._free = [
            x for x in unbound if known.is_argument(x.number) or not isinstance(x.source, Quotient)
        ]
        self._lengths = {x.number for x in self._free if isinstance(x.source, Length)}
        self._conditions = domains.conditions(domain)
        self._conditions.sort(key=lambda x: bool(known.closure(x) & self._lengths))

    def _complete(self, chosen: dict[int, int]) -> dict[int, int]:
        bound = {number: sizes.evaluate(x, chosen) for number, x in self._known.replaced.items()}
        return domains.complete(self._symbols, chosen | bound)

    def _broken(self, chosen: dict[int, int]) -> Size | None:
        values = self._complete(chosen)
        return next((x for x in self._conditions if sizes.evaluate(x, values) < 0), None)

    def _holds(self, condition: Size, chosen: dict[int, int], number: int, value: int) -> bool:
        return sizes.evaluate(condition, self._complete({**chosen, number: value})) >= 0

    def _repair(self, chosen: dict[int, int], condition: Size) -> bool:
        involved = [x for x in self._free if x.number in self._known.closure(condition)]
        self._rng.shuffle(involved)
        for symbol in sorted(involved, key=lambda x: _YIELDING.get(type(x.source), 2)):
            low, holds = (
                chosen[symbol.number],
                partial(self._holds, condition, chosen, symbol.number),
            )
            steps = (low + (1 << n) for n in range(_MOST_VALUE.bit_length()))
            if high := next(filter(holds, steps), None):
                chosen[symbol.number] = low + bisect.bisect(range(low, high), False, key=holds)
                return chosen[symbol.number] <= min(symbol.high, _MOST_VALUE)
        return False

    def attempt(self, limit: int) -> dict[int, int] | None:
        chosen = {x.number: x.low for x in self._free}
        for x in self._free:
            if self._known.is_argument(x.number):
                chosen[x.number] = self._rng.randint(0, min(limit, 2 * x.example + 1)) | 1
            elif isinstance(x.source, GridAxis):
                chosen[x.number] = self._rng.randint(1, 3)
        for _ in range(_MOST_REPAIRS):
            if (broken := self._broken(chosen)) is None:
                longer = chosen | {number: chosen[number] + _SPARE for number in self._lengths}
                return self._complete(longer if self._broken(longer) is None else chosen)
            if not self._repair(chosen, broken):
                break
        return None
