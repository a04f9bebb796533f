"""Finds a few small, odd launches that meet a rewrite's preconditions, to check it at."""

import bisect
import random
from collections.abc import Iterator, Mapping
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
    """Draws the integers at random, and raises whatever a precondition then finds too small."""
    known, rng, fixed = Assumptions(domain.symbols), random.Random(0), dict(domain.equalities)
    known.replaced, conditions = fixed, domains.conditions(domain)
    conditions.sort(
        key=lambda x: any(isinstance(known.symbols[n].source, Length) for n in known.closure(x))
    )
    free = [
        x for x in domain.symbols
        if x.number not in fixed and (known.is_argument(x.number) or not isinstance(x.source, Quotient))
    ]  # fmt: skip

    def complete(chosen: dict[int, int]) -> dict[int, int]:
        given = {
            x.number: sizes.evaluate(fixed.get(x.number, chosen.get(x.number, 0)), chosen)
            for x in domain.symbols
        }
        return domains.complete(domain.symbols, given)

    def repair(chosen: dict[int, int], condition: Size) -> bool:
        involved = [x for x in free if x.number in known.closure(condition)]
        rng.shuffle(involved)
        for symbol in sorted(involved, key=lambda x: _YIELDING.get(type(x.source), 2)):

            def holds(value: int, number: int = symbol.number) -> bool:
                return sizes.evaluate(condition, complete({**chosen, number: value})) >= 0

            low = chosen[symbol.number]
            if high := next((low + 2**n for n in range(21) if holds(low + 2**n)), None):
                chosen[symbol.number] = low + bisect.bisect(range(low, high), False, key=holds)
                return True
        return False

    for attempt in range(_ATTEMPTS):
        limit = _LIMITS[attempt % len(_LIMITS)]
        chosen = {x.number: x.low for x in free}
        for x in free:
            if known.is_argument(x.number):
                chosen[x.number] = rng.randint(0, min(limit, 2 * x.example + 1)) | 1
            elif isinstance(x.source, GridAxis):
                chosen[x.number] = rng.randint(1, 3)
        for _ in range(_MOST_REPAIRS):
            values = complete(chosen)
            broken = next((x for x in conditions if sizes.evaluate(x, values) < 0), None)
            if broken is None:
                spare = {
                    x.number: chosen[x.number] + _SPARE
                    for x in free
                    if isinstance(x.source, Length)
                }
                longer = complete(chosen | spare)
                if all(values[x.number] <= min(x.high, _MOST_VALUE) for x in free):
                    yield (
                        longer
                        if all(sizes.evaluate(x, longer) >= 0 for x in conditions)
                        else values
                    )
            if broken is None or not repair(chosen, broken):
                break
