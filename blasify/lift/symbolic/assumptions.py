"""What an analysis knows of the sizes: their values in one example, and the preconditions so far.

The example only chooses. A step may rely on `size >= 0` once that is proved from the preconditions,
or has been made one, which is allowed if it holds in the example:

    proves(n * m - n)     # given m >= 1
    assume(pitch - n)     # true in the example, and tested at each call from now on

With no symbols, each function here is plain arithmetic, and the analysis is the concrete one.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NoReturn, TypeAlias

from blasify.lift.symbolic import sizes
from blasify.lift.symbolic.sizes import Polynomial, Size, symbols_in, terms_of
from blasify.lift.symbolic.terms import spend

_MOST_DEPTH, _MOST_TRIES = 4, 80


@dataclass(frozen=True)
class Integer:
    """A field of a parameter that is passed by value."""

    parameter: int
    field: int


@dataclass(frozen=True)
class Length:
    """The elements that a pointer parameter reaches."""

    parameter: int


@dataclass(frozen=True)
class GridAxis:
    axis: int


@dataclass(frozen=True)
class SharedBytes:
    """The launch's dynamic shared memory."""


@dataclass(frozen=True)
class Quotient:
    """It rounds down. The numerator is at least 0, and the divisor at least 1."""

    numerator: Size
    divisor: Size


Source: TypeAlias = Integer | Length | GridAxis | SharedBytes | Quotient


@dataclass(frozen=True)
class Symbol:
    """It lies from `low`, which is never negative, to `high`, whatever the launch."""

    number: int
    source: Source
    example: int
    low: int
    high: int


class Specialised(Exception):
    """A symbol has been replaced, so the analysis must start again."""


class Assumptions:
    def __init__(self, symbols: tuple[Symbol, ...] = ()) -> None:
        self.symbols = {x.number: x for x in symbols}
        self.examples = {x.number: x.example for x in symbols}
        self.by_source = {x.source: x.number for x in symbols}
        self.replaced: dict[int, Size] = {}  # each of these is a precondition too
        self.forget()

    def forget(self) -> None:
        self.preconditions: list[Size] = []
        self.thresholds: list[tuple[Size, ...]] = []  # see `is_worthwhile`
        self.lows = {number: x.low for number, x in self.symbols.items()}
        self._verdicts: dict[Size, int] = {}
        self._shifted: dict[Size, Size] = {}
        self._moved: dict[tuple[int, int, int], list[dict[int, int]]] = {}

    def define(self, source: Source, example: int, low: int, high: int) -> Size:
        if source not in self.by_source:
            number = self.by_source[source] = max(self.symbols, default=-1) + 1
            self.symbols[number] = Symbol(number, source, example, low, high)
            self.examples[number], self.lows[number] = example, low
        number = self.by_source[source]
        return self.replaced.get(number, sizes.symbol(number))

    def replace(self, number: int, value: Size) -> None:
        self.replaced = {n: sizes.substitute(x, {number: value}) for n, x in self.replaced.items()}
        self.replaced[number] = value

    def add(self, size: Size) -> None:
        self.preconditions.append(whole := sizes.lowest_terms(size))
        least = -sizes.constant_of(whole)
        for number in symbols_in(whole):
            a, rest = sizes.divide(whole + least, sizes.symbol(number))
            low = 0 if rest else least if a == 1 else min(least, 1)  # m * n >= 5 gives n >= 1
            if low > self.lows[number]:
                self.lows[number] = low
                self._shifted.clear()

    def is_argument(self, number: int) -> bool:
        """Whether the symbol is an integer argument, or is a part of what has replaced one."""
        is_part = number in symbols_in(*self.replaced.values())
        return is_part or isinstance(self.symbols[number].source, Integer)

    def closure(self, *given: Size) -> set[int]:
        """Gives their symbols, and those that these are defined by."""
        found = symbols_in(*given)
        for number in list(found):
            if isinstance(source := self.symbols[number].source, Quotient):
                found |= self.closure(source.numerator, source.divisor)
        return found

    def facts(self, *about: Size) -> list[Size]:
        """Gives what is known to be at least 0, apart from the symbols' own ranges."""
        found = list(self.preconditions)
        for number in sorted(self.closure(*about, *found)):
            if isinstance(source := self.symbols[number].source, Quotient):
                rest = source.numerator - source.divisor * sizes.symbol(number)
                found += [rest, source.divisor - 1 - rest]
        return found

    def _shift(self, size: Size) -> Size:
        """Counts each symbol from its least value."""
        if size not in self._shifted:
            lows = {n: sizes.symbol(n) + self.lows[n] for n in symbols_in(size) if self.lows[n]}
            self._shifted[size] = sizes.substitute(size, lows)
        return self._shifted[size]

    def proves(self, size: Polynomial) -> bool:
        verdict = self._verdicts.get(size)  # -1, or how many preconditions were too few
        if verdict != -1 and verdict != len(self.preconditions):
            if sizes.evaluate(size, self.examples) < 0:
                return False
            verdict = -1 if self._is_positive(size + 1) else len(self.preconditions)
            self._verdicts[size] = verdict
        return verdict == -1

    def others(self, *about: Size) -> Iterator[dict[int, int]]:
        """Gives other values of the symbols that meet the preconditions. One that bears on `about`
        is moved, and so may be the lengths and the grid that have to keep up with it."""
        own = self.closure(*about)
        for number in sorted(own):
            if not isinstance(self.symbols[number].source, Quotient):
                yield from self._moves(number)

    def _moves(self, number: int) -> list[dict[int, int]]:
        key = number, len(self.symbols), len(self.preconditions)
        if key not in self._moved:
            now, low, found = self.examples[number], self.lows[number], []
            roomy = {
                n: min(x.high, 1 << 40 if isinstance(x.source, Length) else 4 * x.example + 16)
                for n, x in self.symbols.items()
                if isinstance(x.source, Length | GridAxis | SharedBytes)
            }
            for value in dict.fromkeys((low, now // 2, now - 1, now + 1, 3 * now + 1)):
                trials = (self._with({**more, number: value}) for more in ({}, roomy))
                found += [x for x in trials if x is not None][:1] if value != now else []
            self._moved[key] = found
        return self._moved[key]

    def _with(self, changes: Mapping[int, int]) -> dict[int, int] | None:
        spend((len(self.symbols) + len(self.preconditions)) // 32)
        values = {**self.examples, **changes}
        for number, symbol in self.symbols.items():
            if isinstance(source := symbol.source, Quotient):
                if (divisor := sizes.evaluate(source.divisor, values)) < 1:
                    return None
                values[number] = sizes.evaluate(source.numerator, values) // divisor
            if not self.lows[number] <= values[number] <= symbol.high:
                return None
        return values if all(sizes.evaluate(x, values) >= 0 for x in self.preconditions) else None

    def _is_positive(self, size: Size) -> bool:
        """Subtracts multiples of facts until no coefficient is negative (Handelman's method)."""
        if _is_plainly_positive(goal := self._shift(size)):
            return True
        if any(sizes.evaluate(size, values) <= 0 for values in self.others(size)):
            return False
        facts = [self._shift(fact) for fact in self.facts(size)]
        if max(abs(a) for _, a in terms_of(size)) > 100:
            facts += [
                self._shift(self.symbols[n].high - sizes.symbol(n))
                for n in sorted(self.closure(size))
            ]
        examples = {number: x - self.lows[number] for number, x in self.examples.items()}
        known = [(fact, sizes.evaluate(fact, examples)) for fact in facts]
        goals, seen = [goal], {goal}
        for _ in range(_MOST_DEPTH):
            goals, earlier = [], goals
            for goal in earlier:
                for left in _reductions(goal, known, examples):
                    spend(1 + len(terms_of(left)) // 8)
                    if left in seen:
                        continue
                    if _is_plainly_positive(left):
                        return True
                    if len(seen) > _MOST_TRIES:
                        return False
                    seen.add(left)
                    goals.append(left)
        return False


def _is_plainly_positive(size: Size) -> bool:
    return sizes.constant_of(size) > 0 and all(a > 0 for _, a in terms_of(size))


def _reductions(
    goal: Size, facts: list[tuple[Size, int]], examples: Mapping[int, int]
) -> Iterator[Size]:
    """Each is a multiple of `goal` less a multiple of a fact, in which one term has cancelled, and
    is positive in the example. The facts come with their values there."""
    negative = [term for term in terms_of(goal) if term[0] and term[1] < 0]
    value = sizes.evaluate(goal, examples)
    for monomial, a in (
        [max(negative, key=lambda x: (len(x[0]), x[0]))] if negative else terms_of(goal)
    ):
        for fact, spare in facts if monomial else ():
            for own, b in terms_of(fact):
                if own and a * b > 0 and (factor := sizes.without(monomial, own)) is not None:
                    p, q = abs(b) // math.gcd(a, b), abs(a) // math.gcd(a, b)
                    if p * value > q * spare * math.prod([examples[n] for n in factor]):
                        yield goal * p + fact * sizes.size_of({factor: -q})
                    else:
                        spend(1)


_current: ContextVar[Assumptions | None] = ContextVar("assumptions", default=None)


@contextmanager
def using(assumptions: Assumptions | None) -> Iterator[None]:
    token = _current.set(assumptions)
    try:
        yield
    finally:
        _current.reset(token)


def current() -> Assumptions:
    found = _current.get()
    assert found is not None
    return found


def has_symbols() -> bool:
    return _current.get() is not None


def version() -> int:
    """It grows whenever more may have become provable."""
    return len(current().preconditions)


def size_for(source: Source, value: int) -> Size:
    """Gives what stands for a number of the launch: a symbol, or else the number itself."""
    found = _current.get()
    if found is None or source not in found.by_source:
        return value
    return found.replaced.get(number := found.by_source[source], sizes.symbol(number))


def example(size: Size) -> int:
    return size if isinstance(size, int) else sizes.evaluate(size, current().examples)


def typical(size: Size) -> int:
    """As `example`, but a stride that is 0 or 1 there still ranks above a unit stride."""
    is_product = isinstance(size, Polynomial) and len(size.terms) == 1
    if not is_product:
        return example(size)
    return sizes.evaluate(size, {n: max(current().examples[n], 2) for n in symbols_in(size)})


def proves(size: Size) -> bool:
    """Whether `size` is at least 0 wherever the preconditions hold."""
    return size >= 0 if isinstance(size, int) else current().proves(size)


def assume(size: Size) -> bool:
    """Makes sure that `size` is at least 0, if it is so in the example."""
    if example(size) < 0:
        return False
    if not proves(size):
        current().add(size)
    return True


def decide(size: Size) -> bool:
    """Whether `size` is at least 0. The answer becomes a precondition."""
    return assume(size) or not assume(-size - 1)


def is_worthwhile(*margins: Size) -> bool:
    """Whether all are at least 0 in the example, for a choice that bears only on speed or room.

    If not, sizes for which they all are get an analysis of their own.
    """
    if all(example(margin) >= 0 for margin in margins):
        return True
    if not any(proves(-margin - 1) for margin in margins) and margins not in current().thresholds:
        current().thresholds.append(margins)
    return False


def least(a: Size, b: Size) -> Size:
    """Where the example does not tell them apart, it is `a` unless `b` is proved the lesser."""
    return b if proves(a - b) or (not assume(b - a) and assume(a - b)) else a


def greatest(a: Size, b: Size) -> Size:
    return -least(-a, -b)


def upper_bound(a: Size, b: Size) -> Size:
    """Gives a size that neither passes, and assumes nothing."""
    return a if proves(a - b) else b if proves(b - a) else b + sizes.positive_part(a - b)


def lower_bound(a: Size, b: Size) -> Size:
    return -upper_bound(-a, -b)


def bound_of(size: Size) -> int:
    """Gives a number that `size` does not pass."""
    highs = {n: current().symbols[n].high for n in symbols_in(size)}
    constant = sizes.constant_of(size)
    return sizes.evaluate(sizes.positive_part(size - constant), highs) + constant


def quotient(size: Size, divisor: Size) -> Size:
    """Gives floor(size / divisor), for a divisor that is at least 1."""
    found = quotient_if_signed(size, divisor)
    if found is None:
        decide(size)
        found = quotient_if_signed(size, divisor)
    if found is None:
        pin(divisor)
    return found


def quotient_if_signed(size: Size, divisor: Size) -> Size | None:
    """The same with nothing assumed. None if the divisor has symbols and the sign is unknown."""
    whole, rest = sizes.divide(size, divisor)
    if proves(rest) and proves(divisor - 1 - rest):
        return whole
    if isinstance(divisor, int):
        if not proves(rest):  # a symbol is never negative, so neither may its numerator be
            step = sizes.size_of({x: a // divisor for x, a in terms_of(rest)})
            whole, rest = whole + step, rest - step * divisor
        common = math.gcd(sizes.content(rest - sizes.constant_of(rest)), divisor)
        return whole + _define(sizes.divide(rest, common)[0], divisor // common)
    for part, left in ((whole, rest), (0, size)):
        for carry in (0, 1):
            if proves(left + carry * divisor):
                is_small = proves((1 - carry) * divisor - 1 - left)
                return part - carry + (0 if is_small else _define(left + carry * divisor, divisor))
    return -_define(divisor - 1 - size, divisor) if proves(-size - 1) else None


def _define(numerator: Size, divisor: Size) -> Size:
    high = bound_of(numerator) // (divisor if isinstance(divisor, int) else 1)
    value = example(numerator) // example(divisor)
    return current().define(Quotient(numerator, divisor), value, 0, high)


def depends_on(size: Size, *kinds: type) -> bool:
    """Whether it has a symbol, or one defined by a symbol, whose source is one of `kinds`."""
    found = () if isinstance(size, int) else current().closure(size)
    return any(isinstance(current().symbols[number].source, kinds) for number in found)


def pin(*given: Size) -> NoReturn:
    """Gives up on the symbols of `given`, which become the numbers of the example."""
    found = current()

    pending = symbols_in(*given)
    assert pending
    while pending:
        source = found.symbols[number := pending.pop()].source
        if isinstance(source, Quotient) and not found.is_argument(number):
            pending |= symbols_in(source.numerator, source.divisor)
        else:
            found.replace(number, found.examples[number])
    raise Specialised


def make_divisible(size: Size, divisor: Size) -> None:
    """If the example is a multiple of `divisor`, an argument in `size` is made to be one."""
    size = sizes.divide(size, divisor)[1]
    size, divisor = (sizes.divide(x, sizes.content(size, divisor))[0] for x in (size, divisor))
    if isinstance(size, int) or example(size) < 0 or example(size) % example(divisor):
        return
    known = current()
    for monomial, a in reversed(terms_of(size)):
        rest = size - sizes.size_of({monomial: a})
        is_alone = a == 1 and len(monomial) == 1 and monomial[0] not in known.closure(rest, divisor)
        if is_alone and known.is_argument(monomial[0]):
            outer = known.symbols[number := monomial[0]].source
            if isinstance(outer, Quotient) and not rest:  # one precondition then says both
                known.replace(number, _define(outer.numerator, outer.divisor * divisor) * divisor)
                del known.replaced[number]
            else:
                known.replace(number, _define(size, divisor) * divisor - rest)
            raise Specialised


def substitute(size: Size, changes: Mapping[int, Size]) -> Size:
    """As `sizes.substitute`, and inside quotients too."""
    inner = dict(changes)
    for number in sorted(symbols_in(size) - changes.keys()):
        source = current().symbols[number].source
        if isinstance(source, Quotient) and not current().closure(sizes.symbol(number)).isdisjoint(
            changes
        ):
            inner[number] = quotient(
                *(substitute(x, changes) for x in (source.numerator, source.divisor))
            )
    return sizes.substitute(size, inner)
