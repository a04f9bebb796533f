"""The values of a kernel as a graph, with no launch, no rounding and no overflow.

It is enough to tell what kind of kernel this is, and is never used to compute anything.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Monomial: TypeAlias = tuple["Value", ...]

_MOST_MONOMIALS, _MOST_SUMMANDS = 64, 256
_serials = itertools.count()


class Polynomial:
    """An integer or an address, over the values that are no sums or products."""

    def __init__(self, terms: Iterable[tuple[Monomial, float]] = ()) -> None:
        total: dict[Monomial, float] = {}
        for monomial, coefficient in terms:
            total[monomial] = total.get(monomial, 0) + coefficient
        self.terms = {monomial: x for monomial, x in total.items() if x}

    @classmethod
    def of(cls, number: float) -> "Polynomial":
        return cls([((), number)])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __bool__(self) -> bool:
        return bool(self.terms)

    def __add__(self, other: "Polynomial") -> "Polynomial":
        return Polynomial([*self.terms.items(), *other.terms.items()])

    def __neg__(self) -> "Polynomial":
        return self * Polynomial.of(-1)

    def __sub__(self, other: "Polynomial") -> "Polynomial":
        return self + -other

    def __mul__(self, other: "Polynomial") -> "Polynomial":
        pairs = itertools.product(self.terms.items(), other.terms.items())
        return Polynomial(
            (tuple(sorted(a + b, key=lambda x: x.serial)), x * y) for (a, x), (b, y) in pairs
        )

    @property
    def atoms(self) -> list["Value"]:
        return list(dict.fromkeys(atom for monomial in self.terms for atom in monomial))

    @property
    def number(self) -> float | None:
        return None if self.atoms else self.terms.get((), 0)

    def coefficient(self, atom: "Value") -> "Polynomial":
        return Polynomial(
            (tuple(x for x in monomial if x is not atom), coefficient)
            for monomial, coefficient in self.terms.items()
            if monomial.count(atom) == 1
        )


@dataclass(eq=False)
class Value:
    """Equal values are one object. A pointer has the `array` that it points into."""

    is_float: bool

    def __post_init__(self) -> None:
        self.serial = next(_serials)
        self.polynomial = Polynomial([((self,), 1)])
        self.array: Value | None = None

    @property
    def operands(self) -> Iterable["Value"]:
        return ()


@dataclass(eq=False)
class Number(Value):
    number: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self.polynomial = Polynomial.of(self.number)


@dataclass(eq=False)
class Input(Value):
    """A "grid" is a size of the grid, a "thread" an index of a thread or a block, and a "ticket"
    what an atomic gives back. The last three kinds are arrays."""

    kind: Literal["uniform", "grid", "thread", "ticket", "global", "shared", "local"]


@dataclass(eq=False)
class Operation(Value):
    """One of the IR's, "select", "shuffle_up" and its kin, or "truncate" for a float's cast."""

    operator: str
    arguments: tuple[Value, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        found = None if self.is_float else self._polynomial()
        if found is not None and len(found.terms) <= _MOST_MONOMIALS:
            self.polynomial = found
        if self.operator in ("offset", "select"):
            self.array = next(filter(None, (x.array for x in self.arguments)), None)

    def _polynomial(self) -> Polynomial | None:
        match self.operator, [x.polynomial for x in self.arguments]:
            case "add" | "offset", [a, b]:
                return a + b
            case "subtract", [a, b]:
                return a - b
            case "negative", [a]:
                return -a
            case "multiply", [a, b] if max(map(len, [(), *a.terms, *b.terms])) < 8:
                return a * b
            case "left_shift", [a, b] if b.number is not None and 0 <= b.number < 64:
                return a * Polynomial.of(2**b.number)
        return None

    @property
    def operands(self) -> Iterable[Value]:
        return self.arguments


@dataclass(eq=False)
class Read(Value):
    """An element, whenever it is read. `index` counts elements."""

    source: Value
    index: Polynomial


@dataclass(eq=False)
class Loop:
    line: int
    outer: tuple["Loop", ...]
    tests: list[Value] = field(default_factory=list)  # its condition, and those of its exits
    carried: list["Carried"] = field(default_factory=list)


@dataclass(eq=False)
class Carried(Value):
    """A variable that a loop assigns, in any pass and after the last."""

    loop: Loop
    start: Value

    def __post_init__(self) -> None:
        super().__post_init__()
        self.next: Value = self
        self.array = self.start.array

    @property
    def operands(self) -> Iterable[Value]:
        return self.start, self.next


def parts(roots: Iterable[Value], addresses: bool = False) -> list[Value]:
    """Gives them and all that they are computed from, with or without the indices of reads."""
    found, pending = dict[Value, None](), list(roots)
    while pending:
        if (value := pending.pop()) not in found:
            found[value] = None
            pending += value.operands
            if addresses and isinstance(value, Read):
                pending += value.index.atoms
    return list(found)


def reads_in(*roots: Value) -> list[Read]:
    return [x for x in parts(roots) if isinstance(x, Read)]


def arguments_of(value: Value, *operators: str) -> tuple[Value, ...]:
    """Gives none unless it is one of these operations."""
    return value.arguments if isinstance(value, Operation) and value.operator in operators else ()


def comparisons(roots: Iterable[Value]) -> list[tuple[Value, ...]]:
    """Gives the two sides of each `<`, `<=`, `>` and `>=` among their parts."""
    orders = "less", "less_equal", "greater", "greater_equal"
    return [sides for x in parts(roots) if (sides := arguments_of(x, *orders))]


def alternatives(value: Value) -> list[Value]:
    """Gives what it may be, on any side of its conditions."""
    found, pending = dict[Value, None](), [value]
    while pending:
        if (one := pending.pop()) not in found:
            found[one] = None
            pending += arguments_of(one, "select")[1:]
    return [x for x in found if not arguments_of(x, "select")]


def summands(value: Value) -> list[tuple[int, Value]]:
    """Gives the terms that it may add up, each with its sign. Zeros are left out."""
    found, pending = dict[tuple[int, Value], None](), [(1, value)]
    seen = set[tuple[int, Value]]()
    while pending and len(found) < _MOST_SUMMANDS:
        if (pair := pending.pop()) in seen:
            continue
        seen.add(pair)
        sign, one = pair
        if both := arguments_of(one, "add") or arguments_of(one, "select")[1:]:
            pending += [(sign, x) for x in both]
        elif signed := arguments_of(one, "subtract", "negative"):
            pending += [*((sign, x) for x in signed[:-1]), (-sign, signed[-1])]
        elif not (isinstance(one, Number) and one.number == 0):
            found[pair] = None
    return list(found)


def factors(value: Value) -> tuple[list[Value], list[Value]]:
    """Gives what it multiplies, and what it divides by. Constants and signs are left out."""
    sides: tuple[list[Value], list[Value]] = [], []
    for is_below, one in itertools.islice(_factors(value), _MOST_SUMMANDS):
        if not isinstance(one, Number):
            sides[is_below].append(one)
    return sides


def _factors(value: Value) -> Iterator[tuple[bool, Value]]:
    pending = [(False, value)]
    while pending:
        is_below, one = pending.pop()
        if arguments := arguments_of(one, "multiply", "negative"):
            pending += [(is_below, x) for x in arguments]
        elif arguments := arguments_of(one, "divide"):
            pending += [(is_below, arguments[0]), (not is_below, arguments[1])]
        else:
            yield is_below, one


def halved(value: Value) -> Value | None:
    """Gives what it is half of, as an integer."""
    for operators, amount in ((("quotient", "floor_divide"), 2), (("right_shift",), 1)):
        if (sides := arguments_of(value, *operators)) and sides[1].polynomial.number == amount:
            return sides[0]
    return None
