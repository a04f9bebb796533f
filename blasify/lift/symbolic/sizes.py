"""Sizes: integers that are the same in every thread, as polynomials in numbered symbols.

They add and multiply, and `==` says only whether two are written alike. They have no order: what
is known of the symbols is in `assumptions`.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

Monomial: TypeAlias = tuple[int, ...]  # its symbols, in order
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]

_remembered = lru_cache(maxsize=1 << 12)  # a proof meets the same few sizes again and again


@dataclass(frozen=True, slots=True)
class Polynomial:
    """It has a symbol. A constant is always a plain int."""

    terms: Terms

    def __add__(self, other: "Size") -> "Size":
        if isinstance(other, int):
            if not other:
                return self
            first, a = self.terms[0]
            constant, rest = (other, self.terms) if first else (a + other, self.terms[1:])
            return Polynomial((((), constant), *rest) if constant else rest)
        return _sum(self.terms, other.terms)

    def __mul__(self, other: "Size") -> "Size":
        if isinstance(other, int):
            return self if other == 1 else other and _scaled(self.terms, other)
        return _product(self.terms, other.terms)

    def __neg__(self) -> "Size":
        return self * -1

    def __sub__(self, other: "Size") -> "Size":
        return self + -other

    def __rsub__(self, other: "Size") -> "Size":
        return -self + other

    __radd__, __rmul__ = __add__, __mul__


Size: TypeAlias = int | Polynomial


@_remembered
def _sum(first: Terms, second: Terms) -> Size:
    total = dict(first)
    for monomial, a in second:
        total[monomial] = total.get(monomial, 0) + a
    return size_of(total)


@_remembered
def _scaled(terms: Terms, factor: int) -> Size:
    return Polynomial(tuple([(monomial, a * factor) for monomial, a in terms]))


@_remembered
def _product(first: Terms, second: Terms) -> Size:
    total: dict[Monomial, int] = {}
    for own, a in first:
        for other, b in second:
            monomial = tuple(sorted(own + other))
            total[monomial] = total.get(monomial, 0) + a * b
    return size_of(total)


def symbol(number: int) -> Polynomial:
    return Polynomial((((number,), 1),))


def terms_of(size: Size) -> Terms:
    return size.terms if isinstance(size, Polynomial) else (((), size),) * bool(size)


def size_of(terms: Mapping[Monomial, int]) -> Size:
    kept = sorted([term for term in terms.items() if term[1]])
    return Polynomial(tuple(kept)) if kept and kept[-1][0] else terms.get((), 0)


def symbols_in(*sizes: Size) -> set[int]:
    return {number for size in sizes for monomial, _ in terms_of(size) for number in monomial}


def constant_of(size: Size) -> int:
    return size if isinstance(size, int) else 0 if size.terms[0][0] else size.terms[0][1]


def total(sizes: Iterable[Size]) -> Size:
    """Their sum, with no polynomial made on the way."""
    found: dict[Monomial, int] = {(): 0}
    for size in sizes:
        if isinstance(size, int):
            found[()] += size
        else:
            for monomial, a in size.terms:
                found[monomial] = found.get(monomial, 0) + a
    return size_of(found) if len(found) > 1 else found[()]


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def evaluate(size: Size, values: Mapping[int, int] | list[int]) -> int:
    if isinstance(size, int):
        return size
    total = 0
    for monomial, a in size.terms:
        for number in monomial:
            a *= values[number]
        total += a
    return total


class Evaluator:
    """Computes many sizes at once, and each part that they share only once.

    Its numbers start with the symbols' values. Each later one is a constant, or `a * b + c` of
    three others.
    """

    def __init__(self, symbols: int) -> None:
        self._places: dict[Size, int] = {symbol(n): n for n in range(symbols)}
        self._constants: list[int] = []
        self._steps: list[tuple[int, int, int, int]] = []

    def place(self, size: Size) -> int:
        """Says where `size` will be among the numbers."""
        if size not in self._places:
            if isinstance(size, Polynomial):
                factor = symbol(size.terms[-1][0][-1])
                whole, rest = divide(size, factor)
                parts = self.place(factor), self.place(whole), self.place(rest)
                self._steps.append((len(self._places), *parts))
            self._places[size] = len(self._places)
            self._constants.append(constant_of(size))
        return self._places[size]

    def __call__(self, values: list[int]) -> list[int]:
        numbers = values + self._constants
        for place, a, b, c in self._steps:
            numbers[place] = numbers[a] * numbers[b] + numbers[c]
        return numbers


def substitute(size: Size, changes: Mapping[int, Size]) -> Size:
    if isinstance(size, int) or changes.keys().isdisjoint(symbols_in(size)):
        return size
    return sum(
        a * product(changes.get(x, symbol(x)) for x in monomial) for monomial, a in size.terms
    )


def content(*sizes: Size) -> int:
    """The greatest common divisor of their coefficients."""
    return math.gcd(*[a for size in sizes for _, a in terms_of(size)])


def positive_part(size: Size) -> Size:
    """Symbols are never negative, so this is at least `size`, and at least 0."""
    return size_of({monomial: a for monomial, a in terms_of(size) if a > 0})


def without(monomial: Monomial, factor: Monomial) -> Monomial | None:
    """Divides one monomial by another, if that is exact."""
    left = list(monomial)
    for number in factor:
        if number not in left:
            return None
        left.remove(number)
    return tuple(left)


@_remembered
def divide(size: Size, divisor: Size) -> tuple[Size, Size]:
    """Gives q and r with size = q * divisor + r. Unless both are ints, r may have any value."""
    if isinstance(divisor, int):
        if isinstance(size, int):
            return divmod(size, divisor)
        whole = size_of({x: a // divisor for x, a in size.terms if not (x and a % divisor)})
        return whole, size - whole * divisor
    lead, b = max(divisor.terms, key=lambda term: (len(term[0]), term[0]))
    for monomial, a in sorted(terms_of(size), key=lambda term: -len(term[0])):
        if not a % b and (left := without(monomial, lead)) is not None:
            step = size_of({left: a // b})
            whole, rest = divide(size - step * divisor, divisor)
            return whole + step, rest
    return 0, size


def lowest_terms(size: Size) -> Size:
    """Gives the simplest size that is at least 0 just where this one is."""
    return divide(size, content(size - constant_of(size)) or 1)[0]


def ratio(size: Size, divisor: Size) -> Size | None:
    """Gives size / divisor, if that is exact whatever the symbols are."""
    whole, rest = divide(size, divisor)
    return None if rest else whole
