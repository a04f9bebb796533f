"""What a floating expression is in exact arithmetic, so that two spellings can be compared.

    s * exp(m - x) + 1    ->    s * e^m * e^-x + 1

It is a sum of monomials with rational coefficients and powers. It only recognises: the numbers of
a rewrite come from the source's own terms, which `linear_part` and `constant_part` take apart.
"""

import math
from collections.abc import Hashable, Iterable, Mapping
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from blasify.lift.symbolic import values
from blasify.lift.symbolic.terms import Reduce, Select, Term, data_in, spend
from blasify.problems.dtypes import FLOAT32, FLOAT64

_MOST_MONOMIALS = 64
_EXPONENTIALS = "exp", "exp2"

Monomial: TypeAlias = frozenset[tuple[Hashable, Fraction]]  # each factor, and its power


class TooLarge(Exception):
    """An expansion has more monomials than any idiom."""


class Exponential(NamedTuple):
    function: str
    exponent: Monomial


class Sum(NamedTuple):
    """As a factor, it sums its monomial."""

    variables: tuple[Term, ...]
    guard: Term


class Polynomial:
    def __init__(self, terms: Iterable[tuple[Monomial, Fraction]] = ()) -> None:
        total: dict[Monomial, Fraction] = {}
        for monomial, coefficient in terms:
            total[monomial] = total.get(monomial, 0) + coefficient
        self.terms = {monomial: a for monomial, a in total.items() if a}
        if len(self.terms) > _MOST_MONOMIALS:
            raise TooLarge

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __bool__(self) -> bool:
        return bool(self.terms)

    def __add__(self, other: "Polynomial") -> "Polynomial":
        return Polynomial([*self.terms.items(), *other.terms.items()])

    def __neg__(self) -> "Polynomial":
        return Polynomial((monomial, -a) for monomial, a in self.terms.items())

    def __sub__(self, other: "Polynomial") -> "Polynomial":
        return self + -other

    def __mul__(self, other: "Polynomial") -> "Polynomial":
        if self.has_sum and other.has_sum:
            raise TooLarge
        pairs = ((x, y) for x in self.terms.items() for y in other.terms.items())
        return Polynomial((_product(x, y), a * b) for (x, a), (y, b) in pairs)

    @property
    def has_sum(self) -> bool:
        return any(isinstance(factor, Sum) for monomial in self.terms for factor, _ in monomial)

    @property
    def value(self) -> Fraction | None:
        """Gives the number that it is, if it is one."""
        return None if any(self.terms) else sum(self.terms.values(), Fraction())

    def inverse(self) -> "Polynomial | None":
        if len(self.terms) != 1 or self.has_sum:
            return None
        ((monomial, a),) = self.terms.items()
        return Polynomial([(frozenset((x, -power) for x, power in monomial), 1 / a)])

    def split(self, factor: Hashable) -> "tuple[Polynomial, Polynomial]":
        """Gives a and b, where it is a * `factor` + b. Other powers of it stay in b."""
        once = (factor, Fraction(1))
        return (
            Polynomial((x - {once}, a) for x, a in self.terms.items() if once in x),
            Polynomial((x, a) for x, a in self.terms.items() if once not in x),
        )

    def uses(self, *factors: Hashable) -> bool:
        """Whether one of them is in it, be it inside an exponent or a term that was left whole."""
        return not set(factors).isdisjoint(x for monomial in self.terms for x in parts_of(monomial))


def parts_of(monomial: Monomial) -> Iterable[Hashable]:
    for factor, _ in monomial:
        yield factor
        if isinstance(factor, Exponential):
            yield from parts_of(factor.exponent)
        elif isinstance(factor, Term):
            yield from data_in(factor)


def _product(a: Monomial, b: Monomial) -> Monomial:
    powers = dict(a)
    for factor, power in b:
        powers[factor] = powers.get(factor, 0) + power
    return frozenset(pair for pair in powers.items() if pair[1])


def number(value: float) -> Polynomial:
    return Polynomial([(frozenset(), Fraction(value))])


def symbol(factor: Hashable) -> Polynomial:
    return Polynomial([(frozenset([(factor, Fraction(1))]), Fraction(1))])


def exponential(function: str, exponent: Polynomial) -> Polynomial:
    if exponent.has_sum:
        raise TooLarge
    powers = ((Exponential(function, x), a) for x, a in exponent.terms.items())
    return Polynomial([(frozenset(powers), Fraction(1))])


class Expansion:
    """Opens the terms that use one of `known`, which says what those are. Others stay whole."""

    def __init__(self, known: Mapping[Term, Polynomial]) -> None:
        self._done, self._is_open = dict(known), dict.fromkeys(known, True)

    @classmethod
    def over(cls, *symbols: Term) -> "Expansion":
        return cls({term: symbol(term) for term in symbols})

    def __call__(self, term: Term) -> Polynomial:
        if term not in self._done:
            spend(1)
            found = self._expand(term)
            self._done[term] = symbol(term) if found is None else found
        return self._done[term]

    def _opens(self, term: Term) -> bool:
        if term not in self._is_open:
            self._is_open[term] = not term.is_index and any(map(self._opens, term.args))
        return self._is_open[term]

    def _expand(self, term: Term) -> Polynomial | None:
        op, args = term.op, term.args
        if (value := values.value_of(term)) is not None:
            return number(value) if math.isfinite(value) else None
        if op == "negative":
            return -self(args[0])
        if (
            op == "cast"
            and values.is_float(args[0].dtype)
            and values.holds(term.dtype, args[0].dtype)
        ):
            return self(args[0])
        if not self._opens(term) or term.dtype not in (FLOAT32, FLOAT64):
            return None
        match op:
            case "cast" if values.is_float(args[0].dtype) or args[0] in self._done:
                return self(args[0])
            case "add":
                return self(args[0]) + self(args[1])
            case "subtract":
                return self(args[0]) - self(args[1])
            case "multiply":
                return self(args[0]) * self(args[1])
            case "fma":
                return self(values.apply("multiply", term.dtype, *args[:2])) + self(args[2])
            case "divide" | "reciprocal":
                inverse = self(args[-1]).inverse()
                return inverse * self(args[0]) if inverse and op == "divide" else inverse
            case _ if op in _EXPONENTIALS:
                return exponential(op, self(args[0]))
        if isinstance(term, Select):
            then, otherwise = self(term.then), self(term.otherwise)
            return otherwise + symbol(term.condition) * (then - otherwise)
        if isinstance(term, Reduce) and term.operator == "add":
            return symbol(Sum(term.variables, term.guard)) * self(term.body)
        return None


def as_term(polynomial: Polynomial, like: Term) -> Term | None:
    """Gives a sum of whole terms, each with a sign, in the type of `like`."""
    parts = []
    for monomial, a in polynomial.terms.items():
        if not monomial:
            parts.append(values.constant(float(a), like.dtype))
            continue
        (factor, power), *others = monomial
        if others or power != 1 or abs(a) != 1 or not isinstance(factor, Term):
            return None
        part = values.cast(factor, like.dtype)
        parts.append(part if a > 0 else values.apply("negative", like.dtype, part))
    return values.combine("add", parts, like.dtype)


def constant_part(term: Term, s: Term) -> Term | None:
    """Gives b, of a * s + b."""
    return _part(term, s, False)


def linear_part(term: Term, s: Term) -> Term | None:
    """Gives a * s, of a * s + b."""
    return _part(term, s, True)


def _part(term: Term, s: Term, is_kept: bool) -> Term | None:
    dtype, op, zero = term.dtype, term.op, values.constant(0, term.dtype)
    uses = [s in data_in(argument) for argument in term.args]
    if term is s or not any(uses):
        return term if (term is s) == is_kept else zero
    if dtype not in (FLOAT32, FLOAT64):
        return None
    if op == "fma":
        product = values.apply("multiply", dtype, *term.args[:2])
        return _part(values.apply("add", dtype, product, term.args[2]), s, is_kept)
    if op == "subtract":
        negated = values.apply("negative", dtype, term.args[1])
        return _part(values.apply("add", dtype, term.args[0], negated), s, is_kept)
    if op == "add" or (isinstance(term, Select) and not uses[0]):
        a, b = (_part(side, s, is_kept) for side in term.args[-2:])
        if a is None or b is None:
            return None
        return values.combine(op, (a, b), dtype) if op else values.select(term.args[0], a, b)
    if (
        op in ("cast", "negative", "multiply", "divide")
        and sum(uses) == 1
        and uses[0] >= (op == "divide")
    ):
        inner = _part(term.args[place := uses.index(True)], s, is_kept)
        return inner and _scaled(term, place, inner)
    return None


def _scaled(term: Term, place: int, inner: Term) -> Term:
    """Gives `term` with `inner` for one operand. Where that is 0, so is the whole."""
    if values.value_of(inner) == 0:
        return values.constant(0, term.dtype)
    if isinstance(inner, Select) and 0 in map(values.value_of, inner.args[1:]):
        return values.select(inner.condition, *(_scaled(term, place, x) for x in inner.args[1:]))
    return values.rebuild(term, [*term.args[:place], inner, *term.args[place + 1 :]])
